"""Plain stand-ins for private functions that the kernels are about to offer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._api.dtypes import Array, converted, working_dtype
from .._api.outputs import deliver
from .._api.rnnt_grad import rnnt_grad
from .._api.rnnt_loss import rnnt_loss_and_grad


@contextmanager
def capped_threads(n: int) -> Iterator[None]:
    """Limit this thread's calls to `n` threads."""
    yield


def weighted_gradient(
    logits: Array, labels: Array, input_lengths: Array, label_lengths: Array, weights: Array, *,
    blank: int, from_logits: bool, fastemit_lambda: float, clamp: float | None, out: Array | None = None,
) -> Array:  # fmt: skip
    """Each sample's own RNN-T gradient times its weight, rounded once."""
    _, own = rnnt_loss_and_grad(
        converted(logits, working_dtype(logits.dtype)), labels, input_lengths, label_lengths, blank=blank,
        from_logits=from_logits, reduction="none", fastemit_lambda=fastemit_lambda, clamp=clamp,
    )  # fmt: skip
    return deliver(converted(rnnt_grad(own, weights, out=own), logits.dtype), out)


def _terms(
    logits: Array, labels: Array, axis: int, weight: Array | None, ignore_index: int, smoothing: float
) -> tuple[Array, Array, Array]:
    """(log-probabilities, weighted targets, which rows count), with the classes last."""
    x = np.moveaxis(logits, axis, -1).astype(np.float64)
    classes, counted = x.shape[-1], np.ones(x.shape[:-1], bool)
    if labels.dtype.kind in "iu":
        counted = np.asarray(labels != ignore_index)
        if (counted & ((labels < 0) | (labels >= classes))).any():
            raise IndexError(f"labels must be in [0, {classes}) or equal ignore_index ({ignore_index})")
        targets = labels[..., None] == np.arange(classes)
    else:
        targets = np.moveaxis(labels, axis, -1)
    targets = targets.astype(np.float64) * (1 - smoothing) + smoothing / classes
    x -= x.max(-1, keepdims=True)
    x -= np.log(np.exp(x).sum(-1, keepdims=True))
    return x, targets if weight is None else targets * weight.astype(np.float64), counted


def cross_entropy(
    logits: Array, labels: Array, axis: int, *, ignore_index: int, label_smoothing: float, reduction: str,
    weight: Array | None,
) -> Any:  # fmt: skip
    """Each row's loss. The adapters reduce them."""
    assert reduction == "none"
    with np.errstate(all="ignore"):
        log_p, targets, counted = _terms(logits, labels, axis, weight, ignore_index, label_smoothing)
        losses = -np.where(targets == 0, 0, targets * log_p).sum(-1)
        return np.where(counted, losses, 0).astype(working_dtype(logits.dtype))


def weighted_cross_entropy_gradient(
    logits: Array, labels: Array, axis: int, upstream: Any, *, weight: Array | None, ignore_index: int,
    label_smoothing: float, out: Array | None = None,
) -> Array:  # fmt: skip
    """The gradient of ``sum(upstream * losses)``, rounded once."""
    with np.errstate(all="ignore"):
        log_p, targets, counted = _terms(logits, labels, axis, weight, ignore_index, label_smoothing)
        grad = (np.exp(log_p) * targets.sum(-1, keepdims=True) - targets) * np.asarray(upstream)[..., None]
        grad = np.moveaxis(np.where(counted[..., None], grad, 0), -1, axis)
        return deliver(grad.astype(logits.dtype), out)
