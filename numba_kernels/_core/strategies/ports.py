"""What every strategy does with a stage: open its operands, compute its nodes, and hold its row values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from numba import types

from ..._compiler import target
from ..._compiler.control import branch, choose, each, when
from ..._compiler.frames import PointerType, Records
from ..._compiler.values import current_builder
from ..._runtime.signatures import Int64s
from ..._simd.lanes import Lanes
from ..._simd.loops import each_aligned_vector, each_register
from ..._simd.memory import end_streaming, load, load_whole, store, store_result, store_whole
from ..._simd.pointer import LINE_BYTES, Pointer, as_float64, on_stack, prefetch, retyped, skip_bytes
from ..._simd.system import flushing_bits, swap_float_mode
from ..._simd.vector import Vector, as_vector
from ..windows import Operand, Window, window
from .nodes import (
    ELEMENT,
    MASK,
    ROW,
    TABLE,
    UNIFORM,
    Apply,
    Constant,
    Input,
    Length,
    Node,
    element_type,
    needed,
)
from .stage import Result, Stage

#: Where a node's vector comes from, if it is not computed.
Source: TypeAlias = Callable[[Lanes], Vector]
# The elements by which a vector may overrun a buffer.
_SLACK = 64


class Operands(NamedTuple):
    """The inputs and then the results, each counted in the order (outer, n, inner) as far as it varies."""

    arrays: Records[Operand]
    numbers: Int64s
    n: int
    #: Whether the element results are written past the caches.
    streaming: bool
    #: How many bytes ahead inputs are asked for.
    ahead: int


def _loaded(values: Vector, node: Node) -> Vector:
    return values != 0 if node.dtype == MASK else values


def from_array(node: Node, elements: Pointer) -> Source:
    return lambda lanes: _loaded(load(elements, lanes), node)


def from_buffer(node: Node, elements: Pointer) -> Source:
    return lambda lanes: _loaded(load_whole(elements, lanes), node)


def from_scalar(node: Node, value: Any) -> Source:
    element = types.uint8 if node.dtype == MASK else element_type(node.dtype)
    return lambda lanes: _loaded(as_vector(current_builder(), value, element, lanes.kind.width), node)


def buffer_for(node: Any, count: int) -> Pointer:
    return on_stack(PointerType(node.dtype), count + _SLACK)


class Ports:
    """The way to a stage's operands. An element window holds `size` elements, and a row one `rows`."""

    def __init__(self, stage: Stage, operands: Operands, size: int, rows: int = 0) -> None:
        def opened(number: int, stored: Any, level: int) -> Window:
            array, count = operands.arrays[number], {ELEMENT: size, ROW: rows}.get(level, 1)
            data = retyped(array.data, str(stored))
            return window(array._replace(data=data), on_stack(data.kind, count))

        self.stage, self.operands = stage, operands
        inputs = [
            (number, own) for number, own in enumerate(stage.inputs) if own is not None and stage.uses(own)
        ]
        self.inputs: dict[Node, Window] = {
            own: opened(number, own.stored, own.level) for number, own in inputs
        }
        results = enumerate(stage.results, len(stage.inputs))
        self.results = [(own, opened(number, own.stored, own.level)) for number, own in results]
        self.stored = [(own, view) for own, view in self.results if own.level == ELEMENT]
        words = {"f": as_float64(operands.numbers)}
        scalars: dict[Node, Any] = {
            own: view.read(0, 1)[0] for own, view in self.inputs.items() if own.level == UNIFORM
        }
        scalars |= {
            own: words.get(own.dtype[0], operands.numbers)[at] for at, own in enumerate(stage.numbers)
        }
        scalars |= {own: operands.n for own in stage.nodes if isinstance(own, Length)}
        scalars |= {own: own.args[0] for own in stage.nodes if isinstance(own, Constant)}
        self._uniform = {own: from_scalar(own, value) for own, value in scalars.items()}
        derived = [own for own in stage.nodes if own.level == UNIFORM and isinstance(own, Apply)]
        for own, values in zip(
            derived, self.compute(derived, Lanes.at(0, stage.widths.narrow), {}), strict=True
        ):
            self._uniform[own] = from_scalar(own, values.first())

    def read(self, nodes: Iterable[Node], start: int, count: int) -> dict[Node, Pointer]:
        """The elements of those nodes that are inputs."""
        wanted = [node for node in nodes if isinstance(node, Input) and node.level == ELEMENT]
        return {node: self.inputs[node].read(start, count) for node in wanted}

    def compute(self, roots: Sequence[Any], lanes: Lanes, sources: Mapping[Node, Source]) -> list[Vector]:
        known = {**self._uniform, **sources}
        values: dict[Node, Vector] = {}
        for node in needed(roots, known.__contains__):
            if node in known:
                values[node] = known[node](lanes)
            else:
                assert isinstance(node, Apply), node.label
                values[node] = node.function(
                    *(values[arg] if isinstance(arg, Node) else arg for arg in node.args)
                )
            assert values[node].kind.element == element_type(node.dtype), node.label
        return [values[root] for root in roots]

    def fetch_ahead(self, spans: Mapping[Node, Pointer], lanes: Lanes, distance: int | None = None) -> None:
        """Ask for what lies some elements on from a whole vector, or else `operands.ahead` bytes on."""
        for span in spans.values() if lanes.is_full is True else ():
            later = (
                skip_bytes(span + lanes.start, self.operands.ahead)
                if distance is None
                else span + (lanes.start + distance)
            )
            for offset in range(0, lanes.kind.width * span.kind.itemsize, LINE_BYTES):
                prefetch(skip_bytes(later, offset))

    def streams(self) -> int:
        """A buffer is never written past the caches."""
        streams = self.operands.streaming != 0
        for _, view in self.stored:
            streams &= view.array.mover == 0
        return streams

    def store(self, goals: Sequence[Pointer], lanes: Lanes, values: Sequence[Any], streams: int) -> None:
        for goal, value in zip(goals, values, strict=True):
            store_result(goal, lanes, value, streams != 0)

    @contextmanager
    def running(self) -> Iterator[None]:
        flushes = self.stage.flushes and target.current().is_x86
        mode = swap_float_mode(-1, flushing_bits()) if flushes else 0
        yield
        if flushes:
            swap_float_mode(0, mode)
        end_streaming(self.operands.streaming)


