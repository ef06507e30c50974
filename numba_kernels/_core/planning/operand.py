"""From an array to the `Operand` that a kernel reads or writes."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.calls import UNFILLED, Call, numbers
from ..._runtime.kernels import planner
from ..._runtime.signatures import Bytes, Int64s, Slot, Strided
from ..._simd.pointer import as_bytes, as_int64
from ..windows import ENDLESS, READ, WHOLE, Operand, move_window
from .strided import c_order, merged, size_of


class Mover(NamedTuple):
    """`move_window` for an array's dtype, and the size of what it makes of each element."""

    kernel: Slot
    converts: bool
    itemsize: int


@inline
def operand(call: Call, data: Bytes, axes: Int64s, mover: Mover) -> Operand:
    """For the `merged` axes of an array with elements."""
    is_packed = axes[1] == mover.itemsize or axes[0] == 1
    if is_packed and axes[2] == ENDLESS and not mover.converts:
        return Operand(data, 0, ENDLESS, axes)
    return Operand(
        data, call.address(mover.kernel), 0 if mover.converts else axes[0] if is_packed else 1, axes
    )


@inline
def in_c_order(call: Call, array: Strided, mover: Mover) -> Operand:
    return operand(
        call, array.data, merged(call, array.lengths(), array.strides, c_order(call, array.ndim), 0), mover
    )


@inline
def move_all(call: Call, array: Operand, dense: Bytes, size: int, action: int, mover: Mover) -> None:
    move_window(
        call, mover.kernel, size, 4 * size * mover.itemsize, array=array, buffer=dense, action=action | WHOLE
    )


@inline
def contiguous(call: Call, array: Strided, mover: Mover) -> Bytes:
    """The elements in C order, as the mover makes them: the array's own memory if that will do."""
    size = size_of(array.lengths())
    if not size:
        return array.data
    source = in_c_order(call, array, mover)
    if not source.mover:
        return array.data
    copy = as_bytes(call.take((size * mover.itemsize + 7) >> 3))
    move_all(call, source, copy, size, READ, mover)
    return copy


class Item(NamedTuple):
    """The dtype of a new array."""

    dtype: int
    size: int


@planner
def plan_operand(call: Call, mover: Mover, words: Item, array: Strided) -> None:
    """For code that plans in Python: the fields of `in_c_order` after its data, as one array."""
    own, count = in_c_order(call, array, mover), 2 * array.ndim + 6
    table = call.allocate(
        Strided(own.data, 1, numbers((count,)), numbers((8,)), 8, 0, words.dtype, 0), 8 * count, UNFILLED
    )
    fields = as_int64(table.data)
    fields[0], fields[1] = own.mover, own.run
    for at in range(2, count):
        fields[at] = own.axes[at - 2]
    call.give(table, False)
