"""The arithmetic, and then the planner."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.frames import Records
from ..._compiler.functions import inline
from ..._core.exponentials import exponentials
from ..._core.planning.destination import new_array, require_out
from ..._core.planning.operand import Item, Mover, contiguous
from ..._core.planning.stages import Placed, StageTable, aligned, run_stage
from ..._core.planning.strided import has_shape, other_axes, size_of, wrapped_axis
from ..._core.scans import Range, Scan, scan
from ..._core.strategies.nodes import ROW, TABLE, Input, Length, Number, Pick, row_sum
from ..._core.strategies.stage import Result, Stage
from ..._core.totals import add_losses
from ..._runtime import faults
from ..._runtime.calls import UNFILLED, Call, absent, numbers, stacked
from ..._runtime.faults import require
from ..._runtime.kernels import kernel, planner
from ..._runtime.signatures import Float64s, Int64s, Integers, Out, Slot, Strided
from ..._simd.elementary import LOG2_E, decay, log1p_nonnegative
from ..._simd.pointer import Pointer, as_float64, as_int64
from ..._simd.vector import Vector, fma, maximum, select


class Variant(NamedTuple):
    dtype: str
    #: That of probability targets, or None for labels.
    targets: str | None
    is_weighted: bool
    #: Whether each row's gradient has a factor of its own.
    has_upstream: bool
    differentiates: bool
    is_smoothed: bool = True


def _weighted_gap(weight: Vector, peak: Vector, x: Vector) -> Vector:
    """weight * (peak - x). Halves, because the whole difference may overflow where its share does not."""
    return select(weight == 0.0, 0.0, (0.5 * peak - 0.5 * x) * (weight + weight))


class _Terms:
    def __init__(self, variant: Variant) -> None:
        self.x = x = Input(variant.dtype)
        self.targets = Input(variant.targets) if variant.targets else Input("int64", ROW)
        self.weight_table, self.weights, self.upstream = (
            Input(x.dtype, TABLE),
            Input(x.dtype),
            Input(x.dtype, ROW),
        )
        self.numbers = smoothing, scale, self.ignored = Number("float64"), Number(x.dtype), Number("int64")
        self.is_weighted, self.scale = (
            variant.is_weighted,
            scale * self.upstream if variant.has_upstream else scale,
        )
        self.smoothing, self.sharp = smoothing.converted(x.dtype), (1.0 - smoothing).converted(x.dtype)
        self.floor = (smoothing / Length("float64")).converted(x.dtype)
        self.powers = exponentials(x, LOG2_E)
        self.rest = self.powers.rest()

    def weighted(self, share: Vector) -> Vector:
        return share * self.weights if self.is_weighted else share

    def cost(self, soft: Vector) -> Vector:
        return row_sum(_weighted_gap(soft, self.powers.peak, self.x))


def _with_probabilities(own: _Terms) -> tuple[Result, Vector]:
    soft = own.weighted(fma(own.targets, own.sharp, own.floor))
    mass = row_sum(soft) if own.is_weighted else own.smoothing + row_sum(own.targets * own.sharp)
    grad = fma(-soft, own.rest, fma(own.powers.terms, mass, -soft)) * (own.scale / (1.0 + own.rest))
    loss = select(Length("int64") == 0, 0.0, mass * log1p_nonnegative(own.rest) + own.cost(soft))
    return Result(grad, own.x.stored), loss


def _with_labels(own: _Terms, counts: Vector, is_smoothed: bool) -> tuple[Result, Vector]:
    peak, rest, logit = own.powers.peak, own.rest, Pick(own.x, own.targets)
    hard = Pick(own.weight_table, own.targets) * own.sharp if own.is_weighted else own.sharp
    chance, share = decay(logit - peak, LOG2_E), own.scale / (1.0 + rest)
    # softmax - 1 comes from the rest of the row, so a confident one keeps its relative accuracy.
    at_label, loss, total = (
        (0.0 - hard * (rest + (1.0 - chance))) * share,
        _weighted_gap(hard, peak, logit),
        hard,
    )
    # An ignored row may hold NaN. In any other, the factor is NaN too.
    terms = maximum(own.powers.terms, 0.0)
    if is_smoothed:
        soft = own.weighted(own.floor)
        mass = row_sum(soft) if own.is_weighted else own.smoothing
        floor, total, loss = select(counts, own.scale * own.floor, 0.0), hard + mass, loss + own.cost(soft)
        at_label += mass * chance * share - (
            floor * Pick(own.weight_table, own.targets) if own.is_weighted else floor
        )
        grad = fma(terms, select(counts, share * total, 0.0), -own.weighted(floor))
    else:
        grad = fma(terms, select(counts, share * total, 0.0), 0.0)
    amendment = own.targets, select(counts, at_label, 0.0)
    return Result(grad, own.x.stored, amendment=amendment), select(
        counts, total * log1p_nonnegative(rest) + loss, 0.0
    )


def stage_for(variant: Variant) -> Stage:
    """The results are each row's loss, and then any gradient."""
    own = _Terms(variant)
    counts = None if variant.targets else own.targets != own.ignored
    grad, loss = (
        _with_probabilities(own) if counts is None else _with_labels(own, counts, variant.is_smoothed)
    )
    inputs = [own.x, own.targets, own.weight_table, own.weights, own.upstream]
    results = [Result(loss, own.x.dtype, ROW), *[grad] * variant.differentiates]
    return Stage(inputs, results, own.numbers, reach=counts, flushes=True)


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
