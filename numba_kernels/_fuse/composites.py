"""Operations that are made of primitives, in forms whose derivatives are stable too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._simd.elementary import LOG2_E
from .graph import REST, ROW_MAX, ROW_MIN, ROW_PEAK, ROW_SUM, TOTAL, Term, where


def total(x: Term, along: Sequence[int]) -> Term:
    return x.reduce(ROW_SUM, along)


def largest(x: Term, along: Sequence[int]) -> Term:
    return x.reduce(ROW_MAX, along)


def smallest(x: Term, along: Sequence[int]) -> Term:
    return x.reduce(ROW_MIN, along)


def mean(x: Term, along: Sequence[int]) -> Term:
    return x.reduce(ROW_SUM, along) / x.count(along)


def var(x: Term, along: Sequence[int], ddof: Term) -> Term:
    centred = x - mean(x, along)
    return (centred * centred).reduce(ROW_SUM, along) / np.maximum(x.count(along) - ddof, 0.0)


def root_of_sum(squares: Term) -> Term:
    """A square root whose gradient at 0 is 0. There the gradient of each square is 0 too."""
    return squares.graph.apply("root_of_sum", squares)


def peak_to_peak(x: Term, along: Sequence[int]) -> Term:
    return largest(x, along) - smallest(x, along)


def any_of(mask: Term, along: Sequence[int]) -> Term:
    return total(mask.cast("float32"), along) > 0.0


def all_of(mask: Term, along: Sequence[int]) -> Term:
    return ~any_of(~mask, along)


def nansum(x: Term, along: Sequence[int]) -> Term:
    return total(where(np.isnan(x), 0.0, x), along)


def _count_of_numbers(x: Term, along: Sequence[int]) -> Term:
    return total((~np.isnan(x)).cast(x.dtype), along)


def nanmean(x: Term, along: Sequence[int]) -> Term:
    return nansum(x, along) / _count_of_numbers(x, along)


def nanmax(x: Term, along: Sequence[int]) -> Term:
    best = largest(where(np.isnan(x), -math.inf, x), along)
    return where(_count_of_numbers(x, along) > 0.0, best, math.nan)


def nanmin(x: Term, along: Sequence[int]) -> Term:
    best = smallest(where(np.isnan(x), math.inf, x), along)
    return where(_count_of_numbers(x, along) > 0.0, best, math.nan)


def first_best(op: str, x: Term, positions: Term, along: Sequence[int]) -> Term:
    """The least position of a NaN, or else of the largest or smallest.

    A float as wide as the positions must hold them exactly, as only floats have a minimum. No float converts
    to an integer, so a sum picks the position out.
    """
    is_best = (x == x.reduce(op, along)) | np.isnan(x)
    as_floats = positions.cast("float32" if positions.dtype == "int32" else "float64")
    first = smallest(where(is_best, as_floats, math.inf), along)
    return total(where(as_floats == first, positions, 0), along)


def simple_power(x: Term, exponent: float) -> Term:
    """For a small whole exponent or half of one."""
    if exponent % 1:
        # Unlike a square root, a power of -0 or of -inf is that of +0 or of +inf.
        x = where(x == -math.inf, math.inf, x + 0.0)
        if exponent == 1.5:
            return x.graph.apply("root_cubed", x)
        return simple_power(np.sqrt(x), 2 * exponent)
    if exponent < 0:
        return simple_power(1.0 / x, -exponent)
    if exponent == 1:
        return +x
    half = simple_power(x, exponent // 2) if exponent > 3 else x
    return half * half * x if exponent % 2 else half * half


def _exponentials(x: Term, along: Sequence[int], scale: Term, below: str) -> tuple[Term, Term]:
    """(the peak, the terms)"""
    peak = x.reduce(ROW_PEAK, along)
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


#: By NumPy's names: those that take nothing but their axes.
PLAIN_REDUCTIONS: dict[str, Callable[[Term, Sequence[int]], Term]] = {
    "sum": total,
    "mean": mean,
    "max": largest,
    "min": smallest,
    "ptp": peak_to_peak,
    "any": any_of,
    "all": all_of,
    "nansum": nansum,
    "nanmean": nanmean,
    "nanmax": nanmax,
    "nanmin": nanmin,
}
#: With what a masked-out entry gets; None for those that reduce.
SOFTMAX_FAMILY = {
    "softmax": (softmax, 0.0),
    "log_softmax": (log_softmax, -math.inf),
    "scipy_log_softmax": (scipy_log_softmax, -math.inf),
    "logsumexp": (logsumexp, None),
}
