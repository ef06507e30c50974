"""The public functions, their checks, their plans by dtype, and their `@njit` overloads."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from ..._core import tables
from ..._core.arguments import (
    as_array,
    as_axis,
    as_finite,
    as_integer,
    as_integer_array,
    as_number,
    check_real,
    check_reduction,
    check_shape,
)
from ..._core.destination import check_out
from ..._core.dtypes import INT64, Array, Described, Description, DType, float_dtype, is_float, working_dtype
from ..._core.jobs import Plan
from ..._core.lengths import BEYOND_ANY_LENGTH
from ..._core.overloads import Argument, Invocation, Returned, overloads
from ..._core.totals import add_losses
from .kernel import CrossEntropyTable, Variant, plan_cross_entropy, stage_for, weigh_labels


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
        The gradient of `loss` (with ``reduction="none"``, of each row's argument), in the shape and dtype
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
    x = as_array(logits, "logits")
    labels = as_labels(labels)
    weight = None if weight is None else as_array(weight, "weight")
    check_reduction(reduction)
    has_usual_labels = labels.dtype.kind in "if" and labels.itemsize <= 8
    if not (has_usual_labels and type(ignore_index) is int and abs(ignore_index) < BEYOND_ANY_LENGTH):
        labels, ignore_index = _plain_labels(x, labels, weight, axis, ignore_index, smoothing, out)
    weight_dtype = None if weight is None else weight.dtype
    upstream_dtype = None if upstream is None else upstream.dtype
    return plan_for(x.dtype, labels.dtype, weight_dtype, upstream_dtype, reduction, scale is not None).run(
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
    if is_float(labels.dtype) or (labels.dtype.kind in "iu" and abs(ignored) < BEYOND_ANY_LENGTH):
        return labels, ignored
    explain(x, labels, weight, axis, ignored, smoothing, out)
    marked = np.full(labels.shape, -1, INT64)
    counted = labels != ignored
    marked[counted] = labels[counted]
    return marked, -1


def describe(
    logits: Described,
    labels: Described,
    weight: Described | None,
    axis: Any,
    ignore_index: Any,
    smoothing: Any,
    reduction: Any,
) -> tuple[Description, Description, int]:
    """(the rows' losses, the gradient, the class axis)"""
    check_real(logits.dtype, "logits")
    axis = as_axis(axis, len(logits.shape))
    rows = logits.shape[:axis] + logits.shape[axis + 1 :]
    if not (is_float(labels.dtype) and labels.shape == logits.shape):
        may_be_one_hot = labels.shape == logits.shape
        hint = ": cast one-hot labels to floats, with labels.astype(logits.dtype)" if may_be_one_hot else ""
        if labels.dtype.kind not in "iuO":
            raise TypeError(
                f"labels must hold integers, or probabilities in the logits' shape {logits.shape}, "
                f"got dtype {labels.dtype} and shape {labels.shape}{hint}"
            )
        if labels.shape != rows:
            raise ValueError(
                f"labels must have shape {rows}, that of logits without axis, got {labels.shape}{hint}"
            )
    if weight is not None:
        check_real(weight.dtype, "weight")
        check_shape(weight, logits.shape[axis : axis + 1], "weight", "one for each class")
    as_integer(ignore_index, "ignore_index")
    check_reduction(reduction)
    if not 0.0 <= (smoothing := as_number(smoothing, "label_smoothing")) <= 1.0:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {smoothing}")
    dtype = float_dtype(logits.dtype)
    return Description(rows, working_dtype(dtype)), Description(logits.shape, dtype), axis


def explain(
    logits: Array,
    labels: Array,
    weight: Any,
    axis: Any,
    ignore_index: Any,
    label_smoothing: Any,
    out: Any,
    **_: Any,
) -> None:
    grad, axis = describe(logits, labels, weight, axis, ignore_index, label_smoothing, "none")[1:]
    check_out(out, grad)
    classes = logits.shape[axis]
    ignored = as_integer(ignore_index, "ignore_index")
    if is_float(labels.dtype):
        return
    wrong = np.asarray((labels != ignored) & ((labels < 0) | (labels >= classes)))
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        raise IndexError(
            f"labels must be in [0, {classes}) or equal ignore_index ({ignored}), "
            f"got {labels[place]} at {place}"
        )


@cache
def plan_for(
    x: DType,
    labels: DType,
    weight: DType | None,
    upstream: DType | None,
    reduction: str,
    differentiates: bool,
    may_smooth: bool = True,
) -> Plan:
    """For labels that are floats or fit int64."""
    check_real(x, "logits")
    if weight is not None:
        check_real(weight, "weight")
    dtype = float_dtype(x)
    working = working_dtype(dtype)
    has_labels = not is_float(labels)
    probabilities = dtype if labels == dtype else working
    variant = Variant(
        dtype=dtype.name,
        probabilities=None if has_labels else probabilities.name,
        is_weighted=weight is not None,
        has_upstream=upstream is not None,
        differentiates=differentiates,
    )
    targets = INT64 if has_labels else probabilities
    inputs = [(x, dtype), (labels, targets), (weight, working), (weight, working), (upstream, working)]
    results = [working, dtype] if differentiates else [working]
    smoothed = tables.stage_table(stage_for(variant), inputs, results)
    unsmoothed = smoothed
    if has_labels:
        unsmoothed = tables.stage_table(stage_for(variant._replace(is_smoothed=False)), inputs, results)
    is_weighed = has_labels and weight is not None and reduction == "mean"
    table = tables.table(
        CrossEntropyTable,
        unsmoothed=unsmoothed,
        smoothed=smoothed if may_smooth else None,
        label_scan=tables.scan(labels, INT64, ignores=True) if has_labels else tables.NO_SCAN,
        weights=tables.mover(weight, working) if weight is not None and is_weighed else tables.NO_MOVER,
        weigh=weigh_labels.of(working) if is_weighed else None,
        add=add_losses.of(working, working) if reduction != "none" else None,
        loss=tables.item(working),
        is_reduced=reduction != "none",
        is_averaged=reduction == "mean",
    )
    arrays = {"logits": x, "labels": labels, "weight": weight, "upstream": upstream, "out": dtype}
    return Plan(plan_cross_entropy.of(), {"table": table}, arrays, explain)


@overloads(cross_entropy_and_grad)
@overloads(cross_entropy)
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
    dtype = plan.arrays["out"]
    given = (logits, labels, weight, axis, ignore_index, label_smoothing)
    loss = Returned(dtype, max(logits.ndim - 1, 0)) if how == "none" else Returned(dtype, 0, is_scalar=True)
    results = loss if out is None else (loss, Returned(dtype, logits.ndim, out))
    return Invocation(
        plan,
        results,
        {argument.name: argument for argument in given} | {"grad_scale": grad_scale, "out": out},
    )
