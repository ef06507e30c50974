"""`copysign_grad`."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .._kernels.copysign import copysign_grad_walk
from .._kernels.copysign_reduce import TILE, copysign_grad_summed
from .._runtime.launch import launch
from .arguments import as_real_array, check_shape
from .copysign import as_signs, broadcast_shape
from .dtypes import FLOAT64, INT64, Array, converted, is_float, native
from .layout import allocate_like, broadcast_strides, launch_elementwise, memory_order, walk
from .outputs import deliver, should_stream, writable

_POSITIVE = np.ones((), np.float32)
# Sums are cut into blocks, by shape alone, until there are this many tasks of this many terms.
_ENOUGH_TASKS = 64
_TERMS_PER_TASK = 1 << 16
# A block has at least this many terms, which keeps the 64-bit partial sums a small part of memory.
_SHORTEST_BLOCK = 256


def copysign_grad(
    x: ArrayLike, y: ArrayLike, out_grad: ArrayLike, *, out: Array | None = None
) -> tuple[Array, Array]:
    """Compute the gradients of `copysign`.

    Parameters
    ----------
    x, y : array_like
        The inputs of the forward call.
    out_grad : array_like
        The gradient with respect to its result, in their broadcast shape.
    out : ndarray, optional
        Receives `x_grad`. It may be one of the inputs.

    Returns
    -------
    x_grad : ndarray
        `out_grad` where the signs of `x` and `y` agree and ``-out_grad`` where they differ, summed to
        `x`'s shape, in `out_grad`'s dtype. It is 0 where `x` is 0, and NaN where `x` is inf or NaN.
        For a bool or unsigned result no sign changes.
    y_grad : ndarray
        A read-only broadcast zero of `y`'s shape.

    Examples
    --------
    >>> nk.copysign_grad([2.0, -2.0, 0.0], -1.0, [10.0, 20.0, 30.0])
    (array([-10.,  20.,   0.]), array(0.))
    """
    x, signs, g = as_real_array(x, "x"), as_signs(y), as_real_array(out_grad, "out_grad")
    check_shape(g, broadcast_shape(x, signs), "out_grad", "the broadcast shape of x and y")
    x, g = converted(x, native(x.dtype)), converted(g, native(g.dtype))
    target = writable(out, x.shape, g.dtype, in_place=(x, signs, g))
    if is_float(x.dtype) and not is_float(g.dtype) and not np.isfinite(x).all():
        raise TypeError(f"out_grad must be a float, to hold the NaN for x's inf or NaN, got dtype {g.dtype}")
    y_grad = np.ndarray(signs.shape, g.dtype, bytes(8), strides=(0,) * signs.ndim)
    if x.dtype.kind in "bu" and (isinstance(y, int) or not is_float(signs.dtype)):
        signs = _POSITIVE
    result = allocate_like(x.shape, g.dtype, g, x) if target is None else target
    if g.size != x.size:
        _sum_to_x(result, x, signs, g)
    else:
        wide = result[(None,) * (g.ndim - x.ndim) + (...,)]
        if g.dtype == np.bool_:  # minus True is True
            x, signs = np.asarray(x != 0), _POSITIVE
        launch_elementwise(copysign_grad_walk, wide, (x, signs, g), should_stream(target, x, signs, g))
    return deliver(result, out), y_grad


def _sum_to_x(out: Array, x: Array, y: Array, g: Array) -> None:
    if not g.size:
        out[...] = 0
        return
    if g.dtype == np.bool_:  # a sum of bools is their "or", whatever the signs
        y = _POSITIVE
    shape, padded = g.shape, (1,) * (g.ndim - x.ndim) + x.shape
    order = [axis for axis in memory_order(g.strides) if shape[axis] > 1]
    kept_axes = tuple([axis for axis in order if padded[axis] > 1])
    summed_axes = tuple([axis for axis in order if padded[axis] == 1])
    terms = g.size // x.size

    # The blocks fix the order of each sum, so they must not depend on how `out` merges axes.
    wanted = min(-(-_ENOUGH_TASKS * TILE // max(x.size, TILE)), g.size // _TERMS_PER_TASK)
    block = max(-(-terms // max(wanted, 1)), _SHORTEST_BLOCK)
    blocks = -(-terms // block)
    sums, sums_x, block_step = out, x, 0
    if blocks > 1:
        partials = np.empty((blocks, *x.shape), FLOAT64 if is_float(g.dtype) else INT64)
        sums, sums_x, block_step = partials[0, ...], _POSITIVE, partials.strides[0]

    strides = tuple([broadcast_strides(array, shape) for array in (sums, sums_x, y, g)])
    kept, summed = walk(shape, strides, kept_axes), walk(shape, strides, summed_axes)
    tiles = x.size // int(kept[1]) * -(-int(kept[1]) // TILE)
    across = order[-1] in kept_axes or terms < 8
    args = (sums, sums_x, y, g, kept, summed, terms, block, tiles, block_step, across)
    launch(copysign_grad_summed, blocks * tiles, 4 * g.nbytes, *args)
    if blocks > 1:
        _sum_to_x(out, x, _POSITIVE, partials)
