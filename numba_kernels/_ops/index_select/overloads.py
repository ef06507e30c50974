"""The `index_select` family in a user's `@njit` function, where `axis` is never None."""

from __future__ import annotations

from typing import Any

from ..._core.overloads import (
    INTEGER_KINDS,
    NUMBER_KINDS,
    SUMMABLE_KINDS,
    Argument,
    Invocation,
    Returned,
    overloads,
)
from . import api, plan


def by_name(*arguments: Argument) -> dict[str, Any]:
    return {argument.name: argument for argument in arguments}


@overloads(api.index_select)
def _(x: Argument, index: Argument, axis: Argument, out: Argument) -> Invocation:
    chosen = plan.gather_for(x.dtype(NUMBER_KINDS), index.dtype(INTEGER_KINDS), can_flatten=False)
    result = Returned(x.dtype(NUMBER_KINDS), max(x.ndim - 1, 0) + index.ndim, out)
    return Invocation(chosen, result, by_name(x, index, axis, out) | {"flattens": False})


@overloads(api.index_select_grad)
def _(
    x_shape: Argument, index: Argument, g: Argument, axis: Argument, out: Argument, accumulate: Argument
) -> Invocation:
    chosen = plan.scatter_for(g.dtype(SUMMABLE_KINDS), index.dtype(INTEGER_KINDS), can_flatten=False)
    given = by_name(x_shape, index, g, axis, out, accumulate) | {"flattens": False}
    return Invocation(chosen, Returned(g.dtype(SUMMABLE_KINDS), x_shape.length, out), given)
