"""One frame of the search for the best path. `grid.py` decides which frames and cells are computed."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load_whole, splat, store_whole
from ..._simd.pointer import Pointer
from ..._simd.vector import Vector, fma, maximum, select
from .targets import CellLabels, look_up, round_up

# Scores that differ by less than this part of their size differ by rounding alone.
_TIE = 2.0**-48


class FrameScores(NamedTuple):
    """The best score of each state of some cells, after one frame.

    There are two arrays, `pitch` apart: the blanks' and the labels'. Each has room for a cell -1. With a
    unit (`_core/masks.py`) they hold fine parts, and two more arrays follow with the wholes.
    """

    blanks: Pointer
    pitch: int
    unit: float

    @inline
    def labels(self) -> Pointer:
        return self.blanks + self.pitch

    @inline
    def label_at(self, cell: int) -> int:
        """Where a cell's label is. Its blank is at `cell`."""
        return self.pitch + cell

    @inline
    def read(self, at: int) -> tuple[float, float]:
        fine = self.blanks[at]
        whole = self.blanks[at + 2 * self.pitch] if self.unit else 0.0
        return fine, whole

    @inline
    def write(self, at: int, fine: float, whole: float) -> None:
        self.blanks[at] = fine
        if self.unit:
            self.blanks[at + 2 * self.pitch] = whole

    @inline
    def read_lanes(self, at: int, lanes: Lanes) -> tuple[Vector, Vector]:
        fines = self.blanks + at
        return load_whole(fines, lanes), load_whole(fines + 2 * self.pitch, lanes)

    @inline
    def write_lanes(self, at: int, lanes: Lanes, fine: Vector, whole: Vector) -> None:
        fines = self.blanks + at
        store_whole(fines, lanes, fine)
        store_whole(fines + 2 * self.pitch, lanes, whole)


@inline
def step(new: FrameScores, old: FrameScores, row: Pointer, cells: CellLabels, count: int) -> None:
    """One frame, for whole vectors of cells."""
    emitted = splat(row, row[0])
    for lanes in vectors(row, round_up(row, count)):
        blank = load_whole(old.blanks, lanes)
        before = maximum(blank, load_whole(old.labels() + -1, lanes))
        entering = select(cells.is_repeat(lanes), blank, before)
        label = maximum(entering, load_whole(old.labels(), lanes))
        store_whole(new.blanks, lanes, before + emitted)
        store_whole(new.labels(), lanes, label + look_up(row, cells.columns, lanes))


@traced
def _larger(a: Vector, a_whole: Vector, b: Vector, b_whole: Vector, unit: float) -> tuple[Vector, Vector]:
    is_first = fma(a_whole - b_whole, unit, a - b) > 0.0
    return select(is_first, a, b), select(is_first, a_whole, b_whole)


@inline
def split_step(
    new: FrameScores, old: FrameScores, fines: Pointer, wholes: Pointer, cells: CellLabels, count: int
) -> None:
    """`step` on split scores."""
    emitted = splat(fines, fines[0])
    emitted_whole = splat(fines, wholes[0])
    for lanes in vectors(fines, count):
        blank, blank_whole = old.read_lanes(0, lanes)
        previous, previous_whole = old.read_lanes(old.label_at(-1), lanes)
        before, before_whole = _larger(blank, blank_whole, previous, previous_whole, old.unit)
        new.write_lanes(0, lanes, before + emitted, before_whole + emitted_whole)
        is_repeat = cells.is_repeat(lanes)
        entering = select(is_repeat, blank, before)
        entering_whole = select(is_repeat, blank_whole, before_whole)
        label, label_whole = old.read_lanes(old.label_at(0), lanes)
        label, label_whole = _larger(entering, entering_whole, label, label_whole, old.unit)
        label_whole += look_up(wholes, cells.columns, lanes)
        label += look_up(fines, cells.columns, lanes)
        new.write_lanes(new.label_at(0), lanes, label, label_whole)


@inline
def beats(fine: float, whole: float, other: float, other_whole: float, unit: float) -> bool:
    """Whether the first score is the better by more than rounding."""
    other_as_fine = other - (whole - other_whole) * unit
    return fine - other_as_fine > min(abs(fine) * _TIE, 1.0)
