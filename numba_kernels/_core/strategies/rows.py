"""The strategy for rows of several vectors: lanes lie along each row."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..._compiler.control import Variable, as_long_as, branch, choose, each, greater, lesser, when
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._simd.lanes import Lanes
from ..._simd.loops import each_aligned_vector, reduce_span, widths_for
from ..._simd.memory import load, store_whole
from ..._simd.pointer import LINE_BYTES, Pointer, prefetch, skip_bytes
from ..._simd.vector import Vector, count_lanes
from ..windows import Window
from .elementwise import ALIGNED_FROM
from .nodes import ELEMENT, ROW, Input, Node, element_type
from .ports import Group, Operands, Ports, RowValues, Source, buffer_for, from_array, from_buffer, from_scalar
from .stage import Stage

#: The most rows in a block. They go through each pass together, so that their latencies overlap and one
#: vector division or logarithm serves many.
BLOCK_ROWS = 32
# Costly values are kept for rows up to this long. For longer ones they are computed again.
_LONGEST_KEPT = 4096
# Shorter rows meet so often that a block is better streamed as a whole, from a buffer.
_LONGEST_STAGED = 256


class _Block(NamedTuple):
    """Some rows of one array."""

    first: Pointer
    #: In bytes.
    pitch: int

    def row(self, member: int) -> Pointer:
        return skip_bytes(self.first, member * self.pitch)


def _block_of(view: Window, first: int, count: int, n: int) -> _Block:
    """Rows that lie evenly spaced, as those of a slice or a broadcast do, are read where they are."""
    array, packed = view.array, n * view.buffer.kind.itemsize

    def spaced() -> _Block:
        is_even = (array.run == n) & (first % array.axes[2] + count <= array.axes[2])
        return _Block(
            view.read(first * n, choose(is_even, n, count * n)), choose(is_even, array.axes[3], packed)
        )

    return branch(array.mover == 0, lambda: _Block(array.data + first * n, packed), spaced)


def _reach(flags: Pointer, n: int, granule: int) -> int:
    """Causal and padding masks drop the ends of rows, which then need not be read."""
    width, end = widths_for(1).narrow, Variable(n)
    for _ in as_long_as(
        lambda: branch(
            end.value >= width,
            lambda: count_lanes(load(flags, Lanes.at(end.value - width, width)) != 0) == 0,
            lambda: n < 0,
        )
    ):
        end.value -= width
    return lesser(end.value + (granule - 1) & -granule, n)


class _Rows:
    def __init__(self, stage: Stage, operands: Operands) -> None:
        self.stage, self.n, self.ports = stage, operands.n, Ports(stage, operands, stage.window, BLOCK_ROWS)
        self.values = RowValues(self.ports, BLOCK_ROWS)
        self.longest_kept = _LONGEST_KEPT // max(len(stage.kept), 1)
        self.kept = {node: buffer_for(node, self.longest_kept) for node in stage.kept}
        self.keeps = self.n <= self.longest_kept if self.kept else False
        self.reaches = buffer_for(Node("reach", "int64"), BLOCK_ROWS)
        self.blocks: dict[Node, _Block] = {}
        self.fetching = stage.fetching(stage.depth + 1)

    def begin(self, group: Group) -> None:
        stage, n, reach = self.stage, self.n, self.stage.reach
        self.values.begin(group)
        read = {
            node for at in range(stage.depth + 1) for node in stage.in_pass(at) if isinstance(node, Input)
        }
        views = {
            node: view for node, view in self.ports.inputs.items() if node.level == ELEMENT and node in read
        }
        self.blocks = {node: _block_of(view, group.first_row, group.slabs, n) for node, view in views.items()}
        self.values.derive(group, 0)
        if isinstance(reach, Node):
            for member in each(0, group.slabs):
                if reach.level == ROW:
                    self.reaches[member] = choose(self.values.buffers[reach][member] != 0, n, 0)
                else:
                    self.reaches[member] = _reach(self.blocks[reach].row(member), n, stage.widths.wide)

    def live(self, member: int) -> int:
        return self.n if self.stage.reach is None else self.reaches[member]

    def sources(self, at: int, member: int, column: int, is_kept: bool) -> dict[Node, Source]:
        sources = {node: from_array(node, block.row(member) + column) for node, block in self.blocks.items()}
        for node in self.stage.in_pass(at):
            if node.level == ROW:
                sources[node] = from_scalar(node, self.values.buffers[node][member])
            elif is_kept and node in self.kept and self.stage.first_pass(node) < at:
                sources[node] = from_buffer(node, self.kept[node] + (member * self.n + column))
        return sources

    def fetch(self, at: int, group: Group, member: int, column: int, lanes: Lanes) -> None:
        if at == self.fetching:
            rows = {node: block.row(member) + column for node, block in self.blocks.items()}
            self.ports.fetch_ahead(rows, lanes, group.slabs * self.n if at else None)

    def in_both_ways(self, at: int, emit: Callable[[bool], None]) -> None:
        """A loop that reads kept values is emitted with them and without."""
        reads = any(node in self.kept and self.stage.first_pass(node) < at for node in self.stage.in_pass(at))
        branch(reads and self.keeps, partial(emit, True), partial(emit, False), None)

    def reduce(self, at: int, group: Group, is_kept: bool) -> None:
        stage, reductions = self.stage, self.stage.passes[at]
        fresh = [node for node in self.kept if stage.first_pass(node) == at]
        for member in each(0, group.slabs):
            sources = self.sources(at, member, 0, is_kept)

            def terms_at(lanes: Lanes) -> list[Vector]:
                self.fetch(at, group, member, 0, lanes)
                values = self.ports.compute([*stage.roots[at], *fresh], lanes, sources)
                for node, value in zip(fresh, values[len(reductions) :], strict=True):
                    with when(self.keeps):
                        store_whole(self.kept[node] + member * self.n, lanes, value)
                return values[: len(reductions)]

            kinds = [(own.reducer, element_type(own.dtype)) for own in reductions]
            for own, total in zip(
                reductions, reduce_span(self.live(member), stage.widths, kinds, terms_at), strict=True
            ):
                self.values.buffers[own][member] = total

    def store(self, group: Group, widest: int, is_kept: bool) -> None:
        stage, ports, n = self.stage, self.ports, self.n
        backgrounds = [result.background for result, _ in ports.stored]
        for column in each(0, n, widest):
            width, is_short = lesser(widest, n - column), n <= min(_LONGEST_STAGED, stage.window)
            span = group.corner + column, (group.slabs - 1) * n + width
            with self.values.storing(group, *span, is_short) as (firsts, streams):
                for member in each(0, group.slabs):
                    goals = [first + member * n for first in firsts]
                    sources = self.sources(stage.depth, member, column, is_kept)
                    with when(streams):  # the line where two rows meet cannot bypass the cache
                        prefetch(skip_bytes(goals[0] + group.slabs * n + n, -LINE_BYTES // 2))
                    live, aligns = self.live(member) - column, streams | (width >= ALIGNED_FROM)
                    for lanes in each_aligned_vector(goals[0], width, stage.widths, aligns):
                        self.fetch(stage.depth, group, member, column, lanes)
                        branch(
                            stage.reach is None or lanes.start < live,
                            lambda: ports.store(
                                goals, lanes, ports.compute(stage.roots[-1], lanes, sources), streams
                            ),
                            lambda: ports.store(goals, lanes, backgrounds, streams),
                            None,
                        )


@kernel
@traced
def reduce_rows(start: int, stop: int, operands: Operands, block: int, widest: int, stage: Stage) -> None:
    """A task is a row. The later passes over a `block` of them find it still in cache.

    A block fits a window, or is one row whose inputs are direct. Its results go `widest` columns at a time.
    """
    rows = _Rows(stage, operands)
    if rows.fetching is None:  # the processor reads ahead by itself only while the passes alternate quickly
        block = choose(operands.n > _LONGEST_STAGED, 1, block)
    with rows.ports.running():
        for first in each(start, stop, block):
            group = Group(first, lesser(block, stop - first), 1, first * operands.n, 1)
            rows.begin(group)
            for at in range(stage.depth):
                rows.in_both_ways(at, partial(rows.reduce, at, group))
                rows.values.derive(group, at + 1)
            if rows.ports.stored:
                rows.in_both_ways(stage.depth, partial(rows.store, group, greater(widest, 1)))
