"""The planner of cross-entropy, which counts, reduces and averages in one call."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.frames import Records
from ..._compiler.functions import inline
from ..._core.planning.destination import new_array, require_out
from ..._core.planning.operand import Item, Mover, contiguous
from ..._core.planning.stages import Placed, StageTable, aligned, run_stage
from ..._core.planning.strided import has_shape, other_axes, size_of, wrapped_axis
from ..._core.scans import Range, Scan, scan
from ..._core.totals import add_losses
from ..._runtime import faults
from ..._runtime.calls import UNFILLED, Call, absent, numbers, stacked
from ..._runtime.faults import require
from ..._runtime.kernels import kernel, planner
from ..._runtime.signatures import Float64s, Int64s, Integers, Out, Slot, Strided
from ..._simd.pointer import Pointer, as_float64, as_int64

REDUCTIONS = ("none", "sum", "mean")
_NONE, _SUM, _MEAN = range(3)


class CrossEntropy(NamedTuple):
    #: Without smoothing, and with.
    plain: Records[StageTable]
    smoothed: Records[StageTable]
    #: Null for probabilities.
    labels: Scan
    weights: Mover
    weigh: Slot
    add: Slot
    loss: Item
    reduction: int


@kernel
def weigh_labels(
    start: int, stop: int, total: Float64s, labels: Int64s, weights: Pointer, size: int, ignored: int
) -> None:
    """total[0] = the sum of the checked labels' weights. There is one task."""
    result = 0.0
    for first in range(0, size, 256):  # short runs keep float64 weights' error small
        run = 0.0
        for row in range(first, min(first + 256, size)):
            if labels[row] != ignored:
                run += weights[labels[row]]
        result += run
    total[0] = result


@inline
def _count(
    call: Call, table: CrossEntropy, labels: Strided, weight: Strided, classes: int, ignored: int
) -> float:
    """What a mean divides by, once the labels are proved in range."""
    count, size = (
        scan(call, labels, table.labels, Range(0, classes - 1, -1, ignored)),
        size_of(labels.lengths()),
    )
    require(count >= 0, faults.LABEL)
    if not (weight.exists() and table.reduction == _MEAN):
        return float(count)
    total, flat = as_float64(call.take(1)), as_int64(contiguous(call, labels, table.labels.mover))
    weights = contiguous(call, weight, table.weights)
    weigh_labels(
        call, table.weigh, 1, 8 * size, total=total, labels=flat, weights=weights, size=size, ignored=ignored
    )
    return total[0]


@planner
def plan_cross_entropy(
    call: Call,
    table: CrossEntropy,
    logits: Strided,
    labels: Strided,
    weight: Strided,
    upstream: Strided,
    axis: int,
    ignore_index: int,
    label_smoothing: float,
    grad_scale: float,
    out: Out,
) -> None:
    shape, along = logits.lengths(), wrapped_axis(axis, logits.ndim)
    classes, rows, lengths = (
        shape.values[along],
        other_axes(call, logits.ndim, 1 << along),
        call.take(logits.ndim),
    )
    for own in range(rows.length):
        lengths[own] = shape.values[rows.values[own]]
    if table.labels.kernel:
        require(has_shape(labels, Integers(rows.length, lengths)), faults.LABELS_SHAPE)
    else:
        require(has_shape(labels, shape), faults.PROBABILITIES)
    require(not weight.exists() or (weight.ndim == 1 and weight.shape[0] == classes), faults.WEIGHT_SHAPE)
    require(upstream.ndim <= rows.length, faults.BROADCAST)
    require(0.0 <= label_smoothing <= 1.0, faults.SMOOTHING)
    require(abs(grad_scale) < math.inf, faults.GRAD_SCALE)
    require_out(call, out, shape)
    size = size_of(Integers(rows.length, lengths))
    count = _count(call, table, labels, weight, classes, ignore_index) if table.labels.kernel else float(size)
    divisor, stage = (
        count if table.reduction == _MEAN else 1.0,
        table.smoothed if label_smoothing else table.plain,
    )
    factors = numbers((label_smoothing, grad_scale * (1.0 / divisor if divisor else math.nan), ignore_index))
    by_class = Placed(weight, Integers(1, numbers((along,))))
    targets = Placed(labels, rows) if table.labels.kernel else aligned(labels, logits.ndim)
    inputs = (
        aligned(logits, logits.ndim),
        targets,
        by_class,
        by_class,
        Placed(upstream, Integers(upstream.ndim, rows.values + (rows.length - upstream.ndim))),
    )
    arrays = stacked((*inputs, Placed(absent(), rows), aligned(out, logits.ndim)))
    loss = run_stage(call, stage, shape, 1 << along, arrays, factors)
    if table.reduction != _NONE:
        losses, loss = (
            loss,
            new_array(call, absent(), Integers(0, lengths), lengths, table.loss, UNFILLED),
        )
        add_losses(
            call, table.add, 1, 8 * size, result=loss.data, losses=losses.data, size=size, count=divisor
        )
    call.give(loss, table.reduction != _NONE)
    if stage[0].results > 1:
        call.give(arrays[6].array, False)
