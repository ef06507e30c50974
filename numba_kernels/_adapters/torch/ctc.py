"""PyTorch's and torchaudio's rules for CTC.

Whatever depends on the lengths' values happens inside an operator, where tracing does not look.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

import numba_kernels as nk

from ..._core.arguments import as_integer_array, check_reduction
from ..._core.dtypes import Array
from ..ctc import CTC
from ..loss import Loss, reduced
from .loss import TorchLoss
from .operator import PLAIN_TYPES, Derivatives, define_operator
from .tensors import as_array, check_cpu_tensors, copied
from .wording import Wording

_PARAMETERS = "Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, SymInt blank"
_TORCH_NAMES = ("log_probs", "targets", "input_lengths", "target_lengths")


def _padded(targets: Array, counts: Array) -> Array:
    """A row for each sample, from targets that may be concatenated."""
    if targets.ndim != 1:
        return targets
    if (counts < 0).any() or sum(counts.tolist()) != targets.size:
        raise ValueError(
            f"target_lengths must not be negative, and must sum to the {targets.size} concatenated "
            f"targets, got {counts}"
        )
    width = int(counts.max(initial=0))
    labels = np.zeros((counts.size, width), targets.dtype)
    labels[np.arange(width) < counts[:, None]] = targets
    return labels


def _arguments(log_probs: Array, targets: Array, frames: Array, counts: Array, blank: int) -> tuple[Any, ...]:
    """Those of `CTC`."""
    counts = as_integer_array(counts, "target_lengths")
    from_logits = False
    return log_probs, _padded(targets, counts), frames, counts, blank, from_logits


def _losses(*arguments: Any) -> Array:
    return CTC.losses(*_arguments(*arguments))


def _gradients(out: tuple[Array], upstream: Array, *arguments: Any) -> Array | None:
    return CTC.gradients(out, upstream, *_arguments(*arguments))


def _losses_and_gradient(out: Array, *arguments: Any) -> Array:
    assert CTC.losses_and_gradient
    return CTC.losses_and_gradient(out, *_arguments(*arguments))


_sample_losses = TorchLoss(
    Loss(CTC.name, _losses, _gradients, _losses_and_gradient),
    _PARAMETERS,
    reword=Wording(_TORCH_NAMES, ("T", "N", "C"), batch_axis=1),
)


def is_pytorchs(log_probs: Any, *rest: Any) -> bool:
    """Whether the call is on another device, or on a subclass that may have its own idea of the loss."""
    tensors = [value for value in (log_probs, *rest) if isinstance(value, Tensor)]
    is_elsewhere = isinstance(log_probs, Tensor) and not log_probs.is_cpu
    return is_elsewhere or any(type(tensor) not in PLAIN_TYPES for tensor in tensors)


def _as_lengths(lengths: Any) -> Tensor:
    tensor = lengths.cpu() if isinstance(lengths, Tensor) else torch.tensor(lengths, device="cpu")
    return tensor.reshape(-1)


def loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> Tensor:
    check_cpu_tensors(log_probs=log_probs, targets=targets)
    check_reduction(reduction)
    if log_probs.ndim not in (2, 3):
        raise ValueError(f"log_probs must have shape (T, N, C) or (T, C), got {tuple(log_probs.shape)}")
    batch = log_probs.transpose(0, 1) if log_probs.ndim == 3 else log_probs.unsqueeze(0)
    counts = _as_lengths(target_lengths)
    losses = _sample_losses(batch, targets.long(), _as_lengths(input_lengths), counts, blank)
    if zero_infinity:
        losses = losses.where(losses != torch.inf, 0)
    if reduction == "mean":
        losses = losses / counts.clamp(min=1)
    return reduced(losses if log_probs.ndim == 3 else losses.squeeze(0), reduction)


def _empty_paths(log_probs: Tensor) -> Tensor:
    return log_probs.new_empty(log_probs.shape[:2], dtype=torch.int64)


def _best_paths(
    log_probs: Tensor, targets: Tensor, frames: Tensor, counts: Tensor, blank: int
) -> tuple[Tensor]:
    arrays = map(as_array, (log_probs, targets, frames, counts))
    path, _, _, log_prob = nk.ctc_align(*arrays, blank=blank, from_logits=False)
    # A sample of no frames is all padding too, but has a path if it has no targets.
    is_all_padding = (path[:, :1] < 0).all(1)
    failed = is_all_padding & ~np.isfinite(log_prob)
    if failed.any():
        sample = int(failed.argmax())
        if np.isnan(log_prob[sample]):
            why = "NaN or +inf in log_probs"
        else:
            why = "too few frames for its targets and their repeats, or a probability of 0 on every path"
        raise RuntimeError(f"sample {sample} has no alignment: it has {why}")
    return (copied(path, _empty_paths(log_probs)),)


_paths = define_operator(
    "ctc_align",
    _PARAMETERS,
    results=1,
    compute=_best_paths,
    describe=lambda log_probs, *rest: (_empty_paths(log_probs),),
    derivatives=Derivatives("forced_align"),
    reword=Wording(_TORCH_NAMES, ("B", "T", "C")),
)


def align(
    log_probs: Tensor, targets: Tensor, frames: Tensor | None, counts: Tensor | None, blank: int
) -> tuple[Tensor, Tensor]:
    check_cpu_tensors(log_probs=log_probs, targets=targets)
    if (log_probs.ndim, targets.ndim) != (3, 2):
        shapes = f"{tuple(log_probs.shape)} and {tuple(targets.shape)}"
        raise ValueError(f"log_probs and targets must have shapes (B, T, C) and (B, L), got {shapes}")
    frames = torch.full(log_probs.shape[:1], log_probs.shape[1], device="cpu") if frames is None else frames
    counts = torch.full(targets.shape[:1], targets.shape[1], device="cpu") if counts is None else counts
    check_cpu_tensors(input_lengths=frames, target_lengths=counts)
    (path,) = _paths(log_probs.detach(), targets, frames, counts, blank)
    is_frame = path >= 0
    classes = path.where(is_frame, blank % log_probs.shape[2])
    scores = log_probs.gather(2, classes.unsqueeze(2)).squeeze(2).where(is_frame, 0)
    # Narrower targets need not hold the blank.
    return classes.to(torch.promote_types(targets.dtype, torch.int32)), scores
