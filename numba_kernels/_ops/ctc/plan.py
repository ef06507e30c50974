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
from ..._core.samples import as_samples, checked_samples, describe_samples
from ..._core.sequences import MOST_ELEMENTS, as_operand, gradient_for, readable
from ..._runtime.memory import allocate, scratch
from ..._runtime.threads import threads_for
from .kernels import Logits, gather_rows, spread_flows
from .lattice import STATE_ARRAYS, Workspaces, count_shares, sum_alignments
from .targets import PAD, STATISTICS, Table, Targets, assign_columns, padded, target_words

# The time that a frame and a cell take, in the unit of a job's work.
_FRAME_WORK, _CELL_WORK = 4000, 200
_BYTES_AHEAD = 2048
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
        x, given = as_array(logits, "logits"), as_samples(*samples)
        (_, self.dtype), grad, blank = describe(x, *given, blank)
        check_out(out, grad)
        (self.size, frames, n), self.width = x.shape, given[0].shape[1]
        self.from_logits = from_logits if type(from_logits) is bool else as_flag(from_logits, "from_logits")
        if wildcard is not None and (-1 <= wildcard < n or abs(wildcard) >= BEYOND_ANY_LENGTH):
            raise ValueError(
                f"wildcard must be neither a class nor -1, which marks padding, and within 2**62 of 0: "
                f"{n} will do for {n} classes, got {wildcard}"
            )
        if self.size * (frames + 1) * (n + 2 * padded(min(self.width, frames) + 1)) > MOST_ELEMENTS:
            raise MemoryError(f"cannot allocate the lattices for logits of shape {x.shape}")
        #: The blank if there is none.
        self.wildcard = blank if wildcard is None else wildcard
        allowed = tables.table(Allowed, 0, frames, self.width, n, blank, self.wildcard)
        self.samples = own = checked_samples(*given, allowed, "the width of labels")
        self.x, self.out = readable(x), out
        ahead = self.x.strides[1] // x.itemsize * -(-_BYTES_AHEAD // (n * x.itemsize))
        self.logits, longest = (
            tables.table(Logits, as_operand(self.x), self.size, frames, ahead),
            own.labels.shape[1],
        )
        #: The room for a row of the table, and for the cells of a sample that has a path without skips.
        self.columns = padded(min(longest + 1, n + (wildcard is not None)))
        self.passable_cells = padded(min(longest, own.most_frames) + 1)
        words = target_words(self.columns, cells := padded(longest + 1), n)
        self.targets = tables.table(
            Targets,
            own.frames,
            own.counts,
            allocate((self.size, words), INT64),
            words,
            self.columns,
            cells,
            n,
        )
        job(assign_columns)(
            tasks=self.size,
            work=4 * self.size * (n + longest),
            labels=own.labels,
            pitch=longest,
            targets=self.targets,
            blank=blank,
        )

    def new_table(self, members: int, span: int, units: Array | None = None) -> Table:
        values, statistics = scratch(FLOAT64, (members, span, self.columns), (members, span, STATISTICS))
        parts = None if units is None else scratch(FLOAT64, (members, span, 2, self.columns))[0]
        return tables.table(Table, values, statistics, units, parts, span, self.columns)

    def gather(
        self,
        table: Any,
        first_sample: int,
        first_frame: int,
        normalise: bool,
        wildcard_penalty: float = 0.0,
    ) -> None:
        rows = len(table.values) * table.span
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

    def sums(self, differentiate: bool) -> tuple[Array, Array, Table]:
        """(float64 losses, the paths' totals, the table). With `differentiate`, that holds flows."""
        size, (_, frames, counts, span), pitch = self.size, self.samples, PAD + self.passable_cells
        work = size * span * (_FRAME_WORK + self.passable_cells * _CELL_WORK)
        shares = (
            job(count_shares)(tasks=1, work=0, frames=frames, counts=counts, batch=size)
            if differentiate
            else 0
        )
        spaces, room = min(size, threads_for(work)), STATE_ARRAYS * pitch + 2 * self.columns + shares
        workspaces = tables.table(
            Workspaces, *scratch(FLOAT64, (spaces, room)), np.zeros(spaces, INT64), spaces, room, pitch
        )
        losses, totals = allocate((size,), FLOAT64), allocate((size,), FLOAT64)

        def solve(units: Array | None) -> tuple[Table, int]:
            self.gather(table := self.new_table(size, span, units), 0, 0, self.from_logits)
            return table, job(sum_alignments)(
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

        table, drowning = solve(None)
        if drowning and differentiate and (units := units_for(totals, self.x.dtype)) is not None:
            del table  # before the second is allocated
            table, _ = solve(units)
        return losses, totals, table

    def losses_and_gradient(self, weights: Array | None, scale: float) -> tuple[Array, Array]:
        """The losses are float64, and so are any weights."""
        (losses, totals, table), (grad, streaming) = self.sums(True), gradient_for(self.x, self.out)
        job(spread_flows, self.x.dtype)(
            tasks=(rows := self.size * self.logits.frames),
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
