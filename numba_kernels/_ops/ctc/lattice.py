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
from .targets import BLANK_COLUMN, PAD, CellLabels, CtcSample, Table, TableRows, Targets, look_up, round_up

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
    def give_back(self, number: int) -> None:
        atomic_swap(self.taken + number, 0)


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
    def set_first(self, mantissa: float, exponent: float) -> None:
        self.mantissas[0] = mantissa
        self.mantissas[self.pitch] = exponent

    @inline
    def labels(self) -> _States:
        """Those that follow a frame's blanks."""
        return self.after(2 * self.pitch)


class _Scaled(NamedTuple):
    """The arithmetic of `extended.py`, on the rows of the table."""

    rows: TableRows

    @inline
    def one(self) -> float:
        return 1.0

    @inline
    def emitted(self, t: int, lanes: Lanes) -> tuple[Vector, Vector]:
        return from_log(load_whole(self.rows.row(t), lanes))

    @inline
    def add(
        self, a: Vector, a_exponent: Vector, b: Vector, b_exponent: Vector
    ) -> tuple[Vector, Vector, Vector]:
        return add(a, a_exponent, b, b_exponent)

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

    rows: TableRows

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
def _tidy(arithmetic: _Scaled | _Logs, states: _States, count: int) -> None:
    for lanes in vectors(states.mantissas, count):
        mantissa, exponent = states.read(lanes)
        mantissa, exponent = arithmetic.tidied(mantissa, exponent)
        states.write(lanes, mantissa, exponent)


@inline
def _advance(
    arithmetic: _Scaled | _Logs,
    new: _States,
    old: _States,
    emitted: _States,
    cells: CellLabels,
    count: int,
    shares: Pointer,
    keeps_shares: bool,
) -> None:
    """One frame, for `count` cells in whole vectors. `emitted` has a number for each column."""
    like = new.mantissas
    emitted_exponents = emitted.mantissas + emitted.pitch
    emitted_blank = splat(like, emitted.mantissas[BLANK_COLUMN])
    emitted_blank_exponent = splat(like, emitted_exponents[BLANK_COLUMN])
    for lanes in vectors(like, count):
        blank, blank_exponent = old.read(lanes)
        previous, previous_exponent = old.labels().after(-1).read(lanes)
        before, before_exponent, blank_shares = arithmetic.add(
            blank, blank_exponent, previous, previous_exponent
        )
        new.write(lanes, arithmetic.times(before, emitted_blank), before_exponent + emitted_blank_exponent)

        is_repeat = cells.is_repeat(lanes)
        label, label_exponent = old.labels().read(lanes)
        entering = select(is_repeat, blank, before)
        entering_exponent = select(is_repeat, blank_exponent, before_exponent)
        label, label_exponent, label_shares = arithmetic.add(
            label, label_exponent, entering, entering_exponent
        )
        label = arithmetic.times(label, look_up(emitted.mantissas, cells.columns, lanes))
        label_exponent += look_up(emitted_exponents, cells.columns, lanes)
        new.labels().write(lanes, label, label_exponent)
        if keeps_shares:
            store_whole(shares + lanes.start, lanes, blank_shares)
            store_whole(shares + (lanes.start + vector_width(like)), lanes, label_shares)


