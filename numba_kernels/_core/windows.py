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
from .._simd.vector import Vector, minimum, shuffle

#: The most elements in a window that may need a buffer.
WINDOW = 2048
#: A length that no position reaches, which ends a table of axes.
ENDLESS = 1 << 62
#: What is done to a window. With `WHOLE`, the buffer is a dense copy of the array.
READ, PLACE, WRITE, WHOLE = 0, 1, 2, 4
# Short axes count as one row while that has at most this many elements.
_LONGEST_PATTERN = 64
_TILE_SIDE = 8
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

    @traced
    def is_constant(self, count: int) -> int:
        """Whether each window of `count` elements, from a multiple of that, repeats one element."""
        return branch(
            self.mover == 0,
            lambda: self.mover != 0,
            lambda: (self.axes[1] == 0) & (self.axes[0] % count == 0),
        )


class Window(NamedTuple):
    """Make one with `window`. Ask for more elements than `buffer` holds only if they are direct."""

    array: Operand
    buffer: Pointer

    def _move(self, start: int, count: int, action: int) -> Pointer:
        def moved() -> Pointer:
            frame = self.array, self.buffer, action
            return pointer_like(self.array.data, call_kernel(self.array.mover, start, start + count, frame))

        return branch(self.array.mover == 0, lambda: self.array.data + start, moved)

    def element(self, position: int) -> Pointer:
        """Where one element lies, unless it must be converted. A result's never is."""
        array = self.array

        def spaced() -> Pointer:
            return branch(
                array.run != 0,
                lambda: skip_bytes(array.data, offset_of(array.axes, position)),
                lambda: self._move(position, 1, READ),
            )

        return branch(array.mover == 0, lambda: array.data + position, spaced)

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


def _spaced(first: Pointer, start: int, count: int, spacing: int) -> Vector:
    """`count` elements from `start`, of those that lie 0, 1, -1 or 2 apart. It reads none beyond them."""
    if spacing in (0, 1):
        values = load(first, Lanes.at(start * spacing, count if spacing else 1))
        order = [at * spacing for at in range(count)]
        return values.holding(shuffle(values.builder, values.code, order))
    if spacing == -1:
        values = load(first, Lanes.at(1 - count - start, count))
        return values.holding(shuffle(values.builder, values.code, reversed(range(count))))
    low, high = (load(first, Lanes.at(2 * start + skipped, count)) for skipped in (0, count - 1))
    order = [at + (at >= count) for at in range(0, 2 * count, 2)]
    return low.holding(shuffle(low.builder, low.code, order, high.code))


def _side_for(itemsize: int) -> int:
    """Of the square tiles that are transposed in registers."""
    return min(widths_for(itemsize).narrow, 32 // itemsize, _TILE_SIDE)


def _transposed(rows: list[Vector]) -> list[Vector]:
    """Each round swaps the off-diagonal blocks of one size."""
    side, block = len(rows), 1
    while block < side:
        low = [at + (side - block if at & block else 0) for at in range(side)]
        rows = [
            (a := rows[row & ~block]).holding(
                shuffle(a.builder, a.code, [at + (row & block) for at in low], rows[row | block].code)
            )
            for row in range(side)
        ]
        block *= 2
    return rows


def _copy_rows(goal: _Rows, source: _Rows, height: int, width: int) -> None:
    """By vectors where both sides allow, the last of which overlaps the one before."""
    sizes = goal.first.kind.itemsize, source.first.kind.itemsize
    most = widths_for(max(sizes)).narrow
    fewest, side = max(min(most // 2, 8), 1), _side_for(max(sizes))

    def by_vectors(count: int, spacing: int) -> None:
        for row in each(0, height):
            to, origin = goal.at(row, 0), source.at(row, 0)
            for at in each(0, width, count):
                values = _spaced(origin, start := lesser(at, width - count), count, spacing)
                store(to, Lanes.at(start, count), _converted(values, to))

    def by_tiles() -> None:
        for top in each(0, height, side):
            for left in each(0, width, side):
                row, column, lanes = lesser(top, height - side), lesser(left, width - side), Lanes.at(0, side)
                columns = [load(source.at(row, column + at), lanes) for at in range(side)]
                for at, values in enumerate(_transposed(columns)):
                    store(goal.at(row + at, column), lanes, _converted(values, goal.first))

    def by_elements() -> None:
        for row in each(0, height):
            for first, last, count in (0, width & -4, 4), (width & -4, width, 1):
                for column in each(first, last, count):
                    values = [load(source.at(row, column + at), Lanes.at(0, 1)) for at in range(count)]
                    for at, value in enumerate(values):
                        store(goal.at(row, column + at), Lanes.at(0, 1), _converted(value, goal.first))

    def by_first_of(ways: list[tuple[int, int]]) -> None:
        if not ways:
            is_crossed = (
                (goal.step == sizes[0]) & (source.pitch == sizes[1]) & (lesser(height, width) >= side)
            )
            return branch(is_crossed, by_tiles, by_elements, None)
        count, spacing = ways[0]
        fits = (goal.step == sizes[0]) & (source.step == spacing * sizes[1]) & (width >= count)
        branch(fits, partial(by_vectors, count, spacing), partial(by_first_of, ways[1:]), None)

    by_first_of([(most, 1), (most, 0), (fewest, 1), (fewest, 0), (fewest, -1), (fewest, 2)])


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
        # Down the columns, if rows are too short for a loop or the goal's neighbours lie that way.
        is_transposed = (greater(pitch, -pitch) < greater(axes[1], -axes[1])) & (pitch != 0)
        is_down = has_pattern | ((width < 4) | is_transposed & (is_read == 0)) & (height > width // 64 + 1)
        for part in each(0, choose(has_pattern, width, 1)):
            own = column + part
            first = skip_bytes(base, choose(has_pattern, pattern[choose(has_pattern, own, 0)], own * axes[1]))
            ours, theirs = _Rows(first, axes[1], pitch), _Rows(dense.first + part, size, dense.pitch)
            sides = (theirs, ours) if converts else choose(is_read, (theirs, ours), (ours, theirs))
            across = choose(has_pattern, 1, width)
            goal, source = (_Rows(side.first, side.pitch, side.step) for side in sides)
            _copy_rows(*choose(is_down, (goal, source, across, height), (*sides, height, across)))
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
