"""The planners of `segment_sum` and its gradient. No choice of theirs changes the order of any sum."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.planning.destination import copy_to_out, new_array, require_out, sparse, streams
from ..._core.planning.operand import Item, Mover
from ..._core.planning.strided import broadcasts_to, c_order, has_shape, may_overlap, memory_order, size_of
from ..._runtime.calls import UNFILLED, Call, absent
from ..._runtime.faults import EDGE_WEIGHT_SHAPE, GRADIENT_SHAPE, SEGMENTS_SHAPE, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import ZEROED, Axes, Int64s, Integers, Out, Slot, Strided
from ..index_select.picks import Order
from ..index_select.scatter import SORTED_PART, Cuts, scatter_by_destination, scatter_sorted
from ..index_select.scatter_planner import Picks, plan_cuts
from ..index_select.selection import Selection
from ..index_select.terms import Terms
from .edges import Ends, Sorters, checked_index, checked_segments, in_order
from .rows import RowAxes, row_axes, spread, with_rows
from .weights import fill_weight_grad

# The arrays, in the order of their axes' tables.
_RESULT, _X, _WEIGHT = range(3)
# The most elements of a row that are done together, if it is contiguous and if not.
_PART, _STRIDED_PART = SORTED_PART // 2, 256
# Rows of this many bytes, in sums that outgrow the cache, cost more to read and write back than to sort.
_SORTED_ROW_BYTES, _CACHED_BYTES = 192, 1 << 20


class Sums(NamedTuple):
    #: These make one dtype of the segments and of the index.
    segments: Mover
    sources: Mover
    survey: Slot
    sorters: Sorters
    balance: Slot
    by_destination: Slot
    sorted: Slot
    #: For the gradient of any weights.
    multiply: Slot
    item: Item
    mover: Mover
    #: The words that are added for each item: two for a complex number.
    words: int
    is_narrow: bool


class _Rows(NamedTuple):
    """A row is the `inner` first axes. A weight is shared by a `run` of its elements."""

    inner: int
    width: int
    run: int
    weight_step: int


@inline
def _rows(axes: RowAxes) -> _Rows:
    if not axes.is_inner:
        return _Rows(0, 1, 1, 0)
    run = axes.length(0)
    if axes.stride(_WEIGHT, 0):
        return _Rows(1, run, 1, axes.stride(_WEIGHT, 0))
    joins = axes.ndim > 1 and run <= _STRIDED_PART
    for array in range(_WEIGHT):
        joins = joins and axes.continues(array, 0, axes.stride(array, 1))
    return _Rows(2, run * axes.length(1), run, axes.stride(_WEIGHT, 1)) if joins else _Rows(1, run, run, 0)


@inline
def _part(rows: _Rows, most: int) -> int:
    """About `most` elements, which are whole runs and no fewer than a cache line's."""
    unit = rows.run if rows.run < rows.width else 1
    unit *= (15 + unit) // unit
    return min(rows.width, max(most // unit, 1) * unit)


@inline
def _cut_evenly(bounds: Int64s, ranges: int, order: Order, goals: Ends) -> int:
    """An edge costs 2, and a destination 1. Returns the edges of the range that has most."""
    bounds[0], most = 0, 0
    for cut in range(1, ranges + 1):
        low, high, cost = bounds[cut - 1], goals.n, (2 * goals.edges + goals.n) * cut // ranges
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if 2 * order.start_of(middle) + middle < cost else (low, middle)
        bounds[cut], most = low, max(most, order.start_of(low) - order.start_of(bounds[cut - 1]))
    return most


@inline
def _terms(axes: RowAxes, rows: _Rows, x: Strided, weight: Strided, sources: Ends) -> Terms:
    picked = axes.side(_X, x, axes.stride(_X, 0) if rows.inner else x.itemsize, rows.inner)
    weights = axes.side(_WEIGHT, weight, rows.weight_step, rows.inner)
    return Terms(picked, sources.flat, sources.n, weights, rows.run)


@inline
def _stretches(selection: Selection, threads: int) -> int:
    return min(selection.groups, 16 * threads if threads > 1 else 1)


@inline
def _add_edges(
    call: Call,
    own: Sums,
    result: Strided,
    x: Strided,
    weight: Strided,
    order: Int64s,
    goals: Ends,
    sources: Ends,
    is_apart: bool,
) -> None:
    """result[goal] = the sum of weight * x[source], for a result that is not empty."""
    weights, settings, word = spread(call, weight, x), call.settings(), result.itemsize // own.words
    axes = row_axes(call, order, result, x, weights, own.words)
    rows, n, edges, size = _rows(axes), goals.n, goals.edges, size_of(result.lengths())
    table = axes.side(_RESULT, result, axes.stride(_RESULT, 0) if rows.inner else word, rows.inner)
    terms, clear = _terms(axes, rows, x, weights, sources), not result.flags & ZEROED
    is_packed = table.first.element_step == word and terms.picked.first.element_step * own.words == x.itemsize
    selection = axes.selection(
        n, edges, rows.inner, rows.width, _part(rows, _PART if is_packed else _STRIDED_PART)
    )
    moved = min(float(edges) * (3 * (size // n) * result.itemsize + 32 * selection.groups), 2.0**50)
    work, row_bytes = int(moved) + size * result.itemsize, selection.part * word
    threads = call.threads(work)
    is_divided = selection.groups < 4 * threads and selection.groups % threads != 0
    if not (
        goals.is_sorted or own.is_narrow or (row_bytes >= _SORTED_ROW_BYTES and n * row_bytes > _CACHED_BYTES)
    ):
        # Each range reads every edge.
        is_divided = is_divided and (selection.width > 1 or n * word > settings.cached_sums)
        ranges, stretches = min(threads, settings.cores) if is_divided else 1, _stretches(selection, threads)
        cuts = plan_cuts(
            call, own.balance, Picks(goals.flat, 0, n, False), stretches, ranges, clear, selection
        )
        claims = call.take(stretches)
        for stretch in range(stretches):
            claims[stretch] = 0
        scatter_by_destination(
            call,
            own.by_destination,
            stretches * ranges,
            work,
            table=table,
            terms=terms,
            index=goals.flat,
            cuts=cuts,
            claims=claims,
            scratch=result.data,
            clear=clear,
            selection=selection,
        )
        return
    by_goal, ranges = in_order(call, own.sorters, goals, sources), 8 * threads if is_divided else 1
    bounds = call.take(ranges + 1)
    # A segment that is several threads' share of the edges is cut across its rows.
    pieces = _cut_evenly(bounds, ranges, by_goal, goals) * threads // (edges + 1) // selection.groups
    if is_divided and pieces > 0:
        selection = axes.selection(n, edges, rows.inner, rows.width, _part(rows, selection.part // pieces))
    cuts = Cuts(_stretches(selection, threads), ranges, bounds)
    scatter_sorted(
        call,
        own.sorted,
        cuts.stretches * ranges,
        work,
        table=table,
        terms=terms,
        order=by_goal,
        cuts=cuts,
        clear=clear,
        streaming=streams(call, result, is_apart),
        accumulate=False,
        selection=selection,
    )


@inline
def _checked_sources(call: Call, own: Sums, x: Strided, index: Strided, weight: Strided) -> Ends:
    require(x.ndim > 0, SEGMENTS_SHAPE)
    sources = checked_index(call, index, x.shape[0], own.sources, own.survey)
    if weight.exists():
        is_flat = weight.ndim == 1 and weight.shape[0] == sources.edges
        broadcasts = weight.ndim == x.ndim and broadcasts_to(weight, with_rows(call, x, sources.edges))
        require(is_flat or broadcasts, EDGE_WEIGHT_SHAPE)
    return sources


@inline
def _overlaps(out: Strided, operand: Strided) -> bool:
    return operand.exists() and may_overlap(out, operand)


@planner
def plan_sum(
    call: Call,
    table: Sums,
    x: Strided,
    segments: Strided,
    count: Axes,
    index: Strided,
    weight: Strided,
    out: Out,
) -> None:
    sources = _checked_sources(call, table, x, index, weight)
    used = checked_segments(call, segments, sources.edges, count, table.segments, table.survey)
    goals = Ends(used.flat, used.edges, used.n if count.length < 0 else count.values[0], used.is_sorted)
    shape, order, result = with_rows(call, x, goals.n), memory_order(call, x), out
    require_out(call, out, shape)
    is_usable = out.exists()
    for operand in x, segments, index, weight:
        is_usable = is_usable and not _overlaps(out, operand)
    if not is_usable:
        result = new_array(call, out, shape, order, table.item, _how(call, x, goals, order))
    if size_of(shape):
        _add_edges(call, table, result, x, weight, order, goals, sources, is_usable)
    call.give(copy_to_out(call, result, out, order, table.mover), False)


@inline
def _how(call: Call, x: Strided, goals: Ends, order: Int64s) -> int:
    """How to want the sums of `x`'s rows."""
    if order[0] or goals.edges >= goals.n:
        return UNFILLED
    shape = with_rows(call, x, goals.edges)
    terms = Strided(x.data, x.ndim, shape.values, x.strides, x.itemsize, 0, 0, 0)
    return sparse(float(goals.edges), terms, size_of(with_rows(call, x, goals.n)))


@planner
def plan_sum_grad(
    call: Call, table: Sums, x: Strided, segments: Strided, out_grad: Strided, index: Strided, weight: Strided
) -> None:
    """The gradient of `x` is the same sum along the edges reversed."""
    goals = _checked_sources(call, table, x, index, weight)
    require(out_grad.ndim > 0 and has_shape(out_grad, with_rows(call, x, out_grad.shape[0])), GRADIENT_SHAPE)
    count = Integers(1, out_grad.shape)
    sources = checked_segments(call, segments, goals.edges, count, table.segments, table.survey)
    order, weight_grad = memory_order(call, out_grad), weight
    x_grad = new_array(call, absent(), x.lengths(), order, table.item, _how(call, out_grad, goals, order))
    if size_of(x.lengths()):
        _add_edges(call, table, x_grad, out_grad, weight, order, goals, sources, False)
    if weight.exists():
        own_order = order if weight.ndim == x.ndim else c_order(call, 1)
        weight_grad = new_array(call, absent(), weight.lengths(), own_order, table.item, UNFILLED)
        fill_weight_grad(call, table.multiply, weight_grad, x, out_grad, order, goals, sources)
    call.give(x_grad, False)
    if weight.exists():
        call.give(weight_grad, False)
