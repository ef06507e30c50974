"""The functions whose results are exact, or correctly rounded."""

from __future__ import annotations

from ..._compiler import target
from ..._compiler.functions import traced
from ..costs import ROOT, costs
from ..vector import Vector, select
from .steps import llvm_function, mantissa_bits


@traced
def absolute(x: Vector) -> Vector:
    return llvm_function("fabs", x)


@traced
def copysign(magnitude: Vector, sign: Vector) -> Vector:
    return llvm_function("copysign", magnitude, sign)


@traced
@costs(ROOT)
def sqrt(x: Vector) -> Vector:
    return llvm_function("sqrt", x)


def _has_rounding() -> bool:
    """SSE2 has no instruction that rounds, and LLVM would call the C library for each lane."""
    return target.current().name != "128-bit baseline"


@traced
def rint(x: Vector) -> Vector:
    """The nearest whole number, with ties to even."""
    if _has_rounding():
        return llvm_function("rint", x)
    # Floats from here on are whole, so the sum does the rounding.
    size, whole = absolute(x), 2.0 ** mantissa_bits(x)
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
