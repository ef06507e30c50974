"""What a strategy and a formula hand each other.

Arrays are seen as (outer, n, inner), and a row is the n elements that are reduced together. For each row a
strategy finds the peak and the formula's sums, has the formula turn those into factors, and stores the
formula's result for each element.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from ..._compiler.functions import inline, traced
from ..._simd.lanes import Lanes
from ..._simd.memory import load, splat
from ..._simd.pointer import Pointer
from ..._simd.vector import Vector
from ..operand import Operand, Window

#: The values that `Statistics` holds for each row.
STATISTICS = 5


class Spans(NamedTuple):
    """The same contiguous elements of a formula's inputs. Those that it lacks point nowhere."""

    a: Pointer
    b: Pointer
    c: Pointer

    @inline
    def after(self, count: int) -> Spans:
        return Spans(self.a + count, self.b + count, self.c + count)


class Inputs(NamedTuple):
    a: Window
    b: Window
    c: Window

    @inline
    def read(self, start: int, count: int) -> Spans:
        return Spans(self.a.read(start, count), self.b.read(start, count), self.c.read(start, count))


class Factors(NamedTuple):
    """For the row of each lane: its peak, and what `finish` left in place of its sums."""

    peak: Vector
    first: Vector
    second: Vector
    third: Vector


class Statistics(NamedTuple):
    """Of a group of rows: arrays of their peaks and of each sum, `pitch` elements apart."""

    peaks: Pointer
    pitch: int

    @inline
    def sums(self, which: int) -> Pointer:
        return self.peaks + (which + 1) * self.pitch

    @inline
    def across(self, lanes: Lanes) -> Factors:
        """With a row in each lane."""
        first, second, third = load(self.sums(0), lanes), load(self.sums(1), lanes), load(self.sums(2), lanes)
        return Factors(load(self.peaks, lanes), first, second, third)

    @inline
    def of_row(self, row: int) -> Factors:
        like = self.peaks
        first, second = splat(like, self.sums(0)[row]), splat(like, self.sums(1)[row])
        return Factors(splat(like, self.peaks[row]), first, second, splat(like, self.sums(2)[row]))


class Group(NamedTuple):
    """The rows that some statistics are of."""

    size: int
    #: Their numbers in (outer, inner) order.
    first_row: int
    row_step: int
    #: The positions of their elements, in the operands that come with the group.
    first_position: int
    position_step: int
    element_step: int

    @inline
    def row(self, member: int) -> int:
        return self.first_row + member * self.row_step

    @inline
    def position(self, member: int, element: int) -> int:
        return self.first_position + member * self.position_step + element * self.element_step


class Summand(Protocol):
    """A record that says what to reduce. Absent lanes give -inf for a peak and 0 for a sum."""

    def candidate(self, spans: Spans, lanes: Lanes) -> Vector: ...
    def term(self, which: int, spans: Spans, lanes: Lanes, peak: Vector) -> Vector: ...
    def unit(self, which: int) -> float:
        """1 for a sum that is wanted less 1 (see `split_ones`), and otherwise 0."""


class Formula(Summand, Protocol):
    def has_peak(self) -> bool: ...
    def sums(self) -> int:
        """From 1 to 3."""

    def reuses_terms(self) -> bool:
        """Whether `result` needs the first sum's term, which is then worth keeping."""

    def skips(self, row: int) -> bool:
        """Whether a row's result is 0 whatever it holds. A strategy may still compute it."""

    def reach(self, spans: Spans, rows: int, n: int) -> int:
        """A length from 1 to `n`, beyond which consecutive rows add nothing and get `background`."""

    def has_background(self) -> bool: ...
    def background(self) -> float: ...
    def finish(self, statistics: Statistics, group: Group, a: Operand, c: Operand) -> None:
        """Write what the op has for each row, and turn the sums into factors."""

    def result(self, spans: Spans, lanes: Lanes, factors: Factors, term: Vector) -> Vector: ...
    def amend(self, statistics: Statistics, group: Group, out: Operand) -> None:
        """Overwrite single elements of the results."""


@traced
def lowest(like: Pointer) -> Vector:
    """Where a peak starts. It is finite so that all -inf sums to 0, unlike NaN or +inf."""
    return splat(like, splat(like, 0).by_precision(-3.4028234663852886e38, -1.7976931348623157e308))
