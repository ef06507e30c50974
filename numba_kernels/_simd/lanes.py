"""Stepping through a span of elements a vector at a time: `for lanes in vectors(p, count)`."""

from __future__ import annotations

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, make_attribute_wrapper, models, register_model

from .._runtime import target
from .pointer import INT, element_address, width_of
from .vector import INDEX, VectorType, broadcast, call_llvm, lane_numbers, shuffle

#: Annotates one step of `vectors` in jitted code.
Lanes: TypeAlias = Any


LINE_BYTES = 64


class LanesType(types.Type):
    """The `room` elements from `start` that one vector covers, at most `width`.

    `is_inner` is false for the steps at a span's two ends, which share a cache line with what lies beyond.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"lanes({width})")


@register_model(LanesType)
class _LanesModel(models.StructModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        fields = [("start", types.int64), ("room", types.int64), ("is_inner", types.boolean)]
        super().__init__(manager, lanes, fields)


make_attribute_wrapper(LanesType, "start", "start")


class _StepsType(types.SimpleIteratorType):
    def __init__(self, width: int, has_head: bool) -> None:
        self.has_head = has_head
        super().__init__(f"steps({width}, {has_head})", LanesType(width))


@register_model(_StepsType)
class _StepsModel(models.StructModel):
    """Inner steps run from `head` to `tail`. `bound` is `tail` once the head is done, and 0 before."""

    def __init__(self, manager: Any, steps: _StepsType) -> None:
        cursors = [(name, types.EphemeralPointer(types.int64)) for name in ("start", "bound")]
        super().__init__(
            manager, steps, cursors + [(name, types.int64) for name in ("head", "tail", "count")]
        )


@lower_builtin("iternext", _StepsType)
@iternext_impl(RefType.UNTRACKED)
def _next_step(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    """An inner step costs one comparison, from which LLVM also learns that its vector is full."""
    (steps,) = signature.args
    start_at, bound_at, head, tail, count = cgutils.unpack_tuple(builder, args[0], 5)
    start, width = builder.load(start_at), INT(steps.yield_type.width)

    def step(room: Any, is_inner: Any, is_valid: Any) -> None:
        builder.store(builder.add(start, room if steps.has_head else width), start_at)
        result.set_valid(is_valid)
        result.yield_(cgutils.make_anonymous_struct(builder, [start, room, is_inner]))

    is_inner = builder.icmp_signed("<", start, builder.load(bound_at))
    with builder.if_else(is_inner, likely=True) as (inner, outer):
        with inner:
            step(width, cgutils.true_bit, cgutils.true_bit)
        with outer:
            room = builder.sub(count, start)
            if steps.has_head:
                room = builder.select(builder.icmp_signed("<", start, head), builder.sub(head, start), room)
                room = builder.select(builder.icmp_signed("<", room, width), room, width)
                is_past_head = builder.icmp_signed(">=", builder.add(start, room), head)
                builder.store(builder.select(is_past_head, tail, INT(0)), bound_at)
            else:
                builder.assume(builder.icmp_signed("<", room, width))
            step(room, cgutils.false_bit, builder.icmp_signed("<", start, count))


def _steps(builder: Any, head: Any, count: Any, granule: int) -> Any:
    tail = builder.add(head, builder.and_(builder.sub(count, head), INT(-granule)))
    bound = builder.select(builder.icmp_signed("==", head, INT(0)), tail, INT(0))
    cursors = [cgutils.alloca_once_value(builder, value) for value in (INT(0), bound)]
    return cgutils.make_anonymous_struct(builder, [*cursors, head, tail, count])


@intrinsic
def vectors(typing: Any, pointer: Any, count: Any) -> Any:
    """Steps over elements 0 to `count`, in vectors as wide as `pointer`'s. The last may be partial."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _steps(builder, INT(0), args[1], width_of(pointer))

    return _StepsType(width_of(pointer), False)(pointer, types.int64), build


