"""The sizes and jobs for one set of shapes."""

from __future__ import annotations

from functools import cache, cached_property, partial
from typing import Any

from ..._core.dtypes import FLOAT64, INT64, DType
from ..._core.layout import Layout, dense
from ..._core.reduction.rows import rows_per_block
from ..._runtime.kernels import Job
from ..._simd.pointer import LINE_BYTES
from ..transducer.paths import CELL_WORK, OPEN_LATTICE, OPEN_SPLITS, Paths
from . import kernels, selection
from .kernels import STRIPE, Classes, Rows, Sides, Tile, Weighting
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
_OPEN: Any = ...


def _open(dtype: DType) -> Any:
    """A record's pointer that the job takes."""
    return dtype


_WEIGHTING = Weighting(_open(FLOAT64), _OPEN)


def _sides(encoder: Layout, predictor: Layout, activation: int) -> Sides:
    data = _open(encoder.dtype)
    rows = Rows(data, *encoder.strides[:2]), Rows(data, *predictor.strides[:2])
    return Sides(*rows, encoder.shape[2], activation)


class Jobs:
    """`encoder` and `predictor` have the working dtype and contiguous rows."""

    def __init__(self, encoder: Layout, predictor: Layout, n: int, activation: int, blank: int) -> None:
        (self.batch, frames, self.width), positions = encoder.shape, predictor.shape[1]
        self.dtype: DType = encoder.dtype
        self.n, size = n, self.dtype.itemsize
        #: The plan for so many lattices.
        self.paths = cache(partial(Paths, frames=frames, cells=positions, dtype=self.dtype))
        #: Whole cache lines, with room for the column of ones.
        self.hidden_pitch = (self.width * size // LINE_BYTES + 1) * LINE_BYTES // size
        rows = max(FEWEST_ROWS, TILE_BYTES // ((2 * self.hidden_pitch + n) * size))
        rows = FEWEST_ROWS if n * self.width < _TINY_LAYER else rows
        self.rows = max(1, min(rows, MOST_ROWS, self.batch * frames * positions))
        self.most_kept = KEPT_BYTES // (n * size)
        self.first_floor = FIRST_FLOOR * TOLERANCE[size]

        self._sides = _sides(encoder, predictor, activation)
        self._grads = _sides(dense(encoder.shape, self.dtype), dense(predictor.shape, self.dtype), activation)
        integers, floats = _open(INT64), _open(self.dtype)
        self._tile = Tile(integers, _OPEN, -(-self.rows // _ROWS_IN_A_TASK))
        self._classes = Classes(integers, floats, _OPEN, n, blank, rows_per_block(n))
        self._hidden_work, self._logits_work = 16 * self.rows * self.width, self.rows * (CELL_WORK + 16 * n)

        self.list_cells = selection.list_cells.job(
            1, self.rows * CELL_WORK, cells=INT64, room=..., first=..., end=..., lattice=OPEN_LATTICE,
            batch=self.batch, weighting=_WEIGHTING, band=Band(_OPEN, _OPEN),
        )  # fmt: skip
        self.activate = kernels.activate.job(
            self._tile.tasks, self._hidden_work,
            hidden=self.dtype, pitch=self.hidden_pitch, tile=self._tile, sides=self._sides,
        )  # fmt: skip
        self.gather_edges = kernels.gather_tile_edges.job(
            self._tile.tasks, self._logits_work,
            logits=self.dtype, tile=self._tile, lattice=OPEN_LATTICE, classes=self._classes,
            splits=OPEN_SPLITS,
        )  # fmt: skip

    # The loss alone compiles none of the rest.

    @cached_property
    def spread_gradient(self) -> Job:
        return kernels.spread_tile_gradient.job(
            self._tile.tasks, self._logits_work, grads=self.dtype, kept=self.dtype, first_kept=...,
            tile=self._tile, lattice=OPEN_LATTICE, classes=self._classes, weighting=_WEIGHTING,
        )  # fmt: skip

    @cached_property
    def add_input_gradients(self) -> Job:
        return kernels.add_input_gradients.job(
            -(-self.width // STRIPE), self._hidden_work, grads=self._grads, hidden_grads=self.dtype,
            hidden=self.dtype, errors=self.dtype, pitch=self.hidden_pitch, positions=...,
            tile=self._tile,
        )  # fmt: skip

    @cached_property
    def add_layer_gradients(self) -> Job:
        return kernels.add_layer_gradients.job(
            self.n, 3 * self.n * self.width * self.dtype.itemsize, weight_grad=self.dtype,
            bias_grad=self.dtype, share=self.dtype, pitch=self.hidden_pitch, width=self.width,
        )  # fmt: skip

    @cached_property
    def lower_floor(self) -> Job:
        floats = _open(self.dtype)
        return selection.lower_floor.job(
            1, self._logits_work, floor=FLOAT64, by_position=FLOAT64,
            tolerance=TOLERANCE[self.dtype.itemsize] / 2, lattice=OPEN_LATTICE, batch=self.batch,
            weighting=_WEIGHTING, sides=self._sides, grads=self._grads,
            layer=Layer(floats, floats, floats, self.n),
        )  # fmt: skip
