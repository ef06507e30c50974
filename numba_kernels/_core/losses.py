"""What the losses share: their reduction."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .dtypes import Array, DType, converted
from .jobs import job
from .totals import add_losses


def gradient_scale(reduction: str, count: float) -> float:
    """The derivative of the reduced loss with respect to each loss that it covers."""
    return 1.0 if reduction != "mean" else 1.0 / count if count else math.nan


def reduce_losses(losses: Array, reduction: str, count: float, dtype: DType) -> Any:
    """Dense `losses` as `dtype`; or their sum, or that over `count`, rounded to a scalar of it."""
    if reduction == "none":
        return converted(losses, dtype)
    result, divisor = np.empty(1, dtype), float(count) if reduction == "mean" else 1.0
    job(add_losses, dtype, losses.dtype)(tasks=1, work=0, result=result, losses=losses, size=losses.size, count=divisor)
    return result[0]
