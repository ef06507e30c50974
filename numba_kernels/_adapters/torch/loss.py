"""A `Loss` as two PyTorch operators, forward and backward, with first derivatives in both modes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

import numba_kernels as nk

from ..loss import Loss
from .operator import Derivatives, define_operator
from .tensors import as_array, copied, empty_like, working_dtype


def _on_host(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(as_array(value) if isinstance(value, Tensor) else value for value in values)


def _residual_keyword(saved: Tensor) -> dict[str, Any]:
    return {"residual": as_array(saved)} if saved.numel() else {}


def _scale(saved: Tensor, upstream: Tensor) -> tuple[Tensor]:
    """A new tensor, so that the saved gradient survives for a second backward pass."""
    out = empty_like(saved)
    nk.rnnt_grad(as_array(saved), as_array(upstream), out=as_array(out))
    return (out,)


_scaled = define_operator(
    "rnnt_grad",
    "Tensor saved_grad, Tensor loss_grad",
    1,
    compute=_scale,
    describe=lambda saved, upstream: (torch.empty_like(saved),),
    derivatives=Derivatives("loss"),
)


class TorchLoss(Derivatives):
    """Registers `loss`, whose arguments `parameters` lists in PyTorch's schema language. Call it for losses.

    The forward operator takes a last argument `differentiate`, and returns the losses and each sample's own
    gradient if that is set, or else an empty tensor. It is only a hint: with nothing saved, the backward
    operator computes the gradient, so a graph traced without gradients still has them. A loss with a
    residual saves that instead, and its backward operator takes it as a last argument.
    """

    def __init__(self, loss: Loss, parameters: str) -> None:
        super().__init__(loss.name)
        self.loss = loss
        self.names = [parameter.split()[-1] for parameter in parameters.split(",")]
        self.losses = define_operator(
            loss.name,
            f"{parameters}, bool differentiate",
            2,
            compute=self._compute_losses,
            describe=self._describe_losses,
            derivatives=self,
        )
        self.gradients = define_operator(
            f"{loss.name}_backward",
            f"Tensor upstream, {parameters}" + (", Tensor residual" if loss.residual_shape else ""),
            loss.differentiable,
            compute=self._compute_gradients,
            describe=self._describe_gradients,
            derivatives=Derivatives(loss.name),
        )

    def __call__(self, first: Tensor, *rest: Any) -> Tensor:
        # `jit.trace` checks its graph against a second one, made without gradients.
        inputs = (first, *rest)[: self.loss.differentiable]
        wanted = any(x is not None and x.requires_grad for x in inputs)
        wanted = wanted and torch.is_grad_enabled() and not torch.jit.is_tracing()
        saves = self.loss.residual_shape is not None or self.loss.saves_gradient(first.dtype.itemsize)
        return self.losses(first, *rest, wanted and saves)[0]

    def _empty_losses(self, first: Tensor) -> Tensor:
        return first.new_empty(first.shape[: self.loss.sample_axes], dtype=working_dtype(first))

    def _empty_saved(self, first: Tensor, *rest: Any) -> Tensor:
        """The forward operator's second result, unless that is a gradient."""
        if self.loss.residual_shape is None:
            return first.new_empty(0)
        return first.new_empty(self.loss.residual_shape(first, *rest) if rest[-1] else 0, dtype=torch.int32)

    def _compute_losses(self, first: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        *arguments, differentiate = _on_host((first, *rest))
        if differentiate and self.loss.losses_and_gradient:
            saved = empty_like(first)
            losses = self.loss.losses_and_gradient(as_array(saved), *arguments)
        else:
            saved = self._empty_saved(first, *rest)
            losses = self.loss.losses(*arguments, **_residual_keyword(saved))
        return copied(losses, self._empty_losses(first)), saved

    def _describe_losses(self, first: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        is_gradient = rest[-1] and self.loss.losses_and_gradient
        saved = torch.empty_like(first) if is_gradient else self._empty_saved(first, *rest)
        return self._empty_losses(first), saved

    def _compute_gradients(self, upstream: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        out = [None if x is None else empty_like(x) for x in arguments[: self.loss.differentiable]]
        keywords = _residual_keyword(arguments[-1]) if self.loss.residual_shape else {}
        self.loss.gradients(
            _on_host(out), as_array(upstream), *_on_host(arguments[: len(self.names)]), **keywords
        )
        return tuple(upstream.new_empty(0) if grad is None else grad for grad in out)

    def _describe_gradients(self, upstream: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        inputs = arguments[: self.loss.differentiable]
        return tuple(upstream.new_empty(0) if x is None else torch.empty_like(x) for x in inputs)

    def forward(self, context: Any, results: tuple[Tensor, ...], *arguments: Any) -> tuple[Tensor, ...]:
        losses, saved = results
        tensors = [value for value in arguments if value is None or isinstance(value, Tensor)]
        context.options = arguments[len(tensors) : -1]
        context.scales = arguments[-1] and self.loss.saves_gradient(saved.dtype.itemsize)
        context.mark_non_differentiable(saved)
        context.save_for_forward(*tensors)
        if not context.scales:
            context.save_for_backward(*tensors, *([saved] if self.loss.residual_shape else []))
            return losses, saved
        # The logits may now be freed. This copy stands for them in the backward pass, which would
        # otherwise look constant and have a second derivative of 0.
        witness = losses.clone()
        context.save_for_backward(saved, witness)
        return losses, saved, witness

    def backward(self, context: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        weights, needed = upstream[0], context.needs_input_grad[1:]
        self._refuse_constants(needed)
        grads: Sequence[Tensor] = ()
        if weights is not None and context.scales:
            saved, witness = context.saved_tensors
            weights = weights.where(witness.new_ones((), dtype=torch.bool), witness)
            shape = (saved.shape[0], *[1] * (4 - saved.ndim), *saved.shape[1:])
            grads = [_scaled(saved.view(shape), weights)[0].view(saved.shape)]
        elif weights is not None:
            tensors, count = context.saved_tensors, len(self.names) - len(context.options)
            grads = self.gradients(weights, *tensors[:count], *context.options, *tensors[count:])
        return tuple(grads[i] if need and grads else None for i, need in enumerate(needed))

    def jvp(self, context: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        self._refuse_constants([tangent is not None for tangent in tangents])
        loss = self.loss
        tensors: Any = [x if x is None else unpack_dual(x, level=0).primal for x in context.saved_tensors]
        # Widened, so that no gradient is rounded to 16 bits on its way into a float32 sum.
        wide: Any = [x if x is None else x.to(working_dtype(x)) for x in tensors[: loss.differentiable]]
        arguments = (*wide, *tensors[loss.differentiable :], *context.options)
        if loss.residual_shape:  # once, for all the gradients below
            arguments = (*arguments, self.losses(*arguments, True)[1])
        ones = wide[0].new_ones(wide[0].shape[: loss.sample_axes])

        def slope(upstream: Tensor, inputs: range, kept: int) -> Any:
            moving = [(i, tangent) for i in inputs if (tangent := tangents[i]) is not None]
            grads = self.gradients(upstream, *arguments) if moving else ()
            # Padding has gradient 0, and its tangent may be NaN.
            products = [grads[i] * tangent.where(grads[i] != 0, 0) for i, tangent in moving]
            return sum(product.sum(tuple(range(kept, product.ndim))) for product in products)

        total = slope(ones, range(loss.per_sample), ones.ndim)
        shared = range(loss.per_sample, loss.differentiable)
        if ones.numel() and any(tangents[i] is not None for i in shared):
            # A shared array's gradient is a sum over the samples, so each needs a pass of its own.
            picks = ones.flatten().diag().view(-1, *ones.shape)
            total = total + torch.stack([slope(pick, shared, 0) for pick in picks]).view(ones.shape)
        total = total + torch.zeros_like(ones)
        return (total, None, total.clone()) if context.scales else (total, None)

    def _refuse_constants(self, wanted: Sequence[bool]) -> None:
        for i in range(self.loss.differentiable, len(self.names)):
            if wanted[i]:
                raise NotImplementedError(
                    f"numba_kernels' {self.name} has no derivative with respect to {self.names[i]}: "
                    "detach it, or use a loss written in PyTorch's own operations"
                )
