"""Tensors as NumPy arrays and back, without copies."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._extras import needs_extra
from ..._runtime.memory import allocate


def check_cpu_tensors(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
        if tensor.device.type != "cpu":
            raise ValueError(
                f"{name} must be on the CPU, where these kernels run, got device {tensor.device}"
            )


def as_array(tensor: Tensor) -> Any:
    """The tensor's own memory."""
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy(force=True)
    with needs_extra("torch"):
        import ml_dtypes
    return tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def as_tensor(array: Any) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def empty_like(tensor: Tensor) -> Tensor:
    """`torch.empty_like`, strides and all, from our allocator because that asks for huge pages."""
    if not tensor.numel():
        return torch.empty_like(tensor)
    strides = torch.empty_like(tensor, device="meta").stride()
    memory = allocate((tensor.numel(),), as_array(tensor).dtype)
    steps = [stride * memory.itemsize for stride in strides]
    return as_tensor(np.ndarray(tuple(tensor.shape), memory.dtype, memory, strides=steps))


def working_dtype(tensor: Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32
