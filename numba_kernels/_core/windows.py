"""Arrays of any strides and dtype, which kernels see through windows of contiguous elements.

A planner puts all operands' axes in one order, and a kernel names elements by their position in it. A window
on contiguous elements is the array's own memory. Any other is a buffer on the stack, which `move_window`
fills or empties. So no kernel knows about strides, and no layout costs a full-size copy or a compile.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from numba import types

from .._compiler.control import Variable, as_long_as, branch, choose, each, greater, lesser, when
from .._compiler.frames import call_kernel
from .._compiler.functions import traced
from .._runtime.kernels import kernel
from .._runtime.signatures import Int64s, Other
from .._simd.lanes import Lanes
from .._simd.loops import widths_for
from .._simd.memory import load, store
from .._simd.pointer import WORDS, Pointer, address_of, as_int64, on_stack, pointer_like, skip_bytes
from .._simd.vector import Vector, minimum

#: The most elements in a window that may need a buffer.
WINDOW = 2048
#: A length that no position reaches, which ends a table of axes.
ENDLESS = 1 << 62
#: What is done to a window. With `WHOLE`, the buffer is a dense copy of the array.
READ, PLACE, WRITE, WHOLE = 0, 1, 2, 4
# Short axes count as one row while that has at most this many elements.
_LONGEST_PATTERN = 64
# The words before a buffer say what it holds, so that a broadcast operand is not copied again and again.
_HELD_SOURCE, _HELD_COLUMN, _HELD_COUNT = -3, -2, -1


@traced
def offset_of(axes: Pointer, position: int) -> int:
    """The bytes to a position, counted along a table of (length, stride), fastest first."""
    offset, rest, table = Variable(0), Variable(position + 0), Variable(axes)
    for _ in as_long_as(lambda: rest.value >= table.value[0]):
        offset.value += rest.value % table.value[0] * table.value[1]
        rest.value //= table.value[0]
        table.value += 2
    return offset.value + rest.value * table.value[1]


class Operand(NamedTuple):
    data: Pointer
    #: The address of `move_window`; 0 if all elements are contiguous, when the table is unused.
    mover: int
    #: The elements in each run that a kernel can use where it lies. 0 if they must be converted.
    run: int
    axes: Int64s

    @traced
    def is_direct(self, count: int) -> bool:
        """Whether each window of `count` elements, from a multiple of that, needs no buffer."""
        return (self.mover == 0) | (self.run != 0) & (self.run % count == 0)


class Window(NamedTuple):
    """Make one with `window`. Ask for more elements than `buffer` holds only if they are direct."""

    array: Operand
    buffer: Pointer

    def _move(self, start: int, count: int, action: int) -> Pointer:
        def moved() -> Pointer:
            frame = self.array, self.buffer, action
            return pointer_like(self.array.data, call_kernel(self.array.mover, start, start + count, frame))

        return branch(self.array.mover == 0, lambda: self.array.data + start, moved)

    @traced
    def read(self, start: int, count: int) -> Pointer:
        """The elements from position `start`, valid until the next read."""
        return self._move(start, count, READ)

    @traced
    def place(self, start: int, count: int) -> Pointer:
        """Where to put all of these elements, before `write`."""
        return self._move(start, count, PLACE)

    @traced
    def write(self, start: int, count: int) -> None:
        self._move(start, count, WRITE)


@traced
def window(array: Operand, buffer: Pointer) -> Window:
    """`buffer` is on the stack, and has the kernel's view of `array.data`."""
    as_int64(buffer)[_HELD_COUNT] = 0
    return Window(array, buffer)


def _converted(values: Vector, goal: Pointer) -> Vector:
    """A uint64 beyond int64 stays out of any range, where a cast would wrap it into one."""
    is_narrowed = values.kind.element == types.uint64 and goal.kind.element == "int64"
    return minimum(values, (1 << 63) - 1) if is_narrowed else values


class _Rows(NamedTuple):
    """One side of a copy. The steps are in bytes."""

    first: Pointer
    step: int
    pitch: int

    def at(self, row: int, column: int) -> Pointer:
        return skip_bytes(self.first, row * self.pitch + column * self.step)


def _move(goal: Pointer, source: Pointer, lanes: Lanes) -> None:
    store(goal, lanes, _converted(load(source, lanes), goal))


