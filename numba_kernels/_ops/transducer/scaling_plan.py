"""Describing `rnnt_grad`, and choosing its plan by dtypes."""

from __future__ import annotations

from functools import cache
from typing import Any

from ..._core import tables
from ..._core.arguments import check_float, check_real
from ..._core.destination import check_out
from ..._core.dtypes import Array, Described, Description, DType, native, working_dtype
from ..._core.jobs import Plan
from .scaling import plan_scaling, scaling_stage


def _result_dtype(saved: DType, factors: DType) -> DType:
    check_float(saved, "saved_grad")
    check_real(factors, "loss_grad")
    return native(saved)


def describe_scaling(saved: Described, factors: Described) -> Description:
    dtype = _result_dtype(saved.dtype, factors.dtype)
    if len(saved.shape) != 4:
        raise ValueError(f"saved_grad must have shape (B, T, U, D), got {saved.shape}")
    if factors.shape not in ((), saved.shape[:1]):
        raise ValueError(f"loss_grad must be a scalar or have shape {saved.shape[:1]}, got {factors.shape}")
    return Description(saved.shape, dtype)


def _explain(saved_grad: Array, loss_grad: Array, out: Any) -> None:
    check_out(out, describe_scaling(saved_grad, loss_grad))


@cache
def scaling_plan_for(saved: DType, factors: DType) -> Plan:
    dtype = _result_dtype(saved, factors)
    table = tables.stage_table(
        scaling_stage(dtype.name), [(saved, dtype), (factors, working_dtype(dtype))], [dtype]
    )
    return Plan(
        plan_scaling.of(),
        {"stage": table},
        {"saved_grad": saved, "loss_grad": factors, "out": dtype},
        _explain,
    )
