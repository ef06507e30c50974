"""Softmax cross-entropy with integer labels."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.cross_entropy import cross_entropy_panels, cross_entropy_rows
from .._kernels.panels import LINE
from .._runtime.launch import launch
from .arguments import (
    as_axis,
    as_integer,
    as_integer_array,
    as_number,
    as_real_array,
    check_reduction,
    check_shape,
)
from .dtypes import INT64, Array, native, working_dtype
from .layout import allocate_in_order, inverse
from .losses import gradient_scale, reduce_losses
from .outputs import deliver, should_stream, writable
from .slabs import Reduction, contiguous_slabs, panel_fold, plan_reduction, row_registers
from .softmax import result_dtype


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """Compute ``-log_softmax(logits)[label]``, allocating nothing of the logits' size.

    Parameters
    ----------
    logits : array_like
        Unnormalised scores. Integers and bools become float64.
    labels : array_like of int
        The class of each row, in ``[0, classes)``; its shape is that of `logits` without `axis`.
    axis : int
        The class axis. PyTorch's layout is ``axis=1``.
    ignore_index : int
        Rows with this label have no influence, even NaN, and do not count towards the mean.
    label_smoothing : float
        The weight, from 0 to 1, of a uniform distribution mixed into the target.
    reduction : {"mean", "sum", "none"}
        A mean over no rows is NaN.

    Returns
    -------
    scalar or ndarray
        float32, or float64 for float64 logits. A row that `softmax` makes NaN has a NaN loss.

    Examples
    --------
    >>> nk.cross_entropy(np.zeros((3, 4)), [0, 3, -100], reduction="none").round(4)
    array([1.3863, 1.3863, 0.    ])
    """
    return _evaluate(logits, labels, axis, ignore_index, label_smoothing, reduction, False, None)[0]


def cross_entropy_and_grad(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    out: Array | None = None,
) -> tuple[Any, Array]:
    """Compute `cross_entropy` and its gradient, ``softmax(logits) - target``, in one visit to each row.

    The arguments are those of `cross_entropy`. `out` receives the gradient and may be `logits`.

    Returns
    -------
    loss : scalar or ndarray
    grad : ndarray
        The gradient of `loss` (with ``reduction="none"``, of each row's own), in the shape and dtype
        of `logits`. Ignored rows get 0.

    Examples
    --------
    >>> loss, grad = nk.cross_entropy_and_grad(np.zeros((1, 4)), [2])
    >>> grad
    array([[ 0.25,  0.25, -0.75,  0.25]])
    """
    loss, grad = _evaluate(logits, labels, axis, ignore_index, label_smoothing, reduction, True, out)
    assert grad is not None
    return loss, deliver(grad, out)


def _checked_labels(labels: Array, classes: int, ignore_index: int) -> tuple[Array, int, int]:
    """(labels for a kernel, the int64 value that marks the ignored ones, how many count)."""
    counted = np.asarray(labels != ignore_index)
    if (wrong := counted & ((labels < 0) | (labels >= classes))).any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        raise IndexError(
            f"labels must be in [0, {classes}) or equal ignore_index ({ignore_index}), "
            f"got {labels[place]} at {place}"
        )
    count = int(np.count_nonzero(counted))
    if labels.dtype == object or abs(ignore_index) >= 1 << 63:
        marked = np.full(labels.shape, -1, INT64)
        marked[counted] = labels[counted]
        return marked, -1, count
    return labels.astype(native(labels.dtype), copy=False), ignore_index, count


def _evaluate(
    logits: Any, labels: Any, axis: Any, ignore_index: Any, smoothing: Any, reduction: Any,
    differentiate: bool, out: Array | None,
) -> tuple[Any, Array | None]:  # fmt: skip
    x, labels = as_real_array(logits, "logits"), as_integer_array(labels, "labels")
    axis = as_axis(axis, x.ndim)
    check_shape(labels, x.shape[:axis] + x.shape[axis + 1 :], "labels", "that of logits without axis")
    check_reduction(reduction)
    if not 0.0 <= (smoothing := as_number(smoothing, "label_smoothing")) <= 1.0:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {smoothing}")
    dtype, plan = result_dtype(x.dtype, x.dtype), plan_reduction(x.shape, x.strides, (axis,))
    grad = writable(out, x.shape, dtype, in_place=(x,), apart=(labels,))
    streaming = should_stream(grad, x)
    if differentiate and grad is None:
        grad = allocate_in_order(x.shape, dtype, plan.order)
    labels, ignored, count = _checked_labels(labels, x.shape[axis], as_integer(ignore_index, "ignore_index"))
    labels = np.expand_dims(labels, axis).transpose(plan.order)
    losses = np.zeros(labels.shape, working_dtype(dtype))
    if x.size:
        options = (ignored, smoothing, gradient_scale(reduction, count), differentiate)
        _launch(plan, x, grad, labels, losses, options, streaming)
    losses = losses.transpose(inverse(plan.order)).squeeze(axis)
    return reduce_losses(losses, reduction, count, losses.dtype), grad


def _launch(
    plan: Reduction, x: Array, grad: Array | None, labels: Array, losses: Array,
    options: tuple[int, float, float, bool], streaming: bool,
) -> None:  # fmt: skip
    """`labels` and `losses` are already in the plan's order, with length 1 along the class axis."""
    x, grad = x.transpose(plan.order), None if grad is None else grad.transpose(plan.order)
    dtype = result_dtype(x.dtype, x.dtype)
    _, n, all_inner = plan.extents(x.shape)
    for index, (piece,), out in contiguous_slabs(plan, dtype, (x,), grad):
        outer, _, inner = plan.extents(piece.shape)
        own_losses = np.ascontiguousarray(losses[index])
        arrays = (out, piece, np.ascontiguousarray(labels[index]), own_losses)
        work = 6 * losses.itemsize * piece.size + 256 * outer
        if all_inner == 1:
            launch(cross_entropy_rows, outer, work, row_registers(n, dtype), *arrays, n, *options, streaming)
        else:
            tasks, fold = outer * -(-inner // LINE), panel_fold(n, all_inner)
            launch(cross_entropy_panels, tasks, work, *arrays, n, inner, fold, *options)
        losses[index] = own_losses
