"""Cross-entropy as a formula. `a` is the logits, `b` any probability targets, `c` any class weights.

With smoothing s and weights w, a row's target is `hard` = (1 - s) * w[label] at its label, plus a soft
part w * ((1 - s) * b + s / n) at every class, which sums to `mass`. With log_total = log(sum(exp(x - peak))):

    loss = hard * (log_total + peak - x[label]) + mass * log_total + sum(soft * (peak - x))
    gradient = scale * ((hard + mass) * softmax - target)
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.operand import Operand
from ..._core.reduction.exponentials import Exponentials
from ..._core.reduction.formula import Factors, Group, Spans, Statistics
from ..._core.reduction.panels import PANEL_WIDTH
from ..._runtime.kernels import kernel
from ..._simd.elementary import LOG2_E, decay, log1p_nonnegative
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load, load_padded, load_whole, store_whole
from ..._simd.pointer import Pointer, stack_buffer
from ..._simd.vector import Vector, count_lanes, fma, maximum, select, spread

#: A row's sums: the exponentials less 1, the last term of the loss, and the mass.
_REST, _COST, _MASS = range(3)
#: Where `finish` leaves the gradient at each row's label.
_AT_LABEL = 3
LABELS_PER_TASK = 1 << 15
_BAD_LABEL = -(1 << 48)


class CrossEntropy(NamedTuple):
    n: int
    sum_count: int
    #: Whether the soft part has weights.
    is_weighted: bool
    #: One for each row, in (outer, inner) order. Without labels there are probability targets.
    labels: Pointer
    losses: Pointer
    #: What multiplies each row's gradient besides `scale`, and the class weights. Either may be null.
    upstream: Pointer
    weights: Pointer
    ignored: int
    smoothing: float
    scale: float

    @inline
    def has_peak(self) -> bool:
        return True

    @inline
    def sums(self) -> int:
        return self.sum_count

    @inline
    def unit(self, which: int) -> float:
        return 1.0 if which == _REST else 0.0

    @inline
    def reuses_terms(self) -> bool:
        return True

    @inline
    def skips(self, row: int) -> bool:
        return self.labels[row] == self.ignored if self.labels else False

    @inline
    def reach(self, spans: Spans, rows: int, n: int) -> int:
        return n

    @inline
    def has_background(self) -> bool:
        return False

    @inline
    def background(self) -> float:
        return 0.0

    @inline
    def candidate(self, spans: Spans, lanes: Lanes) -> Vector:
        return Exponentials(LOG2_E).candidate(spans, lanes)

    @inline
    def _soft(self, spans: Spans, lanes: Lanes, floor: Vector) -> Vector:
        share = floor if self.labels else fma(load(spans.b, lanes), 1.0 - self.smoothing, floor)
        return share * load(spans.c, lanes) if self.is_weighted else share

    @inline
    def term(self, which: int, spans: Spans, lanes: Lanes, peak: Vector) -> Vector:
        if which == _REST:
            return Exponentials(LOG2_E).term(which, spans, lanes, peak)
        # Only weights can zero the floor in absent lanes. Without them, `finish` adds it to the mass.
        soft = self._soft(
            spans, lanes, spread(peak, self.smoothing / self.n * (which == _COST or self.is_weighted))
        )
        if which == _MASS:
            return soft
        # Halves, because the whole difference may overflow where its share does not.
        return select(
            soft == 0.0, 0.0, (0.5 * peak - 0.5 * load_padded(spans.a, lanes, peak)) * (soft + soft)
        )

    @inline
    def finish(self, statistics: Statistics, group: Group, a: Operand, c: Operand) -> None:
        picked, smoothing, floor = statistics.sums(_AT_LABEL), self.smoothing, self.smoothing / self.n
        # First the labels' weights, and then the losses.
        values, scales = stack_buffer(picked, PANEL_WIDTH), stack_buffer(picked, PANEL_WIDTH)
        for member in range(group.size):
            row = group.row(member)
            picked[member], values[member] = 0.0, 0.0
            scales[member] = self.scale * self.upstream[row] if self.upstream else self.scale
            if self.labels and not self.skips(row):
                picked[member] = a.element(group.position(member, self.labels[row]))[0]
                values[member] = self.weights[self.labels[row]] if self.weights else 1.0
        for lanes in vectors(picked, group.size):
            peak, rest = load_whole(statistics.peaks, lanes), load_whole(statistics.sums(_REST), lanes)
            logit = load_whole(picked, lanes)
            weight = load_whole(values, lanes)
            scale = load_whole(scales, lanes)
            hard, mass = weight * (1.0 - smoothing), spread(peak, 0.0 if self.is_weighted else smoothing)
            if self.sum_count > _MASS:
                mass += load_whole(statistics.sums(_MASS), lanes)
            loss = (hard + mass) * log1p_nonnegative(rest) + select(
                hard == 0.0, 0.0, (0.5 * peak - 0.5 * logit) * (hard + hard)
            )
            if self.sum_count > _COST:
                loss += load_whole(statistics.sums(_COST), lanes)
            store_whole(values, lanes, loss)
            # softmax - 1 comes from the rest of the row, so a confident one keeps its relative accuracy.
            own, share = decay(logit - peak, LOG2_E), scale / (1.0 + rest)
            store_whole(
                picked, lanes, (mass * own - hard * (rest + (1.0 - own))) * share - scale * weight * floor
            )
            store_whole(statistics.sums(0), lanes, share * (hard + mass) if self.labels else share)
            store_whole(statistics.sums(1), lanes, scale * floor if self.labels else mass)
            store_whole(statistics.sums(2), lanes, rest)
        for member in range(group.size):
            if self.skips(group.row(member)):
                values[member] = statistics.sums(0)[member] = statistics.sums(1)[member] = 0.0
            self.losses[group.row(member)] = values[member]

    @inline
    def result(self, spans: Spans, lanes: Lanes, factors: Factors, term: Vector) -> Vector:
        soft = self._soft(
            spans, lanes, factors.second if self.labels else spread(term, self.smoothing / self.n)
        )
        if self.labels:
            # An ignored row may hold NaN. In any other, the factor is NaN too.
            return fma(maximum(term, 0.0), factors.first, -soft)
        return fma(-soft, factors.third, fma(term, factors.second, -soft)) * factors.first

    @inline
    def amend(self, statistics: Statistics, group: Group, out: Operand) -> None:
        for member in range(group.size if self.labels else 0):
            if not self.skips(group.row(member)):
                at = group.position(member, self.labels[group.row(member)])
                out.element(at)[0] = statistics.sums(_AT_LABEL)[member]


@kernel
def count_labels(start: int, stop: int, labels: Pointer, size: int, classes: int, ignored: int) -> int:
    """How many are not ignored, or less than 0 if one of those is no class."""
    first, count, wrong = start * LABELS_PER_TASK, 0, 0
    for lanes in vectors(labels, min(stop * LABELS_PER_TASK, size) - first):
        label = load_padded(labels + first, lanes, ignored)
        count += count_lanes(label != ignored)
        wrong += count_lanes((label != ignored) & ((label < 0) | (label >= classes)))
    return _BAD_LABEL if wrong else count


@kernel
def weigh_labels(
    start: int, stop: int, total: Pointer, labels: Pointer, weights: Pointer, size: int, ignored: int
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
