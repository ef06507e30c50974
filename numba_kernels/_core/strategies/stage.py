"""A stage: one shape, one set of reduced axes, and a formula from any inputs to any results.

It has a pass over each row for each depth of dependent reduction, and a last one that stores.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..._compiler import target
from ..._compiler.frames import PointerType
from ..._simd.costs import SIMPLE, cost_of
from ..._simd.loops import Widths, widths_for
from ..._simd.vector import Vector
from ..windows import WINDOW
from .nodes import (
    ELEMENT,
    MASK,
    ROW,
    Apply,
    Input,
    Lookup,
    Node,
    Number,
    Reduction,
    in_creation_order,
    needed,
)

# What a kernel's windows may take of the stack, and its buffers of values.
_WINDOW_BYTES, _VALUE_BYTES = 64 << 10, 80 << 10
# An element that costs this many instructions is kept for later passes, where its row fits.
_WORTH_KEEPING = 8
_MOST_KEPT = 2
_FEWEST_BUFFERED = 64
#: The elements in a tile and the columns in a panel, unless a large formula leaves no room for so many.
TILE = PANEL = 1024
# The same for the rows in a tile, and what their values may take.
_TILE_ROWS, _ROW_BYTES = 256, 24 << 10


def bytes_of(dtype: str) -> int:
    return PointerType(dtype).itemsize


class Result(NamedTuple):
    value: Vector
    stored: Any
    #: `ELEMENT`, or `ROW` for one value in each row.
    level: int = ELEMENT
    #: What the value is where the stage is not live.
    background: float = 0.0
    #: (a place in each row, what goes there instead), for the rows that have such a place.
    amendment: tuple[Input, Vector] | None = None


def _cost(node: Node) -> int:
    return cost_of(node.function) if isinstance(node, Apply) else SIMPLE


class Stage:
    """`inputs`, `numbers` and `results` are in the planner's order. An unused input may be None.

    Where it is not `live`, a row adds nothing to any reduction. That is an input mask, and rows end after its
    last True; or a mask of rows, and the others end at once. With `flushes`, subnormal results may become 0.
    """

    def __init__(
        self,
        inputs: Sequence[Input | None],
        results: Sequence[Result],
        numbers: Sequence[Number] = (),
        *,
        live: Vector | None = None,
        flushes: bool = False,
    ) -> None:
        self.inputs = inputs
        self.results = results
        self.numbers = numbers
        self.live = live
        self.flushes = flushes
        self.element_results = [result for result in results if result.level == ELEMENT]
        self.amendments = [result.amendment for result in results if result.amendment]
        wanted = [*(result.value for result in results), live, *itertools.chain(*self.amendments)]
        rebased = [node.rebased for node in needed(wanted) if isinstance(node, Reduction)]
        self.nodes = needed([*wanted, *rebased])
        self.reductions = [node for node in self.nodes if isinstance(node, Reduction)]
        self.lookups = [node for node in self.nodes if isinstance(node, Lookup)]
        self.depth = max([node.depth for node in self.reductions], default=0)
        #: The reductions of each pass. A pass is known by its depth, which counts those before it.
        self.passes = [
            [node for node in self.reductions if node.depth == depth + 1] for depth in range(self.depth)
        ]
        #: The element values that each pass is for, and those of the last.
        self.roots: list[list[Any]] = [[node.terms for node in reductions] for reductions in self.passes]
        self.roots.append([result.value for result in self.element_results])
        self._used = set(self.nodes)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stage) and self.text == other.text

    def uses(self, node: Node | None) -> bool:
        return node in self._used

    def in_pass(self, depth: int, kept: Sequence[Node] = ()) -> list[Node]:
        """The element values of a pass, and the row values that they are made from."""
        known = {node for node in kept if self.first_pass(node) < depth}
        return needed(self.roots[depth], lambda node: node.level != ELEMENT or node in known)

    def is_in_a_pass(self, node: Node) -> bool:
        return node in self._first_passes

    def first_pass(self, node: Node) -> int:
        return self._first_passes[node]

    @cached_property
    def _first_passes(self) -> dict[Node, int]:
        return {node: depth for depth in reversed(range(self.depth + 1)) for node in self.in_pass(depth)}

    @cached_property
    def spread(self) -> list[Node]:
        """The row values that elements are made from."""
        return in_creation_order(node for node in self._first_passes if node.level == ROW)

    @cached_property
    def kept(self) -> list[Node]:
        """The costly element values that a later pass needs again."""

        def saving(node: Node) -> int:
            steps = needed([node], lambda step: step.level != ELEMENT)
            return sum(_cost(step) for step in steps if step.level == ELEMENT)

        found: dict[Node, int] = {}
        for depth in range(1, self.depth + 1):
            earlier = {
                node
                for node in self.in_pass(depth)
                if node.level == ELEMENT and self.first_pass(node) < depth
            }
            edge = needed(self.roots[depth], lambda node: node.level != ELEMENT or node in earlier)
            found |= {node: saving(node) for node in edge if node in earlier and node.dtype != MASK}
        best = sorted(found, key=found.__getitem__, reverse=True)[:_MOST_KEPT]
        return [node for node in best if found[node] >= _WORTH_KEEPING]

    def cost(self, depth: int, kept: Sequence[Node] = ()) -> int:
        return sum(_cost(node) for node in self.in_pass(depth, kept) if node.level == ELEMENT)

    @cached_property
    def is_light(self) -> bool:
        """Whether memory sets the pace of every pass."""
        return all(self.cost(depth) < _WORTH_KEEPING for depth in range(self.depth + 1))

    def costliest(self, passes: int) -> int:
        """Of the first `passes`."""
        return max(range(passes), key=lambda depth: self.cost(depth, self.kept))

    def fetching(self, passes: int) -> int | None:
        """The pass during which the next of consecutive rows are asked for, if any."""
        return None if self.is_light and not target.current().prefetches_streams else self.costliest(passes)

    @cached_property
    def rounds(self) -> list[int]:
        """For rows in sections: the round of each pass. A round's parts are merged before the next."""
        rounds = [0]
        for reductions in self.passes[1:]:
            rounds.append(rounds[-1] + any(node.rebased is None for node in reductions))
        return rounds

    @cached_property
    def part_bytes(self) -> int:
        """The room for what one section adds to any reduction."""
        return max([bytes_of(node.dtype) for node in self.reductions], default=0)

    def merged(self, reduction: Reduction) -> Any:
        """What each section adds to it."""
        depth = reduction.depth - 1
        shares_round = depth > 0 and self.rounds[depth] == self.rounds[depth - 1]
        return reduction.rebased if shares_round else reduction.part

    @cached_property
    def widths(self) -> Widths:
        sizes = [bytes_of(node.dtype) for node in self._first_passes if node.dtype != MASK]
        return widths_for(max(sizes, default=4))

    def _fitting(self, most: int, budget: int, dtypes: Sequence[str]) -> int:
        """How many values of each dtype fit the budget."""
        count = most
        size = sum(map(bytes_of, dtypes))
        while count * size > budget and count > _FEWEST_BUFFERED:
            count //= 2
        return count

    @cached_property
    def _operands(self) -> list[Input | Result]:
        return [*(node for node in self.inputs if node is not None and self.uses(node)), *self.results]

    @cached_property
    def element_bytes(self) -> int:
        """What is read and written for each element."""
        return sum(bytes_of(str(operand.stored)) for operand in self._operands if operand.level == ELEMENT)

    @cached_property
    def window(self) -> int:
        """The elements in each window's buffer, which are at least a vector."""
        dtypes = [str(operand.stored) for operand in self._operands]
        return max(self._fitting(WINDOW, _WINDOW_BYTES, dtypes), self.widths.wide)

    @cached_property
    def tile(self) -> int:
        dtypes = [node.dtype for node in (*self.reductions, *self.kept, *self.spread)]
        return min(self._fitting(TILE, _VALUE_BYTES, dtypes), self.window)

    @cached_property
    def _by_row(self) -> list[str]:
        dtypes = [node.dtype for node in (*self.reductions, *self.lookups, *self.spread)]
        operands = [operand for operand in (*self.inputs, *self.results) if operand is not None]
        return dtypes + [str(operand.stored) for operand in operands if operand.level == ROW]

    @cached_property
    def tile_rows(self) -> int:
        return self._fitting(_TILE_ROWS, _ROW_BYTES, self._by_row)

    @cached_property
    def panel(self) -> int:
        dtypes = self._by_row + [node.dtype for node in self.reductions * 2]
        return min(self._fitting(PANEL, _VALUE_BYTES, dtypes), self.window)

    @cached_property
    def modules(self) -> set[str]:
        functions = [node.function for node in self.nodes if isinstance(node, Apply)]
        return {function.__module__ for function in functions} - {"_operator"}

    @cached_property
    def text(self) -> str:
        """All that decides the kernels' code."""
        numbers = {node: number for number, node in enumerate(self.nodes)}

        def named(value: Any) -> Any:
            if isinstance(value, Node):
                return f"%{numbers.get(value)}"
            return list(map(named, value)) if isinstance(value, tuple | list) else repr(value)

        nodes = [(node.label, node.dtype, node.args, getattr(node, "rebased", None)) for node in self.nodes]
        results = [result._replace(stored=str(result.stored)) for result in self.results]
        return str(named([nodes, self.inputs, results, self.numbers, self.live, self.flushes]))
