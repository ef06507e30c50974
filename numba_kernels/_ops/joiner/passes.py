"""One call's passes over its cells, a tile at a time: NumPy's matrix products, and our kernels between."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT64, INT64, Array
from ..._core.jobs import job
from ..._core.samples import Samples
from ..._core.sequences import rows_per_block
from ..._core.tables import table
from ..._runtime.memory import allocate, filled, scratch
from ..._simd.pointer import LINE_BYTES
from ..transducer.masks import Splits
from ..transducer.paths import CELL_WORK, Paths, new_lattice
from . import kernels, selection
from .kernels import CELL_WORDS, STRIPE, Classes, Rows, Sides, Tile, Weighting
from .products import multiply
from .selection import Band, Layer

#: For a tile's three buffers. A BLAS packs the weight again for each product, so a tile has at least the
#: fewest rows, however wide they are.
TILE_BYTES, FEWEST_ROWS, MOST_ROWS = 12 << 20, 256, 2048
# A BLAS sums a product with a layer this small in one run, whose rounding error grows with the rows.
_TINY_LAYER = 4096
#: For the logits that the forward pass keeps, to save the backward pass one product in three.
KEPT_BYTES = 32 << 20
#: By item size: the promised error of a gradient, relative to its largest entry. Skipping gets half of it.
TOLERANCE = {4: 1e-5, 8: 1e-12}
#: The backward pass first takes the cells whose flow is at least this much of the tolerance.
FIRST_FLOOR = 1 / 64
_ROWS_IN_A_TASK = 32
_EVERY_CELL = table(Weighting, None, 1.0), Band(0.0, 0.0)


def _sides(encoder: Array, predictor: Array, activation: int) -> Sides:
    return Sides(
        table(Rows, encoder, *encoder.strides[:2]),
        table(Rows, predictor, *predictor.strides[:2]),
        encoder.shape[2],
        activation,
    )


class Passes:
    """For checked samples, and a layer in the working dtype with contiguous rows. Call one public method.

    `edges` is a flat float64 array to hold the lattice, for a caller who keeps it between two calls.
    """

    def __init__(
        self, layer: Sequence[Any], samples: Samples, activation: int, blank: int, edges: Array | None
    ) -> None:
        encoder, predictor, self._weight, self._bias = layer
        (self._batch, frames, self._width), self._n = encoder.shape, len(self._weight)
        self._dtype, self._sides, size = (
            encoder.dtype,
            _sides(encoder, predictor, activation),
            encoder.itemsize,
        )
        self._pitch = samples.labels.shape[1]
        self._classes = table(
            Classes, samples.labels, self._bias, self._pitch, self._n, blank, rows_per_block(self._n)
        )
        self._lattice, self._count = new_lattice(
            samples.frames, samples.counts, samples.most_frames, self._pitch
        )
        if edges is not None:
            if edges.size < self._lattice.edges.size:
                raise ValueError("the saved lattice must be that of the same arguments, got a smaller one")
            self._lattice = self._lattice._replace(edges=edges)
        #: Each sample's first cell, and then the end.
        self._firsts = self._lattice.starts[:, 1]
        #: Whole cache lines, with room for the column of ones.
        self._hidden_pitch = (self._width * size // LINE_BYTES + 1) * LINE_BYTES // size
        rows = max(FEWEST_ROWS, TILE_BYTES // ((2 * self._hidden_pitch + self._n) * size))
        rows = FEWEST_ROWS if self._n * self._width < _TINY_LAYER else rows
        self._rows = max(1, min(rows, MOST_ROWS, self._batch * frames * predictor.shape[1]))
        self._most_kept, self._first_floor = KEPT_BYTES // (self._n * size), FIRST_FLOOR * TOLERANCE[size]
        self._cells = allocate((self._rows, CELL_WORDS), INT64)

    @np.errstate(all="ignore")
    def losses(self, leave_flows: bool) -> Array:
        """Each sample's loss, in float64."""
        self._allocate(0, False)
        return self._sum_paths(0, self._batch, leave_flows)

    @np.errstate(all="ignore")
    def losses_and_gradients(self, grads: Sequence[Any], scales: Array, label_factor: float) -> Array:
        """`losses`, and add the gradients of ``sum(scales * losses)`` to the four dense `grads`.

        A few samples at a time go forward and straight back, while their logits are still there.
        """
        groups, losses = list(self._groups()), allocate((self._batch,), FLOAT64)
        longest = max((end - first for _, _, first, end in groups), default=0)
        self._allocate(min(longest, self._most_kept), True)
        choice = table(Weighting, scales, label_factor), Band(self._first_floor, math.inf)
        for low, high, first, end in groups:
            losses[low:high] = self._sum_paths(low, high, True)
            split = min(end, first + len(self._kept))
            self._backward(grads, first, split, choice, self._kept)
            self._backward(grads, split, end, choice, None)
        self._top_up(grads, choice[0])
        return losses

    @np.errstate(all="ignore")
    def gradients(self, grads: Sequence[Any], scales: Array, label_factor: float) -> None:
        """Those gradients alone, for `edges` in which `losses` left the flows."""
        self._allocate(0, True)
        weighting = table(Weighting, scales, label_factor)
        self._backward(grads, 0, self._count, (weighting, Band(self._first_floor, math.inf)), None)
        self._top_up(grads, weighting)

    def _allocate(self, kept: int, differentiate: bool) -> None:
        rows, pitch = min(self._rows, self._count), self._hidden_pitch
        backward = [(count * differentiate, pitch) for count in (rows, self._n, self._pitch + 2)]
        buffers = scratch(self._dtype, (rows, pitch), (rows, self._n), (kept, self._n), *backward)
        self._hidden, self._logits, self._kept, self._hidden_grads, self._share, self._errors = buffers

    def _groups(self) -> Iterator[tuple[int, int, int, int]]:
        """The samples and the cells, from and to, of runs whose logits can be kept, or of one long sample."""
        low, firsts = 0, filled(self._firsts.shape, INT64, self._firsts)
        while low < self._batch:
            high = max(low + 1, int(firsts.searchsorted(firsts[low] + self._most_kept, "right")) - 1)
            yield low, high, int(firsts[low]), int(firsts[high])
            low = high

    def _sum_paths(self, low: int, high: int, differentiate: bool) -> Array:
        """The losses of these samples, whose first logits are left in `_kept`."""
        first, end = int(self._firsts[low]), int(self._firsts[high])
        split = min(end, first + len(self._kept))

        def fill(splits: Any) -> None:
            if splits.units is not None:
                (units := allocate((high,), FLOAT64))[low:] = splits.units
                splits = splits._replace(units=units)
            self._forward(first, split, self._kept, splits)
            self._forward(split, end, None, splits)

        *by_sample, edges = self._lattice
        lattice = self._lattice._make((*(array[low:] for array in by_sample), edges))
        return Paths(lattice, high - low, end - first, fill, self._dtype).losses(True, differentiate)

    def _tiles(
        self, first: int, end: int, weighting: Weighting, band: Band
    ) -> Iterator[tuple[int, Array, Tile]]:
        """(the first cell, `hidden`, the tile) for each tile of the chosen cells, listed and activated."""
        cells, rows = self._cells, self._rows
        while first < end and (
            size := job(selection.list_cells)(
                tasks=1,
                work=rows * CELL_WORK,
                cells=cells,
                room=rows,
                first=first,
                end=end,
                lattice=self._lattice,
                batch=self._batch,
                weighting=weighting,
                band=band,
            )
        ):
            tile, hidden = table(Tile, cells, size, -(-size // _ROWS_IN_A_TASK)), self._hidden[:size]
            job(kernels.activate, self._dtype)(
                tasks=tile.tasks,
                work=16 * size * self._width,
                hidden=hidden,
                pitch=self._hidden_pitch,
                tile=tile,
                sides=self._sides,
            )
            yield cells.item(0, 3), hidden, tile
            first = cells.item(size - 1, 3) + 1 if size == rows else end

    def _forward(self, first: int, end: int, kept: Array | None, splits: Splits) -> None:
        """Write the edges of these cells, and leave their logits in any `kept`."""
        for cell, hidden, tile in self._tiles(first, end, *_EVERY_CELL):
            logits = (self._logits if kept is None else kept[cell - first :])[: tile.size]
            multiply(hidden[:, : self._width], self._weight.T, logits)
            job(kernels.gather_tile_edges, self._dtype)(
                tasks=tile.tasks,
                work=tile.size * (CELL_WORK + 16 * self._n),
                logits=logits,
                tile=tile,
                lattice=self._lattice,
                classes=self._classes,
                splits=splits,
            )

    def _backward(
        self, grads: Sequence[Any], first: int, end: int, choice: tuple[Weighting, Band], kept: Array | None
    ) -> None:
        """Add the gradients through the chosen ones of these cells, whose logits are in any `kept`."""
        dtype, width, n, pitch = self._dtype, self._width, self._n, self._hidden_pitch
        classes, columns = (
            self._classes if kept is None else self._classes._replace(bias=None),
            width + (self._bias is not None),
        )
        for _, hidden, tile in self._tiles(first, end, *choice):
            slopes, hidden_grads = self._logits[: tile.size], self._hidden_grads[: tile.size]
            if kept is None:
                multiply(hidden[:, :width], self._weight.T, slopes)
            job(kernels.spread_tile_gradient, dtype)(
                tasks=tile.tasks,
                work=tile.size * (CELL_WORK + 16 * n),
                grads=slopes,
                kept=kept,
                first_kept=first,
                tile=tile,
                lattice=self._lattice,
                classes=classes,
                weighting=choice[0],
            )
            multiply(slopes.T, hidden[:, :columns], self._share[:, :columns])
            multiply(slopes, self._weight, hidden_grads[:, :width])
            job(kernels.add_input_gradients, dtype)(
                tasks=-(-width // STRIPE),
                work=16 * tile.size * width,
                grads=_sides(grads[0], grads[1], self._sides.activation),
                hidden_grads=hidden_grads,
                hidden=hidden,
                errors=self._errors,
                pitch=pitch,
                positions=self._pitch + 1,
                tile=tile,
            )
            job(kernels.add_layer_gradients, dtype)(
                tasks=n,
                work=3 * self._weight.nbytes,
                weight_grad=grads[2],
                bias_grad=grads[3],
                share=self._share,
                pitch=pitch,
                width=width,
            )

    def _top_up(self, grads: Sequence[Any], weighting: Weighting) -> None:
        """Add ever less likely cells, until the rest are proved not to matter."""
        floor, by_position, ceiling = (
            np.full(1, self._first_floor),
            allocate((self._pitch + 1,), FLOAT64),
            self._first_floor,
        )
        while job(selection.lower_floor, self._dtype)(
            tasks=1,
            work=self._count * CELL_WORK,
            floor=floor,
            by_position=by_position,
            tolerance=TOLERANCE[self._dtype.itemsize] / 2,
            lattice=self._lattice,
            batch=self._batch,
            weighting=weighting,
            sides=self._sides,
            grads=_sides(grads[0], grads[1], self._sides.activation),
            layer=table(Layer, self._weight, *grads[2:], self._n),
        ):
            self._backward(grads, 0, self._count, (weighting, Band(floor.item(), ceiling)), None)
            ceiling = floor.item()
