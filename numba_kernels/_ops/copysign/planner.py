"""The planners of `copysign` and its gradient."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.frames import Records
from ..._core.planning.stages import StageTable, aligned, run_stage
from ..._core.planning.strided import broadcast, has_shape
from ..._core.scans import Range, Scan, scan
from ..._runtime.calls import Call, stacked
from ..._runtime.faults import GRADIENT_SHAPE, NEEDS_NAN, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Int64s, Out, Strided
from ..._simd.pointer import as_bytes


class Gradient(NamedTuple):
    plain: Records[StageTable]
    summed: Records[StageTable]
    #: For a float x and an `out_grad` that cannot hold NaN: the scan of its bits, and those that are finite.
    values: Scan
    finite: Range
    #: For `@njit` code: words that are 0.
    zeros: Int64s


@planner
def plan_copysign(call: Call, stage: Records[StageTable], x: Strided, y: Strided, out: Out) -> None:
    shape = broadcast(call, x, y)
    arrays = stacked((aligned(x, x.ndim), aligned(y, y.ndim), aligned(out, shape.length)))
    call.give(run_stage(call, stage, shape, 0, arrays, x.shape), not out.exists())


@planner
def plan_copysign_grad(
    call: Call, table: Gradient, x: Strided, y: Strided, out_grad: Strided, out: Out
) -> None:
    shape, summed = broadcast(call, x, y), 0
    require(has_shape(out_grad, shape), GRADIENT_SHAPE)
    if table.values.kernel:
        require(scan(call, x, table.values, table.finite) >= 0, NEEDS_NAN)
    for axis in range(shape.length):
        own = axis + x.ndim - shape.length
        summed |= int(shape.values[axis] != (x.shape[own] if own >= 0 else 1)) << axis
    arrays = stacked(
        (aligned(x, x.ndim), aligned(y, y.ndim), aligned(out_grad, shape.length), aligned(out, x.ndim))
    )
    grad = run_stage(call, table.summed if summed else table.plain, shape, summed, arrays, x.shape)
    call.give(grad, False)
    if call.settings().is_c_order:  # Python makes its own
        call.give(Strided(as_bytes(table.zeros), y.ndim, y.shape, table.zeros, grad.itemsize, 0, 0, 0), False)
