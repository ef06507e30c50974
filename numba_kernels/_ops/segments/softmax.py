"""Softmax over segments, and its gradient: first each segment's totals, then each edge's result.

Totals are cut by destination, as the scatter's sums are, and so have one order. Results are cut by edge, so
that no two threads write to one cache line.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from numba import types

from ..._compiler.control import Variable, branch, each, when
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s
from ..._simd.elementary import exp_nonpositive
from ..._simd.lanes import Lanes
from ..._simd.loops import PEAK, SUM, carry, settle
from ..._simd.memory import load_whole, store_whole
from ..._simd.pointer import Pointer, address_of, as_float64
from ..._simd.vector import Vector, maximum, to_64_bits
from ..index_select.picks import each_filtered_batch, first_at_least
from ..index_select.selection import SlabArray
from .softmax_rows import (
    Accumulators,
    EdgeBundle,
    EdgeRows,
    SegmentSoftmaxVariant,
    SoftmaxGroup,
    for_group,
    split,
)


def _addends(group: SoftmaxGroup, bundle: EdgeBundle) -> Vector:
    """What is summed in each segment: exp(x - peak), or for the gradient y * g."""
    if group.g is not None:
        return group.load(group.x, bundle) * group.load(group.g, bundle)
    return exp_nonpositive(group.load(group.x, bundle) - group.gathered(map(group.peak, bundle.accumulators)))


def _results(group: SoftmaxGroup, bundle: EdgeBundle) -> Vector:
    """exp(x - peak) / sum, or for the gradient y * (g - sum)."""
    if group.g is None:
        return _addends(group, bundle) * group.gathered(bundle.accumulators)
    y = group.load(group.x, bundle)
    return y * (group.load(group.g, bundle) - group.gathered(bundle.accumulators))


class SegmentFold(NamedTuple):
    """An accumulator's part in one reduction: the values for no edges, their places, and the next ones."""

    start: Sequence[Vector]
    places: Callable[[Pointer], Sequence[Pointer]]
    step: Callable[[Sequence[Vector], Vector], Sequence[Vector]]

    @property
    def _whole(self) -> Lanes:
        return Lanes.at(0, self.start[0].kind.width)

    def read(self, accumulator: Pointer) -> list[Vector]:
        return [load_whole(place, self._whole) for place in self.places(accumulator)]

    def write(self, accumulator: Pointer, held: Sequence[Vector]) -> None:
        for place, values in zip(self.places(accumulator), held, strict=True):
            store_whole(place, self._whole, values)

    def in_memory(self, edges: Iterator[tuple[Pointer, Vector]]) -> None:
        for accumulator, values in edges:
            self.write(accumulator, self.step(self.read(accumulator), values))

    def in_registers(self, edges: Iterator[tuple[Pointer, Vector]]) -> None:
        """While the segment stays the same, where an edge would wait for the store of the one before."""
        held = Variable(tuple(self.start))
        held_address = Variable(0)
        for accumulator, values in edges:
            with when(address_of(accumulator) != held_address.value):
                held.value = tuple(self.read(accumulator))
            held.value = tuple(self.step(held.value, values))
            held_address.value = address_of(accumulator)
            self.write(accumulator, held.value)


def peak_fold(working: Any, lanes: int) -> SegmentFold:
    lowest = PEAK.start(working, lanes)
    return SegmentFold([lowest], lambda first: [first], lambda held, new: [maximum(new, held[0])])


def sum_fold(working: Any, lanes: int) -> SegmentFold:
    zeros = SUM.start(types.float64, lanes)
    if working == types.float32:
        return SegmentFold(
            [zeros], lambda first: [as_float64(first)], lambda held, new: [held[0] + to_64_bits(new)]
        )
    return SegmentFold(
        [zeros, zeros],
        lambda first: [first, first + lanes],
        lambda held, new: carry(held[0], held[1], new),
    )


def finished_sum(working: Any, lanes: int, accumulator: Pointer) -> Vector:
    total, *errors = sum_fold(working, lanes).read(accumulator)
    return settle(total, *errors) if errors else total.converted(working)


