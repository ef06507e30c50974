"""Which strategy runs a stage, and how it is cut into tasks.

The strategy fixes the order of every sum, so it depends on the inputs' shapes and strides alone.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.calls import Call
from ..._runtime.faults import TOO_LARGE, require
from ..._runtime.signatures import Integers, Slot
from ..._simd.pointer import words_at
from ..strategies.elementwise import CHUNK, apply_elementwise, apply_to_short_runs
from ..strategies.nodes import ELEMENT
from ..strategies.opened import Operands
from ..strategies.panels import WHOLE_ROWS, Panels, merge_sections, reduce_panels
from ..strategies.rows import BLOCK_ROWS, reduce_direct_rows, reduce_rows
from ..strategies.stage import PANEL
from ..strategies.tiles import LONGEST_COLUMN, LONGEST_ROW, reduce_tiles
from .patching import STORED, patching_for

# With fewer rows or panels than this, threads need the rows themselves cut into sections.
_ENOUGH_TASKS = 16
# The elements in a panel of such a section, which stay in the second-level cache between its passes.
_SECTION = 1 << 17
# A section has at least this many elements for each partial result that it leaves in scratch.
_ELEMENTS_A_PART = 40
# A larger row or panel would leave the cache between passes.
_MOST_CACHED = 1 << 20
# A tile of a multiple of so many slabs ends on a cache line.
_LINED_SLABS = 16
# A row, or a partial result, costs as much as so many bytes. Counts are capped so that work cannot overflow.
_ROW_WORK, _MOST_COUNTED = 32, 1 << 40
_MOST_PARTS = 1 << 58


class Strategies(NamedTuple):
    """A stage's kernels and sizes. One without reductions has only the first two kernels."""

    elementwise: Slot
    short_runs: Slot
    direct_rows: Slot
    rows: Slot
    tiles: Slot
    panels: Slot
    merge: Slot
    #: For each of the tiles' regroupings, two slots: for rows, and for columns.
    regroupers: Integers
    reductions: int
    part_bytes: int
    #: The rounds that reduce sections; 0 if rows must stay whole.
    rounds: int
    #: For each element.
    work: int
    window: int
    #: The elements in one.
    register: int
    #: The shortest run that is better stepped by its pitch than copied through a window.
    shortest_stepped: int
    tile: int
    tile_rows: int
    panel: int


class Extent(NamedTuple):
    outer: int
    n: int
    inner: int


class Planned(NamedTuple):
    """A stage whose operands are ready."""

    operands: Operands
    #: That of each operand, or `STORED`.
    levels: Integers
    extent: Extent
    #: Whether this call or a repeat of it streams. Both take one kernel, so that the repeat compiles nothing.
    may_stream: bool

    @inline
    def are_direct(self, level: int) -> bool:
        """Whether the rows of all operands of this level need no window."""
        for number in range(self.levels.length):
            if self.levels.values[number] == level and not self.operands.arrays[number].is_direct(
                self.extent.n
            ):
                return False
        return True

    @inline
    def stores_elements(self) -> bool:
        for number in range(self.levels.length):
            if self.levels.values[number] == STORED:
                return True
        return False


@inline
def run_strategy(call: Call, strategies: Strategies, planned: Planned) -> None:
    outer, n, inner = planned.extent
    size = outer * n * inner
    work = min(size, _MOST_COUNTED) * strategies.work
    if not strategies.reductions:
        _run_elementwise(call, strategies, planned, size, work)
        return
    work += min(outer * inner, _MOST_COUNTED) * _ROW_WORK
    if not size:
        operands = planned.operands
        reduce_rows(call, strategies.rows, outer * inner, work, operands=operands, block=BLOCK_ROWS, widest=1)
        return
    slabs = _slabs_in_a_tile(strategies, n, inner)
    if slabs:
        _run_tiles(call, strategies, planned, slabs, work)
        return
    section = _section_length(strategies, planned.extent)
    if inner == 1 and section == n and (n <= strategies.window or planned.are_direct(ELEMENT)):
        _run_rows(call, strategies, planned, work)
    else:
        _run_panels(call, strategies, planned, section, work)


