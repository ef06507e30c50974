"""The sum of some losses."""

from __future__ import annotations

import math

from numba import float64

from .._compiler.functions import traced
from .._runtime.kernels import kernel
from .._runtime.signatures import Other
from .._simd.loops import SUM, reduce_span, widths_for
from .._simd.memory import load, splat
from .._simd.pointer import Pointer, as_float64
from .._simd.vector import select, to_64_bits


@kernel
@traced
def add_losses(start: int, stop: int, result: Pointer, losses: Other, size: int, count: float) -> None:
    """result[0] = sum(losses) / count, in float64 and in a fixed order. There is one task."""
    [total] = reduce_span(
        size, widths_for(8), [(SUM, float64)], lambda lanes: [to_64_bits(load(losses, lanes))]
    )
    divisor = splat(as_float64(losses), count)
    result[0] = select(divisor == 0.0, math.nan, total / divisor).first()
