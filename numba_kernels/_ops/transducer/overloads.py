"""`rnnt_grad` in a user's `@njit` function."""

from __future__ import annotations

from ..._core.overloads import FLOAT_KINDS, Argument, Invocation, Returned, overloads
from . import api
from .scaling_plan import scaling_plan_for


@overloads(api.rnnt_grad)
def _(saved_grad: Argument, loss_grad: Argument, out: Argument) -> Invocation:
    plan = scaling_plan_for(saved_grad.dtype(FLOAT_KINDS), loss_grad.dtype())
    given = {"saved_grad": saved_grad, "loss_grad": loss_grad, "out": out}
    return Invocation(plan, Returned(saved_grad.dtype(), saved_grad.ndim, out), given)
