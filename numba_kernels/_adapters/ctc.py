"""The CTC loss for the adapters. Its options are `blank` and `from_logits`."""

from __future__ import annotations

from typing import Any

from .._core.dtypes import Array
from .._ops.ctc.api import ctc_loss, ctc_loss_and_grad, weighted_gradient
from .loss import Loss


def _keywords(blank: int, from_logits: bool) -> dict[str, Any]:
    return {"blank": blank, "from_logits": from_logits}


def _losses(logits: Array, labels: Array, frames: Array, counts: Array, *options: Any) -> Any:
    return ctc_loss(logits, labels, frames, counts, **_keywords(*options), reduction="none")


def _gradients(
    out: tuple[Array],
    upstream: Array,
    logits: Array,
    labels: Array,
    frames: Array,
    counts: Array,
    *options: Any,
) -> Any:
    return weighted_gradient(logits, (labels, frames, counts), upstream, out[0], **_keywords(*options))


def _losses_and_gradient(
    out: Array, logits: Array, labels: Array, frames: Array, counts: Array, *options: Any
) -> Any:
    keywords = _keywords(*options)
    losses, _ = ctc_loss_and_grad(logits, labels, frames, counts, **keywords, reduction="none", out=out)
    return losses


CTC = Loss("ctc_loss", _losses, _gradients, _losses_and_gradient)
