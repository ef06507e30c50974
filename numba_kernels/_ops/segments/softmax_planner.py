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
from ..._runtime.signatures import Bytes, Int64s, Out, Slot, Strided
from ..._simd.pointer import LINE_BYTES, address_of, as_bytes, words_at
from ..index_select.cuts import balanced_bounds
from ..index_select.scatter_launch import SORTED_RANGES_EACH
from .edges import EdgeEnds, OptionalCount, checked_segments
from .renumbering import RENUMBERING_BYTES, renumbered
from .rows import row_axes
from .softmax import normalise_edges, total_segments
from .softmax_column import ColumnKernels, is_shuffled_column, normalise_column
from .softmax_rows import NARROW_ROWS, Accumulators, EdgeRows

# The arrays, in the order of their axes' tables.
_OF_RESULT, _OF_X, _OF_G = range(3)
# The most elements of a row that are done together.
_SOFTMAX_PART = 128
# Sorted edges are totalled about this many elements at a time, so that the second pass finds them in cache.
_CACHED_ELEMENTS = 1 << 16
_MOST_RANGES = 64
# Accumulators of this size are near enough that asking for them early costs more than it saves.
_NEAR_BYTES = 1 << 20
# Groups take turns, so that their accumulators take no more than this fraction of the bytes of `x`.
_BYTES_OF_X_FOR_EACH = 32


class SegmentSoftmaxTable(NamedTuple):
    segments: Mover
    survey: Slot
    renumber: Slot
    balance: Slot
    total: Slot
    normalise: Slot
    #: Null for the gradient, and for 16-bit floats.
    column: ColumnKernels
    item: Item
    mover: Mover
    #: The floats in a register and in an accumulator's lane, and the bytes in each.
    register: int
    floats: int
    float_bytes: int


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
    for length in NARROW_ROWS:
        if part <= length:
            return length
    return (part + register - 1) & -register


@inline
def _take_lines(call: Call, size: int) -> Bytes:
    address = address_of(call.take((size + LINE_BYTES) >> 3))
    return as_bytes(words_at((address + LINE_BYTES - 1) & -LINE_BYTES))


@inline
def _without_gaps(call: Call, slot: Slot, ends: EdgeEnds, segment_bytes: int) -> EdgeEnds:
    """The segments renumbered, if that takes less memory than accumulators for the empty ones."""
    surely_empty = ends.n - ends.edges
    if surely_empty > RENUMBERING_BYTES * ends.edges // segment_bytes:
        return renumbered(call, slot, ends)
    return ends


@inline
def _ranges(call: Call, ends: EdgeEnds, part: int, groups: int, work: int) -> int:
    """How many ranges of segments each of the `groups` that go together is cut into."""
    threads = call.threads(work)
    if not ends.is_sorted:  # each range reads every edge
        return (min(threads, call.settings().cores) + groups - 1) // groups
    for_cache = min(ends.edges * part // _CACHED_ELEMENTS, _MOST_RANGES)
    return max(for_cache, SORTED_RANGES_EACH * threads if threads > 1 else 1)


@inline
def _normalise(
    call: Call,
    table: SegmentSoftmaxTable,
    result: Strided,
    x: Strided,
    g: Strided,
    order: Int64s,
    ends: EdgeEnds,
) -> None:
    axes = row_axes(call, order, result, x, g, 1)
    is_packed = axes.strides(0) == (result.itemsize, x.itemsize, g.itemsize)
    inner = int(is_packed)
    width = axes.length(0) if is_packed else 1
    part = min(width, _SOFTMAX_PART)
    pitch = _lanes(part, table.register) * table.floats
    ends = _without_gaps(call, table.renumber, ends, pitch * table.float_bytes)
    may_be_column = address_of(table.column.peaks) != 0 and size_of(x.lengths()) == ends.edges
    if may_be_column and is_shuffled_column(result, x, ends):
        normalise_column(call, table.column, result, x, ends)
        return
    selection = axes.selection(ends.n, ends.edges, inner, width, part)
    goal = axes.slabs(_OF_RESULT, result, result.itemsize, inner)
    x_slabs = axes.slabs(_OF_X, x, x.itemsize, inner)
    g_slabs = axes.slabs(_OF_G, g, g.itemsize, inner)
    rows = EdgeRows(x_slabs, g_slabs, ends.flat, selection)

    group_bytes = ends.n * pitch * table.float_bytes
    allowed_bytes = size_of(x.lengths()) * x.itemsize // _BYTES_OF_X_FOR_EACH
    groups_at_once = min(max(allowed_bytes // group_bytes, 1), selection.groups)
    memory = _take_lines(call, groups_at_once * group_bytes)
    are_far = group_bytes > _NEAR_BYTES and not ends.is_sorted
    work = groups_at_once * ends.edges * (16 * part + 32)
    ranges = _ranges(call, ends, part, groups_at_once, work)
    bounds = balanced_bounds(call, table.balance, ends.as_picks(), ranges, True, selection)

    for first in range(0, selection.groups, groups_at_once):
        accumulators = Accumulators(memory, pitch, first, are_far)
        groups = min(groups_at_once, selection.groups - first)
        total_segments(
            call,
            table.total,
            groups * ranges,
            work,
            rows=rows,
            accumulators=accumulators,
            ranges=ranges,
            bounds=bounds,
            is_sorted=ends.is_sorted,
        )
        normalise_edges(
            call,
            table.normalise,
            ends.edges,
            work,
            result=goal,
            rows=rows,
            accumulators=accumulators,
            groups=groups,
        )


@planner
def plan_segment_softmax(
    call: Call,
    table: SegmentSoftmaxTable,
    x: Strided,
    segments: Strided,
    out_grad: Strided,
    count: OptionalCount,
    out: Out,
) -> None:
    """With an `out_grad`, `x` is the softmax."""
    g = out_grad if out_grad.exists() else x
    require(x.ndim > 0, SEGMENTS_SHAPE)
    require(has_shape(g, x.lengths()), GRADIENT_SHAPE)
    ends = checked_segments(call, segments, x.shape[0], count, table.segments, table.survey, False)
    require_out(call, out, x.lengths())
    order = memory_order(call, x)
    uses_out = out.exists() and not (_spoils(out, x) or _spoils(out, g) or may_overlap(out, segments))
    result = out if uses_out else new_array(call, out, x.lengths(), order, table.item, UNFILLED)
    if size_of(x.lengths()):
        _normalise(call, table, result, x, g, order, ends)
    call.give(copy_to_out(call, result, out, order, table.mover), False)
