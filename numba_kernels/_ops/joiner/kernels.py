"""All that happens to a tile between its matrix products.

A tile is a list of valid cells. Each of its buffers has a row for each cell, in the working dtype.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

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
from ..transducer.masks import FAR, Normaliser, Splits

ACTIVATIONS = ("tanh", "relu", None)
TANH = ACTIVATIONS.index("tanh")
RELU = ACTIVATIONS.index("relu")
#: A tile lists each cell as (its sample, t, u, its number among the batch's valid cells).
CELL_WORDS = 4
CELL_NUMBER_WORD = 3
#: The columns in one of `add_input_gradients`' tasks.
STRIPE = 256


class InputRows(NamedTuple):
    """A (B, T or U, H) array whose rows are contiguous. The steps are in bytes."""

    data: Pointer
    sample_step: int
    row_step: int

    @inline
    def row(self, sample: int, place: int) -> Pointer:
        return skip_bytes(self.data, sample * self.sample_step + place * self.row_step)


class JoinerInputs(NamedTuple):
    """The joiner's two inputs, or their gradients."""

    encoder: InputRows
    predictor: InputRows
    #: H
    width: int
    #: Its place in `ACTIVATIONS`.
    activation: int


class CellTile(NamedTuple):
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
    def labels_of(self, number: int) -> Pointer:
        return self.labels + number * self.pitch

    @inline
    def label(self, number: int, u: int, count: int) -> int:
        """The class of a cell's label edge. After a sample's `count` labels there is none: the blank."""
        return self.labels_of(number)[u] if u < count else self.blank

    @inline
    def bias_of(self, which: int) -> float:
        return np.float64(self.bias[which]) if self.bias else 0.0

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
def activate(
    start: int, stop: int, hidden: Pointer, pitch: int, tile: CellTile, inputs: JoinerInputs
) -> None:
    """hidden = activation(encoder + predictor), and then a 1, which is what the bias multiplies."""
    mode = swap_float_mode(-1, flushing_bits())
    for row in range(tile.first_row(start), tile.first_row(stop)):
        sample, t, u, _ = tile.cell(row)
        out = hidden + row * pitch
        heard = inputs.encoder.row(sample, t)
        said = inputs.predictor.row(sample, u)
        if inputs.activation == TANH:
            for lanes in vectors(out, inputs.width):
                store(out, lanes, tanh(load(heard, lanes) + load(said, lanes)))
        else:
            least = 0.0 if inputs.activation == RELU else -math.inf
            for lanes in vectors(out, inputs.width):
                store(out, lanes, maximum(least, load(heard, lanes) + load(said, lanes)))
        out[inputs.width] = 1.0
    swap_float_mode(0, mode)


@kernel
def gather_tile_edges(
    start: int, stop: int, logits: Pointer, tile: CellTile, lattice: Lattice, classes: Classes, splits: Splits
) -> None:
    """Add the bias to the logits, and write each cell's two log-probabilities."""
    peaks = stack_buffer(logits, BLOCK_ROWS)
    rests = stack_buffer(logits, BLOCK_ROWS)
    # A bias that masks a class rounds its product away, so those of the two edges are kept.
    blank_products = stack_buffer_64(logits, BLOCK_ROWS)
    label_products = stack_buffer_64(logits, BLOCK_ROWS)
    logs = stack_buffer_64(logits, BLOCK_ROWS)
    n = classes.n
    blank = classes.blank
    end = tile.first_row(stop)
    mode = swap_float_mode(-1, flushing_bits())
    for first in range(tile.first_row(start), end, classes.block):
        x = logits + first * n
        count = min(classes.block, end - first)
        for row in range(count):
            number, t, u, _ = tile.cell(first + row)
            label = classes.label(number, u, lattice.counts[number])
            blank_products[row] = x[row * n + blank]
            label_products[row] = x[row * n + label]
            classes.add_bias(x + row * n)
        find_statistics(peaks, rests, x, count, n, classes.block * n)
        find_log_totals(logs, rests, count)
        for row in range(count):
            number, t, u, _ = tile.cell(first + row)
            sample = lattice.sample(number)
            labels = classes.labels_of(number)
            normaliser = Normaliser(np.float64(peaks[row]), logs[row])
            unit = splits.unit(number)
            at = write_edges(sample, t, u, x + row * n, blank, labels, normaliser.peak, normaliser.log_total)
            has_label = u < sample.labels
            has_far_edge = sample.blank[at] < -FAR or (has_label and sample.label[at] < -FAR)
            if not (unit or has_far_edge):
                continue
            wholes = splits.sample(lattice, number)
            bias = classes.bias_of(blank)
            normaliser.refine(sample.blank + at, wholes.blank + at, unit, blank_products[row], bias)
            if has_label:
                bias = classes.bias_of(labels[u])
                normaliser.refine(sample.label + at, wholes.label + at, unit, label_products[row], bias)
    swap_float_mode(0, mode)


