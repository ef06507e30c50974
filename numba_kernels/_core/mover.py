"""`move_window`, the one kernel that follows an operand's strides and converts its dtype."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._compiler.control import Variable, as_long_as, branch, choose, each, greater, lesser, when
from .._compiler.functions import traced
from .._runtime.kernels import kernel
from .._runtime.signatures import Other
from .._simd.memory import copy_bytes
from .._simd.pointer import WORDS, Pointer, address_of, as_int64, on_stack, skip_bytes
from .planes import Copy, Plane, copy_plane
from .windows import (
    AXIS_LENGTH,
    AXIS_STRIDE,
    AXIS_WORDS,
    ENDLESS,
    HELD_ADDRESS,
    HELD_COUNT,
    HELD_PERIOD,
    HELD_PHASE,
    PLACE,
    READ,
    WHOLE,
    WRITE,
    Operand,
    offset_of,
)

# Short axes count as one row while that has at most this many elements.
_LONGEST_JOINED = 64
# A shorter row does not repay a loop of its own.
_SHORTEST_LOOP = 4
# A plane is copied down its columns only if it has a row for every so many of them.
_COLUMNS_A_ROW = 64


@kernel
@traced
def move_window(start: int, stop: int, array: Operand, buffer: Other, action: int) -> int:
    """Return the address of elements `start` to `stop`, and move them if that is `buffer`.

    Where `buffer` has another dtype, they are only read.
    """
    count = stop - start
    sweep = _sweep_of(array, start, count)
    is_whole = (action & WHOLE) != 0
    is_packed = (sweep.period == 1) & ((sweep.stride == array.data.kind.itemsize) | (count == 1))
    is_direct = (array.data.kind == buffer.kind) & (is_whole == 0) & is_packed
    with when((is_direct == 0) & (action != PLACE)):
        is_held = branch(action == READ, lambda: _claim(buffer, sweep, count), lambda: False, None)
        with when(is_held == 0):
            dense = buffer + choose(is_whole, start, 0)
            is_read = (action & WRITE) == 0
            repeats = is_read & (sweep.stride == 0) & (sweep.period > 1)
            moved = choose(repeats, lesser(sweep.period, count), count)
            for copy in _copies(array, start, start + moved, dense, is_read):
                copy_plane(copy)
            _repeat(dense, moved, count)
    return choose(is_direct, sweep.address, choose(is_whole, 0, address_of(buffer)))


class _Sweep(NamedTuple):
    """Consecutive elements, as steps along the slowest axis that they cross. It says what they are."""

    #: Of the first element.
    address: int
    #: The elements in one step, the first one's place among those, and the bytes from step to step.
    period: int
    phase: int
    stride: int


def _sweep_of(array: Operand, start: int, count: int) -> _Sweep:
    axis = Variable(array.axes)
    period = Variable(1)
    phase = Variable(0)

    def leaves_the_axis() -> bool:
        span = period.value * axis.value[AXIS_LENGTH]
        return branch(axis.value[AXIS_LENGTH] == ENDLESS, lambda: False, lambda: start % span + count > span)

    for _ in as_long_as(leaves_the_axis):
        period.value *= axis.value[AXIS_LENGTH]
        phase.value = start % period.value
        axis.value += AXIS_WORDS
    address = address_of(array.data) + offset_of(array.axes, start)
    return _Sweep(address, period.value, phase.value, axis.value[AXIS_STRIDE])


def _claim(buffer: Pointer, sweep: _Sweep, count: int) -> bool:
    """Whether `buffer` holds these elements already. If not, it is about to."""
    held = as_int64(buffer)
    wanted = {HELD_ADDRESS: sweep.address, HELD_PERIOD: sweep.period, HELD_PHASE: sweep.phase}
    is_held = count <= held[HELD_COUNT]
    for word, value in wanted.items():
        is_held &= held[word] == value
    with when(is_held == 0):
        for word, value in (wanted | {HELD_COUNT: count}).items():
            held[word] = value
    return is_held


def _repeat(dense: Pointer, period: int, count: int) -> None:
    """Fill `count` elements with copies of the first `period`."""
    done = Variable(period)
    for _ in as_long_as(lambda: done.value < count):
        more = lesser(done.value, count - done.value)
        copy_bytes(dense + done.value, dense, more * dense.kind.itemsize)
        done.value += more


class _RowShape(NamedTuple):
    """A row is the fastest axis, or several short ones that are joined."""

    n: int
    #: The table of the other axes.
    slower: Pointer
    is_joined: bool
    #: For joined axes: the bytes to each column.
    offsets: Pointer


def _row_shape(axes: Pointer) -> _RowShape:
    n = Variable(axes[AXIS_LENGTH])
    slower = Variable(axes + AXIS_WORDS)

    def can_join() -> bool:
        length = slower.value[AXIS_LENGTH]
        return (length != ENDLESS) & (n.value * length <= _LONGEST_JOINED)

    for _ in as_long_as(can_join):
        n.value *= slower.value[AXIS_LENGTH]
        slower.value += AXIS_WORDS
    is_joined = n.value != axes[AXIS_LENGTH]
    offsets = on_stack(WORDS, _LONGEST_JOINED)
    for column in each(0, choose(is_joined, n.value, 0)):
        offsets[column] = offset_of(axes, column)
    return _RowShape(n.value, slower.value, is_joined, offsets)


class _Rectangle(NamedTuple):
    """Whole rows along one axis, or a part of one row."""

    row: int
    column: int
    height: int
    width: int


def _rectangles(shape: _RowShape, start: int, stop: int) -> Iterator[_Rectangle]:
    position = Variable(start)
    for _ in as_long_as(lambda: position.value < stop):
        row, column = position.value // shape.n, position.value % shape.n
        left = stop - position.value
        rows_on_axis = shape.slower[AXIS_LENGTH] - row % shape.slower[AXIS_LENGTH]
        whole_rows = choose(column == 0, lesser(rows_on_axis, left // shape.n), 0)
        rectangle = _Rectangle(row, column, greater(whole_rows, 1), lesser(shape.n - column, left))
        yield rectangle
        position.value += rectangle.height * rectangle.width


def _magnitude(stride: int) -> int:
    return greater(stride, -stride)


def _prefers_columns(strided: Plane, rectangle: _Rectangle, is_read: bool) -> bool:
    """If rows are too short for a loop, or the neighbours of what is written lie down the columns."""
    is_transposed = (_magnitude(strided.pitch) < _magnitude(strided.step)) & (strided.pitch != 0)
    has_short_rows = rectangle.width < _SHORTEST_LOOP
    is_tall = rectangle.height > rectangle.width // _COLUMNS_A_ROW + 1
    return (has_short_rows | (is_transposed & (is_read == 0))) & is_tall


def _copies(array: Operand, start: int, stop: int, dense: Pointer, is_read: bool) -> Iterator[Copy]:
    """The planes that make up elements `start` to `stop`. Joined axes give one for each column."""
    shape = _row_shape(array.axes)
    step = array.axes[AXIS_STRIDE]
    itemsize = dense.kind.itemsize
    for rectangle in _rectangles(shape, start, stop):
        row, column, height, width = rectangle
        row_start = skip_bytes(array.data, offset_of(shape.slower, row))
        dense_start = dense + (row * shape.n + column - start)
        for part in each(0, choose(shape.is_joined, width, 1)):
            offset = branch(
                shape.is_joined, lambda: shape.offsets[column + part], lambda: column * step, None
            )
            strided = Plane(skip_bytes(row_start, offset), step, shape.slower[AXIS_STRIDE])
            packed = Plane(dense_start + part, itemsize, shape.n * itemsize)
            copy = Copy(packed, strided, height, choose(shape.is_joined, 1, width))
            if array.data.kind == dense.kind:
                copy = choose(is_read, copy, copy.backwards())
            goes_down = shape.is_joined | _prefers_columns(strided, rectangle, is_read)
            yield choose(goes_down, copy.transposed(), copy)
