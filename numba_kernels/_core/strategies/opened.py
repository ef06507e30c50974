"""What every strategy does with a stage: open its operands, and compute its nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from numba import types

from ..._compiler import target
from ..._compiler.control import branch, each, when
from ..._compiler.frames import PointerType, Records
from ..._compiler.values import current_builder
from ..._runtime.signatures import Int64s
from ..._simd.lanes import Lanes
from ..._simd.loops import known_as
from ..._simd.memory import end_streaming, load, load_whole, store_result
from ..._simd.pointer import LINE_BYTES, Pointer, as_float64, on_stack, prefetch, retyped, skip_bytes
from ..._simd.system import EVERY_BIT, flushing_bits, swap_float_mode
from ..._simd.vector import Vector, as_vector
from ..windows import Operand, Window, window
from .nodes import ELEMENT, MASK, ROW, UNIFORM, Apply, Constant, Input, Length, Node, element_type, needed
from .stage import Result, Stage

#: Where a node's vector comes from, if it is not computed.
Source: TypeAlias = Callable[[Lanes], Vector]
# The elements by which a vector may overrun a buffer.
_SLACK = 64
# How far ahead inputs are asked for, unless a strategy knows better.
_INPUT_BYTES_AHEAD = 2048


class Operands(NamedTuple):
    """The inputs and then the results, each counted in the order (outer, n, inner) as far as it varies."""

    arrays: Records[Operand]
    numbers: Int64s
    n: int
    #: Whether the element results are written past the caches.
    streaming: bool


def _as_node(values: Vector, node: Node) -> Vector:
    return values != 0 if node.dtype == MASK else values


@dataclass
class ArraySource:
    """A `Source` that reads no element beyond a partial vector."""

    node: Node
    #: Where element 0 would lie, for the lanes that are asked for.
    origin: Callable[[Lanes], Pointer]

    def __call__(self, lanes: Lanes) -> Vector:
        return _as_node(load(self.origin(lanes), lanes), self.node)


def from_array(node: Node, elements: Pointer) -> Source:
    return ArraySource(node, lambda lanes: elements)


def from_buffer(node: Node, elements: Pointer) -> Source:
    return lambda lanes: _as_node(load_whole(elements, lanes), node)


def from_scalar(node: Node, value: Any) -> Source:
    element = types.uint8 if node.dtype == MASK else element_type(node.dtype)
    return lambda lanes: _as_node(as_vector(current_builder(), value, element, lanes.kind.width), node)


def buffer_for(node: Any, count: int) -> Pointer:
    return on_stack(PointerType(node.dtype), count + _SLACK)


def _for_full_or_partial(lanes: Lanes, emit: Callable[[Lanes], Any]) -> Any:
    """One branch serves all that `emit` loads or stores."""
    return branch(lanes.is_full, lambda: emit(known_as(lanes, True)), lambda: emit(known_as(lanes, False)))


class OpenStage:
    """A stage with a window on each operand. That holds `size` elements, or the values of so many `rows`."""

    def __init__(self, stage: Stage, operands: Operands, size: int, rows: int = 0) -> None:
        def window_on(number: int, stored: Any, level: int) -> Window:
            array = operands.arrays[number]
            data = retyped(array.data, str(stored))
            capacity = {ELEMENT: size, ROW: rows}.get(level, 1)
            return window(array._replace(data=data), on_stack(data.kind, capacity))

        self.stage = stage
        self.operands = operands
        self.inputs: dict[Node, Window] = {
            node: window_on(number, node.stored, node.level)
            for number, node in enumerate(stage.inputs)
            if node is not None and stage.uses(node)
        }
        self.results: list[tuple[Result, Window]] = [
            (result, window_on(number, result.stored, result.level))
            for number, result in enumerate(stage.results, len(stage.inputs))
        ]
        self.element_inputs = {node: view for node, view in self.inputs.items() if node.level == ELEMENT}
        self.element_results = [(result, view) for result, view in self.results if result.level == ELEMENT]
        self._uniform = {node: from_scalar(node, value) for node, value in self._given_scalars().items()}
        self._derive_uniform_values()

    def _given_scalars(self) -> dict[Node, Any]:
        stage, operands = self.stage, self.operands
        scalars = {node: view.read(0, 1)[0] for node, view in self.inputs.items() if node.level == UNIFORM}
        for place, number in enumerate(stage.numbers):
            words = as_float64(operands.numbers) if number.dtype.startswith("float") else operands.numbers
            scalars[number] = words[place]
        scalars |= {node: operands.n for node in stage.nodes if isinstance(node, Length)}
        return scalars | {node: node.args[0] for node in stage.nodes if isinstance(node, Constant)}

    def _derive_uniform_values(self) -> None:
        nodes = [node for node in self.stage.nodes if node.level == UNIFORM and isinstance(node, Apply)]
        vectors = self.compute(nodes, Lanes.at(0, self.stage.widths.narrow), {})
        for node, values in zip(nodes, vectors, strict=True):
            self._uniform[node] = from_scalar(node, values.first())

    def read(self, nodes: Iterable[Node], start: int, count: int) -> dict[Node, Pointer]:
        """The elements of those nodes that are inputs."""
        wanted = [node for node in nodes if isinstance(node, Input) and node.level == ELEMENT]
        return {node: self.inputs[node].read(start, count) for node in wanted}

    def compute(self, roots: Sequence[Any], lanes: Lanes, sources: Mapping[Node, Source]) -> list[Vector]:
        known = {**self._uniform, **sources}
        nodes = needed(roots, known.__contains__)
        values: dict[Node, Vector] = {}
        arrays = [node for node in nodes if isinstance(known.get(node), ArraySource)]
        if arrays and not isinstance(lanes.is_full, bool):
            loaded = _for_full_or_partial(lanes, lambda step: tuple(known[node](step) for node in arrays))
            values.update(zip(arrays, loaded, strict=True))
        for node in nodes:
            if node not in known:
                assert isinstance(node, Apply), node.label
                arguments = [values[arg] if isinstance(arg, Node) else arg for arg in node.args]
                values[node] = node.function(*arguments)
            elif node not in values:
                values[node] = known[node](lanes)
            assert values[node].kind.element == element_type(node.dtype), node.label
        return [values[root] for root in roots]

    def fetch_ahead(self, spans: Mapping[Node, Pointer], lanes: Lanes, distance: int | None = None) -> None:
        """Ask for what lies some elements on from a whole vector, or else a fixed number of bytes on."""
        if lanes.is_full is not True:
            return
        for span in spans.values():
            here = span + lanes.start
            later = skip_bytes(here, _INPUT_BYTES_AHEAD) if distance is None else here + distance
            for offset in range(0, lanes.kind.width * span.kind.itemsize, LINE_BYTES):
                prefetch(skip_bytes(later, offset))

    def streams(self) -> bool:
        """A buffer is never written past the caches."""
        streams = self.operands.streaming != 0
        for _, view in self.element_results:
            streams &= view.array.mover == 0
        return streams

    def store(self, goals: Sequence[Pointer], lanes: Lanes, values: Sequence[Any], streams: bool) -> None:
        def store_all(step: Lanes) -> None:
            for goal, value in zip(goals, values, strict=True):
                store_result(goal, step, value, streams)

        _for_full_or_partial(lanes, store_all)

    def store_results(
        self, goals: Sequence[Pointer], lanes: Lanes, sources: Mapping[Node, Source], streams: bool
    ) -> None:
        """One step of the last pass."""
        self.store(goals, lanes, self.compute(self.stage.roots[-1], lanes, sources), streams)

    def store_row(
        self, goals: Sequence[Pointer], count: int, values_at: Callable[[Lanes], Sequence[Vector]]
    ) -> None:
        """The last pass over at least one register of elements, with no partial vector and no streaming.

        The last register may overlap the one before. It is computed first, since a goal may be an input.
        """
        wide, narrow = self.stage.widths
        last = Lanes.at(count - narrow, narrow)
        is_ragged = (count & (narrow - 1)) != 0
        unused = tuple(from_scalar(node, 0)(last) for node in self.stage.roots[-1])
        last_values = branch(is_ragged, lambda: tuple(values_at(last)), lambda: unused, None)
        for first, end, width in (0, count & -wide, wide), (count & -wide, count & -narrow, narrow):
            for start in each(first, end, width):
                lanes = Lanes.at(start, width)
                self.store(goals, lanes, values_at(lanes), streams=False)
        with when(is_ragged):
            self.store(goals, last, last_values, streams=False)

    @contextmanager
    def running(self) -> Iterator[None]:
        flushes = self.stage.flushes and target.current().is_x86
        earlier_mode = swap_float_mode(EVERY_BIT, flushing_bits()) if flushes else 0
        yield
        if flushes:
            swap_float_mode(0, earlier_mode)
        end_streaming(self.operands.streaming)
