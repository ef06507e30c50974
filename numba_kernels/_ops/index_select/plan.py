"""Choosing the plans of the `index_select` family by dtypes, which are native."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ..._core import tables
from ..._core.dtypes import INT64, DType, is_float, native
from ..._core.jobs import Plan
from ..._core.strategies.nodes import Input
from ..._core.strategies.stage import Result, Stage
from .describe import check_summable, explain_embedding, explain_gather, explain_scatter
from .gather import gather
from .gather_planner import Gather, plan_gather
from .indices import Indices, balance, locate, sort_picks
from .scatter import scatter_by_destination, scatter_sorted
from .scatter_planner import Adders, Scatter, plan_scatter
from .strided import Embed, embed_interleaved, embed_rows, plan_embedding

_BYTE = np.dtype("u1")


def _flat(index: DType) -> DType:
    return native(index) if native(index) == np.int32 else INT64


def _indices(index: DType, can_flatten: bool) -> Any:
    locator = locate.of(_BYTE, _flat(index)) if can_flatten else None
    return tables.table(Indices, scan=tables.scan(index, _flat(index)), locate=locator)


@cache
def gather_for(x: DType, index: DType, can_flatten: bool = True) -> Plan:
    word = tables.word_of(x)
    kernels = {
        "by_index": gather.of(word, _flat(index)),
        "by_offset": gather.of(word, INT64) if can_flatten else None,
    }
    table = tables.table(Gather, indices=_indices(index, can_flatten), words=tables.mover(x), **kernels)
    return Plan(plan_gather.of(), {"table": table}, {"x": x, "index": index, "out": x}, explain_gather)


@cache
def scatter_for(g: DType, index: DType, can_flatten: bool = True) -> Plan:
    check_summable(g)
    # Complex numbers are pairs of floats, and unsigned sums wrap as signed ones do.
    word = np.dtype({"c": f"f{g.itemsize // 2}", "u": f"i{g.itemsize}"}.get(g.kind, g.type))

    def adders(flat: DType) -> Any:
        return scatter_by_destination.of(word, flat), sort_picks.of(_BYTE, flat), balance.of(_BYTE, flat)

    table = tables.table(
        Scatter,
        indices=_indices(index, can_flatten),
        words=tables.mover(g),
        by_index=Adders(*adders(_flat(index))),
        by_offset=Adders(*adders(INT64 if can_flatten else _flat(index))),
        sorted=scatter_sorted.of(word),
        word=word.itemsize,
        is_narrow=word.itemsize == 2 and is_float(word),
    )
    return Plan(
        plan_scatter.of(), {"table": table}, {"index": index, "out_grad": g, "out": g}, explain_scatter
    )


@cache
def embedding_for(g: DType) -> Plan:
    word = tables.word_of(g)
    source = Input(word)
    copy = tables.stage_table(Stage([source], [Result(source, word)]), [word], [word])
    kernels = {"rows": embed_rows.of(word), "interleaved": embed_interleaved.of(word)}
    table = tables.table(Embed, words=tables.mover(g), **kernels, copy=copy)
    return Plan(plan_embedding.of(), {"table": table}, {"out_grad": g, "out": g}, explain_embedding)
