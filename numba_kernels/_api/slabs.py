"""Seeing any reduction as contiguous (outer, n, inner), with no full-size copy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._kernels.panels import LINE
from .._runtime import target
from .dtypes import Array, DType
from .layout import Shape, memory_order

# Operands that need rearranging are copied in about this many slabs, of at least this many elements.
_SLABS = 256
_SMALLEST_SLAB = 1 << 13


class Reduction(NamedTuple):
    """After transposing by `order`, the reduced axes are `first` to `last`."""

    order: Shape
    first: int
    last: int

    def extents(self, shape: Shape) -> tuple[int, int, int]:
        """(outer, n, inner) for a transposed shape."""
        parts = shape[: self.first], shape[self.first : self.last], shape[self.last :]
        return math.prod(parts[0]), math.prod(parts[1]), math.prod(parts[2])


@lru_cache(maxsize=256)
def plan_reduction(shape: Shape, strides: Shape, axes: Shape) -> Reduction:
    """Follow the input's memory order if its reduced axes are adjacent there; else put them last."""
    order = sorted(memory_order(strides), key=lambda axis: shape[axis] != 1)
    reduced, kept = [axis for axis in order if axis in axes], [axis for axis in order if axis not in axes]
    places = [place for place, axis in enumerate(order) if axis in axes and shape[axis] != 1]
    first = len(kept)
    if places and places[-1] - places[0] < len(places):
        first = sum(axis not in axes for axis in order[: places[0]])
    return Reduction((*kept[:first], *reduced, *kept[first:]), first, first + len(reduced))


def row_registers(n: int, dtype: DType) -> int:
    """The registers, a power of two, of a vector that holds a whole row; 0 for a longer row."""
    registers = -(-n * max(dtype.itemsize, 4) // target.current().register_bytes)
    return 1 << (registers - 1).bit_length() if registers <= target.current().vector_registers else 0


def panel_fold(n: int, inner: int) -> int:
    """The rows in one line of a panel: enough to fill vectors, yet few enough to combine cheaply."""
    most = min(LINE // 2 // inner, max(n // 8, min(n, 32 // inner)))
    return 1 << max(most.bit_length() - 1, 0)


def _cuts(shape: Shape, plan: Reduction) -> Iterator[tuple[slice, ...]]:
    size = math.prod(shape)
    limit = max(size // _SLABS, _SMALLEST_SLAB)
    choices = []
    for axis, length in enumerate(shape):
        step = length if plan.first <= axis < plan.last else min(length, max(1, limit * length // size))
        size = size // length * step
        choices.append([slice(start, start + step) for start in range(0, length, step)])
    return itertools.product(*choices)


def contiguous_slabs(
    plan: Reduction, dtype: DType, inputs: Sequence[Array], out: Array | None
) -> Iterator[tuple[Any, Sequence[Array], Array]]:
    """Yield (index, inputs, out) as contiguous `dtype` arrays, given non-empty transposed ones.

    That is the arrays themselves where possible. Otherwise it is copies of slabs that span the reduced
    axes, each written back once the caller is done with it. Without an `out`, an input stands in.
    """
    arrays = inputs if out is None else (*inputs, out)
    if all(array.flags.c_contiguous and array.dtype == dtype for array in arrays):
        yield ..., inputs, arrays[-1]
        return
    for cut in _cuts(inputs[0].shape, plan):
        index: Any = (*cut, ...)
        with np.errstate(all="ignore"):
            pieces = [array[index].astype(dtype, order="C", copy=False) for array in inputs]
        if out is None:
            yield index, pieces, pieces[0]
        elif out[index].flags.c_contiguous:
            yield index, pieces, out[index]
        else:
            # The kernels work in place, so a copy of an input can receive the result.
            copies = (p for p, array in zip(pieces, inputs, strict=True) if not np.may_share_memory(p, array))
            if (staging := next(copies, None)) is None:
                staging = np.empty(pieces[0].shape, dtype)
            yield index, pieces, staging
            out[index] = staging
