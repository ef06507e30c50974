"""Softmax over segments, and its gradient: first each segment's totals, then each edge's result.

Totals are cut by destination, as the scatter's sums are, and so have one order. Results are cut by edge, so
that no two threads write to one cache line.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

from numba import types

from ..._compiler.control import Variable, branch, choose, each, lesser
from ..._compiler.functions import traced
from ..._core.dtypes import DType
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Working
from ..._simd.elementary import exp_nonpositive
from ..._simd.lanes import Lanes
from ..._simd.loops import PEAK, SUM, carry, each_register, settle
from ..._simd.memory import load, load_whole, store, store_whole
from ..._simd.pointer import Pointer, address_of, as_float64, prefetch, working_type
from ..._simd.vector import Vector, maximum, shuffle, to_64_bits
from ..index_select.picks import Owned, each_owned, first_at_least
from ..index_select.selection import ROWS_AHEAD, Selection, Side
from ..index_select.terms import holding, widths_of

#: A row is one vector, of the first of these lengths that holds it. A longer row is whole registers.
NARROW = (1, 4, 8)
#: The working floats in a cell, for each lane: for the gradient, and for softmax.
GRADIENT_CELL, SOFTMAX_CELL = 2, 4
# The most rows that share a vector in `exp`.
_BUNDLE = 8


@dataclass(frozen=True)
class Operands:
    """The blueprint of these kernels. With a `g` they are the gradient's, and `x` is the softmax."""

    word: DType
    index: DType
    x: DType
    g: DType | None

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


class Inputs(NamedTuple):
    x: Side
    g: Side
    segments: Other
    selection: Selection


class _Edge(NamedTuple):
    number: int
    cells: Pointer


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
        self.bundle = 1 if self.g is not None else min(widths_of(cells.data).narrow // lanes or 1, _BUNDLE)

    def edge(self, segment: int, number: int) -> _Edge:
        return _Edge(number, self.table + segment * self.pitch)

    def owned_edge(self, owned: Owned, k: int) -> _Edge:
        return self.edge(*owned.at(k))

    def each_vector(self) -> Iterator[Lanes]:
        if self.is_long:
            return each_register(self.width, self.lanes)
        return iter([self.whole if self.lanes == 1 else Lanes.at(0, self.lanes, self.width)])

    def each_cell(self, low: int, high: int) -> Iterator[Pointer]:
        return (self.table + at for at in each(low * self.pitch, high * self.pitch, self.floats * self.lanes))

    def each_bundle(
        self, count: int, edge_at: Callable[[int], _Edge], size: int, looks_ahead: bool = True
    ) -> Iterator[tuple[list[_Edge], Lanes]]:
        """`size` edges at a time, and each vector of their rows. If it `looks_ahead`, so must `edge_at`."""
        whole = count & -size
        for first, last, step in [(0, whole, size), (whole, count, 1)][: 1 + (size > 1)]:
            for k in each(first, last, step):
                edges = [edge_at(k + at) for at in range(step)]
                later = [edge_at(k + (ROWS_AHEAD + at)) for at in range(step if looks_ahead else 0)]
                for lanes in self.each_vector():
                    for edge in later:
                        self._prefetch(edge, lanes)
                    yield edges, lanes

    def _prefetch(self, edge: _Edge, lanes: Lanes) -> None:
        for at in range(0, self.floats * self.lanes, 512 // self.working.bitwidth):
            prefetch(self.cell(edge, lanes) + at)
        for rows in (self.x, self.g) if self.is_long else ():
            if rows is not None:
                prefetch(rows.row(edge.number) + lanes.start)

    def cell(self, edge: _Edge, lanes: Lanes) -> Pointer:
        return edge.cells + self.floats * lanes.start

    def peak(self, cell: Pointer) -> Pointer:
        return cell + 2 * self.lanes

    def xs(self, edge: _Edge, lanes: Lanes) -> Vector:
        return load(self.x.row(edge.number), lanes).converted(self.working)

    def gs(self, edge: _Edge, lanes: Lanes) -> Vector:
        assert self.g is not None
        return load(self.g.row(edge.number), lanes).converted(self.working)

    def terms(self, edges: Sequence[_Edge], lanes: Lanes) -> list[Vector]:
        """What is summed. Narrow rows share one `exp`."""
        if self.g is not None:
            return [self.xs(edge, lanes) * self.gs(edge, lanes) for edge in edges]
        peaks = _joined([load_whole(self.peak(self.cell(edge, lanes)), self.whole) for edge in edges])
        return _split(exp_nonpositive(_joined([self.xs(edge, lanes) for edge in edges]) - peaks), self.lanes)

    def peaks(self) -> _Fold:
        return _Fold(
            [PEAK.start(self.working, self.lanes)],
            lambda cell: [self.peak(cell)],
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
        """For sorted edges, each of which would wait for the store of the one before."""
        held, previous = Variable(start := tuple(fold.start)), Variable(0)
        for cell, term in terms:
            held.value = tuple(fold.step(choose(address_of(cell) == previous.value, held.value, start), term))
            self.write(fold, cell, held.value)
            previous.value = address_of(cell)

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

    def in_order(size: int) -> Iterator[tuple[list[_Edge], Lanes]]:
        return group.each_bundle(
            last - first, lambda k: group.edge(segments[first + k], first + k), size, False
        )

    def filtered(size: int) -> Iterator[tuple[list[_Edge], Lanes]]:
        for owned in each_owned(segments, 0, (first, last), (low, high), lambda _: None):
            yield from group.each_bundle(owned.size, partial(group.owned_edge, owned), size)

    def reduce(fold: _Fold, size: int, terms_of: Callable[[list[_Edge], Lanes], list[Vector]]) -> None:
        def terms(bundles: Iterator[tuple[list[_Edge], Lanes]]) -> Iterator[tuple[Pointer, Vector]]:
            for edges, lanes in bundles:
                yield from zip(
                    [group.cell(edge, lanes) for edge in edges], terms_of(edges, lanes), strict=True
                )

        branch(
            False if group.is_long else is_sorted,
            lambda: group.fold_in_registers(fold, terms(in_order(size))),
            lambda: group.fold_in_cells(fold, terms(filtered(size))),
            None,
        )

    peaks, sums = group.peaks(), group.sums()
    for cell in group.each_cell(low, high):
        for fold in (peaks, sums) if group.g is None else (sums,):
            group.write(fold, cell, fold.start)
    if group.g is None:
        reduce(peaks, 1, lambda edges, lanes: [group.xs(edges[0], lanes)])
    reduce(sums, group.bundle, group.terms)
    for cell in group.each_cell(low, high):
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
    last = inputs.selection.picks - 1

    def normalise(group: _Group, number: int) -> None:
        def edge_at(k: int) -> _Edge:
            return group.edge(inputs.segments[lesser(start + k, last)], start + k)

        rows = result.slab(inputs.selection, number)
        for bundle, lanes in group.each_bundle(stop - start, edge_at, group.bundle):
            totals = _joined([load_whole(group.cell(edge, lanes), group.whole) for edge in bundle])
            if group.g is None:
                values = _joined(group.terms(bundle, lanes)) * totals
            else:
                values = group.xs(bundle[0], lanes) * (group.gs(bundle[0], lanes) - totals)
            for edge, own in zip(bundle, _split(values, group.lanes), strict=True):
                store(rows.row(edge.number), lanes, own)

    for number in each(cells.first, cells.first + groups):
        _for_group(inputs, cells, number, operands, partial(normalise, number=number))
