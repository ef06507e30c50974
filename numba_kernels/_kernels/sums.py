"""Long sums whose error does not grow with their length.

Terms are added plainly in short runs, and each run goes into a sum that carries its rounding error.
"""

from __future__ import annotations

from .._runtime.jit import inline
from .._simd import Vector, lane_sum, select

#: The terms that a lane adds plainly.
RUN = 16


@inline
def carry(total: Vector, error: Vector, term: Vector) -> tuple[Vector, Vector]:
    """Add `term` to `total`, and what that rounds away (Knuth's two-sum) to `error`."""
    rounded = total + term
    taken = rounded - total
    return rounded, error + ((total - (rounded - taken)) + (term - taken))


@inline
def settle(total: Vector, error: Vector) -> Vector:
    """The best value of a carried sum. An infinite total has a NaN error, which is dropped."""
    return select(error == error, total + error, total)


@inline
def settle_lanes(total: Vector, error: Vector) -> float:
    return lane_sum(settle(total, error))
