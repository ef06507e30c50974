"""PyTorch's rules for cross-entropy: which calls the kernels serve, the result's dtype, and the mean."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._core.arguments import LOSS_REDUCTIONS
from ..cross_entropy import CROSS_ENTROPY
from ..loss import reduced
from .curvature import Curvature
from .loss import TorchLoss
from .operator import PLAIN_TYPES

_HALF_DTYPES = (torch.float16, torch.bfloat16)
_FLOAT_DTYPES = (*_HALF_DTYPES, torch.float32, torch.float64)

_row_losses = TorchLoss(
    CROSS_ENTROPY,
    "Tensor input, Tensor target, Tensor? weight, SymInt ignore_index, float label_smoothing",
    curvature=Curvature(CROSS_ENTROPY.name),
)


def _is_plain(value: Any) -> bool:
    return (
        type(value) in PLAIN_TYPES and value.is_cpu and value.layout == torch.strided and not value.is_nested
    )


def _autocast_dtype(tensor: Tensor) -> torch.dtype:
    """Autocast gives PyTorch's cross-entropy float32 copies. The kernels widen as they read."""
    widened = torch.is_autocast_enabled("cpu") and tensor.dtype in _HALF_DTYPES
    return torch.float32 if widened else tensor.dtype


def _result_dtype(logits: Tensor, *others: Tensor | None) -> torch.dtype:
    dtype = _autocast_dtype(logits)
    for other in others:
        if other is not None and other.is_floating_point() and other.dtype != dtype:
            dtype = torch.promote_types(dtype, _autocast_dtype(other))
    return dtype


def _class_axis(logits: Tensor) -> int:
    return min(1, logits.ndim - 1)


def _are_valid_options(ignore_index: Any, reduction: Any, smoothing: Any) -> bool:
    fits_int64 = type(ignore_index) is int and -(1 << 63) <= ignore_index < (1 << 63)
    is_fraction = isinstance(smoothing, (int, float)) and 0 <= smoothing <= 1
    return fits_int64 and is_fraction and reduction in LOSS_REDUCTIONS


def serves(logits: Any, target: Any, weight: Any, ignore_index: Any, reduction: Any, smoothing: Any) -> bool:
    """Whether the call is a valid one that the kernels can compute, derivatives included."""
    constants = [target] if weight is None else [target, weight]
    if not all(_is_plain(tensor) for tensor in (logits, *constants)):
        return False
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in constants):
        return False
    if logits.dtype not in _FLOAT_DTYPES or logits.ndim == 0 or logits.numel() == 0:
        return False
    if not _are_valid_options(ignore_index, reduction, smoothing):
        return False
    axis = _class_axis(logits)
    if weight is not None and (weight.dtype not in _FLOAT_DTYPES or weight.shape != (logits.shape[axis],)):
        return False
    if target.dtype in _FLOAT_DTYPES:
        narrower = logits.dtype != torch.float64 and _result_dtype(logits, target, weight) == torch.float64
        return target.shape == logits.shape and ignore_index < 0 and not narrower
    return (
        target.dtype == torch.int64
        and target.shape == logits.shape[:axis] + logits.shape[axis + 1 :]
        and (weight is None or _autocast_dtype(weight) == _autocast_dtype(logits))
    )


def _total_weight(target: Tensor, counted: Tensor, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
    """What the mean over class indices divides by."""
    if weight is None:
        return counted.sum(dtype=dtype)
    shares = weight.index_select(0, target.where(counted, 0).flatten()).view_as(target)
    return shares.where(counted, 0).sum(dtype=dtype)


def evaluate(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    """The loss of a call that `serves` accepts. Only the kernels touch anything of the logits' size."""
    axis = _class_axis(logits)
    has_probabilities = target.is_floating_point()
    labels = target.movedim(axis, -1) if has_probabilities else target
    losses = _row_losses(logits.movedim(axis, -1), labels, weight, ignore_index, float(smoothing))
    if reduction == "mean" and not has_probabilities:
        counted = target != ignore_index
        # With every row ignored the mean's derivative is infinite, and `where` keeps it from the rows.
        loss = losses.where(counted, 0).sum() / _total_weight(target, counted, weight, losses.dtype)
    else:
        loss = reduced(losses, reduction)
    return loss.to(_result_dtype(logits, target, weight))
