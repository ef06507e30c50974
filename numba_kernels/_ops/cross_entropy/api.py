"""The public functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.arguments import as_array, as_finite, as_integer, as_integer_array, check_reduction
from ..._core.dtypes import INT64, Array, is_float
from .plan import explain, plan_for


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
) -> Any:
    """Compute ``-log_softmax(logits)[label]``, allocating nothing of the logits' size.

    Parameters
    ----------
    logits : array_like
        Unnormalised scores. Integers and bools become float64.
    labels : array_like
        Integers in the shape of `logits` without `axis`: the class of each row, in ``[0, classes)``. Or
        floats in the shape of `logits`: each row's class probabilities.
    axis : int
        The class axis. PyTorch's layout is ``axis=1``.
    ignore_index : int
        Rows with this label have no influence, even NaN, and do not count towards the mean.
    label_smoothing : float
        The weight, from 0 to 1, of a uniform distribution mixed into the target.
    reduction : {"mean", "sum", "none"}
        A mean over no rows is NaN.
    weight : array_like, optional
        One value for each class, which multiplies its terms. With integer labels the mean divides by the
        sum of their weights, as PyTorch's does.

    Returns
    -------
    scalar or ndarray
        float32, or float64 for float64 logits. A row that `softmax` makes NaN has a NaN loss.

    Examples
    --------
    >>> nk.cross_entropy(np.zeros((3, 4)), [0, 3, -100], reduction="none").round(4)
    array([1.3863, 1.3863, 0.    ])
    """
    return evaluate(logits, labels, weight, None, axis, ignore_index, label_smoothing, reduction, None, None)


def cross_entropy_and_grad(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
    grad_scale: float = 1.0,
    out: Array | None = None,
) -> tuple[Any, Array]:
    """Compute `cross_entropy` and its gradient, ``softmax(logits) - target``, in one visit to each row.

    The arguments are those of `cross_entropy`, and two more.

    Parameters
    ----------
    grad_scale : float
        Multiplies the gradient before it is rounded to 16 bits, as loss scaling needs. The loss is unchanged.
    out : ndarray, optional
        Receives the gradient. It may be `logits`.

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
    scale = as_finite(grad_scale, "grad_scale")
    return evaluate(logits, labels, weight, None, axis, ignore_index, label_smoothing, reduction, scale, out)


def as_labels(value: Any) -> Array:
    """Integers, or floats that may be probabilities."""
    array = as_array(value, "labels")
    if array.dtype.kind in "iu":
        return array
    try:
        return as_integer_array(value, "labels")
    except TypeError:
        if array.dtype == object:
            raise
        return array


def evaluate(
    logits: Any,
    labels: Any,
    weight: Any,
    upstream: Array | None,
    axis: int,
    ignore_index: int,
    smoothing: float,
    reduction: str,
    scale: float | None,
    out: Any,
) -> Any:
    """The loss, and with a `scale` the gradient too. `upstream` multiplies each row's."""
    x, labels, weight = (
        as_array(logits, "logits"),
        as_labels(labels),
        None if weight is None else as_array(weight, "weight"),
    )
    check_reduction(reduction)
    if not (
        labels.dtype.kind in "if"
        and labels.itemsize <= 8
        and type(ignore_index) is int
        and abs(ignore_index) < 1 << 62
    ):
        labels, ignore_index = _plain_labels(x, labels, weight, axis, ignore_index, smoothing, out)
    others = None if weight is None else weight.dtype, None if upstream is None else upstream.dtype
    return plan_for(x.dtype, labels.dtype, *others, reduction, scale is not None).run(
        logits=x,
        labels=labels,
        weight=weight,
        upstream=upstream,
        axis=axis,
        ignore_index=ignore_index,
        label_smoothing=smoothing,
        grad_scale=1.0 if scale is None else scale,
        out=out,
    )


def _plain_labels(
    x: Array, labels: Array, weight: Any, axis: Any, ignore_index: Any, smoothing: Any, out: Any
) -> tuple[Array, int]:
    """Labels and an `ignore_index` that mean the same in int64."""
    ignored = as_integer(ignore_index, "ignore_index")
    if is_float(labels.dtype) or (labels.dtype.kind in "iu" and abs(ignored) < 1 << 62):
        return labels, ignored
    explain(x, labels, weight, axis, ignored, smoothing, out)
    marked, counted = np.full(labels.shape, -1, INT64), labels != ignored
    marked[counted] = labels[counted]
    return marked, -1
