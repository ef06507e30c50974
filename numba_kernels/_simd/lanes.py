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


class LanesType(types.Type):
    """The elements from `start` that one vector covers: `width`, or `room` if that is less."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"lanes({width})")


@register_model(LanesType)
class _LanesModel(models.StructModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, [("start", types.int64), ("room", types.int64)])


make_attribute_wrapper(LanesType, "start", "start")


class _StepsType(types.SimpleIteratorType):
    def __init__(self, width: int, has_head: bool) -> None:
        self.has_head = has_head
        super().__init__(f"steps({width}, {has_head})", LanesType(width))


@register_model(_StepsType)
class _StepsModel(models.StructModel):
    def __init__(self, manager: Any, steps: _StepsType) -> None:
        cursor = types.EphemeralPointer(types.int64)
        super().__init__(manager, steps, [("start", cursor), ("end", cursor), ("count", types.int64)])


@lower_builtin("iternext", _StepsType)
@iternext_impl(RefType.UNTRACKED)
def _next_step(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    (steps,) = signature.args
    start_at, end_at, count = cgutils.unpack_tuple(builder, args[0], 3)
    start, width = builder.load(start_at), INT(steps.yield_type.width)
    if steps.has_head:
        end = builder.load(end_at)
        builder.store(builder.add(end, width), end_at)
        limit = builder.select(builder.icmp_signed("<", end, count), end, count)
    else:
        end, limit = builder.add(start, width), count
    builder.store(end, start_at)
    result.set_valid(builder.icmp_signed("<", start, count))
    result.yield_(cgutils.make_anonymous_struct(builder, [start, builder.sub(limit, start)]))


def _steps(builder: Any, first_end: Any, count: Any) -> Any:
    cursors = [cgutils.alloca_once_value(builder, value) for value in (INT(0), first_end)]
    return cgutils.make_anonymous_struct(builder, [*cursors, count])


@intrinsic
def vectors(typing: Any, pointer: Any, count: Any) -> Any:
    """Steps over elements 0 to `count`, in vectors as wide as `pointer`'s. The last may be partial."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _steps(builder, INT(0), args[1])

    return _StepsType(width_of(pointer), False)(pointer, types.int64), build


@intrinsic
def aligned_vectors(typing: Any, pointer: Any, count: Any) -> Any:
    """`vectors`, with a short first step so that `pointer`'s full vectors split no cache line.

    Which lane an element falls in depends on the address, so this is not for sums.
    """
    width = width_of(pointer)
    boundary = min(target.current().register_bytes, width * pointer.itemsize)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.ptrtoint(builder.extract_value(args[0], 0), INT)
        past = builder.udiv(builder.and_(address, INT(boundary - 1)), INT(pointer.itemsize))
        is_long = builder.icmp_signed(">=", args[1], INT(8 * width))
        has_head = builder.and_(is_long, builder.icmp_unsigned("!=", past, INT(0)))
        head = builder.sub(INT(boundary // pointer.itemsize), past)
        first_end = builder.select(has_head, head, INT(width))
        return _steps(builder, first_end, args[1])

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


@intrinsic
def append_positions(typing: Any, found: Any, count: Any, lanes: Any, mask: Any, tags: Any) -> Any:
    """For each element where `mask` is set, put its position plus its int64 tag in `found[count:]`.

    Returns the new count. There is no branch to mispredict, but a vector's width past it is overwritten.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        buffer, length, step, chosen, values = args
        start, room = (broadcast(builder, v, lanes.width) for v in cgutils.unpack_tuple(builder, step, 2))
        numbers = builder.zext(lane_numbers(lanes.width), values.type)
        values = builder.add(values, builder.add(start, numbers))
        chosen = builder.and_(chosen, builder.icmp_signed("<", numbers, room))
        # AVX-512 packs the chosen of eight lanes in one instruction. Elsewhere it is a lane at a time.
        group = 8 if target.current().register_bytes == 64 else 1
        for first in range(0, lanes.width, group):
            packed, kept = (shuffle(builder, v, range(first, first + group)) for v in (values, chosen))
            if group > 1:
                name = "llvm.x86.avx512.mask.compress.{}"
                packed = call_llvm(builder, name, packed.type, packed.type, [packed, packed, kept])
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
