"""The plan for a batch's lattices, from checked lengths to losses, flows or the best path."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT64, INT64, Array
from ..._core.layout import dense
from ..._runtime.kernels import Job
from ..._runtime.memory import allocate
from .lattice import Lattice, best_path, lay_out, sum_paths

#: The time that a cell takes, in the unit of a job's work.
CELL_WORK = 400
_FIELDS: Any = (INT64, INT64, INT64, FLOAT64)
#: For a plan: a lattice whose arrays the job takes, as `Paths.lattice` returns them.
OPEN_LATTICE = Lattice(*_FIELDS)


class Paths:
    """For up to (batch, frames, cells). Whoever has the logits fills in the edges."""

    def __init__(self, batch: int, frames: int, cells: int) -> None:
        # A broadcast array can describe more edges than a kernel can count.
        dense((batch, frames + 2, cells + 1, 2), FLOAT64)
        self._batch, self._work = batch, batch * frames * cells * CELL_WORK
        self._lay_out = lay_out.job(1, 0, frames=INT64, counts=INT64, starts=INT64, batch=batch)

    def lattice(self, frames: Array, counts: Array) -> tuple[tuple[Array, ...], int]:
        """(the arrays of a `Lattice`, its valid cells), for checked lengths."""
        self._lay_out(frames, counts, starts := np.empty((self._batch + 1, 2), INT64))
        edges, cells = starts[-1].tolist()
        return (frames, counts, starts, allocate((edges,), FLOAT64)), cells

    @cached_property
    def _sum(self) -> Job:
        return sum_paths.job(
            self._batch, self._work, lattice=OPEN_LATTICE, losses=FLOAT64, least=..., differentiate=...
        )

    @cached_property
    def _best(self) -> Job:
        return best_path.job(
            self._batch, self._work, lattice=OPEN_LATTICE, log_probs=FLOAT64, emitted_at=INT64, pitch=...
        )

    def losses(self, lattice: tuple[Array, ...], is_normalised: bool, differentiate: bool) -> Array:
        """In float64. With `differentiate`, the edges become flows."""
        self._sum(*lattice, losses := np.empty(self._batch), 0.0 if is_normalised else -np.inf, differentiate)
        return losses

    def align(self, lattice: tuple[Array, ...], pitch: int) -> tuple[Array, Array]:
        """(the frame of each label, the path's log-probability)"""
        frames, scores = np.full((self._batch, pitch), -1, INT64), np.empty(self._batch)
        self._best(*lattice, scores, frames, pitch)
        return frames, scores
