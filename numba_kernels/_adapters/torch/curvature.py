"""The derivatives of cross-entropy's gradient, in PyTorch's own operations, and so of any order.

With p the softmax of a row and t its weighted, smoothed target, the gradient is
``upstream * (sum(t) * p - t)``. Its Jacobian for the logits is the symmetric
``upstream * sum(t) * (diag(p) - outer(p, p))``, so both modes apply the same product.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .edits import load_watched, save_watched
from .operator import Derivatives
from .tensors import working_dtype


def _hessian_times(
    direction: Tensor, upstream: Tensor, logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any
) -> Tensor:
    (ignore_index, smoothing), dtype = options, working_dtype(logits)
    weight = logits.new_ones(logits.shape[-1], dtype=dtype) if weight is None else weight.to(dtype)
    if target.is_floating_point():
        counted, own = torch.ones_like(upstream, dtype=torch.bool), (target.to(dtype) * weight).sum(-1)
    else:
        counted = target != ignore_index
        own = weight.index_select(0, target.where(counted, 0).flatten()).view(target.shape)
    factor = (upstream * ((1 - smoothing) * own + smoothing * weight.mean())).where(counted, 0)
    # An ignored row may hold NaN.
    p = logits.where(counted.unsqueeze(-1), 0).softmax(-1, dtype=dtype)
    moved = p * direction
    return factor.unsqueeze(-1) * (moved - p * moved.sum(-1, keepdim=True))


def _own_gradients(upstream: Tensor, logits: Tensor, *rest: Any) -> Any:
    """Each row's, in the working dtype."""
    wide = logits.to(working_dtype(logits))
    return torch.ops.numba_kernels.cross_entropy_backward(torch.ones_like(upstream), wide, *rest)


class Curvature(Derivatives):
    """The rules of the operator `cross_entropy_backward`."""

    def forward(self, context: Any, results: tuple[Tensor, ...], *arguments: Any) -> tuple[Tensor, ...]:
        context.options = arguments[4:6]
        context.save_for_forward(*arguments[:4])
        save_watched(context, arguments[:4], arguments[6] if arguments[6:] else None)
        return results

    def backward(self, context: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        (direction,), needed = upstream, context.needs_input_grad[1:]
        self.refuse_constants(("target", "weight"), needed[2:])
        if direction is None:
            return (None,) * len(needed)
        tensors, losses = load_watched(context)
        slopes = (_own_gradients(*tensors, *context.options, losses) * direction).sum(-1)
        curved = _hessian_times(direction, *tensors, *context.options).to(direction.dtype)
        return slopes, curved, *[None] * len(needed[2:])

    def jvp(self, context: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        self.refuse_constants(("target", "weight"), [tangent is not None for tangent in tangents[2:]])
        tensors: Any = [x if x is None else unpack_dual(x, level=0).primal for x in context.saved_tensors]
        total = torch.zeros_like(tensors[1])
        if tangents[0] is not None:
            total = total + _own_gradients(*tensors, *context.options) * tangents[0].unsqueeze(-1)
        if tangents[1] is not None:
            total = total + _hessian_times(tangents[1], *tensors, *context.options)
        return (total.to(tensors[1].dtype),)
