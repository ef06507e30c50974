"""The strategy for contiguous rows of several vectors: lanes lie along each row."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.kernels import kernel
from ..._simd.lanes import aligned_vectors, vectors
from ..._simd.memory import end_streaming, load_whole, splat, store_result, store_whole
from ..._simd.pointer import (
    LINE_BYTES,
    Pointer,
    address_of,
    itemsize,
    pointer_like,
    prefetch_vector,
    stack_buffer,
    stack_like,
    vector_width,
)
from ..._simd.system import flushing_bits, swap_float_mode
from ..._simd.vector import count_lanes, lane_max, lane_sum, maximum
from ..operand import WINDOW, Operand, window
from ..spans import clear_span, copy_span, prefetch_boundary
from .formula import STATISTICS, Factors, Formula, Group, Inputs, Spans, Statistics, Summand, lowest
from .sums import RUN, carry, settle, split_ones

#: The most rows in a block. They go through each pass together, so that their latencies overlap and one
#: vector division or logarithm serves many.
BLOCK_ROWS = 64
_STATISTICS = STATISTICS * BLOCK_ROWS
# The terms of rows up to this long are kept. For longer ones they are computed again.
_KEPT_TERMS = 4096
_TERMS_BUFFER = _KEPT_TERMS + 64


def rows_per_block(n: int) -> int:
    return max(1, min(BLOCK_ROWS, WINDOW // n))


class Rows(NamedTuple):
    n: int
    block: int
    #: The most elements of a row that are written through one window.
    widest: int
    #: How many elements ahead the inputs are fetched, or 0.
    ahead: int


@inline
def row_peak(summand: Summand, spans: Spans, n: int) -> float:
    """The largest value, and at least the lowest finite one. NaN is passed over."""
    peak = lowest(spans.a)
    for lanes in vectors(spans.a, n):
        peak = maximum(summand.candidate(spans, lanes), peak)
    return lane_max(peak)


@inline
def row_sum(
    summand: Summand, which: int, spans: Spans, n: int, peak: float, ahead: int, terms: Pointer
) -> float:
    """A sum, less its unit. Its terms also go to `terms`, unless that is null."""
    peaks, span, unit = splat(spans.a, peak), RUN * vector_width(spans.a), summand.unit(which)
    total = error = splat(spans.a, 0.0)
    ones = -1
    for first in range(0, n, span):
        own, run = spans.after(first), splat(spans.a, 0.0)
        for lanes in vectors(own.a, min(span, n - first)):
            if ahead:
                prefetch_vector(own.a + (lanes.start + ahead))
            term = summand.term(which, own, lanes, peaks)
            if terms:
                store_whole(terms + first, lanes, term)
            if unit:
                is_one, term = split_ones(term, unit)
                ones += count_lanes(is_one)
            run += term
        if n <= span:
            total = run
            break
        total, error = carry(total, error, run)
    if n > span:
        total = settle(total, error)
    return lane_sum(total) + ones if unit else lane_sum(total)


@inline
def _write_row(
    goal: Pointer, count: int, formula: Formula, spans: Spans, factors: Factors, terms: Pointer, live: int,
    ahead: int, streaming: bool,
) -> None:  # fmt: skip
    """Without `terms` they are computed again."""
    for lanes in aligned_vectors(goal, count):
        if formula.has_background() and lanes.start >= live:
            store_result(goal, lanes, formula.background(), streaming)
            continue
        if ahead and not formula.has_peak():
            prefetch_vector(spans.a + (lanes.start + ahead))
            prefetch_vector(spans.b + (lanes.start + ahead))
        term = load_whole(terms, lanes) if terms else formula.term(0, spans, lanes, factors.peak)
        store_result(goal, lanes, formula.result(spans, lanes, factors, term), streaming)


@kernel
def reduce_rows(
    start: int, stop: int, out: Operand, streaming: bool, a: Operand, b: Operand, c: Operand,
    formula: Formula, rows: Rows,
) -> None:  # fmt: skip
    """A task is a row. The later passes over a block find it still in cache."""
    results, first_input = window(out, stack_like(out.data, WINDOW)), window(a, stack_like(a.data, WINDOW))
    inputs = Inputs(first_input, window(b, stack_like(b.data, WINDOW)), window(c, stack_like(c.data, WINDOW)))
    statistics = Statistics(stack_buffer(a.data, _STATISTICS), BLOCK_ROWS)
    terms = stack_buffer(a.data, _TERMS_BUFFER)
    n, streams, no_terms = rows.n, streaming and not out.mover, pointer_like(terms, 0)
    keeps = formula.reuses_terms() and n <= _KEPT_TERMS and address_of(out.data) != 0
    # Partial cache lines cannot be streamed, so a block of rows that would have many goes as one span.
    stages = streams and rows.block >= 4 and (n * itemsize(out.data) | address_of(out.data)) % LINE_BYTES != 0
    direct = streams and not stages
    # The next block is fetched during the pass that takes longest: the exponentials, or else the stores.
    ahead = rows.ahead if formula.has_peak() else 0
    mode = swap_float_mode(-1, flushing_bits())
    for first in range(start, stop, rows.block):
        count = min(rows.block, stop - first)
        block, group = inputs.read(first * n, count * n), Group(count, first, 1, first * n, n, 1)
        live = formula.reach(block, count, n)
        for row in range(count):
            has_peak = formula.has_peak() and not formula.skips(first + row)
            statistics.peaks[row] = row_peak(formula, block.after(row * n), live) if has_peak else 0.0
        for which in range(formula.sums()):
            for row in range(count):
                kept = terms + row * n if keeps and which == 0 else no_terms
                length = 0 if formula.skips(first + row) else live
                statistics.sums(which)[row] = row_sum(
                    formula, which, block.after(row * n), length, statistics.peaks[row], ahead, kept
                )
        formula.finish(statistics, group, a, c)
        if not out.data:
            continue
        for column in range(0, n, rows.widest):
            width = min(rows.widest, n - column)
            goals = results.place(first * n + column, (count - 1) * n + width)
            goals = results.buffer if stages else goals
            for row in range(count):
                goal, spans, factors = goals + row * n, block.after(row * n + column), statistics.of_row(row)
                if formula.skips(first + row):
                    clear_span(goal, width, direct)
                    continue
                if direct:
                    prefetch_boundary(goal + rows.block * n)
                left, own_terms = live - column, terms + (row * n + column)
                if keeps:  # two loops, each without the other's branch
                    _write_row(goal, width, formula, spans, factors, own_terms, left, 0, direct)
                else:
                    _write_row(goal, width, formula, spans, factors, no_terms, left, rows.ahead, direct)
            results.write(first * n + column, (count - 1) * n + width)
        if stages:
            prefetch_boundary(out.data + (first + 2 * count) * n)
            copy_span(out.data + first * n, results.buffer, count * n, True)
        formula.amend(statistics, group, out)
    swap_float_mode(0, mode)
    end_streaming(streams)
