"""What planners are told once for each set of dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .dtypes import DType, native
from .mover import move_window
from .planning.operand import Item, Mover
from .planning.patching import LONG_RUN
from .planning.stages import UNUSED, OperandType, StageTable, plan_stage
from .planning.strategy import Strategies
from .scans import Scan, count_within
from .strategies.elementwise import apply_elementwise, apply_to_short_runs
from .strategies.panels import merge_sections, reduce_panels
from .strategies.rows import reduce_direct_rows, reduce_rows
from .strategies.slabs import kernels_for
from .strategies.stage import Stage, bytes_of
from .strategies.tiles import reduce_tiles, regroupings

_MOST_CACHED_STAGES = 256
# Up to so many instructions an element, copying short runs would cost more than the lanes at their ends.
_MOST_STEPPED_COST = 40
_ELEMENTWISE = {"elementwise": apply_elementwise, "short_runs": apply_to_short_runs}
_REDUCING = {
    "direct_rows": reduce_direct_rows,
    "rows": reduce_rows,
    "tiles": reduce_tiles,
    "panels": reduce_panels,
    "merge": merge_sections,
}


def table(record: Any, *values: Any, **fields: Any) -> Any:
    """A record of Python's stand-ins for what compiled code sees.

    An array or None stands for a pointer, a specialisation for a slot, a list for `Records`, and a dtype for
    its address.
    """
    return record(*values, **fields) if fields else tuple.__new__(record, values)


NO_MOVER = table(Mover, kernel=None, converts=False, itemsize=0)
_NO_ITEM = table(Item, dtype=None, size=0)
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


@lru_cache(_MOST_CACHED_STAGES)
def _strategies(stage: Stage) -> Any:
    """Equal stages share their kernels, whose code is freed once they are dropped here and by every plan."""
    used = _REDUCING if stage.reductions else _ELEMENTWISE
    slots = dict.fromkeys([*_ELEMENTWISE, *_REDUCING])
    slots |= {name: kernel.built_from(stage) for name, kernel in used.items()}
    regroupers = list(map(kernels_for, regroupings(stage)))
    cost = sum(stage.cost(depth, stage.kept) for depth in range(stage.depth + 1))
    return table(
        Strategies,
        **slots,
        regroupers=(len(regroupers), regroupers or None),
        reductions=len(stage.reductions),
        part_bytes=stage.part_bytes,
        rounds=0 if stage.lookups or stage.amendments else stage.rounds[-1] + 1,
        # An instruction on a whole vector takes about as long as streaming 16 bytes.
        work=stage.element_bytes + 16 * cost // stage.widths.wide,
        window=stage.window,
        register=stage.widths.narrow,
        shortest_stepped=2 * stage.widths.narrow if cost <= _MOST_STEPPED_COST else LONG_RUN,
        tile=stage.tile,
        tile_rows=stage.tile_rows,
        panel=stage.panel,
    )


def stage_table(stage: Stage, inputs: Sequence[Any], results: Sequence[DType]) -> list[Any]:
    """For each input's dtype, or its (stored, wanted) pair, and each result's dtype.

    A kernel may see any of them as another dtype of the same size.
    """
    types = []
    for node, given in zip(stage.inputs, inputs, strict=True):
        if node is None or not stage.uses(node):
            types.append(table(OperandType, level=UNUSED, mover=NO_MOVER, item=_NO_ITEM))
            continue
        stored, wanted = given if isinstance(given, tuple) else (given, np.dtype(node.stored))
        assert native(wanted).itemsize == bytes_of(node.stored)
        types.append(table(OperandType, level=node.level, mover=mover(stored, wanted), item=_NO_ITEM))
    for result, dtype in zip(stage.results, results, strict=True):
        assert dtype.itemsize == bytes_of(str(result.stored))
        types.append(table(OperandType, level=result.level, mover=mover(dtype), item=item(dtype)))
    counts = {"inputs": len(inputs), "results": len(results)}
    return [table(StageTable, planner=plan_stage.of(), **counts, types=types, strategies=_strategies(stage))]


def scan(stored: DType, wanted: DType, seen: DType | None = None, ignores: bool = False) -> Any:
    """For integers that are converted to `wanted`, whose bits are then `seen` as another dtype."""
    return table(
        Scan,
        kernel=count_within.of(wanted if seen is None else seen, ignores=ignores),
        mover=mover(stored, wanted),
    )
