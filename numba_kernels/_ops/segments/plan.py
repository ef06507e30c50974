"""Choosing the plans of the segment family by dtypes. Kernels convert what they load."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..._core import tables
from ..._core.dtypes import INT64, DType, is_float, working_dtype
from ..._core.jobs import Plan
from ..._simd.loops import widths_for
from ..index_select.indices import balance
from ..index_select.plan import flat_dtype, summed_word
from ..index_select.scatter import scatter_by_destination, scatter_sorted
from ..index_select.terms import Recipe, built
from . import describe
from .edges import Sorters, count_descents, find_runs, sort_edges
from .softmax import GRADIENT_CELL, SOFTMAX_CELL, Operands, normalise_edges, total_segments
from .softmax_planner import Softmax, plan_softmax
from .sum_planner import Sums, plan_sum, plan_sum_grad
from .weights import Factors, multiply_rows

_BYTE = np.dtype("u1")


def _tiles(word: DType) -> tuple[tuple[int, int], ...]:
    """The fewest vectors come first. Half registers serve short heads, such as 8 of 8."""
    full = widths_for(working_dtype(word).itemsize if is_float(word) else word.itemsize).narrow
    tiles = (full, 1), (4, 1), (1, 1), (full, 2), (4, 2), (1, 3), (full, 4), (4, 4), (full, 8), (full // 2, 8)
    return tuple(dict.fromkeys(tiles))


def _flat(segments: DType, index: DType | None) -> DType:
    return flat_dtype(segments) if index is None or flat_dtype(index) == flat_dtype(segments) else INT64


def _sums(
    result: DType, terms: DType, segments: DType, index: Any, weight: Any, gathers: bool, multiply: Any
) -> Any:
    word, flat = summed_word(result), _flat(segments, index)
    picked = word.newbyteorder(terms.byteorder) if terms.kind == "c" else terms
    recipe = Recipe(word, flat, picked, weight, gathers, tiles=_tiles(word))
    is_narrow = word.itemsize == 2 and is_float(word)
    sorters = find_runs.of(_BYTE, flat), sort_edges.of(_BYTE, flat, gathers=gathers)
    return tables.table(
        Sums,
        segments=tables.mover(segments, flat),
        sources=tables.NO_MOVER if index is None else tables.mover(index, flat),
        survey=count_descents.of(_BYTE, flat),
        sorters=Sorters._make(sorters),
        balance=balance.of(_BYTE, flat),
        by_destination=None if is_narrow else built(scatter_by_destination, recipe),
        sorted=built(scatter_sorted, replace(recipe, is_counted=True)),
        multiply=multiply,
        item=tables.item(result),
        mover=tables.mover(result),
        words=result.itemsize // word.itemsize,
        is_narrow=is_narrow,
    )


@cache
def sum_for(x: DType, segments: DType, index: DType | None, weight: DType | None) -> Plan:
    dtype = describe.sum_dtype(x, weight)
    table = _sums(dtype, x, segments, index, weight, index is not None, None)
    arrays = {"x": x, "segments": segments, "index": index, "weight": weight, "out": dtype}
    return Plan(plan_sum.of(), {"table": table}, arrays, describe.explain_sum)


def grad_dtype(x: DType, g: DType, weight: DType | None) -> DType:
    return describe.floats_for(x=x, out_grad=g, weight=weight)


@cache
def sum_grad_for(x: DType, segments: DType, g: DType, index: DType | None, weight: DType | None) -> Plan:
    dtype = grad_dtype(x, g, weight)
    factors = Factors(dtype, _flat(segments, index), x, g, index is not None)
    multiply = None if weight is None else built(multiply_rows, factors)
    table = _sums(dtype, g, segments, index, weight, True, multiply)
    arrays = {"x": x, "segments": segments, "out_grad": g, "index": index, "weight": weight}
    return Plan(plan_sum_grad.of(), {"table": table}, arrays, describe.explain_sum_grad)


@cache
def softmax_for(x: DType, segments: DType, g: DType | None) -> Plan:
    dtype, flat = describe.softmax_dtype(x, g), flat_dtype(segments)
    operands, working = Operands(dtype, flat, x, g), working_dtype(dtype).itemsize
    table = tables.table(
        Softmax,
        segments=tables.mover(segments, flat),
        survey=count_descents.of(_BYTE, flat),
        balance=balance.of(_BYTE, flat),
        total=built(total_segments, operands),
        normalise=built(normalise_edges, operands),
        item=tables.item(dtype),
        mover=tables.mover(dtype),
        register=widths_for(working).narrow,
        cell=SOFTMAX_CELL if g is None else GRADIENT_CELL,
        working=working,
    )
    arrays = {"x": x, "segments": segments, "out_grad": g, "out": dtype}
    return Plan(plan_softmax.of(), {"table": table}, arrays, describe.explain_softmax)