@inline
def _forward(
    arithmetic: _Scaled | _Logs,
    sample: CtcSample,
    space: Pointer,
    pitch: int,
    shares: Pointer,
    keeps_shares: bool,
) -> tuple[float, Pointer]:
    """(the log of the paths' sum without the offsets, the end of any shares that it kept)"""
    for array in range(STATE_ARRAYS):
        holds_exponents = array % 2 == 1
        part_of_zero = -math.inf if holds_exponents else 1.0
        _set(space + array * pitch, PAD + round_up(space, sample.labels + 1), part_of_zero)
    old = _States(space + PAD, pitch)
    new = old.after(4 * pitch)
    emitted = _States(space + STATE_ARRAYS * pitch, arithmetic.rows.pitch)
    old.set_first(arithmetic.one(), 0.0)
    for t in range(sample.frames + 1):
        if t < sample.frames:
            for lanes in vectors(space, emitted.pitch):
                mantissa, exponent = arithmetic.emitted(t, lanes)
                emitted.write(lanes, mantissa, exponent)
        else:
            emitted.set_first(arithmetic.one(), 0.0)  # the imagined last frame is a certain blank
        first, count = sample.band(space, t)
        band = new.after(first)
        cells = sample.cells.after(first)
        _advance(arithmetic, band, old.after(first), emitted, cells, count, shares, keeps_shares)
        if keeps_shares:
            shares = shares + 2 * count
        if t % FRAMES_IN_RANGE == FRAMES_IN_RANGE - 1:
            _tidy(arithmetic, band, count)
            _tidy(arithmetic, band.labels(), count)
        old, new = new, old
    last_blank = old.mantissas + sample.labels
    return arithmetic.log(last_blank[0], last_blank[pitch]), shares


@inline
def _backward(sample: CtcSample, rows: TableRows, space: Pointer, pitch: int, shares: Pointer) -> None:
    """Replace each row by its flows: the probability that a path emits that class at that frame."""
    for array in range(3):
        _set(space + array * pitch, PAD + round_up(space, sample.labels + 1), 0.0)
    blanks = space
    # A label's flow is what stays in it, and what the next cell takes from it.
    stayed = space + pitch
    taken = space + 2 * pitch
    labels = space + 3 * pitch
    blanks[sample.labels] = 1.0
    for t in range(sample.frames, -1, -1):
        first, count = sample.band(space, t)
        shares = shares + -2 * count
        cells = sample.cells.after(first)
        blank_flows = splat(space, 0.0)
        for lanes in vectors(space, count):
            blank = load_whole(blanks + first, lanes)
            is_repeat = cells.is_repeat(lanes)
            label = load_whole(stayed + first, lanes) + load_whole(taken + (first + 1), lanes)
            store_whole(labels, lanes, label)
            blank_flows += blank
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
            flows[BLANK_COLUMN] = lane_sum(blank_flows)
            for u in range(min(count, sample.labels - first)):
                flows[cells.columns[u]] += labels[u]


@kernel
def count_shares(start: int, stop: int, frames: Int64s, counts: Int64s, batch: int) -> int:
    """The most that any sample keeps. There is one task."""
    most = 0
    for number in range(batch):
        if counts[number] <= frames[number]:
            padded_cells = (counts[number] + PAD) & -PAD
            most = max(most, 2 * (frames[number] + 1) * padded_cells)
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
    workspace = workspaces.take()
    space = one_register(workspaces.memory) + workspace * workspaces.size
    pitch = workspaces.pitch
    shares = space + (STATE_ARRAYS * pitch + 2 * table.most_columns)
    mode = swap_float_mode(-1, flushing_bits())
    drowning = 0
    for number in range(start, stop):
        sample = targets.sample(number)
        rows = table.rows(number, sample)
        offset = 0.0
        for t in range(sample.frames):
            offset += rows.offset(t)
        has_nan = math.isnan(offset)
        if has_nan or sample.labels > sample.frames:
            losses[number] = math.nan if has_nan else math.inf
            totals[number] = -losses[number]
            continue
        is_split = rows.unit != 0.0
        total = 0.0
        shares_end = shares
        if not is_split:
            total, shares_end = _forward(_Scaled(rows), sample, space, pitch, shares, differentiate)
        is_confident = abs(total + offset) < confident * sample.frames
        if is_split or is_confident:
            keeps_shares = differentiate and is_split
            total, shares_end = _forward(_Logs(rows), sample, space, pitch, shares_end, keeps_shares)
        has_path = total > -math.inf
        if not is_split:
            losses[number] = max(0.0 - (total + offset), least) if has_path else math.inf
        totals[number] = total
        drowning += total < -DROWNING
        if differentiate and has_path:
            _backward(sample, rows, space, pitch, shares_end)
    swap_float_mode(0, mode)
    workspaces.give_back(workspace)
    return drowning
