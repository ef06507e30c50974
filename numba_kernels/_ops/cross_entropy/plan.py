"""Describing cross-entropy, and choosing its plan by dtypes."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ..._core import tables
from ..._core.arguments import as_axis, as_integer, as_number, check_real, check_reduction, check_shape
from ..._core.destination import check_out
from ..._core.dtypes import INT64, Array, Described, Description, DType, float_dtype, is_float, working_dtype
from ..._core.jobs import Plan
from ..._core.totals import add_losses
from .formulas import Variant, stage_for
from .planner import REDUCTIONS, CrossEntropy, plan_cross_entropy, weigh_labels


def describe(
    logits: Described,
    labels: Described,
    weight: Described | None,
    axis: Any,
    ignore_index: Any,
    smoothing: Any,
    reduction: Any,
) -> tuple[Description, Description, int]:
    """(the rows' losses, the gradient, the class axis)"""
    check_real(logits.dtype, "logits")
    axis = as_axis(axis, len(logits.shape))
    rows = logits.shape[:axis] + logits.shape[axis + 1 :]
    if not (is_float(labels.dtype) and labels.shape == logits.shape):
        hint = ": cast one-hot labels to floats, with labels.astype(logits.dtype)" * (
            labels.shape == logits.shape
        )
        if labels.dtype.kind not in "iuO":
            raise TypeError(
                f"labels must hold integers, or probabilities in the logits' shape {logits.shape}, "
                f"got dtype {labels.dtype} and shape {labels.shape}{hint}"
            )
        if labels.shape != rows:
            raise ValueError(
                f"labels must have shape {rows}, that of logits without axis, got {labels.shape}{hint}"
            )
    if weight is not None:
        check_real(weight.dtype, "weight")
        check_shape(weight, logits.shape[axis : axis + 1], "weight", "one for each class")
    as_integer(ignore_index, "ignore_index")
    check_reduction(reduction)
    if not 0.0 <= (smoothing := as_number(smoothing, "label_smoothing")) <= 1.0:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {smoothing}")
    dtype = float_dtype(logits.dtype)
    return Description(rows, working_dtype(dtype)), Description(logits.shape, dtype), axis


def explain(
    logits: Array,
    labels: Array,
    weight: Any,
    axis: Any,
    ignore_index: Any,
    label_smoothing: Any,
    out: Any,
    **_: Any,
) -> None:
    grad, axis = describe(logits, labels, weight, axis, ignore_index, label_smoothing, "none")[1:]
    check_out(out, grad)
    classes, ignored = logits.shape[axis], as_integer(ignore_index, "ignore_index")
    if (
        not is_float(labels.dtype)
        and (wrong := np.asarray((labels != ignored) & ((labels < 0) | (labels >= classes)))).any()
    ):
        place = tuple(np.argwhere(wrong)[0].tolist())
        raise IndexError(
            f"labels must be in [0, {classes}) or equal ignore_index ({ignored}), "
            f"got {labels[place]} at {place}"
        )


@cache
def plan_for(
    x: DType,
    labels: DType,
    weight: DType | None,
    upstream: DType | None,
    reduction: str,
    differentiates: bool,
    may_smooth: bool = True,
) -> Plan:
    """For labels that are floats or fit int64."""
    check_real(x, "logits")
    if weight is not None:
        check_real(weight, "weight")
    dtype = float_dtype(x)
    working, has_labels = working_dtype(dtype), not is_float(labels)
    targets = INT64 if has_labels else dtype if labels == dtype else working
    variant = Variant(
        dtype.name,
        None if has_labels else targets.name,
        weight is not None,
        upstream is not None,
        differentiates,
    )
    inputs = [(x, dtype), (labels, targets), (weight, working), (weight, working), (upstream, working)]
    results, is_weighed = (
        [working, *[dtype] * differentiates],
        has_labels and weight is not None and reduction == "mean",
    )
    smoothed = tables.stage_table(stage_for(variant), inputs, results)
    table = tables.table(
        CrossEntropy,
        plain=tables.stage_table(stage_for(variant._replace(is_smoothed=False)), inputs, results)
        if has_labels
        else smoothed,
        smoothed=smoothed if may_smooth else None,
        labels=tables.scan(labels, INT64, ignores=True) if has_labels else tables.NO_SCAN,
        weights=tables.mover(weight, working) if weight is not None and is_weighed else tables.NO_MOVER,
        weigh=weigh_labels.of(working) if is_weighed else None,
        add=add_losses.of(working, working) if reduction != "none" else None,
        loss=tables.item(working),
        reduction=REDUCTIONS.index(reduction),
    )
    arrays = {"logits": x, "labels": labels, "weight": weight, "upstream": upstream, "out": dtype}
    return Plan(plan_cross_entropy.of(), {"table": table}, arrays, explain)
