"""The rows of a segment softmax as vectors, and what is kept for each segment."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..._compiler.control import branch, choose, each, when
from ..._runtime.signatures import Other, Working
from ..._simd.lanes import Lanes
from ..._simd.loops import each_register
from ..._simd.memory import load, load_whole, store
from ..._simd.pointer import LINE_BYTES, Pointer, itemsize, prefetch, working_type
from ..._simd.vector import Vector, shuffle
from ..index_select.selection import ROWS_AHEAD, Selection, Slab, SlabArray
from ..index_select.variants import KernelVariant, holding, widths_of

#: A row is one vector, of the first of these lengths that holds it. A longer row is whole registers.
NARROW_ROWS = (1, 4, 8)
#: The working floats in an accumulator, for each lane: for the gradient, and for softmax.
GRADIENT_FLOATS, SOFTMAX_FLOATS = 2, 4
# The most rows that share a vector in `exp`.
_MOST_BUNDLED = 8
# A narrow row takes so little time that its accumulator must be asked for this many edges early.
_NARROW_AHEAD = 48
_BEFORE_EVERY_PLACE = -1


@dataclass(frozen=True)
class SegmentSoftmaxVariant(KernelVariant):
    """With a `g` the kernels are the gradient's, and `x` is the softmax."""

    x: np.dtype[Any]
    g: np.dtype[Any] | None

    modules: ClassVar[set[str]] = {__name__}


class Accumulators(NamedTuple):
    """For some groups from `first`, and each segment: `pitch` floats, an accumulator for each vector.

    One is a sum, in float64 for float32 and with its rounding error for float64, and then any peak. So all
    that a narrow row needs is on one cache line. The finished total takes the sum's place.
    """

    data: Working
    pitch: int
    first: int
    #: Whether edges reach them at random, in more memory than a cache holds.
    are_far: bool


class EdgeRows(NamedTuple):
    x: SlabArray
    g: SlabArray
    segments: Other
    selection: Selection


class EdgeBundle(NamedTuple):
    """The same vector of some edges' rows, which are computed side by side."""

    edges: Sequence[int]
    accumulators: Sequence[Pointer]
    lanes: Lanes
    are_consecutive: bool


def joined(parts: Sequence[Vector]) -> Vector:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    low, high = joined(parts[:half]), joined(parts[half:])
    return low.holding(shuffle(low.builder, low.code, range(2 * low.kind.width), high.code))


def split(whole: Vector, width: int) -> list[Vector]:
    starts = range(0, whole.kind.width, width)
    return [whole.holding(shuffle(whole.builder, whole.code, range(at, at + width))) for at in starts]


