"""Running a reduction's formula from glue."""

from __future__ import annotations

from typing import Any

from numba import types

from ..._compiler.compiled import Compiled
from ..._compiler.frames import call_kernel
from ..._compiler.functions import inline
from ..._simd.pointer import Pointer
from ..operand import WINDOW, Operand, contiguous, mover_for
from ..reduction import plan
from ..reduction.formula import Formula
from ..reduction.panels import FINISH, PANEL_WIDTH, REDUCE, Panels, reduce_panels
from ..reduction.rows import Rows, reduce_rows, rows_per_block
from ..reduction.tiles import Tiles, reduce_tiles
from .calls import left_open
from .checks import is_none, may_have_strides
from .views import View

_TILES, _ROWS, _PANELS, _MOVER, _THIRD_MOVER = range(5)
#: How many kernels `reduce` takes. An op's own follow them.
REDUCTION_KERNELS = 5
_slabs_per_tile, _panel_fold = inline(plan.slabs_per_tile), inline(plan.panel_fold)
_rows_per_block = inline(rows_per_block)
_BEYOND_CACHE = plan.BEYOND_CACHE


def reduction_kernels(
    formula: Formula, dtype: Any, third_dtype: Any, axis: Any, a: Any, b: Any, c: Any
) -> tuple[Compiled | None, ...]:
    """The kernels that `reduce` takes first, without those that these Numba types rule out."""
    same, ndim = Operand(dtype), getattr(a, "ndim", 0)
    shared = {"out": same, "streaming": ..., "a": same, "b": same, "c": Operand(third_dtype)}
    is_last = ndim < 2 or (isinstance(axis, types.Literal) and axis.literal_value in (-1, ndim - 1))
    has_strides, has_third = may_have_strides(a, b), not is_none(c)
    panels = None
    if has_strides or has_third or not is_last:
        panels = reduce_panels.prepare(**shared, formula=formula, partials=dtype, panels=left_open(Panels))[0]
    return (
        reduce_tiles.prepare(**shared, formula=formula, tiles=left_open(Tiles))[0],
        reduce_rows.prepare(**shared, formula=formula, rows=left_open(Rows))[0],
        panels,
        mover_for(dtype.itemsize) if has_strides else None,
        mover_for(third_dtype.itemsize) if has_third else None,
    )


@inline
def reduce(
    kernels: tuple[int, ...], formula: Formula, extents: tuple[int, int, int], out: Pointer, streaming: bool,
    a: View, b: View, c: View,
) -> None:  # fmt: skip
    """`reduction_job` for a contiguous or null result. On one thread, no row is cut into sections."""
    outer, n, inner = extents
    if not a.size:
        return
    inputs = a.operand(kernels[_MOVER]), b.operand(kernels[_MOVER]), c.operand(kernels[_THIRD_MOVER])
    shared, slabs = (contiguous(out), streaming, inputs, formula), _slabs_per_tile(n, inner)
    if slabs:
        call_kernel(kernels[_TILES], 0, (outer + slabs - 1) // slabs, (shared, Tiles(outer, n, inner, slabs)))
    elif inner == 1 and (n <= WINDOW or (a.is_direct(n) and b.is_direct(n) and c.is_direct(n))):
        block = _rows_per_block(n)
        ahead = block * n if a.size * a.itemsize >= _BEYOND_CACHE else 0
        call_kernel(kernels[_ROWS], 0, outer, (shared, Rows(n, block, n, ahead)))
    else:
        panels, no_partials = Panels(n, inner, _panel_fold(n, inner), n, REDUCE | FINISH), 0
        tasks = outer * ((inner + PANEL_WIDTH - 1) // PANEL_WIDTH)
        call_kernel(kernels[_PANELS], 0, tasks, (no_partials, shared, panels))
