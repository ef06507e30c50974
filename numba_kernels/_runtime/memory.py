"""Memory for large arrays, which is recycled: faulting in fresh pages takes longer than most kernels.

An array gets a buffer through a lease, which is the `base` of the array and so is kept alive by every
view, `memoryview`, tensor and capsule of it. The buffer is idle once the lease is dead. No lock is ever
waited for, since a lease may die on any thread at any moment.
"""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: From this size the C allocator maps new pages for every array, and no cache holds one.
LARGE_BYTES = 32 << 20
HUGE_PAGE = 2 << 20
_SETTING = "NUMBA_KERNELS_RECYCLE_MB"
# A Python built against old Linux headers, such as conda's, lacks the name.
_MADV_FREE = getattr(mmap, "MADV_FREE", 8 if sys.platform == "linux" else 0)


@cache
def _bound() -> int:
    if chosen := os.environ.get(_SETTING, "").strip():
        if not chosen.isdecimal():
            raise ValueError(f"{_SETTING} must be a whole number of MiB, got {chosen!r}")
        return int(chosen) << 20
    memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE if hasattr(os, "sysconf") else 1 << 34
    return min(1 << 30, memory // 16)


class _Buffer:
    """Bytes that start on a huge page, since those before the first one are faulted in 4 KiB at a time."""

    def __init__(self, size: int, make: Callable[..., NDArray[Any]]) -> None:
        # The bytes skipped are never touched. Beyond `maxsize`, NumPy's refusal would be no `MemoryError`.
        self._memory = make(min(size + HUGE_PAGE, sys.maxsize), np.uint8)
        self.size, self.address = size, -(-self._memory.ctypes.data // HUGE_PAGE) * HUGE_PAGE
        #: Held from when a caller picks the buffer until its lease is dead.
        self.in_use = threading.Lock()
        self.in_use.acquire()

    def on_lease_end(self) -> Callable[[object], object]:
        """Offer the pages to the system, then become idle.

        This is made of built-ins alone: Python would swallow a Ctrl-C that arrived in its own code here.
        """
        steps: list[Callable[[], object]] = [self.in_use.release]
        if _MADV_FREE:
            steps.insert(0, partial(_madvise(), self.address, self.size & -HUGE_PAGE, _MADV_FREE))
        return partial(next, zip(*[iter(step, self) for step in steps], strict=True))


@cache
def _madvise() -> Callable[..., int]:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return prototype(("madvise", ctypes.CDLL(None)))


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

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.clear)  # a child would copy each page that it wrote


def release_memory() -> None:
    """Give back the memory that is kept for reuse by large results.

    Results that are still alive are not affected, and are freed when they die.

    Examples
    --------
    >>> nk.release_memory()
    """
    _pool.clear()


def _lend(buffer: _Buffer, size: int, is_pooled: bool) -> NDArray[Any]:
    lease = _Lease(buffer, size)
    _pool.pop(buffer, None)
    if is_pooled:
        _pool[buffer] = weakref.ref(lease, buffer.on_lease_end())
        known = list(_pool.copy())
        excess = sum(other.size for other in known) - _bound()
        for other in known:
            if excess > 0:
                _pool.pop(other, None)
                excess -= other.size
    return np.asarray(lease)


def _large(size: int, zeros: bool, is_pooled: bool) -> tuple[NDArray[Any], bool]:
    # A larger buffer serves too, so that shapes which vary share one, but must not pin much more memory.
    fitting = [buffer for buffer in _pool.copy() if size <= buffer.size <= size + size // 2 and is_pooled]
    for buffer in sorted(fitting, key=lambda buffer: buffer.size):
        if buffer.in_use.acquire(blocking=False):
            return _lend(buffer, size, is_pooled), True
    return _lend(_Buffer(size, np.zeros if zeros else np.empty), size, is_pooled), False


def obtain(
    shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None = None, *,
    zeros: bool = False, recycle: bool = True,
) -> tuple[NDArray[Any], bool, bool]:  # fmt: skip
    """(a dense array, whether it is in no cache, whether it is full of zeros). `dtype` holds no objects.

    A recycled array is cold and holds an earlier result. With `zeros`, a large one that is not recycled is
    zero pages, which cost nothing until they are touched.
    """
    is_large = (size := math.prod(shape) * dtype.itemsize) >= LARGE_BYTES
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
    return obtain(shape, dtype)[0]
