"""`index_select_strided` and its gradient, for one integer index."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.move import INTERLEAVED_SLAB, STAGED, copy_walk, embed_interleaved, embed_rows
from .._kernels.walk import CHUNK
from .._runtime.launch import launch
from .arguments import as_array, as_axis, as_shape, check_shape
from .dtypes import Array, converted, is_plain_data, native
from .indices import as_position, outer_and_inner, selected_order, selected_shape, words_per_item
from .layout import Shape, allocate_in_order, launch_elementwise, memory_order
from .outputs import LARGE_BYTES, deliver, should_stream, writable


def index_select_strided(x: ArrayLike, index: int, axis: int = 0) -> Array:
    """Return the view of `x` at one position along `axis`, without that axis.

    `index` lies in ``[-n, n)`` for an axis of length n. A 1-D `x` gives a 0-d view.

    Examples
    --------
    >>> nk.index_select_strided([[1, 2], [3, 4]], -1, axis=1)
    array([2, 4])
    """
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
    shape, g = as_shape(x_shape, "x_shape"), as_array(out_grad, "out_grad")
    axis = as_axis(axis, len(shape))
    position, dtype = as_position(index, shape[axis]), native(g.dtype)
    check_shape(g, selected_shape(shape, axis, ()), "out_grad", "that of x without axis")
    target = writable(out, shape, dtype, apart=(g,))
    if not is_plain_data(dtype):
        result = np.zeros(shape, dtype)
        _slice_at(result, position, axis)[...] = g
        return deliver(result, out)
    # Fresh pages are zero already, and those that the slice misses are never faulted in.
    zeroed = target is None and math.prod(shape) * dtype.itemsize >= LARGE_BYTES
    if target is None:
        others = [own + (own >= axis) for own in memory_order(g.strides)]
        order = (*others[:axis], axis, *others[axis:])
        result = allocate_in_order(shape, dtype, order, zeroed=zeroed)
    else:
        result, order = target, memory_order(target.strides)
    if result.size:
        _embed(result, converted(g, dtype), position, axis, order, not zeroed, should_stream(target))
    return deliver(result, out)


def _slice_at(x: Array, position: int, axis: int) -> Array:
    index: Any = (*[slice(None)] * axis, position, ...)
    view: Array = x[index]
    return view


def _embed(
    result: Array, g: Array, position: int, axis: int, order: Shape, clear: bool, streaming: bool
) -> None:
    words = words_per_item(g.dtype)
    is_dense = result.transpose(order).flags.c_contiguous
    if not (is_dense and g.transpose(selected_order(order, axis, 0)).flags.c_contiguous):
        if clear:
            _copy(result, np.zeros((), g.dtype), words, streaming)
        _copy(_slice_at(result, position, axis), g, words, False)
        return
    n, (_, inner) = result.shape[axis], outer_and_inner(result.shape, order, axis)
    size, inner, work = result.size * words, inner * words, result.nbytes + g.nbytes
    if n * inner <= INTERLEAVED_SLAB and inner < 16:
        tasks = -(-(size + 63) // STAGED)
        launch(embed_interleaved, tasks, work + 32 * g.size, result, g, size, n, inner, position, streaming)
    else:
        launch(embed_rows, -(-size // CHUNK), work, result, g, size, n, inner, position, clear, streaming)


def _copy(out: Array, source: Array, words: int, streaming: bool) -> None:
    if words > 1:
        word = f"u{out.itemsize // words}"
        out, source = out[..., None].view(word), source[..., None].view(word)
    launch_elementwise(copy_walk, out, (source,), streaming)
