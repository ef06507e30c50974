"""The softmax family: the arithmetic of each op, the stage that holds it, and their one planner.

A formula is vector code for one row. The strategies of `_core` supply the loops, the strides and the threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..._compiler.frames import Records
from ..._core.exponentials import below_any_peak, below_peak, exponentials
from ..._core.planning.stages import Placed, StageTable, aligned, run_stage
from ..._core.planning.strided import axis_bits, broadcasts_to, has_shape, other_axes
from ..._core.scans import NOT_ALLOWED, Scan, between, scan
from ..._core.strategies.nodes import MASK, ROW, Input, Number, row_sum
from ..._core.strategies.stage import Result, Stage
from ..._runtime.calls import Call, numbers, stacked
from ..._runtime.faults import GRADIENT_SHAPE, MASK_SHAPE, MASK_VALUES, SCALE, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Axes, Out, Strided
from ..._simd.elementary import LOG2_E, flushing_exp, log1p_nonnegative
from ..._simd.vector import Vector, fma, select


def softmax_grad(y: Vector, out_grad: Vector, options: RowOptions) -> Vector:
    """scale * y * (out_grad - sum(out_grad * y))"""
    total = row_sum(options.masked(out_grad * y, 0.0))
    return y * fma(out_grad, options.scale, total * -options.scale)


def log_softmax_grad(y: Vector, out_grad: Vector, options: RowOptions) -> Vector:
    """scale * (out_grad - exp(y) * sum(out_grad))"""
    total = row_sum(options.masked(out_grad, 0.0))
    return fma(flushing_exp(y), total * -options.scale, out_grad * options.scale)


def softmax(x: Vector, options: RowOptions) -> Vector:
    """exp(x) / sum(exp(x)), for x * scale"""
    powers = exponentials(options.masked(x, -math.inf), options.rate)
    return powers.terms * (1.0 / powers.total())


def log_softmax(x: Vector, options: RowOptions, below: Callable[..., Vector] = below_peak) -> Vector:
    """x - log(sum(exp(x))), for x * scale"""
    powers = exponentials(options.masked(x, -math.inf), options.rate, below)
    rest = powers.rest()
    # Only a row of -inf sums to 0, and its log-softmax is NaN.
    offset = select(rest < 0.0, math.nan, 0.0 - log1p_nonnegative(rest))
    # The peak goes first and on its own, so that a common offset cancels exactly. Halves cannot overflow.
    half_gap = fma(powers.peak, -0.5, x * 0.5)
    return fma(half_gap, options.scale + options.scale, offset)


def scipy_log_softmax(x: Vector, options: RowOptions) -> Vector:
    """Beside +inf it is -inf, and not NaN."""
    return log_softmax(x, options, below_any_peak)


def logsumexp(x: Vector, options: RowOptions) -> Vector:
    """log(sum(exp(x)))"""
    powers = exponentials(options.masked(x, -math.inf), LOG2_E, below_any_peak)
    rest = powers.rest()
    return select(rest < 0.0, -math.inf, powers.peak + log1p_nonnegative(rest))


Formula: TypeAlias = Callable[..., Vector]


class RowOptions(NamedTuple):
    where: Vector | None
    scale: Vector
    #: scale * log2(e)
    rate: Vector

    def masked(self, values: Vector, otherwise: float) -> Vector:
        return values if self.where is None else select(self.where, values, otherwise)


def stage_for(formula: Formula, dtype: str, is_masked: bool, is_extreme: bool) -> Stage:
    """A scale that `is_extreme` needs float64's range, and its subnormal differences."""
    x_or_y = Input(dtype)
    out_grad = Input(dtype) if formula in (softmax_grad, log_softmax_grad) else None
    where = Input(MASK) if is_masked else None
    scale = Number("float64")
    working = "float64" if is_extreme else x_or_y.dtype
    options = RowOptions(where, scale.converted(working), (scale * LOG2_E).converted(working))
    arrays = [array.converted(working) for array in (x_or_y, out_grad) if array is not None]
    value = formula(*arrays, options)
    if formula is logsumexp:
        result = Result(value, dtype, ROW)
    else:
        background = -math.inf if formula is log_softmax else 0.0
        result = Result(options.masked(value, background), dtype, background=background)
    return Stage([x_or_y, out_grad, where], [result], [scale], live=where, flushes=not is_extreme)


#: Within these, no difference that overflows or is flushed to 0 matters: in float32, and unflushed float64.
LEAST_SCALE, MOST_SCALE = 1e-30, 1e30
LEAST_EXTREME, MOST_EXTREME = 1e-305, 1e305


class SoftmaxTable(NamedTuple):
    stage: Records[StageTable]
    #: For a mask of integers.
    mask_scan: Scan
    #: Whether the stage serves any scale that float64 can.
    is_extreme: bool
    #: Whether the result has one value for each row.
    is_reduced: bool


@planner
def plan_softmax(
    call: Call,
    table: SoftmaxTable,
    x: Strided,
    out_grad: Strided,
    where: Strided,
    axis: Axes,
    scale: float,
    keepdims: bool,
    out: Out,
) -> None:
    """With an `out_grad`, `x` is the forward result y."""
    shape = x.lengths()
    require(not out_grad.exists() or has_shape(out_grad, shape), GRADIENT_SHAPE)
    reduced = axis_bits(axis, x.ndim)
    require(broadcasts_to(where, shape), MASK_SHAPE)
    is_usual = LEAST_SCALE <= scale <= MOST_SCALE
    require(is_usual or (table.is_extreme and LEAST_EXTREME <= scale <= MOST_EXTREME), SCALE)
    if table.mask_scan.kernel:
        require(scan(call, where, table.mask_scan, between(0, 1)) != NOT_ALLOWED, MASK_VALUES)
    result = aligned(out, x.ndim) if keepdims else Placed(out, other_axes(call, x.ndim, reduced))
    arrays = stacked((aligned(x, x.ndim), aligned(out_grad, x.ndim), aligned(where, where.ndim), result))
    call.give(run_stage(call, table.stage, shape, reduced, arrays, numbers((scale,))), table.is_reduced)
