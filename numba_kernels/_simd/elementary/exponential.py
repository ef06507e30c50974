"""Exponentials, and the logistic function.

All rest on exp(x) = 2**k * exp(r), with k = round(x / ln 2) and so |r| <= ln(2) / 2. They hold k as
`shifted`, which is k + `exponent_rounder`: its low bits are the exponent of a float.

Where 2**k is below the normal floats, they lift it by a constant, which a last step takes out again.
That step rounds once, so they underflow gradually. What rounds to 0 gets there with no subnormal
operation, which Intel's processors are slow at.
"""

from __future__ import annotations

import math
import sys

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, from_bits, maximum, minimum, select, to_bits
from .exact import signbit
from .steps import (
    LN2,
    LOG2_E,
    MAGNIFIER,
    MAGNIFIER_BITS,
    Fit,
    clamp,
    exponent_bias,
    has_fma,
    ln2_parts,
    mantissa_bits,
    polynomial,
    rounder,
)

# (exp(r) - 1) / r, which leaves exp(0) exact. The relative errors of exp(r) are 9.2e-8 and 3.4e-18.
_EXP_SLOPE = Fit(
    (0.999999707014195, 0.4999914919299761, 0.16667636581717776, 0.041897975353147605, 0.008290306159924377),
    (1.0, 0.5000000000000012, 0.16666666666666216, 0.04166666666651771, 0.008333333333549863,
     0.0013888888946387034, 0.00019841269436556174, 2.4801490597977613e-05, 2.755762681922416e-06,
     2.763104873589583e-07, 2.499142076055108e-08),
)  # fmt: skip
#: With one more term in float32, exp(r) - 1 itself is within 1.4e-8.
EXPM1_SLOPE = Fit((1.0, 0.49999997, 0.16666546, 0.041667435, 0.008366272, 0.0013870696), _EXP_SLOPE.double)


def exponent_rounder(like: Vector, lift: int = 0) -> float:
    """Adding it to x rounds that to k, and leaves the biased exponent of 2**(k + lift) in the low bits."""
    return rounder(like) + exponent_bias(like) + lift


def power_of_two(shifted: Vector) -> Vector:
    """One beyond the normal exponents, it is 0 or infinity."""
    return from_bits(to_bits(shifted) << mantissa_bits(shifted))


def split(x: Vector, *, lift: int = 0, sign: float = 1.0) -> tuple[Vector, Vector]:
    """(sign * r, shifted) for exp(sign * x) * 2**lift. Neither option costs an instruction."""
    shifted = fma(x, sign * LOG2_E, exponent_rounder(x, lift))
    k = shifted - exponent_rounder(x, lift)
    ln2, ln2_low = ln2_parts(x)
    return fma(k, -sign * ln2_low, fma(k, -sign * ln2, x)), shifted


def series(r: Vector, *, unit: float = 1.0, factor: float = 1.0) -> Vector:
    """exp(r * unit) * factor."""
    coefficients = (1.0, *_EXP_SLOPE.coefficients(r))
    return polynomial(r, [factor * coefficient * unit**n for n, coefficient in enumerate(coefficients)])


def _vanishing_exponent(like: Vector) -> int:
    """A k at which exp(r) * 2**k rounds to 0, as it still does at k + 1."""
    return like.by_precision(-152, -1077)


def within_range(x: Vector) -> Vector:
    """x, brought to where k goes from the vanishing exponent to the one that overflows."""
    return clamp(x, _vanishing_exponent(x) * LN2, x.by_precision(89.0, 710.0))


def scaled(fraction: Vector, shifted: Vector, sign: Vector) -> Vector:
    """fraction * 2**k for any k `within_range`, where `shifted` was lifted by the exponent's bias.

    `sign` has the sign of k, unless k is small. The power is cut into two factors that are floats, of which
    the first is 0 at the vanishing exponent.
    """
    small_factor = 2.0 ** (_vanishing_exponent(sign) + exponent_bias(sign))
    second = select(signbit(sign), sign.spread(small_factor), 2.0)
    first = from_bits(to_bits(power_of_two(shifted)) - to_bits(second))
    return fraction * first * second


