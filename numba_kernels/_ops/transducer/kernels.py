"""The two passes over RNN-T logits: into the lattice's edges, and from its flows to the gradient.

A task is one frame (b, t), and the logits' elements are counted in (B, T, U, D) order.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.operand import WINDOW, Operand, window
from ..._core.reduction.exponentials import Exponentials
from ..._core.reduction.formula import Spans
from ..._core.reduction.rows import BLOCK_ROWS, row_peak, row_sum
from ..._core.spans import clear_span
from ..._runtime.kernels import Constant, kernel
from ..._simd.elementary import LOG2_E, decay, log1p
from ..._simd.lanes import aligned_vectors, is_element, vectors
from ..._simd.memory import end_streaming, load, store, store_result
from ..._simd.pointer import (
    Pointer,
    itemsize,
    pointer_like,
    prefetch_vector,
    stack_buffer_64,
    stack_like,
    vector_width,
)
from ..._simd.system import flushing_bits, swap_float_mode
from ..._simd.vector import maximum, minimum, select, to_64_bits
from .lattice import Lattice, slot


class Cells(NamedTuple):
    #: (B, pitch)
    labels: Pointer
    #: For each valid cell, sample after sample: its peak, and its sum of exponentials less 1.
    peaks: Pointer
    rests: Pointer
    pitch: int
    #: The logits' T, U and D.
    frames: int
    cells: int
    classes: int
    blank: int
    from_logits: bool
    #: The cells in one window.
    block: int
    #: Whether one vector holds a cell.
    is_short: Constant

    @inline
    def length(self, like: Pointer) -> int:
        """D. For short cells, LLVM learns here that the loops over one run just once."""
        return max(1, min(self.classes, vector_width(like))) if self.is_short else self.classes


class Scaling(NamedTuple):
    """A sample's gradient is clipped to `limit`, and then multiplied by `scale` and by its weight, if any."""

    weights: Pointer
    scale: float
    #: 1 + FastEmit's weight
    label_factor: float
    limit: float


@kernel
def gather_edges(start: int, stop: int, logits: Operand, lattice: Lattice, cells: Cells) -> None:
    """Write every valid cell's two log-probabilities."""
    source, n = window(logits, stack_like(logits.data, WINDOW)), cells.length(logits.data)
    logs, no_terms = stack_buffer_64(logits.data, BLOCK_ROWS), pointer_like(cells.rests, 0)
    mode = swap_float_mode(-1, flushing_bits())
    for task in range(start, stop):
        number, t = task // cells.frames, task % cells.frames
        sample, labels = lattice.sample(number), cells.labels + number * cells.pitch
        for first in range(0, sample.labels + 1 if t < sample.frames else 0, cells.block):
            count, cell = (
                min(cells.block, sample.labels + 1 - first),
                sample.first_cell + t * (sample.labels + 1) + first,
            )
            x = source.read((task * cells.cells + first) * n, count * n)
            block, peaks, rests = Spans(x, x, x), cells.peaks + cell, cells.rests + cell
            if cells.from_logits:
                for row in range(count):
                    peaks[row] = row_peak(Exponentials(LOG2_E), block.after(row * n), n)
                for row in range(count):
                    rests[row] = row_sum(
                        Exponentials(LOG2_E),
                        0,
                        block.after(row * n),
                        n,
                        peaks[row],
                        cells.block * n,
                        no_terms,
                    )
                for lanes in vectors(logs, count):
                    rest = to_64_bits(load(rests, lanes))
                    store(logs, lanes, select(rest < 0.0, 0.0, log1p(rest)))  # a cell of -inf stays so
            for row in range(count):
                at, peak, log_total = slot(t, first + row, sample.frames, sample.labels), 0.0, 0.0
                if cells.from_logits:
                    peak, log_total = peaks[row], logs[row]
                sample.blank[at] = (x[row * n + cells.blank] - peak) - log_total
                if first + row < sample.labels:
                    sample.label[at] = (x[row * n + labels[first + row]] - peak) - log_total
    swap_float_mode(0, mode)


@inline
def _clipped(value: float, limit: float) -> float:
    return -limit if value < -limit else limit if value > limit else value


@kernel
def spread_gradient(
    start: int, stop: int, out: Operand, streaming: bool, logits: Operand, lattice: Lattice, cells: Cells,
    scaling: Scaling,
) -> None:  # fmt: skip
    """Write the gradient of every cell, padding included."""
    results, source = (
        window(out, stack_like(out.data, WINDOW)),
        window(logits, stack_like(logits.data, WINDOW)),
    )
    n, blank, streams = cells.length(logits.data), cells.blank, streaming and not out.mover
    # The softmax term of a cell with less flow than this would flush to zero in every lane.
    negligible = 2.0**-1022 if itemsize(logits.data) == 8 else 2.0**-126
    mode = swap_float_mode(-1, flushing_bits())
    for task in range(start, stop):
        number, t = task // cells.frames, task % cells.frames
        sample, labels = lattice.sample(number), cells.labels + number * cells.pitch
        scale = scaling.scale * scaling.weights[number] if scaling.weights else scaling.scale
        limit = scaling.limit if scaling.limit == math.inf else scaling.limit * abs(scale)
        for first in range(0, cells.cells, cells.block):
            count, position = min(cells.block, cells.cells - first), (task * cells.cells + first) * n
            valid = max(0, min(count, sample.labels + 1 - first)) if t < sample.frames else 0
            x = source.read(position, valid * n) if valid and cells.from_logits else logits.data
            grads = results.place(position, count * n)
            for row in range(valid):
                u, grad = first + row, grads + row * n
                at, cell = (
                    slot(t, u, sample.frames, sample.labels),
                    sample.first_cell + t * (sample.labels + 1) + u,
                )
                at_blank, at_label, label = 0.0 - sample.blank[at] * scale, 0.0, blank
                if u < sample.labels:
                    at_label, label = 0.0 - sample.label[at] * (scale * scaling.label_factor), labels[u]
                flow = -(at_blank + at_label)
                if not cells.from_logits or abs(flow) < negligible:
                    clear_span(grad, n, streams)
                    if not (cells.from_logits or flow == 0.0):
                        grad[label] = _clipped(at_label, limit)
                        grad[blank] = _clipped(at_blank, limit)
                    continue
                peak, weight = cells.peaks[cell], flow / (1.0 + cells.rests[cell])
                for lanes in aligned_vectors(grad, n):
                    prefetch_vector(x + ((row + 2) * n + lanes.start))
                    value = decay(load(x + row * n, lanes) - peak, LOG2_E) * weight
                    value = select(is_element(lanes, blank), value + at_blank, value)
                    value = select(is_element(lanes, label), value + at_label, value)
                    store_result(grad, lanes, maximum(-limit, minimum(limit, value)), streams)
            clear_span(grads + valid * n, (count - valid) * n, streams)
            results.write(position, count * n)
    swap_float_mode(0, mode)
    end_streaming(streams)
