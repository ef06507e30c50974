"""The hyperbolic functions, by the addition formulas for x = k * ln 2 + r, and their inverses."""

from __future__ import annotations

import math

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, from_bits, minimum, select, to_bits
from .exact import absolute, copysign, sqrt
from .exponential import EXPM1_SLOPE, exponent_rounder, power_of_two, split
from .logarithm import log1p_of_moderate, log_of_any
from .steps import LN2, LOG2_E, Fit, amended, clamp

# (sinh(r) - r) / r**3 in r**2, for |r| <= ln(2) / 2. The sinh is within 1.3e-8 and 2.6e-19.
_SINH = Fit(
    (0.16666543, 0.008366603),
    (0.16666666666666677, 0.0083333333333216, 0.00019841269886211748, 2.7557244116969915e-06,
     2.5109071191468727e-08),
)  # fmt: skip
# (cosh(r) - 1) / r**2 likewise. The cosh is within 4.7e-11 and 3.4e-18.
_COSH = Fit(
    (0.5, 0.041666266, 0.0013946261),
    (0.5000000000000013, 0.041666666666514085, 0.0013888888947328195, 2.480148964062537e-05,
     2.763138321229407e-07),
)  # fmt: skip
# tanh(r) / r in r**2, for |r| <= ln(2) / 4, within 5.5e-8 and 4.1e-18.
_TANH_RATIO = Fit(
    (1.0, -0.3333127, 0.13110404),
    (1.0, -0.33333333333332477, 0.13333333332779132, -0.05396825277402863, 0.02186937012037979,
     -0.00885728889731034, 0.0034445926284247244),
)  # fmt: skip
# Up to here a square does not overflow. From here on, 1 is nothing beside it.
_LARGE = 2.0**60


def _half_exp(size: Vector) -> Vector:
    """exp(size) / 2 for a large size. That is finite a little further than exp is."""
    r, shifted = split(minimum(size.by_precision(89.6, 710.7), size), lift=-2)
    return fma(r, EXPM1_SLOPE(r), 1.0) * power_of_two(shifted) * 2.0


def _sinh_or_cosh(size: Vector, sign: float) -> Vector:
    """(exp(size) + sign * exp(-size)) / 2"""
    r, shifted = split(size, lift=-1)
    rising = power_of_two(shifted)
    # 2**(-k - 1) is 1/4 over 2**(k - 1), and the bits of a power of two are linear in its exponent.
    half = to_bits(size.spread(0.5))
    falling = from_bits(half + half - to_bits(rising))
    value = fma(falling, sign, rising)
    slope = fma(falling, -sign, rising)
    square = r * r
    sinh_r = fma(r * square, _SINH(square), r)
    usual = value + fma(slope, sinh_r, value * (square * _COSH(square)))
    return amended(usual, size > size.by_precision(86.0, 707.0), lambda: _half_exp(size))


@traced
@costs(POLYNOMIAL)
def sinh(x: Vector) -> Vector:
    """Within 4 ulp."""
    return copysign(_sinh_or_cosh(absolute(x), -1.0), x)


@traced
@costs(POLYNOMIAL)
def cosh(x: Vector) -> Vector:
    """Within 2 ulp."""
    return _sinh_or_cosh(absolute(x), 1.0)


@traced
@costs(POLYNOMIAL)
def tanh(x: Vector) -> Vector:
    """tanh(x) within 3 ulp. It is odd to the bit, and never beyond 1."""
    x = clamp(x, -20.0, 20.0)  # from there on it rounds to 1
    # x = k * ln(2) / 2 + r. One part of ln 2 is enough, since tanh is flat where k is large.
    shifted = fma(x, 2 * LOG2_E, exponent_rounder(x))
    r = fma(shifted - exponent_rounder(x), -LN2 / 2, x)
    t = r * _TANH_RATIO(r * r)
    # The addition formula, with tanh(k * ln(2) / 2) = (2**k - 1) / (2**k + 1). For -k both scale exactly.
    power = power_of_two(shifted)
    less = -(1.0 - power)
    more = power + 1.0
    return fma(more, t, less) / fma(less, t, more)


def _log1p_or_doubled(excess: Vector, x: Vector) -> Vector:
    """log(1 + excess), where for a large x that sum is 2x. A NaN excess gives NaN."""
    return amended(log1p_of_moderate(excess), x > _LARGE, lambda: log_of_any(x) + LN2)


@traced
@costs(POLYNOMIAL)
def arcsinh(x: Vector) -> Vector:
    """log(x + sqrt(x**2 + 1)) within 4 ulp."""
    size = absolute(x)
    excess = fma(size, size / (1.0 + sqrt(fma(size, size, 1.0))), size)
    return copysign(_log1p_or_doubled(excess, size), x)


@traced
@costs(POLYNOMIAL)
def arccosh(x: Vector) -> Vector:
    """log(x + sqrt(x**2 - 1)) within 4 ulp."""
    above_one = x - 1.0
    # With |x|, the root is of a negative number for every x below 1.
    return _log1p_or_doubled(above_one + sqrt(fma(above_one, absolute(x), above_one)), x)


@traced
@costs(POLYNOMIAL)
def arctanh(x: Vector) -> Vector:
    """log((1 + x) / (1 - x)) / 2 within 4 ulp."""
    size = absolute(x)
    twice = size + size
    inside = 0.5 * log1p_of_moderate(fma(twice, size / (1.0 - size), twice))
    outside = select(size == 1.0, x.spread(math.inf), math.nan)
    return copysign(select(size < 1.0, inside, outside), x)
