"""LLVM code that converts vectors of float16 and bfloat16 bit patterns to and from float32."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from .._runtime import target
from .vector import filled, retyped

_FLOAT, _INT32, _INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
# float32's exponent bias minus float16's, in place in a float32.
_REBIAS = (127 - 15) << 23
_INFINITY = 0x7F800000
_SMALLEST_NORMAL_FLOAT16 = _REBIAS + (1 << 23)
_FLOAT16_OVERFLOW = _REBIAS + (31 << 23)
_ONE_HALF = 126 << 23


def widen(builder: Any, element: str, bits: Any) -> Any:
    """float32 values for 16-bit patterns, exactly."""
    floats = retyped(bits, _FLOAT)
    if element == "float16" and target.current().converts_float16:
        return builder.fpext(builder.bitcast(bits, retyped(bits, ir.HalfType())), floats)
    wide = builder.zext(bits, retyped(bits, _INT32))
    if element == "bfloat16":
        return builder.bitcast(builder.shl(wide, filled(wide.type, 16)), floats)
    return builder.bitcast(_widen_float16(builder, wide), floats)


def narrow(builder: Any, element: str, values: Any) -> Any:
    """16-bit patterns for float32 values, rounded to nearest even."""
    patterns = retyped(values, _INT16)
    if element == "float16" and target.current().converts_float16:
        return builder.bitcast(builder.fptrunc(values, retyped(values, ir.HalfType())), patterns)
    bits = builder.bitcast(values, retyped(values, _INT32))
    if element == "float16":
        return builder.trunc(_narrow_float16(builder, bits), patterns)
    # Rounding could carry a NaN into infinity or the sign, so NaN is only made quiet.
    quiet = builder.or_(builder.lshr(bits, filled(bits.type, 16)), filled(bits.type, 0x40))
    is_nan = builder.fcmp_unordered("uno", values, values)
    return builder.trunc(builder.select(is_nan, quiet, _shift_to_even(builder, bits, 16)), patterns)


def _shift_to_even(builder: Any, bits: Any, places: int) -> Any:
    """`bits >> places`, rounded to nearest with ties to even."""
    shift = filled(bits.type, places)
    odd = builder.and_(builder.lshr(bits, shift), filled(bits.type, 1))
    below_half = filled(bits.type, (1 << (places - 1)) - 1)
    return builder.lshr(builder.add(builder.add(bits, below_half), odd), shift)


# Without a conversion instruction LLVM would call a runtime symbol that Numba does not provide.


def _widen_float16(builder: Any, wide: Any) -> Any:
    def each(value: int) -> Any:
        return filled(wide.type, value)

    floats = retyped(wide, _FLOAT)
    magnitude = builder.and_(wide, each(0x7FFF))
    normal = builder.add(builder.shl(magnitude, each(13)), each(_REBIAS))
    subnormal = builder.fmul(builder.sitofp(magnitude, floats), filled(floats, 2.0**-24))
    is_subnormal = builder.icmp_signed("<", magnitude, each(0x0400))
    result = builder.select(is_subnormal, builder.bitcast(subnormal, wide.type), normal)
    is_special = builder.icmp_signed(">=", magnitude, each(0x7C00))
    result = builder.select(is_special, builder.or_(normal, each(_INFINITY)), result)
    return builder.or_(result, builder.shl(builder.xor(wide, magnitude), each(16)))


def _narrow_float16(builder: Any, bits: Any) -> Any:
    def each(value: int) -> Any:
        return filled(bits.type, value)

    def below(limit: int) -> Any:
        return builder.icmp_signed("<", magnitude, each(limit))

    floats = retyped(bits, _FLOAT)
    magnitude = builder.and_(bits, each(0x7FFFFFFF))
    normal = _shift_to_even(builder, builder.sub(magnitude, each(_REBIAS)), 13)
    # float32 values near 0.5 are 2**-24 apart, as float16 subnormals are: the sum does the rounding.
    shifted = builder.fadd(builder.bitcast(magnitude, floats), filled(floats, 0.5))
    subnormal = builder.sub(builder.bitcast(shifted, bits.type), each(_ONE_HALF))
    special = builder.select(below(_INFINITY + 1), each(0x7C00), each(0x7E00))
    result = builder.select(below(_FLOAT16_OVERFLOW), normal, special)
    result = builder.select(below(_SMALLEST_NORMAL_FLOAT16), subnormal, result)
    return builder.or_(result, builder.lshr(builder.xor(bits, magnitude), each(16)))
