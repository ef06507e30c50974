"""The strategy for short rows: lanes run straight through a tile of whole slabs, across the ends of rows.

A slab is the n * inner elements of one outer. A pass puts its terms in a buffer, which is collapsed to a
value for each row. Row values are spread out again to one for each element. So arithmetic wastes no lane.
"""

from __future__ import annotations

from ..._compiler import target
from ..._compiler.control import Variable, branch, choose, each, lesser
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._simd.lanes import Lanes
from ..._simd.loops import Reducer, each_aligned_vector, each_vector, each_whole
from ..._simd.memory import load, load_whole, store_result, store_whole
from ..._simd.pointer import Pointer, working_type
from ..._simd.vector import Vector, select, shuffle
from .nodes import Node
from .ports import Group, Operands, Ports, RowValues, buffer_for, from_array, from_buffer
from .stage import Stage

#: The most rows in a tile.
MOST_ROWS = 256
#: The longest row whose elements are neighbours, and the longest other one. Terms are added plainly.
LONGEST_ROW, LONGEST_COLUMN = 64, 32
_PIECE_BYTES = 16


def _register(like: Pointer) -> int:
    return min(target.current().register_bytes // like.kind.itemsize, 16)


def _joined(pieces: list[Vector]) -> Vector:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [a.holding(shuffle(a.builder, a.code, range(2 * a.kind.width), b.code)) for a, b in pairs]
    return pieces[0]


def _collapse_rows(goal: Pointer, terms: Pointer, reducer: Reducer, count: int, n: int) -> None:
    """A register holds a 16-byte piece of several rows, within which shuffles are cheap."""
    width = _register(terms)
    side = min(_PIECE_BYTES // terms.kind.itemsize, width)
    identity, whole = reducer.start(working_type(terms.kind), width), (n - 1) // side * side
    is_present = Lanes.at(0, width).numbers() & side - 1 < n - whole
    for lanes in each_whole(count, width):

        def pieces(register: int, column: int) -> Vector:
            rows = range(register, width, side)
            return _joined(
                [load_whole(terms + (lanes.start + row) * n, Lanes.at(column, side)) for row in rows]
            )

        results = [
            Variable(reducer.combine(select(is_present, pieces(register, whole), identity), identity))
            for register in range(side)
        ]
        for column in each(0, whole, side):
            for register, result in enumerate(results):
                result.value = reducer.combine(pieces(register, column), result.value)
        registers = [result.value for result in results]
        while len(registers) > 1:
            evens = [
                at // side * side + at % (side // 2) * 2 + at % side // (side // 2) * width
                for at in range(width)
            ]
            registers = [
                reducer.combine(
                    *(
                        a.holding(shuffle(a.builder, a.code, [at + odd for at in evens], b.code))
                        for odd in (0, 1)
                    )
                )
                for a, b in zip(registers[::2], registers[1::2], strict=True)
            ]
        store_whole(goal, lanes, registers[0])


def _collapse_columns(
    goal: Pointer, terms: Pointer, reducer: Reducer, slabs: int, n: int, inner: int
) -> None:
    """In ascending order, so that each vector overwrites the excess of the one before."""
    for slab in each(0, slabs):
        for lanes in each_whole(inner, _register(terms)):
            even, odd = (
                Variable(reducer.start(working_type(terms.kind), lanes.kind.width)) for _ in range(2)
            )
            for place in each(slab * n, (slab + 1) * n):
                even.value, odd.value = (
                    odd.value,
                    reducer.combine(load_whole(terms + place * inner, lanes), even.value),
                )
            store_whole(goal + slab * inner, lanes, reducer.combine(even.value, odd.value))


def _spread_rows(goal: Pointer, values: Pointer, count: int, n: int) -> None:
    width = _register(goal)

    def by(lanes: int, stores: int) -> None:
        for first in each(0, count, 4):
            for row in range(4):
                for store in range(stores):
                    store_whole(goal + (first + row) * n, Lanes.at(store * lanes, lanes), values[first + row])

    def long_rows() -> None:
        for row in each(0, count):
            for lanes in each_whole(n, 2 * width):
                store_whole(goal + row * n, lanes, values[row])

    branch(
        n <= 4,
        lambda: by(4, 1),
        lambda: branch(
            n <= 8, lambda: by(8, 1), lambda: branch(n <= 16, lambda: by(16, 1), long_rows, None), None
        ),
        None,
    )


def _spread_columns(goal: Pointer, values: Pointer, slabs: int, n: int, inner: int) -> None:
    for slab in each(0, slabs):
        for place in each(slab * n, (slab + 1) * n):
            for lanes in each_whole(inner, _register(goal)):
                store_whole(goal + place * inner, lanes, load_whole(values + slab * inner, lanes))


@kernel
@traced
def reduce_tiles(
    start: int, stop: int, operands: Operands, outer: int, inner: int, slabs: int, stage: Stage
) -> None:
    """A task is a tile of `slabs`, which is a multiple of 16 where inner is 1."""
    ports, n = Ports(stage, operands, stage.tile, MOST_ROWS), operands.n
    values, streams = RowValues(ports, MOST_ROWS), ports.streams()
    held: list[Node] = [*(own.terms for own in stage.reductions), *stage.kept]
    terms = {node: buffer_for(node, stage.tile) for node in dict.fromkeys(held)}
    spread = {node: buffer_for(node, stage.tile) for node in stage.spread}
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
                        goal, rows = spread[node], values.buffers[node]
                        branch(
                            inner == 1,
                            lambda: _spread_rows(goal, rows, count, n),
                            lambda: _spread_columns(goal, rows, count, n, inner),
                        )
                        sources[node] = from_buffer(node, goal)
                if at == stage.depth:
                    break
                fresh = [node for node in stage.kept if stage.first_pass(node) == at]
                filled = list(dict.fromkeys([*stage.roots[at], *fresh]))
                for lanes in each_vector(size, stage.widths):
                    if at == 0:
                        ports.fetch_ahead(spans, lanes)
                    for node, value in zip(filled, ports.compute(filled, lanes, sources), strict=True):
                        store_whole(terms[node], lanes, value)
                sources |= {node: from_buffer(node, terms[node]) for node in fresh}
                for own in stage.passes[at]:
                    sides = values.buffers[own], terms[own.terms], own.reducer, count, n
                    branch(
                        inner == 1, lambda: _collapse_rows(*sides), lambda: _collapse_columns(*sides, inner)
                    )
            if not ports.stored:
                continue
            # A store into a line that has just been streamed would fetch it back.
            is_staged = streams if stage.amendments else False
            places = [view.place(group.corner, size) for _, view in ports.stored]
            goals = [
                choose(is_staged, view.buffer, own)
                for (_, view), own in zip(ports.stored, places, strict=True)
            ]
            direct = streams & (is_staged == 0)
            for lanes in each_aligned_vector(goals[0], size, stage.widths, direct):
                ports.store(goals, lanes, ports.compute(stage.roots[-1], lanes, sources), direct)
            for (result, view), goal, place in zip(ports.stored, goals, places, strict=True):
                values.amend(group, result, lambda position: goal + (position - group.corner))
                for lanes in (
                    each_aligned_vector(place, choose(is_staged, size, 0), stage.widths, True)
                    if stage.amendments
                    else ()
                ):
                    store_result(place, lanes, load(goal, lanes), True)
                view.write(group.corner, size)
