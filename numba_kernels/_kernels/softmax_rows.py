"""The softmax family along contiguous rows of several vectors."""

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
)
from .masks import WINDOW, kept, reach, shifted, window
from .move import prefetch_boundary, prefetch_vector
from .rows import BLOCK_ELEMENTS, BLOCK_ROWS, row_peak, row_total, rows_per_block
from .softmax_formulas import LOG_SOFTMAX, SOFTMAX, factor, masked_result, result

# Softmax keeps the exponentials of rows up to this long. For longer ones it computes them again.
_KEPT_TERMS = 2 * BLOCK_ELEMENTS
_TERMS_BUFFER = _KEPT_TERMS + 64


@kernel
def softmax_rows(
    start: int, stop: int, op: Constant,
    out: Pointer, a: Pointer, b: Pointer, mask: Pointer, mask_walk: Pointer,
    n: int, fetch_ahead: bool, streaming: bool,
) -> None:  # fmt: skip
    """A task is a row. The later passes over a block of rows find it still in cache."""
    peaks, totals = stack_buffer(a, BLOCK_ROWS), stack_buffer(a, BLOCK_ROWS)
    terms, mask_buffer = stack_buffer(a, _TERMS_BUFFER), stack_bytes(a, WINDOW)
    is_forward, keeps_terms = op <= LOG_SOFTMAX, op == SOFTMAX and n <= _KEPT_TERMS
    block = rows_per_block(n)
    ahead = block * n if fetch_ahead else 0
    for first in range(start, stop, block):
        rows, base = min(block, stop - first), first * n
        keep = window(mask, mask_walk, base, rows * n, mask_buffer)
        # Causal and padding masks drop the ends of rows, which then need not be read.
        live = reach(keep, rows, n)
        for row in range(rows):
            at = row * n
            peaks[row] = row_peak(a + (base + at), shifted(keep, at), live) if is_forward else 0.0
        for row in range(rows):
            at, keeps = base + row * n, shifted(keep, row * n)
            if keeps_terms:
                totals[row] = row_total(op, a + at, b + at, keeps, live, peaks[row], ahead, terms + row * n)
            else:
                totals[row] = row_total(op, a + at, b + at, keeps, live, peaks[row], ahead, None)
        for lanes in vectors(totals, rows):
            store(totals, lanes, factor(op, load(totals, lanes)))
        for row in range(rows):
            at, keeps = base + row * n, shifted(keep, row * n)
            peak, scale = splat(a, peaks[row]), splat(a, totals[row])
            if streaming:
                prefetch_boundary(out + (at + block * n))
            for lanes in aligned_vectors(out + at, n):
                if mask is not None and lanes.start >= live:
                    store_result(out + at, lanes, masked_result(op), streaming)
                    continue
                if ahead and not is_forward:
                    prefetch_vector(b + (at + lanes.start + ahead))
                if keeps_terms:
                    value = kept(keeps, lanes, load(terms + row * n, lanes) * scale, 0.0)
                else:
                    value = result(op, a + at, b + at, keeps, lanes, peak, scale)
                store_result(out + at, lanes, value, streaming)
    end_streaming(streaming)
