"""One call's passes over its cells, a tile at a time: NumPy's matrix products, and our kernels between."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.dtypes import FLOAT64, INT64, Array
from ..._core.jobs import job
from ..._core.samples import Samples
from ..._core.sequences import rows_per_block
from ..._core.tables import table
from ..._runtime.memory import allocate, filled, scratch
from ..._simd.pointer import LINE_BYTES
from ..transducer.lattice import Lattice
from ..transducer.masks import Splits
from ..transducer.paths import LATTICE_CELL_WORK, LatticeSolver, new_lattice
from . import kernels, selection
from .kernels import (
    CELL_NUMBER_WORD,
    CELL_WORDS,
    STRIPE,
    CellTile,
    Classes,
    InputRows,
    JoinerInputs,
    Weighting,
)
from .products import multiply
from .selection import Band, Layer

#: For a tile's three buffers. A BLAS packs the weight again for each product, so a tile has at least the
#: fewest rows, however wide they are.
TILE_BYTES = 12 << 20
FEWEST_ROWS, MOST_ROWS = 256, 2048
# A BLAS sums a product with a layer this small in one run, whose rounding error grows with the rows.
_TINY_LAYER = 4096
#: For the logits that the forward pass keeps, to save the backward pass one product in three.
KEPT_BYTES = 32 << 20
#: By item size: the promised error of a gradient, relative to its largest entry. Skipping gets half of it.
TOLERANCE = {4: 1e-5, 8: 1e-12}
#: The backward pass first takes the cells whose flow is at least this much of the tolerance.
FIRST_FLOOR = 1 / 64
_ROWS_IN_A_TASK = 32
# The weight's and the bias's gradients take this many tiles plainly, within a tenth of the tolerance. From
# then on they carry their rounding errors, in an array that a short call need not clear.
_PLAIN_TILES = 16
# The (sample, frame) of the last cell, before there has been one.
_NO_CELL = (-1, -1)


class _Choice(NamedTuple):
    """The cells that a pass visits."""

    weighting: Weighting
    band: Band


# Without scales the band is not looked at.
_EVERY_CELL = _Choice(table(Weighting, None, 1.0), Band(0.0, 0.0))


def _as_inputs(encoder: Array, predictor: Array, activation: int) -> JoinerInputs:
    return JoinerInputs(
        table(InputRows, encoder, *encoder.strides[:2]),
        table(InputRows, predictor, *predictor.strides[:2]),
        encoder.shape[2],
        activation,
    )


def _tile_rows(weight: Array, hidden_pitch: int) -> int:
    if weight.size < _TINY_LAYER:
        return min(FEWEST_ROWS, MOST_ROWS)
    row_bytes = (2 * hidden_pitch + len(weight)) * weight.itemsize
    return min(max(FEWEST_ROWS, TILE_BYTES // row_bytes), MOST_ROWS)


class Passes:
    """For checked samples, and a layer in the working dtype with contiguous rows. Call one public method.

    `edges` is a flat float64 array to hold the lattice, for a caller who keeps it between two calls.
    """

    def __init__(
        self, layer: Sequence[Any], samples: Samples, activation: int, blank: int, edges: Array | None
    ) -> None:
        encoder, predictor, self._weight, self._bias = layer
        self._batch, frames, self._width = encoder.shape
        self._n = len(self._weight)
        self._dtype = encoder.dtype
        self._inputs = _as_inputs(encoder, predictor, activation)
        most_labels = samples.labels.shape[1]
        self._positions = most_labels + 1
        block = rows_per_block(self._n)
        self._classes = table(Classes, samples.labels, self._bias, most_labels, self._n, blank, block)

        self._lattice, self._count = new_lattice(samples)
        if edges is not None:
            if edges.size < self._lattice.edges.size:
                raise ValueError("the saved lattice must be that of the same arguments, got a smaller one")
            self._lattice = self._lattice._replace(edges=edges)
        #: Each sample's first cell, and then the end.
        self._firsts = self._lattice.starts[:, 1]

        line = LINE_BYTES // encoder.itemsize
        #: Whole cache lines, with room for the column of ones.
        self._hidden_pitch = (self._width // line + 1) * line
        padded_cells = self._batch * frames * predictor.shape[1]
        self._rows = max(1, min(_tile_rows(self._weight, self._hidden_pitch), padded_cells))
        self._cells = allocate((self._rows, CELL_WORDS), INT64)
        self._most_kept = KEPT_BYTES // (self._n * encoder.itemsize)
        self._first_floor = FIRST_FLOOR * TOLERANCE[encoder.itemsize]

        # How far the gradients' sums have come.
        self._tiles_added = 0
        self._layer_errors: Array | None = None
        self._last_cell = _NO_CELL

    @np.errstate(all="ignore")
    def losses(self, leave_flows: bool) -> Array:
        """Each sample's loss, in float64."""
        self._allocate(kept=0, differentiate=False)
        return self._sum_paths(0, self._batch, leave_flows)

    @np.errstate(all="ignore")
    def losses_and_gradients(self, grads: Sequence[Any], scales: Array, label_factor: float) -> Array:
        """`losses`, and add the gradients of ``sum(scales * losses)`` to the four dense `grads`.

        A few samples at a time go forward and straight back, while their logits are still there.
        """
        groups = list(self._groups())
        most_cells = max((end - first for _, _, first, end in groups), default=0)
        self._allocate(kept=min(most_cells, self._most_kept), differentiate=True)
        losses = allocate((self._batch,), FLOAT64)
        likely = self._likely_cells(scales, label_factor)
        for low, high, first, end in groups:
            losses[low:high] = self._sum_paths(low, high, differentiate=True)
            end_of_kept = min(end, first + len(self._kept))
            self._backward(grads, first, end_of_kept, likely, self._kept)
            self._backward(grads, end_of_kept, end, likely, None)
        self._top_up(grads, likely.weighting)
        return losses

    @np.errstate(all="ignore")
    def gradients(self, grads: Sequence[Any], scales: Array, label_factor: float) -> None:
        """Those gradients alone, for `edges` in which `losses` left the flows."""
        self._allocate(kept=0, differentiate=True)
        likely = self._likely_cells(scales, label_factor)
        self._backward(grads, 0, self._count, likely, None)
        self._top_up(grads, likely.weighting)

    def _likely_cells(self, scales: Array, label_factor: float) -> _Choice:
        return _Choice(table(Weighting, scales, label_factor), Band(self._first_floor, math.inf))

    def _allocate(self, kept: int, differentiate: bool) -> None:
        rows = min(self._rows, self._count)
        pitch = self._hidden_pitch
        forward = [(rows, pitch), (rows, self._n), (kept, self._n)]
        backward = [(count if differentiate else 0, pitch) for count in (rows, self._n, self._positions + 1)]
        buffers = scratch(self._dtype, *forward, *backward)
        self._hidden, self._logits, self._kept, self._hidden_grads, self._share, self._input_errors = buffers

    def _groups(self) -> Iterator[tuple[int, int, int, int]]:
        """The samples and the cells, from and to, of runs whose logits can be kept, or of one long sample."""
        firsts = filled(self._firsts.shape, INT64, self._firsts)  # contiguous, or each search would copy it
        low = 0
        while low < self._batch:
            end_of_those_that_fit = int(firsts.searchsorted(firsts[low] + self._most_kept, "right")) - 1
            high = max(low + 1, end_of_those_that_fit)
            yield low, high, int(firsts[low]), int(firsts[high])
            low = high

    def _sum_paths(self, low: int, high: int, differentiate: bool) -> Array:
        """The losses of these samples, whose first logits are left in `_kept`."""
        first, end = int(self._firsts[low]), int(self._firsts[high])
        end_of_kept = min(end, first + len(self._kept))

        def fill(splits: Any) -> None:
            if splits.units is not None:
                # The solver counts samples from `low`, and a tile from the start of the batch.
                units = allocate((high,), FLOAT64)
                units[low:] = splits.units
                splits = splits._replace(units=units)
            self._forward(first, end_of_kept, self._kept, splits)
            self._forward(end_of_kept, end, None, splits)

        frames, counts, starts, edges = self._lattice
        from_low = table(Lattice, frames[low:], counts[low:], starts[low:], edges)
        solver = LatticeSolver(from_low, high - low, end - first, fill, self._dtype)
        return solver.losses(is_normalised=True, differentiate=differentiate)

    def _tiles(self, first: int, end: int, choice: _Choice) -> Iterator[tuple[int, Array, CellTile]]:
        """(the first cell, `hidden`, the tile) for each tile of the chosen cells, listed and activated."""
        cells = self._cells
        while first < end:
            size = job(selection.list_cells)(
                tasks=1,
                work=self._rows * LATTICE_CELL_WORK,
                cells=cells,
                room=self._rows,
                first=first,
                end=end,
                lattice=self._lattice,
                batch=self._batch,
                weighting=choice.weighting,
                band=choice.band,
            )
            if not size:
                return
            tile = table(CellTile, cells, size, -(-size // _ROWS_IN_A_TASK))
            hidden = self._hidden[:size]
            job(kernels.activate, self._dtype)(
                tasks=tile.tasks,
                work=16 * size * self._width,
                hidden=hidden,
                pitch=self._hidden_pitch,
                tile=tile,
                inputs=self._inputs,
            )
            yield cells.item(0, CELL_NUMBER_WORD), hidden, tile
            is_full = size == self._rows
            first = cells.item(size - 1, CELL_NUMBER_WORD) + 1 if is_full else end

    def _forward(self, first: int, end: int, kept: Array | None, splits: Splits) -> None:
        """Write the edges of these cells, and leave their logits in any `kept`."""
        for cell, hidden, tile in self._tiles(first, end, _EVERY_CELL):
            room = self._logits if kept is None else kept[cell - first :]
            logits = room[: tile.size]
            multiply(hidden[:, : self._width], self._weight.T, logits)
            job(kernels.gather_tile_edges, self._dtype)(
                tasks=tile.tasks,
                work=tile.size * (LATTICE_CELL_WORK + 16 * self._n),
                logits=logits,
                tile=tile,
                lattice=self._lattice,
                classes=self._classes,
                splits=splits,
            )

    def _backward(
        self, grads: Sequence[Any], first: int, end: int, choice: _Choice, kept: Array | None
    ) -> None:
        """Add the gradients through the chosen ones of these cells, whose logits are in any `kept`."""
        # Kept logits have their bias already.
        classes = self._classes if kept is None else self._classes._replace(bias=None)
        for _, hidden, tile in self._tiles(first, end, choice):
            slopes = self._logits[: tile.size]
            if kept is None:
                multiply(hidden[:, : self._width], self._weight.T, slopes)
            job(kernels.spread_tile_gradient, self._dtype)(
                tasks=tile.tasks,
                work=tile.size * (LATTICE_CELL_WORK + 16 * self._n),
                grads=slopes,
                kept=kept,
                first_kept=first,
                tile=tile,
                lattice=self._lattice,
                classes=classes,
                weighting=choice.weighting,
            )
            self._add_to_layer(grads[2], grads[3], slopes, hidden)
            self._add_to_inputs(grads[0], grads[1], slopes, hidden, tile)

    def _add_to_layer(
        self, weight_grad: Array, bias_grad: Array | None, slopes: Array, hidden: Array
    ) -> None:
        """`slopes` is the gradient of a tile's logits."""
        columns = self._width if bias_grad is None else self._width + 1
        multiply(slopes.T, hidden[:, :columns], self._share[:, :columns])
        if self._tiles_added == _PLAIN_TILES:
            self._layer_errors = filled(self._share.shape, self._dtype, 0)
        self._tiles_added += 1
        job(kernels.add_layer_gradients, self._dtype)(
            tasks=self._n,
            work=3 * self._weight.nbytes,
            weight_grad=weight_grad,
            bias_grad=bias_grad,
            share=self._share,
            errors=self._layer_errors,
            pitch=self._hidden_pitch,
            width=self._width,
        )

    def _add_to_inputs(
        self, encoder_grad: Array, predictor_grad: Array, slopes: Array, hidden: Array, tile: CellTile
    ) -> None:
        hidden_grads = self._hidden_grads[: tile.size]
        multiply(slopes, self._weight, hidden_grads[:, : self._width])
        last_sample, last_t = self._last_cell
        self._last_cell = self._cells.item(tile.size - 1, 0), self._cells.item(tile.size - 1, 1)
        job(kernels.add_input_gradients, self._dtype)(
            tasks=-(-self._width // STRIPE),
            work=16 * tile.size * self._width,
            grads=_as_inputs(encoder_grad, predictor_grad, self._inputs.activation),
            hidden_grads=hidden_grads,
            hidden=hidden,
            errors=self._input_errors,
            pitch=self._hidden_pitch,
            positions=self._positions,
            tile=tile,
            last_sample=last_sample,
            last_t=last_t,
        )

    def _top_up(self, grads: Sequence[Any], weighting: Weighting) -> None:
        """Add ever less likely cells, until the rest are proved not to matter."""
        encoder_grad, predictor_grad, weight_grad, bias_grad = grads
        ceiling = self._first_floor
        floor = np.full(1, ceiling)
        by_position = allocate((self._positions,), FLOAT64)
        while job(selection.lower_floor, self._dtype)(
            tasks=1,
            work=self._count * LATTICE_CELL_WORK,
            floor=floor,
            by_position=by_position,
            tolerance=TOLERANCE[self._dtype.itemsize] / 2,
            lattice=self._lattice,
            batch=self._batch,
            weighting=weighting,
            inputs=self._inputs,
            grads=_as_inputs(encoder_grad, predictor_grad, self._inputs.activation),
            layer=table(Layer, self._weight, weight_grad, bias_grad, self._n),
        ):
            self._backward(grads, 0, self._count, _Choice(weighting, Band(floor.item(), ceiling)), None)
            ceiling = floor.item()
