"""Stepping through a span of elements a vector at a time: `for lanes in vectors(p, count)`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, make_attribute_wrapper, models, register_model

from .._compiler import internals, target
from .._compiler.functions import traced
from .._compiler.values import I64, Value, as_scalar, call_named, current_builder, scalar
from .pointer import LINE_BYTES, Pointer, width_of
from .vector import I32, Vector, VectorType, call_llvm, integers, shuffle

_VECTORS_WORTH_ALIGNING = 8
_TRUE, _FALSE = ir.IntType(1)(1), ir.IntType(1)(0)


class Lanes(Value):
    """One step of `vectors`: the `room` elements from `start` that one vector covers, at most its width.

    `is_inner` is false for the steps at a span's two ends, which share a cache line with what lies beyond.
    """

    def __init__(self, builder: Any, kind: Any, code: Any) -> None:
        super().__init__(builder, kind, code)
        start, self.room, self.is_inner = internals.unpack(builder, code)
        self.start: int = scalar(builder, start)
        #: A Python bool where that is known while tracing.
        self.is_full: int = scalar(builder, self.room) >= kind.width

    @staticmethod
    def at(start: int, width: int, room: int | None = None, is_inner: int = True) -> Lanes:
        """For traced code, which they never leave. Without a `room`, every lane holds an element."""
        builder = current_builder()
        lanes = object.__new__(Lanes)
        lanes.builder = builder
        lanes.kind = LanesType(width)
        lanes.start = start
        lanes.room = as_scalar(builder, width if room is None else room)
        lanes.is_inner = as_scalar(builder, is_inner, types.boolean)
        lanes.is_full = room is None or room >= width
        return lanes

    def numbers(self) -> Vector:
        """0, 1, 2 and so on, as int32."""
        width = self.kind.width
        return Vector(self.builder, VectorType(types.int32, width), integers(range(width)))


class LanesType(types.Type):
    traced_as = Lanes

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"lanes({width})")


@register_model(LanesType)
class _LanesModel(models.StructModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        fields = [("start", types.int64), ("room", types.int64), ("is_inner", types.boolean)]
        super().__init__(manager, lanes, fields)


make_attribute_wrapper(LanesType, "start", "start")


class _StepsType(internals.IteratorType):
    def __init__(self, width: int, has_head: bool) -> None:
        self.width = width
        self.has_head = has_head
        super().__init__(f"steps({width}, {has_head})", LanesType(width))


@register_model(_StepsType)
class _StepsModel(models.StructModel):
    """Inner steps run from `head` to `tail`. `bound` is `tail` once the head is done, and 0 before."""

    def __init__(self, manager: Any, steps: _StepsType) -> None:
        changing = [(name, internals.CURSOR) for name in ("start", "bound")]
        fixed = [(name, types.int64) for name in ("head", "tail", "count")]
        super().__init__(manager, steps, changing + fixed)


def _next_step(builder: Any, steps: _StepsType, iterator: Any, give: Callable[[Any, Any], None]) -> None:
    """An inner step costs one comparison, from which LLVM also learns that its vector is full."""
    start_at, bound_at, head, tail, count = internals.unpack(builder, iterator)
    start = builder.load(start_at)
    width = I64(steps.width)

    def step(room: Any, is_inner: Any, is_valid: Any) -> None:
        builder.store(builder.add(start, room if steps.has_head else width), start_at)
        give(internals.struct_of(builder, [start, room, is_inner]), is_valid)

    is_inner = builder.icmp_signed("<", start, builder.load(bound_at))
    with builder.if_else(is_inner, likely=True) as (inner, outer):
        with inner:
            step(width, is_inner=_TRUE, is_valid=_TRUE)
        with outer:
            room = builder.sub(count, start)
            if steps.has_head:
                room = builder.select(builder.icmp_signed("<", start, head), builder.sub(head, start), room)
                room = builder.select(builder.icmp_signed("<", room, width), room, width)
                is_past_head = builder.icmp_signed(">=", builder.add(start, room), head)
                builder.store(builder.select(is_past_head, tail, I64(0)), bound_at)
            else:
                builder.assume(builder.icmp_signed("<", room, width))
            step(room, is_inner=_FALSE, is_valid=builder.icmp_signed("<", start, count))


internals.lower_iterator(_StepsType, _next_step)


def _steps(builder: Any, head: Any, count: Any, granule: int) -> Any:
    tail = builder.add(head, builder.and_(builder.sub(count, head), I64(-granule)))
    bound = builder.select(builder.icmp_signed("==", head, I64(0)), tail, I64(0))
    start_at = internals.stack_copy(builder, I64(0))
    bound_at = internals.stack_copy(builder, bound)
    return internals.struct_of(builder, [start_at, bound_at, head, tail, count])


@intrinsic
def _vectors(typing: Any, pointer: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _steps(builder, I64(0), args[1], width_of(pointer))

    return _StepsType(width_of(pointer), False)(pointer, types.int64), build


@intrinsic
def _aligned_vectors(typing: Any, pointer: Any, count: Any) -> Any:
    width = width_of(pointer)
    line = LINE_BYTES // pointer.itemsize

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.ptrtoint(args[0], I64)
        bytes_to_line = builder.and_(builder.neg(address), I64(LINE_BYTES - 1))
        head = builder.udiv(bytes_to_line, I64(pointer.itemsize))
        is_long = builder.icmp_signed(">=", args[1], I64(_VECTORS_WORTH_ALIGNING * width))
        return _steps(builder, builder.select(is_long, head, I64(0)), args[1], max(width, line))

    return _StepsType(width, True)(pointer, types.int64), build


#: Steps over elements 0 to `count`, in vectors as wide as the pointer's. The last may be partial.
vectors: Callable[[Pointer, int], Iterator[Lanes]] = _vectors
#: `vectors`, with a short head so that the inner steps of a long span fill whole cache lines. Which lane
#: an element falls in depends on the address, so this is not for sums.
aligned_vectors: Callable[[Pointer, int], Iterator[Lanes]] = _aligned_vectors


@traced
def is_element(lanes: Lanes, index: int) -> Vector:
    """The mask of the one lane, if any, that holds element `index`."""
    builder = lanes.builder
    lane = builder.sub(as_scalar(builder, index), as_scalar(builder, lanes.start))
    lane = builder.select(builder.icmp_unsigned("<", lane, I64(lanes.kind.width)), lane, I64(-1))
    return lanes.numbers() == scalar(builder, lane)


def _compress(builder: Any, values: Any, chosen: Any) -> Any:
    name = "llvm.x86.avx512.mask.compress.{}"
    return call_llvm(builder, name, values.type, values.type, values, values, chosen)


def _chosen_first(mask: int) -> list[int]:
    """The halves of four lanes, with those of the lanes whose bits are set in front."""
    lanes = sorted(range(4), key=lambda lane: not mask & (1 << lane))
    return [2 * lane + half for lane in lanes for half in (0, 1)]


def _permute_by_table(builder: Any, values: Any, chosen: Any) -> Any:
    """`_compress` of four int64, as a permutation of their halves that is looked up by the mask."""
    halves = ir.VectorType(I32, 8)
    contents = ir.Constant.literal_array([halves(list(map(I32, _chosen_first(mask)))) for mask in range(16)])
    table = internals.global_constant(builder, "pack_orders", contents)
    mask = builder.zext(builder.bitcast(chosen, ir.IntType(4)), I64)
    args = [builder.bitcast(values, halves), builder.load(builder.gep(table, [I64(0), mask]))]
    return call_named(builder, "llvm.x86.avx2.permd", halves, *args)


#: By target: how many lanes one instruction packs, and its code. Elsewhere it is a lane at a time.
_PACKERS = {"AVX-512": (8, _compress), "AVX2": (4, _permute_by_table)}


@traced
def append_positions(found: Pointer, count: int, lanes: Lanes, mask: Vector, tags: Vector) -> int:
    """For each lane where `mask` is set, put its position plus its int64 tag in `found[count:]`.

    That includes absent lanes. Returns the new count. There is no branch to mispredict, but a vector's
    width past it is overwritten.
    """
    builder = found.builder
    values = tags + lanes.start + lanes.numbers().converted(types.int64)
    group, pack = _PACKERS.get(target.current().name, (1, None))
    for first in range(0, lanes.kind.width, group):
        part = shuffle(builder, values.code, range(first, first + group))
        kept = shuffle(builder, mask.code, range(first, first + group))
        packed = builder.bitcast(pack(builder, part, kept) if pack else part, ir.VectorType(I64, group))
        builder.store(packed, (found + count).to_bits(group), align=1)
        bits = builder.zext(builder.bitcast(kept, ir.IntType(group)), I64)
        count = scalar(builder, builder.add(as_scalar(builder, count), builder.ctpop(bits)))
    return count
