"""The planner of `index_select`."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.planning.destination import copy_to_out, new_array, require_out, streams
from ..._core.planning.operand import Item, Mover
from ..._core.planning.strided import may_overlap, memory_order, size_of, spliced, view, wrapped_axis
from ..._runtime.calls import UNFILLED, Call, numbers
from ..._runtime.kernels import planner
from ..._runtime.signatures import Integers, Out, Slot, Strided
from .gather import gather
from .indices import Indices, checked, located
from .selection import plan_selection, selected_order, with_one_axis

# The words of a row that one task moves, so that a few long rows use the threads too.
_PART = 1 << 14


class Gather(NamedTuple):
    indices: Indices
    words: Mover
    #: For the indices as they are, and for offsets in bytes.
    by_index: Slot
    by_offset: Slot


@planner
def plan_gather(
    call: Call, table: Gather, x: Strided, index: Strided, axis: int, flattens: bool, out: Out
) -> None:
    along = 0 if flattens else wrapped_axis(axis, x.ndim)
    source, picks = with_one_axis(call, x, 0, x.ndim) if flattens else x, size_of(index.lengths())
    is_scattered = not source.exists()
    if is_scattered:
        source = view(x, x.data, 1, numbers((size_of(x.lengths()),)), numbers((1,)))
    shape, n = spliced(call, source.lengths(), along, 1, index.lengths()), source.shape[along]
    require_out(call, out, shape)
    flat, result = checked(call, index, table.indices, n), out
    order = selected_order(call, Integers(source.ndim, memory_order(call, source)), along, index.ndim)
    is_usable = out.exists() and not (may_overlap(out, x) or may_overlap(out, index))
    if not (is_usable and with_one_axis(call, out, along, index.ndim).exists()):
        result, is_usable = (
            new_array(call, out, shape, order, Item(x.dtype, x.itemsize), UNFILLED),
            False,
        )
    if size_of(shape):
        flat = located(call, flat, picks, table.indices, x) if is_scattered else flat
        picked, word = with_one_axis(call, result, along, index.ndim), table.words.itemsize
        rows, goal, selection = plan_selection(
            call, source, picked, along, 0 if is_scattered else n, word, _PART
        )
        tasks, slot = selection.groups * picks, table.by_offset if is_scattered else table.by_index
        work, is_cold = 2 * size_of(shape) * x.itemsize + 32 * tasks, streams(call, result, is_usable)
        gather(
            call,
            slot,
            tasks,
            work,
            picked=goal,
            streaming=is_cold,
            table=rows,
            index=flat,
            selection=selection,
        )
    call.give(copy_to_out(call, result, out, order, table.words), False)
