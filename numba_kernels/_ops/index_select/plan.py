"""Describing and planning `index_select` and its gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._core.arguments import as_axis, as_flag, as_shape, check_shape
from ..._core.destination import Destination, deliver
from ..._core.dtypes import FLOATS, Array, Described, Description, Shape, is_float, is_plain_data, native
from ..._core.layout import Layout, memory_order
from ..._core.plans import Plan, planner, with_copies
from ..._runtime.memory import HUGE_PAGE
from .gather import gather
from .indices import plan_indices
from .scatter_plan import plan_scatter
from .selection import plan_selection, selected_order, selected_shape, with_one_axis

# The words of a row that one task of a gather moves, so that a few long rows use the threads too.
_GATHERED_PART = 1 << 14


def indexed_axis(shape: Shape, axis: Any) -> tuple[Shape, int]:
    """x's shape and the axis, once `axis=None` has flattened it."""
    if getattr(axis, "ndim", 0):
        raise TypeError(
            "axis must be an integer or None, got an array: the order is (x, index, axis), unlike PyTorch's"
        )
    return ((math.prod(shape),), 0) if axis is None else (shape, as_axis(axis, len(shape)))


def describe_grad(x_shape: Any, index: Described, g: Described, axis: Any) -> Description:
    x_shape, dtype = as_shape(x_shape, "x_shape"), native(g.dtype)
    if not (dtype.kind in "iu" or is_float(dtype) or dtype.type in (np.complex64, np.complex128)):
        raise TypeError(f"out_grad must be integer, complex, {FLOATS}, got dtype {g.dtype}")
    check_shape(
        g, selected_shape(*indexed_axis(x_shape, axis), index.shape), "out_grad", "that of the selection"
    )
    return Description(x_shape, dtype)


def _as_table(x: Layout, axis: Any) -> tuple[Layout, Layout | None]:
    """(x as it is indexed, x itself if it is flattened and no single run, so indexed by offsets in bytes)"""
    table = x if axis is not None else with_one_axis(x, 0, len(x.shape))
    return (table, None) if table else (x._replace(shape=(x.size,), strides=(1,)), x)


@planner(arrays=2)
def plan_gather(out: Layout | None, x: Layout, index: Layout, given_axis: Any) -> Plan:
    shape, axis = indexed_axis(x.shape, given_axis)
    (table, scattered), ndim, n = _as_table(x, given_axis), len(index.shape), shape[axis]
    result = Description(selected_shape(shape, axis, index.shape), native(x.dtype))
    is_plain = is_plain_data(x.dtype)
    is_usable = out is not None and out.shape == result.shape and with_one_axis(out, axis, ndim) is not None
    order = selected_order(table.order, axis, ndim)
    destination = Destination(out, result, order, apart=(x, index), is_usable=is_usable)
    flat, checked = plan_indices(index, n, scattered if is_plain else None)
    if not is_plain:
        return lambda out, x, index: deliver(
            x.take(checked(index).reshape(-1), given_axis)
            .reshape(result.shape)
            .astype(result.dtype, copy=False),
            out,
        )
    picked = with_one_axis(destination.layout, axis, ndim)
    assert picked is not None
    job = None
    if picked.size and table.size:
        source, rows, selection = plan_selection(
            table.as_words(), picked.as_words(), axis, 0 if scattered else n, _GATHERED_PART
        )
        tasks = selection.groups * selection.picks
        job = gather.job(
            tasks, 2 * picked.nbytes + 32 * tasks,
            picked=rows, streaming=..., table=source, index=flat.dtype, selection=selection,
        )  # fmt: skip
    take, swaps = destination.take, not x.dtype.isnative

    def run(out: Any, x: Array, index: Array) -> Array:
        index = checked(index)
        selected, is_cold, _ = take(out)
        if job:
            job(selected, is_cold, x, index)
        if swaps:
            selected.byteswap(inplace=True)
        return selected if out is None else deliver(selected, out)

    return run


@planner(arrays=2)
def plan_gradient(
    out: Layout | None, index: Layout, g: Layout, x_shape: Any, given_axis: Any, accumulate: Any
) -> Plan:
    result = describe_grad(x_shape, index, g, given_axis)
    (shape, axis), ndim = indexed_axis(result.shape, given_axis), len(index.shape)
    if (accumulate := as_flag(accumulate, "accumulate")) and out is None:
        raise ValueError("accumulate=True needs an out to add to, got out=None")
    along = max(map(abs, g.strides[axis : axis + ndim]), default=0)
    order = memory_order((*g.strides[:axis], along, *g.strides[axis + ndim :]))
    if g.dtype != result.dtype or not with_one_axis(g, axis, ndim):
        g = g.converted(result.dtype, selected_order(order, axis, ndim))
    # Clearing an `out` that is no single run costs as much as copying into it.
    is_usable = out is not None and (accumulate or _as_table(out, given_axis)[1] is None)
    outers = math.prod(shape[own] for own in order[: order.index(axis)])
    destination = Destination(
        out, result, order if given_axis is not None else tuple(range(len(result.shape))),
        apart=(g, index), is_usable=is_usable, pages=outers * index.size + g.nbytes // HUGE_PAGE,
    )  # fmt: skip
    (table, scattered), picked = _as_table(destination.layout, given_axis), with_one_axis(g, axis, ndim)
    assert picked is not None
    flat, checked = plan_indices(index, shape[axis], scattered)
    span = None
    if scattered:
        reaches = [(n - 1) * stride for n, stride in zip(scattered.shape, scattered.strides, strict=True)]
        span = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1
    scatter = plan_scatter(table, picked, flat.dtype, axis, span, accumulate) if table.size else None

    def run(out: Any, g: Array, index: Array) -> Array:
        index = checked(index)
        sums, is_cold, is_zero = destination.take(out)
        if accumulate and sums is not out:
            np.copyto(sums, out)
        if scatter:
            scatter(sums, g, index, not (is_zero or accumulate), is_cold)
        return deliver(sums, out)

    return with_copies(run, g)
