"""The lattice of a sample that is drowning in masks (see `_core/masks.py`), made into an ordinary one.

Adding `V(source) - V(destination)` to every edge adds the same to every path, whatever V is, so flows and
the best path stay as they are. With V the best sum of wholes that reaches a cell, the masks that cannot be
avoided cancel, and the edges on the paths that matter are left with their fine parts.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..._compiler.functions import inline
from ..._core.masks import split_sum
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s
from ..._simd.pointer import Pointer
from .lattice import Lattice, SampleLattice

# An edge this unlikely adds nothing to its cell's total, so it can be made more precise on its own.
FAR = 64.0


class Splits(NamedTuple):
    """Both are null, unless some samples are being solved again."""

    #: Each sample's unit, or 0.
    units: Float64s
    #: Laid out as the lattice's edges, which then hold the fine parts.
    wholes: Float64s

    @inline
    def unit(self, number: int) -> float:
        return self.units[number] if self.units else 0.0

    @inline
    def sample(self, lattice: Lattice, number: int) -> SampleLattice:
        return Lattice(lattice.frames, lattice.counts, lattice.starts, self.wholes).sample(number)


class Normaliser(NamedTuple):
    """What turns a cell's logits into log-probabilities."""

    peak: float
    log_total: float

    @inline
    def refine(self, edge: Pointer, whole: Pointer, unit: float, value: float, bias: float) -> None:
        """Write a far edge again from its logit, which is `value + bias`. With a unit, split it."""
        units = 0.0
        if abs(edge[0]) > FAR:
            fine, units = split_sum(np.float64(value), bias, -self.peak, unit)
            edge[0] = fine - self.log_total
        if unit:
            whole[0] = units


@inline
def _shortfall(arrival: float, best: float, unit: float) -> float:
    return (arrival - best) * unit if arrival > -math.inf else arrival


@inline
def _cancel(edges: SampleLattice, wholes: SampleLattice, unit: float) -> None:
    best = wholes.blank + wholes.working_row()
    for t in range(edges.frames):
        for u in range(edges.labels + 1):
            above = edges.edge_index(t - 1, u)
            left = edges.edge_index(t, u - 1)
            stay = best[u] + wholes.blank[above] if t else -math.inf
            move = best[u - 1] + wholes.label[left] if u else -math.inf
            best[u] = max(stay, move) if t or u else 0.0
            if t:
                edges.blank[above] += _shortfall(stay, best[u], unit)
            if u:
                edges.label[left] += _shortfall(move, best[u], unit)


@kernel
def cancel_masks(start: int, stop: int, lattice: Lattice, splits: Splits) -> None:
    """A task is a sample."""
    for number in range(start, stop):
        unit = splits.unit(number)
        if unit:
            _cancel(lattice.sample(number), splits.sample(lattice, number), unit)
