"""The steps that several families of functions share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from ..._compiler import internals, target
from ..vector import Vector, call_llvm, fma, from_bits, maximum, minimum, select, to_bits

LN2 = math.log(2)
LOG2_E = math.log2(math.e)
MAGNIFIER_BITS = 64
#: Makes every subnormal float a normal one.
MAGNIFIER = 2.0**MAGNIFIER_BITS


def has_fma() -> bool:
    """Whether `fma` rounds once."""
    return target.current().name == "NEON" or "+fma" in internals.cpu_features().split(",")


def llvm_function(name: str, x: Vector, *others: Vector) -> Vector:
    kind = x.code.type
    codes = [operand.code for operand in (x, *others)]
    return x.holding(call_llvm(x.builder, f"llvm.{name}.{{}}", kind, kind, *codes))


def mantissa_bits(like: Vector) -> int:
    return like.by_precision(23, 52)


def exponent_bias(like: Vector) -> int:
    return like.by_precision(127, 1023)


def rounder(like: Vector) -> float:
    """Floats near this are 1 apart, so adding it rounds, and leaves the whole number in the low bits."""
    return 1.5 * 2.0 ** mantissa_bits(like)


def ln2_parts(like: Vector) -> tuple[float, float]:
    """ln 2 as a sum, whose first part is so short that its product with any float's exponent is exact."""
    return like.by_precision(
        (0.693115234375, 3.1946184945309415e-05), (0.6931471805582987, 1.6465949582897082e-12)
    )


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Horner's rule, for coefficients from the constant term up."""
    result = x.spread(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


class Fit(NamedTuple):
    """A minimax polynomial for each precision, from the constant term up. Calling it evaluates it."""

    single: tuple[float, ...]
    double: tuple[float, ...]

    def coefficients(self, like: Vector) -> tuple[float, ...]:
        return like.by_precision(self.single, self.double)

    def __call__(self, x: Vector, factor: float = 1.0) -> Vector:
        """The `factor` goes into the coefficients, and so costs nothing."""
        return polynomial(x, [factor * coefficient for coefficient in self.coefficients(x)])


def clamp(x: Vector, low: float, high: float) -> Vector:
    """NaN stays NaN."""
    return minimum(high, maximum(low, x))


def high_and_low(x: Vector) -> tuple[Vector, Vector]:
    """x as a sum of two floats, each with about half of its bits."""
    high = from_bits(to_bits(x) & x.by_precision(-1 << 12, -1 << 27))
    return high, x - high


def long_product(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """a * b and its rounding error. Without FMA that is Dekker's sum of the products of halves."""
    rounded = a * b
    if has_fma():
        return rounded, fma(a, b, -rounded)
    a_high, a_low = high_and_low(a)
    b_high, b_low = high_and_low(b)
    return rounded, a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low


def amended(usual: Vector, is_rare: Vector, rare: Callable[[], Vector]) -> Vector:
    """`select(is_rare, rare(), usual)`, where the code of `rare` runs only if some lane needs it."""
    builder = usual.builder
    usual_block = builder.block
    lanes = builder.bitcast(is_rare.code, ir.IntType(is_rare.kind.width))
    with builder.if_then(builder.icmp_unsigned("!=", lanes, lanes.type(0)), likely=False):
        mixed = select(is_rare, rare(), usual)
        rare_block = builder.block
    merged = builder.phi(usual.code.type)
    merged.add_incoming(usual.code, usual_block)
    merged.add_incoming(mixed.code, rare_block)
    return usual.holding(merged)
