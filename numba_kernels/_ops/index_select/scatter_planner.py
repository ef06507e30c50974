"""The planner of `index_select_grad`. No choice of kernel or of cuts changes the order of any sum."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.planning.destination import copy_between, copy_to_out, new_array, require_out, sparse, streams
from ..._core.planning.operand import Item, Mover
from ..._core.planning.strided import (
    bounds,
    c_order,
    has_shape,
    may_overlap,
    size_of,
    sort_axes,
    spliced,
    view,
    wrapped_axis,
)
from ..._core.windows import READ
from ..._runtime.calls import UNFILLED, Call, numbers
from ..._runtime.faults import GRADIENT_SHAPE, NO_OUT, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import ZEROED, Int64s, Integers, Lengths, Out, Slot, Strided
from ..._simd.pointer import address_of
from .addends import plain_addends
from .indices import IndexKernels, flattened, located, require_in_range
from .picks import Picks, require_room_in_keys, sorted_by_keys
from .scatter_launch import STRETCHES_EACH, ScatterWork, add_sorted, add_unsorted, take_scratch
from .scatter_sorted import SORTED_PART
from .selection import plan_selection, selected_order, with_one_axis

# Long rows are cut into parts of this many bytes, which no skew can unbalance.
_SCATTER_PART_BYTES = 8192
# From this length, sorting the picks costs little beside moving their rows.
_LONG_ROW_BYTES = 512
# Each stretch of 16-bit floats has a slab of float32 sums, so a thread gets few.
_NARROW_STRETCHES_EACH = 2
_FLOAT32_BYTES = 4
# Counts beyond this get every thread anyway, and their products could overflow.
_COUNT_LIMIT = 1 << 40


class ScatterKernels(NamedTuple):
    """Those that read one dtype of index."""

    by_destination: Slot
    sort: Slot
    balance: Slot


class ScatterTable(NamedTuple):
    indices: IndexKernels
    words: Mover
    by_index: ScatterKernels
    by_offset: ScatterKernels
    sorted: Slot
    #: The size of what is added: half of a complex number. Narrow floats are summed in float32.
    word: int
    is_narrow: bool


@inline
def _bytes_of(array: Strided) -> int:
    return size_of(array.lengths()) * array.itemsize


@inline
def _work_of(
    call: Call, word: int, sums: Strided, picked: Strided, axis: int, n: int, accumulate: bool, is_cold: bool
) -> ScatterWork:
    part = min(_SCATTER_PART_BYTES // word, SORTED_PART)
    goal, rows, selection = plan_selection(call, sums, picked, axis, n, word, part)
    work = 3 * min(size_of(picked.lengths()), _COUNT_LIMIT) * sums.itemsize
    work += 32 * min(selection.groups * selection.picks, _COUNT_LIMIT)
    if not accumulate:
        work += _bytes_of(sums)
    clear = not (accumulate or sums.flags & ZEROED)
    streaming = is_cold and not accumulate
    threads = call.threads(work)
    return ScatterWork(goal, plain_addends(rows), selection, clear, accumulate, streaming, work, threads)


@inline
def _should_sort(call: Call, table: ScatterTable, scatter: ScatterWork, picks: Picks, sums: Strided) -> bool:
    selection = scatter.selection
    has_long_rows = selection.part * table.word >= _LONG_ROW_BYTES
    if table.is_narrow:  # float32 sums of whole slabs may cost more than the picks
        return has_long_rows or selection.n > 8 * selection.picks or picks.are_offsets
    # Each row of a large table is then written once, and never read.
    is_large = _bytes_of(sums) >= call.settings().large_bytes
    is_contiguous = (
        scatter.table.first.element_step == table.word == scatter.addends.picked.first.element_step
    )
    return has_long_rows and is_large and is_contiguous and not scatter.accumulate


@inline
def _sort_and_add(
    call: Call, table: ScatterTable, kernels: ScatterKernels, scatter: ScatterWork, picks: Picks
) -> None:
    ranges = 1 if picks.are_offsets else scatter.sorted_ranges()
    cuts = scatter.cuts(call, kernels.balance, picks, scatter.stretches(STRETCHES_EACH), ranges)
    add_sorted(
        call, table.sorted, scatter, sorted_by_keys(call, kernels.sort, picks, scatter.selection), cuts
    )


@inline
def _add_as_they_come(
    call: Call, table: ScatterTable, kernels: ScatterKernels, scatter: ScatterWork, picks: Picks
) -> None:
    ranges = 1 if picks.are_offsets else scatter.unsorted_ranges(call, table.word)
    stretches = scatter.stretches(_NARROW_STRETCHES_EACH if table.is_narrow else STRETCHES_EACH)
    cuts = scatter.cuts(call, kernels.balance, picks, stretches, ranges)
    scratch = take_scratch(
        call, scatter.selection, stretches if table.is_narrow else 0, _FLOAT32_BYTES, False
    )
    add_unsorted(call, kernels.by_destination, scatter, picks, cuts, scratch)


@inline
def _scatter(
    call: Call,
    table: ScatterTable,
    sums: Strided,
    picked: Strided,
    axis: int,
    picks: Picks,
    accumulate: bool,
    is_cold: bool,
) -> None:
    """For `sums` that are not empty."""
    require_room_in_keys(picks, picked.shape[axis])
    n = 0 if picks.are_offsets else sums.shape[axis]
    scatter = _work_of(call, table.word, sums, picked, axis, n, accumulate, is_cold)
    kernels = table.by_offset if picks.are_offsets else table.by_index
    if _should_sort(call, table, scatter, picks, sums):
        _sort_and_add(call, table, kernels, scatter, picks)
    else:
        _add_as_they_come(call, table, kernels, scatter, picks)


@inline
def _order_of_sums(call: Call, g: Strided, axis: int, index_ndim: int) -> Integers:
    """The gradient's memory order, with its slowest index axis for `axis`."""
    g_strides = call.take(g.ndim)
    slowest = 0
    for g_axis in range(g.ndim):
        g_strides[g_axis] = abs(g.strides[g_axis]) if g.shape[g_axis] != 1 else 0
        if axis <= g_axis < axis + index_ndim:
            slowest = max(slowest, g_strides[g_axis])
    strides = spliced(call, Integers(g.ndim, g_strides), axis, index_ndim, Integers(1, numbers((slowest,))))
    order = Integers(strides.length, call.take(strides.length))
    sort_axes(order.values, strides.length, strides.values, 1)
    return order


