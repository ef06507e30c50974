"""Reductions down the columns of a panel, for an axis that is not the contiguous one.

A panel is part of an array seen as (outer, n, inner): some of the n rows and up to `LINE` columns of
one outer slab. It is read a line at a time, in memory order, with the running values in small buffers.
Where `inner` is too short to fill vectors, `fold` consecutive rows make one line, and the partial
results are combined afterwards. A very long contiguous row is the case inner = 1.
"""

from __future__ import annotations

from .._runtime.jit import Pointer, inline
from .._simd import load, maximum, stack_buffer, stack_bytes, store, vectors
from .masks import window
from .move import clear_span, copy_span, prefetch_vector
from .softmax_formulas import candidate, lowest, term
from .sums import RUN, carry, settle

LINE = 1024

#: (flat position of its first element, elements between lines, flat position past its last
#: element, columns, fold)
Panel = tuple[int, int, int, int, int]


@inline
def panel_at(outer: int, first: int, last: int, column: int, n: int, inner: int, fold: int) -> Panel:
    """Rows `first` to `last`, from `column` on. `fold` is a power of two with fold * inner <= LINE, or 1."""
    columns = min(LINE, inner - column)
    begin, end = (outer * n + first) * inner + column, (outer * n + last - 1) * inner + column
    return begin, fold * inner, end + columns, columns, fold


@inline
def _combine_folds(values: Pointer, panel: Panel, by_maximum: bool) -> None:
    """Reduce each column's folds pairwise, leaving the results in the first `columns` values."""
    half = panel[3] * panel[4]
    while half > panel[3]:
        half //= 2
        for lanes in vectors(values, half):
            low, high = load(values, lanes), load(values + half, lanes)
            store(values, lanes, maximum(low, high) if by_maximum else low + high)


@inline
def repeat_over_folds(values: Pointer, panel: Panel) -> None:
    """Turn one value a column into one for each position in a line."""
    done = panel[3]
    while done < panel[3] * panel[4]:
        copy_span(values + done, values, done, False)
        done *= 2


@inline
def panel_peaks(peaks: Pointer, a: Pointer, mask: Pointer, mask_walk: Pointer, panel: Panel) -> None:
    """`row_peak` of every column, for each position in a line."""
    begin, pitch, end, columns, fold = panel
    mask_buffer = stack_bytes(a, LINE)
    for lanes in vectors(a, columns * fold):
        store(peaks, lanes, lowest(a))
    for at in range(begin, end, pitch):
        count = min(columns * fold, end - at)
        keep = window(mask, mask_walk, at, count, mask_buffer)
        for lanes in vectors(a, count):
            prefetch_vector(a + (at + pitch + lanes.start))
            store(peaks, lanes, maximum(candidate(a + at, keep, lanes), load(peaks, lanes)))
    _combine_folds(peaks, panel, True)
    repeat_over_folds(peaks, panel)


@inline
def panel_totals(
    totals: Pointer, op: int, a: Pointer, b: Pointer, mask: Pointer, mask_walk: Pointer,
    panel: Panel, peaks: Pointer,
) -> None:  # fmt: skip
    """`row_total` of every column, in the first `columns` of `totals`."""
    begin, pitch, end, columns, fold = panel
    width, mask_buffer = columns * fold, stack_bytes(a, LINE)
    runs, errors = stack_buffer(a, LINE), stack_buffer(a, LINE)
    for lanes in vectors(a, width):
        store(totals, lanes, 0.0)
        store(errors, lanes, 0.0)
    for first in range(begin, end, RUN * pitch):
        clear_span(runs, width, False)
        for at in range(first, min(first + RUN * pitch, end), pitch):
            count = min(width, end - at)
            keep = window(mask, mask_walk, at, count, mask_buffer)
            for lanes in vectors(a, count):
                prefetch_vector(a + (at + pitch + lanes.start))
                prefetch_vector(b + (at + pitch + lanes.start))
                value = term(op, a + at, b + at, keep, lanes, load(peaks, lanes))
                store(runs, lanes, load(runs, lanes) + value)
        is_last = first + RUN * pitch >= end
        for lanes in vectors(a, width):
            total, error = carry(load(totals, lanes), load(errors, lanes), load(runs, lanes))
            store(totals, lanes, settle(total, error) if is_last else total)
            store(errors, lanes, error)
    _combine_folds(totals, panel, False)
