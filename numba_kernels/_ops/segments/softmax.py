"""Softmax over segments, and its gradient: first each segment's totals, then each edge's result.

Totals are cut by destination, as the scatter's sums are, and so have one order. Results are cut by edge, so
that no two threads write to one cache line.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types

from ..._compiler.control import Variable, branch, choose, each, when
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Working
from ..._simd.elementary import exp_nonpositive
from ..._simd.lanes import Lanes
from ..._simd.loops import PEAK, SUM, carry, each_register, settle
from ..._simd.memory import load, load_whole, store, store_whole
from ..._simd.pointer import Pointer, address_of, as_float64, itemsize, prefetch, working_type
from ..._simd.vector import Vector, maximum, shuffle, to_64_bits
from ..index_select.picks import each_owned, first_at_least
from ..index_select.selection import ROWS_AHEAD, Selection, Side, Slab
from ..index_select.terms import holding, widths_of

#: A row is one vector, of the first of these lengths that holds it. A longer row is whole registers.
NARROW = (1, 4, 8)
#: The working floats in a cell, for each lane: for the gradient, and for softmax.
GRADIENT_CELL, SOFTMAX_CELL = 2, 4
# The most rows that share a vector in `exp`.
_BUNDLE = 8
# A narrow row takes so little time that its cell must be asked for this many edges early.
_NARROW_AHEAD = 48


@dataclass(frozen=True)
class Operands:
    """The blueprint of these kernels. With a `g` they are the gradient's, and `x` is the softmax."""

    word: np.dtype[Any]
    index: np.dtype[Any]
    x: np.dtype[Any]
    g: np.dtype[Any] | None

    modules: ClassVar[set[str]] = {__name__}

    @property
    def text(self) -> str:
        return repr(self)


class Cells(NamedTuple):
    """For some groups from `first`, and each segment: `pitch` floats, a cell for each vector of a row.

    A cell is a sum, in float64 for float32 and with its rounding error for float64, and then any peak. So all
    that a narrow row needs is on one cache line. The finished total takes the sum's place.
    """

    data: Working
    pitch: int
    first: int
    #: Whether edges reach them at random, in more memory than a cache holds.
    are_far: bool


class Inputs(NamedTuple):
    x: Side
    g: Side
    segments: Other
    selection: Selection


class _Bundle(NamedTuple):
    """The same vector of some edges' rows, which are computed side by side."""

    edges: Sequence[int]
    cells: Sequence[Pointer]
    lanes: Lanes
    are_consecutive: bool


class _Fold(NamedTuple):
    """What a cell keeps of one reduction: the values for no terms, where they lie, and the next ones."""

    start: Sequence[Vector]
    places: Callable[[Pointer], Sequence[Pointer]]
    step: Callable[[Sequence[Vector], Vector], Sequence[Vector]]


