"""The plan for forced alignment. Python drives it a block of frames at a time, so Ctrl-C is heard."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._core.arguments import as_finite, as_integer, check_shape
from ..._core.dtypes import FLOAT64, INT64, Array
from ..._core.layout import Layout
from ..._core.masks import units_for
from ..._core.plans import Plan, planner, with_copies
from ..._core.samples import TOO_LARGE, Samples, within_int64
from ..._core.scratch import filled, scratch
from ..._runtime.kernels import Job
from ..._runtime.memory import allocate
from .grid import Grid, Skips, advance_panels, find_skips, trace_tiles
from .paths import PROGRESS, Group, Paths
from .plan import OPEN_TABLE, Batch, Inputs
from .targets import PAD, padded
from .viterbi import BLOCK, STRIP, Scores, advance_strips, trace_segment

# Samples go through their frames together for as long as they need less memory than this.
_GROUP_BYTES = 16 << 20
# The time that a cell takes, in the unit of a job's work.
_CELL_WORK = 24
_OPEN: Any = {
    Scores: (FLOAT64, ...),
    Grid: (FLOAT64, FLOAT64, FLOAT64, ..., ..., ..., ..., ...),
    Skips: (INT64, INT64, ..., ...),
}
_SCORES, _GRID, _SKIPS = (record(*fields) for record, fields in _OPEN.items())


class Alignment(NamedTuple):
    """What `ctc_align` returns."""

    path: Array
    spans: Array
    scores: Array
    log_prob: Array


def _in_blocks(length: float, frames: int) -> int:
    return min(max(frames, 1), BLOCK * max(1, round(length / BLOCK)))


def segment_length(frames: int, cells: int) -> int:
    """Checkpoints take frames * cells / length and a cone length**2, which is least in sum at this length."""
    return _in_blocks((frames * cells / 2) ** (1 / 3), frames)


def tile_shape(frames: int, cells: int) -> tuple[int, int]:
    """(frames, cells). Checkpoints, borders and one tile take least in sum when they are equal."""
    side = (frames * cells) ** (1 / 3)
    return _in_blocks(side, frames), min(cells, max(STRIP, padded(round(side))))


def _members(samples: int, size: int) -> int:
    """How many samples go together, if each needs `size` float64."""
    return max(1, min(samples, _GROUP_BYTES // (8 * size)))


def _as_penalty(value: Any, name: str) -> float:
    if (penalty := as_finite(value, name)) < 0.0:
        raise ValueError(f"{name} must not be negative, got {penalty}")
    return penalty


class _Jobs:
    """For `members` samples and `span` frames at a time, with their cells in `parts` of up to `width`."""

    def __init__(self, inputs: Inputs, paths: Paths, members: int, span: int, parts: int, width: int) -> None:
        self.gather = inputs.gather(members, span)
        fields: Any = inputs.batch, ..., ...
        self._shared: dict[str, Any] = {
            "targets": inputs.targets,
            "table": OPEN_TABLE,
            "group": Group(*fields),
        }
        self._paths, self._parts = paths, parts
        self._forward = members * parts, members * BLOCK * parts * width * _CELL_WORK
        self._back = members, members * span * min(width, span) * _CELL_WORK

    @cached_property
    def advance_strips(self) -> Job:
        return advance_strips.job(
            *self._forward, **self._shared, after=_SCORES, before=_SCORES, first_row=..., strips=self._parts
        )

    @cached_property
    def trace_segment(self) -> Job:
        return trace_segment.job(
            *self._back, **self._shared, checkpoint=_SCORES, cones=_SCORES, paths=self._paths
        )

    @cached_property
    def advance_panels(self) -> Job:
        return advance_panels.job(*self._forward, **self._shared, grid=_GRID, skips=_SKIPS, wave=...)

    @cached_property
    def trace_tiles(self) -> Job:
        return trace_tiles.job(*self._back, **self._shared, grid=_GRID, skips=_SKIPS, paths=self._paths)


class _Aligner:
    def __init__(self, inputs: Inputs, most_labels: int, skip_penalty: float) -> None:
        self.inputs, self.most_labels, self.skip_penalty = inputs, most_labels, skip_penalty
        arrays = INT64, INT64, inputs.losses.dtype, inputs.losses.dtype, FLOAT64, FLOAT64
        fields: Any = *arrays, inputs.frames, most_labels, inputs.wildcard
        self.jobs = lru_cache(64)(lambda *sizes: _Jobs(inputs, Paths(*fields), *sizes))

    def run(
        self, out: None, x: Array, labels: Array, frames: Array, counts: Array, optional: Any
    ) -> Alignment:
        inputs, size = self.inputs, self.inputs.batch
        batch = inputs.batch_of(labels, frames, counts)
        skips = None if optional is None else self._skips(batch.samples, optional)
        dtype, width, totals = inputs.losses.dtype, self.most_labels, allocate((size,), FLOAT64)
        path, spans = allocate((size, inputs.frames), INT64), allocate((size, width, 2), INT64)
        alignment = Alignment(path, spans, allocate((size, width), dtype), allocate((size,), dtype))
        results = *alignment, totals, allocate((size, PROGRESS), FLOAT64)
        if skips is None:
            drowning = self._by_cones(x, batch, results)
        else:
            drowning = self._by_tiles(x, batch, skips, results, range(size), None)
        if drowning and (units := units_for(totals, inputs.x.dtype)) is not None:
            if skips is None:
                units[batch.samples.counts > batch.samples.frames] = 0.0
                skips = self._skips(batch.samples, np.broadcast_to(0, labels.shape))
            for number in np.flatnonzero(units).tolist():
                self._by_tiles(x, batch, skips, results, range(number, number + 1), units[number:])
        return alignment

    @cached_property
    def _find_skips(self) -> Job:
        return find_skips.job(self.inputs.batch, 0, skips=_SKIPS, groups=INT64, counts=INT64, pitch=...)

    def _skips(self, samples: Samples, optional: Array) -> tuple[Any, ...]:
        """The fields of the `Skips`."""
        size, longest = samples.labels.shape
        groups = filled((size, longest), INT64, within_int64(optional[:, :longest]))
        skips = *allocate((2, size, longest + 2), INT64), longest + 2, self.skip_penalty
        if self._find_skips(*skips, groups, samples.counts, longest):
            used = np.arange(longest) < samples.counts[:, None]
            sample, place = np.argwhere(used & ((groups < 0) | (groups >= TOO_LARGE)))[0]
            raise ValueError(
                f"optional must be 0 for a required label, or a group's number from 1 to 2**62 - 1, "
                f"got {optional[sample, place]} at position {place} of sample {sample}"
            )
        return skips

    def _by_cones(self, x: Array, batch: Batch, results: tuple[Array, ...]) -> int:
        """Align every sample, with no skips. Returns how many are drowning."""
        inputs, frames, cells, drowning = self.inputs, batch.samples.most_frames, batch.passable_cells, 0
        span, strips, lengths = (
            segment_length(frames, cells),
            -(-cells // STRIP),
            batch.samples.frames.tolist(),
        )
        # A cone is a segment wide, two cells more, and then whole vectors at both ends.
        pitch, cone_pitch = PAD + cells, PAD + min(cells, padded(span + 2) + PAD)
        # The last two are for the blocks within a segment.
        slots = max(1, -(-frames // span)) + 2
        members = _members(inputs.batch, 2 * slots * pitch + span * (2 * cone_pitch + batch.columns))
        jobs = self.jobs(members, span, strips, min(cells, STRIP))
        arrays = *batch.targets, *batch.new_table(members, span)
        checkpoints, cones = scratch(slots, members, 2, pitch), scratch(members, span + 1, 2, cone_pitch)
        checkpoints[0] = -math.inf
        checkpoints[0, :, 0, PAD] = 0.0
        for first in range(0, inputs.batch, members):
            last = max(0, max(lengths[first : first + members]) - 1) // span
            for segment in range(last):
                jobs.gather(x, *arrays, first, segment * span, False)
                before = checkpoints[segment]
                for row in range(0, span, BLOCK):
                    after = checkpoints[segment + 1 if row + BLOCK == span else -1 - row // BLOCK % 2]
                    jobs.advance_strips(*arrays, first, segment * span, after, pitch, before, pitch, row)
                    before = after
            for segment in range(last, -1, -1):
                jobs.gather(x, *arrays, first, segment * span, inputs.from_logits)
                scores = checkpoints[segment], pitch, cones, cone_pitch
                drowning += jobs.trace_segment(*arrays, first, segment * span, *scores, *results)
        return drowning

    def _by_tiles(
        self, x: Array, batch: Batch, skips: tuple[Any, ...], results: tuple[Array, ...], numbers: range,
        units: Array | None,
    ) -> int:  # fmt: skip
        """Align every sample, or the one whose unit is first in `units`. Returns how many are drowning."""
        lengths, counts = (array[numbers.start : numbers.stop] for array in batch.samples[1:3])
        frames, cells = int(lengths.max(initial=0)), padded(int(counts.max(initial=0)) + 1)
        (span, width), planes, drowning = tile_shape(frames, cells), 1 if units is None else 2, 0
        panels, slots = -(-cells // width), max(1, -(-frames // span)) + 2
        frame = 2 * planes, PAD + width
        shapes = (slots, panels, *frame), (panels - 1, frames, 2 * planes), (span, *frame)
        members = _members(len(numbers), sum(map(math.prod, shapes)) + span * batch.columns)
        jobs = self.jobs(members, span, panels, width)
        arrays = *batch.targets, *batch.new_table(members, span, units)
        checkpoints, borders, tiles = (scratch(members, *shape) for shape in shapes)
        checkpoints[:, 0] = -math.inf
        checkpoints[:, 0, 0, ::2, PAD] = 0.0
        grid = checkpoints, borders, tiles, slots, panels, width, frames, planes, *skips
        for first in numbers[::members]:
            last = max(0, int(batch.samples.frames[first : first + members].max()) - 1) // span
            # The last segment is needed for its borders alone.
            for segment in range(last + (panels > 1)):
                jobs.gather(x, *arrays, first, segment * span, False)
                for wave in range(-(-span // BLOCK) + panels - 1):
                    jobs.advance_panels(*arrays, first, segment * span, *grid, wave)
            for segment in range(last, -1, -1):
                jobs.gather(x, *arrays, first, segment * span, self.inputs.from_logits)
                drowning += jobs.trace_tiles(*arrays, first, segment * span, *grid, *results)
        return drowning


@planner(arrays=5)
def plan_alignment(
    out: None, x: Layout, labels: Layout, frames: Layout, counts: Layout, optional: Layout | None,
    blank: Any, from_logits: Any, wildcard: Any, wildcard_penalty: Any, skip_penalty: Any,
) -> Plan:  # fmt: skip
    wildcard = None if wildcard is None else as_integer(wildcard, "wildcard")
    penalty = _as_penalty(wildcard_penalty, "wildcard_penalty")
    inputs = Inputs(x, labels, frames, counts, blank, from_logits, wildcard, penalty)
    if optional is not None:
        check_shape(optional, labels.shape, "optional", "that of labels")
    aligner = _Aligner(inputs, labels.shape[1], _as_penalty(skip_penalty, "skip_penalty"))
    return with_copies(aligner.run, inputs.x)
