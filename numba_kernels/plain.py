"""The four core kernels as ordinary Numba functions, to read, to change and to race.

Each kernel needs only `numpy` and `numba`, so it runs unchanged when pasted into a notebook. Each wrapper
makes the checks of the tuned function of its name, allocates the result, and gives its kernel C-order arrays
of a dtype that Numba has. None takes `out`, `where` or `scale`. Importing this module compiles the ufuncs.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import njit, prange, vectorize
from numpy.typing import ArrayLike

from ._core.arguments import as_array, as_axis, as_integer
from ._core.dtypes import Array, DType, Shape, converted, is_float, is_plain_data, working_dtype
from ._core.tables import word_of
from ._ops.copysign import api as _copysign
from ._ops.index_select_strided import api as _strided
from ._ops.rnnt_grad import api as _rnnt
from ._ops.softmax import api as _softmax

__all__ = [
    "copysign",
    "copysign_bits_kernel",
    "copysign_grad",
    "copysign_grad_kernel",
    "copysign_kernel",
    "index_select_strided_grad",
    "index_select_strided_grad_kernel",
    "rnnt_grad",
    "rnnt_grad_kernel",
    "softmax_grad",
    "softmax_grad_kernel",
]


@vectorize([f"{kind}({kind}, {kind})" for kind in "b1 i1 u1 i2 u2 i4 u4 i8 u8 f4 f8".split()])
def copysign_kernel(x: float, y: float) -> float:
    """The magnitude of `x` with the sign of `y`."""
    return -x if np.signbit(x) != np.signbit(y) else x


@vectorize(["u2(u2, u2)"])
def copysign_bits_kernel(x: int, y: int) -> int:
    """The same on the bits of 16-bit floats, which Numba lacks."""
    return (x & 0x7FFF) | (y & 0x8000)


@vectorize([f"{kind}({kind}, {kind}, {kind})" for kind in "i8 f4 f8".split()])
def copysign_grad_kernel(x: float, y: float, out_grad: float) -> float:
    """`out_grad` where the signs of `x` and `y` agree, and its negative where they differ."""
    if (x == 0) | (not np.isfinite(x)):
        return x - x  # 0 at 0, and NaN at inf and NaN
    return -out_grad if np.signbit(x) != np.signbit(y) else out_grad


@njit(parallel=True)
def index_select_strided_grad_kernel(out_grad: Array, index: int, x_grad: Array) -> None:
    """Put `out_grad` (outer, inner) at one `index` of the zeros `x_grad` (outer, n, inner)."""
    for outer in prange(out_grad.shape[0]):
        for inner in range(out_grad.shape[1]):
            x_grad[outer, index, inner] = out_grad[outer, inner]


@njit(parallel=True, fastmath={"reassoc", "contract"})  # these let the sum use vectors, and keep NaN
def softmax_grad_kernel(y: Array, out_grad: Array, x_grad: Array) -> None:
    """x_grad = y * (out_grad - sum(out_grad * y)), for arrays of (rows, n)."""
    for row in prange(y.shape[0]):
        total = y.dtype.type(0)
        for column in range(y.shape[1]):
            total += out_grad[row, column] * y[row, column]
        for column in range(y.shape[1]):
            x_grad[row, column] = y[row, column] * (out_grad[row, column] - total)


@njit(parallel=True)
def rnnt_grad_kernel(saved_grad: Array, loss_grad: Array, logits_grad: Array) -> None:
    """logits_grad = saved_grad * loss_grad[:, None, None], for arrays of (B, T, U * D)."""
    batch, frames, width = saved_grad.shape
    for task in prange(batch * frames):
        sample, frame = divmod(np.int64(task), frames)
        factor = loss_grad[sample]
        for column in range(width):
            logits_grad[sample, frame, column] = saved_grad[sample, frame, column] * factor


def copysign(x: Any, y: Any, /) -> Any:
    """`numba_kernels.copysign`, for arrays and numbers."""
    x = _copysign.as_magnitudes(x, y)
    y, y_scalar = _copysign.as_signs(y)
    dtype = _copysign.describe(x, y, y_scalar).dtype
    x = converted(x, dtype)
    y = y if y.dtype == dtype else _signs_as(y, dtype)
    if is_float(dtype) and dtype.itemsize == 2:
        return copysign_bits_kernel(x.view(np.uint16), y.view(np.uint16)).view(dtype)
    with np.errstate(all="ignore"):
        return copysign_kernel(x, y).view(dtype)


def copysign_grad(x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> tuple[Array, Array]:
    """`numba_kernels.copysign_grad`."""
    x = as_array(x, "x")
    y, y_scalar = _copysign.as_signs(y)
    out_grad = as_array(out_grad, "out_grad")
    dtype = _copysign.check_grad(x, y, out_grad).dtype
    working = working_dtype(dtype) if is_float(dtype) else np.dtype(np.int64)
    with np.errstate(all="ignore"):
        # Of x, only its sign counts, and whether it is 0 or finite.
        x_like = x if x.dtype == working else (_signs_as(x, working) * (x != 0) + x * False).astype(working)
        if _copysign.changes_signs(x.dtype, y.dtype, dtype, y_scalar):
            y_like = y if y.dtype == working else _signs_as(y, working)
        else:
            y_like = x_like
        terms = np.asarray(copysign_grad_kernel(x_like, y_like, converted(out_grad, working)))
        x_grad = converted(_summed_to(terms, x.shape), dtype)
    return x_grad, np.broadcast_to(np.zeros((), dtype), y.shape)


def index_select_strided_grad(
    x_shape: int | Shape | list[int], index: int, out_grad: ArrayLike, axis: int = 0
) -> Array:
    """`numba_kernels.index_select_strided_grad`."""
    out_grad = as_array(out_grad, "out_grad")
    shape, dtype = _strided.explain(x_shape, index, out_grad, axis, out=None)
    axis = as_axis(axis, len(shape))
    outer, n, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    index = as_integer(index, "index") % n
    source = np.ascontiguousarray(out_grad, dtype).reshape(outer, inner)
    x_grad = np.zeros((outer, n, inner), dtype)
    if not is_plain_data(dtype):
        index_select_strided_grad_kernel.py_func(source, index, x_grad)
    elif x_grad.size:
        index_select_strided_grad_kernel(source.view(word_of(dtype)), index, x_grad.view(word_of(dtype)))
    return x_grad.reshape(shape)


def softmax_grad(y: ArrayLike, out_grad: ArrayLike, axis: _softmax.AxisChoice = -1) -> Array:
    """`numba_kernels.softmax_grad`. `y` is the *output* of softmax."""
    y = as_array(y, "y")
    out_grad = as_array(out_grad, "out_grad")
    (shape, dtype), axes = _softmax.describe(y, out_grad, None, axis)
    order = [*(other for other in range(y.ndim) if other not in axes), *axes]
    moved_shape = [shape[other] for other in order]
    kept = y.ndim - len(axes)
    as_rows = math.prod(moved_shape[:kept]), math.prod(moved_shape[kept:])
    y_rows = _working_copy(y.transpose(order), dtype).reshape(as_rows)
    out_grad_rows = _working_copy(out_grad.transpose(order), dtype).reshape(as_rows)
    x_grad = np.empty_like(y_rows)
    softmax_grad_kernel(y_rows, out_grad_rows, x_grad)
    return converted(x_grad, dtype).reshape(moved_shape).transpose([*map(order.index, range(y.ndim))])


def rnnt_grad(saved_grad: ArrayLike, loss_grad: ArrayLike) -> Array:
    """`numba_kernels.rnnt_grad`, which scales a saved gradient."""
    saved_grad = as_array(saved_grad, "saved_grad")
    loss_grad = as_array(loss_grad, "loss_grad")
    shape, dtype = _rnnt.describe(saved_grad, loss_grad)
    batch, frames, labels, classes = shape
    saved_rows = _working_copy(saved_grad, dtype).reshape(batch, frames, labels * classes)
    factors = np.full(batch, _working_copy(loss_grad, dtype))
    logits_grad = np.empty_like(saved_rows)
    rnnt_grad_kernel(saved_rows, factors, logits_grad)
    return converted(logits_grad, dtype).reshape(shape)


def _working_copy(array: Array, result: DType) -> Array:
    """In C order and in float32 or float64: the array itself, if it is so already."""
    return np.ascontiguousarray(converted(array, working_dtype(result)))


def _signs_as(array: Array, dtype: DType) -> Array:
    """1 or -1 for each sign bit. A dtype without signs ignores them."""
    is_negative = np.signbit(array) if is_float(array.dtype) else array < 0
    return np.where(is_negative, np.int8(-1), np.int8(1)).astype(dtype)


def _summed_to(terms: Array, shape: Shape) -> Array:
    """Over the axes along which `shape` was broadcast, in 64 bits."""
    if terms.shape == shape:
        return terms
    padded = (1,) * (terms.ndim - len(shape)) + shape
    axes = tuple(axis for axis in range(terms.ndim) if padded[axis] != terms.shape[axis])
    return np.asarray(terms.sum(axes, np.float64 if is_float(terms.dtype) else np.int64)).reshape(shape)
