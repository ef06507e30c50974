"""The joiner's loss for the adapters. Its residual is the lattice's flows.

The options are (activation, blank, fastemit_lambda), where no activation is "identity": the machinery
would take None for an absent array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.dtypes import FLOAT64, Array, Shape, converted, working_dtype
from .._ops.joiner.gradients import deliver_sums, zeroed_sums
from .._ops.joiner.plan import passes_for
from .._ops.transducer.plan import gradient_options
from .loss import Loss


def _residual_shape(encoder: Any, predictor: Any, *rest: Any) -> Shape:
    """Room for the longest lattices, with two float64 a slot. Wrong shapes are refused later."""
    rows, columns = [n + 2 for n in encoder.shape[1:2]], [n + 1 for n in predictor.shape[1:2]]
    return (*encoder.shape[:1], *rows, *columns, 4)


def _prepared(arguments: Sequence[Any], residual: Array | None) -> tuple[Any, float]:
    """(the `Passes`, the factor of label edges)"""
    activation, blank, fastemit_lambda = arguments[7:]
    fastemit, _ = gradient_options(fastemit_lambda, None)
    edges = None if residual is None else np.ascontiguousarray(residual).reshape(-1).view(FLOAT64)
    activation = None if activation == "identity" else activation
    return passes_for(arguments[:4], arguments[4:7], activation, blank, edges), 1.0 + fastemit


def _losses(*arguments: Any, residual: Array | None = None) -> Array:
    if residual is not None:
        residual.fill(0)  # the lattice leaves gaps, which must not show what the memory held
    losses = _prepared(arguments, residual)[0].losses(residual is not None)
    return converted(losses, working_dtype(arguments[0].dtype))


def _gradients(out: Sequence[Any], upstream: Array, *arguments: Any, residual: Array | None = None) -> None:
    passes, label_factor = _prepared(arguments, residual)
    scales = np.array(np.broadcast_to(upstream, arguments[0].shape[:1]), FLOAT64)
    sums = zeroed_sums(arguments[:4], out)
    (passes.losses_and_gradients if residual is None else passes.gradients)(sums, scales, label_factor)
    deliver_sums(sums, out)


JOINER = Loss("rnnt_joiner_loss", _losses, _gradients, per_sample=2, shared=2, residual_shape=_residual_shape)
