"""Reductions along one row. Softmax, cross-entropy and the RNN-T loss all stand on these two."""

from __future__ import annotations

from .._runtime.jit import Pointer, inline
from .._simd import (
    itemsize,
    lane_max,
    lane_sum,
    maximum,
    prefetch,
    skip_bytes,
    splat,
    vector_width,
    vectors,
)
from .masks import shifted
from .softmax_formulas import candidate, lowest, term
from .sums import RUN, carry, settle_lanes

#: The most rows whose reductions are done together. Their latencies then overlap, and one vector
#: division or logarithm serves many.
BLOCK_ROWS = 64
_BLOCK_ELEMENTS = 2048


@inline
def rows_per_block(n: int) -> int:
    return max(1, min(BLOCK_ROWS, _BLOCK_ELEMENTS // n))


@inline
def prefetch_vector(at: Pointer) -> None:
    for offset in range(0, vector_width(at) * itemsize(at), 64):
        prefetch(skip_bytes(at, offset))


@inline
def row_peak(a: Pointer, keep: Pointer, n: int) -> float:
    """The largest value, and at least the lowest finite one. NaN is passed over."""
    peak = lowest(a)
    for lanes in vectors(a, n):
        peak = maximum(candidate(a, keep, lanes), peak)
    return lane_max(peak)


@inline
def row_total(op: int, a: Pointer, b: Pointer, keep: Pointer, n: int, peak: float, ahead: int) -> float:
    """The sum of `op`'s terms. Meanwhile the row `ahead` elements on is fetched, unless that is 0."""
    peaks, span = splat(a, peak), RUN * vector_width(a)
    total = error = splat(a, 0.0)
    for first in range(0, n, span):
        run = splat(a, 0.0)
        for lanes in vectors(a, min(span, n - first)):
            if ahead:
                prefetch_vector(a + (first + lanes.start + ahead))
            run += term(op, a + first, b + first, shifted(keep, first), lanes, peaks)
        if n <= span:
            return lane_sum(run)
        total, error = carry(total, error, run)
    return settle_lanes(total, error)
