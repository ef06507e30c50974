"""Traced loops over spans of elements, and what they accumulate.

A loop emits its body twice: for whole vectors, and for the single registers, perhaps partial, that are left
at a span's ends. Long sums add their terms plainly in short runs, and each run goes into a sum that carries
its rounding error, so that the error does not grow with their length.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .._compiler import target
from .._compiler.control import Variable, as_long_as, choose, each, lesser, when
from .._compiler.functions import traced
from .._compiler.values import current_builder, scalar
from .lanes import Lanes
from .pointer import LINE_BYTES, Pointer, address_of
from .vector import Vector, across_lanes, as_vector, maximum, select, shuffle, to_bits

#: The terms that a lane adds plainly.
UNCARRIED_TERMS = 16


class Widths(NamedTuple):
    """The lanes in a whole vector, and in one register."""

    wide: int
    narrow: int


def widths_for(itemsize: int, registers: int = 0) -> Widths:
    narrow = target.current().register_bytes // itemsize
    return Widths((registers or target.current().vector_registers) * narrow, narrow)


def each_whole(count: int, width: int) -> Iterator[Lanes]:
    """For buffers with room to spare: the last vector reaches beyond `count`."""
    return (Lanes.at(start, width) for start in each(0, count, width))


def each_register(count: int, width: int, first: int = 0) -> Iterator[Lanes]:
    return (
        Lanes.at(start, width, lesser(count - start, width), False) for start in each(first, count, width)
    )


def each_vector(count: int, widths: Widths, first: int = 0) -> Iterator[Lanes]:
    """Elements `first` to `count`. Which lane each falls in depends on its position alone."""
    whole = count - ((count - first) & widths.wide - 1)
    yield from (Lanes.at(start, widths.wide) for start in each(first, whole, widths.wide))
    yield from each_register(count, widths.narrow, whole)


def each_aligned_vector(goal: Pointer, count: int, widths: Widths, aligns: int) -> Iterator[Lanes]:
    """`each_vector`, with a short head if it `aligns`, so that inner steps fill cache lines of `goal`."""
    size = goal.kind.itemsize
    head = choose(aligns, lesser((-address_of(goal) & LINE_BYTES - 1) // size, count), 0)
    lines_end = count - ((count - head) & LINE_BYTES // size - 1)
    whole_end = lines_end - ((lines_end - head) & widths.wide - 1)
    at = Variable(0)
    for _ in as_long_as(lambda: at.value < count):
        with when(at.value == head):
            yield from (Lanes.at(start, widths.wide) for start in each(head, whole_end, widths.wide))
            at.value = whole_end
        with when((start := at.value) < count):
            room = lesser(choose(start < head, head, count) - start, widths.narrow)
            yield Lanes.at(start, widths.narrow, room, (start >= head) & (start + room <= lines_end))
            at.value = start + room


@traced
def carry(total: Vector, error: Vector, term: Vector) -> tuple[Vector, Vector]:
    """Add `term` to `total`, and what that rounds away (Knuth's two-sum) to `error`."""
    rounded = total + term
    taken = rounded - total
    return rounded, error + ((total - (rounded - taken)) + (term - taken))


@traced
def settle(total: Vector, error: Vector) -> Vector:
    """The best value of a carried sum. An infinite total has a NaN error, which is dropped."""
    return select(error == error, total + error, total)


@traced
def is_one(terms: Vector) -> Vector:
    """Integers compare on units that `exp` leaves idle."""
    return to_bits(terms) == to_bits(terms.spread(1.0))


class Reducer(NamedTuple):
    """How terms are combined."""

    name: str
    #: (a term, the result so far) -> the result
    combine: Callable[[Vector, Vector], Vector]
    #: The result for no terms of a dtype.
    identity: Callable[[str], float]
    #: Whether combining floats rounds, so that long runs need their error carried.
    rounds: bool = False

    def start(self, element: Any, width: int) -> Vector:
        return as_vector(current_builder(), self.identity(str(element)), element, width)

    def carries(self, element: Any) -> bool:
        return self.rounds and isinstance(element, types.Float)

    def present(self, terms: Vector, lanes: Lanes) -> Vector:
        """`terms`, with the identity in absent lanes."""
        if lanes.is_full is True:
            return terms
        is_present = lanes.numbers() < scalar(lanes.builder, lanes.room)
        return select(is_present, terms, self.identity(str(terms.kind.element)))


SUM = Reducer("sum", operator.add, lambda dtype: 0, rounds=True)
#: The largest term, and at least the lowest finite float, so that a row of -inf less its peak stays -inf.
#: NaN is passed over.
PEAK = Reducer("peak", maximum, lambda dtype: float(np.finfo(dtype).min))
#: As NumPy's, which keep NaN.
MAX = Reducer(
    "max", lambda term, best: select(term != term, term, maximum(term, best)), lambda dtype: -math.inf
)
MIN = Reducer(
    "min", lambda term, best: select((term < best) | (term != term), term, best), lambda dtype: math.inf
)


def _folded(values: Vector, reducer: Reducer, width: int) -> Vector:
    """The registers of a vector, combined pairwise into one."""
    while (half := values.kind.width // 2) >= width:
        halves = (shuffle(values.builder, values.code, range(at, at + half)) for at in (0, half))
        values = reducer.combine(*map(values.holding, halves))
    return values


def reduce_span(
    count: int,
    widths: Widths,
    reductions: Sequence[tuple[Reducer, Any]],
    terms_at: Callable[[Lanes], Sequence[Vector]],
) -> list[Any]:
    """The scalar for each (reducer, type of its terms), over `count` elements."""

    def starts(width: int) -> list[Variable[Vector]]:
        return [Variable(reducer.start(element, width)) for reducer, element in reductions]

    def take(results: list[Variable[Vector]], lanes: Lanes) -> None:
        for (reducer, _), result, terms in zip(reductions, results, terms_at(lanes), strict=True):
            result.value = reducer.combine(reducer.present(terms, lanes), result.value)

    carries = [reducer.carries(element) for reducer, element in reductions]
    whole, span = count & -widths.wide, UNCARRIED_TERMS * widths.wide if any(carries) else 1 << 62
    totals, errors, rests = starts(widths.narrow), starts(widths.narrow), starts(widths.narrow)
    for first in each(0, whole, span):
        runs = starts(widths.wide)
        for start in each(first, lesser(first + span, whole), widths.wide):
            take(runs, Lanes.at(start, widths.wide))
        for (reducer, _), is_carried, total, error, run in zip(
            reductions, carries, totals, errors, runs, strict=True
        ):
            part = _folded(run.value, reducer, widths.narrow)
            if is_carried:
                total.value, error.value = carry(total.value, error.value, part)
            else:
                total.value = part if not any(carries) else reducer.combine(part, total.value)
    for lanes in each_register(count, widths.narrow, whole):
        take(rests, lanes)
    results = []
    for (reducer, _), is_carried, total, error, rest in zip(
        reductions, carries, totals, errors, rests, strict=True
    ):
        value = settle(total.value, error.value) if is_carried else total.value
        results.append(across_lanes(reducer.combine(rest.value, value), reducer.combine))
    return results
