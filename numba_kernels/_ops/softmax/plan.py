"""Describing and planning the softmax family."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._core.arguments import as_axes, as_flag, as_number, broadcast_shape, check_real, check_shape
from ..._core.destination import Destination
from ..._core.dtypes import BOOL, Array, Described, Description, DType, Shape, float_dtype
from ..._core.layout import Layout, dense
from ..._core.operand import operand
from ..._core.plans import Plan, planner, with_copies
from ..._core.reduction.plan import Reduction, reduction_job, reduction_of
from ..._runtime.kernels import Job, Null
from ..._simd.elementary import LOG2_E
from .kernels import LOG_SOFTMAX, Softmax

_UNSCALED = (1.0, LOG2_E)


def as_scale(scale: Any) -> tuple[float, float]:
    """The formula's (scale, rate)."""
    if type(scale) is float and scale == 1.0:
        return _UNSCALED
    if not 0.0 < (scale := as_number(scale, "scale")) < math.inf:
        raise ValueError(f"scale must be positive and finite, got {scale}")
    return scale, scale * LOG2_E


def describe(
    a: Described, b: Described | None, mask: Described | None, axis: Any
) -> tuple[Description, Shape]:
    """(the result, the reduced axes), for x or for y and its gradient."""
    check_real(a, "x" if b is None else "y")
    dtype = a.dtype
    if b is not None:
        check_real(b, "out_grad")
        check_shape(b, a.shape, "out_grad", "that of y")
        try:
            dtype = dtype if dtype == b.dtype else np.promote_types(dtype, b.dtype)
        except TypeError:
            raise TypeError(f"y and out_grad must have a common dtype, got {dtype} and {b.dtype}") from None
    axes = as_axes(axis, len(a.shape))
    if mask is not None:
        if mask.dtype.kind not in "biu":
            raise TypeError(
                f"where must be bool or 0 and 1, with True for the entries to keep, got dtype {mask.dtype}"
            )
        if broadcast_shape(mask.shape, a.shape) != a.shape:
            raise ValueError(f"where must broadcast to shape {a.shape}, got {mask.shape}")
    return Description(a.shape, float_dtype(dtype)), axes


def describe_logsumexp(
    x: Described, mask: Described | None, axis: Any, keepdims: Any
) -> tuple[Description, Shape]:
    (shape, dtype), axes = describe(x, None, mask, axis)
    kept = [
        1 if own in axes else n
        for own, n in enumerate(shape)
        if as_flag(keepdims, "keepdims") or own not in axes
    ]
    return Description(tuple(kept), dtype), axes


def _as_flags(mask: Array) -> Array:
    """An integer mask as bool, with its broadcast axes left as they are."""
    own = mask[(*(slice(None) if stride else slice(1) for stride in mask.strides), ...)]
    flags = np.asarray(own != 0)
    if (wrong := own != flags).any():
        raise ValueError(
            f"where must hold only 0 and 1, with 1 for the entries to keep, got {own[wrong][0]}: "
            "add an additive mask to x instead"
        )
    return flags


def _job(
    op: int,
    view: Reduction,
    out: Layout,
    a: Layout,
    b: Layout | None,
    mask: Layout | None,
    logsumexps: DType | Null,
) -> Job:
    """The job `(out, streaming, a, b, mask, scale, rate)`. Any `logsumexps` come before the scale."""
    layouts = out, a, b or dense((), a.dtype), dense((), BOOL) if mask is None else mask.broadcast_to(a.shape)
    operands = [operand(layout, view.order if layout.shape else ()) for layout in layouts]
    open_fields: Any = (logsumexps, ..., ...)
    formula = Softmax(op, mask is not None, view.n, *open_fields)
    return reduction_job(formula, view, *operands, unit=float(op == LOG_SOFTMAX))


@planner(arrays=3)
def plan_softmax(
    out: Layout | None, a: Layout, b: Layout | None, mask: Layout | None, op: int, axis: Any
) -> Plan:
    result, axes = describe(a, b, mask, axis)
    if mask and mask.dtype != BOOL:

        def with_flags(out: Any, a: Array, b: Any, mask: Array, *scale: float) -> Any:
            flags = _as_flags(mask)
            return plan_softmax(out, a, b, flags, op, axis)(out, a, b, flags, *scale)

        return with_flags
    # A gradient follows its second operand through memory if the first is broadcast.
    view = reduction_of(b if b and 0 in a.strides and 0 not in b.strides else a, axes)
    a, b = a.converted(result.dtype), b and b.converted(result.dtype)
    destination = Destination(out, result, view.order, in_place=(a, b or a), apart=(mask,))
    job = _job(op, view, destination.layout, a, b, mask, Null(result.dtype))
    return with_copies(destination.filled_by(job), a, b)


@planner(arrays=2)
def plan_logsumexp(out: None, x: Layout, mask: Layout | None, axis: Any, keepdims: Any) -> Plan:
    result, axes = describe_logsumexp(x, mask, axis, keepdims)
    if mask and mask.dtype != BOOL:
        return lambda x, mask: plan_logsumexp(None, x, flags := _as_flags(mask), axis, keepdims)(x, flags)
    view, x = reduction_of(x, axes), x.converted(result.dtype)
    kept = [own for own in range(len(x.shape)) if keepdims or own not in axes]
    destination = Destination(None, result, tuple(kept.index(own) for own in view.order if own in kept))
    job = _job(LOG_SOFTMAX, view, dense((), result.dtype), x, None, mask, result.dtype)

    def run(values: Array, mask: Array | None) -> Any:
        sums = destination.take(None)[0]
        if not view.n:
            sums.fill(-math.inf)
        job(None, False, x.copy_of(values), None, mask, sums, *_UNSCALED)
        return sums if result.shape else sums[()]

    return run
