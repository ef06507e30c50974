"""`copysign` and its gradient in a user's `@njit` function."""

from __future__ import annotations

from ..._core.overloads import Argument, Invocation, Returned, overloads
from . import api
from .plan import gradient_plan_for, plan_for, result_dtype

# Numba types a Python scalar as one of these, so these promote as Python's do.
_WEAK = {"bool": "bool", "int64": "int", "float64": "float"}


@overloads(api.copysign)
def _(x: Argument, y: Argument, out: Argument) -> Invocation:
    dtype = result_dtype(
        *(own.dtype() if own.is_array else _WEAK.get(own.dtype().name, own.dtype()) for own in (x, y))
    )
    result = Returned(dtype, max(x.ndim, y.ndim), out, is_scalar=True)
    return Invocation(plan_for(x.dtype(), y.dtype(), None, dtype), result, {"x": x, "y": y, "out": out})


@overloads(api.copysign_grad)
def _(x: Argument, y: Argument, out_grad: Argument, out: Argument) -> Invocation:
    plan, dtype = gradient_plan_for(x.dtype(), y.dtype(), out_grad.dtype()), out_grad.dtype()
    results = Returned(dtype, x.ndim, out), Returned(dtype, y.ndim, is_view=True, is_fixed=True)
    return Invocation(plan, results, {"x": x, "y": y, "out_grad": out_grad, "out": out})