def _finish(group: SoftmaxGroup, accumulator: Pointer) -> None:
    """Leave the sum, or for softmax its reciprocal."""
    total = finished_sum(group.working, group.lanes, accumulator)
    store_whole(accumulator, group.whole, 1.0 / total if group.g is None else total)


class _SegmentRange(NamedTuple):
    """Segments `low` to `high`, whose edges are among those from `first` to `last`."""

    segments: Pointer
    low: int
    high: int
    first: int
    last: int
    #: Whether no other segment has any of those edges.
    has_all: int

    def reduce(
        self,
        group: SoftmaxGroup,
        fold: SegmentFold,
        bundle_size: int,
        values_of: Callable[[EdgeBundle], Vector],
    ) -> None:
        segments, low, high, first, last, has_all = self

        def filtered() -> Iterator[EdgeBundle]:
            for batch in each_filtered_batch(segments, 0, (first, last), (low, high)):
                yield from group.each_bundle(batch.size, batch.at, bundle_size, False)

        def by_edge(bundles: Iterator[EdgeBundle]) -> Iterator[tuple[Pointer, Vector]]:
            for bundle in bundles:
                yield from zip(bundle.accumulators, split(values_of(bundle), group.lanes), strict=True)

        branch(
            False if group.is_long else has_all,
            lambda: fold.in_registers(by_edge(group.in_order(segments, first, last, bundle_size))),
            lambda: fold.in_memory(by_edge(filtered())),
            None,
        )


def _segment_range(rows: EdgeRows, low: int, high: int, is_sorted: int) -> _SegmentRange:
    segments = rows.segments
    edges = rows.selection.picks
    first, last = branch(
        is_sorted,
        lambda: (first_at_least(segments, edges, low), first_at_least(segments, edges, high)),
        lambda: (0, edges),
    )
    return _SegmentRange(
        segments, low, high, first, last, (is_sorted != 0) | (high - low == rows.selection.n)
    )


def _total(group: SoftmaxGroup, span: _SegmentRange) -> None:
    peaks = peak_fold(group.working, group.lanes)
    sums = sum_fold(group.working, group.lanes)
    packed = group.packed(span.low)
    if group.g is None:
        for _, accumulator in packed.each_accumulator(span.low, span.high):
            peaks.write(accumulator, peaks.start)
        span.reduce(packed, peaks, 1, partial(group.load, group.x))
    for number, accumulator in group.each_accumulator(span.low, span.high):
        if group.g is None:  # an accumulator covers only packed peaks that have moved already
            found = peaks.read(group.accumulator(span.low, group.whole) + number * group.lanes)
            peaks.write(group.peak(accumulator), found)
        sums.write(accumulator, sums.start)
    span.reduce(group, sums, group.bundle_size, partial(_addends, group))
    for _, accumulator in group.each_accumulator(span.low, span.high):
        _finish(group, accumulator)


@kernel
@traced
def total_segments(
    start: int,
    stop: int,
    rows: EdgeRows,
    accumulators: Accumulators,
    ranges: int,
    bounds: Int64s,
    is_sorted: bool,
    variant: SegmentSoftmaxVariant,
) -> None:
    """A task is a group and one of the `ranges` of segments. Of sorted edges, it reads only that range's."""
    for task in each(start, stop):
        span = _segment_range(rows, bounds[task % ranges], bounds[task % ranges + 1], is_sorted)
        for_group(
            rows, accumulators, accumulators.first + task // ranges, variant, partial(_total, span=span)
        )


@kernel
@traced
def normalise_edges(
    start: int,
    stop: int,
    result: SlabArray,
    rows: EdgeRows,
    accumulators: Accumulators,
    groups: int,
    variant: SegmentSoftmaxVariant,
) -> None:
    """A task is an edge, in each of the `groups` that have accumulators. `result` may be an input."""

    def normalise(group: SoftmaxGroup, number: int) -> None:
        goal = result.slab(rows.selection, number)
        for bundle in group.in_order(rows.segments, start, stop, group.bundle_size):
            group.store(goal, bundle, _results(group, bundle))

    for number in each(accumulators.first, accumulators.first + groups):
        for_group(rows, accumulators, number, variant, partial(normalise, number=number))
