"""Cross-entropy with integer labels, and its gradient, on arrays seen as (outer, n, inner).

With smoothing s, the loss is log(total) + (1 - s) * (peak - x[label]) + s * mean(peak - x), and the
gradient is scale * (softmax - s / n), less scale * (1 - s) at the label.
"""

from __future__ import annotations

from numba import int64

from .._runtime.jit import Constant, Pointer, inline, kernel
from .._simd import (
    aligned_vectors,
    end_streaming,
    exp_nonpositive,
    load,
    log,
    select,
    splat,
    stack_buffer,
    store,
    store_result,
    vectors,
    with_registers,
)
from .panels import LINE, panel_at, panel_peaks, panel_totals, repeat_over_folds
from .rows import BLOCK_ROWS, row_length, row_peak, row_total, rows_per_block
from .softmax_formulas import SHORTFALL, SOFTMAX


@inline
def _finish(
    losses: Pointer, peaks: Pointer, totals: Pointer, picked: Pointer, shortfalls: Pointer,
    count: int, n: int, smoothing: float, scale: float,
) -> None:  # fmt: skip
    """Write the losses. `totals` become the softmax's weights, and `picked` the label's gradient."""
    for lanes in vectors(peaks, count):
        total, shifted = load(totals, lanes), load(picked, lanes) - load(peaks, lanes)
        loss = log(total) - (1.0 - smoothing) * shifted
        if smoothing > 0.0:
            loss += load(shortfalls, lanes) * (smoothing / n)
        store(losses, lanes, loss)
        store(totals, lanes, scale / total)
        target = 1.0 - smoothing + smoothing / n
        store(picked, lanes, (exp_nonpositive(shifted) / total - target) * scale)


@kernel
def cross_entropy_rows(
    start: int, stop: int, registers: Constant,
    out: Pointer, logits: Pointer, labels: Pointer, losses: Pointer,
    length: int, ignored: int, smoothing: float, scale: float, differentiate: bool, streaming: bool,
) -> None:  # fmt: skip
    """A task is a row. `out` is untouched unless `differentiate`."""
    out, x = with_registers(out, registers), with_registers(logits, registers)
    peaks, totals = stack_buffer(x, BLOCK_ROWS), stack_buffer(x, BLOCK_ROWS)
    picked, shortfalls = stack_buffer(x, BLOCK_ROWS), stack_buffer(x, BLOCK_ROWS)
    n = row_length(x, length, registers)
    block = rows_per_block(n)
    for first in range(start, stop, block):
        rows = min(block, stop - first)
        for row in range(rows):
            label, xs = int64(labels[first + row]), x + (first + row) * n
            peaks[row], totals[row], picked[row], shortfalls[row] = 0.0, 1.0, 0.0, 0.0
            if label != ignored:
                peaks[row], picked[row] = row_peak(xs, None, n), xs[label]
        for row in range(rows):
            xs = x + (first + row) * n
            if int64(labels[first + row]) != ignored:
                totals[row] = row_total(SOFTMAX, xs, xs, None, n, peaks[row], block * n, None)
                if smoothing > 0.0:
                    shortfalls[row] = row_total(SHORTFALL, xs, xs, None, n, peaks[row], 0, None)
        _finish(losses + first, peaks, totals, picked, shortfalls, rows, n, smoothing, scale)
        for row in range(rows if differentiate else 0):
            label, at = int64(labels[first + row]), (first + row) * n
            peak, weight, floor = peaks[row], totals[row], splat(x, scale * smoothing / n)
            for lanes in aligned_vectors(out + at, n):
                grad = splat(x, 0.0)
                if label != ignored:
                    grad = exp_nonpositive(load(x + at, lanes) - peak) * weight - floor
                store_result(out + at, lanes, grad, streaming)
            if label != ignored:
                out[at + label] = picked[row]
    end_streaming(streaming)


@kernel
def cross_entropy_panels(
    start: int, stop: int, out: Pointer, x: Pointer, labels: Pointer, losses: Pointer,
    n: int, inner: int, fold: int, ignored: int, smoothing: float, scale: float, differentiate: bool,
) -> None:  # fmt: skip
    """A task is (outer, line of columns). Ignored columns share vectors with the rest, and are discarded."""
    peaks, totals = stack_buffer(x, LINE), stack_buffer(x, LINE)
    picked, shortfalls = stack_buffer(x, LINE), stack_buffer(x, LINE)
    tiles = (inner + LINE - 1) // LINE
    for task in range(start, stop):
        outer, column = task // tiles, task % tiles * LINE
        panel = panel_at(outer, 0, n, column, n, inner, fold)
        begin, pitch, end, columns, _ = panel
        own_labels, own_losses = labels + (outer * inner + column), losses + (outer * inner + column)
        panel_peaks(peaks, x, None, None, panel)
        panel_totals(totals, SOFTMAX, x, x, None, None, panel, peaks)
        if smoothing > 0.0:
            panel_totals(shortfalls, SHORTFALL, x, x, None, None, panel, peaks)
        for c in range(columns):
            label = int64(own_labels[c])
            picked[c] = 0.0 if label == ignored else x[begin + label * inner + c]
        _finish(own_losses, peaks, totals, picked, shortfalls, columns, n, smoothing, scale)
        for c in range(columns):
            if int64(own_labels[c]) == ignored:
                own_losses[c], totals[c] = 0.0, -1.0  # no real weight is negative
        if not differentiate:
            continue
        repeat_over_folds(totals, panel)
        for at in range(begin, end, pitch):
            for lanes in aligned_vectors(out + at, min(columns * fold, end - at)):
                weight, shifted = load(totals, lanes), load(x + at, lanes) - load(peaks, lanes)
                grad = exp_nonpositive(shifted) * weight - scale * smoothing / n
                store(out + at, lanes, select(weight < 0.0, 0.0, grad))
        for c in range(columns):
            if int64(own_labels[c]) != ignored:
                out[begin + int64(own_labels[c]) * inner + c] = picked[c]
