"""Describing the softmax family, and choosing its plan by dtypes."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ..._core import tables
from ..._core.arguments import as_axes, as_number, broadcast_shape, check_real, check_shape
from ..._core.destination import check_out
from ..._core.dtypes import BOOL, INT64, Array, Described, Description, DType, Shape, float_dtype
from ..._core.jobs import Plan
from . import formulas
from .planner import LIMIT, Softmax, plan_softmax


def as_scale(scale: Any) -> float:
    if not 1 / LIMIT <= (number := as_number(scale, "scale")) <= LIMIT:
        raise ValueError(f"scale must be positive and finite, from {1 / LIMIT:g} to {LIMIT:g}, got {number}")
    return number


def result_dtype(x: DType, g: DType | None, mask: DType | None) -> DType:
    check_real(x, "x" if g is None else "y")
    if g is not None:
        check_real(g, "out_grad")
        try:
            x = x if x == g else np.promote_types(x, g)
        except TypeError:
            raise TypeError(f"y and out_grad must have a common dtype, got {x} and {g}") from None
    if mask is not None and mask.kind not in "biu":
        raise TypeError(
            "where must be bool or integers that are 0 and 1, with True for the entries to keep, "
            f"got dtype {mask}: pass where.astype(bool) for a mask of 0.0 and 1.0, "
            "and add an additive mask to x"
        )
    return float_dtype(x)


def describe(
    a: Described, b: Described | None, mask: Described | None, axis: Any
) -> tuple[Description, Shape]:
    """(the result, the reduced axes), for x or for y and its gradient."""
    dtype = result_dtype(a.dtype, None if b is None else b.dtype, None if mask is None else mask.dtype)
    if b is not None:
        check_shape(b, a.shape, "out_grad", "that of y")
    axes = as_axes(axis, len(a.shape))
    if mask is not None and broadcast_shape(mask.shape, a.shape) != a.shape:
        raise ValueError(f"where must broadcast to shape {a.shape}, got {mask.shape}")
    return Description(a.shape, dtype), axes


def _explain(x: Array, out_grad: Any, where: Any, axis: Any, scale: float, keepdims: bool, out: Any) -> None:
    check_out(out, describe(x, out_grad, where, axis)[0])
    as_scale(scale)
    if where is not None and where.dtype != BOOL:
        own = where[(*(slice(None) if stride else slice(1) for stride in where.strides), ...)]
        if (wrong := (own != 0) & (own != 1)).any():
            raise ValueError(
                f"where must hold only 0 and 1, with 1 for the entries to keep, got {own[wrong][0]}: "
                "add an additive mask to x instead"
            )


@cache
def plan_for(formula: Any, x: DType, g: DType | None, mask: DType | None, is_extreme: bool = False) -> Plan:
    dtype, has_integers = result_dtype(x, g, mask), mask is not None and mask != BOOL
    stage = formulas.stage_for(formula, dtype.name, mask is not None, is_extreme)
    table = tables.table(
        Softmax,
        stage=tables.stage_table(stage, [(x, dtype), (g, dtype), (mask, BOOL)], [dtype]),
        flags=tables.scan(mask, INT64) if mask is not None and has_integers else tables.NO_SCAN,
        is_extreme=is_extreme,
        is_reduced=formula is formulas.logsumexp,
    )
    return Plan(
        plan_softmax.of(), {"table": table}, {"x": x, "out_grad": g, "where": mask, "out": dtype}, _explain
    )