class Group(NamedTuple):
    """Consecutive rows that go through each pass together: some `columns` of each of some slabs."""

    first_row: int
    slabs: int
    columns: int
    #: The position of the first row's first element.
    corner: int
    inner: int

    def size(self) -> int:
        return self.slabs * self.columns


class RowValues:
    """A buffer, with an entry for each row of a group, for every row value that outlives one loop."""

    def __init__(self, ports: Ports, capacity: int) -> None:
        self._ports, stage = ports, ports.stage
        amended = [value for _, value in stage.amendments]
        self._derived: list[Any] = needed([*stage.spread, *amended], lambda node: True)
        if isinstance(stage.reach, Node) and stage.reach.level == ROW:
            self._derived.append(stage.reach)
        self._found = {*stage.reductions, *stage.picks}
        self.buffers = {
            node: buffer_for(node, capacity)
            for node in needed([*self._found, *self._derived], lambda _: True)
        }
        self._inputs: dict[Node, Pointer] = {}

    def _each_place(self, group: Group, place: Node) -> Iterator[tuple[int, int, int, int]]:
        """(a member, its place, whether its row has that, the position there)"""
        n = self._ports.operands.n
        for slab in each(0, group.slabs):
            for column in each(0, group.columns):
                at = self._inputs[place][member := slab * group.columns + column]
                yield member, at, (at >= 0) & (at < n), group.corner + (slab * n + at) * group.inner + column

    def begin(self, group: Group, spans: Mapping[Node, Pointer] | None = None) -> None:
        """Read the group's row inputs, and make its picks: from any `spans`, which start at its corner."""
        views = self._ports.inputs
        self._inputs = {
            own: view.read(group.first_row, group.size()) for own, view in views.items() if own.level == ROW
        }
        for pick in self._ports.stage.picks:
            goal, view, span = self.buffers[pick], views[pick.array], (spans or {}).get(pick.array)
            for member, at, exists, position in self._each_place(group, pick.place):
                goal[member] = 0
                with when(exists, likely=True):
                    where = at if pick.array.level == TABLE else position
                    goal[member] = view.element(where)[0] if span is None else span[position - group.corner]

    def sources(self, first: int = 0) -> dict[Node, Source]:
        """With a row in each lane, from member `first`."""
        found = {node: from_buffer(node, self.buffers[node] + first) for node in self._found}
        return found | {node: from_array(node, values + first) for node, values in self._inputs.items()}

    def derive(self, group: Group, depth: int, writes: int = True) -> None:
        """What follows from `depth` passes. After the last, that includes the row results, if it `writes`."""
        ports, count = self._ports, group.size()
        nodes = [node for node in self._derived if node.depth == depth and node not in self._found]
        results = [pair for pair in ports.results if pair[0].level == ROW and depth == ports.stage.depth]
        goals = [
            branch(writes, lambda: view.place(group.first_row, count), lambda: view.buffer)
            for _, view in results
        ]
        for lanes in each_register(count, ports.stage.widths.narrow) if nodes or results else ():
            values = ports.compute([*nodes, *(result.value for result, _ in results)], lanes, self.sources())
            for node, value in zip(nodes, values, strict=False):
                store_whole(self.buffers[node], lanes, value)
            for goal, value in zip(goals, values[len(nodes) :], strict=True):
                store(goal, lanes, value)
        for _, view in results:
            with when(writes):
                view.write(group.first_row, count)

    def amendments(self, group: Group, result: Result) -> Iterator[tuple[int, Any]]:
        """(a position, what goes there once the result is stored)"""
        if result.amendment:
            place, value = result.amendment
            for member, _, exists, position in self._each_place(group, place):
                with when(exists, likely=True):
                    yield position, self.buffers[value][member]  # type: ignore[index]

    @contextmanager
    def storing(
        self, group: Group, start: int, count: int, stages: int
    ) -> Iterator[tuple[list[Pointer], int]]:
        """(where each element result goes, whether past the caches). They are amended and written after.

        If it `stages`, what is to be streamed goes to the windows' buffers first, and on as whole lines.
        """
        ports, streams = self._ports, self._ports.streams()
        places, is_staged = [view.place(start, count) for _, view in ports.stored], streams & stages
        goals = [
            choose(is_staged, view.buffer, own) for (_, view), own in zip(ports.stored, places, strict=True)
        ]
        yield goals, streams & (is_staged == 0)
        for (result, view), goal, place in zip(ports.stored, goals, places, strict=True):
            for position, value in self.amendments(group, result):
                with when((position >= start) & (position < start + count), likely=True):
                    goal[position - start] = value
            if stages is not False:
                staged = choose(is_staged, count, 0)
                for lanes in each_aligned_vector(place, staged, ports.stage.widths, True):
                    store_result(place, lanes, load(goal, lanes), True)
            view.write(start, count)
