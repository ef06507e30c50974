"""The best path, exactly, from checkpoints. It may skip groups of labels.

Frames are cut into segments and cells into panels, and the way forward keeps a grid: every panel's scores at
the start of each segment, and at each frame what crosses each border between panels. The way back computes
again just the tiles of that grid which the path visits.

Groups do not overlap, so only two scores cross a border: those of the label just before it, and of the blank
before the group that straddles it. The panel after the border has them as its cell -1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._core.lengths import BEYOND_ANY_LENGTH
from ..._core.masks import split_sum
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s, Int64s
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load_whole, splat, store_whole
from ..._simd.pointer import Pointer, one_register
from ..._simd.vector import Vector, fma, select
from .paths import Group, Paths
from .targets import PAD, Cells, Rows, Table, Targets, look_up
from .viterbi import Scores, beats, step

#: A task of the way forward takes a panel through this many frames.
BLOCK = 64


class Skips(NamedTuple):
    """For each cell of each sample, and one more: the first skip that ends in its blank or in a later one."""

    #: Its two cells. After the last skip, both are beyond the last cell.
    starts: Int64s
    ends: Int64s
    pitch: int
    penalty: float

    @inline
    def sample(self, number: int) -> Skips:
        first = number * self.pitch
        return Skips(self.starts + first, self.ends + first, self.pitch, self.penalty)


@kernel
def find_skips(start: int, stop: int, skips: Skips, groups: Int64s, counts: Int64s, pitch: int) -> int:
    """Fill in `skips` from each label's group, and count the bad ones of those. A task is a sample."""
    faults = 0
    for number in range(start, stop):
        own, group, count = skips.sample(number), groups + number * pitch, counts[number]
        own.starts[count + 1] = own.ends[count + 1] = first = last = count + 1
        for u in range(count, -1, -1):
            faults += u < count and not 0 <= group[u] < BEYOND_ANY_LENGTH
            if u and group[u - 1] > 0 and (u == count or group[u] != group[u - 1]):
                first, last = u - 1, u
                while first and group[first - 1] == group[first]:
                    first -= 1
            own.starts[u], own.ends[u] = first, last
    return faults


class _Frame(NamedTuple):
    """A panel's scores after one frame. With a unit they are fine parts, and the wholes follow them."""

    scores: Scores
    unit: float

    @inline
    def label(self, cell: int) -> int:
        """Where a cell's label is. Its blank is at `cell`."""
        return self.scores.pitch + cell

    @inline
    def read(self, at: int) -> tuple[float, float]:
        return self.scores.blanks[at], self.scores.blanks[at + 2 * self.scores.pitch] if self.unit else 0.0

    @inline
    def write(self, at: int, fine: float, whole: float) -> None:
        self.scores.blanks[at] = fine
        if self.unit:
            self.scores.blanks[at + 2 * self.scores.pitch] = whole

    @inline
    def read_lanes(self, at: int, lanes: Lanes) -> tuple[Vector, Vector]:
        fines = self.scores.blanks + at
        return load_whole(fines, lanes), load_whole(fines + 2 * self.scores.pitch, lanes)

    @inline
    def write_lanes(self, at: int, lanes: Lanes, fine: Vector, whole: Vector) -> None:
        store_whole(self.scores.blanks + at, lanes, fine)
        store_whole(self.scores.blanks + (at + 2 * self.scores.pitch), lanes, whole)


class Grid(NamedTuple):
    #: (members, slots, panels) frames. Slot s starts segment s, and the last slot is working space.
    checkpoints: Float64s
    #: (members, panels - 1, frames, planes, 2)
    borders: Float64s
    #: (members, the table's span) frames
    tiles: Float64s
    slots: int
    panels: int
    #: The cells in a panel.
    width: int
    frames: int
    #: 2 if the table has units, and otherwise 1.
    planes: int

    @inline
    def frame(self, frames: Pointer, number: int, unit: float) -> _Frame:
        return _Frame(Scores(one_register(frames), PAD + self.width).frame(number * self.planes), unit)

    @inline
    def checkpoint(self, member: int, slot: int, panel: int, unit: float) -> _Frame:
        return self.frame(self.checkpoints, (member * self.slots + slot) * self.panels + panel, unit)

    @inline
    def border(self, member: int, panel: int, t: int) -> Pointer:
        """What crosses into a panel other than the first."""
        return self.borders + ((member * (self.panels - 1) + panel - 1) * self.frames + t) * 2 * self.planes


