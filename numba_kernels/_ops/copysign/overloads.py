"""`copysign` and its gradient in a user's `@njit` function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._compiler.frames import call_kernel
from ..._compiler.functions import inline
from ..._core.dtypes import FLOAT64, INT64, DType, is_float
from ..._core.elementwise import Copy
from ..._core.jitted import checks
from ..._core.jitted.arrays import converted, data_of, fill, keep_alive, on_stack, repeated
from ..._core.jitted.calls import Choice, glue, left_open, overloads
from ..._core.jitted.destination import deliver, destination
from ..._core.jitted.elementwise import apply, elementwise_kernels
from ..._core.jitted.shapes import broadcast, has_negative, shape_of
from ..._core.jitted.views import reordered_view_of, view_of
from ..._core.operand import Operand, contiguous
from ..._simd.pointer import Pointer
from . import api
from .kernels import Copysign, CopysignGrad, Encoding
from .plan import FEWEST_TERMS_ALONG, grad_formula, result_dtype
from .summed import GROUP, Sums, copysign_grad_summed

# Numba types a Python scalar as one of these, so these promote as Python's do.
_WEAK = {"bool": "bool", "int64": "int", "float64": "float"}
_SUMMED = 4


def _bits(dtype: DType) -> Any:
    return np.dtype(f"i{dtype.itemsize}")


@glue
def _as_given(y: Any) -> Any:
    return y


@glue
def _sign_of_scalar(y: Any) -> int:
    return -1 if math.copysign(1.0, np.float64(y)) < 0 else 0


@glue
def _positive(y: Any) -> int:
    return 0


@glue
def _copysign(kernels: Any, formula: Any, dtypes: Any, x: Any, y: Any, y_signs: Any, out: Any) -> Any:
    shape = broadcast(shape_of(x), shape_of(y))
    if has_negative(shape):
        raise ValueError("x and y must broadcast together")
    magnitudes, signs = converted(x, dtypes[0]), converted(y_signs, dtypes[1])
    a, b = view_of(magnitudes, shape), view_of(signs, shape)
    result, is_cold = destination(out, shape, dtypes[0], (a, b), 2)
    apply(kernels, formula, data_of(result), is_cold, a, b, view_of(None, shape))
    keep_alive((magnitudes, signs))
    return deliver(out, result)


@glue
def _as_scalar(result: Any) -> Any:
    return result[()]


@overloads(api.copysign)
def copysign(x: Any, y: Any, out: Any) -> Choice:
    x_dtype, y_dtype = checks.dtype_of(x, "x"), checks.dtype_of(y, "y")
    pairs = (x, x_dtype), (y, y_dtype)
    dtype = result_dtype(*(own if checks.is_array(kind) else _WEAK.get(own.name, own) for kind, own in pairs))
    checks.check_out(out, dtype)
    signs = _positive if y_dtype.kind in "bu" else _as_given if checks.is_array(y) else _sign_of_scalar
    # A scalar's sign is read at x's size, which shares the kernel of two arrays alike.
    y_dtype = y_dtype if signs is _as_given else _bits(dtype)
    formula = Copy() if dtype.kind in "bu" else Copysign(int(is_float(dtype)))
    kernels = elementwise_kernels(formula, _bits(dtype), _bits(dtype), _bits(y_dtype))
    is_scalar = checks.is_none(out) and not (getattr(x, "ndim", 0) or getattr(y, "ndim", 0))
    finish = _as_scalar if is_scalar else _as_given
    return kernels, lambda kernels, x, y, out: finish(
        _copysign(kernels, formula, (dtype, y_dtype), x, y, signs(y), out)
    )


@inline
def _summing_order(x_shape: Pointer, x_ndim: int, shape: Pointer, ndim: int, terms: int) -> tuple[int, bool]:
    """(the axes to see as fastest, whether those are x's own, so that lanes lie across its elements)"""
    kept = summed = 0
    for axis in range(ndim):
        if axis < x_ndim and x_shape[x_ndim - 1 - axis] > 1:
            kept |= 1 << axis
        elif shape[ndim - 1 - axis] > 1:
            summed |= 1 << axis
    across = (kept | summed) & -(kept | summed) & kept != 0 or terms < FEWEST_TERMS_ALONG
    return (kept if across else summed), across


@glue
def _gradient(
    kernels: Any, formula: Any, dtypes: Any, given_x: Any, given_y: Any, out_grad: Any, out: Any
) -> Any:
    x, y, g = converted(given_x, dtypes[0]), converted(given_y, dtypes[1]), converted(out_grad, dtypes[2])
    shape = broadcast(x.shape, y.shape)
    if has_negative(shape):
        raise ValueError("x and y must broadcast together")
    if g.shape != shape:
        raise ValueError("out_grad must have the broadcast shape of x and y")
    is_summed, terms = g.size != x.size, g.size // max(x.size, 1)
    fastest, across = _summing_order(on_stack(x.shape), x.ndim, on_stack(shape), len(shape), terms)
    a, b, c = view_of(x, x.shape), reordered_view_of(y, shape, fastest), reordered_view_of(g, shape, fastest)
    zero = converted(0, dtypes[2])
    result, is_cold = destination(out, x.shape, dtypes[2], (a, b, c), 1 if is_summed else 3)
    if not is_summed:
        apply(kernels, formula, data_of(result), is_cold, a, b, c)
    elif terms:
        inputs, no_partials = (a.operand(kernels[1]), b.operand(kernels[2]), c.operand(kernels[3])), 0
        sums = Sums(formula.x, formula.y, x.size, terms, terms, across, False)
        frame = no_partials, contiguous(data_of(result)), inputs, sums
        call_kernel(kernels[_SUMMED], 0, (x.size + GROUP - 1) // GROUP, frame)
    else:
        fill(result, 0)
    keep_alive((x, y, g))
    return deliver(out, result), repeated(zero, y.shape)


@glue
def _all_finite(x: Any) -> Any:
    for value in np.asarray(x).flat:
        if not math.isfinite(value):
            raise TypeError("out_grad must be a float, to hold the NaN for x's inf or NaN")
    return x


@overloads(api.copysign_grad)
def copysign_grad(x: Any, y: Any, out_grad: Any, out: Any) -> Choice:
    x_dtype, y_dtype = checks.dtype_of(x, "x"), checks.dtype_of(y, "y")
    checks.check_out(out, dtype := checks.dtype_of(out_grad, "out_grad"))
    formula = CopysignGrad(*(own := grad_formula(x_dtype, y_dtype, dtype))[:2], int(own.is_float), own.nan)
    g: Any = dtype
    sums: Any = (left_open(Encoding), left_open(Encoding), *[...] * (len(Sums._fields) - 2))
    summed, _ = copysign_grad_summed.prepare(
        partials=FLOAT64 if is_float(dtype) else INT64, out=Operand(g), x=Operand(_bits(x_dtype)),
        y=Operand(_bits(y_dtype)), g=Operand(g), sums=Sums(*sums),
    )  # fmt: skip
    kernels = (*elementwise_kernels(formula, *map(_bits, (dtype, x_dtype, y_dtype, dtype))), summed)
    checked = _all_finite if is_float(x_dtype) and not is_float(dtype) else _as_given
    return kernels, lambda kernels, x, y, out_grad, out: _gradient(
        kernels, formula, (x_dtype, y_dtype, dtype), checked(x), y, out_grad, out
    )