def _copy_rows(goal: _Rows, source: _Rows, height: int, width: int) -> None:
    """By vectors where both sides allow, the last of which overlaps the one before."""
    sizes = goal.first.kind.itemsize, source.first.kind.itemsize
    most = widths_for(max(sizes)).narrow
    is_packed, one = (
        (goal.step == sizes[0]) & ((source.step == sizes[1]) | (source.step == 0)),
        Lanes.at(0, 1),
    )

    def by_vectors(count: int) -> None:
        for row in each(0, height):
            to, origin = goal.at(row, 0), source.at(row, 0)
            repeated = _converted(load(origin, one), to).first()
            for at in each(0, width, count):
                lanes = Lanes.at(lesser(at, width - count), count)
                repeat, move = partial(store, to, lanes, repeated), partial(_move, to, origin, lanes)
                branch(source.step == 0, repeat, move, None)

    def by_elements() -> None:
        for row in each(0, height):
            for column in each(0, width):
                _move(goal.at(row, column), source.at(row, column), one)

    fewest = max(min(most // 2, 8), 1)
    branch(
        is_packed & (width >= most),
        lambda: by_vectors(most),
        lambda: branch(is_packed & (width >= fewest), lambda: by_vectors(fewest), by_elements, None),
        None,
    )


def _holds(buffer: Pointer, source: int, column: int, count: int) -> int:
    """Whether `buffer` holds these elements already. If not, it is about to."""
    held = as_int64(buffer)
    holds = (count <= held[_HELD_COUNT]) & (held[_HELD_SOURCE] == source) & (held[_HELD_COLUMN] == column)
    with when(holds == 0):
        held[_HELD_SOURCE], held[_HELD_COLUMN], held[_HELD_COUNT] = source, column, count
    return holds


def _move_all(start: int, stop: int, array: Operand, staged: Pointer, is_read: int) -> None:
    """A block at a time: some rows along one axis, where a row is the fastest axis or several short ones."""
    axes, size, converts = array.axes, staged.kind.itemsize, array.data.kind != staged.kind
    length, outer, pattern = Variable(axes[0]), Variable(axes + 2), on_stack(WORDS, _LONGEST_PATTERN)
    for _ in as_long_as(
        lambda: (outer.value[0] != ENDLESS) & (length.value * outer.value[0] <= _LONGEST_PATTERN)
    ):
        length.value *= outer.value[0]
        outer.value += 2
    n, rows, pitch, has_pattern = length.value, outer.value[0], outer.value[1], length.value != axes[0]
    for column in each(0, choose(has_pattern, n, 0)):
        pattern[column] = offset_of(axes, column)
    at = Variable(start)
    for _ in as_long_as(lambda: at.value < stop):
        row, column, left = at.value // n, at.value % n, stop - at.value
        height = choose(column == 0, greater(lesser(rows - row % rows, left // n), 1), 1)
        width, base = lesser(n - column, left), skip_bytes(array.data, offset_of(outer.value, row))
        dense = _Rows(staged + (at.value - start), size, n * size)
        # Down the columns, if rows are too short for a loop or the array is transposed.
        is_down = (width < 4) | (greater(pitch, -pitch) < greater(axes[1], -axes[1])) & (pitch != 0) & (
            height >= 8
        )
        is_down = has_pattern | is_down & (height > width // 64 + 1)
        for part in each(0, choose(is_down, width, 1)):
            own = column + part
            first = skip_bytes(base, choose(has_pattern, pattern[choose(has_pattern, own, 0)], own * axes[1]))
            ours = _Rows(first, choose(is_down, pitch, axes[1]), pitch)
            theirs = _Rows(dense.first + part, choose(is_down, dense.pitch, size), dense.pitch)
            sides = (theirs, ours) if converts else choose(is_read, (theirs, ours), (ours, theirs))
            _copy_rows(*sides, choose(is_down, 1, height), choose(is_down, height, width))
        at.value += height * width


@kernel
@traced
def move_window(start: int, stop: int, array: Operand, buffer: Other, action: int) -> int:
    """Return the address of elements `start` to `stop`, and move them if that is `buffer`.

    Where `buffer` has another dtype, they are only read.
    """
    (length, step), rows, count = (array.axes[0], array.axes[1]), array.axes + 2, stop - start
    row, column = start // length, start % length
    first, is_within = address_of(array.data) + offset_of(rows, row) + column * step, column + count <= length
    is_whole, size = action & WHOLE != 0, array.data.kind.itemsize
    is_direct = (
        (array.data.kind == buffer.kind) & (is_whole == 0) & is_within & ((step == size) | (count == 1))
    )
    with when((is_direct == 0) & (action != PLACE)):
        is_flat = column + count <= (rows[0] - row % rows[0]) * choose(rows[0] == ENDLESS, 1, length)
        source = choose(is_within | is_flat, first, start), choose(is_within, -1, choose(is_flat, column, -2))
        with when(
            branch(action == READ, lambda: _holds(buffer, *source, count) == 0, lambda: action >= 0, None)
        ):
            _move_all(start, stop, array, buffer + choose(is_whole, start, 0), action & WRITE == 0)
    return choose(is_direct, first, choose(is_whole, 0, address_of(buffer)))
