"""Reductions along one row. Softmax, cross-entropy and the RNN-T loss all stand on these two."""

from __future__ import annotations

from .._runtime.jit import Pointer, inline
from .._simd import (
    lane_max,
    lane_sum,
    maximum,
    splat,
    store_whole,
    vector_width,
    vectors,
)
from .masks import shifted
from .move import prefetch_vector
from .softmax_formulas import candidate, lowest, term
from .sums import RUN, carry, settle_lanes

#: The most rows whose reductions are done together. Their latencies then overlap, and one vector
#: division or logarithm serves many.
BLOCK_ROWS = 64
BLOCK_ELEMENTS = 2048


@inline
def rows_per_block(n: int) -> int:
    return max(1, min(BLOCK_ROWS, BLOCK_ELEMENTS // n))


@inline
def row_length(a: Pointer, n: int, registers: int) -> int:
    """`n`. If one vector of `registers` holds the row, LLVM learns here that its loops run just once."""
    return max(1, min(n, vector_width(a))) if registers else n


@inline
def row_peak(a: Pointer, keep: Pointer, n: int) -> float:
    """The largest value, and at least the lowest finite one. NaN is passed over."""
    peak = lowest(a)
    for lanes in vectors(a, n):
        peak = maximum(candidate(a, keep, lanes), peak)
    return lane_max(peak)


@inline
def row_total(
    op: int, a: Pointer, b: Pointer, keep: Pointer, n: int, peak: float, ahead: int, terms: Pointer
) -> float:
    """The sum of `op`'s terms, which are also written to `terms` unless that is None.

    Meanwhile the row `ahead` elements on is fetched, unless that is 0.
    """
    peaks, span = splat(a, peak), RUN * vector_width(a)
    total = error = splat(a, 0.0)
    for first in range(0, n, span):
        run = splat(a, 0.0)
        for lanes in vectors(a, min(span, n - first)):
            if ahead:
                prefetch_vector(a + (first + lanes.start + ahead))
            value = term(op, a + first, b + first, shifted(keep, first), lanes, peaks)
            if terms is not None:
                store_whole(terms + first, lanes, value)
            run += value
        if n <= span:
            return lane_sum(run)
        total, error = carry(total, error, run)
    return settle_lanes(total, error)
