"""One call's passes over its cells, a tile at a time: NumPy's matrix products, and our kernels between."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT64, INT64, Array, DType
from ..._core.samples import Samples
from ..._core.scratch import filled
from ..._runtime.memory import allocate
from ..._simd.pointer import LINE_BYTES
from .jobs import Jobs
from .kernels import CELL_WORDS
from .products import multiply

_EVERY_CELL = (None, 1.0, 0.0, 0.0)


def _buffers(dtype: DType, *shapes: tuple[int, int]) -> list[Array]:
    """Arrays that start on cache lines, in one allocation so that it can be recycled."""
    line = LINE_BYTES // dtype.itemsize
    starts = [0, *accumulate(-(-rows * pitch // line) * line for rows, pitch in shapes)]
    memory = allocate((starts[-1] + line,), dtype)
    memory = memory[-memory.ctypes.data % LINE_BYTES // dtype.itemsize :]
    return [
        memory[at : at + math.prod(shape)].reshape(shape) for at, shape in zip(starts, shapes, strict=False)
    ]


class Passes:
    """For checked samples, and arrays as `jobs` expects them. Call one public method, once.

    `edges` is a flat float64 array to hold the lattice, for a caller who keeps it between two calls.
    """

    def __init__(self, jobs: Jobs, layer: Sequence[Any], samples: Samples, edges: Array | None) -> None:
        self._jobs, self._sides, self._weight, self._bias = jobs, layer[:2], layer[2], layer[3]
        self._labels, frames, counts, _ = samples
        self._pitch = self._labels.shape[1]
        self._lattice, self._count = jobs.paths(jobs.batch).lattice(frames, counts)
        if edges is not None:
            if edges.size < self._lattice[3].size:
                raise ValueError("the saved lattice must be that of the same arguments, got a smaller one")
            self._lattice = (*self._lattice[:3], edges)
        #: Each sample's first cell, and then the end.
        self._firsts = self._lattice[2][:, 1]
        self._cells = allocate((jobs.rows, CELL_WORDS), INT64)

    @np.errstate(all="ignore")
    def losses(self, leave_flows: bool) -> Array:
        """Each sample's loss, in float64."""
        self._allocate(0, False)
        return self._sum_paths(0, self._jobs.batch, leave_flows)

    @np.errstate(all="ignore")
    def losses_and_gradients(self, grads: Sequence[Any], scales: Array, label_factor: float) -> Array:
        """`losses`, and add the gradients of ``sum(scales * losses)`` to the four dense `grads`.

        A few samples at a time go forward and straight back, while their logits are still there.
        """
        groups, losses = list(self._groups()), allocate((self._jobs.batch,), FLOAT64)
        longest = max((end - first for _, _, first, end in groups), default=0)
        self._allocate(min(longest, self._jobs.most_kept), True)
        choice = scales, label_factor, self._jobs.first_floor, math.inf
        for low, high, first, end in groups:
            losses[low:high] = self._sum_paths(low, high, True)
            split = min(end, first + len(self._kept))
            self._backward(grads, first, split, choice, self._kept)
            self._backward(grads, split, end, choice, None)
        self._top_up(grads, scales, label_factor)
        return losses

    @np.errstate(all="ignore")
    def gradients(self, grads: Sequence[Any], scales: Array, label_factor: float) -> None:
        """Those gradients alone, for `edges` in which `losses` left the flows."""
        self._allocate(0, True)
        self._backward(grads, 0, self._count, (scales, label_factor, self._jobs.first_floor, math.inf), None)
        self._top_up(grads, scales, label_factor)

    def _allocate(self, kept: int, differentiate: bool) -> None:
        jobs = self._jobs
        rows, pitch = min(jobs.rows, self._count), jobs.hidden_pitch
        shapes = (rows, pitch), (rows, jobs.n), (kept, jobs.n)
        backward = [(count * differentiate, pitch) for count in (rows, jobs.n, self._pitch + 2)]
        buffers = _buffers(jobs.dtype, *shapes, *backward)
        self._hidden, self._logits, self._kept, self._hidden_grads, self._share, self._errors = buffers

    def _groups(self) -> Iterator[tuple[int, int, int, int]]:
        """The samples and the cells, from and to, of runs whose logits can be kept, or of one long sample."""
        low, firsts = 0, filled(self._firsts.shape, INT64, self._firsts)
        while low < self._jobs.batch:
            high = max(low + 1, int(firsts.searchsorted(firsts[low] + self._jobs.most_kept, "right")) - 1)
            yield low, high, int(firsts[low]), int(firsts[high])
            low = high

    def _sum_paths(self, low: int, high: int, differentiate: bool) -> Array:
        """The losses of these samples, whose first logits are left in `_kept`."""
        first, end = int(self._firsts[low]), int(self._firsts[high])
        split = min(end, first + len(self._kept))

        def fill(own_units: Array | None, wholes: Array | None) -> None:
            units = None
            if own_units is not None:
                units = allocate((high,), FLOAT64)
                units[low:] = own_units
            self._forward(first, split, self._kept, units, wholes)
            self._forward(split, end, None, units, wholes)

        *by_sample, edges = self._lattice
        lattice = (*(array[low:] for array in by_sample), edges)
        return self._jobs.paths(high - low).losses(lattice, fill, True, differentiate)

    def _tiles(self, first: int, end: int, choice: tuple[Any, ...]) -> Iterator[tuple[int, Array]]:
        """For each tile of the chosen cells, once it is listed and activated: (its first cell, `hidden`)."""
        jobs, cells = self._jobs, self._cells
        while first < end and (
            size := jobs.list_cells(cells, jobs.rows, first, end, *self._lattice, *choice)
        ):
            jobs.activate(hidden := self._hidden[:size], cells, size, *self._sides)
            yield int(cells[0, 3]), hidden
            first = int(cells[size - 1, 3]) + 1 if size == jobs.rows else end

    def _forward(self, first: int, end: int, kept: Array | None, *splits: Array | None) -> None:
        """Write the edges of these cells, and leave their logits in any `kept`."""
        for cell, hidden in self._tiles(first, end, _EVERY_CELL):
            logits = (self._logits if kept is None else kept[cell - first :])[: len(hidden)]
            multiply(hidden[:, : self._jobs.width], self._weight.T, logits)
            self._jobs.gather_edges(
                logits,
                self._cells,
                len(hidden),
                *self._lattice,
                self._labels,
                self._bias,
                self._pitch,
                *splits,
            )

    def _backward(
        self, grads: Sequence[Any], first: int, end: int, choice: tuple[Any, ...], kept: Array | None
    ) -> None:
        """Add the gradients through the chosen ones of these cells, whose logits are in any `kept`."""
        jobs, width, bias = self._jobs, self._jobs.width, self._bias if kept is None else None
        columns = width + (self._bias is not None)
        for _, hidden in self._tiles(first, end, choice):
            tile = self._cells, len(hidden)
            slopes, hidden_grads = self._logits[: len(hidden)], self._hidden_grads[: len(hidden)]
            if kept is None:
                multiply(hidden[:, :width], self._weight.T, slopes)
            classes = self._labels, bias, self._pitch
            jobs.spread_gradient(slopes, kept, first, *tile, *self._lattice, *classes, *choice[:2])
            multiply(slopes.T, hidden[:, :columns], self._share[:, :columns])
            multiply(slopes, self._weight, hidden_grads[:, :width])
            jobs.add_input_gradients(*grads[:2], hidden_grads, hidden, self._errors, self._pitch + 1, *tile)
            jobs.add_layer_gradients(*grads[2:], self._share)

    def _top_up(self, grads: Sequence[Any], scales: Array, label_factor: float) -> None:
        """Add ever less likely cells, until the rest are proved not to matter."""
        floor, by_position = np.full(1, self._jobs.first_floor), allocate((self._pitch + 1,), FLOAT64)
        arrays = *self._sides, *grads[:2], self._weight, *grads[2:]
        ceiling = self._jobs.first_floor
        while self._jobs.lower_floor(floor, by_position, *self._lattice, scales, label_factor, *arrays):
            self._backward(grads, 0, self._count, (scales, label_factor, float(floor[0]), ceiling), None)
            ceiling = float(floor[0])
