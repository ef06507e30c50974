"""Describing the `index_select` family, and saying what is wrong with a call."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._core.arguments import as_axis, as_flag, as_integer, as_shape, check_shape
from ..._core.destination import check_out
from ..._core.dtypes import FLOAT_NAMES, Array, Described, Description, DType, Shape, is_float, native


def plain_axis(axis: Any) -> tuple[int, bool]:
    """(the axis, whether it is None)"""
    if getattr(axis, "ndim", 0):
        raise TypeError(
            "axis must be an integer or None, got an array: the order is (x, index, axis), unlike PyTorch's"
        )
    return (0, True) if axis is None else (as_integer(axis, "axis"), False)


def indexed_axis(shape: Shape, axis: Any) -> tuple[Shape, int]:
    """x's shape and the axis, once `axis=None` has flattened it."""
    _, flattens = plain_axis(axis)
    if flattens:
        return (math.prod(shape),), 0
    return shape, as_axis(axis, len(shape))


def selected_shape(shape: Shape, axis: int, index_shape: Shape) -> Shape:
    return shape[:axis] + index_shape + shape[axis + 1 :]


def _check_range(low: int, high: int, n: int) -> None:
    if low < -n or high >= n:
        worst = low if low < -n else high
        raise IndexError(f"index must be in [{-n}, {n}) for an axis of length {n}, got {worst}")


def check_indices(index: Array, n: int) -> None:
    if index.size:
        _check_range(int(index.min()), int(index.max()), n)


def as_position(index: Any, n: int) -> int:
    """One index, wrapped into [0, n)."""
    position = as_integer(index, "index")
    _check_range(position, position, n)
    return position % n


def check_summable(dtype: DType) -> None:
    if not (dtype.kind in "iu" or is_float(dtype) or dtype.type in (np.complex64, np.complex128)):
        raise TypeError(f"out_grad must be integer, complex, {FLOAT_NAMES}, got dtype {dtype}")


def describe_grad(x_shape: Any, index: Described, g: Described, axis: Any) -> Description:
    x_shape = as_shape(x_shape, "x_shape")
    check_summable(g.dtype)
    shape, along = indexed_axis(x_shape, axis)
    check_shape(g, selected_shape(shape, along, index.shape), "out_grad", "that of the selection")
    return Description(x_shape, native(g.dtype))


def explain_gather(x: Array, index: Array, axis: int, flattens: bool, out: Any) -> Description:
    shape, along = indexed_axis(x.shape, None if flattens else axis)
    result = Description(selected_shape(shape, along, index.shape), native(x.dtype))
    check_out(out, result)
    check_indices(index, shape[along])
    return result


def explain_scatter(
    x_shape: Any, index: Array, out_grad: Array, axis: int, flattens: bool, accumulate: Any, out: Any
) -> Description:
    result = describe_grad(x_shape, index, out_grad, None if flattens else axis)
    if as_flag(accumulate, "accumulate") and out is None:
        raise ValueError("accumulate=True needs an out to add to, got out=None")
    check_out(out, result)
    shape, along = indexed_axis(result.shape, None if flattens else axis)
    check_indices(index, shape[along])
    return result
