"""The results of an alignment, which are written while a path is followed back from its last frame.

A state is twice its cell, plus 1 for a label.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.masks import DROWNING
from ..._core.spans import fill
from ..._runtime.signatures import Float64s, Int64s
from ..._simd.pointer import Pointer
from .targets import Rows, Sample

# A span's scores are summed at this scale, which is exact, so that masks of the lowest float cannot overflow.
_SHRINK = 2.0**-40
_STATE, _LOG_PROB, _SCORE, PROGRESS = range(4)


class Group(NamedTuple):
    """The samples that go through their frames together."""

    batch: int
    first_sample: int
    #: The frame in the table's first row.
    first_frame: int

    @inline
    def frames_of(self, sample: Sample, span: int) -> int:
        """How many of the table's rows are the sample's, or -1 if it ended in an earlier segment."""
        left = sample.frames - self.first_frame
        return min(span, left) if left > 0 or self.first_frame == 0 else -1


class Paths(NamedTuple):
    """The four results for the batch, and float64 working space."""

    classes: Int64s
    spans: Int64s
    scores: Pointer
    log_probs: Pointer
    #: Each best path's score in the lattice, without the rows' offsets.
    totals: Float64s
    #: For each sample, how far its path has been followed back: the state, the log-probability so far, and
    #: the sum of the scores of the last label visited.
    progress: Float64s
    most_frames: int
    most_labels: int
    wildcard: int

    @inline
    def begin(self, number: int, sample: Sample, state: int) -> None:
        """Start after the last frame, with padding for results and the total of a sample of no frames."""
        self.clear(number)
        own = self.progress + PROGRESS * number
        own[_STATE], own[_LOG_PROB] = state, 0.0
        self.totals[number] = -math.inf if sample.labels else 0.0

    @inline
    def clear(self, number: int) -> None:
        fill(self.classes + number * self.most_frames, self.most_frames, -1)
        fill(self.spans + 2 * number * self.most_labels, 2 * self.most_labels, -1)
        fill(self.scores + number * self.most_labels, self.most_labels, math.nan)

    @inline
    def state(self, number: int) -> int:
        return int(self.progress[PROGRESS * number + _STATE])

    @inline
    def visit(self, number: int, sample: Sample, rows: Rows, at: int, t: int, state: int) -> float:
        """Put frame `t`, in row `at`, in this state. Returns its log-probability."""
        column = sample.cells.columns[state // 2] if state % 2 else 0
        score = rows.row(at)[column] + rows.offset(at)
        shown = sample.classes[column] if column < sample.width else self.wildcard
        self.classes[number * self.most_frames + t] = shown
        if state % 2:
            u, own = number * self.most_labels + state // 2, self.progress + PROGRESS * number
            if self.spans[2 * u] < 0:
                self.spans[2 * u + 1], own[_SCORE] = t + 1, 0.0
            self.spans[2 * u], own[_SCORE] = t, own[_SCORE] + score * _SHRINK
            self.scores[u] = own[_SCORE] / ((self.spans[2 * u + 1] - t) * _SHRINK)
        return score

    @inline
    def pause(self, number: int, group: Group, state: int, log_prob: float) -> bool:
        """End a segment. At frame 0, take back a path that is none, and return whether it is drowning."""
        own = self.progress + PROGRESS * number
        log_prob += own[_LOG_PROB]
        own[_STATE], own[_LOG_PROB] = state, log_prob
        if group.first_frame:
            return False
        total = self.totals[number] = math.nan if math.isnan(log_prob) else self.totals[number]
        self.log_probs[number] = log_prob if total > -math.inf else total
        if not total > -math.inf:
            self.clear(number)
        return total < -DROWNING
