"""The plan for a batch's lattices, from checked lengths to losses, flows or the best path."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

from ..._core.dtypes import FLOAT64, INT64, Array, DType
from ..._core.layout import dense
from ..._core.masks import units_for
from ..._core.scratch import filled
from ..._runtime.kernels import Job
from ..._runtime.memory import allocate
from .lattice import Lattice, best_path, lay_out, sum_paths
from .masks import Splits, cancel_masks

#: The time that a cell takes, in the unit of a job's work.
CELL_WORK = 400
_FIELDS: Any = (INT64, INT64, INT64, FLOAT64)
#: For a plan: a lattice whose arrays the job takes, as `Paths.lattice` returns them.
OPEN_LATTICE = Lattice(*_FIELDS)
OPEN_SPLITS = Splits(_FIELDS[3], _FIELDS[3])
#: Writes a lattice's edges, given the arrays of the `Splits`.
Fill: TypeAlias = Callable[[Array | None, Array | None], object]


class Paths:
    """For up to (batch, frames, cells). Whoever has the logits, of `dtype`, fills in the edges."""

    def __init__(self, batch: int, frames: int, cells: int, dtype: DType = FLOAT64) -> None:
        # A broadcast array can describe more edges than a kernel can count.
        dense((batch, frames + 2, cells + 1, 2), FLOAT64)
        self._batch, self._work, self._dtype = batch, batch * frames * cells * CELL_WORK, dtype
        self._lay_out = lay_out.job(1, 0, frames=INT64, counts=INT64, starts=INT64, batch=batch)

    def lattice(self, frames: Array, counts: Array) -> tuple[tuple[Array, ...], int]:
        """(the arrays of a `Lattice`, its valid cells), for checked lengths."""
        self._lay_out(frames, counts, starts := allocate((self._batch + 1, 2), INT64))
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

    @cached_property
    def _cancel(self) -> Job:
        return cancel_masks.job(self._batch, self._work, lattice=OPEN_LATTICE, splits=OPEN_SPLITS)

    def _refilled(self, lattice: tuple[Array, ...], fill: Fill, totals: Array) -> bool:
        """Whether any sample needs it. If so, fill in all edges again and cancel those samples' masks.

        The first totals stand: they are as accurate as numbers of their size can be.
        """
        if (units := units_for(totals, self._dtype)) is None:
            return False
        fill(units, wholes := allocate(lattice[3].shape, FLOAT64))
        self._cancel(*lattice, units, wholes)
        return True

    def losses(
        self, lattice: tuple[Array, ...], fill: Fill, is_normalised: bool, differentiate: bool
    ) -> Array:
        """In float64. With `differentiate`, the edges become flows."""
        losses, least = allocate((self._batch,), FLOAT64), 0.0 if is_normalised else -math.inf
        fill(None, None)
        is_drowning = self._sum(*lattice, losses, least, differentiate)
        if is_drowning and differentiate and self._refilled(lattice, fill, losses):
            self._sum(*lattice, allocate(losses.shape, FLOAT64), least, True)
        return losses

    def align(self, lattice: tuple[Array, ...], fill: Fill, pitch: int) -> tuple[Array, Array]:
        """(the frame of each label, the path's log-probability)"""
        frames, scores = filled((self._batch, pitch), INT64, -1), allocate((self._batch,), FLOAT64)
        fill(None, None)
        if self._best(*lattice, scores, frames, pitch) and self._refilled(lattice, fill, scores):
            self._best(*lattice, allocate(scores.shape, FLOAT64), frames, pitch)
        return frames, scores
