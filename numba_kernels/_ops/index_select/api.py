"""The public functions."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..._core.arguments import as_array, as_integer_array
from ..._core.destination import deliver
from ..._core.dtypes import Array, Shape, converted, is_movable, is_plain_data, native
from . import plan
from .describe import explain_gather, explain_scatter, plain_axis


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
    x = as_array(x, "x")
    index = as_integer_array(index, "index")
    along, flattens = (axis, False) if type(axis) is int else plain_axis(axis)
    if is_movable(x.dtype) and index.dtype.kind != "O":
        return plan.gather_for(x.dtype, index.dtype).run(
            x=x, index=index, axis=along, flattens=flattens, out=out
        )
    if is_plain_data(x.dtype) and index.dtype.kind != "O":
        return index_select(x.view(native(x.dtype)), index, axis, out=out).byteswap(inplace=True)
    shape, dtype = explain_gather(x, index, along, flattens, out)
    selected = x.take(index.reshape(-1).astype(np.intp), axis)
    return deliver(selected.reshape(shape).astype(dtype, copy=False), out)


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
    index = as_integer_array(index, "index")
    g = as_array(out_grad, "out_grad")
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
