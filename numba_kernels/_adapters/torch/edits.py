"""Noticing that a loss's inputs changed before its backward pass, behind autograd's back.

A write through `.numpy()` or `.data` leaves the version counter alone. PyTorch's own losses save a result
and do not mind, but a backward pass that reads the inputs again would differentiate other values. It also
finds the losses again, so those are compared.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..._core.dtypes import Array

# The losses' accuracy, in units of their dtype's epsilon. The two passes need not round alike.
_LOSS_ROUNDING = 16


def _storages(tensors: Sequence[Tensor | None]) -> list[Any]:
    try:
        return [weakref.ref(tensor.untyped_storage()) for tensor in tensors if tensor is not None]
    except NotImplementedError:  # inside `torch.func`, which allows no hooks
        return []


def save_watched(context: Any, inputs: Sequence[Tensor | None], losses: Tensor | None) -> None:
    context.storages = _storages(inputs)
    # The compiler, whose stand-ins are subclasses, may compute the inputs again and round them otherwise.
    # It has PyTorch's own losses read them again too.
    copy = losses.detach().clone() if losses is not None and type(losses) is Tensor else None
    context.save_for_backward(*inputs, copy)


def load_watched(context: Any) -> tuple[Sequence[Any], Tensor | None]:
    """(the inputs, the losses that they must still have).

    There are no such losses if a saved-tensor hook put a copy in an input's place. No edit reaches that,
    and the hook may have compressed it on purpose.
    """
    *inputs, losses = context.saved_tensors
    are_the_originals = _storages(inputs) == context.storages
    return inputs, (losses if are_the_originals else None)


def check_unedited(name: str, before: Array, now: Array) -> None:
    slack = _LOSS_ROUNDING * np.finfo(before.dtype).eps
    if before.tobytes() != now.tobytes() and not np.allclose(now, before, slack, slack, equal_nan=True):
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            f"operation: the inputs of numba_kernels' {name} no longer give the loss of the forward pass. "
            "Edit a clone, or edit them after the backward pass"
        )
