"""The strategy for rows that are not contiguous, or too long for one thread: lanes lie across rows.

A panel is some of the n elements of neighbouring rows, its columns. It is read a strip at a time, in memory
order, with the running values in small buffers. Where `inner` is too short to fill vectors, a strip folds in
several elements of each row, whose partial results are combined afterwards. A very long contiguous row is the
case inner = 1.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..._compiler.control import Variable, as_long_as, choose, each, lesser, when
from ..._compiler.functions import traced
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s
from ..._simd.lanes import Lanes
from ..._simd.loops import (
    UNCARRIED_TERMS,
    carry,
    each_aligned_vector,
    each_register,
    each_vector,
    each_whole,
    settle,
)
from ..._simd.memory import load, load_whole, store, store_whole
from ..._simd.pointer import Pointer, retyped, skip_bytes
from ..._simd.vector import Vector
from .nodes import Node, Reduction, element_type
from .opened import OpenStage, Operands, Source, buffer_for, from_array, from_buffer
from .row_values import Group, RowValues
from .stage import Stage

#: The round that does every pass, for rows that are not cut into sections.
WHOLE_ROWS = -1


class Panels(NamedTuple):
    inner: int
    #: The elements of each row in a strip: a power of two with fold * inner within a panel's width, or 1.
    fold: int
    #: The elements of each row in a panel, and the sections that this makes.
    section: int
    sections: int
    #: Each reduction's parts, and then its result: (outer, sections + 1, reductions, inner) of `part_bytes`.
    partials: Int64s

    def saved(self, stage: Stage, reduction: Reduction, task: _PanelTask, section: int) -> Pointer:
        """A section's parts for the task's columns. Those after the last section are the results."""
        number = next(number for number, node in enumerate(stage.reductions) if node is reduction)
        plane = (task.outer * (self.sections + 1) + section) * len(stage.reductions) + number
        first = skip_bytes(self.partials, plane * self.inner * stage.part_bytes)
        return retyped(first, reduction.dtype) + task.column


class _PanelTask(NamedTuple):
    """Some columns of one section of one outer."""

    group: Group
    outer: int
    section: int
    column: int


def _copy(goal: Pointer, source: Pointer, count: int, stage: Stage) -> None:
    for lanes in each_register(count, stage.widths.narrow):
        store(goal, lanes, load(source, lanes))


class _Strip(NamedTuple):
    size: int
    inputs: dict[Node, Pointer]
    sources: dict[Node, Source]
    #: In the pass that stores.
    goals: list[Pointer]


class _Panel:
    """Elements `begin` to `end`, in strips of `width` that lie `pitch` apart."""

    def __init__(self, opened: OpenStage, values: RowValues, task: _PanelTask, panels: Panels) -> None:
        group = task.group
        self.opened = opened
        self.stage = opened.stage
        self.values = values
        self.columns = group.columns
        self.pitch = panels.fold * group.inner
        self.width = panels.fold * group.columns
        first_place = task.section * panels.section
        last_place = lesser(first_place + panels.section, opened.operands.n) - 1
        self.begin = group.corner + first_place * group.inner
        self.end = group.corner + last_place * group.inner + group.columns
        has_neighbour = task.column + group.columns < group.inner
        #: How far the next task's panel lies from this one.
        self.onward = choose(has_neighbour, group.columns, panels.section * group.inner - task.column)
        for view in opened.element_inputs.values():
            self.onward = choose(view.array.mover == 0, self.onward, self.pitch)

    def _strips(self, depth: int, first: int, last: int) -> Iterator[_Strip]:
        """For a pass. Strips that touch share a window, whose cost short ones would not repay."""
        stage = self.stage
        together = choose(self.width == self.pitch, stage.panel // self.width, 1)
        views = [view for _, view in self.opened.element_results if depth == stage.depth]
        for start in each(first, last, together * self.pitch):
            size = lesser(together * self.width, last - start)
            spans = self.opened.read(stage.in_pass(depth), start, size)
            places = [view.place(start, size) for view in views]
            for offset in each(0, size, self.width):
                inputs = {node: span + offset for node, span in spans.items()}
                sources = {node: from_buffer(node, self.values.buffers[node]) for node in stage.spread}
                sources |= {node: from_array(node, span) for node, span in inputs.items()}
                goals = [place + offset for place in places]
                yield _Strip(lesser(self.width, size - offset), inputs, sources, goals)
            for view in views:
                view.write(start, size)

    def repeat_over_folds(self, depth: int) -> None:
        """Turn one value a column into one for each position in a strip."""
        for values in (self.values.buffers[node] for node in self.stage.spread if node.depth == depth):
            done = Variable(self.columns)
            for _ in as_long_as(lambda: done.value < self.width):
                _copy(values + done.value, values, done.value, self.stage)
                done.value *= 2

    def _each_register(self) -> Iterator[Lanes]:
        return each_whole(self.width, self.stage.widths.narrow)

    def reduce(self, depth: int) -> None:
        """Float sums are added plainly for some strips, and then carried into their totals."""
        stage = self.stage
        totals = {node: self.values.buffers[node] for node in stage.passes[depth]}
        carried = [node for node in totals if node.reducer.carries(element_type(node.dtype))]
        errors = {node: buffer_for(node, stage.panel) for node in carried}
        uncarried = {node: buffer_for(node, stage.panel) for node in carried}
        for lanes in self._each_register():
            for node, buffer in (*totals.items(), *errors.items(), *uncarried.items()):
                store_whole(buffer, lanes, node.reducer.identity(node.dtype))
        for first in each(self.begin, self.end, UNCARRIED_TERMS * self.pitch):
            last = lesser(first + UNCARRIED_TERMS * self.pitch, self.end)
            for strip in self._strips(depth, first, last):
                self._combine_strip(depth, strip, totals | uncarried)
            for node in carried:
                self._carry(totals[node], errors[node], uncarried[node], is_last=last == self.end)
        self._combine_folds(totals)

    def _combine_strip(self, depth: int, strip: _Strip, results: dict[Reduction, Pointer]) -> None:
        stage = self.stage
        fetches_next_panel = depth > 0 and depth == stage.costliest(stage.depth + 1)
        for lanes in each_vector(strip.size, stage.widths):
            self.opened.fetch_ahead(strip.inputs, lanes, self.onward if fetches_next_panel else self.pitch)
            all_terms = self.opened.compute(stage.roots[depth], lanes, strip.sources)
            for node, terms in zip(stage.passes[depth], all_terms, strict=True):
                present = node.reducer.present(terms, lanes)
                store_whole(
                    results[node], lanes, node.reducer.combine(present, load_whole(results[node], lanes))
                )

    def _carry(self, totals: Pointer, errors: Pointer, uncarried: Pointer, is_last: bool) -> None:
        for lanes in self._each_register():
            total, error = carry(*(load_whole(buffer, lanes) for buffer in (totals, errors, uncarried)))
            store_whole(totals, lanes, choose(is_last, settle(total, error), total))
            store_whole(errors, lanes, error)
            store_whole(uncarried, lanes, 0.0)

    def _combine_folds(self, totals: dict[Reduction, Pointer]) -> None:
        """Halve a strip until it has one value for each column."""
        half = Variable(self.width)
        for _ in as_long_as(lambda: half.value > self.columns):
            half.value //= 2
            for lanes in each_whole(half.value, self.stage.widths.narrow):
                for node, values in totals.items():
                    low = load_whole(values, lanes)
                    high = load_whole(values + half.value, lanes)
                    high = node.reducer.present(high, _within(lanes, half.value))
                    store_whole(values, lanes, node.reducer.combine(high, low))

    def store(self, is_whole: bool) -> None:
        opened, stage = self.opened, self.stage
        streams = opened.streams()
        for strip in self._strips(stage.depth, self.begin, self.end):
            for lanes in each_aligned_vector(strip.goals[0], strip.size, stage.widths, streams):
                if stage.depth == stage.costliest(stage.depth + 1):
                    opened.fetch_ahead(strip.inputs, lanes, choose(is_whole, self.onward, 0))
                opened.store_results(strip.goals, lanes, strip.sources, streams)


def _within(lanes: Lanes, count: int) -> Lanes:
    return Lanes.at(lanes.start, lanes.kind.width, lesser(count - lanes.start, lanes.kind.width))


def _each_task(
    start: int, stop: int, inner: int, n: int, sections: int, stage: Stage
) -> Iterator[_PanelTask]:
    across = (inner + (stage.panel - 1)) // stage.panel
    for task in each(start, stop):
        outer = (task // across) // sections
        column = (task % across) * stage.panel
        columns = lesser(inner - column, stage.panel)
        group = Group(outer * inner + column, 1, columns, outer * n * inner + column, inner)
        yield _PanelTask(group, outer, (task // across) % sections, column)


@kernel
@traced
def reduce_panels(
    start: int, stop: int, operands: Operands, panels: Panels, this_round: int, sections: int, stage: Stage
) -> None:
    """Do one of the stage's rounds on the first `sections`. The round after its last stores the results."""
    opened = OpenStage(stage, operands, stage.panel, stage.panel)
    values = RowValues(opened, stage.panel)
    is_whole = this_round == WHOLE_ROWS
    finishes = is_whole | (this_round == stage.rounds[-1] + 1)
    with opened.running():
        for task in _each_task(start, stop, panels.inner, operands.n, sections, stage):
            group = task.group
            panel = _Panel(opened, values, task, panels)
            values.begin(group)
            for depth, (reductions, its_round) in enumerate(zip(stage.passes, stage.rounds, strict=True)):
                values.derive(group, depth)
                panel.repeat_over_folds(depth)
                with when(is_whole | (this_round == its_round)):
                    panel.reduce(depth)
                # A pass of this round saves its parts, and one of an earlier round has been merged.
                for node in reductions:
                    saving = panels.saved(stage, node, task, task.section), values.buffers[node]
                    recalling = values.buffers[node], panels.saved(stage, node, task, panels.sections)
                    goal, source = choose(this_round == its_round, saving, recalling)
                    _copy(goal, source, choose(this_round >= its_round, group.columns, 0), stage)
            with when(finishes):
                values.derive(group, stage.depth, writes=task.section == 0)
                if stage.element_results:
                    panel.repeat_over_folds(stage.depth)
                    panel.store(is_whole)
                for result, view in opened.element_results:
                    for chosen, value in values.amendments(group, result):
                        view.element(chosen.position)[0] = value


