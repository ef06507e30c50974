"""Probabilities as `mantissa * 4**exponent`, with a float64 for each part.

They have the range of logarithms, but a sum takes a dozen plain instructions, and no `exp` or `log`. One
scale for a whole frame would be cheaper still, and wrong: with sharp logits or many frames, the states on
the likely paths can be far less than 1e-308 of that frame's largest.

An exponent is a whole number, or -inf for 0. A mantissa is always positive. The base is 4 so that the
exponent of any finite log-probability is finite.
"""

from __future__ import annotations

import math

from ..._compiler.functions import traced
from ..._simd.elementary import exp_nonpositive, flushing_exp, log1p_nonnegative
from ..._simd.vector import Vector, fma, from_bits, maximum, minimum, select, to_bits, to_floats

LOG_BASE = math.log(4)
#: Each frame multiplies a mantissa by at most 9 and at least 1/3, so this many leave it far inside range.
FRAMES_IN_RANGE = 32
_FLOAT64_BIAS = 1023
_FLOAT64_MANTISSA_BITS = 52
_ALL_BUT_SIGN = (1 << 63) - 1
# The bits of a power of two and those of its reciprocal add up to this.
_RECIPROCAL_BITS = (2 * _FLOAT64_BIAS) << _FLOAT64_MANTISSA_BITS
# Adding 1 at this bit multiplies a float64 by 4.
_BASE_BIT = _FLOAT64_MANTISSA_BITS + 1
# Floats of this size are 1 apart, so adding it rounds, and leaves the integer in the low bits.
_ROUNDER = 2.0**52


@traced
def from_log(x: Vector) -> tuple[Vector, Vector]:
    """(mantissa, exponent) of exp(x), for x <= 0."""
    exponent = fma(x, 1 / LOG_BASE, -_ROUNDER) + _ROUNDER
    # The remainder is NaN for -inf, and only rounding error for a huge x.
    remainder = fma(exponent, -LOG_BASE, x)
    return flushing_exp(minimum(maximum(remainder, -1.0), 1.0)), exponent


@traced
def add(a: Vector, a_exponent: Vector, b: Vector, b_exponent: Vector) -> tuple[Vector, Vector, Vector]:
    """(the sum's mantissa, its exponent, the shares of `a` and `b` in it for `split`).

    Only the smaller share is kept, since the other can be had from it accurately. It is negative if `a`'s.
    """
    # At either limit one factor's bits are exactly 0. The NaN between two zeros becomes a limit.
    gap = maximum(minimum(a_exponent - b_exponent, _FLOAT64_BIAS / 2), -_FLOAT64_BIAS / 2)
    ratio_bits = to_bits(fma(gap, 2.0, _ROUNDER + _FLOAT64_BIAS)) << _FLOAT64_MANTISSA_BITS  # of 4**gap
    a = a * minimum(from_bits(ratio_bits), 1.0)
    b = b * minimum(from_bits(_RECIPROCAL_BITS - ratio_bits), 1.0)
    total = a + b
    return total, maximum(a_exponent, b_exponent), select(a < b, -a, b) / total


@traced
def add_logs(
    a: Vector, a_whole: Vector, b: Vector, b_whole: Vector, unit: float
) -> tuple[Vector, Vector, Vector]:
    """`add` for numbers that are held as their logarithms, `whole * unit + fine`."""
    gap = fma(a_whole - b_whole, unit, a - b)
    is_first = gap > 0.0
    # The NaN between two zeros becomes a ratio of 0.
    ratio = exp_nonpositive(maximum(minimum(gap, -gap), -math.inf))
    share = ratio / (1.0 + ratio)
    fine = select(is_first, a, b) + log1p_nonnegative(ratio)
    whole = select(is_first, a_whole, b_whole)
    return fine, whole, select(is_first, share, -share)


@traced
def split(flow: Vector, shares: Vector) -> tuple[Vector, Vector]:
    """The parts of `flow` that came from the first and the second term of a sum."""
    minor = flow * from_bits(to_bits(shares) & _ALL_BUT_SIGN)
    first_is_minor = to_bits(shares) < 0
    major = flow - minor
    return select(first_is_minor, minor, major), select(first_is_minor, major, minor)


@traced
def normalised(mantissa: Vector, exponent: Vector) -> tuple[Vector, Vector]:
    """The same number, with a mantissa from 1/2 to 2."""
    excess = (to_bits(mantissa) >> _BASE_BIT) - (_FLOAT64_BIAS // 2)
    return from_bits(to_bits(mantissa) - (excess << _BASE_BIT)), exponent + to_floats(excess)
