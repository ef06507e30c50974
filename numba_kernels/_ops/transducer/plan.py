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
from .kernels import Cells, Scaling, gather_edges, spread_gradient
from .masks import Splits
from .paths import CELL_WORK, Paths, new_lattice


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


def gradient_options(fastemit_lambda: Any, clamp: Any) -> tuple[float, float]:
    """(FastEmit's weight, the clamp or infinity)."""
    if not 0.0 <= (fastemit := as_number(fastemit_lambda, "fastemit_lambda")) < math.inf:
        raise ValueError(f"fastemit_lambda must be finite and not negative, got {fastemit}")
    if not (limit := math.inf if clamp is None else as_number(clamp, "clamp")) > 0.0:
        raise ValueError(f"clamp must be None or positive, got {limit}")
    return fastemit, limit


class Edges:
    """What every op starts with: from checked logits to a lattice of log-probabilities."""

    def __init__(
        self, logits: Any, samples: tuple[Any, ...], blank: Any, from_logits: Any, out: Any = None
    ) -> None:
        x, given = as_array(logits, "logits"), as_samples(*samples)
        (_, self.dtype), grad, blank = describe(x, *given, blank)
        check_out(out, grad)
        (self.batch, most_frames, cells, n), self.pitch = x.shape, given[0].shape[1]
        self.from_logits = from_logits if type(from_logits) is bool else as_flag(from_logits, "from_logits")
        allowed = table(Allowed, 1, most_frames, min(cells - 1, self.pitch), n, blank, blank)
        labels, frames, counts, longest = checked_samples(*given, allowed, "U - 1, or the width of labels")
        self.lattice, self._count = new_lattice(frames, counts, longest, labels.shape[1])
        self.x, self.out = readable(x), out
        self.logits, statistics = (
            as_operand(self.x),
            allocate((2, self._count * self.from_logits), self.dtype),
        )
        # A short cell is one vector of the fewest registers that hold it.
        vectors = target.current()
        registers = 1 << (-(-n * self.dtype.itemsize // vectors.register_bytes) - 1).bit_length()
        is_short = int(registers <= vectors.vector_registers)
        self._elements = self.x.dtype, self.x.dtype, registers if registers < vectors.vector_registers else 0
        block = 1 if n >= 256 and self.logits.run == n else rows_per_block(n)
        sizes = labels.shape[1], most_frames, cells, n, blank
        self.cells = table(
            Cells, labels, statistics[0], statistics[1], *sizes, self.from_logits, block, is_short
        )

    def _fill(self, splits: Splits) -> None:
        job(gather_edges, *self._elements, is_short=self.cells.is_short)(
            tasks=self.batch * self.cells.frames,
            work=self._count * (CELL_WORK + 16 * self.cells.classes * self.from_logits),
            logits=self.logits,
            lattice=self.lattice,
            cells=self.cells,
            splits=splits,
        )

    def paths(self) -> Paths:
        return Paths(self.lattice, self.batch, self._count, self._fill, self.x.dtype)

    def losses_and_gradient(self, scaling: Scaling) -> tuple[Array, Array]:
        """The losses are float64."""
        grad, streaming = gradient_for(self.x, self.out, self.out is not None and fits_windows(self.out))
        losses = self.paths().losses(self.from_logits, True)
        job(spread_gradient, *self._elements, is_short=self.cells.is_short)(
            tasks=self.batch * self.cells.frames,
            work=self._count * CELL_WORK + 4 * grad.nbytes,
            out=as_operand(grad),
            streaming=streaming,
            logits=self.logits,
            lattice=self.lattice,
            cells=self.cells,
            scaling=scaling,
        )
        return losses, deliver(grad, self.out)
