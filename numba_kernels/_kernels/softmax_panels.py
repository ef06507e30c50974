"""The softmax family on panels: along an inner axis, or along a row too long for one thread."""

from __future__ import annotations

from .._runtime.jit import Constant, Pointer, kernel
from .._simd import (
    aligned_vectors,
    end_streaming,
    exp_nonpositive,
    load,
    maximum,
    splat,
    stack_buffer,
    stack_bytes,
    store,
    store_result,
    vectors,
)
from .masks import window
from .move import clear_span, copy_span
from .panels import LINE, panel_at, panel_peaks, panel_totals, repeat_over_folds
from .softmax_formulas import LOG_SOFTMAX, factor, lowest, result
from .sums import carry, settle

#: An axis that is cut into blocks takes two launches, with `merge_blocks` between them.
REDUCE, FINISH = 1, 2


@kernel
def softmax_panels(
    start: int, stop: int, op: Constant,
    out: Pointer, a: Pointer, b: Pointer, mask: Pointer, mask_walk: Pointer, partials: Pointer,
    n: int, inner: int, fold: int, block: int, phases: int, streaming: bool,
) -> None:  # fmt: skip
    """A task is (outer, block of rows, line of columns). `partials` is (outer, blocks, 2, inner)."""
    peaks, totals, mask_buffer = stack_buffer(a, LINE), stack_buffer(a, LINE), stack_bytes(a, LINE)
    blocks, tiles = (n + block - 1) // block, (inner + LINE - 1) // LINE
    clear_span(peaks, LINE, False)
    for task in range(start, stop):
        slab_block, column = task // tiles, task % tiles * LINE
        outer, first = slab_block // blocks, slab_block % blocks * block
        panel = panel_at(outer, first, min(first + block, n), column, n, inner, fold)
        begin, pitch, end, columns, _ = panel
        if phases & REDUCE:
            if op <= LOG_SOFTMAX:
                panel_peaks(peaks, a, mask, mask_walk, panel)
            panel_totals(totals, op, a, b, mask, mask_walk, panel, peaks)
        if phases == REDUCE:
            saved = partials + (2 * slab_block * inner + column)
            copy_span(saved, peaks, columns, False)
            copy_span(saved + inner, totals, columns, False)
            continue
        if phases == FINISH:
            merged = partials + (2 * outer * blocks * inner + column)
            copy_span(peaks, merged, columns, False)
            copy_span(totals, merged + inner, columns, False)
            repeat_over_folds(peaks, panel)
        for lanes in vectors(a, columns):
            store(totals, lanes, factor(op, load(totals, lanes)))
        repeat_over_folds(totals, panel)
        for at in range(begin, end, pitch):
            count = min(columns * fold, end - at)
            keep = window(mask, mask_walk, at, count, mask_buffer)
            for lanes in aligned_vectors(out + at, count):
                peak, scale = load(peaks, lanes), load(totals, lanes)
                value = result(op, a + at, b + at, keep, lanes, peak, scale)
                store_result(out + at, lanes, value, streaming)
    end_streaming(streaming)


@kernel
def merge_blocks(start: int, stop: int, partials: Pointer, blocks: int, inner: int) -> None:
    """Leave the whole axis's peak and total in each slab's first block. A task is a slab.

    A gradient's peaks are all 0, which makes this a plain sum.
    """
    for outer in range(start, stop):
        slab = partials + 2 * outer * blocks * inner
        for lanes in vectors(slab, inner):
            peak, total, error = lowest(slab), splat(slab, 0.0), splat(slab, 0.0)
            for block in range(blocks):
                peak = maximum(load(slab + 2 * block * inner, lanes), peak)
            for block in range(blocks):
                own = slab + 2 * block * inner
                rescaled = load(own + inner, lanes) * exp_nonpositive(load(own, lanes) - peak)
                total, error = carry(total, error, rescaled)
            store(slab, lanes, peak)
            store(slab + inner, lanes, settle(total, error))
