"""`%` and `//` on floats, with the bits of NumPy's."""

from __future__ import annotations

import math

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, select
from .exact import absolute, copysign, floor
from .steps import amended, has_fma, high_and_low


def _less_multiple(dividend: Vector, count: Vector, divisor: Vector) -> Vector:
    """dividend - count * divisor, exactly, where that is at most the divisor in size."""
    if has_fma():
        return fma(-count, divisor, dividend)
    high, low = high_and_low(divisor)
    return dividend - count * high - count * low


def _fmod(a: Vector, b: Vector) -> Vector:
    """C's remainder, which is exact and has the sign of a."""
    dividend, divisor = absolute(a), absolute(b)
    quotient = dividend / divisor
    rest = _less_multiple(dividend, floor(quotient), divisor)
    # A quotient that was rounded up to a whole number counts one too many.
    rest = select(rest < 0.0, rest + divisor, rest)
    most_bits = a.by_precision(23, 52) if has_fma() else a.by_precision(10, 24)
    is_rare = (quotient >= 2.0**most_bits) | (dividend + divisor == math.inf)
    # The C library, lane by lane.
    return amended(copysign(rest, a), is_rare, lambda: a.holding(a.builder.frem(a.code, b.code)))


def _opposes(rest: Vector, b: Vector) -> Vector:
    return (rest != 0.0) & ((rest < 0.0) ^ (b < 0.0))


@traced
@costs(POLYNOMIAL)
def remainder(a: Vector, b: Vector) -> Vector:
    """It has the sign of b."""
    rest = _fmod(a, b)
    return copysign(select(_opposes(rest, b), rest + b, rest), b)


@traced
@costs(POLYNOMIAL)
def floor_divide(a: Vector, b: Vector) -> Vector:
    """The whole number that goes with `remainder`, which floor(a / b) is not always: 1 // 0.1 is 9."""
    rest = _fmod(a, b)
    nearly_whole = (a - rest) / b
    nearly_whole = select(_opposes(rest, b), nearly_whole - 1.0, nearly_whole)
    below = floor(nearly_whole)
    whole = select(nearly_whole - below > 0.5, below + 1.0, below)
    quotient = a / b
    return select(b == 0.0, quotient, copysign(whole, quotient))