def _merged(
    opened: OpenStage, values: RowValues, panels: Panels, task: _PanelTask, reduction: Reduction, lanes: Lanes
) -> Vector:
    stage = opened.stage

    def saved(node: Reduction, section: int) -> Source:
        return from_array(node, panels.saved(stage, node, task, section))

    known = values.sources() | {node: saved(node, panels.sections) for node in stage.reductions}
    element = element_type(reduction.dtype)
    carries = reduction.reducer.carries(element)
    identity = reduction.reducer.start(element, lanes.kind.width)
    total, error = Variable(identity), Variable(identity)
    for section in each(0, panels.sections):
        parts = {node.part: saved(node, section) for node in stage.reductions}
        [part] = opened.compute([stage.merged(reduction)], lanes, known | parts)
        if carries:
            total.value, error.value = carry(total.value, error.value, part)
        else:
            total.value = reduction.reducer.combine(part, total.value)
    return settle(total.value, error.value) if carries else total.value


@kernel
@traced
def merge_sections(
    start: int, stop: int, operands: Operands, panels: Panels, this_round: int, stage: Stage
) -> None:
    """Reduce the parts that a round has left. A task is some columns of one outer."""
    opened = OpenStage(stage, operands, 1, stage.panel)
    values = RowValues(opened, stage.panel)
    with opened.running():
        for task in _each_task(start, stop, panels.inner, operands.n, 1, stage):
            values.begin(task.group)
            for node in stage.reductions:
                with when(this_round == stage.rounds[node.depth - 1]):
                    for lanes in each_register(task.group.columns, stage.widths.narrow):
                        result = _merged(opened, values, panels, task, node, lanes)
                        store(panels.saved(stage, node, task, panels.sections), lanes, result)
