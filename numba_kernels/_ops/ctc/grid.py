"""The best path, exactly, from checkpoints. It may skip groups of labels.

Frames are cut into intervals and cells into panels, and the way forward keeps a grid: every panel's scores at
the start of each interval, and at each frame what crosses each border between panels. The way back computes
again just the tiles of that grid which the path visits.

Groups do not overlap, so only two scores cross a border: those of the label just before it, and of the blank
before the group that straddles it. The panel after the border has them as its cell -1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.masks import split_sum
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s
from ..._simd.pointer import Pointer, one_register
from .paths import BestPaths, Interval
from .skips import Skips
from .targets import PAD, CellLabels, Table, TableRows, Targets
from .viterbi import FrameScores, beats, split_step, step

#: A task of the way forward takes a panel through this many frames. It must be even.
WAVE_FRAMES = 64


class Grid(NamedTuple):
    #: (members, checkpoint_count, panels) `FrameScores`. Checkpoint i starts interval i, and the last one is
    #: working space.
    checkpoints: Float64s
    #: (members, panels - 1, frames, arrays)
    borders: Float64s
    #: (members, the table's frames) `FrameScores`
    tiles: Float64s
    checkpoint_count: int
    panels: int
    panel_cells: int
    frames: int
    #: Those of one `FrameScores`: 4 if the table has units, and otherwise 2.
    arrays: int

    @inline
    def scores_in(self, memory: Pointer, number: int, unit: float) -> FrameScores:
        pitch = PAD + self.panel_cells
        return FrameScores(one_register(memory) + (number * self.arrays * pitch + PAD), pitch, unit)

    @inline
    def checkpoint(self, member: int, number: int, panel: int, unit: float) -> FrameScores:
        first_panel = (member * self.checkpoint_count + number) * self.panels
        return self.scores_in(self.checkpoints, first_panel + panel, unit)

    @inline
    def border(self, member: int, panel: int, t: int) -> Pointer:
        """What crosses into a panel other than the first."""
        number = member * (self.panels - 1) + panel - 1
        return self.borders + (number * self.frames + t) * self.arrays


class _GridPanel(NamedTuple):
    """One member's cells from `low` to `high`."""

    grid: Grid
    member: int
    number: int
    low: int
    high: int
    cells: CellLabels
    skips: Skips
    rows: TableRows

    @inline
    def skip_start(self, end: int) -> int:
        """The cell of this panel in which the skip to cell `end` starts: -1 if it crossed the border."""
        return max(self.skips.starts[end] - self.low, -1)

    @inline
    def skip_score(self, scores: FrameScores, end: int) -> tuple[float, float]:
        """That of the skip that ends in cell `end`, before the frame that follows it."""
        fine, whole = scores.read(self.skip_start(end))
        penalty, penalty_whole = split_sum(-self.skips.penalty, 0.0, 0.0, scores.unit)
        return fine + penalty, whole + penalty_whole

    @inline
    def take_skips(self, new: FrameScores, old: FrameScores, emitted: float, emitted_whole: float) -> None:
        """Raise each blank that a skip reaches with a better score."""
        end = self.skips.ends[self.low]
        while end < self.high:
            fine, whole = self.skip_score(old, end)
            fine += emitted
            whole += emitted_whole
            other, other_whole = new.read(end - self.low)
            if (whole - other_whole) * self.rows.unit + (fine - other) > 0.0:
                new.write(end - self.low, fine, whole)
            end = self.skips.ends[end + 1]

    @inline
    def advance(self, new: FrameScores, old: FrameScores, at: int, t: int) -> None:
        """Frame `t`, which is in row `at`."""
        rows = self.rows
        cells = self.cells.after(self.low)
        if rows.unit:
            split_step(new, old, rows.fines(at), rows.wholes(at), cells, self.high - self.low)
            emitted = rows.fines(at)[0]
            emitted_whole = rows.wholes(at)[0]
        else:
            step(new, old, rows.row(at), cells, self.high - self.low)
            emitted = rows.row(at)[0]
            emitted_whole = 0.0
        if t:
            self.take_skips(new, old, emitted, emitted_whole)
        border = self.grid.border(self.member, self.number, t)
        for array in range(self.grid.arrays):
            new.blanks[array * new.pitch - 1] = border[array] if self.number else -math.inf

    @inline
    def hand_on(self, scores: FrameScores, t: int) -> None:
        """Write what crosses into the next panel after frame `t`."""
        border = self.grid.border(self.member, self.number + 1, t)
        label_cell = self.grid.panel_cells - 1
        blank_cell = min(self.skip_start(self.high), label_cell)
        for array in range(self.grid.arrays):
            holds_labels = array % 2 == 1
            border[array] = scores.blanks[array * scores.pitch + (label_cell if holds_labels else blank_cell)]

    @inline
    def predecessor(self, scores: FrameScores, state: int, may_skip: bool) -> tuple[int, float]:
        """(the best state to come from, its score). The latest wins a tie, so labels come early."""
        cell = state // 2
        is_label = state % 2 == 1
        in_panel = cell - self.low
        best_state = state
        best, best_whole = scores.read(scores.label_at(in_panel) if is_label else in_panel)
        if is_label:
            fine, whole = scores.read(in_panel)
            if beats(fine, whole, best, best_whole, scores.unit):
                best_state = 2 * cell
                best, best_whole = fine, whole
        needs_blank = is_label and self.cells.repeats[cell] < 0
        if not needs_blank:
            fine, whole = scores.read(scores.label_at(in_panel - 1))
            if beats(fine, whole, best, best_whole, scores.unit):
                best_state = 2 * cell - 1
                best, best_whole = fine, whole
        if may_skip and not is_label and self.skips.ends[cell] == cell:
            fine, whole = self.skip_score(scores, cell)
            if beats(fine, whole, best, best_whole, scores.unit):
                best_state = 2 * self.skips.starts[cell]
                best, best_whole = fine, whole
        return best_state, best + best_whole