@inline
def _outers(shape: Integers, order: Int64s, axis: int) -> int:
    outers = 1
    place = 0
    while order[place] != axis:
        outers *= shape.values[order[place]]
        place += 1
    return outers


@inline
def _with_one_index_axis(
    call: Call, g: Strided, order: Integers, axis: int, index_ndim: int, words: Mover
) -> Strided:
    """A view if there is one, and otherwise a copy."""
    picked = with_one_axis(call, g, axis, index_ndim)
    if picked.exists():
        return picked
    g_order = selected_order(call, order, axis, index_ndim)
    copy = new_array(call, g, g.lengths(), g_order, Item(g.dtype, g.itemsize), UNFILLED)
    copy_between(call, g, copy, g_order, words, READ)
    return with_one_axis(call, copy, axis, index_ndim)


@inline
def _as_offsets(call: Call, picks: Picks, count: int, kernels: IndexKernels, result: Strided) -> Picks:
    low, high = bounds(result)
    first = address_of(result.data)
    return Picks(located(call, picks.flat, count, kernels, result), low - first, high - first, True)


@planner
def plan_scatter(
    call: Call,
    table: ScatterTable,
    x_shape: Lengths,
    index: Strided,
    out_grad: Strided,
    axis: int,
    flattens: bool,
    accumulate: bool,
    out: Out,
) -> None:
    size = size_of(x_shape)
    count = size_of(index.lengths())
    shape = Integers(1, numbers((size,))) if flattens else x_shape
    along = 0 if flattens else wrapped_axis(axis, x_shape.length)
    require(has_shape(out_grad, spliced(call, shape, along, 1, index.lengths())), GRADIENT_SHAPE)
    require(out.exists() or not accumulate, NO_OUT)
    require_out(call, out, x_shape)
    picks = Picks(flattened(call, index, table.indices), 0, shape.values[along], False)
    require_in_range(call, picks.flat, index, table.indices, picks.high)

    order = _order_of_sums(call, out_grad, along, index.ndim)
    picked = _with_one_index_axis(call, out_grad, order, along, index.ndim, table.words)
    result_order = c_order(call, x_shape.length) if flattens else order.values
    uses_out = out.exists() and not (may_overlap(out, picked) or may_overlap(out, index))
    if uses_out and flattens and not accumulate:
        # Clearing an `out` that is no single run costs as much as copying into it.
        uses_out = with_one_axis(call, out, 0, out.ndim).exists()
    result = out
    if not uses_out:
        runs = float(_outers(shape, order.values, along)) * count
        how = UNFILLED if accumulate else sparse(runs, picked, size)
        result = new_array(call, out, x_shape, result_order, Item(out_grad.dtype, out_grad.itemsize), how)
        if accumulate:
            copy_between(call, out, result, result_order, table.words, READ)

    if size:
        sums = with_one_axis(call, result, 0, result.ndim) if flattens else result
        if not sums.exists():
            picks = _as_offsets(call, picks, count, table.indices, result)
            sums = view(result, result.data, 1, shape.values, numbers((1,)))
        _scatter(call, table, sums, picked, along, picks, accumulate, streams(call, result, uses_out))
    call.give(copy_to_out(call, result, out, result_order, table.words), False)
