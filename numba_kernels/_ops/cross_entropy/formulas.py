"""Cross-entropy as a stage.

With smoothing s and weights w, a row's target is `hard` = (1 - s) * w[label] at its label, plus a soft
part w * ((1 - s) * probability + s / n) at every class, which sums to `mass`. With log_total =
log(sum(exp(x - peak))):

    loss = hard * (log_total + peak - x[label]) + mass * log_total + sum(soft * (peak - x))
    gradient = scale * ((hard + mass) * softmax - target)
"""

from __future__ import annotations

from typing import NamedTuple

from ..._core.exponentials import exponentials
from ..._core.strategies.nodes import ROW, TABLE, Input, Length, Number, Pick, row_sum
from ..._core.strategies.stage import Result, Stage
from ..._simd.elementary import LOG2_E, decay, log1p_nonnegative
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
