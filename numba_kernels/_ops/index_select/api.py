"""The public functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.arguments import as_array, as_axis, as_integer_array
from ..._core.destination import deliver
from ..._core.dtypes import Array, Shape, converted, is_movable, is_plain_data, native
from . import plan
from .describe import as_position, explain_embedding, explain_gather, explain_scatter, plain_axis

_WHOLE_AXES: list[Any] = [(slice(None),) * count for count in range(64)]


def index_select(x: ArrayLike, index: ArrayLike, axis: int | None = 0, *, out: Array | None = None) -> Array:
    """Select entries along an axis: `numpy.take`, but along axis 0 by default.

    Parameters
    ----------
    x : array_like
        Of any dtype. Values are copied bit for bit.
    index : array_like of int
        Of any shape, with values in ``[-n, n)`` for an axis of length n.
    axis : int or None
        None selects from the flattened `x`.
    out : ndarray, optional
        Receives the result.

    Returns
    -------
    ndarray
        Of `x`'s shape, with the shape of `index` in place of `axis`.

    Examples
    --------
    >>> nk.index_select([[1, 2], [3, 4], [5, 6]], [2, 0, -1])
    array([[5, 6],
           [1, 2],
           [5, 6]])
    """
    x, index = as_array(x, "x"), as_integer_array(index, "index")
    along, flattens = (axis, False) if type(axis) is int else plain_axis(axis)
    if is_movable(x.dtype) and index.dtype.kind != "O":
        return plan.gather_for(x.dtype, index.dtype).run(
            x=x, index=index, axis=along, flattens=flattens, out=out
        )
    if is_plain_data(x.dtype) and index.dtype.kind != "O":
        return index_select(x.view(native(x.dtype)), index, axis, out=out).byteswap(inplace=True)
    shape, dtype = explain_gather(x, index, along, flattens, out)
    return deliver(
        x.take(index.reshape(-1).astype(np.intp), axis).reshape(shape).astype(dtype, copy=False), out
    )


def index_select_grad(
    x_shape: int | Shape | list[int],
    index: ArrayLike,
    out_grad: ArrayLike,
    axis: int | None = 0,
    *,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """Compute the gradient of `index_select`: add each entry of `out_grad` where it came from.

    Duplicates are added in index order, so float32 and float64 results equal those of
    `numpy.add.at` bit for bit. 16-bit floats are summed in float32 and rounded once.

    Parameters
    ----------
    x_shape : int, or tuple or list of int
        The shape of the forward call's `x`.
    index : array_like of int
        As in the forward call.
    out_grad : array_like
        Integers, floats or complex numbers, in the shape of the forward result.
    axis : int or None
        As in the forward call.
    out : ndarray, optional
        Receives the result.
    accumulate : bool
        Sum on from the values in `out`, not from zero.

    Returns
    -------
    ndarray
        Of shape `x_shape` and `out_grad`'s dtype. NaN stays in its own entry.

    Examples
    --------
    >>> nk.index_select_grad(4, [1, -1, 1], [1.0, 2.0, 4.0])
    array([0., 5., 0., 2.])
    """
    index, g = as_integer_array(index, "index"), as_array(out_grad, "out_grad")
    along, flattens = (axis, False) if type(axis) is int else plain_axis(axis)
    if not is_movable(g.dtype) or index.dtype.kind == "O":
        g = converted(g, explain_scatter(x_shape, index, g, along, flattens, accumulate, out).dtype)
    return plan.scatter_for(g.dtype, index.dtype).run(
        x_shape=x_shape,
        index=index,
        out_grad=g,
        axis=along,
        flattens=flattens,
        accumulate=accumulate,
        out=out,
    )


def index_select_strided(x: ArrayLike, index: int, axis: int = 0) -> Array:
    """Return the view of `x` at one position along `axis`, without that axis.

    `index` lies in ``[-n, n)`` for an axis of length n. A 1-D `x` gives a 0-d view.

    Examples
    --------
    >>> nk.index_select_strided([[1, 2], [3, 4]], -1, axis=1)
    array([2, 4])
    """
    if type(x) is np.ndarray and type(index) is type(axis) is int and axis >= 0:
        try:
            return _slice_at(x, index, axis) if axis else x[index, ...]
        except (IndexError, OverflowError):
            pass  # the checks below say what is wrong
    x = as_array(x, "x")
    axis = as_axis(axis, x.ndim)
    return _slice_at(x, as_position(index, x.shape[axis]), axis)


def index_select_strided_grad(
    x_shape: int | Shape | list[int],
    index: int,
    out_grad: ArrayLike,
    axis: int = 0,
    *,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `index_select_strided`: zeros, with `out_grad` in the selected slice.

    Parameters
    ----------
    x_shape : int, or tuple or list of int
        The shape of the forward call's `x`.
    index : int
        As in the forward call.
    out_grad : array_like
        Of any dtype and strides, in the shape `x_shape` without `axis`. It is copied bit for bit.
    axis : int
        As in the forward call.
    out : ndarray, optional
        Receives the result.

    Returns
    -------
    ndarray
        Of shape `x_shape` and `out_grad`'s dtype.

    Examples
    --------
    >>> nk.index_select_strided_grad((2, 3), 1, [7, 8], axis=1)
    array([[0, 7, 0],
           [0, 8, 0]])
    """
    if not is_movable((g := as_array(out_grad, "out_grad")).dtype):
        shape, dtype = explain_embedding(x_shape, index, g, axis, out)
        if not is_plain_data(dtype):
            index_select_strided(result := np.zeros(shape, dtype), index, axis)[...] = g
            return deliver(result, out)
        g = converted(g, dtype)
    return plan.embedding_for(g.dtype).run(x_shape=x_shape, index=index, out_grad=g, axis=axis, out=out)


def _slice_at(x: Array, position: int, axis: int) -> Array:
    return x[_WHOLE_AXES[axis] + (position, ...)]
