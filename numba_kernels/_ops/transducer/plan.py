"""Describing and planning the RNN-T loss: checked samples, then edges, then flows."""

from __future__ import annotations

import math
from typing import Any

from ..._compiler import target
from ..._core.arguments import as_array, as_flag, as_number, check_float
from ..._core.destination import check_out, deliver
from ..._core.dtypes import Array, Described, Description, native, working_dtype
from ..._core.jobs import job
from ..._core.lengths import Allowed
from ..._core.samples import as_samples, checked_samples, describe_samples
from ..._core.sequences import as_operand, fits_windows, gradient_for, readable, rows_per_block
from ..._core.tables import table
from ..._runtime.memory import allocate
from .kernels import LogitCells, Scaling, gather_edges, spread_gradient
from .masks import Splits
from .paths import LATTICE_CELL_WORK, LatticeSolver, new_lattice

# A cell of this many classes is worth a window of its own, if that saves copying it.
_LONG_CELL = 256
WHY_MOST_LABELS = "U - 1, or the width of labels"


def describe(
    logits: Described, labels: Described, input_lengths: Described, label_lengths: Described, blank: Any
) -> tuple[Description, Description, int]:
    """(the samples' losses, the gradient, the wrapped blank)"""
    check_float(logits.dtype, "logits")
    if len(logits.shape) != 4:
        raise ValueError(f"logits must have shape (B, T, U, D), got {logits.shape}")
    samples = labels, input_lengths, label_lengths
    blank = describe_samples("logits of shape (B, T, U, D)", logits.shape, logits.shape[3], *samples, blank)
    losses = table(Description, logits.shape[:1], working_dtype(logits.dtype))
    return losses, table(Description, logits.shape, native(logits.dtype)), blank


def as_fastemit(fastemit_lambda: Any) -> float:
    fastemit = as_number(fastemit_lambda, "fastemit_lambda")
    if not 0.0 <= fastemit < math.inf:
        raise ValueError(f"fastemit_lambda must be finite and not negative, got {fastemit}")
    return fastemit


def as_limit(clamp: Any) -> float:
    """Infinity if there is no clamp."""
    limit = math.inf if clamp is None else as_number(clamp, "clamp")
    if not limit > 0.0:
        raise ValueError(f"clamp must be None or positive, got {limit}")
    return limit


def allowed_values(frames: int, positions: int, classes: int, labels: Array, blank: int) -> Allowed:
    """For logits of this (T, U, D). There is no wildcard."""
    least_frames = 1
    most_labels = min(positions - 1, labels.shape[1])
    return table(Allowed, least_frames, frames, most_labels, classes, blank, blank)


def _vector_for(cell_bytes: int) -> tuple[int, bool]:
    """(the registers of a vector, or 0 for the usual number; whether it holds a whole cell)

    A short cell is one vector of the fewest registers that hold it.
    """
    processor = target.current()
    filled_registers = -(-cell_bytes // processor.register_bytes)
    registers = 1 << (filled_registers - 1).bit_length()
    is_short = registers <= processor.vector_registers
    return (registers if registers < processor.vector_registers else 0), is_short


class Edges:
    """What every op starts with: from checked logits to a lattice of log-probabilities."""

    def __init__(
        self, logits: Any, samples: tuple[Any, ...], blank: Any, from_logits: Any, out: Any = None
    ) -> None:
        x = as_array(logits, "logits")
        labels, input_lengths, label_lengths = as_samples(*samples)
        losses, grad, blank = describe(x, labels, input_lengths, label_lengths, blank)
        check_out(out, grad)
        self.out = out
        #: That of the losses.
        self.dtype = losses.dtype
        self.batch, frames, positions, classes = x.shape
        self.label_width = labels.shape[1]
        self.from_logits = from_logits if type(from_logits) is bool else as_flag(from_logits, "from_logits")

        allowed = allowed_values(frames, positions, classes, labels, blank)
        checked = checked_samples(labels, input_lengths, label_lengths, allowed, WHY_MOST_LABELS)
        self.lattice, self._count = new_lattice(checked)
        self.x = readable(x)
        self.logits = as_operand(self.x)

        registers, is_short = _vector_for(classes * self.dtype.itemsize)
        self._elements = (self.x.dtype, self.x.dtype, registers)
        statistics = allocate((2, self._count if self.from_logits else 0), self.dtype)
        is_read_in_place = classes >= _LONG_CELL and self.logits.run == classes
        block = 1 if is_read_in_place else rows_per_block(classes)
        arrays = checked.labels, statistics[0], statistics[1]
        sizes = checked.labels.shape[1], frames, positions, classes
        self.cells = table(LogitCells, *arrays, *sizes, blank, self.from_logits, block, int(is_short))

    def _fill(self, splits: Splits) -> None:
        job(gather_edges, *self._elements, is_short=self.cells.is_short)(
            tasks=self.batch * self.cells.frames,
            work=self._count * (LATTICE_CELL_WORK + 16 * self.cells.classes * self.from_logits),
            logits=self.logits,
            lattice=self.lattice,
            cells=self.cells,
            splits=splits,
        )

    def solver(self) -> LatticeSolver:
        return LatticeSolver(self.lattice, self.batch, self._count, self._fill, self.x.dtype)

    def losses_and_gradient(
        self, weights: Array | None, scale: float, fastemit: float, limit: float
    ) -> tuple[Array, Array]:
        """The losses are float64, and so are any weights. See `Scaling`."""
        out_is_usable = self.out is not None and fits_windows(self.out)
        grad, streaming = gradient_for(self.x, self.out, out_is_usable)
        losses = self.solver().losses(is_normalised=self.from_logits, differentiate=True)
        job(spread_gradient, *self._elements, is_short=self.cells.is_short)(
            tasks=self.batch * self.cells.frames,
            work=self._count * LATTICE_CELL_WORK + 4 * grad.nbytes,
            out=as_operand(grad),
            streaming=streaming,
            logits=self.logits,
            lattice=self.lattice,
            cells=self.cells,
            scaling=table(Scaling, weights, scale, 1.0 + fastemit, limit),
        )
        return losses, deliver(grad, self.out)
