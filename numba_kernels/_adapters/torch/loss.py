"""A `Loss` as two PyTorch operators, forward and backward, with first derivatives in both modes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import numba_kernels as nk

from ..loss import Loss
from .edits import check_unedited, load_watched, save_watched
from .operator import Derivatives, define_operator, needed_gradients, saved_primals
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
    results=1,
    compute=_scale,
    describe=lambda saved, upstream: (torch.empty_like(saved),),
    derivatives=Derivatives("loss"),
)


def _scaled_by_sample(saved: Tensor, upstream: Tensor) -> Tensor:
    """`rnnt_grad` wants four axes."""
    batch, *others = saved.shape
    missing = [1] * (4 - saved.ndim)
    (scaled,) = _scaled(saved.view(batch, *missing, *others), upstream)
    return scaled.view(saved.shape)


def _inner_product(grad: Tensor, tangent: Tensor, kept: int) -> Tensor:
    """Over all but `kept` axes."""
    # Padding has gradient 0, and its tangent may be NaN. Any other 0 may have a derivative.
    step = tangent.where((grad != 0) | tangent.isfinite(), 0)
    return (grad * step).sum(tuple(range(kept, grad.ndim)))


class TorchLoss(Derivatives):
    """Registers `loss`, whose arguments `parameters` lists in PyTorch's schema language. Call it for losses.

    The forward operator takes a last argument `differentiate`, and returns the losses and each sample's own
    gradient if that is set, or else an empty tensor. It is only a hint: with nothing saved, the backward
    operator computes the gradient, so a graph traced without gradients still has them. A loss with a
    residual saves that instead, and its backward operator takes it as a last argument. Any other's takes
    the losses, which its inputs must still have.

    `curvature` holds the backward operator's own derivatives, and `reword` is as in `define_operator`.
    """

    def __init__(
        self,
        loss: Loss,
        parameters: str,
        *,
        curvature: Derivatives | None = None,
        reword: Callable[..., str] | None = None,
    ) -> None:
        super().__init__(loss.name)
        self.loss = loss
        self.names = [parameter.split()[-1] for parameter in parameters.split(",")]
        self.losses = define_operator(
            loss.name,
            f"{parameters}, bool differentiate",
            results=2,
            compute=self._compute_losses,
            describe=self._describe_losses,
            derivatives=self,
            reword=reword,
        )
        last = "Tensor residual" if loss.residual_shape else "Tensor? losses=None"
        self.gradients = define_operator(
            f"{loss.name}_backward",
            f"Tensor upstream, {parameters}, {last}",
            results=loss.differentiable,
            compute=self._compute_gradients,
            describe=self._describe_gradients,
            derivatives=curvature or Derivatives(loss.name),
        )

    def __call__(self, first: Tensor, *rest: Any) -> Tensor:
        inputs = (first, *rest)[: self.loss.differentiable]
        requires_grad = any(x is not None and x.requires_grad for x in inputs)
        # `jit.trace` checks its graph against a second one, made without gradients.
        expects_backward = requires_grad and torch.is_grad_enabled() and not torch.jit.is_tracing()
        saves = self.loss.residual_shape is not None or self.loss.saves_gradient(first.dtype.itemsize)
        losses, _ = self.losses(first, *rest, expects_backward and saves)
        return losses

    def _empty_losses(self, first: Tensor) -> Tensor:
        return first.new_empty(first.shape[: self.loss.sample_axes], dtype=working_dtype(first))

    def _empty_saved(self, first: Tensor, *rest: Any) -> Tensor:
        """The forward operator's second result, unless that is a gradient."""
        if self.loss.residual_shape is None:
            return first.new_empty(0)
        differentiate = rest[-1]
        shape = self.loss.residual_shape(first, *rest) if differentiate else (0,)
        return first.new_empty(shape, dtype=torch.int32)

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
        differentiate = rest[-1]
        is_gradient = differentiate and self.loss.losses_and_gradient
        saved = torch.empty_like(first) if is_gradient else self._empty_saved(first, *rest)
        return self._empty_losses(first), saved

    def _compute_gradients(self, upstream: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        out = [None if x is None else empty_like(x) for x in arguments[: self.loss.differentiable]]
        count = len(self.names)
        inputs = _on_host(arguments[:count])
        if self.loss.residual_shape:
            residual = arguments[count]
            self.loss.gradients(_on_host(out), as_array(upstream), *inputs, **_residual_keyword(residual))
        else:
            losses = self.loss.gradients(_on_host(out), as_array(upstream), *inputs)
            # The dispatcher leaves out a last argument that has its default.
            forward_losses = arguments[count] if len(arguments) > count else None
            if forward_losses is not None:
                losses = self.loss.losses(*inputs) if losses is None else losses
                check_unedited(self.name, as_array(forward_losses), losses)
        return tuple(upstream.new_empty(0) if grad is None else grad for grad in out)

    def _describe_gradients(self, upstream: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        inputs = arguments[: self.loss.differentiable]
        return tuple(upstream.new_empty(0) if x is None else torch.empty_like(x) for x in inputs)

    def forward(self, context: Any, results: tuple[Tensor, ...], *arguments: Any) -> tuple[Tensor, ...]:
        losses, saved = results
        tensors = [value for value in arguments if value is None or isinstance(value, Tensor)]
        *options, differentiate = arguments[len(tensors) :]
        context.options = tuple(options)
        context.has_gradient = differentiate and self.loss.saves_gradient(saved.dtype.itemsize)
        context.mark_non_differentiable(saved)
        context.save_for_forward(*tensors)
        context.has_witness = context.has_gradient or self.loss.residual_shape is not None
        if not context.has_witness:
            save_watched(context, tensors, losses)
            return losses, saved
        # A residual holds for these values only, and the inputs of such a loss are small beside its work.
        keeps_inputs = not context.has_gradient and torch.is_grad_enabled() and any(context.needs_input_grad)
        copies = [x if x is None else x.detach().clone() for x in tensors] if keeps_inputs else []
        # The inputs may now be edited or freed. This copy stands for them in the backward pass, which would
        # otherwise look constant and have a second derivative of 0.
        witness = losses.clone()
        context.save_for_backward(*copies, saved, witness)
        return losses, saved, witness

    def backward(self, context: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        weights = upstream[0]
        needed = needed_gradients(context)
        self._refuse_constants(needed)
        grads = () if weights is None else self._pull_back(context, weights)
        return tuple(grads[i] if need and grads else None for i, need in enumerate(needed))

    def _pull_back(self, context: Any, weights: Tensor) -> tuple[Tensor, ...]:
        if not context.has_witness:
            tensors, losses = load_watched(context)
            return self.gradients(weights, *tensors, *context.options, losses)
        *tensors, saved, witness = context.saved_tensors
        always = witness.new_ones((), dtype=torch.bool)
        weights = weights.where(always, witness)  # unchanged, but autograd now sees the witness in it
        if context.has_gradient:
            return (_scaled_by_sample(saved, weights),)
        return self.gradients(weights, *tensors, *context.options, saved)

    def jvp(self, context: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        self._refuse_constants([tangent is not None for tangent in tangents])
        loss = self.loss
        tensors = saved_primals(context)
        # Widened, so that no gradient is rounded to 16 bits on its way into a float32 sum.
        wide: Any = [x if x is None else x.to(working_dtype(x)) for x in tensors[: loss.differentiable]]
        arguments = (*wide, *tensors[loss.differentiable :], *context.options)
        if loss.residual_shape:  # once, for all the gradients below
            differentiate = True
            _, residual = self.losses(*arguments, differentiate)
            arguments = (*arguments, residual)
        ones = wide[0].new_ones(wide[0].shape[: loss.sample_axes])

        def slope(upstream: Tensor, inputs: range, kept: int) -> Any:
            moving = [(i, tangent) for i in inputs if (tangent := tangents[i]) is not None]
            grads = self.gradients(upstream, *arguments) if moving else ()
            return sum(_inner_product(grads[i], tangent, kept) for i, tangent in moving)

        total = slope(ones, range(loss.per_sample), ones.ndim)
        shared = range(loss.per_sample, loss.differentiable)
        if ones.numel() and any(tangents[i] is not None for i in shared):
            # A shared array's gradient is a sum over the samples, so each needs a pass of its own.
            one_hots = ones.flatten().diag().view(-1, *ones.shape)
            total = total + torch.stack([slope(one_hot, shared, 0) for one_hot in one_hots]).view(ones.shape)
        total = total + torch.zeros_like(ones)  # a tensor, even if nothing moved
        return (total, None, total.clone()) if context.has_witness else (total, None)

    def _refuse_constants(self, wanted: Sequence[bool]) -> None:
        self.refuse_constants(self.names[self.loss.differentiable :], wanted[self.loss.differentiable :])
