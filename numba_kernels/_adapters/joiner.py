"""The joiner's loss for the adapters. Its residual is the lattice's flows.

The options are (activation, blank, fastemit_lambda), where `NO_ACTIVATION` stands for None: the machinery
would take None for an absent array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.dtypes import FLOAT64, Array, Shape, converted, working_dtype
from .._ops.joiner.gradients import deliver_sums, zeroed_sums
from .._ops.joiner.passes import Passes
from .._ops.joiner.plan import passes_for
from .._ops.transducer.plan import as_fastemit
from .loss import Loss

NO_ACTIVATION = "identity"
# A cell has two float64 edges, and a residual is int32.
_WORDS_IN_A_CELL = 4


def _residual_shape(encoder: Any, predictor: Any, *rest: Any) -> Shape:
    """Room for the longest lattices. Wrong shapes are refused later, so an axis may be missing here."""
    rows = [frames + 2 for frames in encoder.shape[1:2]]
    columns = [positions + 1 for positions in predictor.shape[1:2]]
    return (*encoder.shape[:1], *rows, *columns, _WORDS_IN_A_CELL)


def _prepared(arguments: Sequence[Any], residual: Array | None) -> tuple[Passes, float]:
    """(the passes, the factor of label edges)"""
    *layer, labels, frames, counts, activation, blank, fastemit_lambda = arguments
    label_factor = 1.0 + as_fastemit(fastemit_lambda)
    edges = None if residual is None else np.ascontiguousarray(residual).reshape(-1).view(FLOAT64)
    activation = None if activation == NO_ACTIVATION else activation
    return passes_for(layer, (labels, frames, counts), activation, blank, edges), label_factor


def _losses(*arguments: Any, residual: Array | None = None) -> Array:
    if residual is not None:
        residual.fill(0)  # the lattice leaves gaps, which must not show what the memory held
    passes, _ = _prepared(arguments, residual)
    losses = passes.losses(leave_flows=residual is not None)
    encoder = arguments[0]
    return converted(losses, working_dtype(encoder.dtype))


def _gradients(out: Sequence[Any], upstream: Array, *arguments: Any, residual: Array | None = None) -> None:
    passes, label_factor = _prepared(arguments, residual)
    layer = arguments[: len(out)]
    scales = np.array(np.broadcast_to(upstream, len(layer[0])), FLOAT64)
    sums = zeroed_sums(layer, out)
    if residual is None:
        passes.losses_and_gradients(sums, scales, label_factor)
    else:
        passes.gradients(sums, scales, label_factor)
    deliver_sums(sums, out)


JOINER = Loss("rnnt_joiner_loss", _losses, _gradients, per_sample=2, shared=2, residual_shape=_residual_shape)
