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
from .nodes import ELEMENT, Node, Reduction, element_type
from .ports import Group, Operands, Ports, RowValues, Source, buffer_for, from_array, from_buffer
from .stage import Stage

#: The job that does every pass, for rows that are not cut into sections.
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

    def saved(self, stage: Stage, reduction: Reduction, outer: int, section: int, column: int) -> Pointer:
        number = next(at for at, own in enumerate(stage.reductions) if own is reduction)
        plane = (outer * (self.sections + 1) + section) * len(stage.reductions) + number
        return (
            retyped(skip_bytes(self.partials, plane * self.inner * stage.part_bytes), reduction.dtype)
            + column
        )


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

    def __init__(
        self, ports: Ports, values: RowValues, group: Group, panels: Panels, first: int, column: int
    ) -> None:
        self.ports, self.stage, self.values, self.columns = ports, ports.stage, values, group.columns
        self.begin, self.pitch, self.width = (
            group.corner + first * group.inner,
            panels.fold * group.inner,
            panels.fold * group.columns,
        )
        self.end = (
            group.corner
            + (lesser(first + panels.section, ports.operands.n) - 1) * group.inner
            + group.columns
        )
        #: How far the next task's panel lies from this one.
        self.onward = choose(
            column + group.columns < group.inner, group.columns, panels.section * group.inner - column
        )
        for view in (view for node, view in ports.inputs.items() if node.level == ELEMENT):
            self.onward = choose(view.array.mover == 0, self.onward, self.pitch)

    def strips(self, at: int, first: int, last: int) -> Iterator[_Strip]:
        """For a pass. Strips that touch share a window, whose cost short ones would not repay."""
        stage, nodes = self.stage, self.stage.in_pass(at)
        together = choose(self.width == self.pitch, stage.panel // self.width, 1)
        views = [view for _, view in self.ports.stored if at == stage.depth]
        for start in each(first, last, together * self.pitch):
            size = lesser(together * self.width, last - start)
            spans, goals = self.ports.read(nodes, start, size), [view.place(start, size) for view in views]
            for offset in each(0, size, self.width):
                own = {node: span + offset for node, span in spans.items()}
                sources = {node: from_buffer(node, self.values.buffers[node]) for node in stage.spread}
                sources |= {node: from_array(node, span) for node, span in own.items()}
                yield _Strip(
                    lesser(self.width, size - offset), own, sources, [goal + offset for goal in goals]
                )
            for view in views:
                view.write(start, size)

    def repeat_over_folds(self, depth: int) -> None:
        """Turn one value a column into one for each position in a strip."""
        for values in (self.values.buffers[node] for node in self.stage.spread if node.depth == depth):
            done = Variable(self.columns)
            for _ in as_long_as(lambda: done.value < self.width):
                _copy(values + done.value, values, done.value, self.stage)
                done.value *= 2

    def reduce(self, at: int) -> None:
        stage, reductions, narrow = self.stage, self.stage.passes[at], self.stage.widths.narrow
        totals = {own: self.values.buffers[own] for own in reductions}
        carried = [own for own in reductions if own.reducer.carries(element_type(own.dtype))]
        errors = {own: buffer_for(own, stage.panel) for own in carried}
        runs = totals | {own: buffer_for(own, stage.panel) for own in carried}
        for lanes in each_whole(self.width, narrow):
            for own, buffer in (*totals.items(), *errors.items(), *((own, runs[own]) for own in carried)):
                store_whole(buffer, lanes, own.reducer.identity(own.dtype))
        for first in each(self.begin, self.end, UNCARRIED_TERMS * self.pitch):
            last = lesser(first + UNCARRIED_TERMS * self.pitch, self.end)
            for count, spans, sources, _ in self.strips(at, first, last):
                for lanes in each_vector(count, stage.widths):
                    self.ports.fetch_ahead(
                        spans,
                        lanes,
                        self.onward if at == stage.costliest(stage.depth + 1) > 0 else self.pitch,
                    )
                    for own, terms in zip(
                        reductions, self.ports.compute(stage.roots[at], lanes, sources), strict=True
                    ):
                        terms = own.reducer.present(terms, lanes)
                        store_whole(
                            runs[own], lanes, own.reducer.combine(terms, load_whole(runs[own], lanes))
                        )
            for own in carried:
                for lanes in each_whole(self.width, narrow):
                    total, error = carry(
                        *(load_whole(buffers[own], lanes) for buffers in (totals, errors, runs))
                    )
                    store_whole(totals[own], lanes, choose(last == self.end, settle(total, error), total))
                    store_whole(errors[own], lanes, error)
                    store_whole(runs[own], lanes, 0.0)
        half = Variable(self.width)
        for _ in as_long_as(lambda: half.value > self.columns):
            half.value //= 2
            for lanes in each_whole(half.value, narrow):
                for own, values in totals.items():
                    low = load_whole(values, lanes)
                    high = own.reducer.present(
                        load_whole(values + half.value, lanes), _within(lanes, half.value)
                    )
                    store_whole(values, lanes, own.reducer.combine(high, low))

    def store(self, is_whole: int) -> None:
        ports, stage, streams = self.ports, self.stage, self.ports.streams()
        for count, spans, sources, goals in self.strips(stage.depth, self.begin, self.end):
            for lanes in each_aligned_vector(goals[0], count, stage.widths, streams):
                if stage.depth == stage.costliest(stage.depth + 1):
                    ports.fetch_ahead(spans, lanes, choose(is_whole, self.onward, 0))
                ports.store(goals, lanes, ports.compute(stage.roots[-1], lanes, sources), streams)


def _within(lanes: Lanes, count: int) -> Lanes:
    return Lanes.at(lanes.start, lanes.kind.width, lesser(count - lanes.start, lanes.kind.width))


def _each_group(
    start: int, stop: int, panels: Panels, n: int, parts: int, stage: Stage
) -> Iterator[tuple[Group, int, int, int]]:
    """A task is (outer, one of `parts`, some columns). Yields (their group, outer, part, column)."""
    inner, across = panels.inner, (panels.inner + (stage.panel - 1)) // stage.panel
    for task in each(start, stop):
        outer, part, column = task // across // parts, task // across % parts, task % across * stage.panel
        columns = lesser(inner - column, stage.panel)
        yield (
            Group(outer * inner + column, 1, columns, outer * n * inner + column, inner),
            outer,
            part,
            column,
        )


@kernel
@traced
def reduce_panels(
    start: int, stop: int, operands: Operands, panels: Panels, job: int, parts: int, stage: Stage
) -> None:
    """Do one of the stage's jobs on the first `parts` sections. The job after its last stores the results."""
    ports, last_job = Ports(stage, operands, stage.panel, stage.panel), stage.jobs[-1] + 1
    values, finishes = RowValues(ports, stage.panel), (job == WHOLE_ROWS) | (job == last_job)
    with ports.running():
        for group, outer, section, column in _each_group(start, stop, panels, operands.n, parts, stage):
            panel = _Panel(ports, values, group, panels, section * panels.section, column)
            values.begin(group)
            for at, (reductions, own_job) in enumerate(zip(stage.passes, stage.jobs, strict=True)):
                values.derive(group, at)
                panel.repeat_over_folds(at)
                with when((job == WHOLE_ROWS) | (job == own_job)):
                    panel.reduce(at)
                for own in reductions:
                    part, whole = (
                        panels.saved(stage, own, outer, at, column) for at in (section, panels.sections)
                    )
                    sides = choose(job == own_job, (part, values.buffers[own]), (values.buffers[own], whole))
                    _copy(*sides, choose(job >= own_job, group.columns, 0), stage)
            with when(finishes):
                values.derive(group, stage.depth, section == 0)
                if ports.stored:
                    panel.repeat_over_folds(stage.depth)
                    panel.store(job == WHOLE_ROWS)
                for result, view in ports.stored:
                    for position, value in values.amendments(group, result):
                        view.element(position)[0] = value


@kernel
@traced
def merge_sections(start: int, stop: int, operands: Operands, panels: Panels, job: int, stage: Stage) -> None:
    """Reduce the parts that a job has left. A task is (outer, some columns)."""
    ports = Ports(stage, operands, 1, stage.panel)
    values = RowValues(ports, stage.panel)
    with ports.running():
        for group, outer, _, column in _each_group(start, stop, panels, operands.n, 1, stage):
            values.begin(group)
            for own in stage.reductions:
                with when(job == stage.jobs[own.depth - 1]):
                    for lanes in each_register(group.columns, stage.widths.narrow):

                        def saved(reduction: Reduction, section: int) -> Pointer:
                            return panels.saved(stage, reduction, outer, section, column)

                        element, known = element_type(own.dtype), values.sources()
                        known |= {
                            node: from_array(node, saved(node, panels.sections)) for node in stage.reductions
                        }
                        total, error = (
                            Variable(own.reducer.start(element, lanes.kind.width)) for _ in range(2)
                        )
                        for section in each(0, panels.sections):
                            parts = {
                                node.part: from_array(node, saved(node, section)) for node in stage.reductions
                            }
                            [part] = ports.compute([stage.merged(own)], lanes, known | parts)
                            if own.reducer.carries(element):
                                total.value, error.value = carry(total.value, error.value, part)
                            else:
                                total.value = own.reducer.combine(part, total.value)
                        result = (
                            settle(total.value, error.value) if own.reducer.carries(element) else total.value
                        )
                        store(saved(own, panels.sections), lanes, result)