def _finite_power_of_two(shifted: Vector) -> Vector:
    """Just below overflow 2**k is not a float, but the largest float is within a rounding of it."""
    return minimum(power_of_two(shifted), shifted.by_precision(2.0**128 - 2.0**104, sys.float_info.max))


def _is_below_normal(x: Vector) -> Vector:
    """Whether exp(x) is."""
    return x < x.by_precision(-87.33655, -708.3964185322642)


@traced
@costs(POLYNOMIAL)
def exp(x: Vector) -> Vector:
    """Within 3 ulp."""
    x = within_range(x)
    r, shifted = split(x, lift=exponent_bias(x))
    return scaled(series(r), shifted, x)


@traced
@costs(POLYNOMIAL)
def flushing_exp(x: Vector) -> Vector:
    """`exp` at one instruction less, as results below the smallest normal float are 0."""
    if not has_fma():  # the 3 ulp leave no room for a rounded power
        return exp(select(_is_below_normal(x), -math.inf, x))
    r, shifted = split(minimum(x.by_precision(89.0, 710.0), x))
    return select(_is_below_normal(x), 0.0, series(r) * _finite_power_of_two(shifted))


@traced
@costs(POLYNOMIAL)
def exp_nonpositive(x: Vector) -> Vector:
    """`flushing_exp` for x <= 0 or NaN, at two instructions less again."""
    r, shifted = split(x)
    return select(_is_below_normal(x), 0.0, series(r) * power_of_two(shifted))


def magnified_exp(x: Vector) -> Vector:
    """exp(x) * MAGNIFIER for x <= 0 or NaN. It is 0 only below the smallest subnormal exp(x)."""
    r, shifted = split(x, lift=MAGNIFIER_BITS)
    return select(x < x.by_precision(-110.0, -750.0), 0.0, series(r) * power_of_two(shifted))


@traced
@costs(POLYNOMIAL)
def exp2(x: Vector) -> Vector:
    """2**x, which is exact for a whole x."""
    x = clamp(x, _vanishing_exponent(x), exponent_bias(x) + 1)
    offset = exponent_rounder(x, exponent_bias(x))
    shifted = x + offset
    return scaled(series(x - (shifted - offset), unit=LN2), shifted, x)


@traced
@costs(POLYNOMIAL)
def expm1(x: Vector) -> Vector:
    """exp(x) - 1 = 2**k * (exp(r) - 1) + (2**k - 1), which rounds to -1 below x = -40."""
    r, shifted = split(clamp(x, -40.0, x.by_precision(89.0, 710.0)))
    power = _finite_power_of_two(shifted)
    return fma(power * r, EXPM1_SLOPE(r), -(1.0 - power))  # adding -0 keeps the sign of a zero


@traced
@costs(POLYNOMIAL)
def expit(x: Vector) -> Vector:
    """1 / (1 + exp(-x)), with both sides scaled down so that the power overflows where the result is 0."""
    lift = _vanishing_exponent(x) + exponent_bias(x) + 1
    one = 2.0**lift
    r, shifted = split(clamp(x, _vanishing_exponent(x) * LN2, 40.0), lift=lift, sign=-1.0)
    return one / fma(series(r, unit=-1.0), power_of_two(shifted), one)


@traced
def positive_factor(like: Vector, value: Vector | float) -> Vector:
    """`value` in every lane, but not rounded to 0 or infinity, whose products with those are NaN."""
    not_zero = maximum(like.spread(value), like.by_precision(1e-37, 1e-307))
    return minimum(not_zero, like.by_precision(3e38, 1e308))


@traced
@costs(POLYNOMIAL)
def decay(x: Vector, rate: Vector | float) -> Vector:
    """2**(x * rate) for x <= 0 or NaN and a positive rate: exp(x * scale) at `rate = scale * LOG2_E`.

    It is one instruction less than `exp_nonpositive`. Rounding the rate adds up to |x * scale| / 2 ulp, as
    rounding x did.
    """
    factor = positive_factor(x, rate)
    offset = exponent_rounder(x, MAGNIFIER_BITS)
    shifted = fma(x, factor, offset)
    fraction = series(fma(x, factor, offset - shifted), unit=LN2, factor=1 / MAGNIFIER)
    result = fraction * power_of_two(shifted)
    return select(shifted < offset + (_vanishing_exponent(x) + 2), 0.0, result)
