"""Proving indices in range."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.arguments import as_integer
from ..._core.dtypes import INT64, Array
from ..._core.layout import Layout, merged_axes
from ..._core.operand import axes_table, offset_of
from ..._runtime.kernels import kernel
from ..._runtime.memory import allocate
from ..._simd.lanes import vectors
from ..._simd.memory import load
from ..._simd.pointer import Pointer
from ..._simd.vector import count_lanes, to_64_bits
from .selection import wrapped

INDICES_PER_TASK = 1 << 13


def _check_range(low: int, high: int, n: int) -> None:
    if low < -n or high >= n:
        worst = low if low < -n else high
        raise IndexError(f"index must be in [{-n}, {n}) for an axis of length {n}, got {worst}")


def check_indices(index: Array, n: int) -> None:
    if index.size:
        _check_range(int(index.min()), int(index.max()), n)


def as_position(index: Any, n: int) -> int:
    """One index, wrapped into [0, n)."""
    if not -n <= (position := index if type(index) is int else as_integer(index, "index")) < n:
        _check_range(position, position, n)
    return position % n


@kernel
def count_outside(start: int, stop: int, index: Pointer, size: int, n: int) -> int:
    first, outside = start * INDICES_PER_TASK, 0
    for lanes in vectors(index, min(stop * INDICES_PER_TASK, size) - first):
        value = to_64_bits(load(index + first, lanes))
        outside += count_lanes((value < -n) | (value >= n))
    return outside


@kernel
def locate(start: int, stop: int, offsets: Pointer, index: Pointer, axes: Pointer, n: int) -> None:
    for pick in range(start, stop):
        offsets[pick] = offset_of(axes, wrapped(index[pick], n))


def plan_indices(
    index: Layout, n: int, scattered: Layout | None = None
) -> tuple[Layout, Callable[[Array], Array]]:
    """(the layout of, the function that makes) C-order int32 or int64 indices that are proved in [-n, n).

    For flat indices into a `scattered` array, whose axes are not one run, it makes offsets in bytes.
    """
    is_narrow, size = index.dtype == np.int32, index.size
    flat = index.converted(index.dtype if is_narrow else INT64, tuple(range(len(index.shape))))
    outside = count_outside.job(-(-size // INDICES_PER_TASK), flat.nbytes, index=flat.dtype, size=size, n=n)
    may_wrap = not np.can_cast(index.dtype, INT64)

    def checked(values: Array) -> Array:
        if flat.is_copy:
            if may_wrap:
                check_indices(values, n)
            values = flat.copy_of(values)
        if outside(values):
            check_indices(values, n)
        return values

    if scattered is None:
        return flat, checked
    axes = axes_table(merged_axes(scattered.shape, (scattered.strides,), range(len(scattered.shape))))
    job = locate.job(size, 128 * size, offsets=INT64, index=flat.dtype, axes=axes, n=n)

    def located(values: Array) -> Array:
        job(offsets := allocate((size,), INT64), checked(values))
        return offsets

    return flat._replace(dtype=INT64, place=0), located
