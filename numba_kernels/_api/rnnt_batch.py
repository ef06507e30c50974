"""Checking an RNN-T batch, and holding its lattice between the three stages."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._kernels.lattice import SAMPLE_FIELDS, best_path, lattice_size, sum_paths
from .._kernels.rnnt import gather_edges, spread_gradient
from .._runtime.launch import launch
from .arguments import as_flag, as_float_array, as_integer, as_integer_array, as_number, check_shape
from .dtypes import INT64, Array, converted, native, working_dtype
from .slabs import row_registers

# The time that a lattice cell takes, in the launcher's unit of work.
_CELL_WORK = 400


def check_shapes(logits: Any, labels: Any, input_lengths: Any, label_lengths: Any, blank: Any) -> int:
    """The checks that need no values, so lazy arrays can take them too. Returns the wrapped blank."""
    if logits.ndim != 4:
        raise ValueError(f"logits must have shape (B, T, U, D), got {logits.shape}")
    batch, classes = logits.shape[0], logits.shape[3]
    if labels.ndim != 2 or labels.shape[0] != batch:
        raise ValueError(f"labels must have shape ({batch}, longest label length), got {labels.shape}")
    check_shape(input_lengths, (batch,), "input_lengths", "one for each sample")
    check_shape(label_lengths, (batch,), "label_lengths", "one for each sample")
    if not -classes <= (blank := as_integer(blank, "blank")) < classes:
        raise ValueError(f"blank must be in [{-classes}, {classes}) for {classes} classes, got {blank}")
    return int(blank % classes)


def gradient_options(fastemit_lambda: Any, clamp: Any) -> tuple[float, float]:
    """(FastEmit's weight, the clamp or infinity)."""
    if not 0.0 <= (fastemit := as_number(fastemit_lambda, "fastemit_lambda")) < math.inf:
        raise ValueError(f"fastemit_lambda must be finite and not negative, got {fastemit}")
    if not (limit := math.inf if clamp is None else as_number(clamp, "clamp")) > 0.0:
        raise ValueError(f"clamp must be None or positive, got {limit}")
    return fastemit, limit


def _checked_lengths(lengths: Array, name: str, least: int, most: int, because: str) -> Array:
    if (wrong := (lengths < least) | (lengths > most)).any():
        sample = int(wrong.argmax())
        raise ValueError(
            f"{name} must be from {least} to {most} ({because}), got {lengths[sample]} for sample {sample}"
        )
    return lengths.astype(INT64)


def _checked_labels(labels: Array, lengths: Array, classes: int, blank: int) -> Array:
    """A contiguous int64 copy, with 0 for whatever the padding held."""
    used = np.arange(labels.shape[1]) < lengths[:, None]
    if (wrong := used & ((labels < 0) | (labels >= classes) | (labels == blank))).any():
        sample, place = np.argwhere(wrong)[0]
        raise ValueError(
            f"labels must be in [0, {classes}) and differ from blank ({blank}), "
            f"got {labels[sample, place]} at position {place} of sample {sample}"
        )
    return np.ascontiguousarray(np.where(used, labels, 0), INT64)


class Batch:
    """A checked batch. Call `gather`, then `log_likelihoods` or `align`, then perhaps `write_gradient`."""

    def __init__(
        self, logits: Any, labels: Any, input_lengths: Any, label_lengths: Any, blank: Any,
        from_logits: Any,
    ) -> None:  # fmt: skip
        logits, labels = as_float_array(logits, "logits"), as_integer_array(labels, "labels")
        frames = as_integer_array(input_lengths, "input_lengths")
        counts = as_integer_array(label_lengths, "label_lengths")
        self.blank = check_shapes(logits, labels, frames, counts, blank)
        self.from_logits = as_flag(from_logits, "from_logits")
        self.size, self.max_frames, self.max_cells, self.classes = logits.shape
        frames = _checked_lengths(frames, "input_lengths", 1, self.max_frames, "the T of logits")
        most = min(self.max_cells - 1, labels.shape[1])
        counts = _checked_lengths(counts, "label_lengths", 0, most, "U - 1, or the width of labels")
        self.labels = _checked_labels(labels, counts, self.classes, self.blank)
        self.logits = converted(logits, native(logits.dtype))
        self.loss_dtype = working_dtype(logits.dtype)

        # Python integers: a broadcast `logits` can describe more cells than int64 can count.
        lattices = [lattice_size(*pair) for pair in zip(frames.tolist(), counts.tolist(), strict=True)]
        self._edges = np.empty((2, sum(lattices)))
        cells = frames * (counts + 1)
        self._cells = int(cells.sum())
        self._statistics = np.empty((2, self._cells * self.from_logits), self.loss_dtype)
        self._samples = np.empty((self.size, SAMPLE_FIELDS), INT64)
        columns = (frames, counts, np.cumsum(lattices) - lattices, cells.cumsum() - cells)
        for field, column in enumerate(columns):
            self._samples[:, field] = column

    def _row_pass(self, grad: Array) -> tuple[tuple[int, int], tuple[Array, ...]]:
        """The constants and the arrays that both passes over the logits take."""
        contiguous = self.logits.strides[-1] == grad.strides[-1] == grad.itemsize
        layout = np.array(self.logits.strides + grad.strides, INT64)
        arrays = (self.logits, layout, self.labels, self._samples, *self._edges, *self._statistics)
        return (row_registers(self.classes, grad.dtype), int(contiguous)), arrays

    def gather(self) -> None:
        """Stage 1: fill the lattice's edges."""
        constants, arrays = self._row_pass(self.logits)
        work = self._cells * (_CELL_WORK + 16 * self.classes * self.from_logits)
        sizes = (self.max_frames, self.labels.shape[1], self.classes, self.blank, self.from_logits)
        launch(gather_edges, self.size * self.max_frames, work, *constants, *arrays, *sizes)

    def log_likelihoods(self, *, differentiate: bool) -> Array:
        """Stage 2: sum over each sample's paths, in float64."""
        result, work = np.empty(self.size), self._cells * _CELL_WORK
        launch(sum_paths, self.size, work, *self._edges, self._samples, result, differentiate)
        return result

    def align(self) -> tuple[Array, Array]:
        """Stage 2 for the best path alone: (the frame of each label, its log-probability)."""
        frames, scores = np.full(self.labels.shape, -1, INT64), np.empty(self.size)
        args = (*self._edges, self._samples, scores, frames, self.labels.shape[1])
        launch(best_path, self.size, self._cells * _CELL_WORK, *args)
        return frames, scores

    def write_gradient(
        self, grad: Array, scale: float, fastemit: float, limit: float, streaming: bool
    ) -> None:
        """Stage 3: the gradient, clipped to `limit` and then multiplied by `scale`."""
        constants, arrays = self._row_pass(grad)
        sizes = (self.max_frames, self.max_cells, self.labels.shape[1], self.classes, self.blank)
        options = (self.from_logits, scale, scale * (1.0 + fastemit), scale * limit, streaming)
        tasks, work = self.size * self.max_frames, self._cells * _CELL_WORK + 4 * grad.nbytes
        launch(spread_gradient, tasks, work, *constants, grad, *arrays, *sizes, *options)
