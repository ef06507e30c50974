"""All that happens to a tile between its matrix products.

A tile is a list of valid cells. Each of its buffers has a row for each cell, in the working dtype.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._core.exponentials import find_log_totals
from ..._core.spans import fill
from ..._core.strategies.rows import BLOCK_ROWS
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s, Int64s
from ..._simd.elementary import tanh
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load, store
from ..._simd.pointer import Pointer, skip_bytes, stack_buffer, stack_buffer_64
from ..._simd.system import flushing_bits, swap_float_mode
from ..._simd.vector import Vector, fma, maximum, select
from ..transducer.cell import edge_slopes, find_statistics, write_edges, write_gradient
from ..transducer.lattice import Lattice
from ..transducer.masks import FAR, Softmax, Splits

ACTIVATIONS = ("tanh", "relu", None)
TANH, RELU = range(2)
#: A tile lists each cell as (its sample, t, u, its number among the batch's valid cells).
CELL_WORDS = 4
#: The columns in one of `add_input_gradients`' tasks.
STRIPE = 256


class Rows(NamedTuple):
    """A (B, T or U, H) array whose rows are contiguous. The steps are in bytes."""

    data: Pointer
    sample_step: int
    row_step: int

    @inline
    def row(self, sample: int, place: int) -> Pointer:
        return skip_bytes(self.data, sample * self.sample_step + place * self.row_step)


class Sides(NamedTuple):
    """The joiner's two inputs, or their gradients."""

    encoder: Rows
    predictor: Rows
    #: H
    width: int
    #: Its place in `ACTIVATIONS`.
    activation: int


class Tile(NamedTuple):
    cells: Int64s
    size: int
    #: The tasks that share the rows evenly, however many this tile has.
    tasks: int

    @inline
    def cell(self, row: int) -> tuple[int, int, int, int]:
        words = self.cells + CELL_WORDS * row
        return words[0], words[1], words[2], words[3]

    @inline
    def first_row(self, task: int) -> int:
        return self.size * task // self.tasks


class Classes(NamedTuple):
    #: (B, pitch)
    labels: Int64s
    #: Null if there is none, or if the logits have it already.
    bias: Pointer
    pitch: int
    #: D
    n: int
    blank: int
    #: The cells that go through each pass together.
    block: int

    @inline
    def label(self, number: int, u: int, count: int) -> int:
        """The class of a cell's label edge. After a sample's `count` labels there is none: the blank."""
        return self.labels[number * self.pitch + u] if u < count else self.blank

    @inline
    def bias_of(self, which: int) -> float:
        return 0.0 + self.bias[which] if self.bias else 0.0

    @inline
    def add_bias(self, x: Pointer) -> None:
        if self.bias:
            for lanes in vectors(x, self.n):
                store(x, lanes, load(x, lanes) + load(self.bias, lanes))


class Weighting(NamedTuple):
    #: The float64 factor of each sample's gradient.
    scales: Float64s
    #: 1 + FastEmit's weight
    label_factor: float


@kernel
def activate(start: int, stop: int, hidden: Pointer, pitch: int, tile: Tile, sides: Sides) -> None:
    """hidden = activation(encoder + predictor), and then a 1, which is what the bias multiplies."""
    mode = swap_float_mode(-1, flushing_bits())
    for row in range(tile.first_row(start), tile.first_row(stop)):
        sample, t, u, _ = tile.cell(row)
        out, heard, said = hidden + row * pitch, sides.encoder.row(sample, t), sides.predictor.row(sample, u)
        if sides.activation == TANH:
            for lanes in vectors(out, sides.width):
                store(out, lanes, tanh(load(heard, lanes) + load(said, lanes)))
        else:
            least = 0.0 if sides.activation == RELU else -math.inf
            for lanes in vectors(out, sides.width):
                store(out, lanes, maximum(least, load(heard, lanes) + load(said, lanes)))
        out[sides.width] = 1.0
    swap_float_mode(0, mode)