@kernel
def spread_tile_gradient(
    start: int,
    stop: int,
    grads: Pointer,
    kept: Pointer,
    first_kept: int,
    tile: CellTile,
    lattice: Lattice,
    classes: Classes,
    weighting: Weighting,
) -> None:
    """Write the gradient of the tile's logits.

    `kept` holds the logits of every cell from number `first_kept` on. If it is null, `grads` holds the
    tile's. A BLAS may round a product differently in another tile, so the statistics are found again.
    """
    peak = stack_buffer(grads, 1)
    rest = stack_buffer(grads, 1)
    n = classes.n
    no_limit = math.inf
    streams = False
    mode = swap_float_mode(-1, flushing_bits())
    for row in range(tile.first_row(start), tile.first_row(stop)):
        number, t, u, cell = tile.cell(row)
        grad = grads + row * n
        x = kept + (cell - first_kept) * n if kept else grad
        classes.add_bias(x)
        find_statistics(peak, rest, x, 1, n, n)
        sample = lattice.sample(number)
        labels = classes.labels_of(number)
        scale = weighting.scales[number]
        slopes = edge_slopes(sample, t, u, classes.blank, labels, scale, weighting.label_factor)
        write_gradient(grad, x, n, peak[0], rest[0], slopes, no_limit, streams)
    swap_float_mode(0, mode)


@traced
def _add_carrying(totals: Pointer, errors: Pointer, lanes: Lanes, values: Vector) -> None:
    """Kahan's sum. Plain float32 additions drift by 2e-4 over 20,000 frames that are alike."""
    before = load(totals, lanes)
    owed = values + load(errors, lanes)
    after = before + owed
    store(totals, lanes, after)
    store(errors, lanes, owed - (after - before))


@kernel
def add_input_gradients(
    start: int,
    stop: int,
    grads: JoinerInputs,
    hidden_grads: Pointer,
    hidden: Pointer,
    errors: Pointer,
    pitch: int,
    positions: int,
    tile: CellTile,
    last_sample: int,
    last_t: int,
) -> None:
    """Add each cell's gradient, through the activation, to its frame's and its label position's.

    A task is a stripe of columns, so every sum has one order however many threads there are. `errors` has a
    row for each of the `positions` of `last_sample`, and one for its frame `last_t`: where the tile before
    this one ended.
    """
    first = start * STRIPE
    count = min(stop * STRIPE, grads.width) - first
    frame_errors = errors + (positions * pitch + first)
    mode = swap_float_mode(-1, flushing_bits())
    for row in range(tile.size):
        sample, t, u, _ = tile.cell(row)
        if sample != last_sample:
            for place in range(positions):
                fill(errors + (place * pitch + first), count, 0.0)
        if sample != last_sample or t != last_t:
            fill(frame_errors, count, 0.0)
        last_sample, last_t = sample, t
        heard = grads.encoder.row(sample, t) + first
        said = grads.predictor.row(sample, u) + first
        upstream = hidden_grads + (row * pitch + first)
        values = hidden + (row * pitch + first)
        for lanes in vectors(heard, count):
            grad = load(upstream, lanes)
            value = load(values, lanes)
            if grads.activation == TANH:
                grad = grad * fma(-value, value, 1.0)
            elif grads.activation == RELU:
                grad = select(value <= 0.0, 0.0, grad)
            _add_carrying(heard, frame_errors, lanes, grad)
            _add_carrying(said, errors + (u * pitch + first), lanes, grad)
    swap_float_mode(0, mode)


@inline
def _add_row(totals: Pointer, share: Pointer, errors: Pointer, first: int, count: int) -> None:
    if errors:
        for lanes in vectors(totals, count):
            _add_carrying(totals, errors + first, lanes, load(share + first, lanes))
    else:
        for lanes in vectors(totals, count):
            store(totals, lanes, load(totals, lanes) + load(share + first, lanes))


@kernel
def add_layer_gradients(
    start: int,
    stop: int,
    weight_grad: Pointer,
    bias_grad: Pointer,
    share: Pointer,
    errors: Pointer,
    pitch: int,
    width: int,
) -> None:
    """Add a tile's `share`, whose column after the weight's is the bias's. A task is a class.

    `errors` is laid out as `share`, or is null for plain additions.
    """
    for row in range(start, stop):
        first = row * pitch
        _add_row(weight_grad + row * width, share, errors, first, width)
        if bias_grad:
            _add_row(bias_grad + row, share, errors, first + width, 1)
