"""Between a tile's elements and a value for each of its rows. Every formula's tiles share these kernels.

A task is a slab. Both sides have room to spare: rows are taken `MOST_LANES` at a time, and fewer elements
than that are read beyond them.
"""

from __future__ import annotations

from functools import cache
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

_PIECE_BYTES = 16
#: In a register here.
MOST_LANES = 16


class Passage(NamedTuple):
    """Elements are collapsed to rows by a reducer, and without one rows are spread to elements."""

    dtype: str
    reducer: Reducer | None = None
    modules: Any = frozenset()

    @property
    def text(self) -> str:
        return f"{self.dtype} {self.reducer and self.reducer.name}"


def _register(like: Pointer) -> int:
    return min(target.current().register_bytes // like.kind.itemsize, MOST_LANES)


def _joined(pieces: list[Vector]) -> Vector:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [a.holding(shuffle(a.builder, a.code, range(2 * a.kind.width), b.code)) for a, b in pairs]
    return pieces[0]


def _collapse_rows(goal: Pointer, terms: Pointer, reducer: Reducer, count: int, n: int) -> None:
    """A register holds a 16-byte piece of several rows, within which shuffles are cheap."""
    width = _register(terms)
    side = min(_PIECE_BYTES // terms.kind.itemsize, width)
    identity, whole = reducer.start(working_type(terms.kind), width), (n - 1) // side * side
    is_present = Lanes.at(0, width).numbers() & side - 1 < n - whole
    for lanes in each_whole(count, width):

        def pieces(register: int, column: int) -> Vector:
            rows = range(register, width, side)
            return _joined(
                [load_whole(terms + (lanes.start + row) * n, Lanes.at(column, side)) for row in rows]
            )

        results = [
            Variable(reducer.combine(select(is_present, pieces(register, whole), identity), identity))
            for register in range(side)
        ]
        for column in each(0, whole, side):
            for register, result in enumerate(results):
                result.value = reducer.combine(pieces(register, column), result.value)
        registers = [result.value for result in results]
        while len(registers) > 1:
            evens = [
                at // side * side + at % (side // 2) * 2 + at % side // (side // 2) * width
                for at in range(width)
            ]
            registers = [
                reducer.combine(
                    *(
                        a.holding(shuffle(a.builder, a.code, [at + odd for at in evens], b.code))
                        for odd in (0, 1)
                    )
                )
                for a, b in zip(registers[::2], registers[1::2], strict=True)
            ]
        store_whole(goal, lanes, registers[0])


def _collapse_columns(
    goal: Pointer, terms: Pointer, reducer: Reducer, slabs: int, n: int, inner: int
) -> None:
    """In ascending order, so that each vector overwrites the excess of the one before."""
    for slab in each(0, slabs):
        for lanes in each_whole(inner, _register(terms)):
            even, odd = (
                Variable(reducer.start(working_type(terms.kind), lanes.kind.width)) for _ in range(2)
            )
            for place in each(slab * n, (slab + 1) * n):
                even.value, odd.value = (
                    odd.value,
                    reducer.combine(load_whole(terms + place * inner, lanes), even.value),
                )
            store_whole(goal + slab * inner, lanes, reducer.combine(even.value, odd.value))


def _spread_rows(goal: Pointer, values: Pointer, count: int, n: int) -> None:
    width = _register(goal)

    def by(lanes: int, stores: int) -> None:
        for first in each(0, count, 4):
            for row in range(4):
                for store in range(stores):
                    store_whole(goal + (first + row) * n, Lanes.at(store * lanes, lanes), values[first + row])

    def long_rows() -> None:
        for row in each(0, count):
            for lanes in each_whole(n, 2 * width):
                store_whole(goal + row * n, lanes, values[row])

    branch(
        n <= 4,
        lambda: by(4, 1),
        lambda: branch(
            n <= 8, lambda: by(8, 1), lambda: branch(n <= 16, lambda: by(16, 1), long_rows, None), None
        ),
        None,
    )


def _spread_columns(goal: Pointer, values: Pointer, slabs: int, n: int, inner: int) -> None:
    for slab in each(0, slabs):
        for place in each(slab * n, (slab + 1) * n):
            for lanes in each_whole(inner, _register(goal)):
                store_whole(goal + place * inner, lanes, load_whole(values + slab * inner, lanes))


@kernel
@traced
def pass_rows(
    start: int, stop: int, goal: Bytes, source: Bytes, n: int, inner: int, passage: Passage
) -> None:
    """Where `inner` is 1."""
    goal, source = retyped(goal, passage.dtype), retyped(source, passage.dtype)
    if passage.reducer:
        _collapse_rows(goal, source, passage.reducer, stop, n)
    else:
        _spread_rows(goal, source, stop, n)


@kernel
@traced
def pass_columns(
    start: int, stop: int, goal: Bytes, source: Bytes, n: int, inner: int, passage: Passage
) -> None:
    goal, source = retyped(goal, passage.dtype), retyped(source, passage.dtype)
    if passage.reducer:
        _collapse_columns(goal, source, passage.reducer, stop, n, inner)
    else:
        _spread_columns(goal, source, stop, n, inner)


@cache
def kernels_for(passage: Passage) -> tuple[Specialisation, Specialisation]:
    return pass_rows.built_from(passage), pass_columns.built_from(passage)
