"""The strategy for short rows: lanes run straight through a tile of whole slabs, across the ends of rows.

A slab is the n * inner elements of one outer. A pass puts its terms in a buffer, which is collapsed to a
value for each row. Row values are spread out again to one for each element. So arithmetic wastes no lane.
"""

from __future__ import annotations

from ..._compiler.control import each, lesser
from ..._compiler.frames import call_kernel
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s
from ..._simd.loops import each_aligned_vector, each_vector
from ..._simd.memory import store_whole
from ..._simd.pointer import Pointer
from .nodes import Node, Reduction
from .opened import OpenStage, Operands, buffer_for, from_array, from_buffer
from .row_values import Group, RowValues
from .slabs import Regrouping
from .stage import Stage, bytes_of

#: The longest row whose elements are neighbours, and the longest other one. Terms are added plainly.
LONGEST_ROW, LONGEST_COLUMN = 64, 32


def _collapsing(reduction: Reduction) -> Regrouping:
    return Regrouping(reduction.dtype, reduction.reducer)


def _spreading(node: Node) -> Regrouping:
    """Only the size of a value matters."""
    return Regrouping(f"int{8 * bytes_of(node.dtype)}")


def regroupings(stage: Stage) -> list[Regrouping]:
    return list(dict.fromkeys([*map(_collapsing, stage.reductions), *map(_spreading, stage.spread)]))


@kernel
@traced
def reduce_tiles(
    start: int,
    stop: int,
    operands: Operands,
    outer: int,
    inner: int,
    slabs: int,
    regroupers: Int64s,
    stage: Stage,
) -> None:
    """A task is a tile of `slabs`, a multiple of 16 where inner is 1.

    `regroupers` has the address of a kernel for each of the stage's `regroupings`.
    """
    n = operands.n
    opened = OpenStage(stage, operands, stage.tile, stage.tile_rows)
    values = RowValues(opened, stage.tile_rows)
    held: list[Node] = [*(reduction.terms for reduction in stage.reductions), *stage.kept]
    terms = {node: buffer_for(node, stage.tile) for node in dict.fromkeys(held)}
    spread = {node: buffer_for(node, stage.tile) for node in stage.spread}

    def regroup(regrouping: Regrouping, goal: Pointer, source: Pointer, group: Group) -> None:
        address = regroupers[regroupings(stage).index(regrouping)]
        call_kernel(address, 0, group.slabs, (goal, source, n, inner))

    with opened.running():
        for first in each(start * slabs, lesser(stop * slabs, outer), slabs):
            group = Group(first * inner, lesser(slabs, outer - first), inner, first * n * inner, inner)
            size = group.size() * n
            spans = opened.read(stage.nodes, group.corner, size)
            sources = {node: from_array(node, span) for node, span in spans.items()}

            def derive_and_spread(depth: int) -> None:
                values.derive(group, depth)
                for node in stage.spread:
                    if node.depth == depth:
                        regroup(_spreading(node), spread[node], values.buffers[node], group)
                        sources[node] = from_buffer(node, spread[node])

            def reduce(depth: int) -> None:
                to_keep = [node for node in stage.kept if stage.first_pass(node) == depth]
                filled = list(dict.fromkeys([*stage.roots[depth], *to_keep]))
                for lanes in each_vector(size, stage.widths):
                    if depth == stage.fetching(stage.depth):
                        opened.fetch_ahead(spans, lanes, size)
                    for node, value in zip(filled, opened.compute(filled, lanes, sources), strict=True):
                        store_whole(terms[node], lanes, value)
                sources.update({node: from_buffer(node, terms[node]) for node in to_keep})
                for reduction in stage.passes[depth]:
                    regroup(_collapsing(reduction), values.buffers[reduction], terms[reduction.terms], group)

            values.begin(group, spans)
            for depth in range(stage.depth):
                derive_and_spread(depth)
                reduce(depth)
            derive_and_spread(stage.depth)
            if stage.element_results:
                # An amendment in a line that has just been streamed would fetch it back.
                with values.storing(group, group.corner, size, bool(stage.amendments)) as (goals, streams):
                    for lanes in each_aligned_vector(goals[0], size, stage.widths, streams):
                        opened.store_results(goals, lanes, sources, streams)
