"""Choosing the plans of the segment family by dtypes. Kernels convert what they load."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

from ..._core import tables
from ..._core.dtypes import INT64, DType, is_float, working_dtype
from ..._core.jobs import Plan
from ..._runtime.kernels import Kernel
from ..._simd.loops import widths_for
from ..index_select.addends import ScatterVariant
from ..index_select.cuts import balance
from ..index_select.picks import sort_picks
from ..index_select.plan import flat_dtype, for_indices, is_narrow_float, summed_word
from ..index_select.scatter import scatter_by_destination
from ..index_select.scatter_sorted import scatter_sorted
from ..index_select.variants import specialised
from . import describe
from .add_edges import EdgeAdders, SumKernels
from .edges import count_descents
from .renumbering import renumber
from .softmax import normalise_edges, total_segments
from .softmax_column import ColumnKernels, column_exponentials, column_peaks, column_shares, column_totals
from .softmax_planner import SegmentSoftmaxTable, plan_segment_softmax
from .softmax_rows import GRADIENT_FLOATS, SOFTMAX_FLOATS, SegmentSoftmaxVariant
from .sorting import EdgeSorters, find_runs, sort_edges
from .sum_planner import SegmentSumTable, plan_segment_sum, plan_segment_sum_grad
from .weights import WeightGradVariant, multiply_rows


def _tiles(word: DType) -> tuple[tuple[int, int], ...]:
    """The fewest vectors come first. Half registers serve short heads, such as 8 of 8."""
    full = widths_for(working_dtype(word).itemsize if is_float(word) else word.itemsize).narrow
    tiles = (full, 1), (4, 1), (1, 1), (full, 2), (4, 2), (1, 3), (full, 4), (4, 4), (full, 8), (full // 2, 8)
    return tuple(dict.fromkeys(tiles))


def _common_flat(segments: DType, index: DType | None) -> DType:
    return flat_dtype(segments) if index is None or flat_dtype(index) == flat_dtype(segments) else INT64


def _adders(result: DType, picked: DType, flat: DType, weight: DType | None, gathers: bool) -> Any:
    word = summed_word(result)
    rounds = is_float(word)
    picked_word = word.newbyteorder(picked.byteorder) if picked.kind == "c" else picked
    untiled = ScatterVariant(word, flat, picked_word, weight, gathers)

    def kernels(kernel: Kernel, is_counted: bool) -> Any:
        plain = replace(untiled, is_counted=is_counted, tiles=_tiles(word))
        carrying = replace(plain, carries=rounds)
        return tables.table(
            SumKernels, plain=specialised(kernel, plain), carrying=specialised(kernel, carrying)
        )

    sorters = tables.table(
        EdgeSorters,
        find_runs=for_indices(find_runs, flat),
        sort=for_indices(sort_edges, flat, gathers=gathers),
    )
    no_kernels = tables.table(SumKernels, plain=None, carrying=None)
    return tables.table(
        EdgeAdders,
        sorters=sorters,
        sort_keys=for_indices(sort_picks, flat),
        balance=for_indices(balance, flat),
        by_destination=no_kernels
        if is_narrow_float(word)
        else kernels(scatter_by_destination, is_counted=False),
        counted=kernels(scatter_sorted, is_counted=True),
        keyed=specialised(scatter_sorted, replace(untiled, carries=rounds)),
        words=result.itemsize // word.itemsize,
        rounds=rounds,
        is_narrow=is_narrow_float(word),
    )


def _sum_table(result: DType, segments: DType, index: DType | None, adders: Any, multiply: Any) -> Any:
    flat = _common_flat(segments, index)
    return tables.table(
        SegmentSumTable,
        segments=tables.mover(segments, flat),
        sources=tables.NO_MOVER if index is None else tables.mover(index, flat),
        survey=for_indices(count_descents, flat),
        adders=adders,
        multiply=multiply,
        item=tables.item(result),
        mover=tables.mover(result),
    )


@cache
def sum_for(x: DType, segments: DType, index: DType | None, weight: DType | None) -> Plan:
    dtype = describe.sum_dtype(x, weight)
    adders = _adders(dtype, x, _common_flat(segments, index), weight, gathers=index is not None)
    table = _sum_table(dtype, segments, index, adders, multiply=None)
    arrays = {"x": x, "segments": segments, "index": index, "weight": weight, "out": dtype}
    return Plan(plan_segment_sum.of(), {"table": table}, arrays, describe.explain_sum)


def grad_dtype(x: DType, g: DType, weight: DType | None) -> DType:
    return describe.floats_for(x=x, out_grad=g, weight=weight)


@cache
def sum_grad_for(x: DType, segments: DType, g: DType, index: DType | None, weight: DType | None) -> Plan:
    dtype = grad_dtype(x, g, weight)
    flat = _common_flat(segments, index)
    variant = WeightGradVariant(dtype, flat, x, g, gathers=index is not None)
    multiply = None if weight is None else specialised(multiply_rows, variant)
    table = _sum_table(dtype, segments, index, _adders(dtype, g, flat, weight, gathers=True), multiply)
    arrays = {"x": x, "segments": segments, "out_grad": g, "index": index, "weight": weight}
    return Plan(plan_segment_sum_grad.of(), {"table": table}, arrays, describe.explain_sum_grad)


def _column_kernels(variant: SegmentSoftmaxVariant) -> Any:
    is_used = variant.g is None and not is_narrow_float(variant.word)
    kernels = column_peaks, column_exponentials, column_totals, column_shares
    return tables.table(
        ColumnKernels, *(specialised(kernel, variant) if is_used else None for kernel in kernels)
    )


@cache
def softmax_for(x: DType, segments: DType, g: DType | None) -> Plan:
    dtype = describe.softmax_dtype(x, g)
    flat = flat_dtype(segments)
    variant = SegmentSoftmaxVariant(dtype, flat, x, g)
    float_bytes = working_dtype(dtype).itemsize
    table = tables.table(
        SegmentSoftmaxTable,
        segments=tables.mover(segments, flat),
        survey=for_indices(count_descents, flat),
        renumber=for_indices(renumber, flat),
        balance=for_indices(balance, flat),
        total=specialised(total_segments, variant),
        normalise=specialised(normalise_edges, variant),
        column=_column_kernels(variant),
        item=tables.item(dtype),
        mover=tables.mover(dtype),
        register=widths_for(float_bytes).narrow,
        floats=SOFTMAX_FLOATS if g is None else GRADIENT_FLOATS,
        float_bytes=float_bytes,
    )
    arrays = {"x": x, "segments": segments, "out_grad": g, "out": dtype}
    return Plan(plan_segment_softmax.of(), {"table": table}, arrays, describe.explain_softmax)
