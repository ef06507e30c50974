"""The public functions."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..._core.arguments import as_array, stand_in_among
from ..._core.dtypes import Array
from . import formulas
from .plan import as_scale, plan_for
from .planner import LEAST_SCALE, MOST_SCALE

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
    return forward(formulas.softmax, x, axis, where, scale, out)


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
    return forward(formulas.log_softmax, x, axis, where, scale, out)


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
        formulas.softmax_grad, as_array(y, "y"), as_array(out_grad, "out_grad"), axis, where, scale, out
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
        formulas.log_softmax_grad, as_array(y, "y"), as_array(out_grad, "out_grad"), axis, where, scale, out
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
    return forward(formulas.logsumexp, x, axis, where, 1.0, None, keepdims)


def forward(
    formula: Any, x: Any, axis: AxisChoice, where: Any, scale: float, out: Any, keepdims: bool = True
) -> Any:
    if type(x) is not np.ndarray or where is not None:
        if (stand_in := stand_in_among(x, where, scale)) is not None:
            return stand_in.noted(formula.__name__, x, where, scale, out, options=(axis, keepdims))
        x = as_array(x, "x")
    return _run(formula, x, None, axis, where, scale, out, keepdims)


def _run(
    formula: Any,
    x: Array,
    g: Array | None,
    axis: AxisChoice,
    where: Any,
    scale: float,
    out: Any,
    keepdims: bool = True,
) -> Array:
    mask = None if where is None else as_array(where, "where")
    scale = scale if type(scale) is float else as_scale(scale)
    others = None if g is None else g.dtype, None if mask is None else mask.dtype
    plan = plan_for(formula, x.dtype, *others, not LEAST_SCALE <= scale <= MOST_SCALE)
    return plan.run(x=x, out_grad=g, where=mask, axis=axis, scale=scale, keepdims=keepdims, out=out)
