"""Softmax among the rows of a segment, and its gradient: first each segment's totals, then each edge's result.

Totals are cut by destination, as the scatter's sums are, and so have one order. Results are cut by edge, so
that no two threads write to one cache line.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from numba import types

from ..._compiler.control import branch, each, lesser
from ..._compiler.functions import traced
from ..._core.dtypes import DType
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Working
from ..._simd.elementary import exp_nonpositive
from ..._simd.lanes import Lanes
from ..._simd.loops import PEAK, carry, each_register, settle
from ..._simd.memory import load, load_whole, store, store_whole
from ..._simd.pointer import Pointer, as_float64, prefetch, working_type
from ..._simd.vector import Vector, maximum, shuffle, to_64_bits
from ..index_select.picks import each_owned, first_at_least
from ..index_select.selection import ROWS_AHEAD, Selection, Side
from ..index_select.terms import holding, widths_of

#: Rows up to this length are a vector of that length. Longer ones are whole registers, and a single item is itself.
NARROW = 4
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
    """For each of some groups from `first`, and each segment: `pitch` floats, a cell for each vector of a row.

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

    def each_vector(self) -> Iterator[Lanes]:
        if self.is_long:
            return each_register(self.width, self.lanes)
        return iter([self.whole if self.lanes == 1 else Lanes.at(0, self.lanes, self.width)])

    def each_cell(self, low: int, high: int) -> Iterator[Pointer]:
        return (self.table + at for at in each(low * self.pitch, high * self.pitch, self.floats * self.lanes))

    def each_bundle(
        self, count: int, edge_at: Callable[[int], _Edge], size: int
    ) -> Iterator[tuple[list[_Edge], Lanes]]:
        """`size` edges at a time, and each vector of their rows. `edge_at` also takes places a little beyond."""
        whole = count & -size
        for first, last, step in [(0, whole, size), (whole, count, 1)][: 1 + (size > 1)]:
            for k in each(first, last, step):
                edges, later = (
                    [edge_at(k + (ahead + at)) for at in range(step)] for ahead in (0, ROWS_AHEAD)
                )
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

    def clear(self, cell: Pointer) -> None:
        store_whole(cell, Lanes.at(0, 2 * self.lanes), 0.0)
        if self.g is None:
            store_whole(self.peak(cell), self.whole, PEAK.identity(str(self.working)))

    def add(self, cell: Pointer, terms: Vector) -> None:
        sums, errors, whole = as_float64(cell), cell + self.lanes, self.whole
        if self.working == types.float32:
            return store_whole(sums, whole, load_whole(sums, whole) + to_64_bits(terms))
        total, error = carry(load_whole(sums, whole), load_whole(errors, whole), terms)
        store_whole(sums, whole, total)
        store_whole(errors, whole, error)

    def finish(self, cell: Pointer) -> None:
        """Leave the sum, or for softmax its reciprocal."""
        total = load_whole(as_float64(cell), self.whole)
        if self.working == types.float64:
            total = settle(total, load_whole(cell + self.lanes, self.whole))
        total = total.converted(self.working)
        store_whole(cell, self.whole, 1.0 / total if self.g is None else total)


def _for_group(
    inputs: Inputs, cells: Cells, group: int, operands: Operands, emit: Callable[[_Group], None]
) -> None:
    part, register = inputs.selection.part, widths_of(cells.data).narrow

    def run(lanes: int, is_long: bool = False) -> None:
        emit(_Group(inputs, cells, group, operands, lanes, is_long))

    branch(
        part == 1,
        lambda: run(1),
        lambda: branch(part <= NARROW, lambda: run(NARROW), lambda: run(register, True), None),
        None,
    )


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
    """A task is a group and one of the `ranges` of segments. If they are sorted, it reads only its own edges."""
    segments, count = inputs.segments, inputs.selection.picks

    def total(group: _Group, low: int, high: int, edges: tuple[int, int]) -> None:
        def each_bundle(size: int) -> Iterator[tuple[list[_Edge], Lanes]]:
            for owned in each_owned(segments, 0, edges, (low, high), lambda _: None):
                yield from group.each_bundle(owned.count, lambda k: group.edge(*owned.at(k)), size)  # noqa: B023

        for cell in group.each_cell(low, high):
            group.clear(cell)
        for (edge,), lanes in each_bundle(1) if group.g is None else ():
            peak = group.peak(group.cell(edge, lanes))
            store_whole(peak, group.whole, maximum(group.xs(edge, lanes), load_whole(peak, group.whole)))
        for bundle, lanes in each_bundle(group.bundle):
            for edge, terms in zip(bundle, group.terms(bundle, lanes), strict=True):
                group.add(group.cell(edge, lanes), terms)
        for cell in group.each_cell(low, high):
            group.finish(cell)

    for task in each(start, stop):
        low, high = bounds[task % ranges], bounds[task % ranges + 1]
        edges = branch(
            is_sorted,
            lambda: (first_at_least(segments, count, low), first_at_least(segments, count, high)),  # noqa: B023
            lambda: (0, count),
        )
        _for_group(
            inputs, cells, cells.first + task // ranges, operands, lambda own: total(own, low, high, edges)
        )  # noqa: B023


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
        _for_group(inputs, cells, number, operands, lambda own: normalise(own, number))  # noqa: B023
