"""The planner of `index_select`."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.planning.destination import copy_to_out, new_array, require_out, streams
from ..._core.planning.operand import Item, Mover
from ..._core.planning.strided import may_overlap, memory_order, size_of, spliced, view, wrapped_axis
from ..._runtime.calls import UNFILLED, Call, absent, numbers
from ..._runtime.faults import INDEX, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Integers, Out, Slot, Strided
from .gather import gather
from .indices import IndexKernels, flattened, located, require_in_range
from .selection import plan_selection, selected_order, with_one_axis
from .shuffle import can_shuffle, gather_by_shuffles

# The words of a row that one task moves, so that a few long rows use the threads too.
_GATHER_PART = 1 << 14


class GatherTable(NamedTuple):
    indices: IndexKernels
    words: Mover
    #: For the indices as they are, and for offsets in bytes.
    by_index: Slot
    by_offset: Slot
    shuffle: Slot


@inline
def _gather(
    call: Call,
    table: GatherTable,
    picked: Strided,
    source: Strided,
    axis: int,
    index: Strided,
    scattered: Strided,
    is_out: bool,
) -> None:
    """For a `picked` that is not empty. If `scattered` exists, `source` stands for it, flattened."""
    n = 0 if scattered.exists() else source.shape[axis]
    rows, goal, selection = plan_selection(call, source, picked, axis, n, table.words.itemsize, _GATHER_PART)
    flat = flattened(call, index, table.indices)
    shuffles = can_shuffle(picked, source, axis)
    # A new array loses nothing on an error, so indices that are used once need no pass beforehand.
    checks_in_kernel = selection.groups == 1 and not (is_out or shuffles or scattered.exists())
    if not checks_in_kernel:
        require_in_range(call, flat, index, table.indices, source.shape[axis])
    if shuffles:
        gather_by_shuffles(call, table.shuffle, picked, source, axis, flat)
        return
    if scattered.exists():
        flat = located(call, flat, selection.picks, table.indices, scattered)
    tasks = selection.groups * selection.picks
    failures = gather(
        call,
        table.by_offset if scattered.exists() else table.by_index,
        tasks,
        2 * size_of(picked.lengths()) * picked.itemsize + 32 * tasks,
        picked=goal,
        streaming=streams(call, picked, is_out),
        table=rows,
        index=flat,
        selection=selection,
        checks=checks_in_kernel,
    )
    require(failures == 0, INDEX)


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

    order = selected_order(call, Integers(source.ndim, memory_order(call, source)), along, index.ndim)
    result = out if uses_out else new_array(call, out, shape, order, Item(x.dtype, x.itemsize), UNFILLED)
    if size_of(shape):
        picked = with_one_axis(call, result, along, index.ndim)
        _gather(call, table, picked, source, along, index, x if needs_offsets else absent(), uses_out)
    else:
        require_in_range(
            call, flattened(call, index, table.indices), index, table.indices, source.shape[along]
        )
    call.give(copy_to_out(call, result, out, order, table.words), False)
