"""The best path, exactly, from checkpoints.

Frames are cut into segments. The way forward keeps only the scores at the start of each. A path moves by at
most one cell a frame, so once its state at a segment's end is known, the way back needs only a cone of
scores, no wider than the segment is long.

A frame's scores are two arrays, the blanks' and then the labels', each after `PAD` spare elements.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s
from ..._simd.lanes import vectors
from ..._simd.memory import load_whole, splat, store_whole
from ..._simd.pointer import Pointer, one_register, stack_buffer
from ..._simd.vector import maximum, select
from .paths import Group, Paths
from .targets import PAD, Cells, Table, Targets, look_up, round_down, round_up

#: A task of the way forward takes a strip of cells through a block of frames, within the first-level cache.
#: It waits for no other task, because it also computes the triangle of cells to its left that it depends on.
STRIP, BLOCK = 512, 64
_STRIP_PITCH = PAD + BLOCK + STRIP
_STRIP_BUFFER = 4 * _STRIP_PITCH
# Scores that differ by less than this part of their size differ by rounding alone.
_TIE = 2.0**-48


class Scores(NamedTuple):
    blanks: Float64s
    pitch: int

    @inline
    def labels(self) -> Pointer:
        return self.blanks + self.pitch

    @inline
    def after(self, count: int) -> Scores:
        return Scores(self.blanks + count, self.pitch)

    @inline
    def frame(self, number: int) -> Scores:
        """Of the array of frames that starts here."""
        return Scores(one_register(self.blanks) + (2 * number * self.pitch + PAD), self.pitch)


@inline
def step(new: Scores, old: Scores, row: Pointer, cells: Cells, first: int, stop: int) -> None:
    """One frame, for whole vectors of cells."""
    goal, source, own, emitted = new.after(first), old.after(first), cells.after(first), splat(row, row[0])
    for lanes in vectors(row, round_up(row, stop - first)):
        blank = load_whole(source.blanks, lanes)
        before = maximum(blank, load_whole(source.labels() + -1, lanes))
        label = maximum(select(own.is_repeat(lanes), blank, before), load_whole(source.labels(), lanes))
        store_whole(goal.blanks, lanes, before + emitted)
        store_whole(goal.labels(), lanes, label + look_up(row, own.columns, lanes))


@inline
def _copy(goal: Scores, source: Scores, count: int) -> None:
    for lanes in vectors(goal.blanks, count):
        store_whole(goal.blanks, lanes, load_whole(source.blanks, lanes))
        store_whole(goal.labels(), lanes, load_whole(source.labels(), lanes))


@kernel
def advance_strips(
    start: int,
    stop: int,
    targets: Targets,
    table: Table,
    group: Group,
    after: Scores,
    before: Scores,
    first_row: int,
    strips: int,
) -> None:
    """Take each member's scores through one block of the table's rows. A task is a strip of a member."""
    buffer = Scores(stack_buffer(table.values, _STRIP_BUFFER), _STRIP_PITCH)
    last_frame = group.first_frame + first_row + BLOCK - 1
    for task in range(start, min(stop, (group.batch - group.first_sample) * strips)):
        member, low = task // strips, task % strips * STRIP
        sample = targets.sample(group.first_sample + member)
        rows, goal = table.rows(member, sample), after.frame(member)
        high = min(low + STRIP, round_up(rows.values, sample.labels + 1))
        if last_frame + 1 >= sample.frames or sample.labels > sample.frames or low >= high:
            continue
        first, count = sample.band(rows.values, last_frame)
        if high <= first or first + count <= low:
            for lanes in vectors(goal.blanks, high - low):
                store_whole(goal.blanks + low, lanes, -math.inf)
                store_whole(goal.labels() + low, lanes, -math.inf)
            continue
        origin = max(0, low - BLOCK)
        old, new = buffer.frame(0), buffer.frame(1)
        _copy(old, before.frame(member).after(origin), high - origin)
        _copy(new, old, high - origin)
        old.labels()[-1] = new.labels()[-1] = -math.inf
        for at in range(BLOCK):
            needed = round_down(rows.values, max(0, max(low, first) - (BLOCK - 1 - at)))
            reached = min(high, first + count)
            step(
                new,
                old,
                rows.row(first_row + at),
                sample.cells.after(origin),
                needed - origin,
                reached - origin,
            )
            old, new = new, old
        _copy(goal.after(low), old.after(low - origin), high - low)


@inline
def beats(score: float, other: float) -> bool:
    return score - other > min(abs(score) * _TIE, 1.0)


@inline
def _predecessor(scores: Scores, cell: int, is_label: bool, is_repeat: bool) -> tuple[int, float]:
    """(how many states back the best one is, its score). The latest wins a tie, so labels come early."""
    back, best = 0, scores.labels()[cell] if is_label else scores.blanks[cell]
    if is_label and beats(scores.blanks[cell], best):
        back, best = 1, scores.blanks[cell]
    if not (is_label and is_repeat) and beats(scores.labels()[cell - 1], best):
        back, best = 2 if is_label else 1, scores.labels()[cell - 1]
    return back, best


@kernel
def trace_segment(
    start: int,
    stop: int,
    targets: Targets,
    table: Table,
    group: Group,
    checkpoint: Scores,
    cones: Scores,
    paths: Paths,
) -> int:
    """Follow each member's path back through the table's rows, and count the drowning. A task is a member.

    Whatever the scores are, NaN too, a step goes back by at most one cell, and never beyond cell 0.
    """
    drowning = 0
    for member in range(start, min(stop, group.batch - group.first_sample)):
        number = group.first_sample + member
        sample = targets.sample(number)
        rows, count = table.rows(member, sample), group.frames_of(sample, table.span)
        if count < 0:
            continue
        # With more labels than frames there is no path, and the frames are visited only to look for NaN.
        fits = sample.labels <= sample.frames
        if group.first_frame + count == sample.frames:
            paths.begin(number, sample, 2 * sample.labels if fits else 0)
        state, log_prob = paths.state(number), 0.0
        origin, end = round_down(rows.values, max(0, state // 2 - count - 1)), state // 2 + 1
        cone, cells = cones.after(2 * member * (table.span + 1) * cones.pitch), sample.cells.after(origin)
        _copy(cone.frame(0), checkpoint.frame(member).after(origin), end - origin)
        cone.frame(0).labels()[-1] = -math.inf
        for at in range(count):
            first = round_down(rows.values, max(0, state // 2 - (count - at)))
            step(cone.frame(at + 1), cone.frame(at), rows.row(at), cells, first - origin, end - origin)
            cone.frame(at + 1).labels()[-1] = -math.inf
        for at in range(count - 1, -1, -1):
            cell, t = state // 2 - origin, group.first_frame + at
            back, best = _predecessor(cone.frame(at + 1), cell, state % 2 == 1, cells.repeats[cell] < 0)
            state -= back
            if fits and t + 1 == sample.frames:
                paths.totals[number] = best
            log_prob += paths.visit(number, sample, rows, at, t, state)
        drowning += paths.pause(number, group, state, log_prob)
    return drowning