def _joined(parts: Sequence[Vector]) -> Vector:
    if len(parts) == 1:
        return parts[0]
    low, high = _joined(parts[: len(parts) // 2]), _joined(parts[len(parts) // 2 :])
    return low.holding(shuffle(low.builder, low.code, range(2 * low.kind.width), high.code))


def _split(whole: Vector, width: int) -> list[Vector]:
    starts = range(0, whole.kind.width, width)
    return [whole.holding(shuffle(whole.builder, whole.code, range(at, at + width))) for at in starts]


class _Group:
    """One group's rows as vectors of `lanes`, while a kernel is traced."""

    def __init__(
        self, inputs: Inputs, cells: Cells, group: int, operands: Operands, lanes: int, is_long: bool
    ) -> None:
        selection, self.lanes, self.is_long = inputs.selection, lanes, is_long
        self.x = holding(inputs.x.slab(selection, group), operands.x)
        self.g = None if operands.g is None else holding(inputs.g.slab(selection, group), operands.g)
        self.width, self.working = selection.width_of(group), working_type(cells.data.kind)
        self.floats = SOFTMAX_CELL if self.g is None else GRADIENT_CELL
        self.pitch = cells.pitch if is_long else self.floats * lanes
        self.table, self.whole = (
            cells.data + (group - cells.first) * selection.n * self.pitch,
            Lanes.at(0, lanes),
        )
        self.looks_ahead = cells.are_far | is_long
        self.bundle = 1 if self.g is not None else min(widths_of(cells.data).wide // lanes or 1, _BUNDLE)

    def each_vector(self) -> Iterator[Lanes]:
        if self.is_long:
            return each_register(self.width, self.lanes)
        return iter([self.whole if self.lanes == 1 else Lanes.at(0, self.lanes, self.width)])

    def each_cell(self, low: int, high: int) -> Iterator[tuple[int, Pointer]]:
        """(its number from the first of segment `low`, the cell), from the last to the first."""
        size = self.floats * self.lanes
        for back in each(0, count := (high - low) * self.pitch // size):
            yield (number := count - 1 - back), self.table + (low * self.pitch + number * size)

    def packed(self, low: int) -> _Group:
        """With cells of a peak alone, where those from segment `low` begin. More of them stay in cache."""
        other = copy(self)
        other.floats, other.pitch = 1, self.pitch // self.floats
        other.table = self.table + low * (self.pitch - other.pitch)
        return other

    def each_bundle(
        self, count: int, edge_at: Callable[[int], tuple[int, int]], size: int, are_consecutive: bool
    ) -> Iterator[_Bundle]:
        """`size` edges at a time. `edge_at` gives (segment, edge) for each place below `count`."""
        ahead = ROWS_AHEAD if self.is_long else _NARROW_AHEAD
        whole, last_ahead = count & -size, choose(self.looks_ahead, count - (ahead + size), -1)
        for first, last, step in [(0, whole, size), (whole, count, 1)][: 1 + (size > 1)]:
            for k in each(first, last, step):
                segments, edges = zip(*[edge_at(k + at) for at in range(step)], strict=True)
                for lanes in self.each_vector():
                    with when(k <= last_ahead):
                        for at in range(ahead, ahead + step):
                            self._prefetch(*edge_at(k + at), lanes)
                    yield _Bundle(edges, [self.cell(own, lanes) for own in segments], lanes, are_consecutive)

    def in_order(self, segments: Pointer, first: int, last: int, size: int) -> Iterator[_Bundle]:
        return self.each_bundle(last - first, lambda k: (segments[first + k], first + k), size, True)

    def _prefetch(self, segment: int, edge: int, lanes: Lanes) -> None:
        for at in range(0, self.floats * self.lanes, 512 // self.working.bitwidth):
            prefetch(self.cell(segment, lanes) + at)
        for rows in (self.x, self.g) if self.is_long else ():
            if rows is not None:
                prefetch(rows.row(edge) + lanes.start)

    def cell(self, segment: int, lanes: Lanes) -> Pointer:
        return self.table + (segment * self.pitch + self.floats * lanes.start)

    def peak(self, cell: Pointer) -> Pointer:
        return cell + 2 * self.lanes

    def _is_one_vector(self, rows: Slab, bundle: _Bundle) -> int:
        if len(bundle.edges) == 1 or not bundle.are_consecutive:
            return False
        return (self.width == self.lanes) & (rows.step == self.lanes * itemsize(rows.data))

    def load(self, rows: Slab, bundle: _Bundle) -> Vector:
        return branch(
            self._is_one_vector(rows, bundle),
            lambda: load(rows.row(bundle.edges[0]), Lanes.at(0, len(bundle.edges) * self.lanes)),
            lambda: _joined([load(rows.row(edge), bundle.lanes) for edge in bundle.edges]),
        ).converted(self.working)

    def store(self, rows: Slab, bundle: _Bundle, values: Vector) -> None:
        def apart() -> None:
            for edge, own in zip(bundle.edges, _split(values, self.lanes), strict=True):
                store(rows.row(edge), bundle.lanes, own)

        together = partial(store, rows.row(bundle.edges[0]), Lanes.at(0, values.kind.width), values)
        branch(self._is_one_vector(rows, bundle), together, apart)

    def gathered(self, places: Iterable[Pointer]) -> Vector:
        return _joined([load_whole(place, self.whole) for place in places])

    def terms(self, bundle: _Bundle) -> Vector:
        """What is summed."""
        if self.g is not None:
            return self.load(self.x, bundle) * self.load(self.g, bundle)
        return exp_nonpositive(self.load(self.x, bundle) - self.gathered(map(self.peak, bundle.cells)))

    def peaks(self) -> _Fold:
        return _Fold(
            [PEAK.start(self.working, self.lanes)],
            lambda cell: [cell],
            lambda held, term: [maximum(term, held[0])],
        )

    def sums(self) -> _Fold:
        zeros = SUM.start(types.float64, self.lanes)
        if self.working == types.float32:
            return _Fold(
                [zeros], lambda cell: [as_float64(cell)], lambda held, term: [held[0] + to_64_bits(term)]
            )
        return _Fold(
            [zeros, zeros],
            lambda cell: [cell, cell + self.lanes],
            lambda held, term: carry(held[0], held[1], term),
        )

    def read(self, fold: _Fold, cell: Pointer) -> list[Vector]:
        return [load_whole(place, self.whole) for place in fold.places(cell)]

    def write(self, fold: _Fold, cell: Pointer, values: Sequence[Vector]) -> None:
        for place, own in zip(fold.places(cell), values, strict=True):
            store_whole(place, self.whole, own)

    def fold_in_cells(self, fold: _Fold, terms: Iterator[tuple[Pointer, Vector]]) -> None:
        for cell, term in terms:
            self.write(fold, cell, fold.step(self.read(fold, cell), term))

    def fold_in_registers(self, fold: _Fold, terms: Iterator[tuple[Pointer, Vector]]) -> None:
        """While the segment stays the same, where an edge would wait for the store of the one before."""
        held, previous = Variable(tuple(fold.start)), Variable(0)
        for cell, term in terms:
            with when(address_of(cell) != previous.value):
                held.value = tuple(self.read(fold, cell))
            held.value, previous.value = tuple(fold.step(held.value, term)), address_of(cell)
            self.write(fold, cell, held.value)

    def finish(self, cell: Pointer) -> None:
        """Leave the sum, or for softmax its reciprocal."""
        total, *errors = self.read(self.sums(), cell)
        total = settle(total, *errors) if errors else total.converted(self.working)
        store_whole(cell, self.whole, 1.0 / total if self.g is None else total)


def _for_group(
    inputs: Inputs, cells: Cells, group: int, operands: Operands, emit: Callable[[_Group], None]
) -> None:
    part, register = inputs.selection.part, widths_of(cells.data).narrow

    def first_of(lengths: Sequence[int]) -> None:
        def run(lanes: int) -> None:
            emit(_Group(inputs, cells, group, operands, lanes, not lengths))

        if not lengths:
            return run(register)
        branch(part <= lengths[0], lambda: run(lengths[0]), lambda: first_of(lengths[1:]), None)

    first_of(NARROW)


def _total(group: _Group, inputs: Inputs, low: int, high: int, is_sorted: int) -> None:
    segments, count = inputs.segments, inputs.selection.picks
    first, last = branch(
        is_sorted,
        lambda: (first_at_least(segments, count, low), first_at_least(segments, count, high)),
        lambda: (0, count),
    )

    owns_all = False if group.is_long else (is_sorted != 0) | (high - low == inputs.selection.n)

    def reduce(own: _Group, fold: _Fold, size: int, terms_of: Callable[[_Bundle], Vector]) -> None:
        def filtered() -> Iterator[_Bundle]:
            for owned in each_owned(segments, 0, (first, last), (low, high), lambda _: None):
                yield from own.each_bundle(owned.size, owned.at, size, False)

        def terms(bundles: Iterator[_Bundle]) -> Iterator[tuple[Pointer, Vector]]:
            for bundle in bundles:
                yield from zip(bundle.cells, _split(terms_of(bundle), own.lanes), strict=True)

        branch(
            owns_all,
            lambda: own.fold_in_registers(fold, terms(own.in_order(segments, first, last, size))),
            lambda: own.fold_in_cells(fold, terms(filtered())),
            None,
        )

    peaks, sums, packed = group.peaks(), group.sums(), group.packed(low)
    if group.g is None:
        for _, cell in packed.each_cell(low, high):
            packed.write(peaks, cell, peaks.start)
        reduce(packed, peaks, 1, partial(group.load, group.x))
    for number, cell in group.each_cell(low, high):
        if group.g is None:  # a cell covers only packed peaks that have moved already
            found = packed.read(peaks, group.cell(low, group.whole) + number * group.lanes)
            group.write(peaks, group.peak(cell), found)
        group.write(sums, cell, sums.start)
    reduce(group, sums, group.bundle, group.terms)
    for _, cell in group.each_cell(low, high):
        group.finish(cell)


@kernel
@traced
def total_segments(
    start: int,
    stop: int,
    inputs: Inputs,
    cells: Cells,
    ranges: int,
    bounds: Int64s,
    is_sorted: bool,
    operands: Operands,
) -> None:
    """A task is a group and one of the `ranges` of segments. Of sorted edges, it reads only its own."""
    for task in each(start, stop):
        low, high = bounds[task % ranges], bounds[task % ranges + 1]
        total = partial(_total, inputs=inputs, low=low, high=high, is_sorted=is_sorted)
        _for_group(inputs, cells, cells.first + task // ranges, operands, total)


@kernel
@traced
def normalise_edges(
    start: int, stop: int, result: Side, inputs: Inputs, cells: Cells, groups: int, operands: Operands
) -> None:
    """A task is an edge, in each of the `groups` that have cells. `result` may be an input."""

    def normalise(group: _Group, number: int) -> None:
        rows = result.slab(inputs.selection, number)
        for bundle in group.in_order(inputs.segments, start, stop, group.bundle):
            if group.g is None:
                values = group.terms(bundle) * group.gathered(bundle.cells)
            else:
                values = group.load(group.x, bundle) * (
                    group.load(group.g, bundle) - group.gathered(bundle.cells)
                )
            group.store(rows, bundle, values)

    for number in each(cells.first, cells.first + groups):
        _for_group(inputs, cells, number, operands, partial(normalise, number=number))
