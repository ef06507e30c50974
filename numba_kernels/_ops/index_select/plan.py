"""Choosing the plans of the `index_select` family by dtypes, which are native."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ..._core import tables
from ..._core.dtypes import INT64, DType, is_float, native
from ..._core.jobs import Plan
from .describe import check_summable, explain_gather, explain_scatter
from .gather import gather
from .gather_planner import Gather, plan_gather
from .indices import Indices, balance, locate, sort_picks
from .scatter import scatter_by_destination, scatter_sorted
from .scatter_planner import Adders, Scatter, plan_scatter
from .terms import Recipe, built

_BYTE = np.dtype("u1")
# For rows of 2 to 8, where a loop would cost more than the sums.
_TILES = ((4, 1), (4, 2), (1, 3))


def summed_word(dtype: DType) -> DType:
    """Complex numbers are pairs of floats, and unsigned sums wrap as signed ones do."""
    return np.dtype({"c": f"f{dtype.itemsize // 2}", "u": f"i{dtype.itemsize}"}.get(dtype.kind, dtype.type))


def flat_dtype(index: DType) -> DType:
    return native(index) if native(index) == np.int32 else INT64


def _indices(index: DType, can_flatten: bool) -> Any:
    locator = locate.of(_BYTE, flat_dtype(index)) if can_flatten else None
    return tables.table(Indices, scan=tables.scan(index, flat_dtype(index)), locate=locator)


@cache
def gather_for(x: DType, index: DType, can_flatten: bool = True) -> Plan:
    word = tables.word_of(x)
    kernels = {
        "by_index": gather.of(word, flat_dtype(index)),
        "by_offset": gather.of(word, INT64) if can_flatten else None,
    }
    table = tables.table(Gather, indices=_indices(index, can_flatten), words=tables.mover(x), **kernels)
    return Plan(plan_gather.of(), {"table": table}, {"x": x, "index": index, "out": x}, explain_gather)


@cache
def scatter_for(g: DType, index: DType, can_flatten: bool = True, combiner: str = "add") -> Plan:
    """Any other `combiner` is for real numbers, and calls that accumulate."""
    check_summable(g)
    word = summed_word(g) if combiner == "add" else native(g)

    def adders(flat: DType) -> Any:
        by_destination = built(
            scatter_by_destination, Recipe(word, flat, word, combiner=combiner, tiles=_TILES)
        )
        return by_destination, sort_picks.of(_BYTE, flat), balance.of(_BYTE, flat)

    table = tables.table(
        Scatter,
        indices=_indices(index, can_flatten),
        words=tables.mover(g),
        by_index=Adders(*adders(flat_dtype(index))),
        by_offset=Adders(*adders(INT64 if can_flatten else flat_dtype(index))),
        sorted=built(scatter_sorted, Recipe(word, INT64, word, combiner=combiner)),
        word=word.itemsize,
        is_narrow=word.itemsize == 2 and is_float(word),
    )
    return Plan(
        plan_scatter.of(), {"table": table}, {"index": index, "out_grad": g, "out": g}, explain_scatter
    )
