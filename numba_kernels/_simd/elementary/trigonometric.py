"""Sine, cosine and tangent, from r = x - k * pi. Here k is whole, or half of a whole number."""

from __future__ import annotations

import math
from fractions import Fraction

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, from_bits, select, to_bits
from .exact import absolute
from .steps import Fit, amended, clamp, has_fma, llvm_function, mantissa_bits, rounder

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
# sin(r) / r in r**2, for |r| <= pi / 2, within 6.7e-9 and 3e-19.
_SINE_RATIO = Fit(
    (1.0, -0.1666666, 0.0083330665, -0.00019809439, 2.6051334e-06),
    (1.0, -0.16666666666666666, 0.008333333333333207, -0.0001984126984121251, 2.7557319211582683e-06,
     -2.505210690637397e-08, 1.60589411368567e-10, -7.643023768912442e-13, 2.7214746090636915e-15),
)  # fmt: skip
# r / tan(r) in r**2, for |r| <= 0.8, within 7e-9 and 8.7e-18.
_TANGENT_RATIO = Fit(
    (1.0, -0.33333302, -0.02222695, -0.0020949922, -0.00024938877),
    (1.0, -0.333333333333335, -0.02222222222212005, -0.0021164021185578036, -0.00021164018931833588,
     -2.1377929875532716e-05, -2.163942866175272e-06, -2.202578802047124e-07, -2.0927599291958147e-08,
     -3.1400946114299113e-09),
)  # fmt: skip


def _argument_bits(like: Vector) -> int:
    """An |x| beyond 2 to this power goes to the C library, lane by lane."""
    return like.by_precision(17, 30) if has_fma() else like.by_precision(12, 20)


def _is_huge(x: Vector) -> Vector:
    return absolute(x) > 2.0 ** _argument_bits(x)


def _pi_parts(like: Vector) -> list[float]:
    """Pi as a sum of positive floats.

    Near a zero r is all cancellation, so no product with k but the last may be rounded. Without FMA that
    takes parts which leave room for the bits of 2k.
    """
    full = mantissa_bits(like) + 1
    short = full - _argument_bits(like)
    parts = []
    rest = _PI
    for bits in [full, full, full] if has_fma() else [short, short, short, full]:
        unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
        parts.append(float(rest - rest % unit))
        rest %= unit
    return parts


def _reduced(x: Vector, k: Vector) -> Vector:
    for part in _pi_parts(x):
        x = fma(k, -part, x)
    return x


def _parity_as_sign(shifted: Vector) -> Vector:
    return to_bits(shifted) << shifted.by_precision(31, 63)


def near_sine(r: Vector) -> Vector:
    """sin(r) for |r| <= pi / 2."""
    return r * _SINE_RATIO(r * r)


def _signed_sine(r: Vector, shifted: Vector) -> Vector:
    """(-1)**j * sin(r), where `shifted` is j + `rounder`."""
    return clamp(near_sine(from_bits(to_bits(r) ^ _parity_as_sign(shifted))), -1.0, 1.0)


@traced
@costs(POLYNOMIAL)
def sin(x: Vector) -> Vector:
    """It is never beyond 1."""
    shifted = fma(x, 1 / math.pi, rounder(x))
    usual = _signed_sine(_reduced(x, shifted - rounder(x)), shifted)
    return amended(usual, _is_huge(x), lambda: llvm_function("sin", x))


@traced
@costs(POLYNOMIAL)
def cos(x: Vector) -> Vector:
    """It is never beyond 1, and cos(0) is 1."""
    shifted = fma(x, 1 / math.pi, 0.5) + rounder(x)
    usual = _signed_sine(_reduced(x, shifted - rounder(x) - 0.5), shifted)
    return amended(usual, _is_huge(x), lambda: llvm_function("cos", x))


@traced
@costs(POLYNOMIAL)
def tan(x: Vector) -> Vector:
    """Within 4 ulp. It is tan(r) for a whole k, and otherwise -1 / tan(r)."""
    to_halves = rounder(x) / 2
    shifted = fma(x, 1 / math.pi, to_halves)
    r = _reduced(x, shifted - to_halves)
    ratio = _TANGENT_RATIO(r * r)
    is_half = _parity_as_sign(shifted) < 0
    usual = select(is_half, -ratio, r) / select(is_half, r, ratio)
    return amended(usual, _is_huge(x), lambda: llvm_function("sin", x) / llvm_function("cos", x))
