"""Scatter-add: out[o, index[i]] += g[o, i], on contiguous arrays seen as (outer, n, inner).

Work is cut by destination. Each element therefore has one writer, which adds its terms in index
order, so the result is that of a serial loop however the cuts fall.
"""

from __future__ import annotations

from .._runtime.jit import Pointer, inline, kernel
from .._simd import (
    append_positions,
    load,
    prefetch,
    select,
    stack_buffer_64,
    store,
    to_64_bits,
    vectors,
    with_registers,
)
from .move import ROWS_AHEAD, clear_span, copy_span, prefetch_row, wrapped

# Indices are filtered in batches. A pick that passes is one integer: its target, then its place in the batch.
_BATCH_BITS = 10
_BATCH = 1 << _BATCH_BITS
_BATCH_BUFFER = _BATCH + 16


@inline
def _add_row(sums: Pointer, terms: Pointer, width: int) -> None:
    for lanes in vectors(sums, width):
        store(sums, lanes, load(sums, lanes) + load(terms, lanes))


@inline
def _add_elements(sums: Pointer, g: Pointer, index: Pointer, n: int, count: int) -> None:
    """Four indices are read before their stores, since a load may wait for every earlier store's address."""
    for i in range(0, count - 3, 4):
        a, b = wrapped(index[i], n), wrapped(index[i + 1], n)
        c, d = wrapped(index[i + 2], n), wrapped(index[i + 3], n)
        sums[a] += g[i]
        sums[b] += g[i + 1]
        sums[c] += g[i + 2]
        sums[d] += g[i + 3]
    for i in range(count - count % 4, count):
        sums[wrapped(index[i], n)] += g[i]


@inline
def _target(pick: int) -> int:
    return pick >> _BATCH_BITS


@inline
def _place(pick: int) -> int:
    return pick & (_BATCH - 1)


@inline
def _add_owned(
    sums: Pointer, g: Pointer, index: Pointer,
    n: int, picks: int, inner: int, width: int, low: int, high: int,
) -> None:  # fmt: skip
    """Add `width` columns of the rows of `g` that go to destinations `low` to `high`."""
    if inner == 1 and high - low == n:
        _add_elements(sums, g, index, n, picks)
        return
    chosen = with_registers(stack_buffer_64(index, _BATCH_BUFFER), 1)
    for first in range(0, picks, _BATCH):
        batch, terms, owned = index + first, g + first * inner, 0
        count = min(_BATCH, picks - first)
        for lanes in vectors(chosen, count):
            prefetch(batch + (lanes.start + _BATCH))
            prefetch(terms + (lanes.start + _BATCH))
            target = to_64_bits(load(batch, lanes))
            target = select(target < 0, target + n, target)
            is_owned = (target >= low) & (target < high)
            owned = append_positions(chosen, owned, lanes, is_owned, target << _BATCH_BITS)
        while owned and _place(chosen[owned - 1]) >= count:  # the last vector's absent lanes
            owned -= 1
        if inner == 1:
            for k in range(0, owned - 1, 2):
                a, b = chosen[k], chosen[k + 1]
                sums[_target(a)] += terms[_place(a)]
                sums[_target(b)] += terms[_place(b)]
            if owned % 2:
                sums[_target(chosen[owned - 1])] += terms[_place(chosen[owned - 1])]
            continue
        for k in range(owned):
            pick, later = chosen[k], chosen[min(k + ROWS_AHEAD, owned - 1)]
            prefetch_row(terms + _place(later) * inner, width)
            prefetch_row(sums + _target(later) * inner, width)
            _add_row(sums + _target(pick) * inner, terms + _place(pick) * inner, width)


@inline
def _clear_block(out: Pointer, low: int, high: int, inner: int, width: int) -> None:
    rows, count = (1, (high - low) * inner) if width == inner else (high - low, width)
    for row in range(low, low + rows):
        clear_span(out + row * inner, count, False)


@inline
def _part(parts: Pointer, task: int) -> tuple[int, int, int, int, int, int]:
    """A task's (first outer, last outer, low destination, high destination, column, width)."""
    part = parts + 6 * task
    return part[0], part[1], part[2], part[3], part[4], part[5]


@kernel
def scatter_by_destination(
    start: int, stop: int, out: Pointer, g: Pointer, index: Pointer, parts: Pointer,
    n: int, picks: int, inner: int, clear: bool,
) -> None:  # fmt: skip
    """Sum in `out` itself, from zero if `clear`. A task is a row of `parts`."""
    for task in range(start, stop):
        first, last, low, high, column, width = _part(parts, task)
        for outer in range(first, last):
            sums = out + (outer * n * inner + column)
            if clear:
                _clear_block(sums, low, high, inner, width)
            terms = g + (outer * picks * inner + column)
            _add_owned(sums, terms, index, n, picks, inner, width, low, high)


@kernel
def number_destinations(
    start: int, stop: int, slots: Pointer, rows: Pointer, index: Pointer, rank: Pointer,
    n: int, picks: int,
) -> None:  # fmt: skip
    """List the touched destinations in `rows`, ascending, and give each pick its place there.

    `rank` starts as n + 1 zeros and ends with the number touched. There is one task.
    """
    for i in range(picks):
        rank[wrapped(index[i], n)] = 1
    touched = 0
    for row in range(n):
        is_touched = rank[row]
        rank[row], rows[touched] = touched, row
        touched += is_touched
    rank[n] = touched
    for i in range(picks):
        slots[i] = rank[wrapped(index[i], n)]


@kernel
def scatter_through_float32(
    start: int, stop: int, out: Pointer, g: Pointer, scratch: Pointer,
    slots: Pointer, rows: Pointer, parts: Pointer,
    n: int, picks: int, inner: int, touched: int, group: int, clear: bool, accumulate: bool,
) -> None:  # fmt: skip
    """Sum 16-bit floats in float32 rows, one for each touched destination, and round once.

    `parts` cuts slots, not destinations. `scratch` is (groups of `group` outers, touched, inner).
    """
    for task in range(start, stop):
        first, last, low, high, column, width = _part(parts, task)
        sums = scratch + (first // group * touched * inner + column)
        for outer in range(first, last):
            result = out + (outer * n * inner + column)
            if accumulate:
                for slot in range(low, high):
                    copy_span(sums + slot * inner, result + rows[slot] * inner, width, False)
            else:
                _clear_block(sums, low, high, inner, width)
            terms = g + (outer * picks * inner + column)
            _add_owned(sums, terms, slots, touched, picks, inner, width, low, high)
            if clear:
                begin, end = rows[low] if low else 0, rows[high] if high < touched else n
                _clear_block(result, begin, end, inner, width)
            for slot in range(low, high):
                if inner == 1:
                    result[rows[slot]] = sums[slot]
                else:
                    copy_span(result + rows[slot] * inner, sums + slot * inner, width, False)
