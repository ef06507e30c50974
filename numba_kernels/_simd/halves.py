"""Converting vectors of float16 and bfloat16 bit patterns to and from float32."""

from __future__ import annotations

from llvmlite import ir
from numba import types

from .._compiler import target
from .vector import Vector, from_bits, select, to_bits, to_floats

# float32's exponent bias minus float16's, in place in a float32.
_REBIAS = (127 - 15) << 23
_INFINITY = 0x7F800000
# float16's limits, as float32 patterns.
_WIDE_SMALLEST_NORMAL = _REBIAS + (1 << 23)
_WIDE_OVERFLOW = _REBIAS + (31 << 23)
_ONE_HALF = 126 << 23
# The mantissa bits that float32 has beyond float16's.
_EXTRA_BITS = 13
# Patterns of the 16-bit floats.
_FLOAT16_SMALLEST_NORMAL = 0x0400
_FLOAT16_INFINITY = 0x7C00
_FLOAT16_NAN = 0x7E00
_BFLOAT16_QUIET_BIT = 0x40


def widen(element: str, patterns: Vector) -> Vector:
    """float32 values for uint16 patterns, exactly."""
    builder = patterns.builder
    width = patterns.kind.width
    if element == "float16" and target.current().converts_float16:
        halves = builder.bitcast(patterns.code, ir.VectorType(ir.HalfType(), width))
        return patterns.holding(builder.fpext(halves, ir.VectorType(ir.FloatType(), width)), types.float32)
    wide = patterns.converted(types.int32)
    return from_bits(wide << 16 if element == "bfloat16" else _widen_float16(wide))


def narrow(element: str, values: Vector) -> Vector:
    """uint16 patterns for float32 values, rounded to nearest even."""
    if element == "float16" and target.current().converts_float16:
        halves = values.builder.fptrunc(values.code, ir.VectorType(ir.HalfType(), values.kind.width))
        return values.holding(halves).converted(types.uint16, "bitcast")
    bits = to_bits(values).converted(types.uint32)
    if element == "float16":
        return _narrow_float16(bits).converted(types.uint16)
    # Rounding could carry a NaN into infinity or the sign, so NaN is only made quiet.
    is_nan = values != values
    quiet_nan = (bits >> 16) | _BFLOAT16_QUIET_BIT
    return select(is_nan, quiet_nan, _shift_to_even(bits, 16)).converted(types.uint16)


def _shift_to_even(bits: Vector, places: int) -> Vector:
    """`bits >> places`, rounded to nearest with ties to even."""
    almost_half = (1 << (places - 1)) - 1
    biased = bits + almost_half
    is_odd = (bits >> places) & 1
    return (biased + is_odd) >> places


# Without a conversion instruction LLVM would call a runtime symbol that Numba does not provide.


def _widen_float16(wide: Vector) -> Vector:
    magnitude = wide & 0x7FFF
    normal = (magnitude << _EXTRA_BITS) + _REBIAS
    result = select(magnitude < _FLOAT16_SMALLEST_NORMAL, to_bits(to_floats(magnitude) * 2.0**-24), normal)
    result = select(magnitude >= _FLOAT16_INFINITY, normal | _INFINITY, result)
    sign = (wide ^ magnitude) << 16
    return result | sign


def _narrow_float16(bits: Vector) -> Vector:
    magnitude = (bits & 0x7FFFFFFF).converted(types.int32)
    # float32 values near 0.5 are 2**-24 apart, as float16 subnormals are: the sum does the rounding.
    subnormal = to_bits(from_bits(magnitude) + 0.5) - _ONE_HALF
    special = select(magnitude <= _INFINITY, magnitude.spread(_FLOAT16_INFINITY), _FLOAT16_NAN)
    result = select(magnitude < _WIDE_OVERFLOW, _shift_to_even(magnitude - _REBIAS, _EXTRA_BITS), special)
    result = select(magnitude < _WIDE_SMALLEST_NORMAL, subnormal, result)
    return result.converted(types.uint32) | ((bits >> 16) & 0x8000)
