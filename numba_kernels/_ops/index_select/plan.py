"""Choosing the plans of the `index_select` family by dtypes, which are native."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ..._core import tables
from ..._core.dtypes import INT64, DType, is_float, native
from ..._core.jobs import Plan
from ..._runtime.kernels import Kernel, Specialisation
from ..._runtime.signatures import Elements
from .addends import ScatterVariant
from .cuts import balance
from .describe import check_summable, explain_gather, explain_scatter
from .gather import gather
from .gather_planner import GatherTable, plan_gather
from .indices import IndexKernels, locate
from .picks import sort_picks
from .scatter import scatter_by_destination
from .scatter_planner import ScatterKernels, ScatterTable, plan_scatter
from .scatter_sorted import scatter_sorted
from .shuffle import shuffle_slabs
from .variants import specialised

# For rows of 2 to 8, where a loop would cost more than the sums.
_SHORT_ROW_TILES = ((4, 1), (4, 2), (1, 3))


def summed_word(dtype: DType) -> DType:
    """Complex numbers are pairs of floats, and unsigned sums wrap as signed ones do."""
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}")
    return np.dtype(f"i{dtype.itemsize}" if dtype.kind == "u" else dtype.type)


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def flat_dtype(index: DType) -> DType:
    """What kernels read indices as."""
    return native(index) if native(index) == np.int32 else INT64


def for_indices(kernel: Kernel, flat: DType, **constants: int) -> Specialisation:
    """For a kernel that reads indices, and no other elements."""
    return kernel.of(Elements().dtype, flat, **constants)


def _index_kernels(index: DType, can_flatten: bool) -> Any:
    flat = flat_dtype(index)
    locator = for_indices(locate, flat) if can_flatten else None
    return tables.table(IndexKernels, scan=tables.scan(index, flat), locate=locator)


@cache
def gather_for(x: DType, index: DType, can_flatten: bool = True) -> Plan:
    word = tables.word_of(x)
    table = tables.table(
        GatherTable,
        indices=_index_kernels(index, can_flatten),
        words=tables.mover(x),
        by_index=gather.of(word, flat_dtype(index)),
        by_offset=gather.of(word, INT64) if can_flatten else None,
        shuffle=for_indices(shuffle_slabs, flat_dtype(index)),
    )
    return Plan(plan_gather.of(), {"table": table}, {"x": x, "index": index, "out": x}, explain_gather)


@cache
def scatter_for(g: DType, index: DType, can_flatten: bool = True, combiner: str = "add") -> Plan:
    """Any other `combiner` is for real numbers, and calls that accumulate."""
    check_summable(g)
    word = summed_word(g) if combiner == "add" else native(g)

    def kernels_for(flat: DType) -> Any:
        variant = ScatterVariant(word, flat, word, combiner=combiner, tiles=_SHORT_ROW_TILES)
        return tables.table(
            ScatterKernels,
            by_destination=specialised(scatter_by_destination, variant),
            sort=for_indices(sort_picks, flat),
            balance=for_indices(balance, flat),
        )

    table = tables.table(
        ScatterTable,
        indices=_index_kernels(index, can_flatten),
        words=tables.mover(g),
        by_index=kernels_for(flat_dtype(index)),
        by_offset=kernels_for(INT64 if can_flatten else flat_dtype(index)),
        sorted=specialised(scatter_sorted, ScatterVariant(word, INT64, word, combiner=combiner)),
        word=word.itemsize,
        is_narrow=is_narrow_float(word),
    )
    arrays = {"index": index, "out_grad": g, "out": g}
    return Plan(plan_scatter.of(), {"table": table}, arrays, explain_scatter)
