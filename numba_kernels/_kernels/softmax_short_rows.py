"""The softmax family along rows that fit one vector."""

from __future__ import annotations

from .._runtime.jit import Constant, Pointer, inline, kernel
from .._simd import (
    aligned_vectors,
    end_streaming,
    lane_sum,
    load,
    load_padded,
    splat,
    stack_buffer,
    stack_bytes,
    store,
    store_result,
    store_whole,
    vectors,
    with_registers,
)
from .masks import kept, shifted, window
from .move import prefetch_boundary, prefetch_vector
from .rows import row_length, row_peak
from .softmax_formulas import LOG_SOFTMAX, SOFTMAX, factor, result, term

_BLOCK = 1024
_BUFFER = _BLOCK + 64


@inline
def _fill_row(row: Pointer, value: float) -> None:
    """Write a whole vector. Rows are filled in ascending order, so the next one overwrites the excess."""
    for lanes in vectors(row, 1):
        store_whole(row, lanes, value)


@kernel
def softmax_short_rows(
    start: int, stop: int, op: Constant, registers: Constant,
    out: Pointer, a: Pointer, b: Pointer, mask: Pointer, mask_walk: Pointer,
    length: int, fetch_ahead: bool, streaming: bool,
) -> None:  # fmt: skip
    """A task is a row. Only the reductions go row by row, in vectors of `registers`.

    Peaks and factors are repeated for each element, so all else runs over a block of rows in full vectors.
    """
    peaks, terms, totals = stack_buffer(a, _BUFFER), stack_buffer(a, _BUFFER), stack_buffer(a, _BLOCK)
    scales, mask_buffer = stack_buffer(a, _BUFFER), stack_bytes(a, _BLOCK)
    n, is_forward = row_length(with_registers(a, registers), length, registers), op <= LOG_SOFTMAX
    block = _BLOCK // n
    ahead = block * n if fetch_ahead else 0
    for first in range(start, stop, block):
        rows, base = min(block, stop - first), first * n
        xs, gs, count = a + base, b + base, rows * n
        keep = window(mask, mask_walk, base, count, mask_buffer)
        for row in range(rows if is_forward else 0):
            peak = row_peak(with_registers(xs + row * n, registers), shifted(keep, row * n), n)
            _fill_row(with_registers(peaks + row * n, registers), peak)
        for lanes in vectors(xs, count):
            prefetch_vector(xs + (lanes.start + ahead))
            shift = load(peaks, lanes) if is_forward else splat(a, 0.0)
            store_whole(terms, lanes, term(op, xs, gs, keep, lanes, shift))
        for row in range(rows):
            own = with_registers(terms + row * n, registers)
            for lanes in vectors(own, n):
                totals[row] = lane_sum(load_padded(own, lanes, 0.0))
        for lanes in vectors(totals, rows):
            store(totals, lanes, factor(op, load(totals, lanes)))
        for row in range(rows):
            _fill_row(with_registers(scales + row * n, registers), totals[row])
        if streaming:
            prefetch_boundary(out + (base + 2 * count))
        for lanes in aligned_vectors(out + base, count):
            if not is_forward:
                prefetch_vector(gs + (lanes.start + ahead))
            if op == SOFTMAX:
                value = kept(keep, lanes, load(terms, lanes) * load(scales, lanes), 0.0)
            else:
                shift = load(peaks, lanes) if is_forward else splat(a, 0.0)
                value = result(op, xs, gs, keep, lanes, shift, load(scales, lanes))
            store_result(out + base, lanes, value, streaming)
    end_streaming(streaming)