@traced
def _larger(a: Vector, a_whole: Vector, b: Vector, b_whole: Vector, unit: float) -> tuple[Vector, Vector]:
    is_first = fma(a_whole - b_whole, unit, a - b) > 0.0
    return select(is_first, a, b), select(is_first, a_whole, b_whole)


@inline
def _split_step(new: _Frame, old: _Frame, fines: Pointer, wholes: Pointer, cells: Cells, count: int) -> None:
    """`step` on split scores."""
    emitted, emitted_whole = splat(fines, fines[0]), splat(fines, wholes[0])
    for lanes in vectors(fines, count):
        blank, blank_whole = old.read_lanes(0, lanes)
        label, label_whole = old.read_lanes(old.label(-1), lanes)
        before, before_whole = _larger(blank, blank_whole, label, label_whole, old.unit)
        new.write_lanes(0, lanes, before + emitted, before_whole + emitted_whole)
        is_repeat = cells.is_repeat(lanes)
        before, before_whole = select(is_repeat, blank, before), select(is_repeat, blank_whole, before_whole)
        label, label_whole = old.read_lanes(old.label(0), lanes)
        label, label_whole = _larger(before, before_whole, label, label_whole, old.unit)
        label_whole += look_up(wholes, cells.columns, lanes)
        new.write_lanes(new.label(0), lanes, label + look_up(fines, cells.columns, lanes), label_whole)


class _Panel(NamedTuple):
    """One member's cells from `low` to `high`."""

    grid: Grid
    member: int
    number: int
    low: int
    high: int
    cells: Cells
    skips: Skips
    rows: Rows

    @inline
    def skipping(self, frame: _Frame, end: int) -> tuple[float, float]:
        """The score of the skip that ends in cell `end`, before the frame that follows it."""
        fine, whole = frame.read(max(self.skips.starts[end] - self.low, -1))
        penalty, penalty_whole = split_sum(-self.skips.penalty, 0.0, 0.0, frame.unit)
        return fine + penalty, whole + penalty_whole

    @inline
    def advance(self, new: _Frame, old: _Frame, at: int, t: int) -> None:
        """Frame `t`, which is in row `at`."""
        rows, low, cells = self.rows, self.low, self.cells.after(self.low)
        if rows.unit:
            _split_step(new, old, rows.fines(at), rows.wholes(at), cells, self.high - low)
            emitted, emitted_whole = rows.fines(at)[0], rows.wholes(at)[0]
        else:
            step(new.scores, old.scores, rows.row(at), cells, self.high - low)
            emitted, emitted_whole = rows.row(at)[0], 0.0
        end = self.skips.ends[low] if t else self.high
        while end < self.high:
            fine, whole = self.skipping(old, end)
            fine, whole = fine + emitted, whole + emitted_whole
            other, other_whole = new.read(end - low)
            if (whole - other_whole) * rows.unit + (fine - other) > 0.0:
                new.write(end - low, fine, whole)
            end = self.skips.ends[end + 1]
        border = self.grid.border(self.member, self.number, t)
        for array in range(2 * self.grid.planes):
            new.scores.blanks[array * new.scores.pitch - 1] = border[array] if self.number else -math.inf

    @inline
    def hand_on(self, frame: _Frame, t: int) -> None:
        """Write what crosses into the next panel after frame `t`."""
        border, last = self.grid.border(self.member, self.number + 1, t), self.grid.width - 1
        start = min(max(self.skips.starts[self.high] - self.low, -1), last)
        for array in range(2 * self.grid.planes):
            border[array] = frame.scores.blanks[array * frame.scores.pitch + (last if array % 2 else start)]

    @inline
    def predecessor(self, frame: _Frame, state: int, may_skip: bool) -> tuple[int, float]:
        """(the best state to come from, its score). The latest wins a tie, so labels come early."""
        cell, is_label = state // 2, state % 2 == 1
        own = cell - self.low
        best, best_whole = frame.read(frame.label(own) if is_label else own)
        for way in range(3):
            if way == 0 and is_label:
                source, (fine, whole) = 2 * cell, frame.read(own)
            elif way == 1 and not (is_label and self.cells.repeats[cell] < 0):
                source, (fine, whole) = 2 * cell - 1, frame.read(frame.label(own - 1))
            elif way == 2 and may_skip and not is_label and self.skips.ends[cell] == cell:
                source, (fine, whole) = 2 * self.skips.starts[cell], self.skipping(frame, cell)
            else:
                continue
            if beats(fine, best - (whole - best_whole) * frame.unit):
                state, best, best_whole = source, fine, whole
        return state, best + best_whole


