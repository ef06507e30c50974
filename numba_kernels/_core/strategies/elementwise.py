"""The strategy for a stage without reductions: one loop, cut into chunks whatever the shape.

The planner sees the elements as rows of one run each. The loop goes a patch at a time, which is some whole
rows or a part of one. An operand that is contiguous along a row is used where it lies, and stepped from row
to row by its pitch. Any other goes through its window.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.control import Variable, as_long_as, branch, choose, each, greater, lesser, when
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._simd.lanes import Lanes
from ..._simd.loops import each_aligned_vector
from ..._simd.pointer import LINE_BYTES, Pointer, address_of
from ..windows import ENDLESS, EvenRows, Window
from .nodes import Node
from .opened import ArraySource, OpenStage, Operands, Source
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
    #: Whether an input that is constant along each row is read as one vector. A patch is then one row.
    spreads_constants: bool


class _Patch(NamedTuple):
    start: int
    column: int
    height: int
    width: int

    def size(self) -> int:
        return self.height * self.width


class _Stepped(NamedTuple):
    """An operand in one patch."""

    view: Window
    #: Whether its rows are used where they lie, though it has gaps.
    has_pitch: bool
    #: If so, where that is, and how many lie evenly.
    rows: EvenRows
    height: int

    def within(self, patch: _Patch, action: str, count: int) -> EvenRows:
        """`action` is the method of the window that serves it otherwise."""
        return branch(
            self.has_pitch,
            lambda: self.rows.from_column(patch.column),
            lambda: EvenRows.packed(getattr(self.view, action)(patch.start, count), patch.width),
            None,
        )


def _stepped(view: Window, has_pitch: bool, row: int, run: int) -> _Stepped:
    unlimited = EvenRows(view.buffer, 0), ENDLESS
    rows, height = branch(has_pitch, lambda: view.array.rows_from(row, run), lambda: unlimited, None)
    return _Stepped(view, has_pitch, rows, height)


def _has_pitch(view: Window, run: int) -> bool:
    return branch(view.array.mover == 0, lambda: False, lambda: view.array.is_direct(run))


def _source(node: Node, row: Pointer, is_constant: bool) -> Source:
    """One vector of a constant input serves a row of any length."""
    if_constant = choose(is_constant, -1, 0)

    def origin(lanes: Lanes) -> Pointer:
        return row + -(lanes.start & if_constant)

    return ArraySource(node, origin)


@kernel
@traced
def apply_elementwise(start: int, stop: int, operands: Operands, patching: Patching, stage: Stage) -> None:
    opened = OpenStage(stage, operands, stage.window)
    run = patching.run
    views = [*opened.element_inputs.values(), *(view for _, view in opened.element_results)]
    have_pitch = [_has_pitch(view, run) for view in views]
    are_constant = {
        node: branch(patching.spreads_constants, lambda: view.array.is_constant(run), lambda: False, None)
        for node, view in opened.element_inputs.items()
    }
    streams = opened.streams()
    lead = opened.element_results[0][1].array.data
    position = Variable(start * CHUNK)
    end = lesser(stop * CHUNK, patching.size)
    with opened.running():
        for _ in as_long_as(lambda: position.value < end):
            first = position.value
            row, column = first // run, first % run
            stepped = [_stepped(*pair, row, run) for pair in zip(views, have_pitch, strict=True)]
            inputs, results = stepped[: len(are_constant)], stepped[len(are_constant) :]

            # A patch that ends on a cache line leaves no line to be half streamed.
            into_line = (address_of(lead + first) % LINE_BYTES) // lead.kind.itemsize
            room = lesser(end - first, patching.largest - choose(streams, into_line, 0))
            height = choose((column == 0) & (patching.spreads_constants == 0), greater(room // run, 1), 1)
            for operand in stepped:
                height = lesser(height, operand.height)
            patch = _Patch(first, column, height, lesser(room, run - column))

            one_vector = lesser(patch.width, stage.widths.wide)
            input_rows = {
                node: operand.within(patch, "read", choose(is_constant, one_vector, patch.size()))
                for (node, is_constant), operand in zip(are_constant.items(), inputs, strict=True)
            }
            result_rows = [operand.within(patch, "place", patch.size()) for operand in results]
            aligns = streams | (patch.width >= ALIGNED_FROM)
            for number in each(0, patch.height):
                sources = {
                    node: _source(node, rows.row(number), are_constant[node])
                    for node, rows in input_rows.items()
                }
                goals = [rows.row(number) for rows in result_rows]
                for lanes in each_aligned_vector(goals[0], patch.width, stage.widths, aligns):
                    opened.store_results(goals, lanes, sources, streams)
            for operand in results:
                with when(operand.has_pitch == 0):
                    operand.view.write(first, patch.size())
            position.value = first + patch.size()
