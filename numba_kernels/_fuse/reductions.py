"""The rules of reductions. Their options end with NumPy's `axis` and `keepdims`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._core.arguments import as_axes
from .._core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, Shape, is_bfloat16, is_float
from .._ops.softmax.api import result_dtype as softmax_dtype
from . import composites
from .advice import CONVERT_TO_FLOAT, DO_IT_OUTSIDE
from .graph import ROW_MAX, ROW_SUM, Term, where
from .refusals import refuse
from .values import TypedTerm, check_mask, dtype_of

#: What the reductions that pass over NaN are for a dtype that has none.
_WITHOUT_NAN = {"nansum": "sum", "nanmean": "mean", "nanmax": "max", "nanmin": "min"}


def _reduced(term: Term, dtype: DType, along: Shape, keepdims: bool) -> TypedTerm:
    term = term.view([axis for axis in range(len(term.axes)) if keepdims or axis not in along])
    return TypedTerm(term, dtype, not term.axes)


def _result_dtype(name: str, x: TypedTerm) -> DType:
    return getattr(np, name)(x.array_sample, keepdims=True).dtype


def reduce(name: str, axis: Shape | None, keepdims: bool, x: TypedTerm) -> TypedTerm:
    """One of `composites.PLAIN_REDUCTIONS`."""
    along = as_axes(axis, x.ndim)
    dtype = _result_dtype(name, x)
    if name in _WITHOUT_NAN and is_bfloat16(x.dtype):
        refuse(f"np.{name} of bfloat16, whose NaN NumPy does not see", "convert it with astype(np.float32)")
    if name not in ("sum", "nansum", "any", "all") and not is_float(dtype):
        refuse(f"{name} of {dtype}", CONVERT_TO_FLOAT)
    if not is_float(x.dtype):
        name = _WITHOUT_NAN.get(name, name)
    return _reduced(composites.PLAIN_REDUCTIONS[name](x.to(dtype), along), dtype, along, keepdims)


def deviation(name: str, axis: Shape | None, keepdims: bool, x: TypedTerm, ddof: TypedTerm) -> TypedTerm:
    """`var` or `std`."""
    along = as_axes(axis, x.ndim)
    dtype = _result_dtype(name, x)
    variance = composites.var(x.to(dtype), along, ddof.to(dtype))
    return _reduced(composites.root_of_sum(variance) if name == "std" else variance, dtype, along, keepdims)


def best_position(
    op: str, axis: Shape | None, keepdims: bool, x: TypedTerm, *positions: TypedTerm
) -> TypedTerm:
    """`argmax` or `argmin`. `positions` counts along each reduced axis."""
    along = as_axes(axis, x.ndim)
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        refuse(f"arg{op} of {x.dtype}", CONVERT_TO_FLOAT)
    exact_dtype = FLOAT64 if x.dtype.itemsize > 2 and not is_float(x.dtype) else FLOAT32
    term = x.term if is_float(x.dtype) else x.to(exact_dtype)
    counters = [counter.term.placed([at], x.ndim) for at, counter in zip(along, positions, strict=True)]
    flat = counters[0] if counters else term.graph.constant(0, "int32")
    for at, counter in zip(along[1:], counters[1:], strict=True):
        flat = flat * term.graph.length(term.axes[at]).cast(flat.dtype) + counter
    first = composites.first_best(op, term, flat, along)
    return _reduced(first.cast(INT64.name), INT64, along, keepdims)


def average(axis: Shape | None, keepdims: bool, x: TypedTerm, weights: TypedTerm) -> TypedTerm:
    along = as_axes(axis, x.ndim)
    dtype = np.average(x.array_sample, weights=weights.array_sample, keepdims=True).dtype
    places = tuple(range(x.ndim))
    if weights.ndim != x.ndim:
        if axis is None:
            raise TypeError("axis must be given when the array and the weights differ in shape")
        places = normalize_axis_tuple(axis, x.ndim)
    fault = "weights must have the shape of the array, or of its reduced axes"
    if weights.ndim != len(places):
        raise ValueError(fault)
    for weight_axis, at in zip(weights.term.axes, places, strict=True):
        x.term.graph.match(weight_axis, x.term.axes[at], fault)
    factors = weights.to(dtype).placed(places, x.ndim)
    mean = (x.to(dtype) * factors).reduce(ROW_SUM, along) / factors.reduce(ROW_SUM, along)
    return _reduced(mean, dtype, along, keepdims)


def norm(order: Any, axis: Shape | None, keepdims: bool, x: TypedTerm) -> TypedTerm:
    """As in NumPy, the squares are not scaled, so they may overflow."""
    along = as_axes(axis, x.ndim)
    np.linalg.norm(np.ones((1,) * x.ndim), order, axis)  # raises if the order does not go with the axes
    dtype = dtype_of(np.linalg.norm(x.array_sample))
    term = x.to(dtype)
    is_vector = len(along) == 1
    if order in (None, "fro", "f") or (is_vector and order == 2):
        size = composites.root_of_sum((term * term).reduce(ROW_SUM, along))
    elif is_vector and order in (1, math.inf):
        size = abs(term).reduce(ROW_SUM if order == 1 else ROW_MAX, along)
    else:
        refuse(
            f"np.linalg.norm of a {'vector' if is_vector else 'matrix'} with ord={order}",
            "write it with abs, ** and sum, or do that outside the fused function",
        )
    return _reduced(size, dtype, along, keepdims)


def product_with_vector(function: Any, a: TypedTerm, b: TypedTerm) -> TypedTerm:
    """`np.matmul` or `np.dot`, which are the same where one side is a vector."""
    if not a.ndim or not b.ndim:
        refuse("@ or dot with a scalar", "write a * b")
    if a.ndim > 1 and b.ndim > 1:
        refuse("the matrix product @ of two matrices", DO_IT_OUTSIDE)
    dtype = dtype_of(function(a.array_sample, b.array_sample))
    if dtype == BOOL:
        refuse("@ or dot of bools", "write (a & b).any(-1)")
    # A sum of integers wraps to the same value in any width.
    summed_in = dtype if is_float(dtype) else INT64
    left = a.to(summed_in)
    right = b.to(summed_in)
    inner = -1 if b.ndim == 1 else -2
    left.graph.match(left.axes[-1], right.axes[inner], "the inner lengths of @ or dot must be equal")
    products = left * right if b.ndim == 1 else left.view([0, None]) * right
    along = (len(products.axes) + inner,)
    total = TypedTerm(products.reduce(ROW_SUM, along), summed_in).to(dtype)
    return _reduced(total, dtype, along, keepdims=False)


def softmax(
    name: str, axis: Shape | None, keepdims: bool, x: TypedTerm, mask: TypedTerm | None, scale: TypedTerm
) -> TypedTerm:
    """One of `composites.SOFTMAX_FAMILY`."""
    formula, background = composites.SOFTMAX_FAMILY[name]
    along = as_axes(axis, x.ndim)
    dtype = softmax_dtype(x.dtype, None, None)
    term = x.to(dtype)
    if mask is not None:
        check_mask(mask, "where=")
        fault = "where must broadcast to the shape of the input"
        is_kept = term.graph.fit(mask.term, term.axes, fault)
        term = where(is_kept, term, -math.inf)
    result = formula(term, along, scale.term)
    if background is None:
        return _reduced(result, dtype, along, keepdims)
    return TypedTerm(result if mask is None else where(is_kept, result, background), dtype)
