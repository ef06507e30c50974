"""The softmax family along contiguous rows."""

from __future__ import annotations

from .._runtime.jit import Constant, Pointer, kernel
from .._simd import (
    aligned_vectors,
    end_streaming,
    load,
    splat,
    stack_buffer,
    stack_bytes,
    store,
    store_result,
    vectors,
    with_registers,
)
from .masks import WINDOW, shifted, window
from .rows import BLOCK_ROWS, prefetch_vector, row_peak, row_total, rows_per_block
from .softmax_formulas import LOG_SOFTMAX, factor, result


@kernel
def softmax_rows(
    start: int, stop: int, op: Constant, registers: Constant,
    out: Pointer, first_input: Pointer, second_input: Pointer, mask: Pointer, mask_walk: Pointer,
    n: int, streaming: bool,
) -> None:  # fmt: skip
    """A task is a row. The later passes over a block of rows find it still in cache."""
    out = with_registers(out, registers)
    a, b = with_registers(first_input, registers), with_registers(second_input, registers)
    peaks, totals = stack_buffer(a, BLOCK_ROWS), stack_buffer(a, BLOCK_ROWS)
    mask_buffer, block = stack_bytes(first_input, WINDOW), rows_per_block(n)
    is_forward, ahead = op <= LOG_SOFTMAX, block * n
    for first in range(start, stop, block):
        rows, base = min(block, stop - first), first * n
        keep = window(mask, mask_walk, base, rows * n, mask_buffer)
        for row in range(rows):
            at = row * n
            peaks[row] = row_peak(a + (base + at), shifted(keep, at), n) if is_forward else 0.0
        for row in range(rows):
            at = base + row * n
            totals[row] = row_total(
                op, a + at, b + at, shifted(keep, row * n), n, peaks[row], ahead * is_forward
            )
        for lanes in vectors(totals, rows):
            store(totals, lanes, factor(op, load(totals, lanes)))
        for row in range(rows):
            at, keeps = base + row * n, shifted(keep, row * n)
            peak, scale = splat(a, peaks[row]), splat(a, totals[row])
            for lanes in aligned_vectors(out + at, n):
                if not is_forward:
                    prefetch_vector(a + (at + lanes.start + ahead))
                    prefetch_vector(b + (at + lanes.start + ahead))
                value = result(op, a + at, b + at, keeps, lanes, peak, scale)
                store_result(out + at, lanes, value, streaming)
    end_streaming(streaming)
