"""Between a tile's elements and a value for each of its rows. Every formula's tiles share these kernels.

A task is a slab. Both sides have room to spare: rows are taken `_MOST_LANES` at a time, and fewer elements
than that are read beyond them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from ..._compiler import target
from ..._compiler.control import Variable, branch, each
from ..._compiler.functions import traced
from ..._runtime.kernels import Specialisation, kernel
from ..._runtime.signatures import Bytes
from ..._simd.lanes import Lanes
from ..._simd.loops import Reducer, each_whole
from ..._simd.memory import load_whole, store_whole
from ..._simd.pointer import Pointer, retyped, working_type
from ..._simd.vector import Vector, select, shuffle

# Shuffles are cheap within a part of a register that has this size.
_PART_BYTES = 16
# In a register here.
_MOST_LANES = 16


class Regrouping(NamedTuple):
    """Elements are collapsed to rows by a reducer, and without one rows are spread to elements."""

    dtype: str
    reducer: Reducer | None = None
    modules: Any = frozenset()

    @property
    def text(self) -> str:
        return f"{self.dtype} {self.reducer and self.reducer.name}"


def _register(like: Pointer) -> int:
    return min(target.current().register_bytes // like.kind.itemsize, _MOST_LANES)


def _joined(parts: list[Vector]) -> Vector:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffled(low, high, range(2 * low.kind.width)) for low, high in pairs]
    return parts[0]


def _shuffled(low: Vector, high: Vector, order: Sequence[int]) -> Vector:
    return low.holding(shuffle(low.builder, low.code, order, high.code))


def _combined_in_pairs(low: Vector, high: Vector, reducer: Reducer, part_lanes: int) -> Vector:
    """Each part of the result has the combined neighbours of that part of `low`, and then of `high`."""
    width = low.kind.width
    evens = [
        register_start + part_start + lane
        for part_start in range(0, width, part_lanes)
        for register_start in (0, width)
        for lane in range(0, part_lanes, 2)
    ]
    odds = [lane + 1 for lane in evens]
    return reducer.combine(_shuffled(low, high, evens), _shuffled(low, high, odds))


def _collapse_rows(goal: Pointer, terms: Pointer, reducer: Reducer, count: int, n: int) -> None:
    """Each part of a register holds a few terms of another row. Those are combined last, across registers."""
    width = _register(terms)
    part_lanes = min(_PART_BYTES // terms.kind.itemsize, width)
    identity = reducer.start(working_type(terms.kind), width)
    last_column = ((n - 1) // part_lanes) * part_lanes
    is_present = (Lanes.at(0, width).numbers() & (part_lanes - 1)) < n - last_column
    for lanes in each_whole(count, width):

        def parts(register: int, column: int) -> Vector:
            rows = [terms + (lanes.start + row) * n for row in range(register, width, part_lanes)]
            return _joined([load_whole(row, Lanes.at(column, part_lanes)) for row in rows])

        results = [
            Variable(reducer.combine(select(is_present, parts(register, last_column), identity), identity))
            for register in range(part_lanes)
        ]
        for column in each(0, last_column, part_lanes):
            for register, result in enumerate(results):
                result.value = reducer.combine(parts(register, column), result.value)
        registers = [result.value for result in results]
        while len(registers) > 1:
            pairs = zip(registers[::2], registers[1::2], strict=True)
            registers = [_combined_in_pairs(low, high, reducer, part_lanes) for low, high in pairs]
        store_whole(goal, lanes, registers[0])


def _collapse_columns(
    goal: Pointer, terms: Pointer, reducer: Reducer, slabs: int, n: int, inner: int
) -> None:
    """In ascending order, so that each vector overwrites the excess of the one before."""
    for slab in each(0, slabs):
        for lanes in each_whole(inner, _register(terms)):
            identity = reducer.start(working_type(terms.kind), lanes.kind.width)
            # Two results take turns, so that a term need not wait for the one before.
            next_up, resting = Variable(identity), Variable(identity)
            for place in each(slab * n, (slab + 1) * n):
                combined = reducer.combine(load_whole(terms + place * inner, lanes), next_up.value)
                next_up.value = resting.value
                resting.value = combined
            store_whole(goal + slab * inner, lanes, reducer.combine(next_up.value, resting.value))


def _spread_rows(goal: Pointer, values: Pointer, count: int, n: int) -> None:
    width = _register(goal)

    def by_one_store(lanes: int) -> None:
        for first in each(0, count, 4):
            for row in range(4):
                store_whole(goal + (first + row) * n, Lanes.at(0, lanes), values[first + row])

    def by_loops() -> None:
        for row in each(0, count):
            for lanes in each_whole(n, 2 * width):
                store_whole(goal + row * n, lanes, values[row])

    def by_first_of(lengths: Sequence[int]) -> None:
        if not lengths:
            return by_loops()
        branch(n <= lengths[0], partial(by_one_store, lengths[0]), partial(by_first_of, lengths[1:]), None)

    by_first_of((4, 8, _MOST_LANES))


def _spread_columns(goal: Pointer, values: Pointer, slabs: int, n: int, inner: int) -> None:
    for slab in each(0, slabs):
        for place in each(slab * n, (slab + 1) * n):
            for lanes in each_whole(inner, _register(goal)):
                store_whole(goal + place * inner, lanes, load_whole(values + slab * inner, lanes))


@kernel
@traced
def regroup_rows(
    start: int, stop: int, goal: Bytes, source: Bytes, n: int, inner: int, regrouping: Regrouping
) -> None:
    """Where `inner` is 1."""
    goal, source = retyped(goal, regrouping.dtype), retyped(source, regrouping.dtype)
    if regrouping.reducer:
        _collapse_rows(goal, source, regrouping.reducer, stop, n)
    else:
        _spread_rows(goal, source, stop, n)


@kernel
@traced
def regroup_columns(
    start: int, stop: int, goal: Bytes, source: Bytes, n: int, inner: int, regrouping: Regrouping
) -> None:
    goal, source = retyped(goal, regrouping.dtype), retyped(source, regrouping.dtype)
    if regrouping.reducer:
        _collapse_columns(goal, source, regrouping.reducer, stop, n, inner)
    else:
        _spread_columns(goal, source, stop, n, inner)


@cache
def kernels_for(regrouping: Regrouping) -> tuple[Specialisation, Specialisation]:
    return regroup_rows.built_from(regrouping), regroup_columns.built_from(regrouping)
