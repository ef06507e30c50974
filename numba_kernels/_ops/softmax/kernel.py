"""The arithmetic, and then the planner."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._compiler.frames import Records
from ..._core.exponentials import below_any_peak, below_peak, exponentials
from ..._core.planning.stages import Placed, StageTable, aligned, run_stage
from ..._core.planning.strided import axis_bits, broadcasts_to, has_shape, other_axes
from ..._core.scans import Range, Scan, scan
from ..._core.strategies.nodes import MASK, ROW, Input, Number, row_sum
from ..._core.strategies.stage import Result, Stage
from ..._runtime.calls import Call, numbers, stacked
from ..._runtime.faults import GRADIENT_SHAPE, MASK_SHAPE, MASK_VALUES, SCALE, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Axes, Out, Strided
from ..._simd.elementary import LOG2_E, exp, log1p_nonnegative
from ..._simd.vector import Vector, fma, select


class Terms(NamedTuple):
    x: Vector
    g: Vector
    mask: Vector | None
    scale: Vector
    #: scale * log2(e)
    rate: Vector

    def kept(self, values: Vector, otherwise: float) -> Vector:
        return values if self.mask is None else select(self.mask, values, otherwise)


def softmax(terms: Terms) -> Vector:
    powers = exponentials(terms.kept(terms.x, -math.inf), terms.rate)
    return powers.terms * (1.0 / powers.total())


def log_softmax(terms: Terms, below: Callable[..., Vector] = below_peak) -> Vector:
    powers = exponentials(terms.kept(terms.x, -math.inf), terms.rate, below)
    rest = powers.rest()
    # Only a row of -inf sums to 0, and its log-softmax is NaN.
    offset = select(rest < 0.0, math.nan, 0.0 - log1p_nonnegative(rest))
    # The peak goes first and on its own, so that a common offset cancels exactly. Halves cannot overflow.
    return fma(fma(powers.peak, -0.5, terms.x * 0.5), terms.scale + terms.scale, offset)


def scipy_log_softmax(terms: Terms) -> Vector:
    """Beside +inf it is -inf, and not NaN."""
    return log_softmax(terms, below_any_peak)


def softmax_grad(terms: Terms) -> Vector:
    return terms.x * fma(terms.g, terms.scale, row_sum(terms.kept(terms.g * terms.x, 0.0)) * -terms.scale)


def log_softmax_grad(terms: Terms) -> Vector:
    return fma(exp(terms.x), row_sum(terms.kept(terms.g, 0.0)) * -terms.scale, terms.g * terms.scale)


def logsumexp(terms: Terms) -> Vector:
    powers = exponentials(terms.kept(terms.x, -math.inf), LOG2_E, below_any_peak)
    rest = powers.rest()
    return select(rest < 0.0, -math.inf, powers.peak + log1p_nonnegative(rest))


def stage_for(formula: Callable[[Terms], Vector], dtype: str, is_masked: bool, is_extreme: bool) -> Stage:
    """A scale that `is_extreme` needs float64's range, and its subnormal differences."""
    x, g, mask, scale = Input(dtype), Input(dtype), Input(MASK) if is_masked else None, Number("float64")
    working = "float64" if is_extreme else x.dtype
    factors = (value.converted(working) for value in (scale, scale * LOG2_E))
    terms = Terms(x.converted(working), g.converted(working), mask, *factors)
    background = -math.inf if formula is log_softmax else 0.0
    if formula is logsumexp:
        result = Result(formula(terms), dtype, ROW)
    else:
        result = Result(terms.kept(formula(terms), background), dtype, background=background)
    return Stage([x, g, mask], [result], [scale], reach=mask, flushes=not is_extreme)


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
