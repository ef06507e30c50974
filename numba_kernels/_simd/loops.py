"""Traced loops over spans of elements, and what they accumulate.

A loop emits its body twice: for whole vectors, and for the single registers, perhaps partial, that are left
at a span's ends. Long sums add their terms plainly in short batches, and each batch goes into a sum that
carries its rounding error, so that the error does not grow with their length.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .._compiler import target
from .._compiler.control import Variable, as_long_as, branch, choose, each, lesser, when
from .._compiler.functions import traced
from .._compiler.values import current_builder, scalar
from .lanes import Lanes
from .pointer import LINE_BYTES, Pointer, address_of
from .vector import Vector, across_lanes, as_vector, maximum, select, shuffle, to_bits

#: The terms that a lane adds plainly.
UNCARRIED_TERMS = 16
_ANY_LENGTH = 1 << 62


class Widths(NamedTuple):
    """The lanes in a whole vector, and in one register."""

    wide: int
    narrow: int


def widths_for(itemsize: int, registers: int = 0) -> Widths:
    narrow = target.current().register_bytes // itemsize
    return Widths((registers or target.current().vector_registers) * narrow, narrow)


def is_single(count: int) -> bool:
    """Whether it is known to be 1 while tracing."""
    return type(count) is int and count == 1


def each_below(count: int) -> Iterable[int]:
    """`each(0, count)`. A single turn needs no loop, which lets LLVM keep what it indexes in registers."""
    return [0] if is_single(count) else each(0, count)


def known_as(lanes: Lanes, is_full: bool) -> Lanes:
    """The same step, within a branch that has found out whether it is full."""
    known = copy(lanes)
    known.is_full = is_full
    return known


def each_whole(count: int, width: int) -> Iterator[Lanes]:
    """For buffers with room to spare: the last vector reaches beyond `count`."""
    return (Lanes.at(start, width) for start in each(0, count, width))


def each_register(count: int, width: int, first: int = 0) -> Iterator[Lanes]:
    return (
        Lanes.at(start, width, lesser(count - start, width), False) for start in each(first, count, width)
    )


def each_vector(count: int, widths: Widths, first: int = 0) -> Iterator[Lanes]:
    """Elements `first` to `count`. Which lane each falls in depends on its position alone."""
    whole = count - ((count - first) & (widths.wide - 1))
    yield from (Lanes.at(start, widths.wide) for start in each(first, whole, widths.wide))
    yield from each_register(count, widths.narrow, whole)


def each_aligned_vector(goal: Pointer, count: int, widths: Widths, aligns: int) -> Iterator[Lanes]:
    """`each_vector`, with a short head if it `aligns`, so that inner steps fill cache lines of `goal`."""
    size = goal.kind.itemsize
    head = choose(aligns, lesser((-address_of(goal) & (LINE_BYTES - 1)) // size, count), 0)
    lines_end = count - ((count - head) & (LINE_BYTES // size - 1))
    whole_end = lines_end - ((lines_end - head) & (widths.wide - 1))
    position = Variable(0)
    for _ in as_long_as(lambda: position.value < count):
        with when(position.value == head):
            yield from (Lanes.at(start, widths.wide) for start in each(head, whole_end, widths.wide))
            position.value = whole_end
        start = position.value
        with when(start < count):
            room = lesser(choose(start < head, head, count) - start, widths.narrow)
            is_inner = (start >= head) & (start + room <= lines_end)
            yield Lanes.at(start, widths.narrow, room, is_inner)
            position.value = start + room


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
    #: Whether combining floats rounds, so that long sums need their error carried.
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


class _Running:
    """One reduction of a span, while it is traced. Whole vectors and the registers after them stay apart."""

    def __init__(self, reducer: Reducer, element: Any, widths: Widths) -> None:
        self._reducer = reducer
        self._element = element
        self._widths = widths
        self.carries = reducer.carries(element)
        self._total, self._error, self.leftover = (self._fresh(widths.narrow) for _ in range(3))

    def _fresh(self, width: int) -> Variable[Vector]:
        return Variable(self._reducer.start(self._element, width))

    def new_batch(self) -> Variable[Vector]:
        return self._fresh(self._widths.wide)

    def take(self, result: Variable[Vector], terms: Vector, lanes: Lanes) -> None:
        result.value = self._reducer.combine(self._reducer.present(terms, lanes), result.value)

    def end_batch(self, batch: Vector, is_first: bool) -> None:
        part = _folded(batch, self._reducer, self._widths.narrow)

        def begin() -> None:
            self._total.value = part

        def go_on() -> None:
            if self.carries:
                self._total.value, self._error.value = carry(self._total.value, self._error.value, part)
            else:
                self._total.value = self._reducer.combine(part, self._total.value)

        branch(is_first, begin, go_on)

    def result(self, has_several_batches: bool) -> Any:
        """The next pass waits for this, so a short span skips what only a long one needs."""
        total = branch(
            self.carries and has_several_batches,
            lambda: settle(self._total.value, self._error.value),
            lambda: self._total.value,
            False,
        )
        return across_lanes(self._reducer.combine(self.leftover.value, total), self._reducer.combine)


def reduce_span(
    count: int,
    widths: Widths,
    reductions: Sequence[tuple[Reducer, Any]],
    terms_at: Callable[[Lanes], Sequence[Vector]],
) -> list[Any]:
    """The scalar for each (reducer, type of its terms), over `count` elements."""
    running = [_Running(reducer, element, widths) for reducer, element in reductions]

    def take(results: list[Variable[Vector]], lanes: Lanes) -> None:
        for reduction, result, terms in zip(running, results, terms_at(lanes), strict=True):
            reduction.take(result, terms, lanes)

    has_one_batch = not any(reduction.carries for reduction in running)
    batch_size = _ANY_LENGTH if has_one_batch else UNCARRIED_TERMS * widths.wide
    whole = count & -widths.wide
    for first in each(0, whole, batch_size):
        batches = [reduction.new_batch() for reduction in running]
        for start in each(first, lesser(first + batch_size, whole), widths.wide):
            take(batches, Lanes.at(start, widths.wide))
        for reduction, batch in zip(running, batches, strict=True):
            reduction.end_batch(batch.value, has_one_batch or first == 0)
    for lanes in each_register(count, widths.narrow, whole):
        take([reduction.leftover for reduction in running], lanes)
    return [reduction.result(whole > batch_size) for reduction in running]
