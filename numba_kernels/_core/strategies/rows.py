"""The strategy for rows of several vectors: lanes lie along each row.

Its two kernels make the same passes, and so give the same bits. `reduce_direct_rows` is for operands that
need no window and results that do not stream, and has nothing left to choose when it comes to a row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ..._compiler.control import Variable, as_long_as, branch, choose, each, greater, lesser, when
from ..._compiler.frames import PointerType
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._simd.lanes import Lanes
from ..._simd.loops import each_aligned_vector, each_below, reduce_span, widths_for
from ..._simd.memory import load, store_whole
from ..._simd.pointer import LINE_BYTES, Pointer, on_stack, prefetch, skip_bytes
from ..._simd.vector import Vector, count_lanes
from ..windows import EvenRows, Window
from .elementwise import ALIGNED_FROM
from .nodes import ROW, Node, element_type
from .opened import OpenStage, Operands, Source, buffer_for, from_array, from_buffer, from_scalar
from .row_values import Group, RowValues
from .stage import Stage

#: The most rows in a block. They go through each pass together, so that their latencies overlap and one
#: vector division or logarithm serves many.
BLOCK_ROWS = 32
# Costly values are kept for rows up to this long. For longer ones they are computed again.
_LONGEST_KEPT = 4096
# Shorter rows meet so often that a block is better streamed as a whole, from a buffer.
_LONGEST_BUFFERED = 256


@kernel
@traced
def reduce_direct_rows(start: int, stop: int, operands: Operands, block: int, stage: Stage) -> None:
    """A task is a row, which fills a register. The later passes over a `block` of them find it in cache."""
    passes = _RowPasses(stage, operands)
    n = operands.n
    views = [*passes.read_views.values(), *(view for _, view in passes.opened.element_results)]
    if stage.is_light:  # its row values then stay in registers
        block = 1
    row = Variable(start)
    with passes.opened.running():
        for _ in as_long_as(lambda: row.value < stop):
            first_even = row.value
            located = [view.array.rows_from(first_even, n) for view in views]
            count = stop - first_even
            for _, even_count in located:
                count = lesser(count, even_count)
            for done in each(0, count, block):
                group = _block(first_even + done, 1 if stage.is_light else lesser(block, count - done), n)
                rows = [even.from_row(done) for even, _ in located]
                passes.reduce(group, rows[: len(passes.read_views)])
                passes.store_directly(group, rows[len(passes.read_views) :])
            row.value = first_even + count


@kernel
@traced
def reduce_rows(start: int, stop: int, operands: Operands, block: int, widest: int, stage: Stage) -> None:
    """`reduce_direct_rows`, for any operands.

    A block fits a window, or is one row whose inputs are direct. Its results go `widest` columns at a time.
    """
    passes = _RowPasses(stage, operands)
    n = operands.n
    if passes.fetching is None:  # the processor reads ahead by itself only while the passes alternate quickly
        block = choose(n > _LONGEST_BUFFERED, 1, block)
    with passes.opened.running():
        for first in each(start, stop, block):
            group = _block(first, lesser(block, stop - first), n)
            passes.reduce(group, [_read_block(view, group, n) for view in passes.read_views.values()])
            passes.store_through_windows(group, greater(widest, 1))


def _block(first_row: int, rows: int, n: int) -> Group:
    return Group(first_row=first_row, slabs=rows, columns=1, corner=first_row * n, inner=1)


def _read_block(view: Window, group: Group, n: int) -> EvenRows:
    """Rows that lie evenly, as those of a slice or a broadcast do, are read where they are."""
    array = view.array

    def through_window() -> EvenRows:
        return EvenRows.packed(view.read(group.corner, group.slabs * n), n)

    def in_place_if_even() -> EvenRows:
        rows, count = array.rows_from(group.first_row, n)
        return branch(count >= group.slabs, lambda: rows, through_window)

    return branch((array.mover != 0) & (array.run == n), in_place_if_even, through_window, None)


def _live_length(mask: Pointer, n: int, granule: int) -> int:
    """Causal and padding masks drop the ends of rows, which then need not be read."""
    width = widths_for(1).narrow
    end = Variable(n)

    def ends_in_dead_vector() -> bool:
        def is_dead() -> bool:
            return count_lanes(load(mask, Lanes.at(end.value - width, width)) != 0) == 0

        return branch(end.value >= width, is_dead, lambda: False)

    for _ in as_long_as(ends_in_dead_vector):
        end.value -= width
    return lesser((end.value + (granule - 1)) & -granule, n)


class _RowPasses:
    """The passes over one block, while a kernel is traced. A pass is known by its depth."""

    def __init__(self, stage: Stage, operands: Operands) -> None:
        self.stage = stage
        self.n = operands.n
        self.opened = OpenStage(stage, operands, stage.window, BLOCK_ROWS)
        self.read_views = {
            node: view for node, view in self.opened.element_inputs.items() if stage.is_in_a_pass(node)
        }
        self.fetching = stage.fetching(stage.depth + 1)
        self._values = RowValues(self.opened, BLOCK_ROWS)
        longest_kept = _LONGEST_KEPT // max(len(stage.kept), 1)
        assert not stage.kept or longest_kept >= stage.window, "a block of several rows must fit"
        self._kept = {node: buffer_for(node, longest_kept) for node in stage.kept}
        self._keeps = self.n <= longest_kept if self._kept else False
        self._live_lengths = on_stack(PointerType("int64"), BLOCK_ROWS)
        self._inputs: dict[Node, EvenRows] = {}

    def reduce(self, group: Group, inputs: Sequence[EvenRows]) -> None:
        """Every pass but the last, for the rows of the `read_views`."""
        self._inputs = dict(zip(self.read_views, inputs, strict=True))
        self._values.begin(group)
        self._values.derive(group, 0)
        self._find_live_lengths(group)
        for depth in range(self.stage.depth):
            self._with_and_without_kept(depth, partial(self._reduce_pass, depth, group))
            self._values.derive(group, depth + 1)

    def store_directly(self, group: Group, results: Sequence[EvenRows]) -> None:
        def store_rows(uses_kept: bool) -> None:
            for member in each_below(group.slabs):
                goals = [rows.row(member) for rows in results]
                self.opened.store_row(goals, self.n, self._last_pass(group, member, 0, uses_kept))

        if not results:
            return
        self._with_and_without_kept(self.stage.depth, store_rows)
        for result, rows in zip(self.stage.element_results, results, strict=True):
            for chosen, value in self._values.amendments(group, result):
                rows.row(chosen.member)[chosen.place] = value

    def store_through_windows(self, group: Group, widest: int) -> None:
        stage, n = self.stage, self.n

        def store_rows(uses_kept: bool) -> None:
            is_short = n <= min(_LONGEST_BUFFERED, stage.window)
            for column in each(0, n, widest):
                width = lesser(widest, n - column)
                count = (group.slabs - 1) * n + width
                with self._values.storing(group, group.corner + column, count, is_short) as (firsts, streams):
                    for member in each(0, group.slabs):
                        goals = [first + member * n for first in firsts]
                        with when(streams):  # the line where two rows meet cannot bypass the cache
                            prefetch(skip_bytes(goals[0] + group.slabs * n + n, -LINE_BYTES // 2))
                        aligns = streams | (width >= ALIGNED_FROM)
                        values_at = self._last_pass(group, member, column, uses_kept)
                        for lanes in each_aligned_vector(goals[0], width, stage.widths, aligns):
                            self.opened.store(goals, lanes, values_at(lanes), streams)

        if stage.element_results:
            self._with_and_without_kept(stage.depth, store_rows)

    def _find_live_lengths(self, group: Group) -> None:
        mask = self.stage.live
        if not isinstance(mask, Node):
            return
        for member in each_below(group.slabs):
            if mask.level == ROW:
                length = choose(self._values.buffers[mask][member] != 0, self.n, 0)
            else:
                length = _live_length(self._inputs[mask].row(member), self.n, self.stage.widths.wide)
            self._live_lengths[member] = length

    def _live(self, member: int) -> int:
        return self.n if self.stage.live is None else self._live_lengths[member]

    def _is_kept_before(self, node: Node, depth: int) -> bool:
        return node in self._kept and self.stage.first_pass(node) < depth

    def _with_and_without_kept(self, depth: int, emit: Callable[[bool], None]) -> None:
        """A loop that reads kept values is emitted twice, as a long row has none."""
        reads_kept = any(self._is_kept_before(node, depth) for node in self.stage.in_pass(depth))
        branch(reads_kept and self._keeps, partial(emit, True), partial(emit, False), None)

    def _spans(self, member: int, column: int) -> dict[Node, Pointer]:
        return {node: rows.row(member) + column for node, rows in self._inputs.items()}

    def _sources(self, depth: int, member: int, column: int, uses_kept: bool) -> dict[Node, Source]:
        sources = {node: from_array(node, span) for node, span in self._spans(member, column).items()}
        for node in self.stage.in_pass(depth):
            if node.level == ROW:
                sources[node] = from_scalar(node, self._values.buffers[node][member])
            elif uses_kept and self._is_kept_before(node, depth):
                sources[node] = from_buffer(node, self._kept[node] + (member * self.n + column))
        return sources

    def _fetch(self, depth: int, group: Group, member: int, column: int, lanes: Lanes) -> None:
        if depth == self.fetching:
            next_block = group.slabs * self.n
            self.opened.fetch_ahead(self._spans(member, column), lanes, next_block if depth else None)

    def _reduce_pass(self, depth: int, group: Group, uses_kept: bool) -> None:
        stage = self.stage
        reductions = stage.passes[depth]
        to_keep = [node for node in self._kept if stage.first_pass(node) == depth]
        for member in each_below(group.slabs):
            sources = self._sources(depth, member, 0, uses_kept)

            def terms_at(lanes: Lanes) -> list[Vector]:
                self._fetch(depth, group, member, 0, lanes)
                values = self.opened.compute([*stage.roots[depth], *to_keep], lanes, sources)
                for node, value in zip(to_keep, values[len(reductions) :], strict=True):
                    with when(self._keeps):
                        store_whole(self._kept[node] + member * self.n, lanes, value)
                return values[: len(reductions)]

            kinds = [(reduction.reducer, element_type(reduction.dtype)) for reduction in reductions]
            totals = reduce_span(self._live(member), stage.widths, kinds, terms_at)
            for reduction, total in zip(reductions, totals, strict=True):
                self._values.buffers[reduction][member] = total

    def _last_pass(
        self, group: Group, member: int, column: int, uses_kept: bool
    ) -> Callable[[Lanes], Sequence[Vector]]:
        """The function from some lanes of one row, counted from `column`, to their results."""
        stage = self.stage
        sources = self._sources(stage.depth, member, column, uses_kept)
        live = self._live(member) - column

        def backgrounds(lanes: Lanes) -> tuple[Vector, ...]:
            pairs = zip(stage.roots[-1], stage.element_results, strict=True)
            return tuple(from_scalar(node, result.background)(lanes) for node, result in pairs)

        def values_at(lanes: Lanes) -> tuple[Vector, ...]:
            self._fetch(stage.depth, group, member, column, lanes)
            return branch(
                stage.live is None or lanes.start < live,
                lambda: tuple(self.opened.compute(stage.roots[-1], lanes, sources)),
                partial(backgrounds, lanes),
                None,
            )

        return values_at
