"""The public functions, their checks, their plans by dtype, and their `@njit` overloads."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..._core import tables
from ..._core.arguments import (
    as_array,
    as_axes,
    as_number,
    broadcast_shape,
    check_real,
    check_shape,
    stand_in_among,
)
from ..._core.destination import check_out
from ..._core.dtypes import BOOL, INT64, Array, Described, Description, DType, Shape, float_dtype
from ..._core.jobs import Plan
from ..._core.overloads import MASK_KINDS, Argument, Invocation, Returned, overloads
from . import kernel
from .kernel import LEAST_EXTREME, LEAST_SCALE, MOST_EXTREME, MOST_SCALE, Formula, SoftmaxTable, plan_softmax

AxisChoice: TypeAlias = int | tuple[int, ...] | None


def softmax(
    x: ArrayLike,
    axis: AxisChoice = -1,
    *,
    where: ArrayLike | None = None,
    scale: float = 1.0,
    out: Array | None = None,
) -> Array:
    """Compute ``exp(x) / sum(exp(x))`` along `axis`.

    Parameters
    ----------
    x : array_like
        The four floats keep their dtype; integers and bools become float64.
    axis : int, tuple of int or None
        The axes to normalise over; None means all.
    where : array_like of bool, or of integers that are 0 or 1, optional
        Broadcasts to `x`. Entries where it is False have no influence, even NaN, and get 0.
    scale : float
        From 1e-305 to 1e305. The result is that for ``x * scale``, at no further cost.
    out : ndarray, optional
        Receives the result. It may be `x`.

    Returns
    -------
    ndarray
        Of `x`'s shape. ``-inf`` gives exactly 0. A row with NaN or ``+inf``, or only ``-inf``, is
        all NaN. A fully masked row is all 0.

    Examples
    --------
    >>> nk.softmax([[0.0, 0.0, -np.inf], [1.0, 1.0, 1.0]], where=[True, True, False])
    array([[0.5, 0.5, 0. ],
           [0.5, 0.5, 0. ]])
    """
    return forward(kernel.softmax, x, axis, where, scale, out)


def log_softmax(
    x: ArrayLike,
    axis: AxisChoice = -1,
    *,
    where: ArrayLike | None = None,
    scale: float = 1.0,
    out: Array | None = None,
) -> Array:
    """Compute ``x - log(sum(exp(x)))`` along `axis`, without clipping.

    The arguments, dtypes and NaN rows are those of `softmax`. Masked-out entries get ``-inf``. The entry of a
    confident class keeps its relative accuracy, however close to 0 it is.

    Examples
    --------
    >>> nk.log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    return forward(kernel.log_softmax, x, axis, where, scale, out)


