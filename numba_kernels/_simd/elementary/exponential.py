"""Exponentials, and the functions that are ratios of them.

All rest on exp(x) = 2**k * exp(r), with k = round(x / ln 2) and so |r| <= ln(2) / 2. They hold k as
`shifted`, which is k + `rounder`.
"""

from __future__ import annotations

import math
import sys

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, from_bits, maximum, minimum, select, to_bits
from .steps import LN2, LOG2_E, MAGNIFIER, clamp, has_fma, ln2_parts, mantissa_bits, polynomial, rounder

# (exp(r) - 1) / r, which leaves exp(0) exact. The relative errors of exp(r) are 9.2e-8 and 3.4e-18.
_SINGLE = (0.999999707014195, 0.4999914919299761, 0.16667636581717776, 0.041897975353147605,
           0.008290306159924377)  # fmt: skip
_DOUBLE = (1.0, 0.5000000000000012, 0.16666666666666216, 0.04166666666651771, 0.008333333333549863,
           0.0013888888946387034, 0.00019841269436556174, 2.4801490597977613e-05, 2.755762681922416e-06,
           2.763104873589583e-07, 2.499142076055108e-08)  # fmt: skip
# With one more term, exp(r) - 1 itself is within 1.4e-8.
_SINGLE_NEAR_ZERO = (1.0, 0.49999997, 0.16666546, 0.041667435, 0.008366272, 0.0013870696)
# tanh(r) / r in r**2, for |r| <= ln(2) / 4, within 5.5e-8 and 4.1e-18.
_TANH_SINGLE = (1.0, -0.3333127, 0.13110404)
_TANH_DOUBLE = (1.0, -0.33333333333332477, 0.13333333332779132, -0.05396825277402863, 0.02186937012037979,
                -0.00885728889731034, 0.0034445926284247244)  # fmt: skip


def split(x: Vector, sign: float = 1.0) -> tuple[Vector, Vector]:
    """(sign * r, shifted) for exp(sign * x). A sign of -1 costs no instruction this way."""
    shifted = fma(x, sign * LOG2_E, rounder(x))
    k, (high, low) = shifted - rounder(x), ln2_parts(x)
    return fma(k, -sign * low, fma(k, -sign * high, x)), shifted


def within_range(x: Vector) -> Vector:
    """x, brought to where k is at most one beyond the normal exponents: there 2**k is 0 or infinity."""
    return clamp(x, *x.by_precision((-88.0, 89.0), (-709.0, 710.0)))


def _series(r: Vector, unit: float = 1.0) -> Vector:
    """exp(r * unit)."""
    return polynomial(r, [c * unit**n for n, c in enumerate((1.0, *r.by_precision(_SINGLE, _DOUBLE)))])


def secant_slope(r: Vector) -> Vector:
    """(exp(r) - 1) / r."""
    return polynomial(r, r.by_precision(_SINGLE_NEAR_ZERO, _DOUBLE))


def _power_of_two(shifted: Vector) -> Vector:
    return from_bits(to_bits(shifted) << mantissa_bits(shifted))


def _finite_power_of_two(shifted: Vector) -> Vector:
    """Just below overflow 2**k is not a float, but the largest float is within a rounding of it."""
    return minimum(_power_of_two(shifted), shifted.by_precision(2.0**128 - 2.0**104, sys.float_info.max))


def scaled(fraction: Vector, shifted: Vector) -> Vector:
    """fraction * 2**k, as 2**(k - 1) twice at the top, so that even a fraction of exactly 1 overflows."""
    capped = minimum(shifted, rounder(shifted) + shifted.by_precision(127, 1023))
    result = fraction * _power_of_two(capped)
    return fma(result, shifted - capped, result)


def _underflows(x: Vector) -> Vector:
    return x < x.by_precision(-87.33655, -708.3964185322642)


@traced
@costs(POLYNOMIAL)
def exp_nonpositive(x: Vector) -> Vector:
    """exp(x) for x <= 0 or NaN, within 3 ulp. Results below the smallest normal float are 0."""
    r, shifted = split(x)
    return select(_underflows(x), 0.0, _series(r) * _power_of_two(shifted))


