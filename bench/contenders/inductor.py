"""`torch.compile`, for fixed shapes. It needs a C++ compiler."""

from functools import partial

import torch

from .. import formulas
from .torch import load, unload, use_threads

__all__ = ["fuse", "load", "unload", "use_threads"]

_COMPILED = formulas.written_with(
    torch, torch.logsumexp, partial(torch.compile, fullgraph=True, dynamic=False)
)


def fuse(name, *tensors):
    return partial(getattr(_COMPILED, name), *tensors)
