"""Describing and planning cross-entropy."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from ..._core.arguments import as_axis, as_integer, as_number, check_real, check_reduction, check_shape
from ..._core.destination import Destination, deliver
from ..._core.dtypes import (
    FLOAT64,
    INT64,
    Array,
    Described,
    Description,
    float_dtype,
    is_float,
    working_dtype,
)
from ..._core.layout import Layout, dense
from ..._core.losses import gradient_scale, reduce_losses
from ..._core.operand import operand
from ..._core.plans import Plan, planner, with_copies
from ..._core.reduction.plan import reduction_job, reduction_of
from .kernels import LABELS_PER_TASK, CrossEntropy, count_labels, weigh_labels


def describe(
    logits: Described, labels: Described, weight: Described | None,
    axis: Any, ignore_index: Any, smoothing: Any, reduction: Any,
) -> tuple[Description, Description, int]:  # fmt: skip
    """(the rows' losses, the gradient, the class axis)"""
    check_real(logits, "logits")
    axis = as_axis(axis, len(logits.shape))
    rows = logits.shape[:axis] + logits.shape[axis + 1 :]
    if not (is_float(labels.dtype) and labels.shape == logits.shape):
        if labels.dtype.kind not in "iuO":
            raise TypeError(
                f"labels must hold integers, or probabilities in the logits' shape {logits.shape}, "
                f"got dtype {labels.dtype} and shape {labels.shape}"
            )
        check_shape(labels, rows, "labels", "that of logits without axis")
    if weight is not None:
        check_real(weight, "weight")
        check_shape(weight, logits.shape[axis : axis + 1], "weight", "one for each class")
    as_integer(ignore_index, "ignore_index")
    check_reduction(reduction)
    if not 0.0 <= (smoothing := as_number(smoothing, "label_smoothing")) <= 1.0:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {smoothing}")
    dtype = float_dtype(logits.dtype)
    return Description(rows, working_dtype(dtype)), Description(logits.shape, dtype), axis


def _are_wrong(labels: Array, classes: int, ignore_index: int) -> Array:
    return np.asarray((labels != ignore_index) & ((labels < 0) | (labels >= classes)))


def _refuse(labels: Array, classes: int, ignore_index: int) -> NoReturn:
    place = tuple(np.argwhere(_are_wrong(labels, classes, ignore_index))[0].tolist())
    raise IndexError(
        f"labels must be in [0, {classes}) or equal ignore_index ({ignore_index}), "
        f"got {labels[place]} at {place}"
    )


@planner(arrays=4)
def plan_cross_entropy(
    out: Layout | None, x: Layout, labels: Layout, weight: Layout | None, upstream: Layout | None,
    axis: Any, ignore_index: Any, smoothing: Any, reduction: Any, differentiate: bool,
) -> Plan:  # fmt: skip
    """The plan `(out, x, labels, weight, upstream, grad_scale) -> (loss, gradient or None)`."""
    rows, grad, axis = describe(x, labels, weight, axis, ignore_index, smoothing, reduction)
    ignored, smoothing = as_integer(ignore_index, "ignore_index"), as_number(smoothing, "label_smoothing")
    view, has_labels, working = reduction_of(x, (axis,)), not is_float(labels.dtype), rows.dtype
    if has_labels and not (np.can_cast(labels.dtype, INT64) and -(1 << 63) <= ignored < 1 << 63):

        def with_int64(out: Any, x: Array, labels: Array, *rest: Any) -> Any:
            """A cast could wrap these labels into range, or onto `ignore_index`."""
            if _are_wrong(labels, view.n, ignored).any():
                _refuse(labels, view.n, ignored)
            marked, counted = np.full(labels.shape, -1, INT64), labels != ignored
            marked[counted] = labels[counted]
            options = axis, -1, smoothing, reduction, differentiate
            return plan_cross_entropy(out, x, marked, *rest[:-1], *options)(out, x, marked, *rest)

        return with_int64

    row_order = tuple(own - (own > axis) for own in view.order if own != axis)
    x, weight = x.converted(grad.dtype), weight and weight.converted(working, (0,))
    upstream = upstream and upstream.converted(working, row_order)
    if has_labels:
        labels = labels.converted(INT64, row_order)
    else:
        labels = labels.converted(grad.dtype if labels.dtype == grad.dtype else working)
    losses_at = Destination(None, rows, row_order)
    grad_at = None
    if differentiate:
        grad_at = Destination(out, grad, view.order, in_place=(x,), apart=(labels, weight, upstream))
    is_soft = smoothing > 0.0 or not has_labels
    is_weighted, nothing = is_soft and weight is not None, dense((), grad.dtype)
    by_class = dense((view.n, *[1] * (len(x.shape) - axis - 1)), working).broadcast_to(x.shape)
    layouts = grad_at.layout if grad_at else nothing, x, nothing if has_labels else labels
    operands = [
        operand(layout, view.order if layout.shape else ())
        for layout in (*layouts, by_class if is_weighted else dense((), working))
    ]
    sums = 3 if is_weighted or not has_labels else 2 if is_soft else 1
    fields: Any = (INT64, working, working, working, ignored if has_labels else 0, smoothing, ...)
    job = reduction_job(CrossEntropy(view.n, sums, is_weighted, *fields), view, *operands, unit=None)
    size = view.outer * view.inner
    if has_labels:
        shared = {"labels": INT64, "size": size, "ignored": ignored}
        count = count_labels.job(-(-size // LABELS_PER_TASK), 8 * size, **shared, classes=view.n)
        weigh = (
            weight
            and reduction == "mean"
            and weigh_labels.job(1, 8 * size, **shared, total=FLOAT64, weights=working)
        )

    def run(out: Any, x: Array, labels: Array, weight: Any, upstream: Any, grad_scale: float) -> Any:
        counted: float = count(labels) if has_labels else size
        if counted < 0:
            _refuse(labels, view.n, ignored)
        if has_labels and weigh:
            weigh(total := np.empty(1), labels, weight)
            counted = float(total[0])
        losses = losses_at.take(None)[0]
        result, is_cold, _ = grad_at.take(out) if grad_at else (None, False, False)
        if not view.n:
            losses.fill(0)
        hard, soft = (labels, None) if has_labels else (None, labels)
        scale = grad_scale * gradient_scale(reduction, counted)
        job(result, is_cold, x, soft, weight if is_weighted else None, hard, losses, upstream, weight, scale)
        return reduce_losses(losses, reduction, counted, working), None if result is None else deliver(
            result, out
        )

    return with_copies(run, x, labels, weight, upstream)
