"""The RNN-T loss for the adapters. Its options are torchaudio's, where a `clamp` of 0 or less is off."""

from __future__ import annotations

from typing import Any

import numba_kernels as nk

from .._core.dtypes import Array
from .._ops.transducer.api import weighted_gradient
from .._ops.transducer.plan import gradient_options
from .loss import Loss


def _keywords(blank: int, clamp: float, from_logits: bool, fastemit_lambda: float) -> dict[str, Any]:
    limit = None if clamp <= 0 else clamp
    return {"blank": blank, "from_logits": from_logits, "fastemit_lambda": fastemit_lambda, "clamp": limit}


def _losses(*arguments: Any) -> Any:
    keywords = _keywords(*arguments[4:])
    # Checked now, so that a bad one does not wait for the backward pass.
    gradient_options(keywords.pop("fastemit_lambda"), keywords.pop("clamp"))
    return nk.rnnt_loss(*arguments[:4], **keywords, reduction="none")


def _gradients(out: tuple[Array], upstream: Array, *arguments: Any) -> Any:
    return weighted_gradient(arguments[0], arguments[1:4], upstream, out[0], **_keywords(*arguments[4:]))


def _losses_and_gradient(out: Array, *arguments: Any) -> Any:
    return nk.rnnt_loss_and_grad(*arguments[:4], **_keywords(*arguments[4:]), reduction="none", out=out)[0]


RNNT = Loss("rnnt_loss", _losses, _gradients, _losses_and_gradient)
