"""`copysign` and its gradient: their arithmetic, their stages, and their planners.

Every operand is seen as signed integers of its size, so that every value and NaN payload is exact.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.frames import Records
from ..._compiler.functions import inline, traced
from ..._core.planning.stages import StageTable, aligned, no_numbers, run_stage
from ..._core.planning.strided import NO_AXES, broadcast, has_shape
from ..._core.scans import NOT_ALLOWED, Range, Scan, scan
from ..._core.strategies.nodes import ROW, Input, Length, row_sum
from ..._core.strategies.stage import Result, Stage, bytes_of
from ..._runtime.calls import Call, stacked
from ..._runtime.faults import GRADIENT_SHAPE, NEEDS_NAN, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Int64s, Integers, Out, Strided
from ..._simd.pointer import as_bytes
from ..._simd.vector import Vector, select


@traced
def float_copysign(x: Vector, y: Vector) -> Vector:
    sign_bit = _sign_bit(x)
    magnitude = x & ~sign_bit
    if x.kind == y.kind:
        return magnitude | (y & sign_bit)
    return select(y < 0, magnitude | sign_bit, magnitude)


@traced
def integer_copysign(x: Vector, y: Vector) -> Vector:
    signs_differ = (x < 0) ^ (y < 0)
    return select(signs_differ, -x, x)


def copysign_grad(x: Encoded, y: Encoded, out_grad: Vector, is_float: bool, nan: int) -> Vector:
    """`out_grad` where the signs of x and y agree, and its negative where they differ."""
    signs_differ = x.is_negative() ^ y.is_negative()
    negated = _negated_float(out_grad) if is_float else -out_grad
    return _where_smooth(x, select(signs_differ, negated, out_grad), nan)


def summed_copysign_grad(x: Encoded, y: Encoded, out_grad: Vector, nan: float) -> Vector:
    """For an x that is broadcast: sign(x) * sum(sign(y) * out_grad). Here `out_grad` holds numbers."""
    total = row_sum(select(y.is_negative(), -out_grad, out_grad))
    x_grad = _where_smooth(x, select(x.is_negative(), -total, total), nan)
    return select(Length("int64") == 0, 0, x_grad)


def _where_smooth(x: Encoded, x_grad: Vector, nan: float) -> Vector:
    """0 where x is 0, and NaN where x is not finite."""
    magnitude = x.bits & x.encoding.magnitude_mask
    return select(magnitude > x.encoding.largest, nan, select(magnitude == 0, 0, x_grad))


def _sign_bit(bits: Vector) -> int:
    return -1 << (bits.kind.element.bitwidth - 1)


@traced
def _negated_float(bits: Vector) -> Vector:
    return bits ^ _sign_bit(bits)


class Encoding(NamedTuple):
    """How the bits of some dtype read as signed integers."""

    bits_dtype: str
    #: Values below this are negative: 0, or the least integer for a dtype without signs.
    sign_limit: int
    #: What leaves 0 for a zero alone, and the largest finite value that it leaves.
    magnitude_mask: int
    largest: int


class Encoded(NamedTuple):
    bits: Input
    encoding: Encoding

    def is_negative(self) -> Vector:
        return self.bits < self.encoding.sign_limit


def bits_of(dtype: str) -> str:
    return f"int{8 * bytes_of(dtype)}"


def copysign_stage(dtype: str, y_bits: str | None) -> Stage:
    """x has the result's dtype. Without `y_bits`, y has no sign."""
    x = Input(bits_of(dtype))
    y = Input(y_bits) if y_bits else None
    signs = x & 0 if y is None else y
    value: Vector = x
    if "float" in dtype:
        value = float_copysign(x, signs)
    elif dtype.startswith("int"):
        value = integer_copysign(x, signs)
    return Stage([x, y], [Result(value, x.stored)])


def gradient_stage(x_encoding: Encoding, y_encoding: Encoding, dtype: str, nan_bits: int) -> Stage:
    x = Encoded(Input(x_encoding.bits_dtype), x_encoding)
    y = Encoded(Input(y_encoding.bits_dtype), y_encoding)
    out_grad = Input(bits_of(dtype))
    x_grad = copysign_grad(x, y, out_grad, "float" in dtype, nan_bits)
    return Stage([x.bits, y.bits, out_grad], [Result(x_grad, out_grad.stored)])


def summed_stage(x_encoding: Encoding, y_encoding: Encoding, dtype: str) -> Stage:
    """It sums in 64 bits. The planner checks that integers need no NaN."""
    x = Encoded(Input(x_encoding.bits_dtype, ROW), x_encoding)
    y = Encoded(Input(y_encoding.bits_dtype), y_encoding)
    out_grad = Input("uint8" if dtype == "bool" else dtype)
    if "float" in dtype:
        x_grad = summed_copysign_grad(x, y, out_grad.converted("float64"), math.nan)
    else:
        x_grad = summed_copysign_grad(x, y, out_grad.converted("int64"), 0)
    return Stage([x.bits, y.bits, out_grad], [Result(x_grad, dtype, ROW)])


@planner
def plan_copysign(call: Call, stage: Records[StageTable], x: Strided, y: Strided, out: Out) -> None:
    shape = broadcast(call, x, y)
    arrays = stacked((aligned(x, x.ndim), aligned(y, y.ndim), aligned(out, shape.length)))
    call.give(run_stage(call, stage, shape, NO_AXES, arrays, no_numbers()), not out.exists())


class CopysignGradTable(NamedTuple):
    elementwise: Records[StageTable]
    summed: Records[StageTable]
    #: For a float x and an `out_grad` that cannot hold NaN: the scan of its bits, and those that are finite.
    x_scan: Scan
    finite: Range
    #: For `@njit` code: words that are 0.
    zeros: Int64s


@planner
def plan_copysign_grad(
    call: Call, table: CopysignGradTable, x: Strided, y: Strided, out_grad: Strided, out: Out
) -> None:
    shape = broadcast(call, x, y)
    require(has_shape(out_grad, shape), GRADIENT_SHAPE)
    if table.x_scan.kernel:
        require(scan(call, x, table.x_scan, table.finite) != NOT_ALLOWED, NEEDS_NAN)
    summed = _broadcast_axes(x, shape)
    stage = table.summed if summed else table.elementwise
    arrays = stacked(
        (aligned(x, x.ndim), aligned(y, y.ndim), aligned(out_grad, shape.length), aligned(out, x.ndim))
    )
    x_grad = run_stage(call, stage, shape, summed, arrays, no_numbers())
    call.give(x_grad, False)
    if call.settings().is_c_order:  # Python makes its own
        y_grad = Strided(as_bytes(table.zeros), y.ndim, y.shape, table.zeros, x_grad.itemsize, 0, 0, 0)
        call.give(y_grad, False)


@inline
def _broadcast_axes(x: Strided, shape: Integers) -> int:
    axes = NO_AXES
    for axis in range(shape.length):
        x_axis = axis + x.ndim - shape.length
        if shape.values[axis] != (x.shape[x_axis] if x_axis >= 0 else 1):
            axes |= 1 << axis
    return axes
