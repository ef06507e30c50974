"""Describing `copysign` and its gradient, and choosing their plans by dtypes."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import numpy as np

from ..._core import tables
from ..._core.arguments import broadcast_shape, check_real, check_shape
from ..._core.destination import check_out
from ..._core.dtypes import INT64, Array, Described, Description, DType, Shape, is_float, native
from ..._core.jobs import Plan
from ..._core.planning.strided import MOST_AXES
from ..._core.scans import Range
from .formulas import Encoding, bits_of, copysign_stage, gradient_stage, summed_stage
from .planner import Gradient, plan_copysign, plan_copysign_grad

#: What stands for a Python scalar y. Their first bytes have the same sign at any size.
POSITIVE, NEGATIVE = np.array(0, INT64), np.array(-1, INT64)


def sign_of(scalar: float) -> Array:
    """No Python scalar can overflow."""
    return NEGATIVE if (math.copysign(1.0, scalar) if type(scalar) is float else scalar) < 0 else POSITIVE


def result_dtype(x: DType | str, y: DType | str) -> DType:
    """The result's dtype, for operands given as dtypes or as the names of Python scalar types."""
    scalars = {"bool": True, "int": 1, "float": 1.0}
    samples: list[Any] = [scalars[k] if isinstance(k, str) else np.empty(0, native(k)) for k in (x, y)]
    dtypes = [np.asarray(sample).dtype for sample in samples]
    return np.copysign(*samples).dtype if any(map(is_float, dtypes)) else dtypes[0]


def _broadcast(x: Described, y: Described) -> Shape:
    if (shape := broadcast_shape(x.shape, y.shape)) is None:
        raise ValueError(f"x and y must broadcast together, got shapes {x.shape} and {y.shape}")
    return shape


def _check_reals(**dtypes: DType) -> None:
    for name, dtype in dtypes.items():
        check_real(dtype, name)


def describe_grad(x: Described, y: Described, g: Described) -> Description:
    _check_reals(x=x.dtype, y=y.dtype, out_grad=g.dtype)
    check_shape(g, _broadcast(x, y), "out_grad", "the broadcast shape of x and y")
    return Description(x.shape, native(g.dtype))


def _explain(dtype: DType, x: Array, y: Array, out: Any) -> None:
    check_out(out, Description(_broadcast(x, y), dtype))


def _explain_grad(x: Array, y: Array, out_grad: Array, out: Any) -> None:
    check_out(out, describe_grad(x, y, out_grad))
    if is_float(x.dtype) and not is_float(out_grad.dtype) and not np.isfinite(x).all():
        raise TypeError(
            f"out_grad must be a float, to hold the NaN for x's inf or NaN, got dtype {out_grad.dtype}"
        )


def _encoding(dtype: DType, has_sign: bool = True) -> Encoding:
    largest, bits = (1 << 8 * dtype.itemsize - 1) - 1, bits_of(dtype.name)
    if is_float(dtype):
        infinity = int(np.array(math.inf, native(dtype)).view(bits))
        return Encoding(bits, 0 if has_sign else ~largest, largest, infinity - 1)
    return Encoding(bits, 0 if has_sign and dtype.kind == "i" else ~largest, -1, largest)


def _signs(y: DType, like: DType, is_sign: bool) -> tuple[DType, DType]:
    """(y as it is stored, as it is wanted). A `sign_of` is read at another's size, to share a kernel."""
    return (np.dtype(bits_of(like.name)),) * 2 if is_sign else (y, native(y))


@cache
def plan_for(x: DType, y: DType, y_scalar: str | None = None, dtype: DType | None = None) -> Plan:
    """`y_scalar` names the type of the Python scalar whose sign `y` is. `dtype` is the result's, if known."""
    _check_reals(x=x, y=y)
    dtype = result_dtype(x, y_scalar or y) if dtype is None else dtype
    signs = _signs(y, dtype, y_scalar is not None)
    stage = copysign_stage(dtype.name, None if y.kind in "bu" else bits_of(signs[1].name))
    table = tables.stage_table(stage, [(x, dtype), signs], [dtype])
    return Plan(
        plan_copysign.of(), {"stage": table}, {"x": x, "y": y, "out": dtype}, partial(_explain, dtype)
    )


@cache
def gradient_plan_for(x: DType, y: DType, g: DType, y_scalar: str | None = None) -> Plan:
    _check_reals(x=x, y=y, out_grad=g)
    dtype, signs = native(g), _signs(y, x, y_scalar is not None)
    # No sign changes if the forward result has none. Minus True is True.
    has_sign = g.kind != "b" and (x.kind not in "bu" or is_float(y) or y_scalar == "float")
    x_is, y_is = _encoding(x, has_sign), _encoding(signs[1], has_sign)
    infinity, inputs = _encoding(g).largest + 1 if is_float(g) else 0, [(x, native(x)), signs, (g, dtype)]
    needs_scan = is_float(x) and not is_float(g)
    table = tables.table(
        Gradient,
        plain=tables.stage_table(
            gradient_stage(x_is, y_is, dtype.name, infinity | infinity >> 1), inputs, [dtype]
        ),
        summed=tables.stage_table(summed_stage(x_is, y_is, dtype.name), inputs, [dtype]),
        values=tables.scan(x, native(x), np.dtype(x_is.bits)) if needs_scan else tables.NO_SCAN,
        finite=Range(0, x_is.largest, x_is.magnitude_mask, 0),
        zeros=[0] * MOST_AXES,
    )
    return Plan(
        plan_copysign_grad.of(),
        {"table": table},
        {"x": x, "y": y, "out_grad": g, "out": dtype},
        _explain_grad,
    )
