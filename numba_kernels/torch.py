"""torchaudio's RNN-T loss on this package's kernels: change the import and nothing else."""

from __future__ import annotations

from typing import Any

import numpy as np

import numba_kernels as nk

from ._api.arguments import check_reduction
from ._api.outputs import allocate
from ._extras import needs_extra

with needs_extra("torch"):
    import torch
    from torch import Tensor

__all__ = ["RNNTLoss", "rnnt_loss"]


def _as_array(tensor: Tensor) -> Any:
    """The tensor's own memory."""
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy(force=True)
    with needs_extra("torch"):
        import ml_dtypes
    return tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def _as_tensor(array: Any) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _empty_like(tensor: Tensor) -> Any:
    """A contiguous array, from NumPy's allocator because that asks for huge pages."""
    return allocate(tuple(tensor.shape), _as_array(tensor).dtype)


@torch.library.custom_op("numba_kernels::rnnt_loss", mutates_args=(), device_types="cpu")
def _losses_and_grads(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    clamp: float,
    fused_log_softmax: bool,
    fastemit_lambda: float,
    differentiate: bool,
) -> tuple[Tensor, Tensor]:
    """Each sample's loss, and its gradient if `differentiate` (else an empty tensor)."""
    arrays = [_as_array(tensor) for tensor in (logits, targets, logit_lengths, target_lengths)]
    options: dict[str, Any] = {"blank": blank, "from_logits": fused_log_softmax, "reduction": "none"}
    if not differentiate:
        return _as_tensor(nk.rnnt_loss(*arrays, **options)), logits.new_empty(0)
    options.update(fastemit_lambda=fastemit_lambda, clamp=None if clamp <= 0 else clamp)
    losses, grads = nk.rnnt_loss_and_grad(*arrays, **options, out=_empty_like(logits))
    return _as_tensor(losses), _as_tensor(grads)


@_losses_and_grads.register_fake
def _describe_losses_and_grads(logits: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    loss_dtype = torch.float64 if logits.dtype == torch.float64 else torch.float32
    return logits.new_empty(logits.shape[:1], dtype=loss_dtype), logits.new_empty(
        logits.shape if rest[-1] else 0
    )


@torch.library.custom_op("numba_kernels::rnnt_grad", mutates_args=(), device_types="cpu")
def _scaled(saved_grad: Tensor, loss_grad: Tensor) -> Tensor:
    """A new tensor, so that the saved gradient survives for a second backward pass."""
    return _as_tensor(nk.rnnt_grad(_as_array(saved_grad), _as_array(loss_grad), out=_empty_like(saved_grad)))


@_scaled.register_fake
def _describe_scaled(saved_grad: Tensor, loss_grad: Tensor) -> Tensor:
    return saved_grad.new_empty(saved_grad.shape)


def _refuse_second_derivative(context: Any, grad: Tensor) -> None:
    raise NotImplementedError("numba_kernels.torch.rnnt_loss has first derivatives only")


def _save_grads(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
    # Without this, autograd would fill a full-size tensor with zeros for the unused second output.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def _backward(context: Any, loss_grad: Tensor | None, unused: Tensor | None) -> tuple[Any, ...]:
    return (None if loss_grad is None else _scaled(context.saved_tensors[0], loss_grad), *[None] * 8)


_losses_and_grads.register_autograd(_backward, setup_context=_save_grads)
_scaled.register_autograd(_refuse_second_derivative)


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
    fastemit_lambda: float = 0.0,
) -> Tensor:
    """Compute the RNN-T loss of CPU tensors, with the signature of ``torchaudio.functional.rnnt_loss``.

    See `numba_kernels.rnnt_loss_and_grad` for shapes and rules. Here, as in torchaudio, `blank`
    defaults to the last class and a `clamp` of 0 or less is off. The loss is float32, or float64
    for float64 logits. It has first derivatives only, and computes none unless one is needed.
    """
    tensors = {
        "logits": logits,
        "targets": targets,
        "logit_lengths": logit_lengths,
        "target_lengths": target_lengths,
    }
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
        if tensor.device.type != "cpu":
            raise ValueError(
                f"{name} must be on the CPU, where these kernels run, got device {tensor.device}"
            )
    check_reduction(reduction)
    differentiate = logits.requires_grad and torch.is_grad_enabled()
    losses, _ = _losses_and_grads(
        *tensors.values(), blank, float(clamp), fused_log_softmax, float(fastemit_lambda), differentiate
    )
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


class RNNTLoss(torch.nn.Module):
    """`rnnt_loss` as a module, with the signature of ``torchaudio.transforms.RNNTLoss``."""

    def __init__(
        self,
        blank: int = -1,
        clamp: float = -1.0,
        reduction: str = "mean",
        fused_log_softmax: bool = True,
        fastemit_lambda: float = 0.0,
    ) -> None:
        super().__init__()
        self.blank = blank
        self.clamp = clamp
        self.reduction = reduction
        self.fused_log_softmax = fused_log_softmax
        self.fastemit_lambda = fastemit_lambda

    def forward(
        self, logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor
    ) -> Tensor:
        options = (self.blank, self.clamp, self.reduction, self.fused_log_softmax, self.fastemit_lambda)
        return rnnt_loss(logits, targets, logit_lengths, target_lengths, *options)
