"""The primitives' derivatives that take more than a line.

Each takes the cotangent g of the result, the result y and the operands, and gives one operand's cotangent.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._simd.elementary import LN2
from .graph import CAST, EXPAND, ROW_MAX, ROW_MIN, ROW_SUM, VIEW, Term, walk, where

# The operations that overflow at ordinary arguments, and those that pass such an infinity on.
_OVERFLOWING = {"exp", "exp2", "expm1", "sinh", "cosh", "power"}
_PASSING_ON = {
    *("add", "subtract", "multiply", "negative", "positive", "absolute"),
    *("sqrt", "cbrt", "hypot", "root_cubed", "root_of_sum"),
    *("maximum", "minimum", "fmax", "fmin", "where", "as_float16", "as_bfloat16"),
    *(CAST, EXPAND, ROW_MAX, ROW_MIN, ROW_SUM, VIEW),
}


def applied(name: str, first: Term, *others: Term) -> Term:
    """The primitive of this name, which need not be a ufunc of NumPy."""
    return first.graph.apply(name, first, *others)


def _sources_of_infinity(term: Term) -> Sequence[Term]:
    if term.op == "divide":
        return term.args[:1]
    return term.args if term.op in _PASSING_ON else ()


def times(g: Term, factor: Term) -> Term:
    """g * factor. If the factor is infinite only because an exponential overflowed, a g of 0 stays 0.

    That is what makes `1 / (1 + exp(-x))` flat far out. At a pole, such as that of `sqrt`, the product could
    be anything, and it stays NaN.
    """
    may_overflow = any(source.op in _OVERFLOWING for source in walk([factor], _sources_of_infinity))
    return applied("times_overflowed", g, factor) if may_overflow else g * factor


def unchanged(g: Term, *unused: Term) -> Term:
    return g


def shared_if_tied(g: Term, y: Term, a: Term, b: Term) -> Term:
    return where(a == b, 0.5 * g, g)


def of_copysign(g: Term, y: Term, x: Term, signs: Term) -> Term:
    """As `copysign_grad`."""
    signed = where(x == y, g, -g)
    return where(np.isfinite(x), where(x == 0.0, 0.0, signed), math.nan)


def of_base(g: Term, y: Term, x: Term, p: Term) -> Term:
    lower = x ** (p - 1.0)
    # At 0 an infinite power is a pole.
    return where(p == 0.0, 0.0, where(x == 0.0, g * p * lower, times(g * p, lower)))


def of_exponent(g: Term, y: Term, x: Term, p: Term) -> Term:
    return times(g, y * np.log(where(x == 0.0, 1.0, x)))


def of_root_of_sum(g: Term, y: Term, x: Term) -> Term:
    return where(y == 0.0, 0.0, g * (0.5 / y))


def of_decay(g: Term, y: Term, x: Term, peak: Term, rate: Term) -> Term:
    """Whatever uses these terms is the same for any peak, so that has no derivative."""
    return g * y * (rate * LN2)


def share_of_logaddexp(a: Term, b: Term) -> Term:
    """That of `a`. Equal infinities share too."""
    return applied("expit", where(a == b, 0.0, a - b))


def share_of_hypot(side: Term, length: Term) -> Term:
    """It is 0 at the origin, and ±1 for an infinite side."""
    return where(np.isinf(side), np.sign(side), side / where(length == 0.0, 1.0, length))


def over_squared_length(numerator: Term, a: Term, b: Term) -> Term:
    """numerator / (a**2 + b**2), with no square to overflow or underflow. The numerator is a or b."""
    length = applied("hypot", a, b)
    return share_of_hypot(numerator, length) / length


def one_less_square(x: Term) -> Term:
    """1 - x**2, which is accurate near 1."""
    return (1.0 - x) * (1.0 + x)


def of_erf(g: Term, y: Term, x: Term) -> Term:
    return g * (2 / math.sqrt(math.pi)) * np.exp(-(x * x))


def of_ndtr(g: Term, y: Term, x: Term) -> Term:
    return g * (1 / math.sqrt(2 * math.pi)) * np.exp(-0.5 * x * x)
