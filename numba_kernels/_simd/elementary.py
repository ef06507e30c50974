"""Vector `exp` and `log` for float32 and float64, which neither Numba nor LLVM provides."""

from __future__ import annotations

import math

from .._runtime.jit import inline
from .vector import Vector, by_precision, fma, from_bits, select, to_bits

_LOG2_E = math.log2(math.e)
_LN2 = math.log(2)


@inline
def _reduce(x: Vector) -> tuple[Vector, Vector]:
    """Split exp(x) into `2**k * exp(r)`, with k = round(x / ln 2) and |r| <= ln(2) / 2.

    Returns `exp(r)`, and integers whose low bits are the biased exponent of `2**k`.
    """
    # Floats near 1.5 * 2**mantissa_bits are 1 apart, so adding that rounds, into the low bits.
    rounder = by_precision(x, 1.5 * 2.0**23 + 127, 1.5 * 2.0**52 + 1023)
    shifted = fma(x, _LOG2_E, rounder)
    k = shifted - rounder
    # ln 2 in two parts, the first so short that its product with k is exact even without FMA.
    r = fma(k, by_precision(x, -0.693115234375, -0.6931471805582987), x)
    r = fma(k, by_precision(x, -3.1946184945309415e-05, -1.6465949582897082e-12), r)
    # Remez fits of exp(r) with the constant term held at 1, so that exp(0) is exact. Their relative
    # errors are 9.2e-8 (degree 5) and 3.4e-18 (degree 11).
    if by_precision(x, True, False):
        p = fma(r, 0.008290306159924377, 0.041897975353147605)
        p = fma(fma(fma(p, r, 0.16667636581717776), r, 0.4999914919299761), r, 0.999999707014195)
    else:
        p = fma(fma(r, 2.499142076055108e-08, 2.763104873589583e-07), r, 2.755762681922416e-06)
        p = fma(fma(p, r, 2.4801490597977613e-05), r, 0.00019841269436556174)
        p = fma(fma(p, r, 0.0013888888946387034), r, 0.008333333333549863)
        p = fma(fma(p, r, 0.04166666666651771), r, 0.16666666666666216)
        p = fma(fma(p, r, 0.5000000000000012), r, 1.0)
    return fma(p, r, 1.0), to_bits(shifted)


@inline
def exp_nonpositive(x: Vector) -> Vector:
    """exp(x) for x <= 0 or NaN, within 3 ulp. Results below the smallest normal float are 0."""
    fraction, exponent = _reduce(x)
    power = from_bits(exponent << by_precision(x, 23, 52))
    return select(x < by_precision(x, -87.33655, -708.3964185322642), 0.0, fraction * power)


@inline
def exp(x: Vector) -> Vector:
    """`exp_nonpositive` for any x, at four more instructions."""
    fraction, exponent = _reduce(x)
    # Just below overflow 2**k is not a float, but 2**(k - 1) is.
    positive = x > 0.0
    power = from_bits(select(positive, exponent - 1, exponent) << by_precision(x, 23, 52))
    result = select(positive, fraction + fraction, fraction) * power
    result = select(x > by_precision(x, 89.0, 710.0), math.inf, result)
    return select(x < by_precision(x, -87.33655, -708.3964185322642), 0.0, result)


@inline
def log(x: Vector) -> Vector:
    """log(x) for positive, normal, finite x, within 3 ulp. Zero, negatives and NaN give NaN."""
    mantissa_bits = by_precision(x, 23, 52)
    # x = 2**k * m with m in [sqrt(1/2), sqrt(2)): measured from sqrt(1/2), the exponent field is k.
    k = (to_bits(x) - by_precision(x, 0x3F3504F3, 0x3FE6A09E667F3BCD)) >> mantissa_bits
    m = from_bits(to_bits(x) - (k << mantissa_bits))
    # log(m) = 2 * atanh(s) = 2s * (1 + s**2 / 3 + s**4 / 5 + ...), and s**2 < 0.03.
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    if by_precision(x, True, False):
        p = fma(z, 2 / 9, 2 / 7)
    else:
        p = fma(fma(fma(z, 2 / 19, 2 / 17), z, 2 / 15), z, 2 / 13)
        p = fma(fma(fma(p, z, 2 / 11), z, 2 / 9), z, 2 / 7)
    p = fma(fma(fma(p, z, 2 / 5), z, 2 / 3), z, 2.0)
    # k as a float, by the inverse of the rounding trick in `_reduce`.
    k_shifted = from_bits(k + by_precision(x, 0x4B400000, 0x4338000000000000))
    k_float = k_shifted - by_precision(x, 1.5 * 2.0**23, 1.5 * 2.0**52)
    return select(x > 0.0, fma(k_float, _LN2, p * s), math.nan)