class SoftmaxGroup:
    """One group's rows as vectors of `lanes`, while a kernel is traced."""

    def __init__(
        self,
        rows: EdgeRows,
        accumulators: Accumulators,
        group: int,
        variant: SegmentSoftmaxVariant,
        lanes: int,
        is_long: bool,
    ) -> None:
        selection = rows.selection
        self.lanes = lanes
        self.whole = Lanes.at(0, lanes)
        self.is_long = is_long
        self.x = holding(rows.x.slab(selection, group), variant.x)
        self.g = None if variant.g is None else holding(rows.g.slab(selection, group), variant.g)
        self.width = selection.width_of(group)
        self.working = working_type(accumulators.data.kind)
        self.floats = SOFTMAX_FLOATS if self.g is None else GRADIENT_FLOATS
        self.pitch = accumulators.pitch if is_long else self.floats * lanes
        self.table = accumulators.data + (group - accumulators.first) * selection.n * self.pitch
        self.looks_ahead = accumulators.are_far | is_long
        rows_in_vector = max(widths_of(accumulators.data).wide // lanes, 1)
        self.bundle_size = min(rows_in_vector, _MOST_BUNDLED) if self.g is None else 1

    def accumulator(self, segment: int, lanes: Lanes) -> Pointer:
        return self.table + (segment * self.pitch + self.floats * lanes.start)

    def peak(self, accumulator: Pointer) -> Pointer:
        return accumulator + 2 * self.lanes

    def each_accumulator(self, low: int, high: int) -> Iterator[tuple[int, Pointer]]:
        """(its number from the first of segment `low`, the accumulator), from the last to the first."""
        size = self.floats * self.lanes
        count = (high - low) * self.pitch // size
        for back in each(0, count):
            number = count - 1 - back
            yield number, self.table + (low * self.pitch + number * size)

    def packed(self, low: int) -> SoftmaxGroup:
        """With a peak alone for each, where those from segment `low` begin. More of them stay in cache."""
        other = copy(self)
        other.floats = 1
        other.pitch = self.pitch // self.floats
        other.table = self.table + low * (self.pitch - other.pitch)
        return other

    def each_vector(self) -> Iterator[Lanes]:
        if self.is_long:
            return each_register(self.width, self.lanes)
        return iter([self.whole if self.lanes == 1 else Lanes.at(0, self.lanes, self.width)])

    def each_bundle(
        self, count: int, edge_at: Callable[[int], tuple[int, int]], size: int, are_consecutive: bool
    ) -> Iterator[EdgeBundle]:
        """`size` edges at a time. `edge_at` gives (segment, edge) for each place below `count`."""
        ahead = ROWS_AHEAD if self.is_long else _NARROW_AHEAD
        last_to_look_ahead = choose(self.looks_ahead, count - (ahead + size), _BEFORE_EVERY_PLACE)
        whole = count & -size
        loops = [(0, whole, size), (whole, count, 1)] if size > 1 else [(0, count, 1)]
        for first, last, step in loops:
            for place in each(first, last, step):
                segments, edges = zip(*[edge_at(place + more) for more in range(step)], strict=True)
                for lanes in self.each_vector():
                    with when(place <= last_to_look_ahead):
                        for more in range(ahead, ahead + step):
                            self._prefetch(*edge_at(place + more), lanes)
                    accumulators = [self.accumulator(segment, lanes) for segment in segments]
                    yield EdgeBundle(edges, accumulators, lanes, are_consecutive)

    def in_order(self, segments: Pointer, first: int, last: int, size: int) -> Iterator[EdgeBundle]:
        return self.each_bundle(last - first, lambda k: (segments[first + k], first + k), size, True)

    def _prefetch(self, segment: int, edge: int, lanes: Lanes) -> None:
        for at in range(0, self.floats * self.lanes, LINE_BYTES // itemsize(self.table)):
            prefetch(self.accumulator(segment, lanes) + at)
        for rows in (self.x, self.g) if self.is_long else ():
            if rows is not None:
                prefetch(rows.row(edge) + lanes.start)

    def _is_one_vector(self, rows: Slab, bundle: EdgeBundle) -> int:
        if len(bundle.edges) == 1 or not bundle.are_consecutive:
            return False
        return (self.width == self.lanes) & (rows.step == self.lanes * itemsize(rows.data))

    def load(self, rows: Slab, bundle: EdgeBundle) -> Vector:
        return branch(
            self._is_one_vector(rows, bundle),
            lambda: load(rows.row(bundle.edges[0]), Lanes.at(0, len(bundle.edges) * self.lanes)),
            lambda: joined([load(rows.row(edge), bundle.lanes) for edge in bundle.edges]),
        ).converted(self.working)

    def store(self, rows: Slab, bundle: EdgeBundle, values: Vector) -> None:
        def apart() -> None:
            for edge, row_values in zip(bundle.edges, split(values, self.lanes), strict=True):
                store(rows.row(edge), bundle.lanes, row_values)

        together = partial(store, rows.row(bundle.edges[0]), Lanes.at(0, values.kind.width), values)
        branch(self._is_one_vector(rows, bundle), together, apart)

    def gathered(self, places: Iterable[Pointer]) -> Vector:
        return joined([load_whole(place, self.whole) for place in places])


def for_group(
    rows: EdgeRows,
    accumulators: Accumulators,
    group: int,
    variant: SegmentSoftmaxVariant,
    emit: Callable[[SoftmaxGroup], None],
) -> None:
    """Emit code for each length of vector, and run that which suits the rows."""

    def with_lanes(lanes: int, is_long: bool) -> None:
        emit(SoftmaxGroup(rows, accumulators, group, variant, lanes, is_long))

    def first_of(lengths: Sequence[int]) -> None:
        if not lengths:
            return with_lanes(widths_of(accumulators.data).narrow, is_long=True)
        fits = rows.selection.part <= lengths[0]
        branch(fits, lambda: with_lanes(lengths[0], is_long=False), lambda: first_of(lengths[1:]), None)

    first_of(NARROW_ROWS)
