"""Sine and cosine. Both are (-1)**j * sin(r), with r = x - k * pi and |r| <= pi / 2."""

from __future__ import annotations

import math
from fractions import Fraction

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, from_bits, to_bits
from .exact import absolute
from .steps import amended, clamp, has_fma, llvm_function, mantissa_bits, polynomial

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
# sin(r) / r in r**2, within 6.7e-9 and 3e-19.
_SINGLE = (1.0, -0.1666666, 0.0083330665, -0.00019809439, 2.6051334e-06)
_DOUBLE = (1.0, -0.16666666666666666, 0.008333333333333207, -0.0001984126984121251, 2.7557319211582683e-06,
           -2.505210690637397e-08, 1.60589411368567e-10, -7.643023768912442e-13,
           2.7214746090636915e-15)  # fmt: skip


def _reduction(like: Vector) -> tuple[float, list[float]]:
    """(The largest |x| to reduce here, pi as a sum of positive floats that is long enough for it).

    Near a zero r is all cancellation, so no product with k but the last may be rounded. Without FMA that
    takes parts which leave room for the bits of 2k.
    """
    full = mantissa_bits(like) + 1
    reach = like.by_precision(17, 30) if has_fma() else like.by_precision(12, 20)
    parts, rest = [], _PI
    for bits in [full] * 3 if has_fma() else [full - reach] * 3 + [full]:
        unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
        parts.append(float(rest - rest % unit))
        rest %= unit
    return 2.0**reach, parts


def _wave(x: Vector, name: str) -> Vector:
    """For the sine k = j = round(x / pi). For the cosine j = round(x / pi + 1/2), and k = j - 1/2."""
    even = 1.5 * 2.0 ** mantissa_bits(x)  # adding it rounds, and leaves j's parity in the lowest bit
    shifted = fma(x, 1 / math.pi, even) if name == "sin" else fma(x, 1 / math.pi, 0.5) + even
    k = shifted - even if name == "sin" else shifted - even - 0.5
    r, (limit, parts) = x, _reduction(x)
    for part in parts:
        r = fma(k, -part, r)
    r = from_bits(to_bits(r) ^ to_bits(shifted) << x.by_precision(31, 63))
    usual = clamp(r * polynomial(r * r, x.by_precision(_SINGLE, _DOUBLE)), -1.0, 1.0)
    return amended(usual, absolute(x) > limit, lambda: llvm_function(name, x))  # the C library, lane by lane


@traced
@costs(POLYNOMIAL)
def sin(x: Vector) -> Vector:
    """It is never beyond 1."""
    return _wave(x, "sin")


@traced
@costs(POLYNOMIAL)
def cos(x: Vector) -> Vector:
    """It is never beyond 1, and cos(0) is 1."""
    return _wave(x, "cos")
