"""The planner of `segment_softmax` and its gradient."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.planning.destination import copy_to_out, new_array, require_out
from ..._core.planning.operand import Item, Mover
from ..._core.planning.strided import has_shape, may_overlap, memory_order, size_of
from ..._runtime.calls import UNFILLED, Call
from ..._runtime.faults import GRADIENT_SHAPE, SEGMENTS_SHAPE, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Axes, Int64s, Out, Slot, Strided
from ..._simd.pointer import LINE_BYTES, address_of, as_bytes, words_at
from ..index_select.scatter_planner import Picks, plan_cuts
from .edges import Ends, checked_segments
from .rows import row_axes
from .softmax import NARROW, Cells, Inputs, normalise_edges, total_segments

# The most elements of a row that are done together.
_PART = 128
# Sorted edges are totalled about this many elements at a time, so that the second pass finds them in cache.
_CACHED_ELEMENTS, _MOST_RANGES = 1 << 16, 64
# Cells of this size are near enough that asking for them early costs more than it saves.
_CACHED_BYTES = 1 << 20


class Softmax(NamedTuple):
    segments: Mover
    survey: Slot
    balance: Slot
    total: Slot
    normalise: Slot
    item: Item
    mover: Mover
    #: The floats in a register and in a cell's lane, and the bytes in each.
    register: int
    cell: int
    working: int


@inline
def _spoils(out: Strided, operand: Strided) -> bool:
    """Whether writing an element of `out` may change another one of `operand`, which has its shape."""
    is_same = address_of(out.data) == address_of(operand.data) and out.itemsize == operand.itemsize
    for axis in range(out.ndim):
        is_same &= out.strides[axis] == operand.strides[axis] or out.shape[axis] == 1
    return may_overlap(out, operand) and not is_same


@inline
def _lanes(part: int, register: int) -> int:
    """In the vectors that hold a row."""
    for length in NARROW:
        if part <= length:
            return length
    return part + register - 1 & -register


@inline
def _normalise(
    call: Call, own: Softmax, result: Strided, x: Strided, g: Strided, order: Int64s, ends: Ends
) -> None:
    axes, n, edges = row_axes(call, order, result, x, g, 1), ends.n, ends.edges
    is_packed = axes.stride(0, 0) == result.itemsize and axes.stride(1, 0) == x.itemsize
    inner = int(is_packed and axes.stride(2, 0) == g.itemsize)
    width = axes.length(0) if inner else 1
    selection = axes.selection(n, edges, inner, width, min(width, _PART))
    part = selection.part
    lanes = _lanes(part, own.register)
    inputs = Inputs(
        axes.side(1, x, x.itemsize, inner), axes.side(2, g, g.itemsize, inner), ends.flat, selection
    )
    # Groups take turns, so that the cells are small beside the result.
    cell_bytes = n * lanes * own.cell * own.working
    wave = min(max(size_of(x.lengths()) * x.itemsize // 32 // cell_bytes, 1), selection.groups)
    memory = address_of(call.take((wave * cell_bytes + LINE_BYTES) >> 3))
    table = as_bytes(words_at(memory + LINE_BYTES - 1 & -LINE_BYTES))
    work = wave * edges * (16 * part + 32)
    threads = call.threads(work)
    if ends.is_sorted:
        ranges = max(min(edges * part // _CACHED_ELEMENTS, _MOST_RANGES), 8 * threads if threads > 1 else 1)
    else:  # each range reads every edge
        ranges = (min(threads, call.settings().cores) + wave - 1) // wave
    cuts = plan_cuts(call, own.balance, Picks(ends.flat, 0, n, False), 1, ranges, True, selection)
    for first in range(0, selection.groups, wave):
        cells = Cells(table, lanes * own.cell, first, cell_bytes > _CACHED_BYTES and not ends.is_sorted)
        groups = min(wave, selection.groups - first)
        total_segments(
            call,
            own.total,
            groups * ranges,
            work,
            inputs=inputs,
            cells=cells,
            ranges=ranges,
            bounds=cuts.bounds,
            is_sorted=ends.is_sorted,
        )
        goal = axes.side(0, result, result.itemsize, inner)
        normalise_edges(
            call, own.normalise, edges, work, result=goal, inputs=inputs, cells=cells, groups=groups
        )


@planner
def plan_softmax(
    call: Call, table: Softmax, x: Strided, segments: Strided, out_grad: Strided, count: Axes, out: Out
) -> None:
    """With an `out_grad`, `x` is the softmax."""
    g = out_grad if out_grad.exists() else x
    require(x.ndim > 0, SEGMENTS_SHAPE)
    require(has_shape(g, x.lengths()), GRADIENT_SHAPE)
    ends = checked_segments(call, segments, x.shape[0], count, table.segments, table.survey)
    require_out(call, out, x.lengths())
    order, result = memory_order(call, x), out
    if not out.exists() or _spoils(out, x) or _spoils(out, g) or may_overlap(out, segments):
        result = new_array(call, out, x.lengths(), order, table.item, UNFILLED)
    if size_of(x.lengths()):
        _normalise(call, table, result, x, g, order, ends)
    call.give(copy_to_out(call, result, out, order, table.mover), False)
