"""Describing and planning the CTC loss: checked samples, then the table, then flows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.arguments import as_flag, check_float, check_reduction
from ..._core.destination import Destination, deliver
from ..._core.dtypes import FLOAT64, INT64, Array, Described, Description, native, working_dtype
from ..._core.layout import Layout, dense, leading_order
from ..._core.losses import gradient_scale, reduce_losses
from ..._core.masks import units_for
from ..._core.operand import WINDOW, operand
from ..._core.plans import Plan, planner, with_copies
from ..._core.samples import TOO_LARGE, Samples, describe_samples, plan_samples
from ..._core.scratch import scratch
from ..._runtime.kernels import Job
from ..._runtime.memory import allocate
from ..._runtime.threads import threads_for
from .kernels import Logits, gather_rows, spread_flows
from .lattice import STATE_ARRAYS, Workspaces, count_shares, sum_alignments
from .targets import PAD, STATISTICS, Table, Targets, assign_columns, padded, target_words

_ORDER = (0, 1, 2)
# The time that a frame and a cell take, in the unit of a job's work.
_FRAME_WORK, _CELL_WORK = 4000, 200
_BYTES_AHEAD = 2048
# By the loss's size in bytes: below this for each frame, the rounding of mantissas could show in it.
_CONFIDENT = {4: 2.0**-28, 8: 2.0**-8}
_FIELDS: Any = FLOAT64, FLOAT64, FLOAT64, FLOAT64, ..., ...
#: For a plan: a table whose fields the job takes, as `Batch.new_table` returns them.
OPEN_TABLE = Table(*_FIELDS)


def describe(
    logits: Described, labels: Described, input_lengths: Described, label_lengths: Described, blank: Any
) -> tuple[Description, Description, int]:
    """(the samples' losses, the gradient, the wrapped blank)"""
    check_float(logits, "logits")
    if len(logits.shape) != 3:
        raise ValueError(f"logits must have shape (B, T, D), got {logits.shape}")
    samples = labels, input_lengths, label_lengths
    blank = describe_samples("logits of shape (B, T, D)", logits.shape, logits.shape[2], *samples, blank)
    losses = Description(logits.shape[:1], working_dtype(logits.dtype))
    return losses, Description(logits.shape, native(logits.dtype)), blank


class Batch(NamedTuple):
    """One call's samples. Every size follows their lengths, and not their padding."""

    samples: Samples
    #: The open fields of the `Targets`.
    targets: tuple[Any, ...]
    #: The room for a row of the table, and for the cells of a sample that has a path without skips.
    columns: int
    passable_cells: int

    def new_table(self, members: int, span: int, units: Array | None = None) -> tuple[Any, ...]:
        """The fields of a `Table`."""
        values, statistics = (
            scratch(members, span, self.columns),
            allocate((members, span, STATISTICS), FLOAT64),
        )
        parts = None if units is None else scratch(members, span, 2, self.columns)
        return values, statistics, units, parts, span, self.columns


class Inputs:
    """The plan for what every op starts with: from labels to `Targets`, and from logits to a `Table`."""

    def __init__(
        self,
        x: Layout,
        labels: Layout,
        frames: Layout,
        counts: Layout,
        blank: Any,
        from_logits: Any,
        wildcard: int | None = None,
        wildcard_penalty: float = 0.0,
    ) -> None:
        self.losses, self.grad, blank = describe(x, labels, frames, counts, blank)
        self.from_logits = as_flag(from_logits, "from_logits")
        (self.batch, self.frames, n), pitch = x.shape, labels.shape[1]
        if wildcard is not None and (-1 <= wildcard < n or abs(wildcard) >= TOO_LARGE):
            raise ValueError(
                f"wildcard must be neither a class nor -1, which marks padding, and within 2**62 of 0: "
                f"{n} will do for {n} classes, got {wildcard}"
            )
        #: The blank if there is none.
        self.wildcard, self._wildcard_penalty = blank if wildcard is None else wildcard, wildcard_penalty
        self._most_columns = n + (wildcard is not None)
        is_readable = n <= WINDOW or x.strides[2] == x.dtype.itemsize
        self.x = x = x.converted(self.grad.dtype, None if is_readable else _ORDER)
        # A broadcast array can describe more than a kernel can count.
        dense((self.batch, self.frames + 1, n + 2 * padded(min(pitch, self.frames) + 1)), FLOAT64)
        ahead = x.strides[1] // x.dtype.itemsize * -(-_BYTES_AHEAD // (n * x.dtype.itemsize))
        self.logits = Logits(operand(x, _ORDER), self.batch, self.frames, ahead)
        fields: Any = INT64, INT64, INT64, ..., ..., ..., n
        self.targets = Targets(*fields)
        self._checked = plan_samples(
            labels, range(self.frames + 1), pitch, "the width of labels", n, blank, wildcard
        )
        work = 4 * self.batch * (n + pitch)
        self._assign = assign_columns.job(
            self.batch, work, labels=INT64, pitch=..., targets=self.targets, blank=blank
        )

    def batch_of(self, labels: Array, frames: Array, counts: Array) -> Batch:
        samples = self._checked(labels, frames, counts)
        size, longest = samples.labels.shape
        columns, cells = padded(min(longest + 1, self._most_columns)), padded(longest + 1)
        words = target_words(columns, cells, self.targets.class_count)
        targets = samples.frames, samples.counts, allocate((size, words), INT64), words, columns, cells
        self._assign(samples.labels, longest, *targets)
        return Batch(samples, targets, columns, padded(min(longest, samples.most_frames) + 1))

    def gather(self, members: int, span: int) -> Job:
        """The job `(logits, *targets, *table, first sample, first frame, normalise)`, for up to this span."""
        work = members * span * (_FRAME_WORK + 16 * self.targets.class_count)
        return gather_rows.job(
            members * span, work, logits=self.logits, targets=self.targets, table=OPEN_TABLE,
            first_sample=..., first_frame=..., normalise=..., tasks_each=span,
            wildcard_penalty=self._wildcard_penalty,
        )  # fmt: skip


def _plan_sums(inputs: Inputs, width: int, differentiate: bool) -> Callable[..., tuple[Any, Array, Array]]:
    """The function from the op's arrays to (the fields of `Targets` and `Table`, losses, totals)."""
    size, frames = inputs.batch, inputs.frames
    work = size * frames * (_FRAME_WORK + padded(min(width, frames) + 1) * _CELL_WORK)
    gather, most_shares = (
        inputs.gather(size, frames),
        count_shares.job(1, 0, frames=INT64, counts=INT64, batch=size),
    )
    fields: Any = FLOAT64, INT64, ..., ..., ...
    add_up = sum_alignments.job(
        size, work, targets=inputs.targets, table=OPEN_TABLE, workspaces=Workspaces(*fields), losses=FLOAT64,
        totals=FLOAT64, least=0.0 if inputs.from_logits else -math.inf,
        confident=_CONFIDENT[inputs.losses.dtype.itemsize], differentiate=differentiate,
    )  # fmt: skip

    def run(x: Array, *samples: Array) -> tuple[Any, Array, Array]:
        batch, spaces = inputs.batch_of(*samples), min(size, threads_for(work))
        pitch, shares = PAD + batch.passable_cells, most_shares(*batch.targets[:2]) if differentiate else 0
        room = STATE_ARRAYS * pitch + 2 * batch.columns + shares
        workspaces = scratch(spaces, room), np.zeros(spaces, INT64), spaces, room, pitch
        losses, totals = allocate((size,), FLOAT64), allocate((size,), FLOAT64)

        def solve(units: Array | None) -> tuple[Any, int]:
            arrays = *batch.targets, *batch.new_table(size, batch.samples.most_frames, units)
            gather(x, *arrays, 0, 0, inputs.from_logits)
            return arrays, add_up(*arrays, *workspaces, losses, totals)

        arrays, drowning = solve(None)
        if drowning and differentiate and (units := units_for(totals, x.dtype)) is not None:
            del arrays  # the first table
            arrays, _ = solve(units)
        return arrays, losses, totals

    return run


@planner(arrays=4)
def plan_loss(
    out: None, x: Layout, labels: Layout, frames: Layout, counts: Layout,
    blank: Any, from_logits: Any, reduction: Any,
) -> Plan:  # fmt: skip
    check_reduction(reduction)
    inputs = Inputs(x, labels, frames, counts, blank, from_logits)
    sums = _plan_sums(inputs, labels.shape[1], False)

    def run(out: None, *arrays: Array) -> Any:
        return reduce_losses(sums(*arrays)[1], reduction, inputs.batch, inputs.losses.dtype)

    return with_copies(run, inputs.x)


@planner(arrays=4)
def plan_gradient(
    out: Layout | None, x: Layout, labels: Layout, frames: Layout, counts: Layout,
    blank: Any, from_logits: Any, reduction: Any,
) -> Plan:  # fmt: skip
    """The plan `(out, logits, labels, frames, counts, float64 weights or None, scale)`."""
    check_reduction(reduction)
    inputs = Inputs(x, labels, frames, counts, blank, from_logits)
    x, batch, sums = inputs.x, inputs.batch, _plan_sums(inputs, labels.shape[1], True)
    destination = Destination(out, inputs.grad, leading_order(x.shape, x), in_place=(x,))
    spread = spread_flows.job(
        batch * inputs.frames, batch * inputs.frames * _FRAME_WORK + 4 * x.nbytes,
        out=operand(destination.layout, _ORDER), streaming=..., logits=inputs.logits, targets=inputs.targets,
        table=OPEN_TABLE, totals=FLOAT64, weights=FLOAT64, scale=...,
        from_logits=inputs.from_logits,
    )  # fmt: skip

    def run(
        out: Any, x: Array, labels: Array, frames: Array, counts: Array, weights: Any, scale: float
    ) -> Any:
        arrays, losses, totals = sums(x, labels, frames, counts)
        grad, is_cold, _ = destination.take(out)
        spread(grad, is_cold, x, *arrays, totals, weights, scale * gradient_scale(reduction, batch))
        return reduce_losses(losses, reduction, batch, inputs.losses.dtype), deliver(grad, out)

    return with_copies(run, x)