@inline
def _run_elementwise(call: Call, strategies: Strategies, planned: Planned, size: int, work: int) -> None:
    if not size:
        return
    operands = planned.operands
    patching, is_short = patching_for(
        operands, planned.levels, size, strategies.window, strategies.shortest_stepped, planned.may_stream
    )
    if is_short:
        rows = size // patching.run
        apply_to_short_runs(call, strategies.short_runs, rows, work, operands=operands, patching=patching)
    else:
        chunks = (size + CHUNK - 1) // CHUNK
        apply_elementwise(call, strategies.elementwise, chunks, work, operands=operands, patching=patching)


@inline
def _run_rows(call: Call, strategies: Strategies, planned: Planned, work: int) -> None:
    rows, n, _ = planned.extent
    operands = planned.operands
    block = max(1, min(BLOCK_ROWS, strategies.window // n))
    has_direct_results = planned.are_direct(STORED)
    is_direct = has_direct_results and planned.are_direct(ELEMENT)
    if is_direct and n >= strategies.register and not planned.may_stream:
        reduce_direct_rows(call, strategies.direct_rows, rows, work, operands=operands, block=block)
    else:
        widest = n if n <= strategies.window or has_direct_results else strategies.window
        reduce_rows(call, strategies.rows, rows, work, operands=operands, block=block, widest=widest)


@inline
def _slabs_in_a_tile(strategies: Strategies, n: int, inner: int) -> int:
    """0 if the rows are too long for tiles."""
    if n > (LONGEST_ROW if inner == 1 else LONGEST_COLUMN):
        return 0
    slabs = min(strategies.tile // (n * inner), strategies.tile_rows // inner)
    return slabs if slabs < _LINED_SLABS and inner > 1 else slabs - slabs % _LINED_SLABS


@inline
def _run_tiles(call: Call, strategies: Strategies, planned: Planned, slabs: int, work: int) -> None:
    outer, _, inner = planned.extent
    addresses = call.take(strategies.regroupers.length)
    for number in range(strategies.regroupers.length):
        slot = words_at(strategies.regroupers.values[2 * number + (inner > 1)])
        addresses[number] = call.address(slot)
    reduce_tiles(
        call,
        strategies.tiles,
        (outer + slabs - 1) // slabs,
        work,
        operands=planned.operands,
        outer=outer,
        inner=inner,
        slabs=slabs,
        regroupers=addresses,
    )


@inline
def _section_length(strategies: Strategies, extent: Extent) -> int:
    """`n` if rows stay whole."""
    outer, n, inner = extent
    columns = min(inner, PANEL)
    has_few_tasks = outer * ((inner + PANEL - 1) // PANEL) < _ENOUGH_TASKS
    if not strategies.rounds or n * columns <= (_SECTION if has_few_tasks else _MOST_CACHED):
        return n
    return min(n, max(_SECTION // columns, _ELEMENTS_A_PART * strategies.reductions))


@inline
def _fold(n: int, inner: int, width: int) -> int:
    """Enough to fill vectors, yet few enough to combine cheaply."""
    that_fit = min(width, PANEL // 4) // inner
    that_pay = max(n // 8, min(n, 32 // inner))
    fold = 1
    while 2 * fold <= min(that_fit, that_pay):
        fold *= 2
    return fold


@inline
def _run_panels(call: Call, strategies: Strategies, planned: Planned, section: int, work: int) -> None:
    outer, n, inner = planned.extent
    operands = planned.operands
    tasks = outer * ((inner + strategies.panel - 1) // strategies.panel)
    sections = (n + section - 1) // section
    parts = outer * (sections + 1) * inner if sections > 1 else 0
    require(parts < _MOST_PARTS // strategies.reductions, TOO_LARGE)
    partials = call.take((parts * strategies.reductions * strategies.part_bytes + 7) // 8)
    panels = Panels(inner, _fold(section, inner, strategies.panel), section, sections, partials)
    last_round = strategies.rounds if sections > 1 else WHOLE_ROWS
    for this_round in range(min(last_round, 0), last_round + 1):
        # Where only rows have results, the last round finds them from one section.
        is_brief = this_round == last_round and sections > 1 and not planned.stores_elements()
        visited = 1 if is_brief else sections
        reduce_panels(
            call,
            strategies.panels,
            tasks * visited,
            0 if is_brief else work,
            operands=operands,
            panels=panels,
            this_round=this_round,
            sections=visited,
        )
        if this_round != last_round:
            merge_sections(
                call,
                strategies.merge,
                tasks,
                _ROW_WORK * parts,
                operands=operands,
                panels=panels,
                this_round=this_round,
            )
