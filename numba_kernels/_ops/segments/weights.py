"""The gradient of the weights: for each edge, products of its two rows, summed where the weight is shared."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types

from ..._compiler.control import Variable, branch, each, lesser, when
from ..._compiler.functions import inline, traced
from ..._core.planning.strided import size_of
from ..._runtime.calls import Call
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Slot, Strided
from ..._simd.lanes import Lanes
from ..._simd.loops import SUM, UNCARRIED_TERMS, each_register, reduce_span
from ..._simd.memory import load, store
from ..._simd.pointer import Pointer, skip_bytes, working_type
from ..._simd.vector import Vector, as_vector, fma, lane_sum, to_64_bits
from ..index_select.selection import ROWS_AHEAD, Slab, wrapped
from ..index_select.terms import holding, prefetch_start, widths_of
from .edges import Ends
from .rows import RowAxes, row_axes, spread

# The arrays, in the order of their offsets.
_X, _G, _GRAD = range(3)


@dataclass(frozen=True)
class Factors:
    """The blueprint of `multiply_rows`."""

    word: np.dtype[Any]
    index: np.dtype[Any]
    x: np.dtype[Any]
    g: np.dtype[Any]
    gathers: bool

    modules: ClassVar[set[str]] = {__name__}

    @property
    def text(self) -> str:
        return repr(self)


class Places(NamedTuple):
    """Positions within a row, each as its offset in bytes in the three arrays."""

    size: int
    offsets: Int64s

    def each(self) -> Iterator[Int64s]:
        return (self.offsets + 3 * at for at in each(0, self.size))


class Products(NamedTuple):
    """A row is a contiguous `run` at each sum of a `kept` place and a `summed` one."""

    kept: Places
    summed: Places
    run: int
    is_run_kept: bool
    #: The edges that share a row of weights: one, or all.
    span: int
    edges: int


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
    products: Products,
    factors: Factors,
) -> None:
    """A task is a row of `grad`."""
    x, g, working = holding(x, factors.x), holding(g, factors.g), working_type(grad.data.kind)
    (kept, summed, run, is_run_kept, span, edges), widths = products, widths_of(grad.data)

    def rows_of(edge: int) -> tuple[Pointer, Pointer]:
        return x.row(wrapped(index[edge], n) if factors.gathers else edge), g.row(segments[edge])

    def moved(rows: tuple[Pointer, Pointer], place: Int64s) -> tuple[Pointer, Pointer]:
        return skip_bytes(rows[_X], place[_X]), skip_bytes(rows[_G], place[_G])

    def loaded(rows: tuple[Pointer, Pointer], lanes: Lanes) -> tuple[Vector, Vector]:
        return load(rows[_X], lanes).converted(working), load(rows[_G], lanes).converted(working)

    def product(rows: tuple[Pointer, Pointer], lanes: Lanes) -> Vector:
        a, b = loaded(rows, lanes)
        return a * b

    def each_run(row: int, place: Int64s) -> Iterator[tuple[Pointer, Pointer]]:
        for edge in each(row * span, (row + 1) * span):
            yield from (moved(moved(rows_of(edge), place), more) for more in summed.each())

    def short_runs(row: int) -> None:
        rows, whole = rows_of(row), run & -widths.narrow
        for place in kept.each():
            own, total = moved(rows, place), Variable(as_vector(x.data.builder, 0, working, widths.narrow))
            for at in each(0, whole, widths.narrow):
                total.value = fma(*loaded(own, Lanes.at(at, widths.narrow)), total.value)
            with when(whole < run):
                total.value = fma(*loaded(own, Lanes.at(whole, widths.narrow, run - whole)), total.value)
            skip_bytes(grad.row(row), place[_GRAD])[0] = lane_sum(total.value)

    def along_runs(row: int) -> None:
        for place in kept.each():
            total: Variable[Any] = Variable(0.0)
            for rows in each_run(row, place):
                total.value += reduce_span(run, widths, [(SUM, working)], lambda at: [product(rows, at)])[0]  # noqa: B023
            skip_bytes(grad.row(row), place[_GRAD])[0] = total.value

    def across_runs(row: int) -> None:
        for place in kept.each():
            for lanes in each_register(run, widths.narrow):
                total = Variable(as_vector(x.data.builder, 0, types.float64, widths.narrow))
                for rows in each_run(row, place):
                    total.value += to_64_bits(product(rows, lanes))
                store(skip_bytes(grad.row(row), place[_GRAD]), lanes, total.value)

    is_short = (span == 1) & (summed.size == 1) & (run <= UNCARRIED_TERMS * widths.narrow)

    def multiply(row: int) -> None:
        with when(span == 1):
            for later in rows_of(lesser(row + ROWS_AHEAD, edges - 1)):
                prefetch_start(later, run * kept.size * summed.size)
        branch(
            is_run_kept,
            lambda: across_runs(row),
            lambda: branch(is_short, lambda: short_runs(row), lambda: along_runs(row)),
            None,
        )

    for row in each(start, stop):
        multiply(row)


@inline
def _places(call: Call, axes: RowAxes, first: int, are_kept: bool) -> Places:
    """Along those axes from `first` that the gradient has, or along those that it has not."""
    count = 1
    for axis in range(first, axes.ndim):
        count *= axes.length(axis) if (axes.stride(_GRAD, axis) != 0) == are_kept else 1
    offsets, done = call.take(3 * count + 3), 3
    offsets[_X] = offsets[_G] = offsets[_GRAD] = 0
    for axis in range(first, axes.ndim if count else 0):
        if (axes.stride(_GRAD, axis) != 0) == are_kept:
            for at in range(done, done * axes.length(axis)):
                offsets[at] = offsets[at - done] + axes.stride(at % 3, axis)
            done *= axes.length(axis)
    return Places(count, offsets)


@inline
def fill_weight_grad(
    call: Call,
    multiplier: Slot,
    grad: Strided,
    x: Strided,
    g: Strided,
    order: Int64s,
    index: Ends,
    segments: Ends,
) -> None:
    """For a new `grad`, which has a stride along each of its own axes."""
    goal = spread(call, grad, x)
    axes, edges = row_axes(call, order, x, g, goal, 1), segments.edges
    is_kept = axes.stride(_GRAD, 0) != 0
    has_run = axes.stride(_X, 0) == x.itemsize and axes.stride(_G, 0) == g.itemsize
    first = int(has_run and (axes.stride(_GRAD, 0) == grad.itemsize or not is_kept))
    kept, summed = _places(call, axes, first, True), _places(call, axes, first, False)
    run, span = axes.length(0) if first else 1, 1 if grad.shape[0] == edges else edges
    size = min(float(edges) * (run * kept.size * summed.size + 16), 2.0**40)
    multiply_rows(
        call,
        multiplier,
        grad.shape[0] if size_of(grad.lengths()) else 0,
        2 * int(size) * x.itemsize,
        grad=Slab(goal.data, goal.strides[0], 0),
        x=Slab(x.data, x.strides[0], 0),
        g=Slab(g.data, g.strides[0], 0),
        index=index.flat,
        n=index.n,
        segments=segments.flat,
        products=Products(kept, summed, run, is_kept and first == 1, span, edges),
    )
