"""From an array to the `Operand` that a kernel reads or writes."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.calls import UNFILLED, Call, numbers
from ..._runtime.kernels import planner
from ..._runtime.signatures import Bytes, Int64s, Slot, Strided
from ..._simd.pointer import as_int64
from ..mover import move_window
from ..windows import AXIS_LENGTH, AXIS_WORDS, ENDLESS, READ, WHOLE, Operand
from .strided import NO_AXES, c_order, is_contiguous, is_packed, merged, size_of


class Mover(NamedTuple):
    """`move_window` for an array's dtype, and the size of what it makes of each element."""

    kernel: Slot
    converts: bool
    itemsize: int


@inline
def operand(call: Call, data: Bytes, axes: Int64s, mover: Mover) -> Operand:
    """For the `merged` axes of an array with elements."""
    if mover.converts:
        return Operand(data, call.address(mover.kernel), 0, axes)
    if is_contiguous(axes, mover.itemsize):
        return Operand(data, 0, ENDLESS, axes)
    run = axes[AXIS_LENGTH] if is_packed(axes, mover.itemsize) else 1
    return Operand(data, call.address(mover.kernel), run, axes)


@inline
def in_c_order(call: Call, array: Strided, mover: Mover) -> Operand:
    axes = merged(call, array.lengths(), array.strides, c_order(call, array.ndim), NO_AXES)
    return operand(call, array.data, axes, mover)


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
    copy = call.take_bytes(size * mover.itemsize)
    move_all(call, source, copy, size, READ, mover)
    return copy


class Item(NamedTuple):
    """The dtype of a new array."""

    dtype: int
    size: int


@planner
def plan_operand(call: Call, mover: Mover, words: Item, array: Strided) -> None:
    """For code that plans in Python: the fields of `in_c_order` after its data, as one array."""
    seen = in_c_order(call, array, mover)
    axis_words = AXIS_WORDS * (array.ndim + 2)
    count = 2 + axis_words
    wanted = Strided(seen.data, 1, numbers((count,)), numbers((8,)), 8, 0, words.dtype, 0)
    table = call.allocate(wanted, 8 * count, UNFILLED)
    fields = as_int64(table.data)
    fields[0], fields[1] = seen.mover, seen.run
    for word in range(axis_words):
        fields[2 + word] = seen.axes[word]
    call.give(table, False)
