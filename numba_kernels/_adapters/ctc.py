"""The CTC loss for the adapters. Its options are `blank` and `from_logits`."""

from __future__ import annotations

from typing import Any

from .._core.dtypes import Array
from .._ops.ctc.api import ctc_loss, ctc_loss_and_grad, weighted_gradient
from .loss import Loss


def _keywords(blank: int, from_logits: bool) -> dict[str, Any]:
    return {"blank": blank, "from_logits": from_logits}


def _losses(*arguments: Any) -> Any:
    return ctc_loss(*arguments[:4], **_keywords(*arguments[4:]), reduction="none")


def _gradients(out: tuple[Array], upstream: Array, *arguments: Any) -> Any:
    return weighted_gradient(arguments[0], arguments[1:4], upstream, out[0], **_keywords(*arguments[4:]))


def _losses_and_gradient(out: Array, *arguments: Any) -> Any:
    return ctc_loss_and_grad(*arguments[:4], **_keywords(*arguments[4:]), reduction="none", out=out)[0]


CTC = Loss("ctc_loss", _losses, _gradients, _losses_and_gradient)
