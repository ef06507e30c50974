"""What the losses share: their reduction."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .dtypes import Array, DType, converted


def gradient_scale(reduction: str, count: int) -> float:
    """The derivative of the reduced loss with respect to each of the `count` that it covers."""
    return 1.0 / count if reduction == "mean" and count else 1.0


def reduce_losses(losses: Array, reduction: str, count: int, dtype: DType) -> Any:
    """`losses` as `dtype`, or their float64 sum or mean over `count`, rounded to a scalar of it."""
    if reduction == "none":
        return converted(losses, dtype)
    with np.errstate(all="ignore"):
        total = float(losses.sum(dtype=np.float64))
        if reduction == "mean":
            total = total / count if count else math.nan
        return dtype.type(total)
