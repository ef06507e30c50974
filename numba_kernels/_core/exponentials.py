"""A row's sum of exponentials, which softmax and the losses stand on: as nodes of a stage, and as loops.

The exponentials of a confident row sum to just over 1, and all that matters is by how much. So the *rest* is
that sum less 1, with the terms that are exactly 1 counted apart. It is -1 for a row of -inf, and NaN for one
with NaN or +inf.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._compiler.control import branch
from .._compiler.functions import inline, traced
from .._simd.costs import POLYNOMIAL, costs
from .._simd.elementary import LOG2_E, decay, log1p_nonnegative
from .._simd.lanes import Lanes, vectors
from .._simd.loops import PEAK, SUM, Widths, is_one, reduce_span, widths_for
from .._simd.memory import load, store
from .._simd.pointer import Pointer, prefetch_vector, working_type
from .._simd.vector import Vector, across_lanes, count_lanes, maximum, minimum, select, to_64_bits
from .strategies.nodes import MASK, Apply, row_peak, row_sum


class Exponentials(NamedTuple):
    """Of 2**(rate * (x - peak))."""

    peak: Vector
    terms: Vector
    #: What turns a section's terms into the row's. None if they are the row's already.
    factor: Vector | None

    def total(self) -> Vector:
        total = row_sum(self.terms)
        total.rebased = None if self.factor is None else total.part * self.factor
        return total

    def rest(self) -> Vector:
        is_peak = Apply(is_one, MASK, self.terms)
        others = row_sum(select(is_peak, 0.0, self.terms))
        ones = row_sum(select(is_peak, self.terms, 0.0))
        if self.factor is not None:
            has_peak = Apply(is_one, MASK, self.factor)
            others.rebased = select(has_peak, others.part, (others.part + ones.part) * self.factor)
            ones.rebased = select(has_peak, ones.part, 0.0)
        return others + (ones - 1.0)


@traced
@costs(POLYNOMIAL)
def below_peak(x: Vector, peak: Vector, rate: Vector | float) -> Vector:
    return decay(x - peak, rate)


@traced
@costs(POLYNOMIAL)
def below_any_peak(x: Vector, peak: Vector, rate: Vector | float) -> Vector:
    """`below_peak`, except that a term of +inf is 1 and not NaN."""
    largest_float = -PEAK.identity(str(x.kind.element))
    finite_peak = minimum(peak, largest_float)
    return decay(minimum(0.0, x - finite_peak), rate)


def exponentials(x: Vector, rate: Vector | float, below: Callable[..., Vector] = below_peak) -> Exponentials:
    peak = row_peak(x)
    return Exponentials(peak, below(x, peak, rate), below(peak.part, peak, rate))


def _widths(x: Pointer) -> Widths:
    return widths_for(working_type(x.kind).bitwidth // 8, x.kind.registers)


def sum_along(x: Pointer, n: int, terms_at: Callable[[Lanes], Vector]) -> float:
    [total] = reduce_span(n, _widths(x), [(SUM, working_type(x.kind))], lambda lanes: [terms_at(lanes)])
    return total


def _in_one_vector_or(
    x: Pointer, n: int, short: Callable[[Lanes], float], long: Callable[[], float]
) -> float:
    """A row that one vector holds needs no loop, and no carried sum."""
    width = _widths(x).wide
    return branch(n <= width, lambda: short(Lanes.at(0, width, n, False)), long, None)


@traced
def peak_of(x: Pointer, n: int) -> float:
    def short(lanes: Lanes) -> float:
        lowest = PEAK.start(working_type(x.kind), lanes.kind.width)
        return across_lanes(maximum(PEAK.present(load(x, lanes), lanes), lowest), maximum)

    def long() -> float:
        [peak] = reduce_span(n, _widths(x), [(PEAK, working_type(x.kind))], lambda lanes: [load(x, lanes)])
        return peak

    return _in_one_vector_or(x, n, short, long)


@traced
def rest_of(x: Pointer, n: int, peak: float, ahead: int) -> float:
    """It asks for the elements `ahead` of those that it reads."""

    def terms_at(lanes: Lanes) -> list[Vector]:
        prefetch_vector(x + (lanes.start + ahead))
        terms = decay(load(x, lanes) - peak, LOG2_E)
        return [select(is_one(terms), 0.0, terms), select(is_one(terms), terms, 0.0)]

    def short(lanes: Lanes) -> float:
        others, ones = (SUM.present(terms, lanes) for terms in terms_at(lanes))
        return across_lanes(others, SUM.combine) + (count_lanes(is_one(ones)) - 1)

    def long() -> float:
        others, ones = reduce_span(n, _widths(x), [(SUM, working_type(x.kind))] * 2, terms_at)
        return others + (ones - 1.0)

    return _in_one_vector_or(x, n, short, long)


@inline
def find_log_totals(logs: Pointer, rests: Pointer, count: int) -> None:
    """In float64. It is 0 for a row of -inf, which then stays so."""
    for lanes in vectors(logs, count):
        rest = to_64_bits(load(rests, lanes))
        store(logs, lanes, select(rest < 0.0, 0.0, log1p_nonnegative(rest)))
