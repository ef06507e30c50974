"""The planners of `segment_sum` and its gradient."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.planning.destination import copy_to_out, new_array, require_out, sparse
from ..._core.planning.operand import Item, Mover
from ..._core.planning.strided import (
    broadcasts_to,
    c_order,
    has_shape,
    may_overlap,
    memory_order,
    size_of,
    view,
)
from ..._runtime.calls import UNFILLED, Call, absent
from ..._runtime.faults import EDGE_WEIGHT_SHAPE, GRADIENT_SHAPE, SEGMENTS_SHAPE, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Int64s, Integers, Out, Slot, Strided
from .add_edges import EdgeAdders, add_edges
from .edges import EdgeEnds, OptionalCount, checked_index, checked_segments, is_given
from .rows import with_rows
from .weights import fill_weight_grad


class SegmentSumTable(NamedTuple):
    #: These make one dtype of the segments and of the index.
    segments: Mover
    sources: Mover
    survey: Slot
    adders: EdgeAdders
    #: For the gradient of any weights.
    multiply: Slot
    item: Item
    mover: Mover


@inline
def _checked_rows(
    call: Call, table: SegmentSumTable, x: Strided, index: Strided, weight: Strided, are_goals: bool
) -> EdgeEnds:
    """Each edge's row of `x`. They are sampled if they `are_goals`, which sums go to."""
    require(x.ndim > 0, SEGMENTS_SHAPE)
    rows = checked_index(call, index, x.shape[0], table.sources, table.survey, are_goals)
    if weight.exists():
        is_flat = weight.ndim == 1 and weight.shape[0] == rows.edges
        broadcasts = weight.ndim == x.ndim and broadcasts_to(weight, with_rows(call, x, rows.edges))
        require(is_flat or broadcasts, EDGE_WEIGHT_SHAPE)
    return rows


@inline
def _wanted_filling(call: Call, x: Strided, goals: EdgeEnds, order: Int64s) -> int:
    """How to want the sums of `x`'s rows."""
    are_rows_outermost = order[0] == 0
    if not are_rows_outermost or goals.edges >= goals.n:
        return UNFILLED
    addends = view(x, x.data, x.ndim, with_rows(call, x, goals.edges).values, x.strides)
    return sparse(float(goals.edges), addends, size_of(with_rows(call, x, goals.n)))


@planner
def plan_segment_sum(
    call: Call,
    table: SegmentSumTable,
    x: Strided,
    segments: Strided,
    count: OptionalCount,
    index: Strided,
    weight: Strided,
    out: Out,
) -> None:
    sources = _checked_rows(call, table, x, index, weight, False)
    used = checked_segments(call, segments, sources.edges, count, table.segments, table.survey, True)
    goals = used.with_rows(used.flat, count.values[0]) if is_given(count) else used
    shape = with_rows(call, x, goals.n)
    require_out(call, out, shape)
    uses_out = out.exists()
    for operand in x, segments, index, weight:
        uses_out = uses_out and not (operand.exists() and may_overlap(out, operand))
    order = memory_order(call, x)
    result = out
    if not uses_out:
        result = new_array(call, out, shape, order, table.item, _wanted_filling(call, x, goals, order))
    if size_of(shape):
        add_edges(call, table.adders, result, x, weight, order, goals, sources, uses_out)
    call.give(copy_to_out(call, result, out, order, table.mover), False)


@planner
def plan_segment_sum_grad(
    call: Call,
    table: SegmentSumTable,
    x: Strided,
    segments: Strided,
    out_grad: Strided,
    index: Strided,
    weight: Strided,
) -> None:
    """The gradient of `x` is the same sum along the edges reversed."""
    goals = _checked_rows(call, table, x, index, weight, True)
    require(out_grad.ndim > 0 and has_shape(out_grad, with_rows(call, x, out_grad.shape[0])), GRADIENT_SHAPE)
    count = Integers(1, out_grad.shape)
    sources = checked_segments(call, segments, goals.edges, count, table.segments, table.survey, False)
    order = memory_order(call, out_grad)
    filling = _wanted_filling(call, out_grad, goals, order)
    x_grad = new_array(call, absent(), x.lengths(), order, table.item, filling)
    if size_of(x.lengths()):
        add_edges(call, table.adders, x_grad, out_grad, weight, order, goals, sources, False)
    weight_grad = absent()
    if weight.exists():
        weight_order = order if weight.ndim == x.ndim else c_order(call, 1)
        weight_grad = new_array(call, absent(), weight.lengths(), weight_order, table.item, UNFILLED)
        fill_weight_grad(call, table.multiply, weight_grad, x, out_grad, order, goals, sources)
    call.give(x_grad, False)
    if weight_grad.exists():
        call.give(weight_grad, False)
