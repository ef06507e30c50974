"""The RNN-T loss for the adapters. Its options are torchaudio's, where a `clamp` of 0 or less is off."""

from __future__ import annotations

from typing import Any

import numba_kernels as nk

from .._core.dtypes import Array
from .._ops.transducer.api import weighted_gradient
from .._ops.transducer.plan import as_fastemit, as_limit
from .loss import Loss


def _keywords(blank: int, clamp: float, from_logits: bool, fastemit_lambda: float) -> dict[str, Any]:
    limit = None if clamp <= 0 else clamp
    return {"blank": blank, "from_logits": from_logits, "fastemit_lambda": fastemit_lambda, "clamp": limit}


def _losses(logits: Array, labels: Array, frames: Array, counts: Array, *options: Any) -> Any:
    keywords = _keywords(*options)
    # Checked now, so that a bad one does not wait for the backward pass.
    as_fastemit(keywords.pop("fastemit_lambda"))
    as_limit(keywords.pop("clamp"))
    return nk.rnnt_loss(logits, labels, frames, counts, **keywords, reduction="none")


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
    losses, _ = nk.rnnt_loss_and_grad(logits, labels, frames, counts, **keywords, reduction="none", out=out)
    return losses


RNNT = Loss("rnnt_loss", _losses, _gradients, _losses_and_gradient)
