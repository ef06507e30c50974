"""The arithmetic, and then the planner."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.frames import Records
from ..._compiler.functions import traced
from ..._core.planning.stages import StageTable, aligned, run_stage
from ..._core.planning.strided import broadcast, has_shape
from ..._core.scans import Range, Scan, scan
from ..._core.strategies.nodes import ROW, Input, Length, row_sum
from ..._core.strategies.stage import Result, Stage, bytes_of
from ..._runtime.calls import Call, stacked
from ..._runtime.faults import GRADIENT_SHAPE, NEEDS_NAN, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Int64s, Out, Strided
from ..._simd.pointer import as_bytes
from ..._simd.vector import Vector, select


def bits_of(dtype: str) -> str:
    return f"int{8 * bytes_of(dtype)}"


class Encoding(NamedTuple):
    """How the bits of some dtype read as signed integers."""

    bits: str
    #: Values below this are negative: 0, or the least integer for a dtype without signs.
    sign_limit: int
    #: What leaves 0 for a zero alone, and the largest finite value that it leaves.
    magnitude_mask: int
    largest: int


@traced
def _negated_float(bits: Vector) -> Vector:
    return bits ^ -1 << bits.kind.element.bitwidth - 1


@traced
def float_with_sign(x: Vector, y: Vector) -> Vector:
    sign = -1 << x.kind.element.bitwidth - 1
    return x & ~sign | y & sign if x.kind == y.kind else select(y < 0, x | sign, x & ~sign)


@traced
def integer_with_sign(x: Vector, y: Vector) -> Vector:
    return select((x < 0) ^ (y < 0), -x, x)


def copysign_stage(dtype: str, y_bits: str | None) -> Stage:
    """x has the result's dtype. Without `y_bits`, y has no sign."""
    x, y = Input(bits_of(dtype)), Input(y_bits) if y_bits else None
    with_sign = float_with_sign if "float" in dtype else integer_with_sign
    value = x if dtype.startswith(("bool", "uint")) else with_sign(x, x & 0 if y is None else y)
    return Stage([x, y], [Result(value, x.stored)])


def _special(x: Vector, encoding: Encoding, grad: Vector, nan: float) -> Vector:
    magnitude = x & encoding.magnitude_mask
    return select(magnitude > encoding.largest, nan, select(magnitude == 0, 0, grad))


def gradient_stage(x_is: Encoding, y_is: Encoding, dtype: str, nan: int) -> Stage:
    """Where x is not broadcast."""
    x, y, g = Input(x_is.bits), Input(y_is.bits), Input(bits_of(dtype))
    grad = select(
        (x < x_is.sign_limit) ^ (y < y_is.sign_limit), _negated_float(g) if "float" in dtype else -g, g
    )
    return Stage([x, y, g], [Result(_special(x, x_is, grad, nan), g.stored)])


def summed_stage(x_is: Encoding, y_is: Encoding, dtype: str) -> Stage:
    """Where it is: sign(x) * sum(sign(y) * g), in 64 bits. The planner checks that integers need no NaN."""
    x, y, g = Input(x_is.bits, ROW), Input(y_is.bits), Input("uint8" if dtype == "bool" else dtype)
    terms = g.converted("float64" if "float" in dtype else "int64")
    total = row_sum(select(y < y_is.sign_limit, -terms, terms))
    grad = _special(x, x_is, select(x < x_is.sign_limit, -total, total), math.nan if "float" in dtype else 0)
    return Stage([x, y, g], [Result(select(Length("int64") == 0, 0, grad), dtype, ROW)])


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
