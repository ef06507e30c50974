"""`softmax`, `log_softmax` and their gradients."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.softmax_formulas import LOG_SOFTMAX, LOG_SOFTMAX_GRAD, SOFTMAX, SOFTMAX_GRAD
from .arguments import as_array, as_axes, as_real_array, check_shape
from .dtypes import FLOAT64, Array, DType, is_float, native
from .layout import allocate_in_order
from .outputs import deliver, should_stream, writable
from .slabs import contiguous_slabs, plan_reduction
from .softmax_plan import choose_strategy, run_plain

Axes: TypeAlias = int | tuple[int, ...] | None


def softmax(
    x: ArrayLike, axis: Axes = -1, *, where: ArrayLike | None = None, out: Array | None = None
) -> Array:
    """Compute ``exp(x) / sum(exp(x))`` along `axis`.

    Parameters
    ----------
    x : array_like
        The four floats keep their dtype; integers and bools become float64.
    axis : int, tuple of int or None
        The axes to normalise over; None means all.
    where : array_like of bool, optional
        Broadcasts to `x`. Entries where it is False have no influence, even NaN, and get 0.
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
    if where is None and (result := run_plain(SOFTMAX, x, x, axis, out)) is not None:
        return result
    return _apply(SOFTMAX, (as_real_array(x, "x"),), axis, where, out)


def log_softmax(
    x: ArrayLike, axis: Axes = -1, *, where: ArrayLike | None = None, out: Array | None = None
) -> Array:
    """Compute ``x - log(sum(exp(x)))`` along `axis`, without clipping.

    The arguments, dtypes and NaN rows are those of `softmax`. Masked-out entries get ``-inf``.

    Examples
    --------
    >>> nk.log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    if where is None and (result := run_plain(LOG_SOFTMAX, x, x, axis, out)) is not None:
        return result
    return _apply(LOG_SOFTMAX, (as_real_array(x, "x"),), axis, where, out)


def softmax_grad(
    y: ArrayLike,
    out_grad: ArrayLike,
    axis: Axes = -1,
    *,
    where: ArrayLike | None = None,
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
    where : array_like of bool, optional
        As in the forward call. Masked-out entries have no influence and get gradient 0.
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
    if where is None and (result := run_plain(SOFTMAX_GRAD, y, out_grad, axis, out)) is not None:
        return result
    return _apply(SOFTMAX_GRAD, _gradient_inputs(y, out_grad), axis, where, out)


def log_softmax_grad(
    y: ArrayLike,
    out_grad: ArrayLike,
    axis: Axes = -1,
    *,
    where: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `log_softmax`: ``out_grad - exp(y) * sum(out_grad)`` along `axis`.

    `y` is the *output* of `log_softmax`. The rest is as in `softmax_grad`.

    Examples
    --------
    >>> nk.log_softmax_grad(np.log([0.5, 0.5]), [1.0, 0.0])
    array([ 0.5, -0.5])
    """
    if where is None and (result := run_plain(LOG_SOFTMAX_GRAD, y, out_grad, axis, out)) is not None:
        return result
    return _apply(LOG_SOFTMAX_GRAD, _gradient_inputs(y, out_grad), axis, where, out)


def _gradient_inputs(y: ArrayLike, out_grad: ArrayLike) -> tuple[Array, Array]:
    y, out_grad = as_real_array(y, "y"), as_real_array(out_grad, "out_grad")
    check_shape(out_grad, y.shape, "out_grad", "that of y")
    return y, out_grad


def result_dtype(first: DType, second: DType) -> DType:
    """The dtype of a softmax-family result, given those of its input or inputs."""
    try:
        dtype = native(first) if first == second else np.promote_types(first, second)
    except TypeError:
        raise TypeError(f"y and out_grad must have a common dtype, got {first} and {second}") from None
    return dtype if is_float(dtype) else FLOAT64


def _as_mask(where: Any, shape: tuple[int, ...]) -> Array:
    mask = as_array(where, "where")
    if mask.dtype != np.bool_:
        raise TypeError(f"where must be bool, with True for the entries to keep, got dtype {mask.dtype}")
    try:
        return np.broadcast_to(mask, shape)
    except ValueError:
        raise ValueError(f"where must broadcast to shape {shape}, got {mask.shape}") from None


def _apply(op: int, inputs: tuple[Array, ...], axis: Any, where: Any, out: Array | None) -> Array:
    lead = inputs[0]
    shape, dtype = lead.shape, result_dtype(lead.dtype, inputs[-1].dtype)
    plan = plan_reduction(shape, lead.strides, as_axes(axis, lead.ndim))
    mask = None if where is None else _as_mask(where, shape)
    target = writable(out, shape, dtype, in_place=inputs, apart=(mask,))
    streaming = should_stream(target, *inputs)
    result = allocate_in_order(shape, dtype, plan.order) if target is None else target
    if result.size:
        ordered = [array.transpose(plan.order) for array in inputs]
        mask = None if mask is None else mask.transpose(plan.order)
        strategy = choose_strategy(plan.extents(ordered[0].shape), dtype, mask)
        for index, pieces, piece_out in contiguous_slabs(plan, dtype, ordered, result.transpose(plan.order)):
            extents = plan.extents(piece_out.shape)
            strategy.run(op, extents, piece_out, pieces, None if mask is None else mask[index], streaming)
    return deliver(result, out)
