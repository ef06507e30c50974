"""Where a result goes: the caller's `out`, or fresh memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arguments import check_shape, is_masked
from .dtypes import Array, DType

#: From this size the C allocator maps new pages for every array, and no cache holds one.
LARGE_BYTES = 32 << 20
_HUGE_PAGE = 2 << 20


def allocate(shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False) -> Array:
    """A C-contiguous array. A large one starts on a huge page, if 4% of slack allows.

    The part of an allocation before its first huge-page boundary is faulted in 4 KiB at a time, which
    can take as long as all the rest. The bytes skipped here are never touched, so they use no memory.
    """
    make = np.zeros if zeroed else np.empty
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE_BYTES:
        return make(shape, dtype)
    slack = min(_HUGE_PAGE, size // 24)
    try:
        memory = make(size + slack, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(f"cannot allocate a result of shape {shape} and dtype {dtype}") from None
    skipped = -memory.ctypes.data % _HUGE_PAGE
    return np.ndarray(shape, dtype, memory, skipped if skipped <= slack else skipped % 64)


def _is_same_view(a: Array, b: Array) -> bool:
    if a is b:
        return True
    if a.shape != b.shape or a.dtype != b.dtype or a.ctypes.data != b.ctypes.data:
        return False
    return all(n == 1 or i == j for n, i, j in zip(a.shape, a.strides, b.strides, strict=True))


def writable(
    out: Any,
    shape: tuple[int, ...],
    dtype: DType,
    *,
    in_place: Sequence[Array] = (),
    apart: Sequence[Array | None] = (),
) -> Array | None:
    """Check `out`, and return it as a plain array if a kernel may write to it directly.

    It may be exactly one of `in_place`. After any other overlap, or without an `out`, the answer
    is None: compute into fresh memory, and `deliver` will copy.
    """
    if out is None:
        return None
    if not isinstance(out, np.ndarray) or is_masked(out):
        raise TypeError(f"out must be a NumPy array without a mask, got {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out must have the result's dtype {dtype}, got {out.dtype}")
    check_shape(out, shape, "out", "that of the result")
    if not out.flags.writeable:
        raise ValueError("out must be writable, got a read-only array")
    if (
        0 in out.strides
        and out.size
        and any(n > 1 and not s for n, s in zip(shape, out.strides, strict=True))
    ):
        raise ValueError(f"out must not be a broadcast view, got strides {out.strides}")
    plain = np.asarray(out)
    for array in in_place:
        if np.may_share_memory(array, plain) and not _is_same_view(array, plain):
            return None
    for other in apart:
        if other is not None and np.may_share_memory(other, plain):
            return None
    return plain


def is_plain_out(out: Any, a: Array, b: Array) -> bool:
    """A quick test for the usual `out`: C-contiguous, like `a`, and either one of the inputs or apart."""
    if not (type(out) is np.ndarray and out.dtype is a.dtype and out.shape == a.shape):
        return False
    flags, shares = out.flags, np.may_share_memory
    if not (flags.c_contiguous and flags.writeable):
        return False
    return (out is a or not shares(out, a)) and (out is b or b is a or not shares(out, b))


def deliver(result: Array, out: Array | None) -> Array:
    """What a public function returns: `out`, holding the result, if there is one."""
    if out is None:
        return result
    if result is not out and not np.may_share_memory(result, out):
        np.copyto(out, result)
    return out


def should_stream(target: Array | None, *inputs: Array) -> bool:
    """Whether stores should bypass the cache, which saves reading a large `out` before writing it.

    Fresh pages, which the system has just zeroed, and in-place rows are in cache already.
    """
    if target is None or target.nbytes < LARGE_BYTES:
        return False
    return not any(np.may_share_memory(target, array) for array in inputs)
