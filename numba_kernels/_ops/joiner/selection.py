"""Which cells a tile holds, and whether those that the backward pass skipped can matter.

A cell's logits have the gradient `flow * softmax - edge flows`: no entry is beyond `flow`, and their
magnitudes add up to at most twice that. No activation has a slope above 1. So skipping a cell changes

- an entry of the bias's gradient by at most `flow`;
- one of the weight's by at most `flow * max|hidden|`;
- one in its own row of the encoder's and of the predictor's by at most `2 * flow * max|weight|`.

No fixed threshold turns that into a relative error, since the gradient of a confident model is itself tiny.
So the bounds are compared with the gradients afterwards, and more cells are added until they fit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..._compiler.functions import inline
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s, Int64s
from ..._simd.lanes import vectors
from ..._simd.memory import load, splat
from ..._simd.pointer import Pointer
from ..._simd.vector import lane_max, maximum, select
from ..transducer.lattice import Lattice, SampleLattice
from .kernels import CELL_WORDS, TANH, InputRows, JoinerInputs, Weighting

# The next floor aims this far below what the bounds ask for, so that one more pass is nearly always enough.
_MARGIN = 16.0


class Band(NamedTuple):
    """The cells whose flow, before the sample's scale, is at least `floor` and below `ceiling`."""

    floor: float
    ceiling: float


class Layer(NamedTuple):
    """The dense weight and its gradient, and the bias's gradient or null."""

    weight: Pointer
    weight_grad: Pointer
    bias_grad: Pointer
    classes: int


@inline
def _flow(sample: SampleLattice, t: int, u: int, label_factor: float) -> float:
    at = sample.edge_index(t, u)
    if u < sample.labels:
        return sample.blank[at] + label_factor * sample.label[at]
    return sample.blank[at]


@inline
def _sample_of(lattice: Lattice, batch: int, cell: int) -> int:
    low, high = 0, batch
    while high - low > 1:
        middle = (low + high) // 2
        if lattice.first_cell(middle) <= cell:
            low = middle
        else:
            high = middle
    return low


@kernel
def list_cells(
    start: int,
    stop: int,
    cells: Int64s,
    room: int,
    first: int,
    end: int,
    lattice: Lattice,
    batch: int,
    weighting: Weighting,
    band: Band,
) -> int:
    """List up to `room` of the valid cells `first` to `end`, and return how many. There is one task.

    With scales, the lattice holds flows, and only the cells in `band` that have a gradient are listed.
    """
    count = 0
    cell = first
    number = _sample_of(lattice, batch, first)
    while cell < end:
        sample = lattice.sample(number)
        t, u = divmod(cell - sample.first_cell, sample.labels + 1)
        while t < sample.frames and cell < end:
            is_wanted = True
            if weighting.scales:
                flow = _flow(sample, t, u, weighting.label_factor)
                rank = flow if flow < 1.0 else 1.0  # NaN goes with the largest flows
                is_wanted = band.floor <= rank < band.ceiling and flow * weighting.scales[number] != 0.0
            if is_wanted:
                words = cells + CELL_WORDS * count
                words[0], words[1], words[2], words[3] = number, t, u, cell
                count += 1
                if count == room:
                    return count
            cell += 1
            u += 1
            if u > sample.labels:
                t += 1
                u = 0
        number += 1
    return count


@inline
def _largest(values: Pointer, count: int) -> float:
    """The largest finite magnitude, or 0."""
    peak = splat(values, 0.0)
    for lanes in vectors(values, count):
        value = load(values, lanes)
        size = maximum(value, -value)
        peak = maximum(select(size < math.inf, size, 0.0), peak)
    return np.float64(lane_max(peak))


@inline
def _largest_in_rows(rows: InputRows, sample: int, count: int, width: int) -> float:
    peak = 0.0
    for place in range(count):
        peak = max(peak, _largest(rows.row(sample, place), width))
    return peak


@inline
def _excess(error: float, allowed: float) -> float:
    """By what factor the error is too large, or else 0. A NaN bound belongs to a NaN gradient."""
    if not error > allowed:
        return 0.0
    return error / allowed if allowed else math.inf


class _Skipped(NamedTuple):
    """The flows of one sample's cells that are below the floor."""

    total: float
    largest: float
    most_in_a_frame: float
    most_at_a_position: float


@inline
def _skipped(sample: SampleLattice, floor: float, label_factor: float, by_position: Pointer) -> _Skipped:
    positions = sample.labels + 1
    total = largest = most_in_a_frame = most_at_a_position = 0.0
    for u in range(positions):
        by_position[u] = 0.0
    for t in range(sample.frames):
        in_frame = 0.0
        for u in range(positions):
            flow = _flow(sample, t, u, label_factor)
            if flow < floor:
                in_frame += flow
                by_position[u] += flow
                largest = max(largest, flow)
        total += in_frame
        most_in_a_frame = max(most_in_a_frame, in_frame)
    for u in range(positions):
        most_at_a_position = max(most_at_a_position, by_position[u])
    return _Skipped(total, largest, most_in_a_frame, most_at_a_position)


@inline
def _largest_hidden(inputs: JoinerInputs, number: int, sample: SampleLattice) -> float:
    """A bound on the magnitude of a sample's hidden values."""
    if inputs.activation == TANH:
        return 1.0
    heard = _largest_in_rows(inputs.encoder, number, sample.frames, inputs.width)
    said = _largest_in_rows(inputs.predictor, number, sample.labels + 1, inputs.width)
    return heard + said


@kernel
def lower_floor(
    start: int,
    stop: int,
    floor: Float64s,
    by_position: Float64s,
    tolerance: float,
    lattice: Lattice,
    batch: int,
    weighting: Weighting,
    inputs: JoinerInputs,
    grads: JoinerInputs,
    layer: Layer,
) -> int:
    """Lower `floor[0]` and return 1, unless the cells below it are proved not to matter. There is one task.

    `by_position` is float64 working space, one for each u.
    """
    width = inputs.width
    top_skipped = frame_flow = position_flow = 0.0
    bias_error = weight_error = 0.0
    encoder_peak = predictor_peak = 0.0
    for number in range(batch):
        sample = lattice.sample(number)
        scale = abs(weighting.scales[number])
        if not 0.0 < scale < math.inf:
            continue
        skipped = _skipped(sample, floor[0], weighting.label_factor, by_position)
        top_skipped = max(top_skipped, skipped.largest)
        frame_flow = max(frame_flow, scale * skipped.most_in_a_frame)
        position_flow = max(position_flow, scale * skipped.most_at_a_position)
        bias_error += scale * skipped.total
        weight_error += scale * skipped.total * _largest_hidden(inputs, number, sample)
        encoder_peak = max(encoder_peak, _largest_in_rows(grads.encoder, number, sample.frames, width))
        predictor_peak = max(
            predictor_peak, _largest_in_rows(grads.predictor, number, sample.labels + 1, width)
        )
    gain = 2.0 * _largest(layer.weight, layer.classes * width)
    excess = max(
        _excess(gain * frame_flow, tolerance * encoder_peak),
        _excess(gain * position_flow, tolerance * predictor_peak),
    )
    if width:
        weight_peak = _largest(layer.weight_grad, layer.classes * width)
        excess = max(excess, _excess(weight_error, tolerance * weight_peak))
    if layer.bias_grad:
        excess = max(excess, _excess(bias_error, tolerance * _largest(layer.bias_grad, layer.classes)))
    if not (excess and top_skipped):
        return 0
    floor[0] = top_skipped / (_MARGIN * excess)
    return 1