@kernel
def gather_tile_edges(
    start: int, stop: int, logits: Pointer, tile: Tile, lattice: Lattice, classes: Classes, splits: Splits
) -> None:
    """Add the bias to the logits, and write each cell's two log-probabilities."""
    peaks, rests = stack_buffer(logits, BLOCK_ROWS), stack_buffer(logits, BLOCK_ROWS)
    # A bias that masks a class rounds its product away, so those of the two edges are kept.
    at_blank, at_label = stack_buffer_64(logits, BLOCK_ROWS), stack_buffer_64(logits, BLOCK_ROWS)
    logs, n, blank, end = stack_buffer_64(logits, BLOCK_ROWS), classes.n, classes.blank, tile.first_row(stop)
    mode = swap_float_mode(-1, flushing_bits())
    for first in range(tile.first_row(start), end, classes.block):
        x, count = logits + first * n, min(classes.block, end - first)
        for row in range(count):
            number, t, u, _ = tile.cell(first + row)
            label = classes.label(number, u, lattice.counts[number])
            at_blank[row], at_label[row] = x[row * n + blank], x[row * n + label]
            classes.add_bias(x + row * n)
        find_statistics(peaks, rests, x, count, n, classes.block * n)
        find_log_totals(logs, rests, count)
        for row in range(count):
            number, t, u, _ = tile.cell(first + row)
            sample, labels = lattice.sample(number), classes.labels + number * classes.pitch
            softmax, unit = Softmax(0.0 + peaks[row], logs[row]), splits.unit(number)
            at = write_edges(sample, t, u, x + row * n, blank, labels, softmax.peak, softmax.log_total)
            if not (unit or sample.blank[at] < -FAR or (u < sample.labels and sample.label[at] < -FAR)):
                continue
            wholes = splits.sample(lattice, number)
            softmax.refine(sample.blank + at, wholes.blank + at, unit, at_blank[row], classes.bias_of(blank))
            if u < sample.labels:
                bias = classes.bias_of(labels[u])
                softmax.refine(sample.label + at, wholes.label + at, unit, at_label[row], bias)
    swap_float_mode(0, mode)


@kernel
def spread_tile_gradient(
    start: int,
    stop: int,
    grads: Pointer,
    kept: Pointer,
    first_kept: int,
    tile: Tile,
    lattice: Lattice,
    classes: Classes,
    weighting: Weighting,
) -> None:
    """Write the gradient of the tile's logits.

    `kept` holds the logits of every cell from number `first_kept` on. If it is null, `grads` holds the
    tile's. A BLAS may round a product differently in another tile, so the statistics are found again.
    """
    peak, rest, n = stack_buffer(grads, 1), stack_buffer(grads, 1), classes.n
    mode = swap_float_mode(-1, flushing_bits())
    for row in range(tile.first_row(start), tile.first_row(stop)):
        number, t, u, cell = tile.cell(row)
        grad, labels = grads + row * n, classes.labels + number * classes.pitch
        x = kept + (cell - first_kept) * n if kept else grad
        classes.add_bias(x)
        find_statistics(peak, rest, x, 1, n, n)
        sample, scale = lattice.sample(number), weighting.scales[number]
        slopes = edge_slopes(sample, t, u, classes.blank, labels, scale, weighting.label_factor)
        write_gradient(grad, x, n, peak[0], rest[0], slopes, math.inf, False)
    swap_float_mode(0, mode)


@traced
def _add_carrying(totals: Pointer, errors: Pointer, lanes: Lanes, term: Vector) -> None:
    """Kahan's sum. Plain float32 additions drift by 2e-4 over 20,000 frames that are alike."""
    total, term = load(totals, lanes), term + load(errors, lanes)
    store(totals, lanes, total + term)
    store(errors, lanes, term - ((total + term) - total))


@kernel
def add_input_gradients(
    start: int,
    stop: int,
    grads: Sides,
    hidden_grads: Pointer,
    hidden: Pointer,
    errors: Pointer,
    pitch: int,
    positions: int,
    tile: Tile,
) -> None:
    """Add each cell's gradient, through the activation, to its frame's and its label position's.

    A task is a stripe of columns, so every sum has one order however many threads there are. `errors`
    is working space, with a row for each of the current sample's `positions` and one for the current frame.
    """
    first, count = start * STRIPE, min(stop * STRIPE, grads.width) - start * STRIPE
    frame_errors, last_sample, last_t = errors + (positions * pitch + first), -1, -1
    mode = swap_float_mode(-1, flushing_bits())
    for row in range(tile.size):
        sample, t, u, _ = tile.cell(row)
        if sample != last_sample:
            for place in range(positions):
                fill(errors + (place * pitch + first), count, 0.0)
        if sample != last_sample or t != last_t:
            fill(frame_errors, count, 0.0)
        last_sample, last_t = sample, t
        heard, said = grads.encoder.row(sample, t) + first, grads.predictor.row(sample, u) + first
        upstream, values = hidden_grads + (row * pitch + first), hidden + (row * pitch + first)
        for lanes in vectors(heard, count):
            grad, value = load(upstream, lanes), load(values, lanes)
            if grads.activation == TANH:
                grad = grad * fma(-value, value, 1.0)
            elif grads.activation == RELU:
                grad = select(value <= 0.0, 0.0, grad)
            _add_carrying(heard, frame_errors, lanes, grad)
            _add_carrying(said, errors + (u * pitch + first), lanes, grad)
    swap_float_mode(0, mode)


@kernel
def add_layer_gradients(
    start: int, stop: int, weight_grad: Pointer, bias_grad: Pointer, share: Pointer, pitch: int, width: int
) -> None:
    """Add a tile's `share`, whose column after the weight's is the bias's. A task is a class."""
    for row in range(start, stop):
        total, part = weight_grad + row * width, share + row * pitch
        for lanes in vectors(total, width):
            store(total, lanes, load(total, lanes) + load(part, lanes))
        if bias_grad:
            bias_grad[row] = bias_grad[row] + part[width]
