"""Long sums whose error does not grow with their length.

Terms are added plainly in short runs, and each run goes into a sum that carries its rounding error.
"""

from __future__ import annotations

from ..._compiler.functions import traced
from ..._simd.vector import Vector, select, to_bits

#: The terms that a lane adds plainly.
RUN = 16


@traced
def carry(total: Vector, error: Vector, term: Vector) -> tuple[Vector, Vector]:
    """Add `term` to `total`, and what that rounds away (Knuth's two-sum) to `error`."""
    rounded = total + term
    taken = rounded - total
    return rounded, error + ((total - (rounded - taken)) + (term - taken))


@traced
def settle(total: Vector, error: Vector) -> Vector:
    """The best value of a carried sum. An infinite total has a NaN error, which is dropped."""
    return select(error == error, total + error, total)


@traced
def split_ones(terms: Vector, unit: float) -> tuple[Vector, Vector]:
    """(the mask of the terms that equal `unit`, the terms with 0 for those). A unit of 0 changes nothing.

    The exponentials of a confident row sum to just over 1, and all that matters is by how much. Counting
    the ones apart keeps that to full precision. Integers compare on units that `exp` leaves idle.
    """
    is_one = to_bits(terms) == to_bits(terms.spread(unit))
    return is_one, select(is_one, 0.0, terms)
