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

from ..._compiler.functions import inline
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s, Int64s
from ..._simd.lanes import vectors
from ..._simd.memory import load, splat
from ..._simd.pointer import Pointer
from ..._simd.vector import lane_max, maximum, select
from ..transducer.lattice import Lattice, Sample, slot
from .kernels import CELL_WORDS, TANH, Rows, Sides, Weighting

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
def _flow(sample: Sample, t: int, u: int, label_factor: float) -> float:
    at = slot(t, u, sample.frames, sample.labels)
    return sample.blank[at] + label_factor * sample.label[at] if u < sample.labels else sample.blank[at]


@inline
def _sample_of(lattice: Lattice, batch: int, cell: int) -> int:
    low, high = 0, batch
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if lattice.starts[2 * middle + 1] <= cell else (low, middle)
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
    count, number, cell = 0, _sample_of(lattice, batch, first), first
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
            t, u = (t, u + 1) if u < sample.labels else (t + 1, 0)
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
    return 0.0 + lane_max(peak)


@inline
def _largest_in_rows(rows: Rows, sample: int, count: int, width: int) -> float:
    peak = 0.0
    for place in range(count):
        peak = max(peak, _largest(rows.row(sample, place), width))
    return peak


@inline
def _excess(error: float, allowed: float) -> float:
    """By what factor the error is too large, or else 0. A NaN bound belongs to a NaN gradient."""
    return 0.0 if not error > allowed else error / allowed if allowed else math.inf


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
    sides: Sides,
    grads: Sides,
    layer: Layer,
) -> int:
    """Lower `floor[0]` and return 1, unless the cells below it are proved not to matter. There is one task.

    `by_position` is float64 working space, one for each u.
    """
    width, top_skipped = sides.width, 0.0
    frame_flow = position_flow = bias_error = weight_error = encoder_peak = predictor_peak = 0.0
    for number in range(batch):
        sample, scale, total = lattice.sample(number), abs(weighting.scales[number]), 0.0
        frames, positions = sample.frames, sample.labels + 1
        if not 0.0 < scale < math.inf:
            continue
        for u in range(positions):
            by_position[u] = 0.0
        for t in range(frames):
            in_frame = 0.0
            for u in range(positions):
                flow = _flow(sample, t, u, weighting.label_factor)
                if flow < floor[0]:
                    in_frame, top_skipped = in_frame + flow, max(top_skipped, flow)
                    by_position[u] = by_position[u] + flow
            total, frame_flow = total + in_frame, max(frame_flow, scale * in_frame)
        for u in range(positions):
            position_flow = max(position_flow, scale * by_position[u])
        reach = 1.0
        if sides.activation != TANH:
            reach = _largest_in_rows(sides.encoder, number, frames, width)
            reach += _largest_in_rows(sides.predictor, number, positions, width)
        bias_error, weight_error = bias_error + scale * total, weight_error + scale * total * reach
        encoder_peak = max(encoder_peak, _largest_in_rows(grads.encoder, number, frames, width))
        predictor_peak = max(predictor_peak, _largest_in_rows(grads.predictor, number, positions, width))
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
