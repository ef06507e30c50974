"""The strategy for short rows: a tile of whole slabs is transposed on the stack, to put a slab in each lane.

A slab is the n * inner elements of one outer. Every lane is then in use, and nothing is reduced across lanes.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.kernels import kernel
from ..._simd.lanes import aligned_vectors, vectors
from ..._simd.memory import end_streaming, load, load_whole, splat, store_result, store_whole
from ..._simd.pointer import (
    Pointer,
    address_of,
    holds_floats,
    itemsize,
    one_register,
    pointer_like,
    prefetch_vector,
    stack_buffer,
    stack_like,
    vector_width,
    within_a_line,
)
from ..._simd.system import flushing_bits, swap_float_mode
from ..._simd.transpose import lanes_to_rows, rows_to_lanes
from ..._simd.vector import maximum, select
from ..operand import Operand, Window, contiguous, window
from ..spans import prefetch_boundary
from .formula import STATISTICS, Formula, Group, Spans, Statistics, lowest
from .sums import split_ones

#: The elements in a tile, and the most slabs. Their count is a multiple of the lanes in a cache line,
#: so that no whole vector reaches into the next element's slabs.
TILE, MOST_SLABS, SLAB_MULTIPLE = 1024, 256, 16
#: The longest row. Its terms are added plainly, in two sums.
LONGEST_ROW = 32
# Transposing moves 16 bytes of a slab at a time, and so up to three elements too many.
_BUFFER = TILE + 3 * MOST_SLABS + 64
_STATISTICS = STATISTICS * MOST_SLABS


class Tiles(NamedTuple):
    outer: int
    n: int
    inner: int
    #: The slabs in a tile.
    slabs: int


@inline
def _bring_in(
    tile: Pointer, staging: Pointer, source: Window, first: int, count: int, tiles: Tiles
) -> Pointer:
    """tile[element * tiles.slabs + slab], for `count` slabs from `first`. Return where they were read."""
    size = tiles.n * tiles.inner
    values = source.read(first * size, count * size)
    needs_widening = itemsize(values) != itemsize(tile) or not holds_floats(values)
    if needs_widening or source.array.mover or first + count + 3 > tiles.outer:
        for lanes in vectors(staging, count * size):
            store_whole(staging, lanes, load(values, lanes))
    else:  # a whole tile, with room after it for the elements too many
        staging = pointer_like(staging, address_of(values))
    for element in range(0, size, 16 // itemsize(tile)):
        for slab in range(0, count, vector_width(one_register(tile))):
            rows_to_lanes(
                tile + (element * tiles.slabs + slab), tiles.slabs, staging + (slab * size + element), size
            )
    return values


@inline
def _take_out(staging: Pointer, tile: Pointer, count: int, tiles: Tiles) -> None:
    """The last elements go first, since they may spill into the next slab."""
    size, side = tiles.n * tiles.inner, 16 // itemsize(tile)
    for element in range((size - 1) // side * side, -1, -side):
        for slab in range(0, count, vector_width(one_register(tile))):
            lanes_to_rows(
                staging + (slab * size + element), size, tile + (element * tiles.slabs + slab), tiles.slabs
            )


@inline
def _reduce(
    statistics: Statistics, formula: Formula, spans: Spans, terms: Pointer, group: Group, n: int,
    later_a: Pointer, later_b: Pointer,
) -> None:  # fmt: skip
    """As many elements are fetched from `later_a` and `later_b` as are summed."""
    for lanes in vectors(terms, group.size):
        peak = lowest(terms)
        for element in range(n if formula.has_peak() else 0):
            peak = maximum(formula.candidate(spans.after(element * group.element_step), lanes), peak)
        store_whole(statistics.peaks, lanes, peak)
        for which in range(formula.sums()):
            even = odd = splat(terms, 0.0)
            ones, unit = splat(terms, -1.0), formula.unit(which)
            for element in range(n):
                prefetch_vector(later_a + (lanes.start * n + element * vector_width(terms)))
                prefetch_vector(later_b + (lanes.start * n + element * vector_width(terms)))
                term = formula.term(which, spans.after(element * group.element_step), lanes, peak)
                if formula.reuses_terms() and which == 0:
                    store_whole(terms + element * group.element_step, lanes, term)
                if unit:
                    is_one, term = split_ones(term, unit)
                    ones += select(is_one, splat(terms, 1.0), 0.0)
                even, odd = odd, even + term
            store_whole(statistics.sums(which), lanes, (even + odd) + ones if unit else even + odd)


@kernel
def reduce_tiles(
    start: int, stop: int, out: Operand, streaming: bool, a: Operand, b: Operand, c: Operand,
    formula: Formula, tiles: Tiles,
) -> None:  # fmt: skip
    """A task is a tile."""
    results, first_input = window(out, stack_like(out.data, TILE)), window(a, stack_like(a.data, TILE))
    second_input, third_input = window(b, stack_like(b.data, TILE)), window(c, stack_like(c.data, TILE))
    staging, like = stack_buffer(a.data, _BUFFER), within_a_line(a.data)
    tile = Spans(stack_buffer(like, _BUFFER), stack_buffer(like, _BUFFER), stack_buffer(like, _BUFFER))
    # The terms, and then the results in their place.
    values, statistics = stack_buffer(like, _BUFFER), Statistics(stack_buffer(like, _STATISTICS), MOST_SLABS)
    size, pitch, streams = tiles.n * tiles.inner, tiles.slabs * tiles.inner, streaming and not out.mover
    mode = swap_float_mode(-1, flushing_bits())
    for first in range(start * tiles.slabs, stop * tiles.slabs, tiles.slabs):
        count = min(tiles.slabs, tiles.outer - first)
        read_a = within_a_line(_bring_in(tile.a, staging, first_input, first, count, tiles))
        read_b = pointer_like(read_a, address_of(read_a))
        if b.data:
            read_b = pointer_like(
                read_a, address_of(_bring_in(tile.b, staging, second_input, first, count, tiles))
            )
        if c.data:
            _bring_in(tile.c, staging, third_input, first, count, tiles)
        for column in range(tiles.inner):
            at = column * tiles.slabs
            group = Group(count, first * tiles.inner + column, tiles.inner, at, 1, pitch)
            ahead = 2 * count * size + at * tiles.n
            _reduce(
                statistics,
                formula,
                tile.after(at),
                values + at,
                group,
                tiles.n,
                read_a + ahead,
                read_b + ahead,
            )
            formula.finish(statistics, group, contiguous(tile.a), contiguous(tile.c))
            if not out.data:
                continue
            for lanes in vectors(values, count):
                factors = statistics.across(lanes)
                for row in range(at, size * tiles.slabs, pitch):
                    result = formula.result(tile.after(row), lanes, factors, load_whole(values + row, lanes))
                    store_whole(values + row, lanes, result)
            formula.amend(statistics, group, contiguous(values))
        if out.data:
            _take_out(staging, values, count, tiles)
            goal = results.place(first * size, count * size)
            if streams:
                prefetch_boundary(goal + 2 * count * size)
            for step in aligned_vectors(goal, count * size):
                store_result(goal, step, load_whole(staging, step), streams)
            results.write(first * size, count * size)
    swap_float_mode(0, mode)
    end_streaming(streams)
