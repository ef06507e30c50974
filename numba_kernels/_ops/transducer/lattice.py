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
_NEGLIGIBLE = 1e-290
_EPSILON = 2.0**-52


class Sample(NamedTuple):
    frames: int
    labels: int
    #: Its edges: first log-probabilities, and after `sum_paths` flows.
    blank: Pointer
    label: Pointer
    #: The valid cells of earlier samples.
    first_cell: int


class Lattice(NamedTuple):
    """The lattices of a batch, one after another."""

    frames: Int64s
    counts: Int64s
    #: For each sample and then for the end: (where its edges start, its first cell).
    starts: Int64s
    #: Each sample's blank edges, and then its label edges.
    edges: Float64s

    @inline
    def sample(self, number: int) -> Sample:
        start, edges = self.starts + 2 * number, one_register(self.edges)
        label = edges + (start[0] + start[2]) // 2
        return Sample(self.frames[number], self.counts[number], edges + start[0], label, start[1])


@kernel
def lay_out(start: int, stop: int, frames: Int64s, counts: Int64s, starts: Int64s, batch: int) -> None:
    """Fill in `Lattice.starts`. There is one task."""
    starts[0] = starts[1] = 0
    for sample in range(batch):
        starts[2 * sample + 2] = starts[2 * sample] + 2 * (frames[sample] + 2) * (counts[sample] + 2)
        starts[2 * sample + 3] = starts[2 * sample + 1] + frames[sample] * (counts[sample] + 1)


@inline
def slot(t: int, u: int, frames: int, labels: int) -> int:
    """Where cell (t, u) is within its sample's lattice."""
    diagonal = t + u
    if not 0 <= diagonal <= frames:
        diagonal %= frames + 1
    return diagonal * (labels + 2) + u + 1


@inline
def _prepare(blank: Pointer, label: Pointer, frames: int, labels: int) -> tuple[Pointer, Pointer]:
    """Close the border, and return two rows for scores, the first of which holds diagonal 0."""
    for u in range(labels + 1):
        blank[slot(-1, u, frames, labels)] = -math.inf
    for row in range(frames + 1):
        label[row * (labels + 2)] = -math.inf
    spare = (frames + 1) * (labels + 2)
    for column in range(labels + 2):
        blank[spare + column] = label[spare + column] = -math.inf
    blank[spare + 1] = 0.0
    return blank + (spare + 1), label + (spare + 1)


@inline
def _into(diagonal: int, frames: int, labels: int) -> tuple[int, int, int]:
    """A diagonal's (first u, cells, slot of the cell whose blank enters the first of them)."""
    low = max(0, diagonal - frames + 1)
    return low, min(diagonal, labels) - low + 1, slot(diagonal - 1 - low, low, frames, labels)


@inline
def _forward(blank: Pointer, label: Pointer, frames: int, labels: int) -> float:
    """The log-likelihood. Each edge is replaced by its share of what arrives at its destination."""
    alpha, following = _prepare(blank, label, frames, labels)
    for diagonal in range(1, frames + labels):
        low, count, at = _into(diagonal, frames, labels)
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
    return alpha[labels] + blank[slot(frames - 1, labels, frames, labels)]


@inline
def _backward(blank: Pointer, label: Pointer, frames: int, labels: int, flow: float) -> None:
    """Turn shares into flows: the probability that a path takes each edge, times `flow`.

    An edge's flow is its share of the flow through its destination. That equals
    exp(alpha + lp + beta - ll), without a second pass of exponentials and logarithms.
    """
    through = blank + (frames + 1) * (labels + 2)
    for u in range(labels + 1):
        through[u] = blank[slot(frames - 1, u, frames, labels)] = 0.0 * flow
    for t in range(frames):
        label[slot(t, labels, frames, labels)] = 0.0
    through[labels + 1] = 0.0
    through[labels] = blank[slot(frames - 1, labels, frames, labels)] = flow
    for diagonal in range(frames + labels - 2, -1, -1):
        low, count, _ = _into(diagonal, frames, labels)
        at = slot(diagonal - low, low, frames, labels)
        for lanes in vectors(blank, count):
            by_blank = load(blank + at, lanes) * load(through + low, lanes)
            by_label = load(label + at, lanes) * load(through + (low + 1), lanes)
            store(blank + at, lanes, by_blank)
            store(label + at, lanes, by_label)
            total = by_blank + by_label
            store(through + low, lanes, select(total < _NEGLIGIBLE, 0.0, total))


@kernel
def sum_paths(
    start: int, stop: int, lattice: Lattice, losses: Float64s, least: float, differentiate: bool
) -> int:
    """A task is a sample. If `differentiate`, the edges end as flows: all 0 where there is no path.

    A loss is at least `least`: the rounding of normalised edges could take one below 0. Returns how many
    samples are drowning.
    """
    drowning = 0
    for sample in range(start, stop):
        frames, labels, blank, label, _ = lattice.sample(sample)
        log_likelihood = _forward(blank, label, frames, labels)
        losses[sample] = least if -log_likelihood < least else 0.0 - log_likelihood
        if differentiate:
            flow = 0.0 if log_likelihood == -math.inf else 1.0 + 0.0 * log_likelihood
            _backward(blank, label, frames, labels, flow)
        drowning += abs(log_likelihood) > DROWNING
    return drowning


@kernel
def best_path(
    start: int, stop: int, lattice: Lattice, log_probs: Float64s, emitted_at: Int64s, pitch: int
) -> int:
    """Viterbi. A task is a sample; its row of `emitted_at` is written only if it has a path.

    Returns how many samples are drowning.
    """
    drowning = 0
    for sample in range(start, stop):
        frames, labels, blank, label, _ = lattice.sample(sample)
        score, following = _prepare(blank, label, frames, labels)
        for diagonal in range(1, frames + labels):
            low, count, at = _into(diagonal, frames, labels)
            for lanes in vectors(blank, count):
                stay = load(score + low, lanes) + load(blank + at, lanes)
                move = load(score + (low - 1), lanes) + load(label + (at - 1), lanes)
                # Sums that differ only by their rounding tie, and the earlier emission wins a tie.
                slack = maximum(move, 0.0 - move) * (diagonal * _EPSILON)
                moves = (move - stay > minimum(slack, 1.0)) | (move != move)
                store(following + low, lanes, select(moves, move, stay))
                store(label + (at - 1), lanes, select(moves, move, math.nan))
            score, following = following, score
        t, u = frames - 1, labels
        log_prob = log_probs[sample] = score[u] + blank[slot(t, u, frames, labels)]
        while u > 0 and log_prob > -math.inf:
            if t > 0 and math.isnan(label[slot(t, u - 1, frames, labels)]):
                t -= 1
            else:
                u -= 1
                emitted_at[sample * pitch + u] = t
        drowning += abs(log_prob) > DROWNING
    return drowning
