"""The softmax family in a user's `@njit` function."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..._core.overloads import MASK_KINDS, Argument, Invocation, Returned, overloads
from . import api, formulas
from .plan import plan_for


def invocation(
    formula: Any,
    x: Argument,
    g: Argument | None,
    axis: Argument,
    where: Any,
    scale: Any,
    out: Any,
    keepdims: bool = True,
) -> Invocation:
    plan = plan_for(formula, x.dtype(), g and g.dtype(), where and where.dtype_or_none(MASK_KINDS))
    ndim = x.ndim if keepdims else 0 if axis.is_none else max(x.ndim - 1, 0)
    given = {
        "x": x,
        "out_grad": g,
        "where": where,
        "axis": axis,
        "scale": scale,
        "keepdims": keepdims,
        "out": out,
    }
    return Invocation(plan, Returned(plan.arrays["out"], ndim, out, formula is formulas.logsumexp), given)


overloads(api.softmax)(lambda x, *rest: invocation(formulas.softmax, x, None, *rest))
overloads(api.log_softmax)(lambda x, *rest: invocation(formulas.log_softmax, x, None, *rest))
overloads(api.softmax_grad)(partial(invocation, formulas.softmax_grad))
overloads(api.log_softmax_grad)(partial(invocation, formulas.log_softmax_grad))


@overloads(api.logsumexp)
def _(x: Argument, axis: Argument, where: Argument, keepdims: Argument) -> Invocation:
    return invocation(formulas.logsumexp, x, None, axis, where, 1.0, None, keepdims.constant(False, True))
