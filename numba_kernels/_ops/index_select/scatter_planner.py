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
from ..._runtime.faults import GRADIENT_SHAPE, NO_OUT, TOO_LARGE, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import ZEROED, Bytes, Int64s, Integers, Lengths, Out, Slot, Strided
from ..._simd.pointer import address_of, as_bytes
from .indices import Indices, balance, checked, located, sort_picks
from .picks import Order
from .scatter import SORTED_PART, Cuts, scatter_by_destination, scatter_sorted
from .selection import Selection, plan_selection, selected_order, with_one_axis
from .terms import as_they_are

# Long rows are cut into parts of this many bytes, which no skew can unbalance.
_PART_BYTES = 8192
# From this length, sorting the picks costs little beside moving their rows.
_LONG_ROW_BYTES = 512


class Adders(NamedTuple):
    """The kernels that read one dtype of index."""

    by_destination: Slot
    sort: Slot
    balance: Slot


class Scatter(NamedTuple):
    indices: Indices
    words: Mover
    by_index: Adders
    by_offset: Adders
    sorted: Slot
    #: The size of what is added: half of a complex number. Narrow floats are summed in float32.
    word: int
    is_narrow: bool


class Picks(NamedTuple):
    """Checked indices, whose destinations are from `low` to `high`."""

    flat: Bytes
    low: int
    high: int
    #: Whether they are offsets in bytes, between which nothing is cleared.
    are_offsets: bool


@inline
def plan_cuts(
    call: Call, balancer: Slot, picks: Picks, stretches: int, ranges: int, clear: bool, selection: Selection
) -> Cuts:
    bounds = call.take(ranges + 1)
    bounds[0], bounds[1] = picks.low, picks.high
    if ranges > 1:
        balance(
            call,
            balancer,
            1,
            0,
            bounds=bounds,
            index=picks.flat,
            ranges=ranges,
            clear=clear,
            selection=selection,
        )
    return Cuts(stretches, ranges, bounds)


