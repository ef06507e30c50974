"""The plan for forced alignment. Python drives it a block of frames at a time, so Ctrl-C is heard."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.dtypes import FLOAT64, INT64, Array, converted
from ..._core.layout import Layout
from ..._core.plans import Plan, planner, with_copies
from .plan import Inputs, scratch
from .targets import PAD, padded
from .viterbi import BLOCK, STRIP, Group, Paths, Scores, advance_strips, trace_segment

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


def segment_length(frames: int, cells: int) -> int:
    """Checkpoints take frames * cells / length and a cone length**2, which is least in sum at this length."""
    return min(max(frames, 1), BLOCK * max(1, round((frames * cells / 2) ** (1 / 3) / BLOCK)))


class _Aligner:
    def __init__(self, inputs: Inputs, most_labels: int) -> None:
        self.inputs, self.most_labels = inputs, most_labels
        self.span = span = segment_length(inputs.frames, inputs.cells)
        # A cone is a segment wide, two cells more, and then whole vectors at both ends.
        self.pitch, self.cone_pitch = PAD + inputs.cells, PAD + min(inputs.cells, padded(span + 2) + PAD)
        size = 2 * (inputs.frames // span + 3) * self.pitch + span * (2 * self.cone_pitch + inputs.columns)
        self.members = members = max(1, min(inputs.batch, _GROUP_BYTES // (8 * size)))
        records: Any = {
            Group: (inputs.batch, ..., ...),
            Scores: (FLOAT64, self.pitch),
            Paths: (INT64, INT64, FLOAT64, FLOAT64, INT64, inputs.frames, most_labels),
        }
        group, scores, paths = (record(*fields) for record, fields in records.items())
        shared = {"targets": inputs.targets, "table": inputs.table(span), "group": group}
        strips = -(-inputs.cells // STRIP)
        self.gather = inputs.gather(members, span)
        self.advance = advance_strips.job(
            members * strips, members * BLOCK * inputs.cells * _CELL_WORK,
            **shared, after=scores, before=scores, first_row=..., strips=strips,
        )  # fmt: skip
        self.trace = trace_segment.job(
            members, members * span * self.cone_pitch * _CELL_WORK,
            **shared, checkpoint=scores, cones=scores._replace(pitch=self.cone_pitch), paths=paths,
        )  # fmt: skip

    def run(self, out: None, x: Array, *samples: Array) -> Alignment:
        inputs, members, span, batch = self.inputs, self.members, self.span, self.inputs.batch
        targets = inputs.targets_of(*samples)
        arrays, lengths = (*targets, *inputs.new_table(members, span)), targets[0].tolist()
        path, spans = (
            np.full((batch, inputs.frames), -1, INT64),
            np.full((batch, self.most_labels, 2), -1, INT64),
        )
        scores, log_prob = np.full((batch, self.most_labels), math.nan), np.empty(batch)
        results = path, spans, scores, log_prob, np.empty(batch, INT64)
        # The last two are for the blocks within a segment.
        checkpoints = scratch(-(-max(lengths, default=1) // span) + 2, members, 2, self.pitch)
        checkpoints[0] = -math.inf
        checkpoints[0, :, 0, PAD] = 0.0
        cones = scratch(members, span + 1, 2, self.cone_pitch)
        for first in range(0, batch, members):
            last = (max(lengths[first : first + members]) - 1) // span
            for segment in range(last):
                self.gather(x, *arrays, first, segment * span, False)
                before = checkpoints[segment]
                for row in range(0, span, BLOCK):
                    after = checkpoints[segment + 1 if row + BLOCK == span else -1 - row // BLOCK % 2]
                    self.advance(*arrays, first, segment * span, after, before, row)
                    before = after
            for segment in range(last, -1, -1):
                self.gather(x, *arrays, first, segment * span, inputs.from_logits)
                self.trace(*arrays, first, segment * span, checkpoints[segment], cones, *results)
        return Alignment(path, spans, *(converted(part, inputs.losses.dtype) for part in (scores, log_prob)))


@planner(arrays=4)
def plan_alignment(
    out: None, x: Layout, labels: Layout, frames: Layout, counts: Layout, blank: Any, from_logits: Any
) -> Plan:
    inputs = Inputs(x, labels, frames, counts, blank, from_logits)
    return with_copies(_Aligner(inputs, labels.shape[1]).run, inputs.x)
