"""The public functions, their checks, their plans by dtype, and their `@njit` overloads."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core import tables
from ..._core.arguments import as_array, as_axis, as_shape, check_shape
from ..._core.destination import check_out, deliver
from ..._core.dtypes import (
    Array,
    Description,
    DType,
    Shape,
    converted,
    is_movable,
    is_plain_data,
    native,
)
from ..._core.jobs import Plan
from ..._core.overloads import (
    NUMBER_KINDS,
    Argument,
    Invocation,
    Returned,
    overloads,
)
from ..._core.planning.strided import MOST_AXES
from ..._core.strategies.nodes import Input
from ..._core.strategies.stage import Result, Stage
from ..index_select.describe import as_position, selected_shape
from .kernel import StridedGradTable, fill_long_slabs, fill_short_slabs, plan_strided_grad, plan_strided_view

_WHOLE_AXES: list[Any] = [(slice(None),) * count for count in range(MOST_AXES)]


def index_select_strided(x: ArrayLike, index: int, axis: int = 0) -> Array:
    """Return the view of `x` at one position along `axis`, without that axis.

    `index` lies in ``[-n, n)`` for an axis of length n. A 1-D `x` gives a 0-d view.

    Examples
    --------
    >>> nk.index_select_strided([[1, 2], [3, 4]], -1, axis=1)
    array([2, 4])
    """
    if type(x) is np.ndarray and type(index) is type(axis) is int and axis >= 0:
        try:
            return _slice_at(x, index, axis) if axis else x[index, ...]
        except (IndexError, OverflowError):
            pass  # the checks below say what is wrong
    x = as_array(x, "x")
    axis = as_axis(axis, x.ndim)
    return _slice_at(x, as_position(index, x.shape[axis]), axis)


def index_select_strided_grad(
    x_shape: int | Shape | list[int],
    index: int,
    out_grad: ArrayLike,
    axis: int = 0,
    *,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `index_select_strided`: zeros, with `out_grad` in the selected slice.

    Parameters
    ----------
    x_shape : int, or tuple or list of int
        The shape of the forward call's `x`.
    index : int
        As in the forward call.
    out_grad : array_like
        Of any dtype and strides, in the shape `x_shape` without `axis`. It is copied bit for bit.
    axis : int
        As in the forward call.
    out : ndarray, optional
        Receives the result.

    Returns
    -------
    ndarray
        Of shape `x_shape` and `out_grad`'s dtype.

    Examples
    --------
    >>> nk.index_select_strided_grad((2, 3), 1, [7, 8], axis=1)
    array([[0, 7, 0],
           [0, 8, 0]])
    """
    out_grad = as_array(out_grad, "out_grad")
    if not is_movable(out_grad.dtype):
        shape, dtype = explain(x_shape, index, out_grad, axis, out)
        if not is_plain_data(dtype):
            result = np.zeros(shape, dtype)
            index_select_strided(result, index, axis)[...] = out_grad
            return deliver(result, out)
        out_grad = converted(out_grad, dtype)
    return plan_for(out_grad.dtype).run(x_shape=x_shape, index=index, out_grad=out_grad, axis=axis, out=out)


def _slice_at(x: Array, position: int, axis: int) -> Array:
    return x[_WHOLE_AXES[axis] + (position, ...)]


def explain(x_shape: Any, index: Any, out_grad: Array, axis: Any, out: Any) -> Description:
    result = Description(as_shape(x_shape, "x_shape"), native(out_grad.dtype))
    along = as_axis(axis, len(result.shape))
    check_shape(out_grad, selected_shape(result.shape, along, ()), "out_grad", "that of x without axis")
    check_out(out, result)
    as_position(index, result.shape[along])
    return result


@cache
def plan_for(out_grad: DType) -> Plan:
    word = tables.word_of(out_grad)
    source = Input(word)
    copy = tables.stage_table(Stage([source], [Result(source, word)]), [word], [word])
    kernels = {"long_slabs": fill_long_slabs.of(word), "short_slabs": fill_short_slabs.of(word)}
    table = tables.table(StridedGradTable, words=tables.mover(out_grad), **kernels, copy=copy)
    return Plan(plan_strided_grad.of(), {"table": table}, {"out_grad": out_grad, "out": out_grad}, explain)


@overloads(index_select_strided)
def _(x: Argument, index: Argument, axis: Argument) -> Invocation:
    result = Returned(
        x.dtype(NUMBER_KINDS), max(x.ndim - 1, 0), is_view=True, is_fixed=x.is_array and not x.kind.mutable
    )
    return Invocation(Plan(plan_strided_view.of(), {}, {}), result, {"x": x, "index": index, "axis": axis})


@overloads(index_select_strided_grad)
def _(x_shape: Argument, index: Argument, out_grad: Argument, axis: Argument, out: Argument) -> Invocation:
    result = Returned(out_grad.dtype(NUMBER_KINDS), x_shape.length, out)
    given = {"x_shape": x_shape, "index": index, "out_grad": out_grad, "axis": axis, "out": out}
    return Invocation(plan_for(out_grad.dtype(NUMBER_KINDS)), result, given)
