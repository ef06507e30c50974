"""Describing and planning the CTC loss: checked samples, then the table, then flows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.arguments import as_flag, check_float, check_reduction
from ..._core.destination import Destination, deliver
from ..._core.dtypes import FLOAT64, INT64, Array, Described, Description, native, working_dtype
from ..._core.layout import Layout, dense, leading_order
from ..._core.losses import gradient_scale, reduce_losses
from ..._core.operand import WINDOW, operand
from ..._core.plans import Plan, planner, with_copies
from ..._core.samples import describe_samples, plan_samples
from ..._runtime.kernels import Job
from ..._runtime.memory import allocate
from ..._runtime.threads import threads_for
from .kernels import Logits, gather_rows, spread_flows
from .lattice import STATE_ARRAYS, Workspaces, sum_alignments
from .targets import PAD, STATISTICS, Table, Targets, assign_columns, padded

_ORDER = (0, 1, 2)
_INT32 = np.dtype("i4")
# The time that a frame and a cell take, in the unit of a job's work.
_FRAME_WORK, _CELL_WORK = 4000, 200
_BYTES_AHEAD = 2048
# By the loss's size in bytes: below this for each frame, the rounding of mantissas could show in it.
_CONFIDENT = {4: 2.0**-28, 8: 2.0**-8}


def describe(
    logits: Described, labels: Described, input_lengths: Described, label_lengths: Described, blank: Any
) -> tuple[Description, Description, int]:
    """(the samples' losses, the gradient, the wrapped blank)"""
    check_float(logits, "logits")
    if len(logits.shape) != 3:
        raise ValueError(f"logits must have shape (B, T, D), got {logits.shape}")
    blank = describe_samples(logits.shape[0], logits.shape[2], labels, input_lengths, label_lengths, blank)
    losses = Description(logits.shape[:1], working_dtype(logits.dtype))
    return losses, Description(logits.shape, native(logits.dtype)), blank


def scratch(*shape: int) -> Array:
    """Uninitialised float64 that starts on a cache line, so that no whole vector straddles two."""
    size = math.prod(shape)
    if size < 1 << 12:  # finding the address would cost more than it saves
        return np.empty(shape)
    memory = allocate((size + PAD,), FLOAT64)
    skipped = -memory.ctypes.data // 8 % PAD
    return memory[skipped : skipped + size].reshape(shape)


class Inputs:
    """The plan for what every op starts with: from labels to `Targets`, and from logits to a `Table`."""

    def __init__(
        self, x: Layout, labels: Layout, frames: Layout, counts: Layout, blank: Any, from_logits: Any
    ) -> None:
        self.losses, self.grad, blank = describe(x, labels, frames, counts, blank)
        self.from_logits = as_flag(from_logits, "from_logits")
        (self.batch, self.frames, n), pitch = x.shape, labels.shape[1]
        is_readable = n <= WINDOW or x.strides[2] == x.dtype.itemsize
        self.x = x = x.converted(self.grad.dtype, None if is_readable else _ORDER)
        #: The most cells of a sample that has a path, and the most columns.
        self.cells, self.columns = padded(min(pitch, self.frames) + 1), padded(min(pitch + 1, n))
        # A broadcast array can describe more than a kernel can count.
        dense((self.batch, self.frames + 1, n + 2 * self.cells), FLOAT64)
        ahead = x.strides[1] // x.dtype.itemsize * -(-_BYTES_AHEAD // (n * x.dtype.itemsize))
        self.logits = Logits(operand(x, _ORDER), self.batch, self.frames, ahead)
        fields: Any = INT64, INT64, INT64, INT64, _INT32, _INT32, INT64, self.columns, n, padded(pitch + 1)
        self.targets = Targets(*fields)
        self._checked = plan_samples(labels, self.frames, pitch, "the width of labels", n, blank)
        self._assign = assign_columns.job(
            self.batch,
            4 * self.batch * (n + pitch),
            labels=INT64,
            targets=self.targets,
            pitch=pitch,
            blank=blank,
        )

    def targets_of(self, labels: Array, frames: Array, counts: Array) -> tuple[Array, ...]:
        """The arrays of the `Targets`."""
        labels, frames, counts = self._checked(labels, frames, counts)
        batch, cells = self.batch, (self.batch, self.targets.most_cells)
        arrays = (
            frames, counts, np.empty(batch, INT64), np.empty((batch, self.columns), INT64),
            np.empty((batch, self.targets.class_count), _INT32),
            np.empty(cells, _INT32), np.empty(cells, INT64),
        )  # fmt: skip
        self._assign(labels, *arrays)
        return arrays

    def table(self, span: int) -> Table:
        fields: Any = FLOAT64, FLOAT64, span, self.columns
        return Table(*fields)

    def new_table(self, members: int, span: int) -> tuple[Array, Array]:
        """The arrays of a `Table`."""
        return scratch(members, span, self.columns), allocate((members, span, STATISTICS), FLOAT64)

    def gather(self, members: int, span: int) -> Job:
        """The job `(logits, *targets, *table, first sample, first frame, normalise)`."""
        work = members * span * (_FRAME_WORK + 16 * self.targets.class_count)
        return gather_rows.job(
            members * span, work, logits=self.logits, targets=self.targets, table=self.table(span),
            first_sample=..., first_frame=..., normalise=...,
        )  # fmt: skip


def _plan_sums(inputs: Inputs, differentiate: bool) -> Callable[..., tuple[Array, ...]]:
    """The function from the op's arrays to those of the `Targets` and the `Table`, and float64 losses."""
    batch, frames, pitch = inputs.batch, inputs.frames, PAD + inputs.cells
    size = STATE_ARRAYS * pitch + 2 * inputs.columns + 2 * (frames + 1) * inputs.cells * differentiate
    work, gather = batch * frames * (_FRAME_WORK + inputs.cells * _CELL_WORK), inputs.gather(batch, frames)
    fields: Any = FLOAT64, INT64, ..., size, pitch
    add_up = sum_alignments.job(
        batch, work, targets=inputs.targets, table=inputs.table(frames), workspaces=Workspaces(*fields),
        losses=FLOAT64, least=0.0 if inputs.from_logits else -math.inf,
        confident=_CONFIDENT[inputs.losses.dtype.itemsize], differentiate=differentiate,
    )  # fmt: skip

    def run(x: Array, *samples: Array) -> tuple[Array, ...]:
        arrays = *inputs.targets_of(*samples), *inputs.new_table(batch, frames)
        spaces, losses = min(batch, threads_for(work)), np.empty(batch)
        gather(x, *arrays, 0, 0, inputs.from_logits)
        add_up(*arrays, scratch(spaces, size), np.zeros(spaces, INT64), spaces, losses)
        return *arrays, losses

    return run


@planner(arrays=4)
def plan_loss(
    out: None, x: Layout, labels: Layout, frames: Layout, counts: Layout,
    blank: Any, from_logits: Any, reduction: Any,
) -> Plan:  # fmt: skip
    check_reduction(reduction)
    inputs = Inputs(x, labels, frames, counts, blank, from_logits)
    sums = _plan_sums(inputs, False)

    def run(out: None, *arrays: Array) -> Any:
        return reduce_losses(sums(*arrays)[-1], reduction, inputs.batch, inputs.losses.dtype)

    return with_copies(run, inputs.x)


@planner(arrays=4)
def plan_gradient(
    out: Layout | None, x: Layout, labels: Layout, frames: Layout, counts: Layout,
    blank: Any, from_logits: Any, reduction: Any,
) -> Plan:  # fmt: skip
    """The plan `(out, logits, labels, frames, counts, float64 weights or None, scale)`."""
    check_reduction(reduction)
    inputs = Inputs(x, labels, frames, counts, blank, from_logits)
    x, batch, sums = inputs.x, inputs.batch, _plan_sums(inputs, True)
    destination = Destination(out, inputs.grad, leading_order(x.shape, x), in_place=(x,))
    spread = spread_flows.job(
        batch * inputs.frames, batch * inputs.frames * _FRAME_WORK + 4 * x.nbytes,
        out=operand(destination.layout, _ORDER), streaming=..., logits=inputs.logits, targets=inputs.targets,
        table=inputs.table(inputs.frames), losses=FLOAT64, weights=FLOAT64, scale=...,
        from_logits=inputs.from_logits,
    )  # fmt: skip

    def run(
        out: Any, x: Array, labels: Array, frames: Array, counts: Array, weights: Any, scale: float
    ) -> Any:
        arrays = sums(x, labels, frames, counts)
        grad, is_cold, _ = destination.take(out)
        spread(grad, is_cold, x, *arrays, weights, scale * gradient_scale(reduction, batch))
        return reduce_losses(arrays[-1], reduction, batch, inputs.losses.dtype), deliver(grad, out)

    return with_copies(run, x)
