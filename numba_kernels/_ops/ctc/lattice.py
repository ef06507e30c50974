"""The sum over a sample's paths, and the flow through each class at each frame.

With `before` the sum of a cell's blank and the previous cell's label, one frame does

    blank = before * p(blank)
    label = (label + (blank if it is a repeat else before)) * p(label)

which is two sums a cell. The forward pass keeps their shares, so the backward pass only divides flows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.masks import DROWNING
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s, Int64s
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load_whole, splat, store_whole
from ..._simd.pointer import Pointer, one_register, vector_width
from ..._simd.system import atomic_swap, flushing_bits, swap_float_mode
from ..._simd.vector import Vector, lane_sum, select
from .extended import FRAMES_IN_RANGE, LOG_BASE, add, add_logs, from_log, normalised, split
from .targets import PAD, Rows, Sample, Table, Targets, look_up, round_up

#: The arrays of states in a workspace: two frames of (blank, label), each as (mantissa, exponent).
STATE_ARRAYS = 8


class Workspaces(NamedTuple):
    """Memory for each thread, which stays in its cache from one sample to the next.

    One holds the arrays of states, each after `PAD` spare elements; two rows of the table; and the shares.
    """

    memory: Float64s
    #: 1 for each that is in use.
    taken: Int64s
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


class _Scaled(NamedTuple):
    """The arithmetic of `extended.py`, on the rows of the table."""

    rows: Rows

    @inline
    def one(self) -> float:
        return 1.0

    @inline
    def emitted(self, t: int, lanes: Lanes) -> tuple[Vector, Vector]:
        return from_log(load_whole(self.rows.row(t), lanes))

    @inline
    def add(self, a: Vector, a_power: Vector, b: Vector, b_power: Vector) -> tuple[Vector, Vector, Vector]:
        return add(a, a_power, b, b_power)

    @inline
    def times(self, a: Vector, b: Vector) -> Vector:
        return a * b

    @inline
    def tidied(self, mantissa: Vector, exponent: Vector) -> tuple[Vector, Vector]:
        return normalised(mantissa, exponent)

    @inline
    def log(self, mantissa: float, exponent: float) -> float:
        return math.log(mantissa) + exponent * LOG_BASE


class _Logs(NamedTuple):
    """Slower arithmetic, on logarithms with a fine part for the mantissa and a whole for the exponent.

    It serves split rows. It also serves a sum so near 1 that what matters is by how much, which a mantissa
    rounds away: there the unit is 1, and a row's values stand for its wholes.
    """

    rows: Rows

    @inline
    def one(self) -> float:
        return 0.0

    @inline
    def emitted(self, t: int, lanes: Lanes) -> tuple[Vector, Vector]:
        if self.rows.unit:
            return load_whole(self.rows.fines(t), lanes), load_whole(self.rows.wholes(t), lanes)
        return splat(self.rows.values, 0.0), load_whole(self.rows.row(t), lanes)

    @inline
    def add(self, a: Vector, a_whole: Vector, b: Vector, b_whole: Vector) -> tuple[Vector, Vector, Vector]:
        return add_logs(a, a_whole, b, b_whole, max(self.rows.unit, 1.0))

    @inline
    def times(self, a: Vector, b: Vector) -> Vector:
        return a + b

    @inline
    def tidied(self, fine: Vector, whole: Vector) -> tuple[Vector, Vector]:
        return fine, whole

    @inline
    def log(self, fine: float, whole: float) -> float:
        """As if the unit were 1, so that it is finite wherever there is a path."""
        return fine + whole


@inline
def _forward(
    numbers: _Scaled | _Logs, sample: Sample, space: Pointer, pitch: int, shares: Pointer, keeps: bool
) -> tuple[float, Pointer]:
    """(the log of the paths' sum without the offsets, the end of the shares if it `keeps` them)"""
    rows = numbers.rows
    for array in range(STATE_ARRAYS):
        _set(space + array * pitch, PAD + round_up(space, sample.labels + 1), -math.inf if array % 2 else 1.0)
    old, new = _States(space + PAD, pitch), _States(space + (PAD + 4 * pitch), pitch)
    emitted = _States(space + STATE_ARRAYS * pitch, rows.pitch)
    exponents = emitted.mantissas + rows.pitch
    old.mantissas[0], old.mantissas[pitch] = numbers.one(), 0.0
    for t in range(sample.frames + 1):
        if t < sample.frames:
            for lanes in vectors(space, rows.pitch):
                mantissa, exponent = numbers.emitted(t, lanes)
                emitted.write(lanes, mantissa, exponent)
        else:
            emitted.mantissas[0], exponents[0] = numbers.one(), 0.0
        first, count = sample.band(space, t)
        source, goal, cells = old.after(first), new.after(first), sample.cells.after(first)
        blank_factor, blank_exponent = splat(space, emitted.mantissas[0]), splat(space, exponents[0])
        for lanes in vectors(space, count):
            blank, blank_power = source.read(lanes)
            label, label_power = source.after(2 * pitch - 1).read(lanes)
            before, before_power, first_shares = numbers.add(blank, blank_power, label, label_power)
            goal.write(lanes, numbers.times(before, blank_factor), before_power + blank_exponent)
            is_repeat = cells.is_repeat(lanes)
            label, label_power = source.after(2 * pitch).read(lanes)
            label, label_power, second_shares = numbers.add(
                label,
                label_power,
                select(is_repeat, blank, before),
                select(is_repeat, blank_power, before_power),
            )
            label = numbers.times(label, look_up(emitted.mantissas, cells.columns, lanes))
            goal.after(2 * pitch).write(lanes, label, label_power + look_up(exponents, cells.columns, lanes))
            if keeps:
                store_whole(shares + lanes.start, lanes, first_shares)
                store_whole(shares + (lanes.start + vector_width(space)), lanes, second_shares)
        shares = shares + (2 * count if keeps else 0)
        for state in range(2 if t % FRAMES_IN_RANGE == FRAMES_IN_RANGE - 1 else 0):
            for lanes in vectors(space, count):
                mantissa, exponent = goal.after(2 * pitch * state).read(lanes)
                mantissa, exponent = numbers.tidied(mantissa, exponent)
                goal.after(2 * pitch * state).write(lanes, mantissa, exponent)
        old, new = new, old
    last = old.mantissas + sample.labels
    return numbers.log(last[0], last[pitch]), shares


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


@kernel
def count_shares(start: int, stop: int, frames: Int64s, counts: Int64s, batch: int) -> int:
    """The most that any sample keeps. There is one task."""
    most = 0
    for number in range(batch):
        if counts[number] <= frames[number]:
            most = max(most, 2 * (frames[number] + 1) * (counts[number] + PAD & -PAD))
    return most


@kernel
def sum_alignments(
    start: int,
    stop: int,
    targets: Targets,
    table: Table,
    workspaces: Workspaces,
    losses: Float64s,
    totals: Float64s,
    least: float,
    confident: float,
    differentiate: bool,
) -> int:
    """A task is a sample. If `differentiate`, the rows of one with a path end as flows.

    A loss is at least `least`. One of less than `confident` for each frame is computed again, in logarithms.
    A total is the log of the paths' sum without the offsets. A sample with a unit keeps the loss that it had,
    which is as accurate as a number of its size can be. Returns how many samples are drowning.
    """
    own, pitch, drowning = workspaces.take(), workspaces.pitch, 0
    space = one_register(workspaces.memory) + own * workspaces.size
    shares = space + (STATE_ARRAYS * pitch + 2 * table.most_columns)
    mode = swap_float_mode(-1, flushing_bits())
    for number in range(start, stop):
        sample, offset = targets.sample(number), 0.0
        rows = table.rows(number, sample)
        for t in range(sample.frames):
            offset += rows.offset(t)
        if offset != offset or sample.labels > sample.frames:
            losses[number] = math.inf if offset == offset else math.nan
            totals[number] = -losses[number]
            continue
        is_split, total, end = rows.unit != 0.0, 0.0, shares
        if not is_split:
            total, end = _forward(_Scaled(rows), sample, space, pitch, shares, differentiate)
        if is_split or abs(total + offset) < confident * sample.frames:
            total, end = _forward(_Logs(rows), sample, space, pitch, end, differentiate and is_split)
        if not is_split:
            losses[number] = max(0.0 - (total + offset), least) if total > -math.inf else math.inf
        totals[number] = total
        drowning += total < -DROWNING
        if differentiate and total > -math.inf:
            _backward(sample, rows, space, pitch, end)
    swap_float_mode(0, mode)
    atomic_swap(workspaces.taken + own, 0)
    return drowning
