"""The smallest and largest of an array of indices, which wrappers need before they trust it."""

from __future__ import annotations

from .._runtime.jit import Pointer, kernel
from .._simd import lane_max, lane_min, load_padded, maximum, minimum, splat, vectors

BLOCK = 1 << 15


@kernel
def extremes(start: int, stop: int, values: Pointer, found: Pointer, size: int) -> None:
    """found[block] = (minimum, maximum). A task is a block of `values`."""
    for block in range(start, stop):
        span = values + block * BLOCK
        low = high = splat(span, span[0])
        for lanes in vectors(span, min(BLOCK, size - block * BLOCK)):
            value = load_padded(span, lanes, span[0])
            low, high = minimum(value, low), maximum(value, high)
        found[2 * block], found[2 * block + 1] = lane_min(low), lane_max(high)
