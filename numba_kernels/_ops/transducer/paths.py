"""A batch's lattices, from checked lengths to losses, flows or the best path."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from ..._core.dtypes import FLOAT64, INT64, Array, DType
from ..._core.jobs import job
from ..._core.losses import units_for
from ..._core.sequences import MOST_ELEMENTS
from ..._core.tables import table
from ..._runtime.memory import allocate, filled
from .lattice import Lattice, best_path, lay_out, sum_paths
from .masks import Splits, cancel_masks

#: The time that a cell takes, in the unit of a job's work.
CELL_WORK = 400
#: Writes a lattice's edges, given `Splits`.
Fill: TypeAlias = Callable[[Any], object]
_UNSPLIT = table(Splits, None, None)


def new_lattice(frames: Array, counts: Array, most_frames: int, most_labels: int) -> tuple[Any, int]:
    """(a `Lattice` of arrays, its valid cells), for checked lengths."""
    if (batch := len(frames)) * (most_frames + 2) * (most_labels + 2) > MOST_ELEMENTS:
        raise MemoryError(
            f"cannot allocate {batch} lattices of {most_frames} frames and {most_labels} labels"
        )
    job(lay_out)(
        tasks=1,
        work=0,
        frames=frames,
        counts=counts,
        starts=(starts := allocate((batch + 1, 2), INT64)),
        batch=batch,
    )
    edges = allocate((starts.item(batch, 0),), FLOAT64)
    return table(Lattice, frames, counts, starts, edges), starts.item(batch, 1)


class Paths:
    """For the first `batch` samples of a lattice, which have `cells`. `fill` has their logits, of `dtype`."""

    def __init__(self, lattice: Any, batch: int, cells: int, fill: Fill, dtype: DType) -> None:
        self._lattice, self._batch, self._work, self._fill, self._dtype = (
            lattice,
            batch,
            cells * CELL_WORK,
            fill,
            dtype,
        )

    def _refilled(self, totals: Array) -> bool:
        """Whether any sample needs it. If so, fill in all edges again and cancel those samples' masks.

        The first totals stand: they are as accurate as numbers of their size can be.
        """
        if (units := units_for(totals, self._dtype)) is None:
            return False
        self._fill(splits := table(Splits, units, allocate(self._lattice.edges.shape, FLOAT64)))
        job(cancel_masks)(tasks=self._batch, work=self._work, lattice=self._lattice, splits=splits)
        return True

    def losses(self, is_normalised: bool, differentiate: bool) -> Array:
        """In float64. With `differentiate`, the edges become flows."""

        def add_up() -> tuple[Array, int]:
            losses, least = allocate((self._batch,), FLOAT64), 0.0 if is_normalised else -math.inf
            return losses, job(sum_paths)(
                tasks=self._batch,
                work=self._work,
                lattice=self._lattice,
                losses=losses,
                least=least,
                differentiate=differentiate,
            )

        self._fill(_UNSPLIT)
        losses, drowning = add_up()
        if drowning and differentiate and self._refilled(losses):
            add_up()
        return losses

    def align(self, pitch: int) -> tuple[Array, Array]:
        """(the frame of each label, the path's log-probability)"""

        def find() -> tuple[Array, int]:
            scores = allocate((self._batch,), FLOAT64)
            return scores, job(best_path)(
                tasks=self._batch,
                work=self._work,
                lattice=self._lattice,
                log_probs=scores,
                emitted_at=frames,
                pitch=pitch,
            )

        frames = filled((self._batch, pitch), INT64, -1)
        self._fill(_UNSPLIT)
        scores, drowning = find()
        if drowning and self._refilled(scores):
            find()
        return frames, scores
