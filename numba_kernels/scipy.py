"""`scipy.special`'s own `softmax`, `log_softmax` and `logsumexp`: the same signatures, types and errors.

The values agree to rounding. Lists and plain arrays of float16, float32 and float64 run on the kernels, at
any size, and raise no floating-point warning. All other calls go to SciPy, which is imported only then.
Each function may also be assigned to its name in `scipy.special`, and works in `fuse` and in `@njit` code.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ._core.arguments import StandIn, stand_in_among
from ._core.dtypes import FLOAT_CODES, INTEGER_CODES
from ._core.overloads import FLOAT_KINDS, Argument, Invocation, overloads
from ._extras import needs_extra
from ._fuse.function import fuse
from ._fuse.overload import traced_invocation
from ._fuse.stand_ins import Traced
from ._ops.softmax import api, kernel
from ._ops.softmax.api import invocation

__all__ = ["log_softmax", "logsumexp", "softmax"]

# The kernels refuse a bad axis. SciPy then serves the call, or raises its own error.
_REFUSALS = (TypeError, ValueError)


def _special(*operands: Any) -> Any:
    """The module that defines the originals: a program may have put ours in `scipy.special` itself."""
    if isinstance(stand_in := stand_in_among(*operands), Traced):
        stand_in.tape.refuse(
            "a call that nk.scipy leaves to SciPy", "pass float32 or float64 with one axis or more"
        )
    with needs_extra("scipy"):
        from scipy.special import _logsumexp
    return _logsumexp


def _plain(x: Any, type_codes: str) -> Any:
    """The array, or None. SciPy takes longer even for one element, but has its own ways with none."""
    array = np.asarray(x) if type(x) in (list, tuple) else x
    if type(array) is np.ndarray:
        return array if array.dtype.char in type_codes and array.size else None
    return array if isinstance(array, StandIn) and array.dtype.char in type_codes else None  # type: ignore[attr-defined]


def _served(x: Any, type_codes: str) -> Any:
    if (array := _plain(x, type_codes)) is None or not array.ndim:
        return None
    # A result's order in memory follows the array's, and a broadcast axis gets its place from NumPy's ufuncs.
    is_broadcast = type(array) is np.ndarray and 0 in array.strides and 0 in array.squeeze().strides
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
        if (array := _served(x, FLOAT_CODES)) is not None:
            return api.softmax(array, axis)
    except _REFUSALS:
        if isinstance(x, StandIn):
            raise
    return _special(x).softmax(x, axis)


def log_softmax(x: Any, axis: Any = None) -> Any:
    """Compute ``x - log(sum(exp(x)))`` as `scipy.special.log_softmax` does, by default over all axes.

    Beside ``+inf`` it gives ``-inf``, where `numba_kernels.log_softmax` gives NaN.

    Examples
    --------
    >>> from numba_kernels.scipy import log_softmax
    >>> log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    try:
        if (array := _served(x, FLOAT_CODES)) is not None:
            return api.forward(kernel.scipy_log_softmax, array, axis, None, 1.0, None)
    except _REFUSALS:
        if isinstance(x, StandIn):
            raise
    return _special(x).log_softmax(x, axis)


@fuse
def _weighted(a: Any, axis: Any, b: Any, keepdims: bool, return_sign: bool) -> Any:
    b = 1.0 if b is None else b
    a = a.astype((a * b * 1.0).dtype, copy=False)
    counted = np.where(b == 0, -np.inf, a)
    peak = counted.max(axis, keepdims=True)
    largest = float(np.finfo(a.dtype).max)
    powers = np.exp(a - np.clip(peak, -largest, largest))
    # An infinite weight counts even where its power has underflowed.
    powers = np.where(np.isinf(b) & (a > -np.inf), 1, powers)
    terms = b * np.where((b == 0) & ~np.isfinite(powers), 0, powers)
    # The peak's own terms are summed apart, so that the others count however small they are.
    lead = np.where(a == peak, terms, 0).sum(axis, keepdims=keepdims)
    rest = np.where(a == peak, 0, terms).sum(axis, keepdims=keepdims)
    total = lead + rest
    log_size = np.where(abs(rest) < abs(lead), np.log(abs(lead)) + np.log1p(rest / lead), np.log(abs(total)))
    result = log_size + counted.max(axis, keepdims=keepdims)
    if return_sign:
        return result, np.sign(total)
    return np.where(total < 0, np.nan, result)[()]


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    """Compute ``log(sum(exp(a)))`` as `scipy.special.logsumexp` does, by default over all axes.

    The kernels also serve integers, the weights `b` and `return_sign`. A weight of 0 drops its term, even an
    infinite one.

    Examples
    --------
    >>> from numba_kernels.scipy import logsumexp
    >>> print(logsumexp([[1000.0], [1000.0]]).round(3))
    1000.693
    """
    try:
        if (array := _served(a, FLOAT_CODES + INTEGER_CODES)) is not None:
            if b is None and not return_sign:
                return api.logsumexp(array, axis, keepdims=keepdims)
            is_number = isinstance(b, int | float | np.integer | np.floating)
            weights = b if is_number else _plain(b, FLOAT_CODES + INTEGER_CODES + "?")
            if b is None or weights is not None:
                return _weighted(array, axis, weights, keepdims, bool(return_sign))
    except _REFUSALS:
        if stand_in_among(a, b) is not None:
            raise
    return _special(a, b).logsumexp(a, axis, b, keepdims, return_sign)


def _normalising(formula: Any, x: Argument, axis: Argument) -> Invocation:
    x.dtype(FLOAT_KINDS)
    return invocation(formula, x, None, axis, None, 1.0, None)


overloads(softmax)(partial(_normalising, kernel.softmax))
overloads(log_softmax)(partial(_normalising, kernel.scipy_log_softmax))


@overloads(logsumexp)
def _(a: Argument, axis: Argument, b: Argument, keepdims: Argument, return_sign: Argument) -> Invocation:
    keeps_axes = keepdims.constant(False, True)
    if not return_sign.constant(False, True) and b.is_none:
        return invocation(kernel.logsumexp, a, None, axis, None, 1.0, None, keeps_axes)
    return traced_invocation(_weighted.__wrapped__, "logsumexp", [a, axis, b, keepdims, return_sign])
