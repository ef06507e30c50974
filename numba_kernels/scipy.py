"""`scipy.special`'s own `softmax`, `log_softmax` and `logsumexp`: the same signatures, types and errors.

The values agree to rounding. Lists and plain arrays of float16, float32 and float64 run on the kernels, at
any size, and raise no floating-point warning. All other calls go to SciPy, which is imported only then.
Each function may also be assigned to its name in `scipy.special`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ._core.dtypes import Array
from ._extras import needs_extra
from ._ops.softmax import api

__all__ = ["log_softmax", "logsumexp", "softmax"]

# SciPy's functions take longer than ours even for one element, but have their own ways with none.
_LEAST_SIZE = 1
# The kernels refuse a bad axis. SciPy then serves the call, or raises its own error.
_REFUSALS = (TypeError, ValueError)
_FLOATS, _INTEGERS = "efd", "bBhHiIlLqQ"


def _special() -> Any:
    """The module that defines the originals: a program may have put ours in `scipy.special` itself."""
    with needs_extra("scipy"):
        from scipy.special import _logsumexp
    return _logsumexp


def _served(x: Any, type_codes: str) -> Array | None:
    array = np.asarray(x) if type(x) is list else x
    is_plain = type(array) is np.ndarray and array.dtype.char in type_codes
    if not (is_plain and array.ndim and array.size >= _LEAST_SIZE):
        return None
    # A result's order in memory follows the array's, and a broadcast axis gets its place from NumPy's ufuncs.
    is_broadcast = 0 in array.strides and 0 in array.squeeze().strides
    return np.positive(array) if is_broadcast else array


def softmax(x: Any, axis: Any = None) -> Any:
    """Compute ``exp(x) / sum(exp(x))`` as `scipy.special.softmax` does, by default over all axes.

    Examples
    --------
    >>> from numba_kernels.scipy import softmax
    >>> softmax([[0.0, 0.0], [0.0, 0.0]])
    array([[0.25, 0.25],
           [0.25, 0.25]])
    """
    try:
        if (array := _served(x, _FLOATS)) is not None:
            return api.softmax(array, axis)
    except _REFUSALS:
        pass
    return _special().softmax(x, axis)


def log_softmax(x: Any, axis: Any = None) -> Any:
    """Compute ``x - log(sum(exp(x)))`` as `scipy.special.log_softmax` does, by default over all axes.

    SciPy also serves arrays with ``+inf``, beside which it gives ``-inf`` and the kernels NaN.

    Examples
    --------
    >>> from numba_kernels.scipy import log_softmax
    >>> log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    try:
        if (array := _served(x, _FLOATS)) is not None:
            result = api.log_softmax(array, axis)
            if not (_has_nan_row(result, axis) and (array == np.inf).any()):
                return result
    except _REFUSALS:
        pass
    return _special().log_softmax(x, axis)


def _has_nan_row(result: Array, axis: Any) -> bool:
    """A row is all NaN or has none, so its first element tells."""
    firsts: list[Any] = [0 if axis is None else slice(None)] * result.ndim
    for reduced in () if axis is None else axis if isinstance(axis, tuple) else (axis,):
        firsts[reduced] = 0
    return bool(np.count_nonzero(np.isnan(result[tuple(firsts)])))


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    """Compute ``log(sum(exp(a)))`` as `scipy.special.logsumexp` does, by default over all axes.

    The kernels also serve integers. SciPy serves `b` and `return_sign`.

    Examples
    --------
    >>> from numba_kernels.scipy import logsumexp
    >>> print(logsumexp([[1000.0], [1000.0]]).round(3))
    1000.693
    """
    try:
        if b is None and not return_sign and (array := _served(a, _FLOATS + _INTEGERS)) is not None:
            return api.logsumexp(array, axis, keepdims=keepdims)
    except _REFUSALS:
        pass
    return _special().logsumexp(a, axis, b, keepdims, return_sign)
