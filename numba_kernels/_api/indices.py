"""Checking indices, and the geometry that `index_select` and its gradient share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._kernels.bounds import BLOCK, extremes
from .._runtime.launch import launch
from .arguments import as_integer
from .dtypes import INT64, Array, DType
from .layout import Shape

_KERNEL_INDICES = (INT64, np.dtype(np.int32))


def _check_range(low: int, high: int, n: int) -> None:
    if low < -n or high >= n:
        worst = low if low < -n else high
        raise IndexError(f"index must be in [{-n}, {n}) for an axis of length {n}, got {worst}")


def as_position(index: Any, n: int) -> int:
    """One index, wrapped into [0, n)."""
    position = as_integer(index, "index")
    _check_range(position, position, n)
    return position % n


def flat_indices(index: Array, n: int) -> Array:
    """`index` in C order as contiguous int32 or int64, with every value proved to be in [-n, n)."""
    if index.size and not np.can_cast(index.dtype, INT64):  # a cast could wrap these into range
        _check_range(int(index.min()), int(index.max()), n)
    dtype = index.dtype if index.dtype in _KERNEL_INDICES else INT64
    flat = np.ascontiguousarray(index, dtype).reshape(-1)
    if blocks := -(-flat.size // BLOCK):
        found = np.empty(2 * blocks, dtype)
        launch(extremes, blocks, flat.nbytes, flat, found, flat.size)
        values = found.tolist()
        _check_range(min(values), max(values), n)
    return flat


def selected_shape(shape: Shape, axis: int, index_shape: Shape) -> Shape:
    return shape[:axis] + index_shape + shape[axis + 1 :]


def selected_order(order: Shape, axis: int, index_ndim: int) -> Shape:
    """An order of x's axes as one of the selection's, where the index's axes replace `axis`."""
    result: list[int] = []
    for own in order:
        if own == axis:
            result += range(axis, axis + index_ndim)
        else:
            result.append(own if own < axis else own + index_ndim - 1)
    return tuple(result)


def outer_and_inner(shape: Shape, order: Shape, axis: int) -> tuple[int, int]:
    """The sizes before and after `axis`, in `order`."""
    lengths, place = [shape[own] for own in order], order.index(axis)
    return math.prod(lengths[:place]), math.prod(lengths[place + 1 :])


def words_per_item(dtype: DType) -> int:
    """A kernel moves an item as words of its largest power-of-two divisor, up to 8 bytes."""
    return dtype.itemsize // min(8, dtype.itemsize & -dtype.itemsize)
