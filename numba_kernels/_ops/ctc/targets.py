"""What CTC's kernels know of the labels, and the table of scores that they hand each other.

A sample with L labels has L + 1 cells. Cell u holds two states: the blank before label u, and that label.
The last cell's label is a dummy from which no path returns. Every path starts in cell 0's blank at an
imagined frame -1, and ends in cell L's blank at an imagined frame T.

A sample's table has a row for each frame, and a column for each distinct class that the sample uses.
Column 0 is the blank, and a wildcard has one more after the classes. So nothing after the table depends on
the logits' dtype, layout or class count.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._core.spans import fill
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s, Int64s
from ..._simd.lanes import Lanes
from ..._simd.memory import load_whole
from ..._simd.pointer import Pointer, as_int32, one_register, vector_width
from ..._simd.vector import I32, Vector, as_vector

#: The most float64 lanes in a register. TableRows have room for a multiple of it, so no vector is partial.
PAD = 8
#: A frame's statistics: what turns its row into log-probabilities; its peak; its sum of exponentials less 1.
FRAME_OFFSET, FRAME_PEAK, FRAME_REST = range(3)
STATISTICS = 3
BLANK_COLUMN = 0
_NO_COLUMN = -1
# What `Targets.memory` has after a sample's classes.
_WIDTH, _HAS_WILDCARD, _CLASS_COLUMNS = range(3)


def padded(count: int) -> int:
    return -(-count // PAD) * PAD


@inline
def round_down(like: Pointer, count: int) -> int:
    return count & -vector_width(like)


@inline
def round_up(like: Pointer, count: int) -> int:
    return round_down(like, count + (vector_width(like) - 1))


@traced
def look_up(values: Pointer, places: Pointer, lanes: Lanes) -> Vector:
    """`values[places[i]]` for every lane, absent ones too. Plain loads beat AVX2's gather on AMD."""
    builder = values.builder
    first = places + lanes.start
    found = [values[(first + lane)[0]] for lane in range(lanes.kind.width)]
    result = as_vector(builder, 0, found[0].kind, lanes.kind.width)
    for lane, value in enumerate(found):
        result = result.holding(builder.insert_element(result.code, value.code, I32(lane)))
    return result


class CellLabels(NamedTuple):
    #: Each label's column.
    columns: Pointer
    #: -1 for a label that equals the one before, and so needs a blank between them. Otherwise 0.
    repeats: Pointer

    @inline
    def after(self, count: int) -> CellLabels:
        return CellLabels(self.columns + count, self.repeats + count)

    @inline
    def is_repeat(self, lanes: Lanes) -> Vector:
        return load_whole(self.repeats, lanes) < 0


class CtcSample(NamedTuple):
    frames: int
    labels: int
    #: Its columns that are classes, and the class of each.
    width: int
    classes: Pointer
    has_wildcard: bool
    #: Each class's column. It is negative for a class that has none.
    class_columns: Pointer
    cells: CellLabels

    @inline
    def band(self, like: Pointer, t: int) -> tuple[int, int]:
        """(first, count) in whole vectors, around the cells where a complete path can be at frame `t`."""
        first = round_down(like, max(0, self.labels - self.frames + t))
        return first, round_up(like, min(self.labels, t) + 1) - first


def target_words(most_columns: int, most_cells: int, class_count: int) -> int:
    """The int64 that one sample takes in `Targets.memory`."""
    cell_words = most_cells + most_cells // 2
    return padded(cell_words + most_columns + _CLASS_COLUMNS + (class_count + 1) // 2)


class Targets(NamedTuple):
    """The `CtcSample`s of a batch."""

    frames: Int64s
    counts: Int64s
    #: For each sample, `pitch` apart: its repeats, its cells' int32 columns, its classes, its width,
    #: whether it has a wildcard, and its classes' int32 columns.
    memory: Int64s
    pitch: int
    most_columns: int
    most_cells: int
    class_count: int

    @inline
    def sample(self, number: int) -> CtcSample:
        repeats = self.memory + number * self.pitch
        cells = CellLabels(as_int32(repeats + self.most_cells), repeats)
        classes = repeats + (self.most_cells + self.most_cells // 2)
        tail = classes + self.most_columns
        return CtcSample(
            self.frames[number],
            self.counts[number],
            tail[_WIDTH],
            classes,
            tail[_HAS_WILDCARD] != 0,
            as_int32(tail + _CLASS_COLUMNS),
            cells,
        )


class TableRows(NamedTuple):
    """One sample's part of a `Table`."""

    values: Pointer
    statistics: Pointer
    parts: Pointer
    #: 0 if it has no `parts`.
    unit: float
    pitch: int

    @inline
    def row(self, at: int) -> Pointer:
        return self.values + at * self.pitch

    @inline
    def fines(self, at: int) -> Pointer:
        return self.parts + 2 * at * self.pitch

    @inline
    def wholes(self, at: int) -> Pointer:
        return self.fines(at) + self.pitch

    @inline
    def statistics_of(self, at: int) -> Pointer:
        return self.statistics + at * STATISTICS

    @inline
    def offset(self, at: int) -> float:
        return self.statistics_of(at)[FRAME_OFFSET]


class Table(NamedTuple):
    """For some `frames` of some samples, which are its members.

    A row holds log-probabilities less its offset, so that the largest is 0, and -inf in its padding. The
    offset is NaN if any of them is.
    """

    values: Float64s
    statistics: Float64s
    #: Null, unless some members are drowning in masks (`_core/masks.py`). Then each member's unit or 0,
    #: and room for every row again, split.
    units: Float64s
    parts: Float64s
    frames: int
    most_columns: int

    @inline
    def rows(self, member: int, sample: CtcSample) -> TableRows:
        first = member * self.frames
        values = one_register(self.values) + first * self.most_columns
        statistics = self.statistics + first * STATISTICS
        parts = one_register(self.parts) + 2 * first * self.most_columns
        unit = self.units[member] if self.units else 0.0
        pitch = round_up(values, sample.width + sample.has_wildcard)
        return TableRows(values, statistics, parts, unit, pitch)


@kernel
def assign_columns(start: int, stop: int, labels: Int64s, pitch: int, targets: Targets, blank: int) -> None:
    """Fill in `targets` from checked labels and lengths. A task is a sample."""
    for number in range(start, stop):
        sample = targets.sample(number)
        cells = sample.cells
        for at in range(targets.most_columns):
            sample.classes[at] = blank
        for at in range(targets.most_cells):
            cells.columns[at] = BLANK_COLUMN
            cells.repeats[at] = 0
        fill(sample.class_columns, targets.class_count, _NO_COLUMN)
        sample.class_columns[blank] = BLANK_COLUMN
        width = 1
        previous = blank
        has_wildcard = False
        for u in range(sample.labels):
            label = labels[number * pitch + u]
            cells.repeats[u] = -1 if label == previous else 0
            previous = label
            if not 0 <= label < targets.class_count:
                has_wildcard = True
                continue
            if sample.class_columns[label] == _NO_COLUMN:
                sample.class_columns[label] = width
                sample.classes[width] = label
                width += 1
            cells.columns[u] = sample.class_columns[label]
        if has_wildcard:
            # No label is the blank, so those still in its column are wildcards.
            for u in range(sample.labels):
                if cells.columns[u] == BLANK_COLUMN:
                    cells.columns[u] = width
        tail = sample.classes + targets.most_columns
        tail[_WIDTH] = width
        tail[_HAS_WILDCARD] = 1 if has_wildcard else 0
