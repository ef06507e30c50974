"""The transducer lattice, on the float64 log-probabilities of each cell's blank and label edge.

Nothing here knows where those came from, so pruned or packed losses can use it as it is.

A sample with T frames and L labels has T by L + 1 cells. Cell (t, u) is stored at row
(t + u) mod (T + 1), column u + 1, so an anti-diagonal, whose cells do not depend on each other, is
contiguous. The spare row and column are the border t = -1 and u = -1. One more row is working space.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.masks import DROWNING
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s, Int64s
from ..._simd.elementary import exp_nonpositive, log1p_nonnegative
from ..._simd.lanes import vectors
from ..._simd.memory import load, store
from ..._simd.pointer import Pointer, one_register
from ..._simd.vector import maximum, minimum, select

# Smaller flows are dropped before they can become subnormal, and slow.
_NEGLIGIBLE_FLOW = 1e-290
# What each step of a path may add to its score's error, as a part of that score.
_STEP_ROUNDING = 2.0**-52


class SampleLattice(NamedTuple):
    frames: int
    labels: int
    #: Its edges: first log-probabilities, and after `sum_paths` flows.
    blank: Pointer
    label: Pointer
    #: The valid cells of earlier samples.
    first_cell: int

    @inline
    def pitch(self) -> int:
        return self.labels + 2

    @inline
    def edge_index(self, t: int, u: int) -> int:
        """Where the edges that leave cell (t, u) are."""
        row = t + u
        if not 0 <= row <= self.frames:
            row %= self.frames + 1
        return row * self.pitch() + u + 1

    @inline
    def last_edge_index(self) -> int:
        """That of the cell whose blank ends every path."""
        return self.edge_index(self.frames - 1, self.labels)

    @inline
    def working_row(self) -> int:
        """Where it starts."""
        return (self.frames + 1) * self.pitch()

    @inline
    def cell_number(self, t: int, u: int) -> int:
        """Among the batch's valid cells."""
        return self.first_cell + t * (self.labels + 1) + u


class Lattice(NamedTuple):
    """The lattices of a batch, one after another."""

    frames: Int64s
    counts: Int64s
    #: For each sample and then for the end: (where its edges start, its first cell).
    starts: Int64s
    #: Each sample's blank edges, and then its label edges.
    edges: Float64s

    @inline
    def first_edge(self, number: int) -> int:
        return self.starts[2 * number]

    @inline
    def first_cell(self, number: int) -> int:
        return self.starts[2 * number + 1]

    @inline
    def sample(self, number: int) -> SampleLattice:
        edges = one_register(self.edges)
        blank = edges + self.first_edge(number)
        label = edges + (self.first_edge(number) + self.first_edge(number + 1)) // 2
        return SampleLattice(self.frames[number], self.counts[number], blank, label, self.first_cell(number))


@kernel
def lay_out(start: int, stop: int, frames: Int64s, counts: Int64s, starts: Int64s, batch: int) -> None:
    """Fill in `Lattice.starts`. There is one task."""
    edges = cells = 0
    starts[0] = starts[1] = 0
    for number in range(batch):
        edges += 2 * (frames[number] + 2) * (counts[number] + 2)
        cells += frames[number] * (counts[number] + 1)
        starts[2 * number + 2] = edges
        starts[2 * number + 3] = cells


@inline
def _prepare(sample: SampleLattice) -> tuple[Pointer, Pointer]:
    """Close the border, and return two rows for scores, the first of which holds diagonal 0."""
    blank, label = sample.blank, sample.label
    for u in range(sample.labels + 1):
        blank[sample.edge_index(-1, u)] = -math.inf
    for row in range(sample.frames + 1):
        label[row * sample.pitch()] = -math.inf
    working = sample.working_row()
    for column in range(sample.pitch()):
        blank[working + column] = label[working + column] = -math.inf
    blank[working + 1] = 0.0
    return blank + (working + 1), label + (working + 1)


@inline
def _cells_on(sample: SampleLattice, diagonal: int) -> tuple[int, int]:
    """(the first u, how many)"""
    low = max(0, diagonal - sample.frames + 1)
    high = min(diagonal, sample.labels)
    return low, high - low + 1


@inline
def _forward(sample: SampleLattice) -> float:
    """The log-likelihood. Each edge is replaced by its share of what arrives at its destination."""
    blank, label = sample.blank, sample.label
    alpha, following = _prepare(sample)
    for diagonal in range(1, sample.frames + sample.labels):
        low, count = _cells_on(sample, diagonal)
        at = sample.edge_index(diagonal - 1 - low, low)  # whose blank enters the first of them
        for lanes in vectors(blank, count):
            stay = load(alpha + low, lanes) + load(blank + at, lanes)
            move = load(alpha + (low - 1), lanes) + load(label + (at - 1), lanes)
            larger = maximum(stay, move)
            # Equal infinities are a tie, although their difference is NaN.
            gap = select(stay == move, 0.0, minimum(move, stay) - larger)
            ratio = exp_nonpositive(gap)
            store(following + low, lanes, larger + log1p_nonnegative(ratio))
            major = 1.0 / (1.0 + ratio)
            store(blank + at, lanes, select(stay > move, major, major * ratio))
            store(label + (at - 1), lanes, select(stay > move, major * ratio, major))
        alpha, following = following, alpha
    return alpha[sample.labels] + blank[sample.last_edge_index()]


