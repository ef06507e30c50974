"""Forced alignment. Python drives it a block of frames at a time, so Ctrl-C is heard."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core import tables
from ..._core.arguments import as_finite, as_integer_array, check_shape
from ..._core.dtypes import FLOAT64, INT64, Array
from ..._core.jobs import job
from ..._core.lengths import BEYOND_ANY_LENGTH
from ..._core.losses import units_for
from ..._core.samples import within_int64
from ..._runtime.memory import allocate, filled, scratch
from .grid import WAVE_FRAMES, Grid, advance_panels, trace_tiles
from .paths import PROGRESS_FIELDS, BestPaths, Interval
from .plan import Batch
from .skips import Skips, find_skips
from .targets import PAD, Table, padded

# A narrower panel would spend too much of its time on its borders.
_LEAST_PANEL_CELLS = 512
# Samples go through their frames together for as long as they need less memory than this.
_TOGETHER_BYTES = 16 << 20
# The time that a cell takes, in the unit of a job's work.
_VITERBI_CELL_WORK = 24


class Alignment(NamedTuple):
    """What `ctc_align` returns."""

    path: Array
    spans: Array
    scores: Array
    log_prob: Array


def _tile_shape(frames: int, cells: int) -> tuple[int, int]:
    """(frames, cells). Checkpoints, borders and one tile take least in sum when they are equal."""
    best_length = (frames * cells) ** (1 / 3)
    tile_frames = WAVE_FRAMES * max(1, round(best_length / WAVE_FRAMES))
    tile_cells = max(_LEAST_PANEL_CELLS, padded(round(best_length)))
    return min(max(frames, 1), tile_frames), min(cells, tile_cells)


def _as_penalty(value: Any, name: str) -> float:
    penalty = as_finite(value, name)
    if penalty < 0.0:
        raise ValueError(f"{name} must not be negative, got {penalty}")
    return penalty


def _skips_for(batch: Batch, optional: Any, penalty: float) -> Skips:
    size, longest = batch.samples.labels.shape
    counts = batch.samples.counts
    if optional is None:
        groups = filled((size, longest), INT64, 0)
    else:
        optional = as_integer_array(optional, "optional")
        check_shape(optional, (size, batch.width), "optional", "that of labels")
        groups = filled((size, longest), INT64, within_int64(optional[:, :longest]))
    pitch = longest + 2
    starts, ends = allocate((2, size, pitch), INT64)
    skips = tables.table(Skips, starts, ends, pitch, penalty)
    bad_groups = job(find_skips)(tasks=size, work=0, skips=skips, groups=groups, counts=counts, pitch=longest)
    if bad_groups:
        is_used = np.arange(longest) < counts[:, None]
        sample, place = np.argwhere(is_used & ((groups < 0) | (groups >= BEYOND_ANY_LENGTH)))[0]
        raise ValueError(
            f"optional must be 0 for a required label, or a group's number from 1 to 2**62 - 1, "
            f"got {optional[sample, place]} at position {place} of sample {sample}"
        )
    return skips


def _new_grid(batch: Batch, numbers: range, units: Array | None) -> tuple[Any, Table]:
    """(a `Grid` of arrays, its table), for as many of these samples as go together."""
    chosen = slice(numbers.start, numbers.stop)
    frames = int(batch.samples.frames[chosen].max(initial=0))
    cells = padded(int(batch.samples.counts[chosen].max(initial=0)) + 1)
    tile_frames, panel_cells = _tile_shape(frames, cells)
    panels = -(-cells // panel_cells)
    intervals = max(1, -(-frames // tile_frames))
    # One more for the end of the last interval, and one as working space.
    checkpoint_count = intervals + 2
    arrays = 2 if units is None else 4
    scores_shape = (arrays, PAD + panel_cells)
    shapes = (
        (checkpoint_count, panels, *scores_shape),
        (panels - 1, frames, arrays),
        (tile_frames, *scores_shape),
    )
    sample_bytes = FLOAT64.itemsize * (sum(map(math.prod, shapes)) + tile_frames * batch.columns)
    members = max(1, min(len(numbers), _TOGETHER_BYTES // sample_bytes))

    table = batch.new_table(members, tile_frames, units)
    checkpoints, borders, tiles = scratch(FLOAT64, *((members, *shape) for shape in shapes))
    before_first_frame = checkpoints[:, 0]
    before_first_frame[...] = -math.inf
    before_first_frame[:, 0, ::2, PAD] = 0.0  # the first cell's blank
    sizes = checkpoint_count, panels, panel_cells, frames, arrays
    return tables.table(Grid, checkpoints, borders, tiles, *sizes), table


class Aligner:
    def __init__(self, batch: Batch, wildcard_penalty: Any, skip_penalty: Any, optional: Any) -> None:
        self.batch = batch
        self.wildcard_penalty = _as_penalty(wildcard_penalty, "wildcard_penalty")
        self.skips = _skips_for(batch, optional, _as_penalty(skip_penalty, "skip_penalty"))
        self.may_skip = optional is not None
        size, frames, width = batch.size, batch.logits.frames, batch.width
        self.alignment = Alignment(
            path=allocate((size, frames), INT64),
            spans=allocate((size, width, 2), INT64),
            scores=allocate((size, width), batch.dtype),
            log_prob=allocate((size,), batch.dtype),
        )
        self.totals = allocate((size,), FLOAT64)
        progress = allocate((size, PROGRESS_FIELDS), FLOAT64)
        self.paths = tables.table(
            BestPaths, *self.alignment, self.totals, progress, frames, width, batch.wildcard
        )

    def run(self) -> Alignment:
        batch = self.batch
        drowning = self._align(range(batch.size), None)
        units = units_for(self.totals, batch.x.dtype) if drowning else None
        if units is not None:
            if not self.may_skip:
                units[batch.samples.counts > batch.samples.frames] = 0.0  # these have no path
            for number in np.flatnonzero(units).tolist():
                self._align(range(number, number + 1), units[number:])
        return self.alignment

    def _align(self, numbers: range, units: Array | None) -> int:
        """Align every sample, or the one whose unit is first in `units`. Returns how many are drowning."""
        grid, table = _new_grid(self.batch, numbers, units)
        members = len(grid.tiles)
        drowning = 0
        for first_sample in numbers[::members]:
            frames = int(self.batch.samples.frames[first_sample : first_sample + members].max())
            interval_starts = range(0, max(frames, 1), table.frames)
            # The last interval is needed for its borders alone.
            for first_frame in interval_starts if grid.panels > 1 else interval_starts[:-1]:
                self._go_forward(grid, table, first_sample, first_frame)
            for first_frame in reversed(interval_starts):
                drowning += self._go_back(grid, table, first_sample, first_frame)
        return drowning

    def _go_forward(self, grid: Any, table: Table, first_sample: int, first_frame: int) -> None:
        batch = self.batch
        batch.gather(table, first_sample, first_frame, False, self.wildcard_penalty)
        interval = tables.table(Interval, batch.size, first_sample, first_frame)
        tasks = len(grid.tiles) * grid.panels
        blocks = -(-table.frames // WAVE_FRAMES)
        for wave in range(blocks + grid.panels - 1):
            job(advance_panels)(
                tasks=tasks,
                work=tasks * WAVE_FRAMES * grid.panel_cells * _VITERBI_CELL_WORK,
                targets=batch.targets,
                table=table,
                interval=interval,
                grid=grid,
                skips=self.skips,
                wave=wave,
            )

    def _go_back(self, grid: Any, table: Table, first_sample: int, first_frame: int) -> int:
        """Only the results' scores need normalised rows: all paths through a frame share its offset."""
        batch = self.batch
        batch.gather(table, first_sample, first_frame, batch.from_logits, self.wildcard_penalty)
        members = len(grid.tiles)
        return job(trace_tiles, batch.dtype)(
            tasks=members,
            work=members * table.frames * min(grid.panel_cells, table.frames) * _VITERBI_CELL_WORK,
            targets=batch.targets,
            table=table,
            interval=tables.table(Interval, batch.size, first_sample, first_frame),
            grid=grid,
            skips=self.skips,
            paths=self.paths,
        )
