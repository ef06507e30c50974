"""The segment family in a user's `@njit` function."""

from __future__ import annotations

from ..._core.overloads import INTEGER_KINDS, NUMBER_KINDS, Argument, Invocation, Returned, overloads
from ..index_select.overloads import by_name
from . import api, plan


@overloads(api.segment_sum)
def _(
    x: Argument, segments: Argument, count: Argument, index: Argument, weight: Argument, out: Argument
) -> Invocation:
    chosen = plan.sum_for(
        x.dtype(NUMBER_KINDS),
        segments.dtype(INTEGER_KINDS),
        index.dtype_or_none(INTEGER_KINDS),
        weight.dtype_or_none(),
    )
    given = by_name(x, segments, count, index, weight, out)
    return Invocation(chosen, Returned(chosen.arrays["out"], x.ndim, out), given)


@overloads(api.segment_sum_grad)
def _(x: Argument, segments: Argument, g: Argument, index: Argument, weight: Argument) -> Invocation:
    optional = index.dtype_or_none(INTEGER_KINDS), weight.dtype_or_none()
    chosen = plan.sum_grad_for(x.dtype(), segments.dtype(INTEGER_KINDS), g.dtype(), *optional)
    dtype = plan.grad_dtype(x.dtype(), g.dtype(), weight.dtype_or_none())
    results = Returned(dtype, x.ndim), Returned(dtype, weight.ndim, is_absent=weight.is_none)
    return Invocation(chosen, results, by_name(x, segments, g, index, weight))


def _softmax(
    x: Argument, segments: Argument, g: Argument | None, count: Argument, out: Argument
) -> Invocation:
    chosen = plan.softmax_for(x.dtype(), segments.dtype(INTEGER_KINDS), g.dtype() if g else None)
    given = {"x": x, "segments": segments, "out_grad": g, "count": count, "out": out}
    return Invocation(chosen, Returned(chosen.arrays["out"], x.ndim, out), given)


overloads(api.segment_softmax)(lambda x, segments, *rest: _softmax(x, segments, None, *rest))
overloads(api.segment_softmax_grad)(_softmax)
