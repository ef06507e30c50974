"""Cross-entropy: its arithmetic, its stage, and its planner, which counts, reduces and averages in one call.

With smoothing s and weights w, a row's target is `hard` = (1 - s) * w[label] at its label, plus a `soft`
part w * ((1 - s) * probability + s / n) at every class, which sums to `mass`. With log_total =
log(sum(exp(logits - peak))):

    loss = hard * (log_total + peak - logits[label]) + mass * log_total + sum(soft * (peak - logits))
    grad = scale * ((hard + mass) * softmax - target)
"""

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
from ..._core.scans import NOT_ALLOWED, Scan, between_or, scan
from ..._core.strategies.nodes import ROW, TABLE, Input, Length, Lookup, Number, row_sum
from ..._core.strategies.stage import Result, Stage
from ..._core.totals import add_losses
from ..._runtime import faults
from ..._runtime.calls import UNFILLED, Call, absent, numbers, stacked
from ..._runtime.faults import require
from ..._runtime.kernels import kernel, planner
from ..._runtime.signatures import Float64s, Int64s, Integers, Out, Slot, Strided
from ..._simd.elementary import LOG2_E, decay, log1p_nonnegative
from ..._simd.pointer import Pointer, as_float64, as_int64, words_at
from ..._simd.vector import Vector, fma, maximum, select


def _with_labels(row: _LossRow, is_counted: Vector, is_smoothed: bool) -> tuple[Vector, Result]:
    """(the loss, the gradient). Rows that are not counted get 0."""
    peak, rest = row.powers.peak, row.rest
    label_logit = Lookup(row.logits, row.labels)
    hard = row.weighted_at_label(row.sharpness)
    label_power = decay(label_logit - peak, LOG2_E)
    share = row.scale / (1.0 + rest)
    # softmax - 1 comes from the rest of the row, so a confident one keeps its relative accuracy.
    label_grad = (0.0 - hard * (rest + (1.0 - label_power))) * share
    gaps = _weighted_gap(hard, peak, label_logit)
    total_mass = hard
    soft_grad: Vector | float = 0.0
    if is_smoothed:
        soft = row.weighted(row.floor)
        mass = row_sum(soft) if row.is_weighted else row.smoothing
        total_mass = hard + mass
        gaps = gaps + row.summed_gaps(soft)
        scaled_floor = select(is_counted, row.scale * row.floor, 0.0)
        label_grad += mass * label_power * share - row.weighted_at_label(scaled_floor)
        soft_grad = -row.weighted(scaled_floor)
    loss = select(is_counted, total_mass * log1p_nonnegative(rest) + gaps, 0.0)
    # An ignored row may hold NaN. In any other, the factor is NaN too.
    powers = maximum(row.powers.terms, 0.0)
    grad = fma(powers, select(is_counted, share * total_mass, 0.0), soft_grad)
    return loss, Result(grad, row.logits.stored, amendment=(row.labels, select(is_counted, label_grad, 0.0)))


def _with_probabilities(row: _LossRow) -> tuple[Vector, Result]:
    """(the loss, the gradient)"""
    soft = row.weighted(fma(row.labels, row.sharpness, row.floor))
    mass = row_sum(soft) if row.is_weighted else row.smoothing + row_sum(row.labels * row.sharpness)
    grad = fma(-soft, row.rest, fma(row.powers.terms, mass, -soft)) * (row.scale / (1.0 + row.rest))
    loss = select(Length("int64") == 0, 0.0, mass * log1p_nonnegative(row.rest) + row.summed_gaps(soft))
    return loss, Result(grad, row.logits.stored)


def _weighted_gap(weight: Vector, peak: Vector, logits: Vector) -> Vector:
    """weight * (peak - logits), by halves: the whole difference may overflow where its share does not."""
    return select(weight == 0.0, 0.0, (0.5 * peak - 0.5 * logits) * (weight + weight))


class Variant(NamedTuple):
    dtype: str
    #: That of labels that are probabilities, or None for classes.
    probabilities: str | None
    is_weighted: bool
    #: Whether each row's gradient has a factor of its own.
    has_upstream: bool
    differentiates: bool
    is_smoothed: bool = True


class _LossRow:
    """The stage's inputs and numbers, and what both kinds of label need of them."""

    def __init__(self, variant: Variant) -> None:
        self.logits = Input(variant.dtype)
        working = self.logits.dtype
        self.labels = Input(variant.probabilities) if variant.probabilities else Input("int64", ROW)
        self.is_weighted = variant.is_weighted
        self._weight_table = Input(working, TABLE)
        self._weights = Input(working)
        upstream = Input(working, ROW)
        self.inputs = [self.logits, self.labels, self._weight_table, self._weights, upstream]

        smoothing = Number("float64")
        scale = Number(working)
        self.ignored = Number("int64")
        self.numbers = [smoothing, scale, self.ignored]

        self.scale = scale * upstream if variant.has_upstream else scale
        self.smoothing = smoothing.converted(working)
        self.sharpness = (1.0 - smoothing).converted(working)
        self.floor = (smoothing / Length("float64")).converted(working)
        self.powers = exponentials(self.logits, LOG2_E)
        self.rest = self.powers.rest()

    def weighted(self, share: Vector) -> Vector:
        return share * self._weights if self.is_weighted else share

    def weighted_at_label(self, share: Vector) -> Vector:
        return share * Lookup(self._weight_table, self.labels) if self.is_weighted else share

    def summed_gaps(self, soft: Vector) -> Vector:
        return row_sum(_weighted_gap(soft, self.powers.peak, self.logits))


