"""The two passes over RNN-T logits: into the lattice's edges, and from its flows to the gradient.

A task is one frame (b, t), and the logits' elements are counted in (B, T, U, D) order.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..._compiler.functions import inline
from ..._core.exponentials import find_log_totals
from ..._core.spans import clear_span
from ..._core.strategies.rows import BLOCK_ROWS
from ..._core.windows import WINDOW, Operand, window
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s, Int64s, Specialised, Working
from ..._simd.memory import end_streaming
from ..._simd.pointer import Pointer, itemsize, stack_buffer_64, stack_like, vector_width
from ..._simd.system import flushing_bits, swap_float_mode
from .cell import edge_slopes, find_statistics, write_edges, write_gradient
from .lattice import Lattice
from .masks import Normaliser, Splits


class LogitCells(NamedTuple):
    """What the two passes know of the logits' cells."""

    #: (B, pitch)
    labels: Int64s
    #: For each valid cell, sample after sample: its peak, and its sum of exponentials less 1.
    peaks: Working
    rests: Working
    pitch: int
    #: The logits' T, U and D.
    frames: int
    positions: int
    classes: int
    blank: int
    from_logits: bool
    #: The cells in one window.
    block: int
    #: Whether one vector holds a cell.
    is_short: Specialised

    @inline
    def length(self, like: Pointer) -> int:
        """D. For short cells, LLVM learns here that the loops over one run just once."""
        return max(1, min(self.classes, vector_width(like))) if self.is_short else self.classes


class Scaling(NamedTuple):
    """A sample's gradient is clipped to `limit`, and then multiplied by `scale` and by its weight, if any."""

    weights: Float64s
    scale: float
    #: 1 + FastEmit's weight
    label_factor: float
    limit: float


@inline
def _normaliser(from_logits: bool, peaks: Pointer, logs: Pointer, row: int) -> Normaliser:
    if from_logits:
        return Normaliser(np.float64(peaks[row]), logs[row])
    return Normaliser(0.0, 0.0)


@kernel
def gather_edges(
    start: int, stop: int, logits: Operand, lattice: Lattice, cells: LogitCells, splits: Splits
) -> None:
    """Write every valid cell's two log-probabilities."""
    source = window(logits, stack_like(logits.data, WINDOW))
    n = cells.length(logits.data)
    logs = stack_buffer_64(logits.data, BLOCK_ROWS)
    mode = swap_float_mode(-1, flushing_bits())
    for task in range(start, stop):
        number = task // cells.frames
        t = task % cells.frames
        sample = lattice.sample(number)
        labels = cells.labels + number * cells.pitch
        unit = splits.unit(number)
        valid = sample.labels + 1 if t < sample.frames else 0
        for first in range(0, valid, cells.block):
            count = min(cells.block, sample.labels + 1 - first)
            x = source.read((task * cells.positions + first) * n, count * n)
            peaks = cells.peaks + sample.cell_number(t, first)
            rests = cells.rests + sample.cell_number(t, first)
            if cells.from_logits:
                find_statistics(peaks, rests, x, count, n, cells.block * n)
                find_log_totals(logs, rests, count)
            for row in range(count):
                peak, log_total = _normaliser(cells.from_logits, peaks, logs, row)
                write_edges(sample, t, first + row, x + row * n, cells.blank, labels, peak, log_total)
            if not unit:
                continue
            wholes = splits.sample(lattice, number)
            for row in range(count):
                u = first + row
                at = sample.edge_index(t, u)
                scores = x + row * n
                normaliser = _normaliser(cells.from_logits, peaks, logs, row)
                normaliser.refine(sample.blank + at, wholes.blank + at, unit, scores[cells.blank], 0.0)
                if u < sample.labels:
                    normaliser.refine(sample.label + at, wholes.label + at, unit, scores[labels[u]], 0.0)
    swap_float_mode(0, mode)


@inline
def _clipped(value: float, limit: float) -> float:
    if value < -limit:
        return -limit
    return limit if value > limit else value


@kernel
def spread_gradient(
    start: int,
    stop: int,
    out: Operand,
    streaming: bool,
    logits: Operand,
    lattice: Lattice,
    cells: LogitCells,
    scaling: Scaling,
) -> None:
    """Write the gradient of every cell, padding included."""
    results = window(out, stack_like(out.data, WINDOW))
    source = window(logits, stack_like(logits.data, WINDOW))
    n = cells.length(logits.data)
    streams = streaming and not out.mover
    # The softmax of a cell with less flow than this would flush to zero in every lane.
    negligible = 2.0**-1022 if itemsize(logits.data) == 8 else 2.0**-126
    mode = swap_float_mode(-1, flushing_bits())
    for task in range(start, stop):
        number = task // cells.frames
        t = task % cells.frames
        sample = lattice.sample(number)
        labels = cells.labels + number * cells.pitch
        scale = scaling.scale * scaling.weights[number] if scaling.weights else scaling.scale
        limit = scaling.limit if scaling.limit == math.inf else scaling.limit * abs(scale)
        for first in range(0, cells.positions, cells.block):
            count = min(cells.block, cells.positions - first)
            position = (task * cells.positions + first) * n
            valid = max(0, min(count, sample.labels + 1 - first)) if t < sample.frames else 0
            x = source.read(position, valid * n) if valid and cells.from_logits else logits.data
            grads = results.place(position, count * n)
            for row in range(valid):
                u = first + row
                grad = grads + row * n
                slopes = edge_slopes(sample, t, u, cells.blank, labels, scale, scaling.label_factor)
                if not cells.from_logits or abs(slopes.flow()) < negligible:
                    clear_span(grad, n, streams)
                    if not cells.from_logits and slopes.flow() != 0.0:
                        grad[slopes.label] = _clipped(slopes.at_label, limit)
                        grad[slopes.blank] = _clipped(slopes.at_blank, limit)
                    continue
                cell = sample.cell_number(t, u)
                peak, rest = cells.peaks[cell], cells.rests[cell]
                write_gradient(grad, x + row * n, n, peak, rest, slopes, limit, streams)
            clear_span(grads + valid * n, (count - valid) * n, streams)
            results.write(position, count * n)
    swap_float_mode(0, mode)
    end_streaming(streams)
