"""The dtypes of the results, and what is wrong with a call."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..._core.arguments import broadcast_shape, check_real, check_shape
from ..._core.destination import check_out
from ..._core.dtypes import FLOAT_NAMES, Array, Description, DType, float_dtype, is_real, native
from ..index_select.describe import check_indices


def _common(**dtypes: DType | None) -> DType:
    given = {name: dtype for name, dtype in dtypes.items() if dtype is not None}
    for name, dtype in given.items():
        check_real(dtype, name)
    try:
        return native(np.result_type(*given.values()))
    except TypeError:
        got = " and ".join(map(str, given.values()))
        raise TypeError(f"{' and '.join(given)} must have a common dtype, got {got}") from None


def sum_dtype(x: DType, weight: DType | None) -> DType:
    if weight is None and x.type in (np.complex64, np.complex128):
        return native(x)
    if not is_real(x) or (common := _common(x=x, weight=weight)).kind == "b":
        raise TypeError(f"x must be integer, {FLOAT_NAMES}, or without a weight complex, got dtype {x}")
    return common


def floats_for(**dtypes: DType | None) -> DType:
    return float_dtype(_common(**dtypes))


def _count(segments: Array, edges: int, count: int | None, because: str) -> int:
    check_shape(segments, (edges,), "segments", because)
    if count is not None and not 0 <= count <= sys.maxsize:
        raise ValueError(f"count must be from 0 to {sys.maxsize}, got {count}")
    low, high = (int(segments.min()), int(segments.max())) if edges else (0, -1)
    if low < 0 or high >= (sys.maxsize if count is None else count):
        limit = "count" if count is None else count
        raise IndexError(f"segments must be in [0, {limit}), got {low if low < 0 else high}")
    return high + 1 if count is None else count


def _rows(x: Array, name: str) -> int:
    if not x.ndim:
        raise ValueError(f"{name} must have at least one axis, got a scalar")
    return len(x)


def _edges(x: Array, index: Any) -> int:
    rows = _rows(x, "x")
    if index is None:
        return rows
    if index.ndim != 1:
        raise ValueError(f"index must have one axis, got shape {index.shape}")
    check_indices(index, rows)
    return len(index)


def _check_weight(weight: Any, x: Array, edges: int) -> None:
    picked = (edges, *x.shape[1:])
    if weight is not None and weight.shape != (edges,):
        if weight.ndim != x.ndim or broadcast_shape(weight.shape, picked) != picked:
            raise ValueError(
                f"weight must have shape {(edges,)}, or x's rank and broadcast to {picked}, "
                f"got {weight.shape}"
            )


def _sum_count(segments: Array, edges: int, count: int | None, index: Any) -> int:
    return _count(segments, edges, count, "one for each row of x" if index is None else "that of index")


def explain_sum(x: Array, segments: Array, count: int | None, index: Any, weight: Any, out: Any) -> None:
    dtype = sum_dtype(x.dtype, None if weight is None else weight.dtype)
    edges = _edges(x, index)
    count = _sum_count(segments, edges, count, index)
    _check_weight(weight, x, edges)
    check_out(out, Description((count, *x.shape[1:]), dtype))


def explain_sum_grad(x: Array, segments: Array, out_grad: Array, index: Any, weight: Any) -> None:
    edges = _edges(x, index)
    count = _rows(out_grad, "out_grad")
    check_shape(out_grad, (count, *x.shape[1:]), "out_grad", "that of the sums")
    _sum_count(segments, edges, count, index)
    _check_weight(weight, x, edges)


def softmax_dtype(x: DType, g: DType | None) -> DType:
    return floats_for(x=x) if g is None else floats_for(y=x, out_grad=g)


def explain_softmax(x: Array, segments: Array, out_grad: Any, count: int | None, out: Any) -> None:
    name = "x" if out_grad is None else "y"
    if out_grad is not None:
        check_shape(out_grad, x.shape, "out_grad", "that of y")
    _count(segments, _rows(x, name), count, f"one for each row of {name}")
    dtype = softmax_dtype(x.dtype, None if out_grad is None else out_grad.dtype)
    check_out(out, Description(x.shape, dtype))
