"""The planner of the softmax family."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.frames import Records
from ..._core.planning.stages import Placed, StageTable, aligned, run_stage
from ..._core.planning.strided import axis_bits, broadcasts_to, has_shape, other_axes
from ..._core.scans import Range, Scan, scan
from ..._runtime.calls import Call, numbers, stacked
from ..._runtime.faults import GRADIENT_SHAPE, MASK_SHAPE, MASK_VALUES, SCALE, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Axes, Out, Strided

#: Within these, no difference that overflows or is flushed to 0 matters: in float32, and unflushed float64.
LEAST_SCALE, MOST_SCALE = 1e-30, 1e30
LEAST_EXTREME, MOST_EXTREME = 1e-305, 1e305


class Softmax(NamedTuple):
    stage: Records[StageTable]
    #: For a mask of integers.
    flags: Scan
    #: Whether the stage serves any scale that float64 can.
    is_extreme: bool
    #: Whether the result has one value for each row.
    is_reduced: bool


@planner
def plan_softmax(
    call: Call,
    table: Softmax,
    x: Strided,
    out_grad: Strided,
    where: Strided,
    axis: Axes,
    scale: float,
    keepdims: bool,
    out: Out,
) -> None:
    shape = x.lengths()
    require(not out_grad.exists() or has_shape(out_grad, shape), GRADIENT_SHAPE)
    reduced = axis_bits(axis, x.ndim)
    require(broadcasts_to(where, shape), MASK_SHAPE)
    is_served = LEAST_SCALE <= scale <= MOST_SCALE
    require(is_served or (table.is_extreme and LEAST_EXTREME <= scale <= MOST_EXTREME), SCALE)
    if table.flags.kernel:
        require(scan(call, where, table.flags, Range(0, 1, -1, 0)) >= 0, MASK_VALUES)
    result = aligned(out, x.ndim) if keepdims else Placed(out, other_axes(call, x.ndim, reduced))
    arrays = stacked((aligned(x, x.ndim), aligned(out_grad, x.ndim), aligned(where, where.ndim), result))
    call.give(run_stage(call, table.stage, shape, reduced, arrays, numbers((scale,))), table.is_reduced)
