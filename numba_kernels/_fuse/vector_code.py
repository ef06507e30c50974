"""The vector code of the primitives that are neither operators nor elementary functions."""

from __future__ import annotations

import math

from numba import types

from .._simd import elementary, halves
from .._simd.costs import ROOT, costs
from .._simd.elementary import absolute
from .._simd.vector import Vector, from_bits, select, to_bits


def same(x: Vector) -> Vector:
    return x


def magnitude(x: Vector) -> Vector:
    return absolute(x) if x.is_float else select(x < 0, -x, x)


def sign(x: Vector) -> Vector:
    zero_or_nan = select(x == 0, 0, x)
    return select(x > 0, x.spread(1), select(x < 0, x.spread(-1), zero_or_nan))


def greatest(a: Vector, b: Vector) -> Vector:
    return select(a != a, a, select(a > b, a, b))


def least(a: Vector, b: Vector) -> Vector:
    return select(a != a, a, select(a < b, a, b))


def floor(x: Vector) -> Vector:
    return elementary.floor(x) if x.is_float else x


def ceil(x: Vector) -> Vector:
    return elementary.ceil(x) if x.is_float else x


def trunc(x: Vector) -> Vector:
    return elementary.trunc(x) if x.is_float else x


def invert(mask: Vector) -> Vector:
    return mask ^ True


def is_nan(x: Vector) -> Vector:
    return x != x


def is_infinite(x: Vector) -> Vector:
    return absolute(x) == math.inf


def is_finite(x: Vector) -> Vector:
    return absolute(x) < math.inf


@costs(ROOT)
def root_cubed(x: Vector) -> Vector:
    return x * elementary.sqrt(x)


def times_overflowed(cotangent: Vector, factor: Vector) -> Vector:
    """Their product, where an infinite factor stands for a finite one: times 0 it is 0."""
    return cotangent * select((cotangent == 0.0) & (factor == factor), 0.0, factor)


def _to_odd_float32(x: Vector) -> Vector:
    """Cut toward 0, with the last bit set if anything was lost. Rounding that to fewer bits is rounding x."""
    nearest = x.converted(types.float32)
    if x.kind.element == types.float32:
        return nearest
    widened = nearest.converted(types.float64)
    was_rounded_up = (absolute(widened) > absolute(x)).converted(types.int32)
    is_inexact = (widened != x).converted(types.int32)
    return from_bits((to_bits(nearest) - was_rounded_up) | is_inexact)


def _rounded_to(element: str, x: Vector) -> Vector:
    """The nearest 16-bit floats, in the precision of x."""
    return halves.widen(element, halves.narrow(element, _to_odd_float32(x))).converted(x.kind.element)


def as_float16(x: Vector) -> Vector:
    return _rounded_to("float16", x)


def as_bfloat16(x: Vector) -> Vector:
    return _rounded_to("bfloat16", x)
