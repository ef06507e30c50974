"""`rnnt_grad` in a user's `@njit` function."""

from __future__ import annotations

from typing import Any

from ..._core.jitted import checks
from ..._core.jitted.arrays import contiguous, converted, data_of, keep_alive, strided
from ..._core.jitted.calls import Choice, glue, overloads
from ..._core.jitted.destination import deliver, destination
from ..._core.jitted.elementwise import apply, elementwise_kernels
from ..._core.jitted.shapes import extents, shape_of
from ..._core.jitted.views import view_of
from . import api
from .scaling import Multiply


@glue
def _scale(kernels: Any, dtype: Any, saved_grad: Any, loss_grad: Any, out: Any) -> Any:
    shape, saved, factors = shape_of(saved_grad), converted(saved_grad, dtype), contiguous(loss_grad, dtype)
    if len(shape) != 4:
        raise ValueError("saved_grad must have shape (B, T, U, D)")
    _, batch, cells = extents(shape, 0)
    if factors.ndim and factors.shape != (batch,):
        raise ValueError("loss_grad must be a scalar or have shape (B,)")
    by_sample = strided(factors, (factors.size, 1), (factors.itemsize, 0), 0)
    a, b = view_of(saved, shape), view_of(by_sample, (batch, cells))
    result, is_cold = destination(out, shape, dtype, (a, b), 1)
    apply(kernels, Multiply(0), data_of(result), is_cold, a, b, view_of(None, shape))
    keep_alive((saved, factors))
    return deliver(out, result)


@overloads(api.rnnt_grad)
def rnnt_grad(saved_grad: Any, loss_grad: Any, out: Any) -> Choice:
    dtype = checks.dtype_of(saved_grad, "saved_grad", checks.FLOAT)
    checks.dtype_of(loss_grad, "loss_grad")
    checks.check_out(out, dtype)
    kernels = elementwise_kernels(Multiply(), dtype, dtype, dtype)
    return kernels, lambda kernels, saved_grad, loss_grad, out: _scale(
        kernels, dtype, saved_grad, loss_grad, out
    )