@traced
@costs(POLYNOMIAL)
def exp(x: Vector) -> Vector:
    """`exp_nonpositive` for any x, at two more instructions (four without FMA)."""
    r, shifted = split(minimum(x.by_precision(89.0, 710.0), x))
    # Without FMA, the 3 ulp leave no room for a rounded power.
    result = _series(r) * _finite_power_of_two(shifted) if has_fma() else scaled(_series(r), shifted)
    return select(_underflows(x), 0.0, result)


def magnified_exp(x: Vector) -> Vector:
    """exp(x) * MAGNIFIER for x <= 0 or NaN. It is 0 only below the smallest subnormal exp(x)."""
    r, shifted = split(x)
    result = _series(r) * _power_of_two(shifted + math.log2(MAGNIFIER))
    return select(x < x.by_precision(-110.0, -750.0), 0.0, result)


@traced
@costs(POLYNOMIAL)
def exp2(x: Vector) -> Vector:
    """2**x, which is exact for a whole x."""
    x = clamp(x, *x.by_precision((-127.0, 128.0), (-1023.0, 1024.0)))
    shifted = x + rounder(x)
    return scaled(_series(x - (shifted - rounder(x)), LN2), shifted)


@traced
@costs(POLYNOMIAL)
def expm1(x: Vector) -> Vector:
    """exp(x) - 1 = 2**k * (exp(r) - 1) + (2**k - 1), which rounds to -1 below x = -40."""
    r, shifted = split(clamp(x, -40.0, x.by_precision(89.0, 710.0)))
    power = _finite_power_of_two(shifted)
    return fma(power * r, secant_slope(r), -(1.0 - power))  # adding -0 keeps the sign of a zero


@traced
@costs(POLYNOMIAL)
def expit(x: Vector) -> Vector:
    """1 / (1 + exp(-x)). Where 2**k is infinite, the true result is subnormal."""
    r, shifted = split(clamp(x, x.by_precision(-89.0, -710.0), 40.0), -1.0)
    return 1.0 / fma(_series(r, -1.0), _power_of_two(shifted), 1.0)


@traced
@costs(POLYNOMIAL)
def tanh(x: Vector) -> Vector:
    """tanh(x) within 3 ulp. It is odd to the bit, and never beyond 1."""
    x = clamp(x, -20.0, 20.0)  # from there on it rounds to 1
    # x = k * ln(2) / 2 + r. One part of ln 2 is enough, since tanh is flat where k is large.
    shifted = fma(x, 2 * LOG2_E, rounder(x))
    r = fma(shifted - rounder(x), -LN2 / 2, x)
    t = r * polynomial(r * r, x.by_precision(_TANH_SINGLE, _TANH_DOUBLE))
    # The addition formula, with tanh(k * ln(2) / 2) = (2**k - 1) / (2**k + 1). For -k both scale exactly.
    power = _power_of_two(shifted)
    less, more = -(1.0 - power), power + 1.0
    return fma(more, t, less) / fma(less, t, more)


@traced
def positive_factor(like: Vector, value: Vector | float) -> Vector:
    """`value` in every lane, but not rounded to 0 or infinity, whose products with those are NaN."""
    return minimum(
        maximum(like.spread(value), like.by_precision(1e-37, 1e-307)), like.by_precision(3e38, 1e308)
    )


@traced
@costs(POLYNOMIAL)
def decay(x: Vector, rate: Vector | float) -> Vector:
    """2**(x * rate) for x <= 0 or NaN and a positive rate: exp(x * scale) at `rate = scale * LOG2_E`.

    It is one instruction less than `exp_nonpositive`. Rounding the rate adds up to |x * scale| / 2 ulp, as
    rounding x did. Results below 2**-126.5 (float64: 2**-1022.5) are 0.
    """
    factor = positive_factor(x, rate)
    shifted = fma(x, factor, rounder(x))
    result = _series(fma(x, factor, rounder(x) - shifted), LN2) * _power_of_two(shifted)
    return select(shifted < rounder(x) - x.by_precision(126, 1022), 0.0, result)
