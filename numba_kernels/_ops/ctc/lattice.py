"""The sum over a sample's paths, and the flow through each class at each frame.

With `before` the sum of a cell's blank and the previous cell's label, one frame does

    blank = before * p(blank)
    label = (label + (blank if it is a repeat else before)) * p(label)

which is two sums a cell. The forward pass keeps their shares, so the backward pass only divides flows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._runtime.kernels import kernel
from ..._simd.elementary import exp_nonpositive, log1p_nonnegative
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load_whole, splat, store_whole
from ..._simd.pointer import Pointer, one_register, vector_width
from ..._simd.system import atomic_swap, flushing_bits, swap_float_mode
from ..._simd.vector import Vector, lane_sum, maximum, minimum, select
from .extended import FRAMES_IN_RANGE, LOG_BASE, add, from_log, normalised, split
from .targets import PAD, Rows, Sample, Table, Targets, look_up, round_up

#: The arrays of states in a workspace: two frames of (blank, label), each as (mantissa, exponent).
STATE_ARRAYS = 8


class Workspaces(NamedTuple):
    """Memory for each thread, which stays in its cache from one sample to the next.

    One holds the arrays of states, each after `PAD` spare elements; two rows of the table; and the shares.
    """

    memory: Pointer
    #: 1 for each that is in use.
    taken: Pointer
    spaces: int
    size: int
    #: Of the arrays of states.
    pitch: int

    @inline
    def take(self) -> int:
        """There is one for each thread, unless the thread count has just been raised."""
        number = 0
        while atomic_swap(self.taken + number, 1):
            number = (number + 1) % self.spaces
        return number


@inline
def _set(array: Pointer, count: int, value: float) -> None:
    for lanes in vectors(array, count):
        store_whole(array, lanes, value)


class _States(NamedTuple):
    """A number for each cell. The exponents lie `pitch` after the mantissas."""

    mantissas: Pointer
    pitch: int

    @inline
    def after(self, count: int) -> _States:
        return _States(self.mantissas + count, self.pitch)

    @inline
    def read(self, lanes: Lanes) -> tuple[Vector, Vector]:
        return load_whole(self.mantissas, lanes), load_whole(self.mantissas + self.pitch, lanes)

    @inline
    def write(self, lanes: Lanes, mantissa: Vector, exponent: Vector) -> None:
        store_whole(self.mantissas, lanes, mantissa)
        store_whole(self.mantissas + self.pitch, lanes, exponent)


@inline
def _forward(
    sample: Sample, rows: Rows, space: Pointer, pitch: int, shares: Pointer, keeps: bool
) -> tuple[float, Pointer]:
    """(the log of the paths' sum without the offsets, the end of the shares if it `keeps` them)"""
    for array in range(STATE_ARRAYS):
        _set(space + array * pitch, PAD + round_up(space, sample.labels + 1), -math.inf if array % 2 else 1.0)
    old, new = _States(space + PAD, pitch), _States(space + (PAD + 4 * pitch), pitch)
    emitted = _States(space + STATE_ARRAYS * pitch, rows.pitch)
    exponents = emitted.mantissas + rows.pitch
    old.mantissas[pitch] = 0.0
    for t in range(sample.frames + 1):
        if t < sample.frames:
            for lanes in vectors(space, rows.pitch):
                mantissa, exponent = from_log(load_whole(rows.row(t), lanes))
                emitted.write(lanes, mantissa, exponent)
        else:
            emitted.mantissas[0], exponents[0] = 1.0, 0.0
        first, count = sample.band(space, t)
        source, goal, cells = old.after(first), new.after(first), sample.cells.after(first)
        blank_factor, blank_exponent = splat(space, emitted.mantissas[0]), splat(space, exponents[0])
        for lanes in vectors(space, count):
            blank, blank_power = source.read(lanes)
            label, label_power = source.after(2 * pitch - 1).read(lanes)
            before, before_power, first_shares = add(blank, blank_power, label, label_power)
            goal.write(lanes, before * blank_factor, before_power + blank_exponent)
            is_repeat = cells.is_repeat(lanes)
            label, label_power = source.after(2 * pitch).read(lanes)
            label, label_power, second_shares = add(
                label,
                label_power,
                select(is_repeat, blank, before),
                select(is_repeat, blank_power, before_power),
            )
            label *= look_up(emitted.mantissas, cells.columns, lanes)
            goal.after(2 * pitch).write(lanes, label, label_power + look_up(exponents, cells.columns, lanes))
            if keeps:
                store_whole(shares + lanes.start, lanes, first_shares)
                store_whole(shares + (lanes.start + vector_width(space)), lanes, second_shares)
        shares = shares + (2 * count if keeps else 0)
        for state in range(2 if t % FRAMES_IN_RANGE == FRAMES_IN_RANGE - 1 else 0):
            for lanes in vectors(space, count):
                mantissa, exponent = goal.after(2 * pitch * state).read(lanes)
                mantissa, exponent = normalised(mantissa, exponent)
                goal.after(2 * pitch * state).write(lanes, mantissa, exponent)
        old, new = new, old
    last = old.mantissas + sample.labels
    return math.log(last[0]) + last[pitch] * LOG_BASE, shares


@inline
def _backward(sample: Sample, rows: Rows, space: Pointer, pitch: int, shares: Pointer) -> None:
    """Replace each row by its flows: the probability that a path emits that class at that frame."""
    for array in range(3):
        _set(space + array * pitch, PAD + round_up(space, sample.labels + 1), 0.0)
    # A label's flow is what stays in it, and what the next cell takes from it.
    blanks, stayed, taken, labels = space, space + pitch, space + 2 * pitch, space + 3 * pitch
    blanks[sample.labels] = 1.0
    for t in range(sample.frames, -1, -1):
        first, count = sample.band(space, t)
        shares, cells, total = shares + -2 * count, sample.cells.after(first), splat(space, 0.0)
        for lanes in vectors(space, count):
            blank, is_repeat = load_whole(blanks + first, lanes), cells.is_repeat(lanes)
            label = load_whole(stayed + first, lanes) + load_whole(taken + (first + 1), lanes)
            store_whole(labels, lanes, label)
            total += blank
            stays, enters = split(label, load_whole(shares + (lanes.start + vector_width(space)), lanes))
            before = blank + select(is_repeat, 0.0, enters)
            from_blank, from_label = split(before, load_whole(shares + lanes.start, lanes))
            store_whole(blanks + first, lanes, from_blank + select(is_repeat, enters, 0.0))
            store_whole(stayed + first, lanes, stays)
            store_whole(taken + first, lanes, from_label)
        taken[first + count] = 0.0  # that cell has left the band, and its last flow is used up
        if t < sample.frames:
            flows = rows.row(t)
            _set(flows, rows.pitch, 0.0)
            flows[0] = lane_sum(total)
            for u in range(min(count, sample.labels - first)):
                flows[cells.columns[u]] += labels[u]


@traced
def _add_logs(a: Vector, b: Vector) -> Vector:
    larger = maximum(a, b)
    # Equal infinities are a tie, although their difference is NaN.
    return larger + log1p_nonnegative(exp_nonpositive(select(a == b, 0.0, minimum(a, b) - larger)))


@inline
def _forward_in_logs(sample: Sample, rows: Rows, space: Pointer, pitch: int) -> float:
    """`_forward` for a sum so near 1 that what matters is by how much, which a mantissa rounds away."""
    _set(space, 4 * pitch, -math.inf)
    old, new = space + PAD, space + (PAD + 2 * pitch)
    old[0] = 0.0
    for t in range(sample.frames + 1):
        (first, count), row = sample.band(space, t), rows.row(min(t, sample.frames - 1))
        cells = sample.cells.after(first)
        for lanes in vectors(space, count):
            blank = load_whole(old + first, lanes)
            before = _add_logs(blank, load_whole(old + (pitch + first - 1), lanes))
            label = _add_logs(
                load_whole(old + (pitch + first), lanes), select(cells.is_repeat(lanes), blank, before)
            )
            store_whole(new + first, lanes, before + (row[0] if t < sample.frames else 0.0))
            store_whole(new + (pitch + first), lanes, label + look_up(row, cells.columns, lanes))
        old, new = new, old
    return old[sample.labels]


@kernel
def sum_alignments(
    start: int, stop: int, targets: Targets, table: Table, workspaces: Workspaces, losses: Pointer,
    least: float, confident: float, differentiate: bool,
) -> None:  # fmt: skip
    """A task is a sample. If `differentiate`, the rows of one with a finite loss end as flows.

    A loss is at least `least`. One of less than `confident` for each frame is computed again, in logarithms.
    """
    own, pitch = workspaces.take(), workspaces.pitch
    space = one_register(workspaces.memory) + own * workspaces.size
    mode = swap_float_mode(-1, flushing_bits())
    for number in range(start, stop):
        sample, offset = targets.sample(number), 0.0
        rows, shares = table.rows(number, sample), space + (STATE_ARRAYS * pitch + 2 * table.most_columns)
        for t in range(sample.frames):
            offset += rows.offset(t)
        if offset != offset or sample.labels > sample.frames:
            losses[number] = math.inf if offset == offset else math.nan
            continue
        log_sum, shares = _forward(sample, rows, space, pitch, shares, differentiate)
        if abs(log_sum + offset) < confident * sample.frames:
            log_sum = _forward_in_logs(sample, rows, space, pitch)
        losses[number] = max(0.0 - (log_sum + offset), least) if log_sum > -math.inf else math.inf
        if differentiate and log_sum > -math.inf:
            _backward(sample, rows, space, pitch, shares)
    swap_float_mode(0, mode)
    atomic_swap(workspaces.taken + own, 0)