@inline
def _backward(sample: SampleLattice, flow: float) -> None:
    """Turn shares into flows: the probability that a path takes each edge, times `flow`.

    An edge's flow is its share of the flow through its destination. That equals
    exp(alpha + lp + beta - ll), without a second pass of exponentials and logarithms.
    """
    blank, label = sample.blank, sample.label
    frames, labels = sample.frames, sample.labels
    through = blank + sample.working_row()
    no_flow = 0.0 * flow  # NaN spreads to every edge
    for u in range(labels + 1):
        through[u] = blank[sample.edge_index(frames - 1, u)] = no_flow
    for t in range(frames):
        label[sample.edge_index(t, labels)] = 0.0
    through[labels + 1] = 0.0
    through[labels] = blank[sample.last_edge_index()] = flow
    for diagonal in range(frames + labels - 2, -1, -1):
        low, count = _cells_on(sample, diagonal)
        at = sample.edge_index(diagonal - low, low)
        for lanes in vectors(blank, count):
            by_blank = load(blank + at, lanes) * load(through + low, lanes)
            by_label = load(label + at, lanes) * load(through + (low + 1), lanes)
            store(blank + at, lanes, by_blank)
            store(label + at, lanes, by_label)
            total = by_blank + by_label
            store(through + low, lanes, select(total < _NEGLIGIBLE_FLOW, 0.0, total))


@kernel
def sum_paths(
    start: int, stop: int, lattice: Lattice, losses: Float64s, least: float, differentiate: bool
) -> int:
    """A task is a sample. If `differentiate`, the edges end as flows: all 0 where there is no path.

    A loss is at least `least`: the rounding of normalised edges could take one below 0. Returns how many
    samples are drowning.
    """
    drowning = 0
    for number in range(start, stop):
        sample = lattice.sample(number)
        log_likelihood = _forward(sample)
        losses[number] = least if -log_likelihood < least else 0.0 - log_likelihood
        if differentiate:
            one_or_nan = 1.0 + 0.0 * log_likelihood
            _backward(sample, 0.0 if log_likelihood == -math.inf else one_or_nan)
        drowning += abs(log_likelihood) > DROWNING
    return drowning


@inline
def _best_score(sample: SampleLattice) -> float:
    """That of the best path. A label edge becomes NaN unless it is the best way into its destination."""
    blank, label = sample.blank, sample.label
    score, following = _prepare(sample)
    for diagonal in range(1, sample.frames + sample.labels):
        low, count = _cells_on(sample, diagonal)
        at = sample.edge_index(diagonal - 1 - low, low)
        for lanes in vectors(blank, count):
            stay = load(score + low, lanes) + load(blank + at, lanes)
            move = load(score + (low - 1), lanes) + load(label + (at - 1), lanes)
            # Sums that differ only by their rounding tie, and the earlier emission wins a tie.
            slack = maximum(move, 0.0 - move) * (diagonal * _STEP_ROUNDING)
            moves = (move - stay > minimum(slack, 1.0)) | (move != move)
            store(following + low, lanes, select(moves, move, stay))
            store(label + (at - 1), lanes, select(moves, move, math.nan))
        score, following = following, score
    return score[sample.labels] + blank[sample.last_edge_index()]


@inline
def _follow_back(sample: SampleLattice, emitted_at: Pointer) -> None:
    t = sample.frames - 1
    u = sample.labels
    while u > 0:
        came_by_blank = t > 0 and math.isnan(sample.label[sample.edge_index(t, u - 1)])
        if came_by_blank:
            t -= 1
        else:
            u -= 1
            emitted_at[u] = t


@kernel
def best_path(
    start: int, stop: int, lattice: Lattice, log_probs: Float64s, emitted_at: Int64s, pitch: int
) -> int:
    """Viterbi. A task is a sample; its row of `emitted_at` is written only if it has a path.

    Returns how many samples are drowning.
    """
    drowning = 0
    for number in range(start, stop):
        sample = lattice.sample(number)
        log_prob = _best_score(sample)
        log_probs[number] = log_prob
        if log_prob > -math.inf:
            _follow_back(sample, emitted_at + number * pitch)
        drowning += abs(log_prob) > DROWNING
    return drowning
