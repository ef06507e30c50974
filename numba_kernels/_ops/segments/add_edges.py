"""Choosing the scatter for a segment sum. Each gives the order of additions that `long_sums.py` states."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._core.planning.destination import streams
from ..._core.planning.strided import size_of
from ..._runtime.calls import Call
from ..._runtime.signatures import ZEROED, Int64s, Slot, Strided
from ..index_select.addends import Addends
from ..index_select.cuts import PICK_COST, ScatterCuts
from ..index_select.picks import PickOrder, require_room_in_keys, sorted_by_keys
from ..index_select.scatter_launch import STRETCHES_EACH, ScatterWork, add_sorted, add_unsorted, take_scratch
from ..index_select.scatter_sorted import CARRIED_PART
from ..index_select.selection import STRIDED_PART, Selection
from .edges import EdgeEnds
from .long_segments import has_long_segment, seems_to_have_long_segment
from .rows import RowAxes, broadcast_like, row_axes
from .sorting import EdgeSorters, counted_order

# The arrays, in the order of their axes' tables.
_SUMS, _ADDENDS, _WEIGHTS = range(3)
# Rows of this many bytes, in sums that outgrow the cache, cost more to read and write back than to sort.
_SORTED_ROW_BYTES = 192
_CACHED_SUMS_BYTES = 1 << 20
# With more segments than this for each edge, and than a few in all, nothing is kept for each segment.
_SPARSE_RATIO = 16
_FEW_SEGMENTS = 4096
# The float32 elements in a cache line.
_LEAST_PART = 16


class SumKernels(NamedTuple):
    """A scatter for short segments, and one that carries."""

    plain: Slot
    carrying: Slot


class EdgeAdders(NamedTuple):
    sorters: EdgeSorters
    sort_keys: Slot
    balance: Slot
    by_destination: SumKernels
    counted: SumKernels
    keyed: Slot
    #: The words that are added for each item: two for a complex number.
    words: int
    #: Whether the words are floats, and whether they have 16 bits.
    rounds: bool
    is_narrow: bool


class _WeightedRow(NamedTuple):
    """A row is the `inner` first axes. A weight is shared by a `run` of its elements."""

    axes: RowAxes
    inner: int
    width: int
    run: int
    weight_step: int

    @inline
    def element_step(self, array: int, word: int) -> int:
        return self.axes.stride(array, 0) if self.inner else word

    @inline
    def in_parts(self, goals: EdgeEnds, most: int) -> Selection:
        """Of about `most` elements, which are whole runs and no fewer than a cache line's."""
        run = self.run if self.run < self.width else 1
        unit = run * ((_LEAST_PART + run - 1) // run)
        part = min(self.width, max(most // unit, 1) * unit)
        return self.axes.selection(goals.n, goals.edges, self.inner, self.width, part)


@inline
def _weighted_row(axes: RowAxes) -> _WeightedRow:
    if not axes.is_inner:
        return _WeightedRow(axes, 0, 1, 1, 0)
    length = axes.length(0)
    if axes.stride(_WEIGHTS, 0):  # a weight for each element
        return _WeightedRow(axes, 1, length, 1, axes.stride(_WEIGHTS, 0))
    has_heads = axes.ndim > 1 and length <= STRIDED_PART
    for array in range(_WEIGHTS):
        has_heads = has_heads and axes.continues(array, 0, axes.stride(array, 1))
    if has_heads:
        return _WeightedRow(axes, 2, length * axes.length(1), length, axes.stride(_WEIGHTS, 1))
    return _WeightedRow(axes, 1, length, length, 0)


@inline
def _cut_evenly(bounds: Int64s, ranges: int, order: PickOrder, goals: EdgeEnds) -> int:
    """Returns the edges of the range that has most."""
    bounds[0] = 0
    most = 0
    for cut in range(1, ranges + 1):
        cost = (PICK_COST * goals.edges + goals.n) * cut // ranges
        low, high = bounds[cut - 1], goals.n
        while low < high:
            middle = (low + high) >> 1
            if PICK_COST * order.start_of(middle) + middle < cost:
                low = middle + 1
            else:
                high = middle
        bounds[cut] = low
        most = max(most, order.start_of(low) - order.start_of(bounds[cut - 1]))
    return most


@traced
def _with_selection(scatter: ScatterWork, selection: Selection) -> ScatterWork:
    return scatter._replace(selection=selection)


@inline
def _add_as_they_come(
    call: Call, adders: EdgeAdders, scatter: ScatterWork, goals: EdgeEnds, word: int, carries: bool
) -> None:
    picks = goals.as_picks()
    stretches = scatter.stretches(STRETCHES_EACH)
    cuts = scatter.cuts(call, adders.balance, picks, stretches, scatter.unsorted_ranges(call, word))
    scratch = take_scratch(call, scatter.selection, stretches if carries else 0, word, True)
    slot = adders.by_destination.carrying if carries else adders.by_destination.plain
    add_unsorted(call, slot, scatter, picks, cuts, scratch)


@inline
def _add_by_keys(call: Call, adders: EdgeAdders, scatter: ScatterWork, goals: EdgeEnds) -> None:
    picks = goals.as_picks()
    require_room_in_keys(picks, goals.edges)
    cuts = scatter.cuts(
        call, adders.balance, picks, scatter.stretches(STRETCHES_EACH), scatter.sorted_ranges()
    )
    add_sorted(
        call, adders.keyed, scatter, sorted_by_keys(call, adders.sort_keys, picks, scatter.selection), cuts
    )


@inline
def _add_by_counts(
    call: Call,
    adders: EdgeAdders,
    scatter: ScatterWork,
    row: _WeightedRow,
    goals: EdgeEnds,
    sources: EdgeEnds,
) -> None:
    order = counted_order(call, adders.sorters, goals, sources)
    ranges = scatter.sorted_ranges()
    bounds = call.take(ranges + 1)
    most_edges = _cut_evenly(bounds, ranges, order, goals)
    # A segment that is several threads' share of the edges is cut across its rows.
    pieces = most_edges * scatter.threads // (goals.edges + 1) // scatter.selection.groups
    if scatter.needs_ranges() and pieces > 0:
        scatter = _with_selection(scatter, row.in_parts(goals, scatter.selection.part // pieces))
    carries = adders.rounds != 0 and has_long_segment(order, goals)
    slot = adders.counted.carrying if carries else adders.counted.plain
    add_sorted(call, slot, scatter, order, ScatterCuts(scatter.stretches(STRETCHES_EACH), ranges, bounds))


@inline
def add_edges(
    call: Call,
    adders: EdgeAdders,
    result: Strided,
    x: Strided,
    weight: Strided,
    order: Int64s,
    goals: EdgeEnds,
    sources: EdgeEnds,
    is_out: bool,
) -> None:
    """result[goal] = the sum of weight * x[source], for a result that is not empty."""
    word = result.itemsize // adders.words
    weights = broadcast_like(call, weight, x)
    axes = row_axes(call, order, result, x, weights, adders.words)
    row = _weighted_row(axes)
    table = axes.slabs(_SUMS, result, row.element_step(_SUMS, word), row.inner)
    picked = axes.slabs(_ADDENDS, x, row.element_step(_ADDENDS, x.itemsize), row.inner)
    weight_slabs = axes.slabs(_WEIGHTS, weights, row.weight_step, row.inner)
    addends = Addends(picked, sources.flat, sources.n, weight_slabs, row.run)
    is_packed = table.first.element_step == word and picked.first.element_step * adders.words == x.itemsize
    selection = row.in_parts(goals, CARRIED_PART if is_packed else STRIDED_PART)

    result_bytes = size_of(result.lengths()) * result.itemsize
    edge_work = 3 * (result_bytes // goals.n) + 32 * selection.groups
    work = int(min(float(goals.edges) * edge_work, 2.0**50)) + result_bytes
    clear = not result.flags & ZEROED
    accumulate = False
    streaming = streams(call, result, is_out)
    scatter = ScatterWork(table, addends, selection, clear, accumulate, streaming, work, call.threads(work))

    part_bytes = selection.part * word
    sorting_pays = part_bytes >= _SORTED_ROW_BYTES and goals.n * part_bytes > _CACHED_SUMS_BYTES
    is_sparse = goals.n > max(_SPARSE_RATIO * goals.edges, _FEW_SEGMENTS)
    if not (goals.is_sorted or adders.is_narrow or sorting_pays):
        carries = adders.rounds != 0 and seems_to_have_long_segment(call, goals)
        if not (carries and is_sparse):
            _add_as_they_come(call, adders, scatter, goals, word, carries)
            return
    if is_sparse:
        _add_by_keys(call, adders, scatter, goals)
    else:
        _add_by_counts(call, adders, scatter, row, goals, sources)
