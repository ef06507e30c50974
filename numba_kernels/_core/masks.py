"""Sums over a lattice's paths when every path crosses a mask, such as -1e20 or the lowest float.

One float64 would round away all that tells those paths apart. Such a sample shows by its huge total, and is
solved again with each log-probability split as `whole * unit + fine`. The unit is a power of two, chosen
from that total so that the wholes of every path that matters add up exactly. Equal masks then cancel
exactly between two paths, and their fine parts decide.
"""

from __future__ import annotations

import math

import numpy as np

from .._compiler.functions import inline

#: The rounding of a total beyond this, 2e-9 at each step, would begin to show in float32.
DROWNING = 2.0**24
# No term has a larger fine part.
_MOST_FINE = 2.0**20


@inline
def _split_term(term: float, unit: float) -> tuple[float, float]:
    whole = np.trunc(term / unit)
    rest = term - whole * unit
    if abs(rest) <= _MOST_FINE:
        return rest, whole
    if term == -math.inf:
        return term, term
    if whole:
        return 0.0, whole
    # A lesser mask counts as one unit, so that it is still avoided.
    return 0.0, (-1.0 if term < 0.0 else 1.0)


@inline
def split_sum(a: float, b: float, c: float, unit: float) -> tuple[float, float]:
    """(fine, whole) of `a + b + c`. Both are -inf for -inf, and a unit of 0 leaves it all fine."""
    total = (a + b) + c
    if not unit or abs(total) <= _MOST_FINE:
        return total, 0.0
    fine = whole = 0.0
    for term in (a, b, c):
        term_fine, term_whole = _split_term(term, unit)
        fine += term_fine
        whole += term_whole
    return fine, whole
