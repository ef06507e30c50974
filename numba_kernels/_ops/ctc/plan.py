"""Describing and planning the CTC loss: checked samples, then the table, then flows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._core import tables
from ..._core.arguments import as_array, as_flag, check_float
from ..._core.destination import check_out, deliver
from ..._core.dtypes import FLOAT64, INT64, Array, Described, Description, native, working_dtype
from ..._core.jobs import job
from ..._core.lengths import BEYOND_ANY_LENGTH, Allowed
from ..._core.losses import units_for
from ..._core.samples import Samples, as_samples, checked_samples, describe_samples
from ..._core.sequences import MOST_ELEMENTS, as_operand, gradient_for, readable
from ..._runtime.memory import allocate, scratch
from ..._runtime.threads import threads_for
from .kernels import Logits, gather_rows, spread_flows
from .lattice import STATE_ARRAYS, Workspaces, count_shares, sum_alignments
from .targets import PAD, STATISTICS, Table, Targets, assign_columns, padded, target_words

# The time that a frame and a cell take, in the unit of a job's work.
_FRAME_WORK = 4000
_SUM_CELL_WORK = 200
# A frame that is worth fetching lies at least this far into the logits still to come.
_LOGIT_BYTES_AHEAD = 2048
# By the loss's size in bytes: below this for each frame, the rounding of mantissas could show in it.
_CONFIDENT = {4: 2.0**-28, 8: 2.0**-8}


def describe(
    logits: Described, labels: Described, input_lengths: Described, label_lengths: Described, blank: Any
) -> tuple[Description, Description, int]:
    """(the samples' losses, the gradient, the wrapped blank)"""
    check_float(logits.dtype, "logits")
    if len(logits.shape) != 3:
        raise ValueError(f"logits must have shape (B, T, D), got {logits.shape}")
    samples = labels, input_lengths, label_lengths
    blank = describe_samples("logits of shape (B, T, D)", logits.shape, logits.shape[2], *samples, blank)
    losses = tables.table(Description, logits.shape[:1], working_dtype(logits.dtype))
    return losses, tables.table(Description, logits.shape, native(logits.dtype)), blank


def _check_wildcard(wildcard: int, classes: int) -> None:
    if -1 <= wildcard < classes or abs(wildcard) >= BEYOND_ANY_LENGTH:
        raise ValueError(
            f"wildcard must be neither a class nor -1, which marks padding, and within 2**62 of 0: "
            f"{classes} will do for {classes} classes, got {wildcard}"
        )


def _as_logits(x: Array) -> Logits:
    batch, frames, classes = x.shape
    frames_ahead = -(-_LOGIT_BYTES_AHEAD // (classes * x.itemsize))
    frame_step = x.strides[1] // x.itemsize
    return tables.table(Logits, as_operand(x), batch, frames, frames_ahead * frame_step)


def _as_targets(samples: Samples, classes: int, columns: int, blank: int) -> Targets:
    size, longest = samples.labels.shape
    cells = padded(longest + 1)
    words = target_words(columns, cells, classes)
    memory = allocate((size, words), INT64)
    targets = tables.table(Targets, samples.frames, samples.counts, memory, words, columns, cells, classes)
    job(assign_columns)(
        tasks=size,
        work=4 * size * (classes + longest),
        labels=samples.labels,
        pitch=longest,
        targets=targets,
        blank=blank,
    )
    return targets


class Batch:
    """What every op starts with: from labels to `Targets`, and from logits to a `Table`.

    Every size follows the samples' lengths, and not their padding.
    """

    def __init__(
        self,
        logits: Any,
        samples: tuple[Any, ...],
        blank: Any,
        from_logits: Any,
        out: Any = None,
        wildcard: int | None = None,
    ) -> None:
        x = as_array(logits, "logits")
        labels, input_lengths, label_lengths = as_samples(*samples)
        losses, grad, blank = describe(x, labels, input_lengths, label_lengths, blank)
        check_out(out, grad)
        self.out = out
        #: That of the losses.
        self.dtype = losses.dtype
        self.size, frames, classes = x.shape
        #: That of the labels, with their padding.
        self.width = labels.shape[1]
        self.from_logits = from_logits if type(from_logits) is bool else as_flag(from_logits, "from_logits")
        if wildcard is not None:
            _check_wildcard(wildcard, classes)
        frame_elements = classes + 2 * padded(min(self.width, frames) + 1)
        if self.size * (frames + 1) * frame_elements > MOST_ELEMENTS:
            raise MemoryError(f"cannot allocate the lattices for logits of shape {x.shape}")
        #: The blank if there is none.
        self.wildcard = blank if wildcard is None else wildcard
        least_frames = 0
        allowed = tables.table(Allowed, least_frames, frames, self.width, classes, blank, self.wildcard)
        self.samples = checked_samples(labels, input_lengths, label_lengths, allowed, "the width of labels")
        self.x = readable(x)
        self.logits = _as_logits(self.x)
        longest = self.samples.labels.shape[1]
        #: The room for a row of the table.
        self.columns = padded(min(longest + 1, classes + (wildcard is not None)))
        self.targets = _as_targets(self.samples, classes, self.columns, blank)

    def new_table(self, members: int, frames: int, units: Array | None = None) -> Table:
        values, statistics = scratch(FLOAT64, (members, frames, self.columns), (members, frames, STATISTICS))
        parts = None if units is None else scratch(FLOAT64, (members, frames, 2, self.columns))[0]
        return tables.table(Table, values, statistics, units, parts, frames, self.columns)

    def gather(
        self,
        table: Any,
        first_sample: int,
        first_frame: int,
        normalise: bool,
        wildcard_penalty: float = 0.0,
    ) -> None:
        """Fill the table for the samples and frames from these on."""
        rows = len(table.values) * table.frames
        job(gather_rows, self.x.dtype)(
            tasks=rows,
            work=rows * (_FRAME_WORK + 16 * self.targets.class_count),
            logits=self.logits,
            targets=self.targets,
            table=table,
            first_sample=first_sample,
            first_frame=first_frame,
            normalise=normalise,
            wildcard_penalty=wildcard_penalty,
        )

    def _workspaces(self, cells: int, work: int, differentiate: bool) -> Workspaces:
        shares = 0
        if differentiate:
            samples = self.samples
            shares = job(count_shares)(
                tasks=1, work=0, frames=samples.frames, counts=samples.counts, batch=self.size
            )
        pitch = PAD + cells
        room = STATE_ARRAYS * pitch + 2 * self.columns + shares
        spaces = min(self.size, threads_for(work))
        [memory] = scratch(FLOAT64, (spaces, room))
        taken = np.zeros(spaces, INT64)
        return tables.table(Workspaces, memory, taken, spaces, room, pitch)

    def _sum_paths(self, differentiate: bool) -> tuple[Array, Array, Table]:
        """(float64 losses, the paths' totals, the table). With `differentiate`, that holds flows."""
        size = self.size
        frames = self.samples.most_frames
        # A sample with more labels than frames has no path, and needs no cells.
        cells = padded(min(self.samples.labels.shape[1], frames) + 1)
        work = size * frames * (_FRAME_WORK + cells * _SUM_CELL_WORK)
        workspaces = self._workspaces(cells, work, differentiate)
        losses = allocate((size,), FLOAT64)
        totals = allocate((size,), FLOAT64)

        def solve(units: Array | None) -> tuple[Table, int]:
            table = self.new_table(size, frames, units)
            self.gather(table, first_sample=0, first_frame=0, normalise=self.from_logits)
            drowning = job(sum_alignments)(
                tasks=size,
                work=work,
                targets=self.targets,
                table=table,
                workspaces=workspaces,
                losses=losses,
                totals=totals,
                least=0.0 if self.from_logits else -math.inf,
                confident=_CONFIDENT[self.dtype.itemsize],
                differentiate=differentiate,
            )
            return table, drowning

        table, drowning = solve(None)
        units = units_for(totals, self.x.dtype) if drowning and differentiate else None
        if units is not None:
            del table  # before the second is allocated
            table, _ = solve(units)
        return losses, totals, table

    def losses(self) -> Array:
        """In float64."""
        losses, _, _ = self._sum_paths(differentiate=False)
        return losses

    def losses_and_gradient(self, weights: Array | None, scale: float) -> tuple[Array, Array]:
        """The losses are float64, and so are any weights."""
        losses, totals, table = self._sum_paths(differentiate=True)
        grad, streaming = gradient_for(self.x, self.out)
        rows = self.size * self.logits.frames
        job(spread_flows, self.x.dtype)(
            tasks=rows,
            work=rows * _FRAME_WORK + 4 * grad.nbytes,
            out=as_operand(grad),
            streaming=streaming,
            logits=self.logits,
            targets=self.targets,
            table=table,
            totals=totals,
            weights=weights,
            scale=scale,
            from_logits=self.from_logits,
        )
        return losses, deliver(grad, self.out)
