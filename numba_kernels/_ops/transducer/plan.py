"""Describing and planning the RNN-T loss: checked samples, then edges, then flows."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ..._compiler import target
from ..._core.arguments import as_flag, as_number, check_float, check_reduction
from ..._core.destination import Destination, deliver
from ..._core.dtypes import FLOAT64, INT64, Array, Described, Description, native, working_dtype
from ..._core.layout import Layout, leading_order
from ..._core.losses import gradient_scale, reduce_losses
from ..._core.operand import WINDOW, Operand, operand
from ..._core.plans import Plan, planner, with_copies
from ..._core.reduction.rows import rows_per_block
from ..._core.samples import describe_samples, plan_samples
from ..._core.scratch import narrowed
from ..._runtime.kernels import pointer_to
from ..._runtime.memory import allocate
from .kernels import Cells, Scaling, gather_edges, spread_gradient
from .paths import CELL_WORK, OPEN_LATTICE, OPEN_SPLITS, Fill, Paths

_ORDER = (0, 1, 2, 3)


def describe(
    logits: Described, labels: Described, input_lengths: Described, label_lengths: Described, blank: Any
) -> tuple[Description, Description, int]:
    """(the samples' losses, the gradient, the wrapped blank)"""
    check_float(logits, "logits")
    if len(logits.shape) != 4:
        raise ValueError(f"logits must have shape (B, T, U, D), got {logits.shape}")
    samples = labels, input_lengths, label_lengths
    blank = describe_samples("logits of shape (B, T, U, D)", logits.shape, logits.shape[3], *samples, blank)
    losses = Description(logits.shape[:1], working_dtype(logits.dtype))
    return losses, Description(logits.shape, native(logits.dtype)), blank


def gradient_options(fastemit_lambda: Any, clamp: Any) -> tuple[float, float]:
    """(FastEmit's weight, the clamp or infinity)."""
    if not 0.0 <= (fastemit := as_number(fastemit_lambda, "fastemit_lambda")) < math.inf:
        raise ValueError(f"fastemit_lambda must be finite and not negative, got {fastemit}")
    if not (limit := math.inf if clamp is None else as_number(clamp, "clamp")) > 0.0:
        raise ValueError(f"clamp must be None or positive, got {limit}")
    return fastemit, limit


def _fits_windows(layout: Layout) -> bool:
    return layout.shape[3] <= WINDOW or layout.strides[3] == layout.dtype.itemsize


class _Edges:
    """The plan for what every op starts with: from logits to a lattice of log-probabilities."""

    def __init__(
        self, x: Layout, labels: Layout, frames: Layout, counts: Layout, blank: Any, from_logits: Any
    ) -> None:
        self.losses, self.grad, blank = describe(x, labels, frames, counts, blank)
        (batch, most_frames, cells, n), dtype, working = x.shape, self.grad.dtype, self.losses.dtype
        self.from_logits = as_flag(from_logits, "from_logits")
        self.x = x.converted(dtype, None if _fits_windows(x) else _ORDER)
        self.paths = Paths(batch, most_frames, cells, dtype)
        most_labels = min(cells - 1, labels.shape[1])
        self._checked = plan_samples(
            labels, range(1, most_frames + 1), most_labels, "U - 1, or the width of labels", n, blank
        )
        # A short cell is one vector of the fewest registers that hold it.
        registers = 1 << (-(-n * working.itemsize // target.current().register_bytes) - 1).bit_length()
        self._pointer = pointer_to(dtype, registers if registers < target.current().vector_registers else 0)
        self.logits = self.operand(self.x)
        block = 1 if n >= 256 and self.logits.run == n else rows_per_block(n)
        given: tuple[Any, Any, Any, Any] = (INT64, working, working, ...)
        is_short = registers <= target.current().vector_registers
        self.cells = Cells(*given, most_frames, cells, n, blank, self.from_logits, block, is_short)
        work = batch * most_frames * cells * (CELL_WORK + 16 * n * self.from_logits)
        self._gather = gather_edges.job(
            batch * most_frames,
            work,
            logits=self.logits,
            lattice=OPEN_LATTICE,
            cells=self.cells,
            splits=OPEN_SPLITS,
        )

    def operand(self, layout: Layout) -> Operand:
        pointer: Any = self._pointer
        return operand(layout, _ORDER)._replace(data=pointer)

    def prepare(
        self, x: Array, labels: Array, frames: Array, counts: Array
    ) -> tuple[tuple[Array, ...], Fill, tuple[Any, ...]]:
        """(the arrays of the `Lattice`, what fills it, the open fields of the `Cells`)"""
        labels, frames, counts, _ = self._checked(labels, frames, counts)
        lattice, count = self.paths.lattice(frames, counts)
        statistics = allocate((2, count * self.from_logits), self.losses.dtype)
        cells = labels, statistics[0], statistics[1], labels.shape[1]
        return lattice, partial(self._gather, x, *lattice, *cells), cells


@planner(arrays=4)
def plan_loss(
    out: None,
    x: Layout,
    labels: Layout,
    frames: Layout,
    counts: Layout,
    blank: Any,
    from_logits: Any,
    reduction: Any,
) -> Plan:
    check_reduction(reduction)
    edges = _Edges(x, labels, frames, counts, blank, from_logits)

    def run(out: None, *arrays: Array) -> Any:
        losses = edges.paths.losses(*edges.prepare(*arrays)[:2], edges.from_logits, False)
        return reduce_losses(losses, reduction, losses.size, edges.losses.dtype)

    return with_copies(run, edges.x)


@planner(arrays=4)
def plan_alignment(
    out: None, x: Layout, labels: Layout, frames: Layout, counts: Layout, blank: Any, from_logits: Any
) -> Plan:
    edges = _Edges(x, labels, frames, counts, blank, from_logits)

    def run(out: None, *arrays: Array) -> tuple[Array, Array]:
        emitted_at, scores = edges.paths.align(*edges.prepare(*arrays)[:2], labels.shape[1])
        return emitted_at, narrowed(scores, edges.losses.dtype)

    return with_copies(run, edges.x)


@planner(arrays=4)
def plan_gradient(
    out: Layout | None, x: Layout, labels: Layout, frames: Layout, counts: Layout,
    blank: Any, from_logits: Any, reduction: Any, fastemit_lambda: Any, clamp: Any,
) -> Plan:  # fmt: skip
    """The plan `(out, logits, labels, frames, counts, float64 weights or None, scale)`."""
    check_reduction(reduction)
    fastemit, limit = gradient_options(fastemit_lambda, clamp)
    edges = _Edges(x, labels, frames, counts, blank, from_logits)
    x, (batch, most_frames, cells, _) = edges.x, x.shape
    is_usable = out is not None and out.shape == x.shape and _fits_windows(out)
    destination = Destination(out, edges.grad, leading_order(x.shape, x), in_place=(x,), is_usable=is_usable)
    fields: Any = (FLOAT64, ..., 1.0 + fastemit, limit)
    spread = spread_gradient.job(
        batch * most_frames, batch * most_frames * cells * CELL_WORK + 4 * x.nbytes,
        out=edges.operand(destination.layout), streaming=..., logits=edges.logits, lattice=OPEN_LATTICE,
        cells=edges.cells, scaling=Scaling(*fields),
    )  # fmt: skip

    def run(
        out: Any, x: Array, labels: Array, frames: Array, counts: Array, weights: Any, scale: float
    ) -> Any:
        grad, is_cold, _ = destination.take(out)
        lattice, fill, cells = edges.prepare(x, labels, frames, counts)
        losses = edges.paths.losses(lattice, fill, edges.from_logits, True)
        spread(grad, is_cold, x, *lattice, *cells, weights, scale * gradient_scale(reduction, batch))
        return reduce_losses(losses, reduction, batch, edges.losses.dtype), deliver(grad, out)

    return with_copies(run, x)