@kernel
def advance_panels(
    start: int, stop: int, targets: Targets, table: Table, group: Group, grid: Grid, skips: Skips, wave: int
) -> None:
    """Take panel p of each member through block `wave - p` of the table's rows. A task is such a panel.

    So the block before it and the panel before it were both done by the last wave.
    """
    segment = group.first_frame // table.span
    for task in range(start, min(stop, (group.batch - group.first_sample) * grid.panels)):
        member, number = task // grid.panels, task % grid.panels
        sample, own_skips = (
            targets.sample(group.first_sample + member),
            skips.sample(group.first_sample + member),
        )
        rows, first, low = table.rows(member, sample), (wave - number) * BLOCK, number * grid.width
        if first < 0 or low > sample.labels:
            continue
        high = min(low + grid.width, sample.labels + 1)
        panel = _Panel(grid, member, number, low, high, sample.cells, own_skips, rows)
        # A block has an even number of frames, so it ends in the next segment's slot.
        old = grid.checkpoint(member, segment + (first > 0), number, rows.unit)
        for at in range(first, min(first + BLOCK, group.frames_of(sample, table.span))):
            new = grid.checkpoint(member, segment + 1 if at % 2 else grid.slots - 1, number, rows.unit)
            panel.advance(new, old, at, group.first_frame + at)
            if high <= sample.labels:
                panel.hand_on(new, group.first_frame + at)
            old = new


@kernel
def trace_tiles(
    start: int,
    stop: int,
    targets: Targets,
    table: Table,
    group: Group,
    grid: Grid,
    skips: Skips,
    paths: Paths,
) -> int:
    """Follow each member's path back through the table's rows, and count the drowning. A task is a member.

    Whatever the scores are, NaN too, a step goes back to a state of the sample.
    """
    drowning = 0
    for member in range(start, min(stop, group.batch - group.first_sample)):
        number = group.first_sample + member
        sample = targets.sample(number)
        rows, left = table.rows(member, sample), group.frames_of(sample, table.span)
        if left < 0:
            continue
        if group.first_frame + left == sample.frames:
            paths.begin(number, sample, 2 * sample.labels)
        state, log_prob = paths.state(number), 0.0
        while left:
            own = state // 2 // grid.width
            low, high = own * grid.width, state // 2 + 1
            panel = _Panel(grid, member, own, low, high, sample.cells, skips.sample(number), rows)
            old = grid.checkpoint(member, group.first_frame // table.span, own, rows.unit)
            for at in range(left):
                new = grid.frame(grid.tiles, member * table.span + at, rows.unit)
                panel.advance(new, old, at, group.first_frame + at)
                old = new
            while left and state // 2 >= low:
                left -= 1
                t, frame = (
                    group.first_frame + left,
                    grid.frame(grid.tiles, member * table.span + left, rows.unit),
                )
                source, best = panel.predecessor(frame, state, t + 1 < sample.frames)
                if t + 1 == sample.frames:
                    paths.totals[number] = best
                if state % 2 == 0 and source < state - 1:
                    log_prob -= skips.penalty
                state = source
                log_prob += paths.visit(number, sample, rows, left, t, state)
        drowning += paths.pause(number, group, state, log_prob)
    return drowning
