"""Cross-entropy in a user's `@njit` function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._compiler.frames import call_kernel
from ..._core.dtypes import FLOAT64, INT64, DType, float_dtype
from ..._core.jitted import checks
from ..._core.jitted.arrays import contiguous, converted, data_of, fill, keep_alive, on_stack, strided
from ..._core.jitted.calls import Choice, glue, glue_unless_none, overloads
from ..._core.jitted.destination import deliver, destination
from ..._core.jitted.reduction import REDUCTION_KERNELS, reduce, reduction_kernels
from ..._core.jitted.shapes import as_axis, extents, integer, shape_of, spliced
from ..._core.jitted.views import view_of
from ..._core.losses import add_losses
from ..._simd.pointer import as_float64
from . import api
from .kernels import LABELS_PER_TASK, CrossEntropy, count_labels, weigh_labels

_COUNT, _WEIGH, _ADD = range(REDUCTION_KERNELS, REDUCTION_KERNELS + 3)


@glue
def _count(kernels: Any, labels: Any, weights: Any, classes: int, ignored: int, is_mean: bool) -> float:
    """What the mean divides by, once the labels are proved in range."""
    tasks = (labels.size + LABELS_PER_TASK - 1) // LABELS_PER_TASK
    count = call_kernel(kernels[_COUNT], 0, tasks, (data_of(labels), labels.size, classes, ignored))
    if count < 0:
        raise IndexError("labels must be in [0, classes) or equal ignore_index")
    if weights is None or not is_mean:
        return float(count)
    total = on_stack((0,))
    call_kernel(kernels[_WEIGH], 0, 1, (total, data_of(labels), data_of(weights), labels.size, ignored))
    return as_float64(total)[0]


@glue_unless_none(lambda weights: None)
def _by_class(weights: Any) -> Any:
    """The weights as a column, which broadcasts to (outer, n, inner)."""
    return strided(weights, (weights.size, 1), (weights.itemsize, 0), 0)


@glue_unless_none(lambda grad_scale, out, shape, dtype, inputs: (None, False, 1.0))
def _gradient(grad_scale: Any, out: Any, shape: Any, dtype: Any, inputs: Any) -> tuple[Any, bool, float]:
    """(its destination, whether that is in no cache, its scale)"""
    if not math.isfinite(np.float64(grad_scale)):
        raise ValueError("grad_scale must be finite")
    grad, is_cold = destination(out, shape, dtype, inputs, 1)
    return grad, is_cold, np.float64(grad_scale)


@glue
def _evaluate(
    kernels: Any, dtype: Any, logits: Any, hard: Any, soft: Any, weight: Any, given_axis: int,
    ignore_index: int, label_smoothing: float, is_mean: bool, grad_scale: Any, out: Any,
) -> Any:  # fmt: skip
    """(the rows' losses, what their sum is divided by, the gradient or None if `grad_scale` is)"""
    shape, smoothing, ignored = shape_of(logits), np.float64(label_smoothing), integer(ignore_index)
    axis = as_axis(integer(given_axis), len(shape))
    rows, sizes = spliced(shape, axis, ()), extents(shape, axis)
    if soft is not None and shape_of(soft) != shape:
        raise TypeError("labels must hold integers, or probabilities in the logits' shape")
    if hard is not None and shape_of(hard) != rows:
        raise ValueError("labels must have the shape of logits without axis")
    if weight is not None and shape_of(weight) != (sizes[1],):
        raise ValueError("weight must have one value for each class")
    if not 0.0 <= smoothing <= 1.0:
        raise ValueError("label_smoothing must be from 0 to 1")
    x, targets = converted(logits, dtype), converted(soft, dtype)
    labels, weights = contiguous(hard, INT64), contiguous(weight, dtype)
    is_soft = smoothing > 0.0 or hard is None
    a, b, no_weights = view_of(x, shape), view_of(targets, shape), view_of(None, shape)
    c, is_weighted = view_of(_by_class(weights), sizes), is_soft and weight is not None
    losses = np.empty(rows, dtype)
    grad, is_cold, scale = _gradient(grad_scale, out, shape, dtype, (a, b, c, view_of(labels, rows)))
    count = float(sizes[0] * sizes[2])
    if hard is not None:
        count = _count(kernels, labels, weights, sizes[1], ignored, is_mean)
    divisor = count if is_mean else 1.0
    scale *= 1.0 / divisor if divisor else math.nan
    if not sizes[1]:
        fill(losses, 0.0)
    sums = 3 if is_weighted or hard is None else 2 if is_soft else 1
    formula = CrossEntropy(
        sizes[1], sums, is_weighted, data_of(labels), data_of(losses), data_of(None), data_of(weights),
        ignored, smoothing, scale,
    )  # fmt: skip
    reduce(kernels, formula, sizes, data_of(grad), is_cold, a, b, c if is_weighted else no_weights)
    keep_alive((x, targets, labels, weights))
    return losses, divisor, deliver(out, grad)


@glue
def _reduced(kernels: Any, results: Any) -> Any:
    losses, divisor, grad = results
    total = np.empty(1, losses.dtype)
    call_kernel(kernels[_ADD], 0, 1, (data_of(total), data_of(losses), losses.size, divisor))
    keep_alive(losses)
    return total[0], grad


@glue
def _unreduced(kernels: Any, results: Any) -> Any:
    return results[0], results[2]


@glue
def _given(labels: Any) -> Any:
    return labels


@glue
def _absent(labels: Any) -> None:
    return None


def _choose(
    dtype: DType, logits: Any, labels: Any, axis: Any, ignore_index: Any, smoothing: Any, reduction: Any,
    weight: Any,
) -> tuple[Any, ...]:  # fmt: skip
    """(the kernels, what picks integer labels, what picks probabilities, whether to average, what reduces)"""
    kind = checks.dtype_of(labels, "labels").kind
    if kind == "b":
        checks.refuse("labels", "an array of integers or of probabilities", labels)
    if has_weight := not checks.is_none(weight):
        checks.dtype_of(weight, "weight")
    checks.check_integer(axis, "axis")
    checks.check_integer(ignore_index, "ignore_index")
    checks.check_number(smoothing, "label_smoothing")
    how, is_hard = checks.constant(reduction, "reduction", ("mean", "sum", "none")), kind != "f"
    fields: Any = (..., ..., ..., INT64, dtype, dtype, dtype, ..., ..., ...)
    shared = {"labels": INT64, "size": ..., "ignored": ...}
    kernels = (
        *reduction_kernels(CrossEntropy(*fields), dtype, dtype, axis, logits, not is_hard and labels, weight),
        count_labels.prepare(**shared, classes=...)[0] if is_hard else None,
        weigh_labels.prepare(**shared, total=FLOAT64, weights=dtype)[0] if is_hard and has_weight else None,
        add_losses.prepare(result=dtype, losses=dtype, size=..., count=...)[0] if how != "none" else None,
    )
    pickers = (_given, _absent) if is_hard else (_absent, _given)
    return kernels, *pickers, how == "mean", _unreduced if how == "none" else _reduced


@overloads(api.cross_entropy)
def cross_entropy(
    logits: Any, labels: Any, axis: Any, ignore_index: Any, label_smoothing: Any,
    reduction: Any, weight: Any,
) -> Choice:  # fmt: skip
    dtype = float_dtype(checks.dtype_of(logits, "logits"))
    kernels, hard, soft, is_mean, finish = _choose(
        dtype, logits, labels, axis, ignore_index, label_smoothing, reduction, weight
    )

    def call(
        kernels: Any, logits: Any, labels: Any, axis: Any, ignore_index: Any, label_smoothing: Any,
        reduction: Any, weight: Any,
    ) -> Any:  # fmt: skip
        results = _evaluate(
            kernels, dtype, logits, hard(labels), soft(labels), weight, axis, ignore_index, label_smoothing,
            is_mean, None, None,
        )  # fmt: skip
        return finish(kernels, results)[0]

    return kernels, call


@overloads(api.cross_entropy_and_grad)
def cross_entropy_and_grad(
    logits: Any, labels: Any, axis: Any, ignore_index: Any, label_smoothing: Any,
    reduction: Any, weight: Any, grad_scale: Any, out: Any,
) -> Choice:  # fmt: skip
    dtype = float_dtype(checks.dtype_of(logits, "logits"))
    checks.check_number(grad_scale, "grad_scale")
    checks.check_out(out, dtype)
    kernels, hard, soft, is_mean, finish = _choose(
        dtype, logits, labels, axis, ignore_index, label_smoothing, reduction, weight
    )

    def call(
        kernels: Any, logits: Any, labels: Any, axis: Any, ignore_index: Any, label_smoothing: Any,
        reduction: Any, weight: Any, grad_scale: Any, out: Any,
    ) -> Any:  # fmt: skip
        results = _evaluate(
            kernels, dtype, logits, hard(labels), soft(labels), weight, axis, ignore_index, label_smoothing,
            is_mean, grad_scale, out,
        )  # fmt: skip
        return finish(kernels, results)

    return kernels, call
