"""A gather within dense slabs so small that one vector holds some, such as the channels of pixels."""

from __future__ import annotations

from ..._compiler.control import Variable, as_long_as, each, greater, lesser
from ..._compiler.functions import inline, traced
from ..._core.planning.strided import size_of
from ..._runtime.calls import Call
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Bytes, Integers, Other, Slot, Strided
from ..._simd.lanes import Lanes
from ..._simd.memory import load, store
from ..._simd.pointer import on_stack
from ..._simd.vector import I32, Vector
from .selection import wrapped

_SHUFFLED_BYTES = 16
# Fewer do not repay the table of bytes.
_LEAST_SLABS = 64


def _permuted(values: Vector, order: Vector) -> Vector:
    """values[order]. LLVM makes one instruction of this where the processor has it."""
    builder = values.builder
    result = values.code
    for lane in range(values.kind.width):
        chosen = builder.extract_element(values.code, builder.extract_element(order.code, I32(lane)))
        result = builder.insert_element(result, chosen, I32(lane))
    return values.holding(result)


@kernel
@traced
def shuffle_slabs(
    start: int, stop: int, goal: Bytes, source: Bytes, index: Other, picks: int, n: int, row_bytes: int
) -> None:
    """A task is a slab. A vector reaches beyond the slabs that it moves, but never beyond `stop`."""
    goal_bytes = picks * row_bytes
    source_bytes = n * row_bytes
    at_once = _SHUFFLED_BYTES // greater(goal_bytes, source_bytes)
    whole = Lanes.at(0, _SHUFFLED_BYTES)
    # For each byte of the goal, which of the source.
    order = on_stack(goal.kind, _SHUFFLED_BYTES)
    store(order, whole, 0)
    for slab in each(0, at_once):
        for pick in each(0, picks):
            first = slab * source_bytes + wrapped(index[pick], n) * row_bytes
            for byte in each(0, row_bytes):
                order[slab * goal_bytes + pick * row_bytes + byte] = first + byte

    orders = load(order, whole)
    shorter = lesser(goal_bytes, source_bytes)
    last_whole = stop - (_SHUFFLED_BYTES + shorter - 1) // shorter
    done = Variable(start)
    for _ in as_long_as(lambda: done.value <= last_whole):
        values = load(source + done.value * source_bytes, whole)
        store(goal + done.value * goal_bytes, whole, _permuted(values, orders))
        done.value += at_once
    for slab in each(done.value, stop):
        for byte in each(0, goal_bytes):
            goal[slab * goal_bytes + byte] = source[slab * source_bytes + order[byte]]


@inline
def _is_in_c_order(array: Strided) -> bool:
    stride = array.itemsize
    for axis in range(array.ndim - 1, -1, -1):
        if array.shape[axis] != 1 and array.strides[axis] != stride:
            return False
        stride *= array.shape[axis]
    return True


@inline
def _row_bytes(array: Strided, axis: int) -> int:
    size = array.itemsize
    for inner in range(axis + 1, array.ndim):
        size *= array.shape[inner]
    return size


@inline
def _slabs(picked: Strided, axis: int) -> int:
    return size_of(Integers(axis, picked.shape))


@inline
def can_shuffle(picked: Strided, source: Strided, axis: int) -> bool:
    """For a `picked` that is not empty."""
    rows = max(picked.shape[axis], source.shape[axis])
    is_small = rows <= _SHUFFLED_BYTES and rows <= _SHUFFLED_BYTES // _row_bytes(picked, axis)
    return (
        is_small
        and _slabs(picked, axis) >= _LEAST_SLABS
        and _is_in_c_order(picked)
        and _is_in_c_order(source)
    )


@inline
def gather_by_shuffles(
    call: Call, slot: Slot, picked: Strided, source: Strided, axis: int, flat: Bytes
) -> None:
    """For checked indices."""
    work = (size_of(picked.lengths()) + size_of(source.lengths())) * picked.itemsize
    shuffle_slabs(
        call,
        slot,
        _slabs(picked, axis),
        work,
        goal=picked.data,
        source=source.data,
        index=flat,
        picks=picked.shape[axis],
        n=source.shape[axis],
        row_bytes=_row_bytes(picked, axis),
    )
