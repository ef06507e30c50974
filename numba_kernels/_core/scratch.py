"""New arrays from `allocate`, which drops idle buffers before it gives up."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from .._runtime.memory import allocate
from .._simd.pointer import LINE_BYTES
from .dtypes import FLOAT64, Array, DType, Shape


def scratch(*shape: int) -> Array:
    """Uninitialised float64 that starts on a cache line, so that no whole vector straddles two."""
    size = math.prod(shape)
    if size < 1 << 12:  # finding the address would cost more than it saves
        return allocate(shape, FLOAT64)
    memory = allocate((size + LINE_BYTES // 8,), FLOAT64)
    skipped = -memory.ctypes.data % LINE_BYTES // 8
    return memory[skipped : skipped + size].reshape(shape)


def filled(shape: Shape, dtype: DType, value: ArrayLike) -> Array:
    """A C-order array of a number, or of an array that broadcasts to it."""
    array = allocate(shape, dtype)
    array[...] = value
    return array


def narrowed(array: Array, dtype: DType) -> Array:
    """`array` itself if it has `dtype`, and otherwise a copy that raises no overflow warning."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        return filled(array.shape, dtype, array)
