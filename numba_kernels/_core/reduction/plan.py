"""Which strategy runs a reduction, and how it is cut into tasks.

The choice fixes the order of every sum, so it depends on the inputs' shapes and strides alone.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

from ..._runtime.kernels import Job, Null
from ..._runtime.memory import allocate
from ..dtypes import Shape, working_dtype
from ..layout import Layout
from ..operand import WINDOW, Operand
from .formula import Formula
from .panels import FINISH, PANEL_WIDTH, REDUCE, Panels, merge_sections, reduce_panels
from .rows import Rows, reduce_rows, rows_per_block
from .tiles import LONGEST_ROW, MOST_SLABS, SLAB_MULTIPLE, TILE, Tiles, reduce_tiles

# With fewer rows or panels than this, threads need the rows themselves cut into sections.
_ENOUGH_TASKS = 16
# The elements in a panel of such a section, which stay in the second-level cache between its passes.
_SECTION = 1 << 17
# A longer row would leave the cache between passes.
_LONGEST_CACHED_ROW = 1 << 20
# From this size rows come from afar, and are worth asking for early.
BEYOND_CACHE = 4 << 20


class Reduction(NamedTuple):
    """An array that is (outer, n, inner) once its axes are in `order`."""

    order: Shape
    outer: int
    n: int
    inner: int


def reduction_of(lead: Layout, axes: Shape) -> Reduction:
    """Follow `lead` through memory if its reduced axes are adjacent there; else put them last."""
    order = sorted(lead.order, key=lambda axis: lead.shape[axis] != 1)
    reduced, kept = [axis for axis in order if axis in axes], [axis for axis in order if axis not in axes]
    places = [place for place, axis in enumerate(order) if axis in axes and lead.shape[axis] != 1]
    first = len(kept)
    if places and places[-1] - places[0] < len(places):
        first = sum(axis not in axes for axis in order[: places[0]])
    parts = kept[:first], reduced, kept[first:]
    extents = (math.prod(lead.shape[axis] for axis in part) for part in parts)
    return Reduction(tuple(axis for part in parts for axis in part), *extents)


def slabs_per_tile(n: int, inner: int) -> int:
    """0 if the rows are not for tiles."""
    slabs = min(TILE // (n * inner), MOST_SLABS) // SLAB_MULTIPLE * SLAB_MULTIPLE
    return slabs if n <= LONGEST_ROW and inner < 16 else 0


def panel_fold(n: int, inner: int) -> int:
    """Enough to fill vectors, yet few enough to combine cheaply."""
    most, fold = min(PANEL_WIDTH // 2 // inner, max(n // 8, min(n, 32 // inner))), 1
    while 2 * fold <= most:
        fold *= 2
    return fold


def reduction_job(
    formula: Formula, view: Reduction, out: Operand, a: Operand, b: Operand, c: Operand, *, unit: float | None
) -> Job:
    """The job `(out, streaming, a, b, c, ...)`, without the operands that are absent.

    A formula whose rows may be cut into sections gives the `unit` of its one sum. Its last open field is
    then the rate of its exponentials.
    """
    (_, outer, n, inner), data = view, a.data
    dtype = working_dtype(data)  # type: ignore[arg-type]
    if not (size := outer * n * inner):
        return lambda *arguments: 0
    shared: dict[str, Any] = {"out": out, "streaming": ..., "a": a, "b": b, "c": c, "formula": formula}
    work = 6 * dtype.itemsize * size
    if slabs := slabs_per_tile(n, inner):
        return reduce_tiles.job(-(-outer // slabs), 2 * work, **shared, tiles=Tiles(outer, n, inner, slabs))
    across, work = -(-inner // PANEL_WIDTH), work + 256 * outer
    is_few = outer * across < _ENOUGH_TASKS
    fits_cache = unit is None or n <= (_SECTION if is_few else _LONGEST_CACHED_ROW)
    if inner == 1 and fits_cache and (n <= WINDOW or all(array.is_direct(n) for array in (a, b, c))):
        # A block of long rows that lie apart would be copied, where a single row is not.
        block = (
            1
            if n >= 256 and any(array.run == n and array.is_direct(n) for array in (a, b))
            else rows_per_block(n)
        )
        ahead = block * n if size * dtype.itemsize >= BEYOND_CACHE else 0
        return reduce_rows.job(
            outer, work, **shared, rows=Rows(n, block, n if out.is_direct(n) else WINDOW, ahead)
        )
    section = (
        min(n, _SECTION // min(inner, PANEL_WIDTH)) if unit is not None and (is_few or inner == 1) else n
    )
    sections, panels = -(-n // section), partial(Panels, n, inner, panel_fold(section, inner), section)
    job = partial(reduce_panels.job, outer * sections * across, work, **shared)
    if sections == 1:
        return job(partials=Null(dtype), panels=panels(REDUCE | FINISH))
    reduce, finish = (job(partials=dtype, panels=panels(phase)) for phase in (REDUCE, FINISH))
    shape = (outer, sections, 2, inner)
    merge = merge_sections.job(
        outer,
        math.prod(shape) * dtype.itemsize,
        partials=dtype,
        rate=...,
        unit=unit,
        sections=sections,
        inner=inner,
    )

    def in_sections(*arguments: Any) -> int:
        partials = allocate(shape, dtype)
        reduce(partials, *arguments)
        merge(partials, arguments[-1])
        return finish(partials, *arguments)

    return in_sections
