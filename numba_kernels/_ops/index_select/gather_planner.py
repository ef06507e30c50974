"""The planner of `index_select`."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.planning.destination import copy_to_out, new_array, require_out, streams
from ..._core.planning.operand import Item, Mover
from ..._core.planning.strided import may_overlap, memory_order, size_of, spliced, view, wrapped_axis
from ..._runtime.calls import UNFILLED, Call, numbers
from ..._runtime.kernels import planner
from ..._runtime.signatures import Bytes, Integers, Out, Slot, Strided
from .gather import gather
from .indices import IndexKernels, flattened, located, require_in_range
from .selection import plan_selection, selected_order, with_one_axis

# The words of a row that one task moves, so that a few long rows use the threads too.
_GATHER_PART = 1 << 14


class GatherTable(NamedTuple):
    indices: IndexKernels
    words: Mover
    #: For the indices as they are, and for offsets in bytes.
    by_index: Slot
    by_offset: Slot


@inline
def _gather(
    call: Call,
    table: GatherTable,
    picked: Strided,
    source: Strided,
    axis: int,
    flat: Bytes,
    are_offsets: bool,
    streaming: bool,
) -> None:
    """For a `picked` that is not empty."""
    n = 0 if are_offsets else source.shape[axis]
    rows, goal, selection = plan_selection(call, source, picked, axis, n, table.words.itemsize, _GATHER_PART)
    slot = table.by_offset if are_offsets else table.by_index
    tasks = selection.groups * selection.picks
    work = 2 * size_of(picked.lengths()) * picked.itemsize + 32 * tasks
    gather(
        call, slot, tasks, work, picked=goal, streaming=streaming, table=rows, index=flat, selection=selection
    )


@planner
def plan_gather(
    call: Call, table: GatherTable, x: Strided, index: Strided, axis: int, flattens: bool, out: Out
) -> None:
    along = 0 if flattens else wrapped_axis(axis, x.ndim)
    source = with_one_axis(call, x, 0, x.ndim) if flattens else x
    needs_offsets = not source.exists()
    if needs_offsets:
        source = view(x, x.data, 1, numbers((size_of(x.lengths()),)), numbers((1,)))
    shape = spliced(call, source.lengths(), along, 1, index.lengths())
    require_out(call, out, shape)
    is_apart = out.exists() and not (may_overlap(out, x) or may_overlap(out, index))
    uses_out = is_apart and with_one_axis(call, out, along, index.ndim).exists()

    flat = flattened(call, index, table.indices)
    require_in_range(call, flat, index, table.indices, source.shape[along])

    order = selected_order(call, Integers(source.ndim, memory_order(call, source)), along, index.ndim)
    result = out if uses_out else new_array(call, out, shape, order, Item(x.dtype, x.itemsize), UNFILLED)
    if size_of(shape):
        if needs_offsets:
            flat = located(call, flat, size_of(index.lengths()), table.indices, x)
        picked = with_one_axis(call, result, along, index.ndim)
        _gather(call, table, picked, source, along, flat, needs_offsets, streams(call, result, uses_out))
    call.give(copy_to_out(call, result, out, order, table.words), False)
