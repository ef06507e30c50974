"""The softmax family as one formula.

`a` is x for a forward op and y for a gradient, `b` is the incoming gradient, and `c` is the mask.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.operand import Operand
from ..._core.reduction.formula import Factors, Group, Spans, Statistics
from ..._runtime.kernels import Constant
from ..._simd.elementary import decay, exp, log1p_nonnegative, positive_factor
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load, load_padded, load_whole, store_whole
from ..._simd.pointer import Pointer, one_register, vector_width
from ..._simd.vector import Vector, count_lanes, fma, select

SOFTMAX, LOG_SOFTMAX, SOFTMAX_GRAD, LOG_SOFTMAX_GRAD = range(4)


class Softmax(NamedTuple):
    op: Constant
    is_masked: Constant
    #: The elements in a row, and where LOG_SOFTMAX puts each row's logsumexp, unless that is null.
    n: int
    logsumexps: Pointer
    scale: float
    #: scale * log2(e)
    rate: float

    @inline
    def _kept(self, spans: Spans, lanes: Lanes, values: Vector, otherwise: float) -> Vector:
        return select(load(spans.c, lanes) != 0, values, otherwise) if self.is_masked else values

    @inline
    def has_peak(self) -> bool:
        return self.op <= LOG_SOFTMAX

    @inline
    def sums(self) -> int:
        return 1

    @inline
    def unit(self, which: int) -> float:
        return 1.0 if self.op == LOG_SOFTMAX else 0.0

    @inline
    def reuses_terms(self) -> bool:
        return self.op == SOFTMAX

    @inline
    def skips(self, row: int) -> bool:
        return False

    @inline
    def has_background(self) -> bool:
        return self.is_masked != 0

    @inline
    def background(self) -> float:
        return -math.inf if self.op == LOG_SOFTMAX else 0.0

    @inline
    def reach(self, spans: Spans, rows: int, n: int) -> int:
        """Causal and padding masks drop the ends of rows, which then need not be read."""
        if not self.is_masked:
            return n
        flags = one_register(spans.c)
        width = vector_width(flags)
        for first in range((n - 1) // width * width, 0, -width):
            end = min(first + width, n)
            for row in range(rows):
                for lanes in vectors(flags, end - first):
                    if count_lanes(load(flags + (row * n + first), lanes) != 0):
                        return end
        return min(width, n)

    @inline
    def candidate(self, spans: Spans, lanes: Lanes) -> Vector:
        return self._kept(spans, lanes, load_padded(spans.a, lanes, -math.inf), -math.inf)

    @inline
    def term(self, which: int, spans: Spans, lanes: Lanes, peak: Vector) -> Vector:
        if self.op <= LOG_SOFTMAX:
            return decay(self.candidate(spans, lanes) - peak, self.rate)
        g = load(spans.b, lanes)
        return self._kept(spans, lanes, g * load(spans.a, lanes) if self.op == SOFTMAX_GRAD else g, 0.0)

    @inline
    def finish(self, statistics: Statistics, group: Group, a: Operand, c: Operand) -> None:
        totals = statistics.sums(0)
        for lanes in vectors(totals, group.size):
            total = load_whole(totals, lanes)
            if self.op == SOFTMAX:
                store_whole(totals, lanes, 1.0 / total)
            elif self.op == LOG_SOFTMAX:
                # Only a row of -inf sums to 0, and its log-softmax is NaN.
                store_whole(
                    totals,
                    lanes,
                    select(
                        total < 0.0, math.inf if self.logsumexps else math.nan, 0.0 - log1p_nonnegative(total)
                    ),
                )
            else:
                store_whole(totals, lanes, total * -positive_factor(total, self.scale))
        for member in range(group.size if self.op == LOG_SOFTMAX and self.logsumexps else 0):
            value = statistics.peaks[member] - totals[member]
            if statistics.peaks[member] == math.inf:  # the sum is NaN, whether or not an element is
                value = math.inf
                for element in range(self.n):
                    at = group.position(member, element)
                    if math.isnan(a.element(at)[0]) and (not self.is_masked or c.element(at)[0] != 0):
                        value = math.nan
            self.logsumexps[group.row(member)] = value

    @inline
    def result(self, spans: Spans, lanes: Lanes, factors: Factors, term: Vector) -> Vector:
        scale = positive_factor(term, self.scale)
        if self.op == SOFTMAX:
            value = term * factors.first
        elif self.op == LOG_SOFTMAX:
            # The peak goes first and on its own, so that a common offset cancels exactly.
            value = fma(load(spans.a, lanes) - factors.peak, scale, factors.first)
        elif self.op == SOFTMAX_GRAD:
            value = load(spans.a, lanes) * fma(load(spans.b, lanes), scale, factors.first)
        else:
            value = fma(exp(load(spans.a, lanes)), factors.first, load(spans.b, lanes) * scale)
        return self._kept(spans, lanes, value, self.background())

    @inline
    def amend(self, statistics: Statistics, group: Group, out: Operand) -> None:
        pass