@inline
def _scatter(
    call: Call,
    own: Scatter,
    table: Strided,
    picked: Strided,
    axis: int,
    picks: Picks,
    accumulate: bool,
    is_cold: bool,
) -> None:
    """For a table that is not empty."""
    settings, word, n = call.settings(), own.word, 0 if picks.are_offsets else table.shape[axis]
    kernels, clear = (
        own.by_offset if picks.are_offsets else own.by_index,
        not (accumulate or table.flags & ZEROED),
    )
    goal, terms, selection = plan_selection(
        call, table, picked, axis, n, word, min(_PART_BYTES // word, SORTED_PART)
    )
    count, groups, table_bytes = selection.picks, selection.groups, size_of(table.lengths()) * table.itemsize
    sorts = selection.part * word >= _LONG_ROW_BYTES
    if own.is_narrow:  # or else float32 sums of whole slabs would cost more than the picks
        sorts = sorts or n > 8 * count or picks.are_offsets
    else:  # each row of a large table is then written once, and never read
        is_contiguous = goal.first.element_step == word == terms.first.element_step
        sorts = sorts and is_contiguous and not accumulate and table_bytes >= settings.large_bytes
    bits = 10
    while count >> bits:
        bits += 1
    require(max(-picks.low, picks.high) >> 62 - bits == 0, TOO_LARGE)
    work = min(size_of(picked.lengths()), 1 << 40) * 3 * table.itemsize + 32 * min(groups * count, 1 << 40)
    work += 0 if accumulate else table_bytes
    threads, ranges = call.threads(work), 1
    is_divisible = not picks.are_offsets and (sorts or selection.width > 1 or n * word > settings.cached_sums)
    if is_divisible and groups < 4 * threads and groups % threads:
        ranges = (
            8 * threads if sorts else min(threads, settings.cores)
        )  # unless sorted, each reads every index
    has_scratch = own.is_narrow and not sorts
    stretches = min(groups, (2 if has_scratch else 16) * threads if threads > 1 else 1)
    cuts = plan_cuts(call, kernels.balance, picks, stretches, ranges, clear, selection)
    if sorts:
        keys = call.take(2 * count)
        sort_picks(
            call,
            kernels.sort,
            1,
            64 * count,
            keys=keys,
            spare=keys + count,
            index=picks.flat,
            picks=count,
            n=n,
            low=picks.low,
            high=picks.high,
            bits=bits,
        )
        scatter_sorted(
            call,
            own.sorted,
            stretches * ranges,
            work,
            table=goal,
            terms=as_they_are(terms),
            order=Order(keys, bits, keys),
            cuts=cuts,
            clear=clear,
            streaming=is_cold and not accumulate,
            accumulate=accumulate,
            selection=selection,
        )
        return
    claims, scratch = (
        call.take(stretches),
        call.take((stretches * n * selection.part + 1) // 2 if has_scratch else 0),
    )
    for stretch in range(stretches):
        claims[stretch] = 0
    clear = clear or (has_scratch and not accumulate)
    scatter_by_destination(
        call,
        kernels.by_destination,
        stretches * ranges,
        work,
        table=goal,
        terms=as_they_are(terms),
        index=picks.flat,
        cuts=cuts,
        claims=claims,
        scratch=as_bytes(scratch),
        clear=clear,
        selection=selection,
    )


@inline
def _order_of_table(call: Call, g: Strided, axis: int, index_ndim: int) -> Integers:
    """The gradient's memory order, with its slowest index axis for `axis`."""
    strides, along = call.take(g.ndim), call.take(1)
    along[0] = 0
    for own in range(g.ndim):
        strides[own] = abs(g.strides[own]) if g.shape[own] != 1 else 0
        along[0] = max(along[0], strides[own] if axis <= own < axis + index_ndim else 0)
    table = spliced(call, Integers(g.ndim, strides), axis, index_ndim, Integers(1, along))
    order = Integers(table.length, call.take(table.length))
    sort_axes(order.values, table.length, table.values, 1)
    return order


@inline
def _outers(shape: Integers, order: Int64s, axis: int) -> int:
    outers, place = 1, 0
    while order[place] != axis:
        outers, place = outers * shape.values[order[place]], place + 1
    return outers


@planner
def plan_scatter(
    call: Call,
    table: Scatter,
    x_shape: Lengths,
    index: Strided,
    out_grad: Strided,
    axis: int,
    flattens: bool,
    accumulate: bool,
    out: Out,
) -> None:
    size, count, item = size_of(x_shape), size_of(index.lengths()), Item(out_grad.dtype, out_grad.itemsize)
    shape, along = (
        (Integers(1, numbers((size,))), 0) if flattens else (x_shape, wrapped_axis(axis, x_shape.length))
    )
    require(has_shape(out_grad, spliced(call, shape, along, 1, index.lengths())), GRADIENT_SHAPE)
    require(out.exists() or not accumulate, NO_OUT)
    require_out(call, out, x_shape)
    picks = Picks(checked(call, index, table.indices, shape.values[along]), 0, shape.values[along], False)
    order, g = _order_of_table(call, out_grad, along, index.ndim), out_grad
    if not with_one_axis(call, g, along, index.ndim).exists():
        g_order = selected_order(call, order, along, index.ndim)
        g = new_array(call, out_grad, g.lengths(), g_order, item, UNFILLED)
        copy_between(call, out_grad, g, g_order, table.words, READ)
    result, result_order = out, c_order(call, x_shape.length) if flattens else order.values
    is_usable = out.exists() and not (may_overlap(out, g) or may_overlap(out, index))
    # Clearing an `out` that is no single run costs as much as copying into it.
    if not (is_usable and (accumulate or not flattens or with_one_axis(call, out, 0, out.ndim).exists())):
        how = UNFILLED if accumulate else sparse(float(_outers(shape, order.values, along)) * count, g, size)
        result, is_usable = new_array(call, out, x_shape, result_order, item, how), False
        if accumulate:
            copy_between(call, out, result, result_order, table.words, READ)
    if size:
        sums = with_one_axis(call, result, 0, result.ndim) if flattens else result
        if not sums.exists():
            low, high = bounds(result)
            offsets, first = located(call, picks.flat, count, table.indices, result), address_of(result.data)
            sums, picks = (
                view(result, result.data, 1, shape.values, numbers((1,))),
                Picks(offsets, low - first, high - first, True),
            )
        picked = with_one_axis(call, g, along, index.ndim)
        _scatter(call, table, sums, picked, along, picks, accumulate, streams(call, result, is_usable))
    call.give(copy_to_out(call, result, out, result_order, table.words), False)
