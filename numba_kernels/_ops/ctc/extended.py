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
from ..._simd.elementary import exp, exp_nonpositive, log1p_nonnegative
from ..._simd.vector import Vector, fma, from_bits, maximum, minimum, select, to_bits, to_floats

LOG_BASE = math.log(4)
#: Each frame multiplies a mantissa by at most 9 and at least 1/3, so this many leave it far inside range.
FRAMES_IN_RANGE = 32
_BIAS, _MANTISSA_BITS = 1023, 52
# Floats of this size are 1 apart, so adding it rounds, and leaves the integer in the low bits.
_ROUNDER = 2.0**52


@traced
def from_log(x: Vector) -> tuple[Vector, Vector]:
    """(mantissa, exponent) of exp(x), for x <= 0."""
    exponent = fma(x, 1 / LOG_BASE, -_ROUNDER) + _ROUNDER
    # The remainder is NaN for -inf, and only rounding error for a huge x.
    return exp(minimum(maximum(fma(exponent, -LOG_BASE, x), -1.0), 1.0)), exponent


@traced
def add(a: Vector, a_exponent: Vector, b: Vector, b_exponent: Vector) -> tuple[Vector, Vector, Vector]:
    """(the sum's mantissa, its exponent, the shares of `a` and `b` in it for `split`).

    Only the smaller share is kept, since the other can be had from it accurately. It is negative if `a`'s.
    """
    # At either limit one factor's bits are exactly 0. The NaN between two zeros becomes a limit.
    gap = maximum(minimum(a_exponent - b_exponent, _BIAS / 2), -_BIAS / 2)
    ratio = to_bits(fma(gap, 2.0, _ROUNDER + _BIAS)) << _MANTISSA_BITS
    a = a * minimum(from_bits(ratio), 1.0)
    b = b * minimum(from_bits((2 * _BIAS << _MANTISSA_BITS) - ratio), 1.0)
    total = a + b
    return total, maximum(a_exponent, b_exponent), select(a < b, -a, b) / total


@traced
def add_logs(
    a: Vector, a_whole: Vector, b: Vector, b_whole: Vector, unit: float
) -> tuple[Vector, Vector, Vector]:
    """`add` for numbers that are held as their logarithms, `whole * unit + fine`."""
    gap = fma(a_whole - b_whole, unit, a - b)
    # The NaN between two zeros becomes a ratio of 0.
    is_first, ratio = gap > 0.0, exp_nonpositive(maximum(minimum(gap, -gap), -math.inf))
    share = ratio / (1.0 + ratio)
    return (
        select(is_first, a, b) + log1p_nonnegative(ratio),
        select(is_first, a_whole, b_whole),
        select(is_first, share, -share),
    )


@traced
def split(flow: Vector, shares: Vector) -> tuple[Vector, Vector]:
    """The parts of `flow` that came from the first and the second term of a sum."""
    minor = flow * from_bits(to_bits(shares) & (1 << 63) - 1)
    is_first, major = to_bits(shares) < 0, flow - minor
    return select(is_first, minor, major), select(is_first, major, minor)


@traced
def normalised(mantissa: Vector, exponent: Vector) -> tuple[Vector, Vector]:
    """The same number, with a mantissa from 1/2 to 2."""
    excess = (to_bits(mantissa) >> _MANTISSA_BITS + 1) - _BIAS // 2
    return from_bits(to_bits(mantissa) - (excess << _MANTISSA_BITS + 1)), exponent + to_floats(excess)
