"""What the losses share: their reduction."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from .._runtime.kernels import Job, kernel
from .._simd.lanes import vectors
from .._simd.memory import load, splat
from .._simd.pointer import Pointer, as_float64, one_register
from .._simd.vector import lane_sum, to_64_bits
from .dtypes import Array, DType, converted
from .reduction.sums import carry, settle


def gradient_scale(reduction: str, count: float) -> float:
    """The derivative of the reduced loss with respect to each loss that it covers."""
    return 1.0 if reduction != "mean" else 1.0 / count if count else math.nan


@kernel
def add_losses(start: int, stop: int, result: Pointer, losses: Pointer, size: int, count: float) -> None:
    """result[0] = sum(losses) / count, in float64 and in a fixed order. There is one task."""
    wide = one_register(as_float64(losses))
    total = error = splat(wide, 0.0)
    for lanes in vectors(wide, size):
        total, error = carry(total, error, to_64_bits(load(losses, lanes)))
    result[0] = lane_sum(settle(total, error)) / count if count else math.nan


@cache
def _adder(result: DType, losses: DType) -> Job:
    return add_losses.job(1, 0, result=result, losses=losses, size=..., count=...)


def reduce_losses(losses: Array, reduction: str, count: float, dtype: DType) -> Any:
    """Dense `losses` as `dtype`; or their sum, or that over `count`, rounded to a scalar of it."""
    if reduction == "none":
        return converted(losses, dtype)
    result = np.empty(1, dtype)
    _adder(dtype, losses.dtype)(result, losses, losses.size, count if reduction == "mean" else 1.0)
    return result[0]
