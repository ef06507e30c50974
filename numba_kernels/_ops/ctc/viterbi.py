"""One frame of the search for the best path. `grid.py` decides which frames and cells are computed.

A frame's scores are two arrays, the blanks' and then the labels', each after `PAD` spare elements.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.signatures import Float64s
from ..._simd.lanes import vectors
from ..._simd.memory import load_whole, splat, store_whole
from ..._simd.pointer import Pointer, one_register
from ..._simd.vector import maximum, select
from .targets import PAD, Cells, look_up, round_up

# Scores that differ by less than this part of their size differ by rounding alone.
_TIE = 2.0**-48


class Scores(NamedTuple):
    blanks: Float64s
    pitch: int

    @inline
    def labels(self) -> Pointer:
        return self.blanks + self.pitch

    @inline
    def frame(self, number: int) -> Scores:
        """Of the array of frames that starts here."""
        return Scores(one_register(self.blanks) + (2 * number * self.pitch + PAD), self.pitch)


@inline
def step(new: Scores, old: Scores, row: Pointer, cells: Cells, count: int) -> None:
    """One frame, for whole vectors of cells."""
    emitted = splat(row, row[0])
    for lanes in vectors(row, round_up(row, count)):
        blank = load_whole(old.blanks, lanes)
        before = maximum(blank, load_whole(old.labels() + -1, lanes))
        label = maximum(select(cells.is_repeat(lanes), blank, before), load_whole(old.labels(), lanes))
        store_whole(new.blanks, lanes, before + emitted)
        store_whole(new.labels(), lanes, label + look_up(row, cells.columns, lanes))


@inline
def beats(score: float, other: float) -> bool:
    return score - other > min(abs(score) * _TIE, 1.0)
