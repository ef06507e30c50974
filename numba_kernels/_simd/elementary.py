"""Vector `exp`, `log1p` and `tanh` for float32 and float64, which neither Numba nor LLVM provides."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._compiler.functions import traced
from .vector import Vector, fma, from_bits, maximum, minimum, select, to_bits

LOG2_E = math.log2(math.e)
_LN2 = math.log(2)
# Remez fits of exp(r) for |r| <= ln(2) / 2, from the linear term up. The constant term is held at 1, so
# that exp(0) is exact. Their relative errors are 9.2e-8 and 3.4e-18.
_SINGLE = (0.999999707014195, 0.4999914919299761, 0.16667636581717776, 0.041897975353147605,
           0.008290306159924377)  # fmt: skip
_DOUBLE = (1.0, 0.5000000000000012, 0.16666666666666216, 0.04166666666651771, 0.008333333333549863,
           0.0013888888946387034, 0.00019841269436556174, 2.4801490597977613e-05, 2.755762681922416e-06,
           2.763104873589583e-07, 2.499142076055108e-08)  # fmt: skip


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Horner's rule, for coefficients from the constant term up."""
    result = x.spread(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


def _rounder(x: Vector) -> float:
    """Floats near this are 1 apart, so adding it leaves round(x) as a biased exponent in the low bits."""
    return x.by_precision(1.5 * 2.0**23 + 127, 1.5 * 2.0**52 + 1023)


def _power_of_two(exponent: Vector) -> Vector:
    return from_bits(exponent << exponent.by_precision(23, 52))


def _split(x: Vector) -> tuple[Vector, Vector]:
    """(r, the biased k) for exp(x) = 2**k * exp(r), with k = round(x / ln 2)."""
    shifted = fma(x, LOG2_E, _rounder(x))
    k = shifted - _rounder(x)
    # ln 2 in two parts, the first so short that its product with k is exact even without FMA.
    r = fma(k, x.by_precision(-0.693115234375, -0.6931471805582987), x)
    return fma(k, x.by_precision(-3.1946184945309415e-05, -1.6465949582897082e-12), r), to_bits(shifted)


def _reduce(x: Vector) -> tuple[Vector, Vector]:
    """`_split`, with exp(r) for r."""
    r, exponent = _split(x)
    return _polynomial(r, (1.0, *x.by_precision(_SINGLE, _DOUBLE))), exponent


def _underflows(x: Vector) -> Vector:
    return x < x.by_precision(-87.33655, -708.3964185322642)


@traced
def exp_nonpositive(x: Vector) -> Vector:
    """exp(x) for x <= 0 or NaN, within 3 ulp. Results below the smallest normal float are 0."""
    fraction, exponent = _reduce(x)
    return select(_underflows(x), 0.0, fraction * _power_of_two(exponent))


@traced
def exp(x: Vector) -> Vector:
    """`exp_nonpositive` for any x, at four more instructions."""
    fraction, exponent = _reduce(x)
    # Just below overflow 2**k is not a float, but 2**(k - 1) is.
    power = _power_of_two(select(x > 0.0, exponent - 1, exponent))
    result = select(x > 0.0, fraction + fraction, fraction) * power
    return select(_underflows(x), 0.0, select(x > x.by_precision(89.0, 710.0), math.inf, result))


@traced
def positive_factor(like: Vector, value: float) -> Vector:
    """`value` in every lane, but not rounded to 0 or infinity, whose products with those are NaN."""
    return minimum(
        maximum(like.spread(value), like.by_precision(1e-37, 1e-307)), like.by_precision(3e38, 1e308)
    )


@traced
def decay(x: Vector, rate: float) -> Vector:
    """2**(x * rate) for x <= 0 or NaN and a positive rate: exp(x * scale) at `rate = scale * LOG2_E`.

    It is one instruction less than `exp_nonpositive`. Rounding the rate adds up to |x * scale| / 2 ulp, as
    rounding x did. Results below 2**-126.5 (float64: 2**-1022.5) are 0.
    """
    factor = positive_factor(x, rate)
    shifted = fma(x, factor, _rounder(x))
    series = [c * _LN2**power for power, c in enumerate((1.0, *x.by_precision(_SINGLE, _DOUBLE)))]
    result = _polynomial(fma(x, factor, _rounder(x) - shifted), series) * _power_of_two(to_bits(shifted))
    return select(shifted < _rounder(x) - x.by_precision(126, 1022), 0.0, result)


@traced
def log1p(x: Vector) -> Vector:
    """log(1 + x) for x >= 0, within 3 ulp. A negative x gives NaN."""
    mantissa_bits, bits = x.by_precision(23, 52), to_bits(1.0 + x)
    # 1 + x = 2**k * m with m in [sqrt(1/2), sqrt(2)): measured from sqrt(1/2), the exponent field is k.
    k = (bits - x.by_precision(0x3F3504F3, 0x3FE6A09E667F3BCD)) >> mantissa_bits
    excess = select(k == 0, x, from_bits(bits - (k << mantissa_bits)) - 1.0)
    # log(m) = 2 * atanh(s) = 2s * (1 + s**2 / 3 + s**4 / 5 + ...), and s**2 < 0.03.
    s = excess / (excess + 2.0)
    series = _polynomial(s * s, [2 / odd for odd in range(1, x.by_precision(11, 21), 2)])
    # k as a float, by the inverse of the trick in `_rounder`.
    k_float = from_bits(k + to_bits(x.spread(_rounder(x)))) - _rounder(x)
    return select(x >= 0.0, select(x == math.inf, x, fma(k_float, _LN2, series * s)), math.nan)


@traced
def tanh(x: Vector) -> Vector:
    """tanh(x) within 3 ulp. It is odd to the bit, and never beyond 1."""
    sign = to_bits(x) & x.by_precision(-(1 << 31), -(1 << 63))
    # tanh|x| = -m / (m + 2) with m = exp(-2|x|) - 1, which rounds to -1 from |x| = 20 on.
    r, exponent = _split(maximum(-40.0, from_bits(to_bits(x) ^ sign) * -2.0))
    # Taylor's series: unlike the fits above, it keeps exp(r) - 1 accurate near 0.
    series = _polynomial(r, [1 / math.factorial(n) for n in range(2, x.by_precision(8, 14))])
    power = _power_of_two(exponent)
    m = fma(power, fma(r * r, series, r), power - 1.0)
    return from_bits(to_bits((0.0 - m) / (m + 2.0)) | sign)
