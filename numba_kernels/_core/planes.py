"""Copying a plane of elements between any two sets of strides, by vectors where those allow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from numba import types

from .._compiler.control import branch, each, each_batch, lesser
from .._compiler.values import LARGEST_INT64
from .._simd.lanes import Lanes
from .._simd.loops import widths_for
from .._simd.memory import load, store
from .._simd.pointer import Pointer, skip_bytes
from .._simd.vector import Vector, minimum, shuffle

# A square that is transposed in registers has sides of at most so many elements, and so many bytes.
_SQUARE_LANES, _SQUARE_BYTES = 8, 32
# Single elements are loaded so many at a time, since a load may wait for an earlier store's address.
_ELEMENTS_TOGETHER = 4
# Shuffling more lanes than this is slow for small elements.
_MOST_SHUFFLED = 8


class Plane(NamedTuple):
    """The bytes from column to column are its `step`, and from row to row its `pitch`."""

    first: Pointer
    step: int
    pitch: int

    @property
    def itemsize(self) -> int:
        return self.first.kind.itemsize

    def at(self, row: int, column: int) -> Pointer:
        return skip_bytes(self.first, row * self.pitch + column * self.step)

    def transposed(self) -> Plane:
        return Plane(self.first, self.pitch, self.step)


class Copy(NamedTuple):
    goal: Plane
    source: Plane
    height: int
    width: int

    def transposed(self) -> Copy:
        """The same copy, made a column at a time."""
        return Copy(self.goal.transposed(), self.source.transposed(), self.width, self.height)

    def backwards(self) -> Copy:
        return self._replace(goal=self.source, source=self.goal)


class _Way(NamedTuple):
    """A loop that takes so many `vectors` a turn, from a source whose elements lie `spacing` apart."""

    spacing: int
    lanes: int
    vectors: int = 1

    @property
    def elements(self) -> int:
        return self.lanes * self.vectors


def _put(goal: Pointer, lanes: Lanes, values: Vector) -> None:
    """A uint64 beyond int64 stays out of any range, where a cast would wrap it into one."""
    is_narrowed = values.kind.element == types.uint64 and goal.kind.element == "int64"
    store(goal, lanes, minimum(values, LARGEST_INT64) if is_narrowed else values)


def _shuffled(first: Vector, order: Sequence[int], second: Vector | None = None) -> Vector:
    return first.holding(shuffle(first.builder, first.code, order, None if second is None else second.code))


def _load_spaced(first: Pointer, count: int, spacing: int) -> Vector:
    """`count` elements that lie `spacing` apart. It reads nothing beyond the first and the last of them."""
    if spacing == 0:
        return _shuffled(load(first, Lanes.at(0, 1)), [0] * count)
    if spacing == -1:
        return _shuffled(load(first, Lanes.at(1 - count, count)), range(count - 1, -1, -1))
    # Each load starts on the last element of the one before. Most of the wanted elements then fall in lanes
    # of their own, so that blends collect them and a single shuffle sorts them.
    starts = [number * (count - 1) for number in range(spacing)]
    values = load(first, Lanes.at(0, count))
    missing = [lane * spacing for lane in range(count)]
    lanes_of_found: list[int] = []
    for start in starts:
        order = list(range(count))
        while missing and missing[0] < start + count:
            lane = missing.pop(0) - start
            goal = lane if lane not in lanes_of_found else min(set(range(count)) - set(lanes_of_found))
            order[goal] = count + lane
            lanes_of_found.append(goal)
        values = _shuffled(values, order, load(first, Lanes.at(start, count)))
    return _shuffled(values, lanes_of_found)


def _by_vectors(copy: Copy, way: _Way) -> None:
    """Each row's last turn overlaps the one before."""
    for row in each(0, copy.height):
        goal = copy.goal.at(row, 0)
        source = copy.source.at(row, 0)
        for column in each(0, copy.width, way.elements):
            first = lesser(column, copy.width - way.elements)
            for start in (first + more for more in range(0, way.elements, way.lanes)):
                values = _load_spaced(source + start * way.spacing, way.lanes, way.spacing)
                _put(goal, Lanes.at(start, way.lanes), values)


def _transposed(rows: list[Vector]) -> list[Vector]:
    """Each round swaps the off-diagonal blocks of one size."""
    side = len(rows)
    block = 1
    while block < side:
        # Where the lanes of a pair's upper row come from. Those of its lower row lie `block` further.
        upper = [lane + (side - block if lane & block else 0) for lane in range(side)]
        rows = [
            _shuffled(rows[row & ~block], [lane + (row & block) for lane in upper], rows[row | block])
            for row in range(side)
        ]
        block *= 2
    return rows


def _by_squares(copy: Copy, side: int) -> None:
    """For a source whose columns are contiguous. The last squares overlap those before."""
    lanes = Lanes.at(0, side)
    for top in each(0, copy.height, side):
        for left in each(0, copy.width, side):
            row = lesser(top, copy.height - side)
            column = lesser(left, copy.width - side)
            columns = [load(copy.source.at(row, column + more), lanes) for more in range(side)]
            for more, values in enumerate(_transposed(columns)):
                _put(copy.goal.at(row + more, column), lanes, values)


def _by_elements(copy: Copy) -> None:
    one = Lanes.at(0, 1)
    for row in each(0, copy.height):
        for column, count in each_batch(0, copy.width, _ELEMENTS_TOGETHER):
            values = [load(copy.source.at(row, column + more), one) for more in range(count)]
            for more, value in enumerate(values):
                _put(copy.goal.at(row, column + more), one, value)


def copy_plane(copy: Copy) -> None:
    """Emit every way to copy, and take the first that fits the strides."""
    itemsize = max(copy.goal.itemsize, copy.source.itemsize)
    register = widths_for(itemsize).narrow
    few_lanes = max(min(register // 2, _MOST_SHUFFLED), 1)
    side = min(register, _SQUARE_BYTES // itemsize, _SQUARE_LANES)
    has_packed_rows = copy.goal.step == copy.goal.itemsize

    def without_shuffles() -> None:
        is_crossed = has_packed_rows & (copy.source.pitch == copy.source.itemsize)
        has_a_square = lesser(copy.height, copy.width) >= side
        branch(is_crossed & has_a_square, partial(_by_squares, copy, side), partial(_by_elements, copy), None)

    def by_first_of(ways: list[_Way]) -> None:
        if not ways:
            return without_shuffles()
        way = ways[0]
        is_spaced_so = copy.source.step == way.spacing * copy.source.itemsize
        fits = has_packed_rows & is_spaced_so & (copy.width >= way.elements)
        branch(fits, partial(_by_vectors, copy, way), partial(by_first_of, ways[1:]), None)

    long_rows = [_Way(spacing, register) for spacing in (1, 0)]
    short_rows = [_Way(spacing, few_lanes) for spacing in (1, 0, -1, 2)]
    columns_of_points = [_Way(spacing, min(register, _MOST_SHUFFLED), vectors=4) for spacing in (3, 4)]
    by_first_of([*long_rows, *short_rows, *columns_of_points])
