"""Tensors as NumPy arrays, without copies, and new tensors for results."""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._extras import needs_extra

# From this size the C allocator gives each block a mapping of its own, so advice ends with the tensor.
_LEAST_ADVISED_BYTES = 32 << 20
# Linux's number. A Python built against old headers lacks the name.
_MADV_HUGEPAGE = 14


def check_cpu_tensors(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
        if tensor.device.type != "cpu":
            raise ValueError(
                f"{name} must be on the CPU, where these kernels run, got device {tensor.device}"
            )


@cache
def numpy_dtype(dtype: torch.dtype) -> Any:
    if dtype != torch.bfloat16:
        return np.dtype(str(dtype).removeprefix("torch."))
    with needs_extra("torch"):
        import ml_dtypes
    return np.dtype(ml_dtypes.bfloat16)


class _Memory:
    """Shows a tensor's elements to NumPy as bytes, and keeps it alive."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        size = tensor.itemsize
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": f"|V{size}",
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * size for stride in tensor.stride()]),
        }


def as_array(tensor: Tensor) -> Any:
    """The tensor's own memory, for as long as nobody resizes it.

    `Tensor.numpy` would forbid resizing for ever. DLPack gives NumPy no bfloat16, and with the older
    versions that we support only read-only arrays.
    """
    dtype = numpy_dtype(tensor.dtype)
    return np.asarray(_Memory(tensor)).view(dtype) if tensor.numel() else np.empty(tensor.shape, dtype)


def copied(array: Any, like: Tensor) -> Tensor:
    """`like`, a new tensor, with the array's values. One that borrowed the array could not be resized."""
    as_array(like)[...] = array
    return like


@cache
def _madvise() -> Callable[..., int]:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return prototype(("madvise", ctypes.CDLL(None)))


def empty_like(tensor: Tensor) -> Tensor:
    """`torch.empty_like`, on huge pages: faulting in small ones takes longer than the kernels do."""
    result = torch.empty_like(tensor)
    if result.nbytes >= _LEAST_ADVISED_BYTES and sys.platform == "linux":
        skipped = -result.data_ptr() % mmap.PAGESIZE
        _madvise()(result.data_ptr() + skipped, result.nbytes - skipped, _MADV_HUGEPAGE)
    return result


def working_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32
