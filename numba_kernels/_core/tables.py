"""What planners are told once for each set of dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .dtypes import DType, native
from .planning.operand import Item, Mover
from .planning.stages import UNUSED, Port, StageTable, plan_stage
from .planning.strategy import Strategies
from .scans import Scan, count_within
from .strategies.elementwise import apply_elementwise
from .strategies.nodes import ELEMENT
from .strategies.panels import merge_sections, reduce_panels
from .strategies.rows import reduce_rows
from .strategies.slabs import kernels_for
from .strategies.stage import Stage, bytes_of
from .strategies.tiles import passages, reduce_tiles
from .windows import move_window

_MOST_STAGES = 256


def table(record: Any, *values: Any, **fields: Any) -> Any:
    """A record of Python's stand-ins for what compiled code sees.

    An array or None stands for a pointer, a specialisation for a slot, a list for `Records`, and a dtype for
    its address.
    """
    return record(*values, **fields) if fields else tuple.__new__(record, values)


NO_MOVER = table(Mover, kernel=None, converts=False, itemsize=0)
NO_SCAN = table(Scan, kernel=None, mover=NO_MOVER)


def word_of(dtype: DType) -> DType:
    """For kernels that only move data: the largest power-of-two divisor of an item, up to 8 bytes."""
    return np.dtype(f"u{min(8, dtype.itemsize & -dtype.itemsize)}")


def mover(stored: DType, wanted: DType | None = None) -> Any:
    if wanted is None or wanted == stored:
        word = word_of(stored)
        return table(Mover, kernel=move_window.of(word, word), converts=False, itemsize=word.itemsize)
    return table(Mover, kernel=move_window.of(stored, wanted), converts=True, itemsize=wanted.itemsize)


def item(dtype: DType) -> Any:
    return table(Item, dtype=np.dtype(dtype.type), size=dtype.itemsize)


@lru_cache(_MOST_STAGES)
def _strategies(stage: Stage) -> Any:
    """Equal stages share their kernels, whose code is freed once they are dropped here and by every plan."""
    kernels = {"rows": reduce_rows, "tiles": reduce_tiles, "panels": reduce_panels, "merge": merge_sections}
    used = kernels if stage.reductions else {"elementwise": apply_elementwise}
    moved = [
        own.stored for own in stage.inputs if own is not None and own.level == ELEMENT and stage.uses(own)
    ]
    moved += [str(result.stored) for result in stage.element_results]
    arithmetic = sum(stage.cost(at, stage.kept) for at in range(stage.depth + 1))
    helpers = list(map(kernels_for, passages(stage)))
    return table(
        Strategies,
        **dict.fromkeys(["elementwise", *kernels])
        | {name: own.built_from(stage) for name, own in used.items()},
        passages=(len(helpers), helpers or None),
        reductions=len(stage.reductions),
        part_bytes=stage.part_bytes,
        jobs=0 if stage.picks or stage.amendments else stage.jobs[-1] + 1,
        work=sum(map(bytes_of, moved)) + arithmetic * 64 // stage.widths.wide // 4,
        window=stage.window,
        tile=stage.tile,
        tile_rows=stage.tile_rows,
        panel=stage.panel,
    )


def stage_table(stage: Stage, inputs: Sequence[Any], results: Sequence[DType]) -> list[Any]:
    """For each input's dtype, or its (stored, wanted) pair, and each result's dtype.

    A kernel may see any of them as another dtype of the same size.
    """
    ports = []
    for own, given in zip(stage.inputs, inputs, strict=True):
        if own is None or not stage.uses(own):
            ports.append(table(Port, level=UNUSED, mover=NO_MOVER, item=(0, 0)))
            continue
        stored, wanted = given if isinstance(given, tuple) else (given, np.dtype(own.stored))
        assert native(wanted).itemsize == bytes_of(own.stored)
        ports.append(table(Port, level=own.level, mover=mover(stored, wanted), item=(0, 0)))
    for result, dtype in zip(stage.results, results, strict=True):
        assert dtype.itemsize == bytes_of(str(result.stored))
        ports.append(table(Port, level=result.level, mover=mover(dtype), item=item(dtype)))
    counts = {"inputs": len(inputs), "results": len(results)}
    return [table(StageTable, planner=plan_stage.of(), **counts, ports=ports, strategies=_strategies(stage))]


def scan(stored: DType, wanted: DType, seen: DType | None = None, ignores: bool = False) -> Any:
    """For integers that are converted to `wanted`, whose bits are then `seen` as another dtype."""
    return table(
        Scan,
        kernel=count_within.of(wanted if seen is None else seen, ignores=ignores),
        mover=mover(stored, wanted),
    )
