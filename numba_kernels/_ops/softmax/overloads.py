"""The softmax family in a user's `@njit` function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._core.dtypes import BOOL, DType, float_dtype
from ..._core.jitted import checks
from ..._core.jitted.arrays import converted, data_of, fill, keep_alive
from ..._core.jitted.calls import Choice, glue, overloads
from ..._core.jitted.destination import deliver, destination
from ..._core.jitted.reduction import reduce, reduction_kernels
from ..._core.jitted.shapes import as_axis, broadcast, extents, integer, shape_of, spliced
from ..._core.jitted.views import view_of
from ..._simd.elementary import LOG2_E
from . import api
from .kernels import LOG_SOFTMAX, LOG_SOFTMAX_GRAD, SOFTMAX, SOFTMAX_GRAD, Softmax


@glue
def _from_integers(where: Any) -> Any:
    for value in np.asarray(where).flat:
        if value != 0 and value != 1:
            raise ValueError(
                "where must hold only 0 and 1, with 1 for the entries to keep: "
                "add an additive mask to x instead"
            )
    return converted(where, BOOL)


@glue
def _as_mask(where: Any) -> Any:
    return converted(where, BOOL)


@glue
def _softmax(
    kernels: Any, op: int, dtype: Any, first: Any, second: Any, axis: int, mask: Any, scale: float, out: Any
) -> Any:
    shape, factor = shape_of(first), np.float64(scale)
    if second is not None and shape_of(second) != shape:
        raise ValueError("out_grad must have the shape of y")
    sizes = extents(shape, as_axis(integer(axis), max(len(shape), 1)))
    if broadcast(shape_of(mask), shape) != shape:
        raise ValueError("where must broadcast to the shape of the input")
    if not 0.0 < factor < math.inf:
        raise ValueError("scale must be positive and finite")
    x, g = converted(first, dtype), converted(second, dtype)
    a, b, c = view_of(x, shape), view_of(g, shape), view_of(mask, shape)
    result, is_cold = destination(out, shape, dtype, (a, b, c), 2)
    formula = Softmax(op, mask is not None, sizes[1], data_of(None), factor, factor * LOG2_E)
    reduce(kernels, formula, sizes, data_of(result), is_cold, a, b, c)
    keep_alive((x, g, mask))
    return deliver(out, result)


@glue
def _logsumexp(kernels: Any, dtype: Any, values: Any, given_axis: int, mask: Any, kept: Any) -> Any:
    shape, x = shape_of(values), converted(values, dtype)
    axis = as_axis(integer(given_axis), max(len(shape), 1))
    if broadcast(shape_of(mask), shape) != shape:
        raise ValueError("where must broadcast to the shape of the input")
    sizes, result = extents(shape, axis), np.empty(spliced(shape, axis, kept), dtype)
    if not sizes[1]:
        fill(result, -math.inf)
    formula = Softmax(LOG_SOFTMAX, mask is not None, sizes[1], data_of(result), 1.0, LOG2_E)
    a, b, c = view_of(x, shape), view_of(None, shape), view_of(mask, shape)
    reduce(kernels, formula, sizes, data_of(None), False, a, b, c)
    keep_alive((x, mask))
    return result[()]


def _choose(op: int, dtype: DType, a: Any, b: Any, axis: Any, where: Any) -> tuple[Any, Any]:
    """(the kernels, the function that makes `where` a bool array or None)"""
    checks.check_integer(axis, "axis")
    is_flags = checks.is_none(where) or checks.dtype_of(where, "where", checks.MASK) == BOOL
    fields: Any = (..., ..., dtype, ..., ...)
    kernels = reduction_kernels(Softmax(op, *fields), dtype, BOOL, axis, a, b, where)
    return kernels, _as_mask if is_flags else _from_integers


def _overload_forward(public: Any, op: int) -> None:
    @overloads(public)
    def choose(x: Any, axis: Any, where: Any, scale: Any, out: Any) -> Choice:
        dtype = float_dtype(checks.dtype_of(x, "x"))
        checks.check_number(scale, "scale")
        checks.check_out(out, dtype)
        kernels, as_mask = _choose(op, dtype, x, None, axis, where)
        return kernels, lambda kernels, x, axis, where, scale, out: _softmax(
            kernels, op, dtype, x, None, axis, as_mask(where), scale, out
        )


def _overload_gradient(public: Any, op: int) -> None:
    @overloads(public)
    def choose(y: Any, out_grad: Any, axis: Any, where: Any, scale: Any, out: Any) -> Choice:
        dtype = float_dtype(np.promote_types(checks.dtype_of(y, "y"), checks.dtype_of(out_grad, "out_grad")))
        checks.check_number(scale, "scale")
        checks.check_out(out, dtype)
        kernels, as_mask = _choose(op, dtype, y, out_grad, axis, where)
        return kernels, lambda kernels, y, out_grad, axis, where, scale, out: _softmax(
            kernels, op, dtype, y, out_grad, axis, as_mask(where), scale, out
        )


_overload_forward(api.softmax, SOFTMAX)
_overload_forward(api.log_softmax, LOG_SOFTMAX)
_overload_gradient(api.softmax_grad, SOFTMAX_GRAD)
_overload_gradient(api.log_softmax_grad, LOG_SOFTMAX_GRAD)


@overloads(api.logsumexp)
def logsumexp(x: Any, axis: Any, where: Any, keepdims: Any) -> Choice:
    dtype = float_dtype(checks.dtype_of(x, "x"))
    kept = (1,) if checks.constant(keepdims, "keepdims", (False, True)) else ()
    kernels, as_mask = _choose(LOG_SOFTMAX, dtype, x, None, axis, where)
    return kernels, lambda kernels, x, axis, where, keepdims: _logsumexp(
        kernels, dtype, x, axis, as_mask(where), kept
    )