def softmax_grad(
    y: ArrayLike,
    out_grad: ArrayLike,
    axis: AxisChoice = -1,
    *,
    where: ArrayLike | None = None,
    scale: float = 1.0,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `softmax`: ``y * (out_grad - sum(out_grad * y))`` along `axis`.

    Parameters
    ----------
    y : array_like
        The *output* of `softmax`.
    out_grad : array_like
        The gradient with respect to `y`, of the same shape. The two promote as in NumPy.
    axis : int, tuple of int or None
        As in the forward call.
    where : array_like, optional
        As in the forward call. Masked-out entries have no influence and get gradient 0.
    scale : float
        As in the forward call. The gradient is with respect to the unscaled `x`.
    out : ndarray, optional
        Receives the result. It may be `y` or `out_grad`.

    Returns
    -------
    ndarray
        The gradient with respect to the input of `softmax`. NaN spreads along its row only.

    Examples
    --------
    >>> nk.softmax_grad([0.5, 0.5], [1.0, 0.0])
    array([ 0.25, -0.25])
    """
    return _run(
        kernel.softmax_grad, as_array(y, "y"), as_array(out_grad, "out_grad"), axis, where, scale, out
    )


def log_softmax_grad(
    y: ArrayLike,
    out_grad: ArrayLike,
    axis: AxisChoice = -1,
    *,
    where: ArrayLike | None = None,
    scale: float = 1.0,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `log_softmax`: ``out_grad - exp(y) * sum(out_grad)`` along `axis`.

    `y` is the *output* of `log_softmax`. The rest is as in `softmax_grad`.

    Examples
    --------
    >>> nk.log_softmax_grad(np.log([0.5, 0.5]), [1.0, 0.0])
    array([ 0.5, -0.5])
    """
    return _run(
        kernel.log_softmax_grad, as_array(y, "y"), as_array(out_grad, "out_grad"), axis, where, scale, out
    )


def logsumexp(
    x: ArrayLike, axis: AxisChoice = -1, *, where: ArrayLike | None = None, keepdims: bool = False
) -> Any:
    """Compute ``log(sum(exp(x)))`` along `axis`, without overflow.

    Parameters
    ----------
    x, axis, where
        As in `softmax`.
    keepdims : bool
        Leave the reduced axes in the result, with length 1.

    Returns
    -------
    ndarray or scalar
        In the dtype of `softmax`. A row that is empty, fully masked or all ``-inf`` gives ``-inf``. One with
        NaN gives NaN, and any other with ``+inf`` gives ``+inf``.

    Examples
    --------
    >>> nk.logsumexp([[1000.0, 1000.0], [0.0, -np.inf]]).round(3)
    array([1000.693,    0.   ])
    """
    return forward(kernel.logsumexp, x, axis, where, 1.0, None, keepdims)


def forward(
    formula: Formula, x: Any, axis: AxisChoice, where: Any, scale: float, out: Any, keepdims: bool = True
) -> Any:
    if type(x) is not np.ndarray or where is not None:
        if (stand_in := stand_in_among(x, where, scale)) is not None:
            return stand_in.noted(formula.__name__, x, where, scale, out, options=(axis, keepdims))
        x = as_array(x, "x")
    return _run(formula, x, None, axis, where, scale, out, keepdims)


def _run(
    formula: Formula,
    x: Array,
    out_grad: Array | None,
    axis: AxisChoice,
    where: Any,
    scale: float,
    out: Any,
    keepdims: bool = True,
) -> Array:
    mask = None if where is None else as_array(where, "where")
    scale = scale if type(scale) is float else as_scale(scale)
    is_extreme = not LEAST_SCALE <= scale <= MOST_SCALE
    plan = plan_for(
        formula,
        x.dtype,
        None if out_grad is None else out_grad.dtype,
        None if mask is None else mask.dtype,
        is_extreme,
    )
    return plan.run(x=x, out_grad=out_grad, where=mask, axis=axis, scale=scale, keepdims=keepdims, out=out)


def as_scale(scale: Any) -> float:
    if not LEAST_EXTREME <= (number := as_number(scale, "scale")) <= MOST_EXTREME:
        raise ValueError(
            f"scale must be positive and finite, from {LEAST_EXTREME:g} to {MOST_EXTREME:g}, got {number}"
        )
    return number


def result_dtype(x: DType, out_grad: DType | None, mask: DType | None) -> DType:
    check_real(x, "x" if out_grad is None else "y")
    if out_grad is not None:
        check_real(out_grad, "out_grad")
        try:
            x = x if x == out_grad else np.promote_types(x, out_grad)
        except TypeError:
            raise TypeError(f"y and out_grad must have a common dtype, got {x} and {out_grad}") from None
    if mask is not None and mask.kind not in "biu":
        raise TypeError(
            "where must be bool or integers that are 0 and 1, with True for the entries to keep, "
            f"got dtype {mask}: pass where.astype(bool) for a mask of 0.0 and 1.0, "
            "and add an additive mask to x"
        )
    return float_dtype(x)


def describe(
    x: Described, out_grad: Described | None, mask: Described | None, axis: Any
) -> tuple[Description, Shape]:
    """(the result, the reduced axes), for x or for y and its gradient."""
    out_grad_dtype = None if out_grad is None else out_grad.dtype
    dtype = result_dtype(x.dtype, out_grad_dtype, None if mask is None else mask.dtype)
    if out_grad is not None:
        check_shape(out_grad, x.shape, "out_grad", "that of y")
    axes = as_axes(axis, len(x.shape))
    if mask is not None and broadcast_shape(mask.shape, x.shape) != x.shape:
        raise ValueError(f"where must broadcast to shape {x.shape}, got {mask.shape}")
    return Description(x.shape, dtype), axes


def _explain(x: Array, out_grad: Any, where: Any, axis: Any, scale: float, keepdims: bool, out: Any) -> None:
    check_out(out, describe(x, out_grad, where, axis)[0])
    as_scale(scale)
    if where is not None and where.dtype != BOOL:
        distinct = where[(*(slice(None) if stride else slice(1) for stride in where.strides), ...)]
        if (wrong := (distinct != 0) & (distinct != 1)).any():
            raise ValueError(
                f"where must hold only 0 and 1, with 1 for the entries to keep, got {distinct[wrong][0]}: "
                "add an additive mask to x instead"
            )


@cache
def plan_for(
    formula: Formula, x: DType, out_grad: DType | None, mask: DType | None, is_extreme: bool = False
) -> Plan:
    dtype = result_dtype(x, out_grad, mask)
    stage = kernel.stage_for(formula, dtype.name, mask is not None, is_extreme)
    table = tables.table(
        SoftmaxTable,
        stage=tables.stage_table(stage, [(x, dtype), (out_grad, dtype), (mask, BOOL)], [dtype]),
        mask_scan=tables.scan(mask, INT64) if mask is not None and mask != BOOL else tables.NO_SCAN,
        is_extreme=is_extreme,
        is_reduced=formula is kernel.logsumexp,
    )
    return Plan(
        plan_softmax.of(),
        {"table": table},
        {"x": x, "out_grad": out_grad, "where": mask, "out": dtype},
        _explain,
    )


def invocation(
    formula: Formula,
    x: Argument,
    out_grad: Argument | None,
    axis: Argument,
    where: Any,
    scale: Any,
    out: Any,
    keepdims: bool = True,
) -> Invocation:
    plan = plan_for(
        formula, x.dtype(), out_grad and out_grad.dtype(), where and where.dtype_or_none(MASK_KINDS)
    )
    reduced_ndim = 0 if axis.is_none else max(x.ndim - 1, 0)
    ndim = x.ndim if keepdims else reduced_ndim
    given = {
        "x": x,
        "out_grad": out_grad,
        "where": where,
        "axis": axis,
        "scale": scale,
        "keepdims": keepdims,
        "out": out,
    }
    return Invocation(plan, Returned(plan.arrays["out"], ndim, out, formula is kernel.logsumexp), given)


overloads(softmax)(lambda x, *rest: invocation(kernel.softmax, x, None, *rest))
overloads(log_softmax)(lambda x, *rest: invocation(kernel.log_softmax, x, None, *rest))
overloads(softmax_grad)(partial(invocation, kernel.softmax_grad))
overloads(log_softmax_grad)(partial(invocation, kernel.log_softmax_grad))


@overloads(logsumexp)
def _(x: Argument, axis: Argument, where: Argument, keepdims: Argument) -> Invocation:
    return invocation(kernel.logsumexp, x, None, axis, where, 1.0, None, keepdims.constant(False, True))
