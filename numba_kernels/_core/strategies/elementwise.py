"""The strategy for a stage without reductions: one loop, cut into chunks whatever the shape.

The planner sees the elements as rows of one run each. `apply_elementwise` takes a row at a time, or a part
of one. Short rows would not repay that, so `apply_to_short_runs` takes a patch of several, and steps each
operand that is contiguous along them by its pitch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..._compiler.control import Variable, as_long_as, branch, choose, each, lesser, when
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._simd.lanes import Lanes
from ..._simd.loops import each_aligned_vector
from ..._simd.pointer import LINE_BYTES, Pointer, address_of
from ..._simd.system import EVERY_BIT
from ..._simd.vector import Vector
from ..windows import ENDLESS, EvenRows, Window
from .nodes import Node
from .opened import ArraySource, OpenStage, Operands, Source, from_array
from .stage import Stage

#: The elements in one task.
CHUNK = 4096
#: From this length, aligning the stores gains more than the partial vectors cost.
ALIGNED_FROM = 512


class Patching(NamedTuple):
    """How the planner wants the elements cut."""

    size: int
    #: The elements in a row.
    run: int
    #: The most elements in a patch.
    largest: int


@kernel
@traced
def apply_elementwise(start: int, stop: int, operands: Operands, patching: Patching, stage: Stage) -> None:
    """A task is a `CHUNK`."""
    opened = OpenStage(stage, operands, stage.window)
    size, run, largest = patching
    are_constant = {node: view.array.is_constant(run) for node, view in opened.element_inputs.items()}
    streams = opened.streams()
    lead = opened.element_results[0][1].array.data

    def source(node: Node, first: int, count: int) -> Source:
        """One vector of a constant input serves a patch of any length."""
        is_constant = are_constant[node]
        span = opened.inputs[node].read(first, choose(is_constant, lesser(count, stage.widths.wide), count))
        if_constant = choose(is_constant, EVERY_BIT, 0)
        return ArraySource(node, lambda lanes: span + -(lanes.start & if_constant))

    position = Variable(start * CHUNK)
    end = lesser(stop * CHUNK, size)
    with opened.running():
        for _ in as_long_as(lambda: position.value < end):
            first = position.value
            # A patch that ends on a cache line leaves no line to be half streamed.
            into_line = (address_of(lead + first) % LINE_BYTES) // lead.kind.itemsize
            room = lesser(end - first, largest - choose(streams, into_line, 0))
            count = lesser(room, run - first % run)
            sources = {node: source(node, first, count) for node in are_constant}
            goals = [view.place(first, count) for _, view in opened.element_results]
            aligns = streams | (count >= ALIGNED_FROM)
            for lanes in each_aligned_vector(goals[0], count, stage.widths, aligns):
                opened.store_results(goals, lanes, sources, streams)
            for _, view in opened.element_results:
                view.write(first, count)
            position.value = first + count


class _Stepped:
    """An operand of short rows, from one of those on."""

    def __init__(self, view: Window, row: int, run: int) -> None:
        self._first = row * run
        self._run = run
        self.view = view
        self.is_direct = view.array.is_direct(run)
        unlimited = EvenRows(view.buffer, 0), ENDLESS
        self._rows, self.even_rows = branch(
            self.is_direct, lambda: view.array.rows_from(row, run), lambda: unlimited
        )

    def rows(self, height: int, through_window: Callable[[int, int], Pointer]) -> EvenRows:
        def buffered() -> EvenRows:
            return EvenRows.packed(through_window(self._first, height * self._run), self._run)

        return branch(self.is_direct, lambda: self._rows, buffered)


@kernel
@traced
def apply_to_short_runs(start: int, stop: int, operands: Operands, patching: Patching, stage: Stage) -> None:
    """A task is a row, which fills a register and fits a patch. Nothing streams."""
    opened = OpenStage(stage, operands, stage.window)
    run = patching.run
    row = Variable(start)
    with opened.running():
        for _ in as_long_as(lambda: row.value < stop):
            first = row.value
            inputs = {node: _Stepped(view, first, run) for node, view in opened.element_inputs.items()}
            results = [_Stepped(view, first, run) for _, view in opened.element_results]
            height = lesser(stop - first, patching.largest // run)
            for operand in (*inputs.values(), *results):
                height = lesser(height, operand.even_rows)
            input_rows = {node: operand.rows(height, operand.view.read) for node, operand in inputs.items()}
            result_rows = [operand.rows(height, operand.view.place) for operand in results]
            for number in each(0, height):
                sources = {node: from_array(node, rows.row(number)) for node, rows in input_rows.items()}

                def values_at(lanes: Lanes) -> list[Vector]:
                    return opened.compute(stage.roots[-1], lanes, sources)

                opened.store_row([rows.row(number) for rows in result_rows], run, values_at)
            for operand in results:
                with when(operand.is_direct == 0):
                    operand.view.write(first * run, height * run)
            row.value = first + height
