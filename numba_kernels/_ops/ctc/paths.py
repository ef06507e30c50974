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
from .targets import BLANK_COLUMN, CtcSample, TableRows

# A span's scores are summed at this scale, which is exact, so that masks of the lowest float cannot overflow.
_SHRINK = 2.0**-40
_STATE, _LOG_PROB, _SPAN_SUM = range(3)
PROGRESS_FIELDS = 3


class Interval(NamedTuple):
    """The frames that the table holds, of the samples that go through their frames together."""

    batch: int
    first_sample: int
    first_frame: int

    @inline
    def samples_left(self) -> int:
        """The batch's last samples may not fill the table."""
        return self.batch - self.first_sample

    @inline
    def is_after(self, sample: CtcSample) -> bool:
        """Whether the sample ended in an earlier interval. One of no frames ends in the first."""
        return self.first_frame > 0 and self.first_frame >= sample.frames

    @inline
    def frames_of(self, sample: CtcSample, table_frames: int) -> int:
        """How many of the table's rows are the sample's. Not positive if it has ended."""
        return min(table_frames, sample.frames - self.first_frame)


class BestPaths(NamedTuple):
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
    def progress_of(self, number: int) -> Pointer:
        return self.progress + PROGRESS_FIELDS * number

    @inline
    def begin(self, number: int, sample: CtcSample) -> None:
        """Start after the last frame, with padding for results and the total of a sample of no frames."""
        self.clear(number)
        progress = self.progress_of(number)
        progress[_STATE] = 2 * sample.labels
        progress[_LOG_PROB] = 0.0
        self.totals[number] = -math.inf if sample.labels else 0.0

    @inline
    def clear(self, number: int) -> None:
        fill(self.classes + number * self.most_frames, self.most_frames, -1)
        fill(self.spans + 2 * number * self.most_labels, 2 * self.most_labels, -1)
        fill(self.scores + number * self.most_labels, self.most_labels, math.nan)

    @inline
    def state(self, number: int) -> int:
        return int(self.progress_of(number)[_STATE])

    @inline
    def visit(self, number: int, sample: CtcSample, rows: TableRows, at: int, t: int, state: int) -> float:
        """Put frame `t`, in row `at`, in this state. Returns its log-probability."""
        is_label = state % 2 == 1
        column = sample.cells.columns[state // 2] if is_label else BLANK_COLUMN
        score = rows.row(at)[column] + rows.offset(at)
        shown = sample.classes[column] if column < sample.width else self.wildcard
        self.classes[number * self.most_frames + t] = shown
        if is_label:
            self.extend_span(number, state // 2, t, score)
        return score

    @inline
    def extend_span(self, number: int, u: int, t: int, score: float) -> None:
        """Make label `u` start at frame `t`."""
        label = number * self.most_labels + u
        span = self.spans + 2 * label
        progress = self.progress_of(number)
        is_first_visit = span[0] < 0
        if is_first_visit:
            span[1] = t + 1
            progress[_SPAN_SUM] = 0.0
        span[0] = t
        progress[_SPAN_SUM] += score * _SHRINK
        self.scores[label] = progress[_SPAN_SUM] / ((span[1] - t) * _SHRINK)

    @inline
    def pause(self, number: int, state: int, log_prob: float) -> float:
        """End an interval whose frames have this `log_prob`. Returns that of all the frames so far."""
        progress = self.progress_of(number)
        progress[_STATE] = state
        progress[_LOG_PROB] += log_prob
        return progress[_LOG_PROB]

    @inline
    def finish(self, number: int, log_prob: float) -> bool:
        """Take back a path that is none. Returns whether the sample is drowning."""
        if math.isnan(log_prob):
            self.totals[number] = math.nan
        total = self.totals[number]
        has_path = total > -math.inf
        self.log_probs[number] = log_prob if has_path else total
        if not has_path:
            self.clear(number)
        return total < -DROWNING
