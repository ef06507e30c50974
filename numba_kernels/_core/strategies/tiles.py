"""The strategy for short rows: lanes run straight through a tile of whole slabs, across the ends of rows.

A slab is the n * inner elements of one outer. A pass puts its terms in a buffer, which is collapsed to a
value for each row. Row values are spread out again to one for each element. So arithmetic wastes no lane.
"""

from __future__ import annotations

from ..._compiler.control import choose, each, lesser
from ..._compiler.frames import call_kernel
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s
from ..._simd.loops import each_aligned_vector, each_vector
from ..._simd.memory import store_whole
from ..._simd.pointer import Pointer
from .nodes import ELEMENT, MASK, Input, Node
from .ports import Group, Operands, Ports, RowValues, buffer_for, from_array, from_buffer
from .slabs import MOST_LANES, Passage
from .stage import Stage, bytes_of

#: The longest row whose elements are neighbours, and the longest other one. Terms are added plainly.
LONGEST_ROW, LONGEST_COLUMN = 64, 32


def _passage(node: Node) -> Passage:
    """For a row value that is spread. Only its size matters."""
    return Passage(f"int{8 * bytes_of(node.dtype)}")


def passages(stage: Stage) -> list[Passage]:
    collapsing = [Passage(own.dtype, own.reducer) for own in stage.reductions]
    return list(dict.fromkeys([*collapsing, *map(_passage, stage.spread)]))


@kernel
@traced
def reduce_tiles(
    start: int,
    stop: int,
    operands: Operands,
    outer: int,
    inner: int,
    slabs: int,
    helpers: Int64s,
    stage: Stage,
) -> None:
    """A task is a tile of `slabs`, a multiple of 16 where inner is 1. `helpers` has the `passages`."""
    ports, n = Ports(stage, operands, stage.tile, stage.tile_rows), operands.n
    values = RowValues(ports, stage.tile_rows)
    held: list[Node] = [*(own.terms for own in stage.reductions), *stage.kept]
    terms = {node: buffer_for(node, stage.tile) for node in dict.fromkeys(held)}
    spread = {node: buffer_for(node, stage.tile) for node in stage.spread}

    fetching = stage.fetching(stage.depth)

    def lie_ready(nodes: list[Node], following: int) -> int:
        """Whether these terms are inputs that can be collapsed where they are."""
        if not all(
            isinstance(own, Input) and own.level == ELEMENT and own.stored == own.dtype != MASK
            for own in nodes
        ):
            return False
        are_ready: int = following >= MOST_LANES
        for node in nodes:
            are_ready &= ports.inputs[node].array.mover == 0
        return are_ready

    def convey(passage: Passage, goal: Pointer, source: Pointer, count: int) -> None:
        call_kernel(helpers[passages(stage).index(passage)], 0, count, (goal, source, n, inner))

    with ports.running():
        for first in each(start * slabs, lesser(stop * slabs, outer), slabs):
            count = lesser(slabs, outer - first)
            group, size = Group(first * inner, count, inner, first * n * inner, inner), count * n * inner
            spans = ports.read(stage.nodes, group.corner, size)
            sources = {node: from_array(node, span) for node, span in spans.items()}
            values.begin(group, spans)
            for at in range(stage.depth + 1):
                values.derive(group, at)
                for node in stage.spread:
                    if node.depth == at:
                        convey(_passage(node), spread[node], values.buffers[node], count)
                        sources[node] = from_buffer(node, spread[node])
                if at == stage.depth:
                    break
                fresh = [node for node in stage.kept if stage.first_pass(node) == at]
                filled = list(dict.fromkeys([*stage.roots[at], *fresh]))
                is_in_place = at != fetching and lie_ready(filled, (outer - first - count) * n * inner)
                for lanes in each_vector(choose(is_in_place, 0, size), stage.widths):
                    if at == fetching:
                        ports.fetch_ahead(spans, lanes, size)
                    for node, value in zip(filled, ports.compute(filled, lanes, sources), strict=True):
                        store_whole(terms[node], lanes, value)
                sources |= {node: from_buffer(node, terms[node]) for node in fresh}
                for own in stage.passes[at]:
                    source = terms[own.terms]
                    if is_in_place is not False:
                        source = choose(is_in_place, spans[own.terms], source)
                    convey(Passage(own.dtype, own.reducer), values.buffers[own], source, count)
            if not ports.stored:
                continue
            # A store into a line that has just been streamed would fetch it back.
            with values.storing(group, group.corner, size, bool(stage.amendments)) as (goals, streams):
                for lanes in each_aligned_vector(goals[0], size, stage.widths, streams):
                    ports.store(goals, lanes, ports.compute(stage.roots[-1], lanes, sources), streams)