def stage_for(variant: Variant) -> Stage:
    """The results are each row's loss, and then any gradient."""
    row = _LossRow(variant)
    is_counted = None if variant.probabilities else row.labels != row.ignored
    if is_counted is None:
        loss, grad = _with_probabilities(row)
    else:
        loss, grad = _with_labels(row, is_counted, variant.is_smoothed)
    results = [Result(loss, row.logits.dtype, ROW)]
    if variant.differentiates:
        results.append(grad)
    return Stage(row.inputs, results, row.numbers, live=is_counted, flushes=True)


# Adding so many weights at a time keeps the error of float64 ones small.
_WEIGHTS_TOGETHER = 256


class CrossEntropyTable(NamedTuple):
    unsmoothed: Records[StageTable]
    smoothed: Records[StageTable]
    #: Null for probabilities.
    label_scan: Scan
    weights: Mover
    weigh: Slot
    add: Slot
    loss: Item
    is_reduced: bool
    is_averaged: bool


@planner
def plan_cross_entropy(
    call: Call,
    table: CrossEntropyTable,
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
    shape = logits.lengths()
    axis = wrapped_axis(axis, logits.ndim)
    classes = shape.values[axis]
    row_axes = other_axes(call, logits.ndim, 1 << axis)
    row_shape = Integers(row_axes.length, call.take(row_axes.length))
    for number in range(row_axes.length):
        row_shape.values[number] = shape.values[row_axes.values[number]]
    has_classes = bool(table.label_scan.kernel)
    if has_classes:
        require(has_shape(labels, row_shape), faults.LABELS_SHAPE)
    else:
        require(has_shape(labels, shape), faults.PROBABILITIES)
    require(not weight.exists() or (weight.ndim == 1 and weight.shape[0] == classes), faults.WEIGHT_SHAPE)
    require(upstream.ndim <= row_axes.length, faults.BROADCAST)
    require(0.0 <= label_smoothing <= 1.0, faults.SMOOTHING)
    require(abs(grad_scale) < math.inf, faults.GRAD_SCALE)
    require_out(call, out, shape)

    rows = size_of(row_shape)
    count = _count(call, table, labels, weight, classes, ignore_index) if has_classes else float(rows)
    divisor = count if table.is_averaged else 1.0
    scale = grad_scale * (1.0 / divisor if divisor else math.nan)
    by_class = Placed(weight, Integers(1, numbers((axis,))))
    last_row_axes = Integers(upstream.ndim, row_axes.values + (row_axes.length - upstream.ndim))
    inputs = (
        aligned(logits, logits.ndim),
        Placed(labels, row_axes) if has_classes else aligned(labels, logits.ndim),
        by_class,
        by_class,
        Placed(upstream, last_row_axes),
    )
    arrays = stacked((*inputs, Placed(absent(), row_axes), aligned(out, logits.ndim)))
    stage = table.smoothed if label_smoothing else table.unsmoothed
    losses = run_stage(call, stage, shape, 1 << axis, arrays, numbers((label_smoothing, scale, ignore_index)))
    if not table.is_reduced:
        call.give(losses, False)
    else:
        loss = new_array(call, absent(), Integers(0, row_shape.values), words_at(0), table.loss, UNFILLED)
        add_losses(
            call, table.add, 1, 8 * rows, result=loss.data, losses=losses.data, size=rows, count=divisor
        )
        call.give(loss, True)
    if stage[0].results > 1:
        call.give(arrays[stage[0].inputs + 1].array, False)


@inline
def _count(
    call: Call, table: CrossEntropyTable, labels: Strided, weight: Strided, classes: int, ignored: int
) -> float:
    """What a mean divides by, once the labels are proved in range."""
    count = scan(call, labels, table.label_scan, between_or(0, classes - 1, ignored))
    require(count != NOT_ALLOWED, faults.LABEL)
    if not (weight.exists() and table.is_averaged):
        return float(count)
    size = size_of(labels.lengths())
    total = as_float64(call.take(1))
    flat = as_int64(contiguous(call, labels, table.label_scan.mover))
    weights = contiguous(call, weight, table.weights)
    weigh_labels(
        call, table.weigh, 1, 8 * size, total=total, labels=flat, weights=weights, size=size, ignored=ignored
    )
    return total[0]


@kernel
def weigh_labels(
    start: int, stop: int, total: Float64s, labels: Int64s, weights: Pointer, size: int, ignored: int
) -> None:
    """total[0] = the sum of the checked labels' weights. There is one task."""
    result = 0.0
    for first in range(0, size, _WEIGHTS_TOGETHER):
        part = 0.0
        for row in range(first, min(first + _WEIGHTS_TOGETHER, size)):
            if labels[row] != ignored:
                part += weights[labels[row]]
        result += part
    total[0] = result
