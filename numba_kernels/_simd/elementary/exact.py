"""The functions whose results are exact, or rounded once."""

from __future__ import annotations

import numpy as np

from ..._compiler import target
from ..._compiler.functions import traced
from ..costs import ROOT, costs
from ..vector import Vector, select, to_bits
from .steps import llvm_function, mantissa_bits


@traced
def absolute(x: Vector) -> Vector:
    return llvm_function("fabs", x)


@traced
def copysign(magnitude: Vector, sign: Vector) -> Vector:
    return llvm_function("copysign", magnitude, sign)


@traced
def signbit(x: Vector) -> Vector:
    """A mask."""
    return to_bits(x) < 0


@traced
def heaviside(x: Vector, at_zero: Vector) -> Vector:
    return select(x > 0.0, 1.0, select(x < 0.0, 0.0, select(x == 0.0, at_zero, x)))


@traced
def fmax(a: Vector, b: Vector) -> Vector:
    """NaN only if both are. Either of two zeros may come back."""
    return select((a > b) | (b != b), a, b)


@traced
def fmin(a: Vector, b: Vector) -> Vector:
    """NaN only if both are. Either of two zeros may come back."""
    return select((a < b) | (b != b), a, b)


@traced
@costs(ROOT)
def sqrt(x: Vector) -> Vector:
    return llvm_function("sqrt", x)


@traced
def radians(x: Vector) -> Vector:
    """Within 2 ulp. As in NumPy, the factor is worked out in the precision of x."""
    number = np.dtype(x.kind.element.name).type
    return x * float(number(np.pi) / number(180))


@traced
def degrees(x: Vector) -> Vector:
    """Within 2 ulp, with NumPy's factor too."""
    number = np.dtype(x.kind.element.name).type
    return x * float(number(180) / number(np.pi))


def _has_rounding() -> bool:
    """SSE2 has no instruction that rounds, and LLVM would call the C library for each lane."""
    return target.current().name != "128-bit baseline"


@traced
def rint(x: Vector) -> Vector:
    """The nearest whole number, with ties to even."""
    if _has_rounding():
        return llvm_function("rint", x)
    size = absolute(x)
    # Floats from here on are whole, so the sum does the rounding.
    whole = 2.0 ** mantissa_bits(x)
    return select(size < whole, copysign((size + whole) - whole, x), x)


@traced
def floor(x: Vector) -> Vector:
    if _has_rounding():
        return llvm_function("floor", x)
    nearest = rint(x)
    return select(nearest > x, nearest - 1.0, nearest)


@traced
def ceil(x: Vector) -> Vector:
    return llvm_function("ceil", x) if _has_rounding() else -floor(-x)


@traced
def trunc(x: Vector) -> Vector:
    return llvm_function("trunc", x) if _has_rounding() else copysign(floor(absolute(x)), x)
