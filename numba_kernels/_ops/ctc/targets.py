"""What CTC's kernels know of the labels, and the table of scores that they hand each other.

A sample with L labels has L + 1 cells. Cell u holds two states: the blank before label u, and that label.
The last cell's label is a dummy from which no path returns. Every path starts in cell 0's blank at an
imagined frame -1, and ends in cell L's blank at an imagined frame T.

A sample's table has a row for each frame, and a column for each distinct class that the sample uses.
Column 0 is the blank. So nothing after the table depends on the logits' dtype, layout or class count.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._core.spans import fill
from ..._runtime.kernels import kernel
from ..._simd.lanes import Lanes
from ..._simd.memory import load_whole
from ..._simd.pointer import Pointer, one_register, vector_width
from ..._simd.vector import INDEX, Vector, as_vector

#: The most float64 lanes in a register. Rows have room for a multiple of it, so no vector is partial.
PAD = 8
#: A frame's statistics: what turns its row into log-probabilities; its peak; its sum of exponentials less 1.
OFFSET, PEAK, REST, STATISTICS = range(4)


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
    builder, first = values.builder, places + lanes.start
    picked = [values[(first + lane)[0]] for lane in range(lanes.kind.width)]
    result = as_vector(builder, 0, picked[0].kind, lanes.kind.width)
    for lane, value in enumerate(picked):
        result = result.holding(builder.insert_element(result.code, value.code, INDEX(lane)))
    return result


class Cells(NamedTuple):
    #: Each label's column.
    columns: Pointer
    #: -1 for a label that equals the one before, and so needs a blank between them. Otherwise 0.
    repeats: Pointer

    @inline
    def after(self, count: int) -> Cells:
        return Cells(self.columns + count, self.repeats + count)

    @inline
    def is_repeat(self, lanes: Lanes) -> Vector:
        return load_whole(self.repeats, lanes) < 0


class Sample(NamedTuple):
    frames: int
    labels: int
    #: Its columns, and the class of each.
    width: int
    classes: Pointer
    #: Each class's column, or -1.
    places: Pointer
    cells: Cells

    @inline
    def band(self, like: Pointer, t: int) -> tuple[int, int]:
        """(first, count) in whole vectors, around the cells where a complete path can be at frame `t`."""
        first = round_down(like, max(0, self.labels - self.frames + t))
        return first, round_up(like, min(self.labels, t) + 1) - first


class Targets(NamedTuple):
    """The `Sample`s of a batch."""

    frames: Pointer
    counts: Pointer
    widths: Pointer
    classes: Pointer
    places: Pointer
    columns: Pointer
    repeats: Pointer
    #: The room for one sample in `classes`, in `places`, and in the last two.
    most_columns: int
    class_count: int
    most_cells: int

    @inline
    def sample(self, number: int) -> Sample:
        cells = Cells(self.columns, self.repeats).after(number * self.most_cells)
        classes, places = self.classes + number * self.most_columns, self.places + number * self.class_count
        return Sample(self.frames[number], self.counts[number], self.widths[number], classes, places, cells)


class Rows(NamedTuple):
    """One sample's part of a `Table`."""

    values: Pointer
    statistics: Pointer
    pitch: int

    @inline
    def row(self, at: int) -> Pointer:
        return self.values + at * self.pitch

    @inline
    def offset(self, at: int) -> float:
        return self.statistics[at * STATISTICS + OFFSET]


class Table(NamedTuple):
    """For `span` frames of some samples, which are its members.

    A row holds log-probabilities less its offset, so that the largest is 0, and -inf in its padding. The
    offset is NaN if any of them is.
    """

    values: Pointer
    statistics: Pointer
    span: int
    most_columns: int

    @inline
    def rows(self, member: int, sample: Sample) -> Rows:
        values, first = one_register(self.values), member * self.span
        pitch = round_up(values, sample.width)
        return Rows(values + first * self.most_columns, self.statistics + first * STATISTICS, pitch)


@kernel
def assign_columns(start: int, stop: int, labels: Pointer, targets: Targets, pitch: int, blank: int) -> None:
    """Fill in `targets` from checked labels and lengths. A task is a sample."""
    for number in range(start, stop):
        _, count, _, classes, places, cells = targets.sample(number)
        for at in range(targets.most_columns):
            classes[at] = blank
        for at in range(targets.most_cells):
            cells.columns[at] = cells.repeats[at] = 0
        fill(places, targets.class_count, -1)
        places[blank], width, before = 0, 1, blank
        for u in range(count):
            label = labels[number * pitch + u]
            if places[label] < 0:
                places[label], classes[width] = width, label
                width += 1
            cells.columns[u], cells.repeats[u] = places[label], -1 if label == before else 0
            before = label
        targets.widths[number] = width
