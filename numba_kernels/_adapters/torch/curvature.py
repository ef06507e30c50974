"""The derivatives of cross-entropy's gradient, in PyTorch's own operations, and so of any order.

With p the softmax of a row and t its weighted, smoothed target, the gradient is
``upstream * (sum(t) * p - t)``. Its Jacobian for the logits is the symmetric
``upstream * sum(t) * (diag(p) - outer(p, p))``, so both modes apply the same product.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .edits import load_watched, save_watched
from .operator import Derivatives, needed_gradients, saved_primals
from .tensors import working_dtype


def _hessian_times(
    direction: Tensor, upstream: Tensor, logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any
) -> Tensor:
    ignore_index, smoothing = options
    dtype = working_dtype(logits)
    weight = logits.new_ones(logits.shape[-1], dtype=dtype) if weight is None else weight.to(dtype)
    if target.is_floating_point():
        counted = torch.ones_like(upstream, dtype=torch.bool)
        target_weight = (target.to(dtype) * weight).sum(-1)
    else:
        counted = target != ignore_index
        target_weight = weight.index_select(0, target.where(counted, 0).flatten()).view(target.shape)
    target_sum = (1 - smoothing) * target_weight + smoothing * weight.mean()
    factor = (upstream * target_sum).where(counted, 0)
    # An ignored row may hold NaN.
    p = logits.where(counted.unsqueeze(-1), 0).softmax(-1, dtype=dtype)
    moved = p * direction
    return factor.unsqueeze(-1) * (moved - p * moved.sum(-1, keepdim=True))


def _row_gradients(upstream: Tensor, logits: Tensor, *rest: Any) -> Any:
    """Each row's gradient before `upstream` scales it, in the working dtype."""
    wide = logits.to(working_dtype(logits))
    return torch.ops.numba_kernels.cross_entropy_backward(torch.ones_like(upstream), wide, *rest)


class Curvature(Derivatives):
    """The rules of the operator `cross_entropy_backward`."""

    def forward(self, context: Any, results: tuple[Tensor, ...], *arguments: Any) -> tuple[Tensor, ...]:
        upstream, logits, target, weight, ignore_index, smoothing, *any_losses = arguments
        tensors = (upstream, logits, target, weight)
        context.options = (ignore_index, smoothing)
        context.save_for_forward(*tensors)
        # The dispatcher leaves out a last argument that has its default.
        save_watched(context, tensors, any_losses[0] if any_losses else None)
        return results

    def backward(self, context: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        (direction,) = upstream
        needed = needed_gradients(context)
        needed_of_constants = needed[2:]
        self.refuse_constants(("target", "weight"), needed_of_constants)
        if direction is None:
            return (None,) * len(needed)
        tensors, losses = load_watched(context)
        slopes = (_row_gradients(*tensors, *context.options, losses) * direction).sum(-1)
        curved = _hessian_times(direction, *tensors, *context.options).to(direction.dtype)
        return slopes, curved, *[None] * len(needed_of_constants)

    def jvp(self, context: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        upstream_tangent, logits_tangent, *others = tangents
        self.refuse_constants(("target", "weight"), [tangent is not None for tangent in others])
        tensors = saved_primals(context)
        logits = tensors[1]
        total = torch.zeros_like(logits)
        if upstream_tangent is not None:
            total = total + _row_gradients(*tensors, *context.options) * upstream_tangent.unsqueeze(-1)
        if logits_tangent is not None:
            total = total + _hessian_times(logits_tangent, *tensors, *context.options)
        return (total.to(logits.dtype),)
