"""A batch's lattices, from checked lengths to losses, flows or the best path."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from ..._core.dtypes import FLOAT64, INT64, Array, DType
from ..._core.jobs import job
from ..._core.losses import units_for
from ..._core.samples import Samples
from ..._core.sequences import MOST_ELEMENTS
from ..._core.tables import table
from ..._runtime.memory import allocate, filled
from .lattice import Lattice, best_path, lay_out, sum_paths
from .masks import Splits, cancel_masks

#: The time that a cell takes, in the unit of a job's work.
LATTICE_CELL_WORK = 400
#: Writes a lattice's edges, given `Splits`.
Fill: TypeAlias = Callable[[Any], object]
_UNSPLIT = table(Splits, None, None)


def new_lattice(samples: Samples) -> tuple[Any, int]:
    """(a `Lattice` of arrays, its valid cells)"""
    labels, frames, counts, most_frames = samples
    batch, most_labels = labels.shape
    if batch * (most_frames + 2) * (most_labels + 2) > MOST_ELEMENTS:
        raise MemoryError(
            f"cannot allocate {batch} lattices of {most_frames} frames and {most_labels} labels"
        )
    starts = allocate((batch + 1, 2), INT64)
    job(lay_out)(tasks=1, work=0, frames=frames, counts=counts, starts=starts, batch=batch)
    edge_count = starts.item(batch, 0)
    cell_count = starts.item(batch, 1)
    return table(Lattice, frames, counts, starts, allocate((edge_count,), FLOAT64)), cell_count


class LatticeSolver:
    """For the first `batch` samples of a lattice, which have `cells`. `fill` has their logits, of `dtype`."""

    def __init__(self, lattice: Any, batch: int, cells: int, fill: Fill, dtype: DType) -> None:
        self._lattice = lattice
        self._batch = batch
        self._work = cells * LATTICE_CELL_WORK
        self._fill = fill
        self._dtype = dtype

    def _refilled(self, totals: Array) -> bool:
        """Whether any sample needs it. If so, fill in all edges again and cancel those samples' masks.

        The first totals stand: they are as accurate as numbers of their size can be.
        """
        units = units_for(totals, self._dtype)
        if units is None:
            return False
        wholes = allocate(self._lattice.edges.shape, FLOAT64)
        splits = table(Splits, units, wholes)
        self._fill(splits)
        job(cancel_masks)(tasks=self._batch, work=self._work, lattice=self._lattice, splits=splits)
        return True

    def losses(self, is_normalised: bool, differentiate: bool) -> Array:
        """In float64. With `differentiate`, the edges become flows."""

        def add_up() -> tuple[Array, int]:
            losses = allocate((self._batch,), FLOAT64)
            drowning = job(sum_paths)(
                tasks=self._batch,
                work=self._work,
                lattice=self._lattice,
                losses=losses,
                least=0.0 if is_normalised else -math.inf,
                differentiate=differentiate,
            )
            return losses, drowning

        self._fill(_UNSPLIT)
        losses, drowning = add_up()
        if drowning and differentiate and self._refilled(losses):
            add_up()
        return losses

    def align(self, pitch: int) -> tuple[Array, Array]:
        """(the frame of each label, the path's log-probability)"""
        frames = filled((self._batch, pitch), INT64, -1)

        def find() -> tuple[Array, int]:
            scores = allocate((self._batch,), FLOAT64)
            drowning = job(best_path)(
                tasks=self._batch,
                work=self._work,
                lattice=self._lattice,
                log_probs=scores,
                emitted_at=frames,
                pitch=pitch,
            )
            return scores, drowning

        self._fill(_UNSPLIT)
        scores, drowning = find()
        if drowning and self._refilled(scores):
            find()
        return frames, scores
