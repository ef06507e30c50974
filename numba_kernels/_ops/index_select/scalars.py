"""Operations on one traced integer that `Scalar` has no operator for."""

from __future__ import annotations

from ..._compiler.values import as_scalar, current_builder, scalar


def widened(value: int) -> int:
    """As an int64."""
    builder = current_builder()
    return scalar(builder, as_scalar(builder, value))


def shifted_up(value: int, bits: int) -> int:
    builder = current_builder()
    return scalar(builder, builder.shl(as_scalar(builder, value), as_scalar(builder, bits)))


def shifted_down(value: int, bits: int) -> int:
    """It keeps the sign."""
    builder = current_builder()
    return scalar(builder, builder.ashr(as_scalar(builder, value), as_scalar(builder, bits)))


def top_bits(value: int, bits: int) -> int:
    """The highest `bits`, from 1 to 63, as a number that is not negative."""
    builder = current_builder()
    return scalar(builder, builder.lshr(as_scalar(builder, value), as_scalar(builder, 64 - bits)))