@intrinsic
def aligned_vectors(typing: Any, pointer: Any, count: Any) -> Any:
    """`vectors`, with a short head so that the inner steps of a long span fill whole cache lines.

    Which lane an element falls in depends on the address, so this is not for sums.
    """
    width, line = width_of(pointer), LINE_BYTES // pointer.itemsize

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.ptrtoint(builder.extract_value(args[0], 0), INT)
        head = builder.udiv(builder.and_(builder.neg(address), INT(LINE_BYTES - 1)), INT(pointer.itemsize))
        is_long = builder.icmp_signed(">=", args[1], INT(8 * width))
        return _steps(builder, builder.select(is_long, head, INT(0)), args[1], max(width, line))

    return _StepsType(width, True)(pointer, types.int64), build


@intrinsic
def is_element(typing: Any, lanes: Any, index: Any) -> Any:
    """The mask of the one lane, if any, that holds element `index`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = builder.sub(args[1], builder.extract_value(args[0], 0))
        lane = builder.select(builder.icmp_unsigned("<", lane, INT(lanes.width)), lane, INT(-1))
        wanted = broadcast(builder, builder.trunc(lane, INDEX), lanes.width)
        return builder.icmp_signed("==", lane_numbers(lanes.width), wanted)

    return VectorType(types.boolean, lanes.width)(lanes, types.int64), build


def _compress(builder: Any, values: Any, chosen: Any) -> Any:
    name = "llvm.x86.avx512.mask.compress.{}"
    return call_llvm(builder, name, values.type, values.type, [values, values, chosen])


def _permute_by_table(builder: Any, values: Any, chosen: Any) -> Any:
    """`_compress` of four int64, as a permutation of their halves that is looked up by the mask."""
    halves = ir.VectorType(INDEX, 8)
    orders = [sorted(range(8), key=lambda half: not mask >> half // 2 & 1) for mask in range(16)]
    contents = ir.Constant.literal_array([halves([INDEX(half) for half in order]) for order in orders])
    table = cgutils.global_constant(builder, "pack_orders", contents)
    mask = builder.zext(builder.bitcast(chosen, ir.IntType(4)), INT)
    args = [builder.bitcast(values, halves), builder.load(builder.gep(table, [INT(0), mask]))]
    return call_llvm(builder, "llvm.x86.avx2.permd", halves, halves, args)


#: By target: how many lanes one instruction packs, and its code. Elsewhere it is a lane at a time.
_PACKERS = {"AVX-512": (8, _compress), "AVX2": (4, _permute_by_table)}


@intrinsic
def append_positions(typing: Any, found: Any, count: Any, lanes: Any, mask: Any, tags: Any) -> Any:
    """For each lane where `mask` is set, put its position plus its int64 tag in `found[count:]`.

    That includes absent lanes. Returns the new count. There is no branch to mispredict, but a vector's
    width past it is overwritten.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        buffer, length, step, chosen, values = args
        start = broadcast(builder, builder.extract_value(step, 0), lanes.width)
        numbers = builder.zext(lane_numbers(lanes.width), values.type)
        values = builder.add(values, builder.add(start, numbers))
        group, pack = _PACKERS.get(target.current().name, (1, None))
        for first in range(0, lanes.width, group):
            packed, kept = (shuffle(builder, v, range(first, first + group)) for v in (values, chosen))
            packed = pack(builder, packed, kept) if pack else packed
            slot = element_address(builder, found, buffer, length)
            builder.store(packed, builder.bitcast(slot, packed.type.as_pointer()), align=1)
            bits = builder.zext(builder.bitcast(kept, ir.IntType(group)), INT)
            length = builder.add(length, builder.ctpop(bits))
        return length

    return types.int64(found, types.int64, lanes, mask, tags), build


@intrinsic
def vector_width(typing: Any, pointer: Any) -> Any:
    """The lanes in each of `pointer`'s vectors."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return INT(width_of(pointer))

    return types.int64(pointer), build
