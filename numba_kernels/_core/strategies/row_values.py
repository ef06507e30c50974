"""The values that each row of a group has: its inputs, its reductions, and what follows from them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..._compiler.control import branch, choose, when
from ..._simd.lanes import Lanes
from ..._simd.loops import each_aligned_vector, each_below, each_register, is_single
from ..._simd.memory import load, store, store_result, store_whole
from ..._simd.pointer import Pointer
from .nodes import ROW, TABLE, Node, in_creation_order
from .opened import OpenStage, Source, buffer_for, from_array, from_buffer
from .stage import Result


class Group(NamedTuple):
    """Consecutive rows, its members, that go through each pass together: some `columns` of some slabs."""

    first_row: int
    slabs: int
    columns: int
    #: The position of the first row's first element.
    corner: int
    inner: int

    def size(self) -> int:
        return self.slabs * self.columns


class _Chosen(NamedTuple):
    """The element that an input names in one row."""

    member: int
    place: int
    #: Whether the row has such a place.
    exists: bool
    position: int


class RowValues:
    """A buffer, with an entry for each member of a group, for every row value that outlives one loop."""

    def __init__(self, opened: OpenStage, capacity: int) -> None:
        stage = opened.stage
        self._opened = opened
        self._derived: list[Any] = in_creation_order(
            [*stage.spread, *(value for _, value in stage.amendments)]
        )
        if isinstance(stage.live, Node) and stage.live.level == ROW:
            self._derived.append(stage.live)
        self._found = {*stage.reductions, *stage.lookups}
        buffered = in_creation_order([*self._found, *self._derived])
        self.buffers = {node: buffer_for(node, capacity) for node in buffered}
        self._inputs: dict[Node, Pointer] = {}

    def _each_chosen(self, group: Group, places: Node) -> Iterator[_Chosen]:
        n = self._opened.operands.n
        for slab in each_below(group.slabs):
            for column in each_below(group.columns):
                member = slab * group.columns + column
                place = self._inputs[places][member]
                position = group.corner + (slab * n + place) * group.inner + column
                yield _Chosen(member, place, (place >= 0) & (place < n), position)

    def begin(self, group: Group, spans: Mapping[Node, Pointer] | None = None) -> None:
        """Read the group's row inputs, and make its lookups: in any `spans`, which start at its corner."""
        views = self._opened.inputs
        self._inputs = {
            node: view.read(group.first_row, group.size())
            for node, view in views.items()
            if node.level == ROW
        }
        for lookup in self._opened.stage.lookups:
            found = self.buffers[lookup]
            for chosen in self._each_chosen(group, lookup.place):
                found[chosen.member] = 0
                with when(chosen.exists, likely=True):
                    if spans and lookup.array in spans:
                        element = spans[lookup.array] + (chosen.position - group.corner)
                    else:
                        position = chosen.place if lookup.array.level == TABLE else chosen.position
                        element = views[lookup.array].element(position)
                    found[chosen.member] = element[0]

    def sources(self) -> dict[Node, Source]:
        """With a row in each lane."""
        found = {node: from_buffer(node, self.buffers[node]) for node in self._found}
        return found | {node: from_array(node, values) for node, values in self._inputs.items()}

    def _each_step(self, group: Group) -> Iterable[Lanes]:
        """A single row takes one lane: a vector would wait for the scalars that were just stored."""
        if is_single(group.size()):
            return [Lanes.at(0, 1)]
        return each_register(group.size(), self._opened.stage.widths.narrow)

    def derive(self, group: Group, depth: int, writes: bool = True) -> None:
        """What follows from `depth` passes. After the last, that includes the row results, if it `writes`."""
        opened = self._opened
        nodes = [node for node in self._derived if node.depth == depth and node not in self._found]
        is_last = depth == opened.stage.depth
        results = [(result, view) for result, view in opened.results if result.level == ROW and is_last]
        if not nodes and not results:
            return
        goals = [
            branch(writes, lambda: view.place(group.first_row, group.size()), lambda: view.buffer)
            for _, view in results
        ]
        for lanes in self._each_step(group):
            values = opened.compute([*nodes, *(result.value for result, _ in results)], lanes, self.sources())
            for node, value in zip(nodes, values[: len(nodes)], strict=True):
                store_whole(self.buffers[node], lanes, value)
            for goal, value in zip(goals, values[len(nodes) :], strict=True):
                store(goal, lanes, value)
        for _, view in results:
            with when(writes):
                view.write(group.first_row, group.size())

    def amendments(self, group: Group, result: Result) -> Iterator[tuple[_Chosen, Any]]:
        """(an element, what goes there once the result is stored)"""
        if result.amendment:
            places, value = result.amendment
            for chosen in self._each_chosen(group, places):
                with when(chosen.exists, likely=True):
                    yield chosen, self.buffers[value][chosen.member]  # type: ignore[index]

    @contextmanager
    def storing(
        self, group: Group, start: int, count: int, may_buffer: bool
    ) -> Iterator[tuple[list[Pointer], bool]]:
        """(where each element result goes, whether past the caches). They are amended and written after.

        If it `may_buffer`, what is to be streamed goes to the windows' buffers first, and on as whole lines.
        """
        opened = self._opened
        streams = opened.streams()
        is_buffered = streams & may_buffer
        views = [view for _, view in opened.element_results]
        places = [view.place(start, count) for view in views]
        goals = [choose(is_buffered, view.buffer, place) for view, place in zip(views, places, strict=True)]
        yield goals, streams & (is_buffered == 0)
        for (result, view), goal, place in zip(opened.element_results, goals, places, strict=True):
            for chosen, value in self.amendments(group, result):
                with when((chosen.position >= start) & (chosen.position < start + count), likely=True):
                    goal[chosen.position - start] = value
            if may_buffer is not False:
                buffered = choose(is_buffered, count, 0)
                for lanes in each_aligned_vector(place, buffered, opened.stage.widths, aligns=True):
                    store_result(place, lanes, load(goal, lanes), True)
            view.write(start, count)
