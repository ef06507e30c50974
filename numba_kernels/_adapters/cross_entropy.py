"""Cross-entropy over the last axis, for the adapters.

No gradient is saved: computing it from the logits moves as much memory as scaling a saved one would.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import numba_kernels as nk

from .._core.dtypes import Array
from .._ops.cross_entropy.api import evaluate
from .loss import Loss


def _losses(logits: Array, labels: Array, weight: Array | None, ignore_index: int, smoothing: float) -> Any:
    keywords: dict[str, Any] = {"weight": weight, "ignore_index": ignore_index, "label_smoothing": smoothing}
    try:
        return nk.cross_entropy(logits, labels, -1, **keywords, reduction="none")
    except IndexError as error:
        is_no_class = (labels < 0) | (labels >= logits.shape[-1])
        wrong = labels[is_no_class & (labels != ignore_index)]
        raise IndexError(f"Target {wrong[0]} is out of bounds.") from error  # PyTorch's words


def _gradients(
    out: tuple[Array],
    upstream: Array,
    logits: Array,
    labels: Array,
    weight: Array | None,
    ignore_index: int,
    smoothing: float,
) -> Any:
    upstream = np.broadcast_to(upstream, logits.shape[:-1])
    axis = -1
    grad_scale = 1.0
    losses, _ = evaluate(
        logits, labels, weight, upstream, axis, ignore_index, smoothing, "none", grad_scale, out[0]
    )
    return losses


CROSS_ENTROPY = Loss("cross_entropy", _losses, _gradients, sample_axes=-1)
