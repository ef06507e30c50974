"""Memory for large arrays, which is recycled: faulting in fresh pages takes longer than most kernels.

An array gets a buffer through a lease, which is the `base` of the array and so is kept alive by every
view, `memoryview`, tensor and capsule of it. The buffer is idle once the lease is dead. Whoever takes an idle
buffer out of the pool owns it, so there is no lock, and one that a Ctrl-C leaves halfway is simply freed.
"""

from __future__ import annotations

import _thread
import math
import os
import sys
import time
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._simd.pointer import HUGE_PAGE, LINE_BYTES
from . import limits, settings
from .threads import without_signals

_BOUND_VARIABLE = "NUMBA_KERNELS_RECYCLE_MB"
# A buffer that is found idle so many times in a row, so many seconds apart, goes back to the system.
_IDLE_LOOKS = 4
_SECONDS_BETWEEN_LOOKS = 0.4
# For fewer elements, finding the address would cost more than alignment saves.
_WORTH_ALIGNING = 1 << 12


@cache
def _bound() -> int:
    if chosen := os.environ.get(_BOUND_VARIABLE, "").strip():
        if not chosen.isdecimal():
            raise ValueError(f"{_BOUND_VARIABLE} must be a whole number of MiB, got {chosen!r}")
        return int(chosen) << 20
    return min(1 << 30, limits.memory() // 16)


def _rounded_up(number: int, step: int) -> int:
    return -(-number // step) * step


class _Buffer:
    """Bytes that start on a huge page, since those before the first one are faulted in 4 KiB at a time."""

    def __init__(self, size: int, make: Callable[..., NDArray[Any]]) -> None:
        # The bytes skipped are never touched. Beyond `maxsize`, NumPy's refusal would be no `MemoryError`.
        self._memory = make(min(size + HUGE_PAGE, sys.maxsize), np.uint8)
        self.size = size
        self.address = _rounded_up(self._memory.ctypes.data, HUGE_PAGE)
        self.idle_looks = 0


class _Lease:
    def __init__(self, buffer: _Buffer, size: int) -> None:
        self._buffer = buffer
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (buffer.address, False),
        }


#: The buffers that may be reused, least recently lent first. Those in use count towards the bound too, so
#: the idle ones keep to it. One that is dropped from here is freed like any array, once its lease is dead.
_pool: dict[_Buffer, weakref.ref[_Lease]] = {}
_watching = _thread.allocate_lock()


def _start_afresh() -> None:
    """A forked child would copy each page that it wrote, and has no watcher."""
    global _watching
    _pool.clear()
    _watching = _thread.allocate_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def _drop_the_long_idle() -> None:
    for buffer, lease in _pool.copy().items():
        buffer.idle_looks += lease() is None
        if buffer.idle_looks >= _IDLE_LOOKS:
            _pool.pop(buffer, None)


def _watch() -> None:
    """A thread that lives while the pool has buffers. On leaving it looks for one that was just lent."""
    while _pool and _watching.acquire(blocking=False):
        try:
            while _pool:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                _drop_the_long_idle()
        finally:
            _watching.release()


def release_memory() -> None:
    """Give back the memory that is kept for reuse by large results.

    Results that are still alive are not affected, and are freed when they die.

    Examples
    --------
    >>> nk.release_memory()
    """
    _pool.clear()


def _keep_to_the_bound() -> None:
    oldest_first = list(_pool.copy())
    excess = sum(buffer.size for buffer in oldest_first) - _bound()
    for buffer in oldest_first:
        if excess > 0:
            _pool.pop(buffer, None)
            excess -= buffer.size


def _start_watching() -> None:
    try:
        with without_signals():
            _thread.start_new_thread(_watch, ())
    except RuntimeError:  # the system refuses a thread
        release_memory()


def _lend(buffer: _Buffer, size: int, is_pooled: bool) -> NDArray[Any]:
    lease = _Lease(buffer, size)
    buffer.idle_looks = 0
    if is_pooled:
        _pool[buffer] = weakref.ref(lease)
        _keep_to_the_bound()
        if not _watching.locked():
            _start_watching()
    return np.asarray(lease)


def _take_idle(size: int) -> _Buffer | None:
    """A larger buffer serves too, so that shapes which vary share one, but must not pin much more memory."""
    idle = [buffer for buffer, lease in _pool.copy().items() if lease() is None]
    for buffer in sorted(idle, key=lambda buffer: buffer.size):
        if size <= buffer.size <= size + size // 2:
            # Another thread may have taken it meanwhile, and even lent it again.
            lease = _pool.pop(buffer, None)
            if lease is not None and lease() is None:
                return buffer
    return None


def _large(size: int, zeros: bool, is_pooled: bool) -> tuple[NDArray[Any], bool]:
    """(the bytes, whether they are recycled)"""
    recycled = _take_idle(size) if is_pooled else None
    buffer = recycled or _Buffer(size, np.zeros if zeros else np.empty)
    return _lend(buffer, size, is_pooled), recycled is not None


def recycled(size: int) -> NDArray[Any]:
    """Bytes from the pool, however few."""
    return _large(size, False, size <= _bound())[0]


def obtain(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    strides: tuple[int, ...] | None = None,
    *,
    zeros: bool = False,
    recycle: bool = True,
) -> tuple[NDArray[Any], bool, bool]:
    """(a dense array, whether it is in no cache, whether it is full of zeros). `dtype` holds no objects.

    A recycled array is cold and holds an earlier result. With `zeros`, a large one that is not recycled is
    zero pages, which cost nothing until they are touched.
    """
    size = math.prod(shape) * dtype.itemsize
    is_large = settings.is_large(size)
    is_pooled = is_large and recycle and size <= _bound()
    for _ in range(2):
        try:
            memory, is_recycled = _large(size, zeros, is_pooled) if is_large else (None, False)
            array = np.ndarray(shape, dtype, memory, 0, strides)
            return array, is_recycled, zeros and is_large and not is_recycled
        except MemoryError:
            release_memory()
    raise MemoryError(f"cannot allocate an array of shape {shape} and dtype {dtype}")


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A C-contiguous array, every element of which the caller must write."""
    if not settings.is_large(math.prod(shape) * dtype.itemsize):
        try:
            return np.empty(shape, dtype)
        except MemoryError:
            pass  # `obtain` gives idle memory back and tries again
    return obtain(shape, dtype)[0]


def filled(shape: tuple[int, ...], dtype: np.dtype[Any], value: ArrayLike) -> NDArray[Any]:
    """A C-order array of a number, or of an array that broadcasts to it."""
    array = allocate(shape, dtype)
    array[...] = value
    return array


def scratch(dtype: np.dtype[Any], *shapes: tuple[int, ...]) -> list[NDArray[Any]]:
    """Arrays that start on cache lines, so that no whole vector straddles two. They are recycled as one."""
    sizes = list(map(math.prod, shapes))
    if sum(sizes) < _WORTH_ALIGNING:
        return [allocate(shape, dtype) for shape in shapes]
    line = LINE_BYTES // dtype.itemsize
    memory = allocate((sum(sizes) + line * len(sizes),), dtype)
    at = (-memory.ctypes.data % LINE_BYTES) // dtype.itemsize
    arrays = []
    for shape, size in zip(shapes, sizes, strict=True):
        arrays.append(memory[at : at + size].reshape(shape))
        at += _rounded_up(size, line)
    return arrays
