"""Cross-entropy over the last axis, for the adapters.

No gradient is saved: computing it from the logits moves as much memory as scaling a saved one would.
"""

from __future__ import annotations

from typing import Any

from .._core.dtypes import Array
from .._ops.cross_entropy.api import cross_entropy, weighted_cross_entropy_gradient
from .loss import Loss


def _losses(logits: Array, labels: Array, weight: Array | None, ignore_index: int, smoothing: float) -> Any:
    keywords: dict[str, Any] = {"weight": weight, "ignore_index": ignore_index, "label_smoothing": smoothing}
    try:
        return cross_entropy(logits, labels, -1, **keywords, reduction="none")
    except IndexError as error:
        wrong = labels[(labels != ignore_index) & ((labels < 0) | (labels >= logits.shape[-1]))]
        raise IndexError(f"Target {wrong[0]} is out of bounds.") from error  # PyTorch's words


def _gradients(
    out: tuple[Array], upstream: Array, logits: Array, labels: Array, weight: Array | None,
    ignore_index: int, smoothing: float,
) -> None:  # fmt: skip
    keywords: dict[str, Any] = {"weight": weight, "ignore_index": ignore_index, "label_smoothing": smoothing}
    weighted_cross_entropy_gradient(logits, labels, -1, upstream, **keywords, out=out[0])


CROSS_ENTROPY = Loss("cross_entropy", _losses, _gradients, sample_axes=-1)
