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
from .grid import BLOCK, Grid, Skips, advance_panels, find_skips, trace_tiles
from .paths import PROGRESS, Group, Paths
from .plan import Batch
from .targets import PAD, Table, padded

# A narrower panel would spend too much of its time on its borders.
_LEAST_PANEL_CELLS = 512
# Samples go through their frames together for as long as they need less memory than this.
_GROUP_BYTES = 16 << 20
# The time that a cell takes, in the unit of a job's work.
_CELL_WORK = 24


class Alignment(NamedTuple):
    """What `ctc_align` returns."""

    path: Array
    spans: Array
    scores: Array
    log_prob: Array


def tile_shape(frames: int, cells: int) -> tuple[int, int]:
    """(frames, cells). Checkpoints, borders and one tile take least in sum when they are equal."""
    side = (frames * cells) ** (1 / 3)
    tile_frames = BLOCK * max(1, round(side / BLOCK))
    tile_cells = max(_LEAST_PANEL_CELLS, padded(round(side)))
    return min(max(frames, 1), tile_frames), min(cells, tile_cells)


def _members(samples: int, size: int) -> int:
    """How many samples go together, if each needs `size` float64."""
    return max(1, min(samples, _GROUP_BYTES // (8 * size)))


def _as_penalty(value: Any, name: str) -> float:
    if (penalty := as_finite(value, name)) < 0.0:
        raise ValueError(f"{name} must not be negative, got {penalty}")
    return penalty


class Aligner:
    def __init__(self, batch: Batch, wildcard_penalty: Any, skip_penalty: Any) -> None:
        self.batch, self.wildcard_penalty = batch, _as_penalty(wildcard_penalty, "wildcard_penalty")
        self.skip_penalty, size, frames, width = (
            _as_penalty(skip_penalty, "skip_penalty"),
            batch.size,
            batch.logits.frames,
            batch.width,
        )
        path, spans = allocate((size, frames), INT64), allocate((size, width, 2), INT64)
        self.alignment = Alignment(
            path, spans, allocate((size, width), batch.dtype), allocate((size,), batch.dtype)
        )
        self.totals = allocate((size,), FLOAT64)
        self.paths = tables.table(
            Paths,
            *self.alignment,
            self.totals,
            allocate((size, PROGRESS), FLOAT64),
            frames,
            width,
            batch.wildcard,
        )

    def run(self, optional: Any) -> Alignment:
        batch, samples = self.batch, self.batch.samples
        required = np.broadcast_to(0, (batch.size, batch.width))
        skips = self._skips(required if optional is None else as_integer_array(optional, "optional"))
        drowning = self._by_tiles(skips, range(batch.size), None)
        if drowning and (units := units_for(self.totals, batch.x.dtype)) is not None:
            if optional is None:
                units[samples.counts > samples.frames] = 0.0
            for number in np.flatnonzero(units).tolist():
                self._by_tiles(skips, range(number, number + 1), units[number:])
        return self.alignment

    def _skips(self, optional: Array) -> Skips:
        (size, longest), counts = self.batch.samples.labels.shape, self.batch.samples.counts
        check_shape(optional, (size, self.batch.width), "optional", "that of labels")
        groups = filled((size, longest), INT64, within_int64(optional[:, :longest]))
        skips = tables.table(Skips, *allocate((2, size, longest + 2), INT64), longest + 2, self.skip_penalty)
        if job(find_skips)(tasks=size, work=0, skips=skips, groups=groups, counts=counts, pitch=longest):
            used = np.arange(longest) < counts[:, None]
            sample, place = np.argwhere(used & ((groups < 0) | (groups >= BEYOND_ANY_LENGTH)))[0]
            raise ValueError(
                f"optional must be 0 for a required label, or a group's number from 1 to 2**62 - 1, "
                f"got {optional[sample, place]} at position {place} of sample {sample}"
            )
        return skips

    def _segment(self, table: Table, first: int, segment: int, is_last_visit: bool) -> Group:
        """Fill the table."""
        batch, frame = self.batch, segment * table.span
        batch.gather(table, first, frame, is_last_visit and batch.from_logits, self.wildcard_penalty)
        return tables.table(Group, batch.size, first, frame)

    def _by_tiles(self, skips: Skips, numbers: range, units: Array | None) -> int:
        """Align every sample, or the one whose unit is first in `units`. Returns how many are drowning."""
        batch = self.batch
        lengths, counts = (array[numbers.start : numbers.stop] for array in batch.samples[1:3])
        frames, cells = int(lengths.max(initial=0)), padded(int(counts.max(initial=0)) + 1)
        (span, width), planes, drowning = tile_shape(frames, cells), 1 if units is None else 2, 0
        panels, slots = -(-cells // width), max(1, -(-frames // span)) + 2
        frame = 2 * planes, PAD + width
        shapes = (slots, panels, *frame), (panels - 1, frames, 2 * planes), (span, *frame)
        members = _members(len(numbers), sum(map(math.prod, shapes)) + span * batch.columns)
        table = batch.new_table(members, span, units)
        checkpoints, borders, tiles = scratch(FLOAT64, *((members, *shape) for shape in shapes))
        checkpoints[:, 0] = -math.inf
        checkpoints[:, 0, 0, ::2, PAD] = 0.0
        grid = tables.table(Grid, checkpoints, borders, tiles, slots, panels, width, frames, planes)
        forward = {"tasks": members * panels, "work": members * BLOCK * panels * width * _CELL_WORK}
        back = {"tasks": members, "work": members * span * min(width, span) * _CELL_WORK}
        shared = {"targets": batch.targets, "table": table}
        for first in numbers[::members]:
            last = max(0, int(batch.samples.frames[first : first + members].max()) - 1) // span
            # The last segment is needed for its borders alone.
            for segment in range(last + (panels > 1)):
                group = self._segment(table, first, segment, False)
                for wave in range(-(-span // BLOCK) + panels - 1):
                    job(advance_panels)(**forward, **shared, group=group, grid=grid, skips=skips, wave=wave)
            for segment in range(last, -1, -1):
                group = self._segment(table, first, segment, True)
                drowning += job(trace_tiles, batch.dtype)(
                    **back, **shared, group=group, grid=grid, skips=skips, paths=self.paths
                )
        return drowning
