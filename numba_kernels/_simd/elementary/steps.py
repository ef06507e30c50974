"""The steps that several families of functions share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from ..._compiler import internals, target
from ..vector import Vector, call_llvm, fma, maximum, minimum, select

LN2, LOG2_E = math.log(2), math.log2(math.e)
#: Makes every subnormal float a normal one.
MAGNIFIER = 2.0**64


def has_fma() -> bool:
    """Whether `fma` rounds once."""
    return target.current().name == "NEON" or "+fma" in internals.cpu_features().split(",")


def llvm_function(name: str, x: Vector, *others: Vector) -> Vector:
    kind, codes = x.code.type, [operand.code for operand in (x, *others)]
    return x.holding(call_llvm(x.builder, f"llvm.{name}.{{}}", kind, kind, *codes))


def mantissa_bits(like: Vector) -> int:
    return like.by_precision(23, 52)


def rounder(like: Vector) -> float:
    """Floats near this are 1 apart, so adding it leaves round(x) as a biased exponent in the low bits."""
    return like.by_precision(1.5 * 2.0**23 + 127, 1.5 * 2.0**52 + 1023)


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


def clamp(x: Vector, low: float, high: float) -> Vector:
    """NaN stays NaN."""
    return minimum(high, maximum(low, x))


def amended(usual: Vector, is_rare: Vector, rare: Callable[[], Vector]) -> Vector:
    """`select(is_rare, rare(), usual)`, where the code of `rare` runs only if some lane needs it."""
    builder, before = usual.builder, usual.builder.block
    lanes = builder.bitcast(is_rare.code, ir.IntType(is_rare.kind.width))
    with builder.if_then(builder.icmp_unsigned("!=", lanes, lanes.type(0)), likely=False):
        mixed, after = select(is_rare, rare(), usual), builder.block
    merged = builder.phi(usual.code.type)
    merged.add_incoming(usual.code, before)
    merged.add_incoming(mixed.code, after)
    return usual.holding(merged)
