"""An array that a formula closes over is read only when the formula has returned, and may change before."""

from __future__ import annotations

import mmap

import numpy as np

from .._core.dtypes import Array, is_real, native
from .._runtime import memory
from .program import built
from .reading import array_entry

# Up to this size, NumPy copies an array in less time than it takes to start a kernel.
_SMALL_BYTES = 16 << 10
# From this size, the C library gives back the pages of a copy and a result that are freed together. Faulting
# them in again on the next call would take longer than most formulas.
_RECYCLED_BYTES = 128 << 10


def _is_constant(array: Array) -> bool:
    """Whether it is read-only all the way to the owner of its memory."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        if owner.flags.writeable:
            return False
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        return memoryview(owner).readonly
    return owner is None or isinstance(owner, bytes)


def _recycled_like(array: Array) -> Array:
    """With its axes in the same order in memory."""
    slowest_first = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    room = memory.recycled(array.nbytes)
    dense = room.view(native(array.dtype)).reshape([array.shape[axis] for axis in slowest_first])
    return dense.transpose([slowest_first.index(axis) for axis in range(array.ndim)])


def _copied(array: Array) -> Array:
    """By the formula that returns its argument."""
    only_place = 0
    run = built((array_entry(array),), ((only_place,),)).plan.run
    out = _recycled_like(array) if array.nbytes >= _RECYCLED_BYTES else None
    return run(arrays=(array,), floats=(), integers=(), out=(out,))


def snapshot(array: Array) -> Array:
    """An array that keeps the values which this one has now."""
    if array.nbytes <= _SMALL_BYTES:
        return array.copy("K")
    if _is_constant(array) or not is_real(array.dtype):  # the tape will refuse the latter
        return array
    if 0 not in array.strides:
        return _copied(array)
    distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    return np.broadcast_to(_copied(distinct), array.shape)
