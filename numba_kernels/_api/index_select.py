"""`index_select` and its gradient, for an array of indices."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.move import gather
from .._runtime.launch import launch
from .arguments import as_array, as_axis, as_flag, as_integer_array, as_shape, check_shape
from .dtypes import FLOATS, Array, is_float, is_plain_data, native
from .indices import flat_indices, outer_and_inner, selected_order, selected_shape, words_per_item
from .layout import Shape, allocate_in_order, memory_order
from .outputs import LARGE_BYTES, deliver, should_stream, writable
from .scatter_plan import scatter_add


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
    if axis is None:
        x, index = _flattened(x, index)
    axis = 0 if axis is None else as_axis(axis, x.ndim)
    shape, dtype = selected_shape(x.shape, axis, index.shape), native(x.dtype)
    target = writable(out, shape, dtype, apart=(x, index))
    n, picks = x.shape[axis], flat_indices(index, x.shape[axis])
    if not is_plain_data(dtype):
        return deliver(x.take(picks, axis).reshape(shape).astype(dtype, copy=False), out)
    order = memory_order(x.strides)
    result_order = selected_order(order, axis, index.ndim)
    if target is not None and not target.transpose(result_order).flags.c_contiguous:
        target = None
    result = allocate_in_order(shape, dtype, result_order) if target is None else target
    if result.size:
        outer, inner = outer_and_inner(x.shape, order, axis)
        source = np.ascontiguousarray(x.transpose(order), dtype)
        tasks, words = outer * picks.size, inner * words_per_item(dtype)
        args = (result, source, picks, n, picks.size, words, should_stream(target))
        launch(gather, tasks, 2 * result.nbytes + 32 * tasks, *args)
    return deliver(result, out)


def _flattened(x: Array, index: Array) -> tuple[Array, Array]:
    """`x` as one axis. If it is contiguous in another order than C's, the indices move instead."""
    order = memory_order(x.strides)
    if x.flags.c_contiguous or not (dense := x.transpose(order)).flags.c_contiguous:
        return x.reshape(-1), index
    place = np.unravel_index(flat_indices(index, x.size) % np.int64(x.size), x.shape)
    moved = np.ravel_multi_index([place[axis] for axis in order], dense.shape)
    return dense.reshape(-1), moved.reshape(index.shape)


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
    x_shape, index = as_shape(x_shape, "x_shape"), as_integer_array(index, "index")
    g = as_array(out_grad, "out_grad")
    dtype = native(g.dtype)
    if not (dtype.kind in "iu" or is_float(dtype) or dtype.type in (np.complex64, np.complex128)):
        raise TypeError(f"out_grad must be integer, complex, {FLOATS}, got dtype {g.dtype}")
    if (accumulate := as_flag(accumulate, "accumulate")) and out is None:
        raise ValueError("accumulate=True needs an out to add to, got out=None")
    shape, own_axis = ((math.prod(x_shape),), 0) if axis is None else (x_shape, as_axis(axis, len(x_shape)))
    check_shape(g, selected_shape(shape, own_axis, index.shape), "out_grad", "that of the selection")
    target = writable(out, x_shape, dtype, apart=(g, index))
    picks = flat_indices(index, shape[own_axis])

    if target is None:
        order = _order_of_x(g, own_axis, index.ndim)
    else:
        order = (0,) if axis is None else memory_order(target.strides)
        is_dense = (target if axis is None else target.transpose(order)).flags.c_contiguous
        target = target.reshape(shape) if is_dense else None
    # Fresh pages are zero already, and those that no index touches are never faulted in.
    zeroed = target is None and math.prod(shape) * dtype.itemsize >= LARGE_BYTES
    result = allocate_in_order(shape, dtype, order, zeroed=zeroed) if target is None else target
    if result.size:
        terms = np.ascontiguousarray(g.transpose(selected_order(order, own_axis, index.ndim)), dtype)
        if accumulate and target is None:
            result[...] = np.reshape(np.asarray(out), shape)
        outer, inner = outer_and_inner(shape, order, own_axis)
        sums = result.transpose(order).reshape(outer, shape[own_axis], inner)
        scatter_add(sums, terms.reshape(-1), picks, clear=not (zeroed or accumulate), accumulate=accumulate)
    return deliver(result.reshape(x_shape) if axis is None else result, out)


def _order_of_x(g: Array, axis: int, index_ndim: int) -> Shape:
    """The memory order for x in which `g` needs no copy, if there is one."""
    along = max(map(abs, g.strides[axis : axis + index_ndim]), default=0)
    return memory_order((*g.strides[:axis], along, *g.strides[axis + index_ndim :]))
