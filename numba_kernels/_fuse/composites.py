"""Operations that are made of primitives, in forms whose derivatives are stable too."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._simd.elementary import LOG2_E
from .graph import PEAK, REST, SUM, TOTAL, Term, where


def mean(x: Term, along: Sequence[int]) -> Term:
    return x.reduce(SUM, along) / x.count(along)


def var(x: Term, along: Sequence[int], ddof: Term) -> Term:
    centred = x - mean(x, along)
    return (centred * centred).reduce(SUM, along) / np.maximum(x.count(along) - ddof, 0.0)


def simple_power(x: Term, exponent: float) -> Term:
    """For a small whole exponent or half of one."""
    if exponent % 1:
        # Unlike a square root, a power of -0 or of -inf is that of +0 or of +inf.
        x = where(x == -math.inf, math.inf, x + 0.0)
        return x.graph.apply("root_cubed", x) if exponent == 1.5 else simple_power(np.sqrt(x), 2 * exponent)
    if exponent < 0:
        return simple_power(1.0 / x, -exponent)
    if exponent == 1:
        return +x
    half = simple_power(x, exponent // 2) if exponent > 3 else x
    return half * half * x if exponent % 2 else half * half


def _exponentials(x: Term, along: Sequence[int], scale: Term, below: str) -> tuple[Term, Term]:
    """(the peak, the terms)"""
    peak = x.reduce(PEAK, along)
    return peak, x.graph.apply(below, x, peak, (scale * LOG2_E).cast(x.dtype))


def _log_total(terms: Term, along: Sequence[int], of_nothing: float) -> Term:
    rest = terms.reduce(REST, along)
    return where(rest < 0.0, of_nothing, terms.graph.apply("log1p_nonnegative", rest))


def softmax(x: Term, along: Sequence[int], scale: Term) -> Term:
    _, terms = _exponentials(x, along, scale, "below_peak")
    return terms * (1.0 / terms.reduce(TOTAL, along))


def log_softmax(x: Term, along: Sequence[int], scale: Term, below: str = "below_peak") -> Term:
    peak, terms = _exponentials(x, along, scale, below)
    # Halves cannot overflow.
    return (0.5 * x - 0.5 * peak) * (scale + scale).cast(x.dtype) - _log_total(terms, along, math.nan)


def scipy_log_softmax(x: Term, along: Sequence[int], scale: Term) -> Term:
    """Beside +inf it is -inf, and not NaN."""
    return log_softmax(x, along, scale, "below_any_peak")


def logsumexp(x: Term, along: Sequence[int], scale: Term) -> Term:
    peak, terms = _exponentials(x, along, scale, "below_any_peak")
    return peak + _log_total(terms, along, -math.inf)


#: With what a masked-out entry gets; None for those that reduce.
SOFTMAX_FAMILY = {
    "softmax": (softmax, 0.0),
    "log_softmax": (log_softmax, -math.inf),
    "scipy_log_softmax": (scipy_log_softmax, -math.inf),
    "logsumexp": (logsumexp, None),
}
