"""The RNN-T backward pass: its arithmetic, and its planner."""

from __future__ import annotations

from ..._compiler.frames import Records
from ..._core.planning.stages import Placed, StageTable, aligned, no_numbers, run_stage
from ..._core.planning.strided import NO_AXES
from ..._core.strategies.nodes import Input
from ..._core.strategies.stage import Result, Stage
from ..._runtime.calls import Call, numbers, stacked
from ..._runtime.faults import LOSS_GRAD_SHAPE, SAVED_SHAPE, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Integers, Out, Strided

_BATCH_AXIS = 0


def rnnt_grad_stage(dtype: str) -> Stage:
    """saved_grad * loss_grad. The element-wise strategy reads a broadcast `loss_grad` as one vector."""
    saved_grad = Input(dtype)
    loss_grad = Input(saved_grad.dtype)
    return Stage([saved_grad, loss_grad], [Result(saved_grad * loss_grad, dtype)])


@planner
def plan_rnnt_grad(
    call: Call, stage: Records[StageTable], saved_grad: Strided, loss_grad: Strided, out: Out
) -> None:
    require(saved_grad.ndim == 4, SAVED_SHAPE)
    is_for_each_sample = loss_grad.ndim == 1 and loss_grad.shape[0] == saved_grad.shape[_BATCH_AXIS]
    require(loss_grad.ndim == 0 or is_for_each_sample, LOSS_GRAD_SHAPE)
    along_batch = Placed(loss_grad, Integers(1, numbers((_BATCH_AXIS,))))
    arrays = stacked((aligned(saved_grad, 4), along_batch, aligned(out, 4)))
    call.give(run_stage(call, stage, saved_grad.lengths(), NO_AXES, arrays, no_numbers()), False)
