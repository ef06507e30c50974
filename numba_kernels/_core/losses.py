"""What the losses share: their reduction, and the units of `masks.py`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .dtypes import FLOAT64, Array, DType, converted
from .jobs import job
from .masks import DROWNING
from .totals import add_losses

# A total is at most 2**50 units. One that overflowed is taken for 2**26 of the lowest float64.
_UNIT_BITS = 50
_OVERFLOWED_UNIT = 2.0**1000


def gradient_scale(reduction: str, count: float) -> float:
    """The derivative of the reduced loss with respect to each loss that it covers."""
    if reduction != "mean":
        return 1.0
    return 1.0 / count if count else math.nan


def reduce_losses(losses: Array, reduction: str, count: float, dtype: DType) -> Any:
    """Dense `losses` as `dtype`; or their sum, or that over `count`, rounded to a scalar of it."""
    if reduction == "none":
        return converted(losses, dtype)
    result = np.empty(1, dtype)
    divisor = float(count) if reduction == "mean" else 1.0
    job(add_losses, dtype, losses.dtype)(
        tasks=1, work=0, result=result, losses=losses, size=losses.size, count=divisor
    )
    return result[0]


def units_for(totals: Array, dtype: DType) -> Array | None:
    """Each sample's unit, or 0 if its total from scores of `dtype` can stand. None if they all can."""
    _, exponents = np.frexp(totals)
    units = np.ldexp(1.0, np.maximum(exponents - _UNIT_BITS, 0))
    units[~(np.abs(totals) > DROWNING)] = 0.0
    # Only sums of float64 masks overflow. Any other infinity means that there is no path.
    units[np.isinf(totals)] = _OVERFLOWED_UNIT if dtype == FLOAT64 else 0.0
    return units if units.any() else None
