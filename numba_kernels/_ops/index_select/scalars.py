"""Operations on one traced integer that `Scalar` has no operator for."""

from __future__ import annotations

from ..._compiler.values import as_scalar, current_builder, scalar

# 2^64 over the golden ratio, as an int64.
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)


def widened(value: int) -> int:
    """As an int64."""
    builder = current_builder()
    return scalar(builder, as_scalar(builder, value))


def _top_bits(value: int, bits: int) -> int:
    builder = current_builder()
    return scalar(builder, builder.lshr(as_scalar(builder, value), as_scalar(builder, 64 - bits)))


def scrambled(value: int, bits: int) -> int:
    """A hash of 1 to 63 `bits`. It has two rounds, as one product gives some steps' multiples few values."""
    product = value * _GOLDEN
    folded = product ^ _top_bits(product, 32)
    return _top_bits(folded * _GOLDEN, bits)