@kernel
def advance_panels(
    start: int,
    stop: int,
    targets: Targets,
    table: Table,
    interval: Interval,
    grid: Grid,
    skips: Skips,
    wave: int,
) -> None:
    """Take panel p of each member through block `wave - p` of the table's rows. A task is such a panel.

    So the block before it and the panel before it were both done by the last wave.
    """
    started_at = interval.first_frame // table.frames
    ends_at = started_at + 1
    spare = grid.checkpoint_count - 1
    for task in range(start, min(stop, interval.samples_left() * grid.panels)):
        member = task // grid.panels
        panel_number = task % grid.panels
        number = interval.first_sample + member
        sample = targets.sample(number)
        rows = table.rows(member, sample)
        first = (wave - panel_number) * WAVE_FRAMES
        low = panel_number * grid.panel_cells
        if first < 0 or low > sample.labels:
            continue
        high = min(low + grid.panel_cells, sample.labels + 1)
        panel = _GridPanel(grid, member, panel_number, low, high, sample.cells, skips.sample(number), rows)
        old = grid.checkpoint(member, ends_at if first else started_at, panel_number, rows.unit)
        for at in range(first, min(first + WAVE_FRAMES, interval.frames_of(sample, table.frames))):
            # The frames go to these two in turn, so that a block's last is in the next interval's checkpoint.
            new = grid.checkpoint(member, ends_at if at % 2 else spare, panel_number, rows.unit)
            panel.advance(new, old, at, interval.first_frame + at)
            if high <= sample.labels:
                panel.hand_on(new, interval.first_frame + at)
            old = new


@inline
def _fill_tile(panel: _GridPanel, first_frame: int, count: int, table_frames: int) -> None:
    """Compute the panel's scores again for `count` frames from the start of an interval."""
    grid = panel.grid
    unit = panel.rows.unit
    old = grid.checkpoint(panel.member, first_frame // table_frames, panel.number, unit)
    for at in range(count):
        new = grid.scores_in(grid.tiles, panel.member * table_frames + at, unit)
        panel.advance(new, old, at, first_frame + at)
        old = new


@kernel
def trace_tiles(
    start: int,
    stop: int,
    targets: Targets,
    table: Table,
    interval: Interval,
    grid: Grid,
    skips: Skips,
    paths: BestPaths,
) -> int:
    """Follow each member's path back through the table's rows, and count the drowning. A task is a member.

    Whatever the scores are, NaN too, a step goes back to a state of the sample.
    """
    drowning = 0
    for member in range(start, min(stop, interval.samples_left())):
        number = interval.first_sample + member
        sample = targets.sample(number)
        if interval.is_after(sample):
            continue
        rows = table.rows(member, sample)
        left = interval.frames_of(sample, table.frames)
        if interval.first_frame + left == sample.frames:
            paths.begin(number, sample)
        state = paths.state(number)
        log_prob = 0.0
        while left:
            panel_number = state // 2 // grid.panel_cells
            low = panel_number * grid.panel_cells
            high = state // 2 + 1
            panel = _GridPanel(
                grid, member, panel_number, low, high, sample.cells, skips.sample(number), rows
            )
            _fill_tile(panel, interval.first_frame, left, table.frames)
            while left and state // 2 >= low:
                left -= 1
                t = interval.first_frame + left
                is_last_frame = t + 1 == sample.frames
                scores = grid.scores_in(grid.tiles, member * table.frames + left, rows.unit)
                source, best = panel.predecessor(scores, state, not is_last_frame)
                if is_last_frame:
                    paths.totals[number] = best
                is_skip = state % 2 == 0 and source < state - 1
                if is_skip:
                    log_prob -= skips.penalty
                state = source
                log_prob += paths.visit(number, sample, rows, left, t, state)
        log_prob = paths.pause(number, state, log_prob)
        if interval.first_frame == 0:
            drowning += paths.finish(number, log_prob)
    return drowning
