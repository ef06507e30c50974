"""The arithmetic, and then the planner."""

from __future__ import annotations

from ..._compiler.frames import Records
from ..._core.planning.stages import Placed, StageTable, aligned, run_stage
from ..._core.strategies.nodes import Input
from ..._core.strategies.stage import Result, Stage
from ..._runtime.calls import Call, numbers, stacked
from ..._runtime.faults import LOSS_GRAD_SHAPE, SAVED_SHAPE, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Integers, Out, Strided


def scaling_stage(dtype: str) -> Stage:
    saved = Input(dtype)
    factors = Input(saved.dtype)
    return Stage([saved, factors], [Result(saved * factors, dtype)])


@planner
def plan_scaling(
    call: Call, stage: Records[StageTable], saved_grad: Strided, loss_grad: Strided, out: Out
) -> None:
    require(saved_grad.ndim == 4, SAVED_SHAPE)
    require(
        loss_grad.ndim == 0 or (loss_grad.ndim == 1 and loss_grad.shape[0] == saved_grad.shape[0]),
        LOSS_GRAD_SHAPE,
    )
    arrays = stacked((aligned(saved_grad, 4), Placed(loss_grad, Integers(1, numbers((0,)))), aligned(out, 4)))
    call.give(run_stage(call, stage, saved_grad.lengths(), 0, arrays, saved_grad.shape), False)
