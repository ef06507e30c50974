"""`copysign` and its gradient, on bit patterns, so that every value and NaN payload is exact.

Every operand is seen as signed integers of its size, so dtypes of one size share their kernels.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.spans import copy_run
from ..._runtime.kernels import Constant
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load, store
from ..._simd.pointer import Pointer, address_of, itemsize, pointer_like, stack_like
from ..._simd.vector import Vector, select

#: What a ufunc loop's dtype holds.
UNSIGNED, SIGNED, FLOATING = range(3)
_STAGED = 512


class Encoding(NamedTuple):
    """How the bits of some dtype read as signed integers."""

    #: Values below this are negative: 0, or the least integer for a dtype without signs.
    sign_limit: int
    #: What leaves 0 for a zero alone, and the largest finite value that it leaves.
    magnitude_mask: int
    largest: int

    @inline
    def is_negative(self, bits: Vector) -> Vector:
        return bits < self.sign_limit

    @inline
    def is_zero(self, bits: Vector) -> Vector:
        return bits & self.magnitude_mask == 0

    @inline
    def is_not_finite(self, bits: Vector) -> Vector:
        return bits & self.magnitude_mask > self.largest


@inline
def _negated_where(flip: Vector, values: Pointer, lanes: Lanes, is_float: int) -> Vector:
    bits = load(values, lanes)
    return select(flip, bits ^ (-1 << (8 * itemsize(values) - 1)) if is_float else -bits, bits)


class Copysign(NamedTuple):
    """For an x and a y that both have signs."""

    is_float: Constant

    @inline
    def apply(self, x: Pointer, y: Pointer, unused: Pointer, lanes: Lanes) -> Vector:
        return _negated_where((load(x, lanes) < 0) ^ (load(y, lanes) < 0), x, lanes, self.is_float)


class CopysignGrad(NamedTuple):
    """The gradient where x is not broadcast."""

    x: Encoding
    y: Encoding
    is_float: Constant
    nan: int

    @inline
    def apply(self, x: Pointer, y: Pointer, g: Pointer, lanes: Lanes) -> Vector:
        bits = load(x, lanes)
        grad = _negated_where(
            self.x.is_negative(bits) ^ self.y.is_negative(load(y, lanes)), g, lanes, self.is_float
        )
        return select(self.x.is_not_finite(bits), self.nan, select(self.x.is_zero(bits), 0, grad))


@inline
def _feeds(operands: Pointer, steps: Pointer, which: int, count: int) -> bool:
    """Whether writing the result may change elements of an input that are still to be read."""
    out_first, out_last = operands[2], operands[2] + (count - 1) * steps[2]
    first, last = operands[which], operands[which] + (count - 1) * steps[which]
    if first == out_first and last == out_last:
        return first == last
    return min(first, last) <= max(out_first, out_last) and min(out_first, out_last) <= max(first, last)


def ufunc_loop(operands: Pointer, dimensions: Pointer, steps: Pointer, kind: Pointer) -> None:
    """A NumPy inner loop. Its last argument has the words' type, and an address that says what they hold."""
    size, count, staging = itemsize(kind), dimensions[0], stack_like(kind, 1536)
    # `reduce` and `accumulate` feed each result into the next, which a vector would skip.
    widest = 1 if _feeds(operands, steps, 0, count) or _feeds(operands, steps, 1, count) else _STAGED
    for first in range(0, count, widest):
        width, x, y = min(widest, count - first), staging, staging
        for which in range(2):
            x, y = y, pointer_like(kind, operands[which] + first * steps[which])
            if steps[which] != size:
                copy_run(staging + which * _STAGED, size, y, steps[which], width)
                y = staging + which * _STAGED
        out = pointer_like(kind, operands[2] + first * steps[2])
        goal = out if steps[2] == size else staging + 2 * _STAGED
        for lanes in vectors(goal, width):
            signed = Copysign(address_of(kind) // FLOATING).apply(x, y, y, lanes)
            store(goal, lanes, signed if address_of(kind) != UNSIGNED else load(x, lanes))
        if steps[2] != size:
            copy_run(out, steps[2], goal, size, width)
