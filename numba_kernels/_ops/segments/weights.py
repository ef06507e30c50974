"""The gradient of the weights: for each edge, products of its two rows, summed where the weight is shared."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types

from ..._compiler.control import Variable, branch, each, lesser, when
from ..._compiler.functions import inline, traced
from ..._compiler.values import current_builder
from ..._core.planning.strided import size_of
from ..._runtime.calls import Call
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Slot, Strided
from ..._simd.lanes import Lanes
from ..._simd.loops import SUM, UNCARRIED_TERMS, carry, each_register, reduce_span, settle
from ..._simd.memory import load, store
from ..._simd.pointer import Pointer, skip_bytes, working_type
from ..._simd.vector import Vector, as_vector, fma, lane_sum, to_64_bits
from ..index_select.addends import prefetch_start
from ..index_select.selection import ROWS_AHEAD, Slab, wrapped
from ..index_select.variants import KernelVariant, holding, widths_of
from .edges import EdgeEnds
from .rows import RowAxes, broadcast_like, row_axes

# The arrays, in the order of their offsets.
_IN_X, _IN_G, _IN_GRAD = range(3)


@dataclass(frozen=True)
class WeightGradVariant(KernelVariant):
    x: np.dtype[Any]
    g: np.dtype[Any]
    gathers: bool

    modules: ClassVar[set[str]] = {__name__}


class RowPlaces(NamedTuple):
    """Positions within a row, each as its offset in bytes in the three arrays."""

    size: int
    offsets: Int64s

    def each(self) -> Iterator[Int64s]:
        return (self.offsets + 3 * at for at in each(0, self.size))


class RowProducts(NamedTuple):
    """A row is a contiguous `run` at each sum of a `kept` place and a `summed` one."""

    kept: RowPlaces
    summed: RowPlaces
    run: int
    is_run_kept: bool
    #: The edges that share a row of weights: one, or all.
    span: int
    edges: int


class _RowPair(NamedTuple):
    x: Pointer
    g: Pointer

    def at(self, place: Int64s) -> _RowPair:
        return _RowPair(skip_bytes(self.x, place[_IN_X]), skip_bytes(self.g, place[_IN_G]))


class _AccurateSum:
    """Of any number of vectors: float32 is summed in float64, and float64 with its rounding error."""

    def __init__(self, working: Any, width: int) -> None:
        self._total = Variable(SUM.start(types.float64, width))
        self._error = Variable(self._total.value) if working == types.float64 else None

    def add(self, values: Vector) -> None:
        if self._error is None:
            self._total.value += to_64_bits(values)
        else:
            self._total.value, self._error.value = carry(self._total.value, self._error.value, values)

    def result(self) -> Vector:
        return self._total.value if self._error is None else settle(self._total.value, self._error.value)


@kernel
@traced
def multiply_rows(
    start: int,
    stop: int,
    grad: Slab,
    x: Slab,
    g: Slab,
    index: Other,
    n: int,
    segments: Other,
    products: RowProducts,
    variant: WeightGradVariant,
) -> None:
    """A task is a row of `grad`."""
    x = holding(x, variant.x)
    g = holding(g, variant.g)
    working = working_type(grad.data.kind)
    widths = widths_of(grad.data)
    kept, summed, run, is_run_kept, span, edges = products
    has_one_run = (span == 1) & (summed.size == 1)

    def rows_of(edge: int) -> _RowPair:
        return _RowPair(x.row(wrapped(index[edge], n) if variant.gathers else edge), g.row(segments[edge]))

    def goal_of(row: int, place: Int64s) -> Pointer:
        return skip_bytes(grad.row(row), place[_IN_GRAD])

    def factors(rows: _RowPair, lanes: Lanes) -> tuple[Vector, Vector]:
        return load(rows.x, lanes).converted(working), load(rows.g, lanes).converted(working)

    def product(rows: _RowPair, lanes: Lanes) -> Vector:
        a, b = factors(rows, lanes)
        return a * b

    def dot(rows: _RowPair) -> Vector:
        (total,) = reduce_span(run, widths, [(SUM, working)], lambda lanes: [product(rows, lanes)])
        return as_vector(current_builder(), total, working, 1)

    def each_run(row: int, place: Int64s) -> Iterator[_RowPair]:
        for edge in each(row * span, (row + 1) * span):
            yield from (rows_of(edge).at(place).at(more) for more in summed.each())

    def short_runs(row: int) -> None:
        whole_rows = rows_of(row)
        whole = run & -widths.narrow
        for place in kept.each():
            rows = whole_rows.at(place)
            total = Variable(SUM.start(working, widths.narrow))
            for at in each(0, whole, widths.narrow):
                total.value = fma(*factors(rows, Lanes.at(at, widths.narrow)), total.value)
            with when(whole < run):
                total.value = fma(*factors(rows, Lanes.at(whole, widths.narrow, run - whole)), total.value)
            goal_of(row, place)[0] = lane_sum(total.value)

    def along_runs(row: int) -> None:
        for place in kept.each():
            total = _AccurateSum(working, 1)
            for rows in each_run(row, place):
                total.add(dot(rows))
            goal_of(row, place)[0] = total.result().first()

    def sum_across(row: int, place: Int64s, lanes: Lanes) -> Vector:
        def of_one_run() -> Vector:  # a sum starts from 0.0, and so is never -0.0
            return to_64_bits(product(rows_of(row).at(place), lanes)) + 0.0

        def of_all_runs() -> Vector:
            total = _AccurateSum(working, widths.narrow)
            for rows in each_run(row, place):
                total.add(product(rows, lanes))
            return total.result()

        return branch(has_one_run, of_one_run, of_all_runs, None)

    def across_runs(row: int) -> None:
        for place in kept.each():
            for lanes in each_register(run, widths.narrow):
                store(goal_of(row, place), lanes, sum_across(row, place, lanes))

    def summed_runs(row: int) -> None:
        is_short = has_one_run & (run <= UNCARRIED_TERMS * widths.narrow)
        branch(is_short, lambda: short_runs(row), lambda: along_runs(row))

    def multiply(row: int) -> None:
        with when(span == 1):
            for later in rows_of(lesser(row + ROWS_AHEAD, edges - 1)):
                prefetch_start(later, run * kept.size * summed.size)
        branch(is_run_kept, lambda: across_runs(row), lambda: summed_runs(row), None)

    for row in each(start, stop):
        multiply(row)


@inline
def _is_kept(axes: RowAxes, axis: int) -> bool:
    return axes.stride(_IN_GRAD, axis) != 0


@inline
def _places(call: Call, axes: RowAxes, first: int, are_kept: bool) -> RowPlaces:
    """Along those axes from `first` that the gradient has, or along those that it has not."""
    count = 1
    for axis in range(first, axes.ndim):
        if _is_kept(axes, axis) == are_kept:
            count *= axes.length(axis)
    offsets = call.take(3 * count + 3)
    offsets[_IN_X] = offsets[_IN_G] = offsets[_IN_GRAD] = 0
    done = 3
    for axis in range(first, axes.ndim if count else 0):
        if _is_kept(axes, axis) == are_kept:
            for at in range(done, done * axes.length(axis)):
                offsets[at] = offsets[at - done] + axes.stride(at % 3, axis)
            done *= axes.length(axis)
    return RowPlaces(count, offsets)


@inline
def fill_weight_grad(
    call: Call,
    multiplier: Slot,
    grad: Strided,
    x: Strided,
    g: Strided,
    order: Int64s,
    index: EdgeEnds,
    segments: EdgeEnds,
) -> None:
    """For a new `grad`, which has a stride along each axis that is longer than 1."""
    goal = broadcast_like(call, grad, x)
    axes = row_axes(call, order, x, g, goal, 1)
    edges = segments.edges
    are_factors_packed = axes.stride(_IN_X, 0) == x.itemsize and axes.stride(_IN_G, 0) == g.itemsize
    has_run = are_factors_packed and (axes.stride(_IN_GRAD, 0) == grad.itemsize or not _is_kept(axes, 0))
    kept = _places(call, axes, int(has_run), True)
    summed = _places(call, axes, int(has_run), False)
    run = axes.length(0) if has_run else 1
    span = 1 if grad.shape[0] == edges else edges
    elements = min(float(edges) * (run * kept.size * summed.size + 16), 2.0**40)
    multiply_rows(
        call,
        multiplier,
        grad.shape[0] if size_of(grad.lengths()) else 0,
        2 * int(elements) * x.itemsize,
        grad=Slab(goal.data, goal.strides[0], grad.itemsize),
        x=Slab(x.data, x.strides[0], x.itemsize),
        g=Slab(g.data, g.strides[0], g.itemsize),
        index=index.flat,
        n=index.n,
        segments=segments.flat,
        products=RowProducts(kept, summed, run, has_run and _is_kept(axes, 0), span, edges),
    )
