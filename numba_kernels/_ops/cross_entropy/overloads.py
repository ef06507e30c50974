"""Cross-entropy in a user's `@njit` function."""

from __future__ import annotations

from typing import Any

from numba import types

from ..._core.overloads import Argument, Invocation, Returned, overloads
from . import api
from .plan import plan_for


@overloads(api.cross_entropy_and_grad)
@overloads(api.cross_entropy)
def _(
    logits: Argument,
    labels: Argument,
    axis: Argument,
    ignore_index: Argument,
    label_smoothing: Argument,
    reduction: Argument,
    weight: Argument,
    grad_scale: Any = 1.0,
    out: Argument | None = None,
) -> Invocation:
    if labels.dtype().kind == "b":
        labels.refuse("an array of integers or of probabilities")
    how = reduction.constant("mean", "sum", "none")
    may_smooth = not isinstance(label_smoothing.kind, types.Omitted)
    plan = plan_for(
        logits.dtype(), labels.dtype(), weight.dtype_or_none(), None, how, out is not None, may_smooth
    )
    dtype, given = plan.arrays["out"], (logits, labels, weight, axis, ignore_index, label_smoothing)
    loss = Returned(dtype, max(logits.ndim - 1, 0)) if how == "none" else Returned(dtype, 0, is_scalar=True)
    results = loss if out is None else (loss, Returned(dtype, logits.ndim, out))
    return Invocation(
        plan, results, {own.name: own for own in given} | {"grad_scale": grad_scale, "out": out}
    )
