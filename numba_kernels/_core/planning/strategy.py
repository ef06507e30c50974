"""Which strategy runs a stage, and how it is cut into tasks.

The choice fixes the order of every sum, so it depends on the inputs' shapes and strides alone.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.calls import Call
from ..._runtime.faults import TOO_LARGE, require
from ..._runtime.signatures import Integers, Slot
from ..._simd.pointer import words_at
from ..strategies.elementwise import CHUNK, apply_elementwise
from ..strategies.nodes import ELEMENT
from ..strategies.panels import WHOLE_ROWS, Panels, merge_sections, reduce_panels
from ..strategies.ports import Operands
from ..strategies.rows import BLOCK_ROWS, reduce_rows
from ..strategies.stage import PANEL
from ..strategies.tiles import LONGEST_COLUMN, LONGEST_ROW, reduce_tiles
from ..windows import ENDLESS

#: Stands for the level of an element result.
STORED = 4
# From this length, element-wise windows end where runs do, and then need no buffer.
_LONG_RUN = 256
# With fewer rows or panels than this, threads need the rows themselves cut into sections.
_ENOUGH_TASKS = 16
# The elements in a panel of such a section, which stay in the second-level cache between its passes.
_SECTION = 1 << 17
# A section has at least this many elements for each partial result that it leaves in scratch.
_ELEMENTS_A_PART = 40
# A larger row or panel would leave the cache between passes.
_MOST_CACHED = 1 << 20
_BYTES_AHEAD = 2048


class Strategies(NamedTuple):
    """A stage's kernels and sizes. One without reductions has only the first kernel."""

    elementwise: Slot
    rows: Slot
    tiles: Slot
    panels: Slot
    merge: Slot
    #: The tiles' passages: a slot for rows and one for columns each.
    passages: Integers
    reductions: int
    part_bytes: int
    #: The jobs that reduce sections; 0 if rows must stay whole.
    jobs: int
    #: For each element.
    work: int
    window: int
    tile: int
    tile_rows: int
    panel: int


class Extent(NamedTuple):
    outer: int
    n: int
    inner: int


@inline
def _are_direct(operands: Operands, levels: Integers, level: int, count: int) -> bool:
    for number in range(levels.length):
        if levels.values[number] == level and not operands.arrays[number].is_direct(count):
            return False
    return True


@inline
def _has(levels: Integers, level: int) -> bool:
    for number in range(levels.length):
        if levels.values[number] == level:
            return True
    return False


@inline
def _elementwise(
    call: Call, own: Strategies, operands: Operands, levels: Integers, size: int, work: int
) -> None:
    run = size
    # Every run is a whole number of the fastest axes, so the shortest divides the others.
    for number in range(levels.length):
        array = operands.arrays[number]
        if array.mover and levels.values[number] >= ELEMENT and _LONG_RUN <= array.axes[0] < run:
            run = array.axes[0]
    is_direct = _are_direct(operands, levels, STORED, run)
    for number in range(levels.length):
        array = operands.arrays[number]
        if levels.values[number] == ELEMENT and not (array.is_direct(run) or array.is_constant(run)):
            is_direct = False
    tasks, widest = (size + CHUNK - 1) // CHUNK, ENDLESS if is_direct else own.window
    apply_elementwise(
        call, own.elementwise, tasks, work, operands=operands, size=size, run=run, widest=widest
    )


@inline
def _fold(n: int, inner: int, width: int) -> int:
    """Enough to fill vectors, yet few enough to combine cheaply."""
    most, fold = min(min(width, PANEL // 4) // inner, max(n // 8, min(n, 32 // inner))), 1
    while 2 * fold <= most:
        fold *= 2
    return fold


@inline
def _panels(
    call: Call, own: Strategies, operands: Operands, extent: Extent, section: int, stores: bool, work: int
) -> None:
    outer, n, inner = extent
    tasks, sections = outer * ((inner + own.panel - 1) // own.panel), (n + section - 1) // section
    saved = outer * (sections + 1) * inner if sections > 1 else 0
    require(saved < (1 << 58) // own.reductions, TOO_LARGE)
    partials = call.take((saved * own.reductions * own.part_bytes + 7) >> 3)
    panels = Panels(inner, _fold(section, inner, own.panel), section, sections, partials)
    for job in range(own.jobs if sections > 1 else 0):
        reduce_panels(
            call,
            own.panels,
            tasks * sections,
            work,
            operands=operands,
            panels=panels,
            job=job,
            parts=sections,
        )
        merge_sections(call, own.merge, tasks, 32 * saved, operands=operands, panels=panels, job=job)
    job, parts = own.jobs if sections > 1 else WHOLE_ROWS, sections if stores else 1
    work = work if parts == sections else 0
    reduce_panels(
        call, own.panels, tasks * parts, work, operands=operands, panels=panels, job=job, parts=parts
    )


@inline
def run_strategy(call: Call, own: Strategies, given: Operands, levels: Integers, extent: Extent) -> None:
    outer, n, inner = extent
    size, rows = outer * n * inner, outer * inner
    work = min(size, 1 << 40) * own.work + (min(rows, 1 << 40) * 32 if own.reductions else 0)
    operands = Operands(given.arrays, given.numbers, n, given.streaming, _BYTES_AHEAD)
    if not own.reductions:
        if size:
            _elementwise(call, own, operands, levels, size, work)
        return
    if not size:
        reduce_rows(call, own.rows, rows, work, operands=operands, block=BLOCK_ROWS, widest=1)
        return
    slabs = min(own.tile // (n * inner), own.tile_rows // inner)
    if (slabs >= 16 and n <= LONGEST_ROW) if inner == 1 else (slabs > 0 and n <= LONGEST_COLUMN):
        slabs = slabs if slabs < 16 else slabs & -16  # so that tiles end on cache lines
        tasks = (outer + slabs - 1) // slabs
        helpers = call.take(own.passages.length)
        for number in range(own.passages.length):
            helpers[number] = call.address(words_at(own.passages.values[2 * number + (inner > 1)]))
        reduce_tiles(
            call,
            own.tiles,
            tasks,
            work,
            operands=operands,
            outer=outer,
            inner=inner,
            slabs=slabs,
            helpers=helpers,
        )
        return
    columns = min(inner, PANEL)
    is_few = outer * ((inner + PANEL - 1) // PANEL) < _ENOUGH_TASKS
    is_whole = not own.jobs or n * columns <= (_SECTION if is_few else _MOST_CACHED)
    if inner == 1 and is_whole and (n <= own.window or _are_direct(operands, levels, ELEMENT, n)):
        widest = n if n <= own.window or _are_direct(operands, levels, STORED, n) else own.window
        block = max(1, min(BLOCK_ROWS, own.window // n))
        reduce_rows(call, own.rows, outer, work, operands=operands, block=block, widest=widest)
    else:
        section = n if is_whole else min(n, max(_SECTION // columns, _ELEMENTS_A_PART * own.reductions))
        _panels(call, own, operands, extent, section, _has(levels, STORED), work)
