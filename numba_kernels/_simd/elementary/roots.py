"""The hypotenuse and the cube root."""

from __future__ import annotations

import math

from numba import types

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, from_bits, select, to_bits
from .exact import absolute, copysign, sqrt
from .steps import amended, exponent_bias, polynomial

# Taylor's series of ((1 - e)**(-1/3) - 1) / e.
_INVERSE_CUBE_ROOT = (1 / 3, 2 / 9, 14 / 81)


def _scaled_hypot(a: Vector, b: Vector, is_small: Vector) -> Vector:
    magnifier = a.by_precision(2.0**100, 2.0**700)
    scale = select(is_small, a.spread(magnifier), 1 / magnifier)
    scaled_a, scaled_b = a * scale, b * scale
    length = sqrt(fma(scaled_a, scaled_a, scaled_b * scaled_b)) / scale
    return select((absolute(a) == math.inf) | (absolute(b) == math.inf), math.inf, length)


@traced
@costs(POLYNOMIAL)
def hypot(a: Vector, b: Vector) -> Vector:
    """Within 2 ulp. It is infinite if either side is, even beside NaN."""
    square = fma(a, a, b * b)
    is_small = square < a.by_precision(2.0**-100, 2.0**-900)
    # Two zeros are common, and need no scaling.
    has_underflowed = is_small & (from_bits(to_bits(a) | to_bits(b)) != 0.0)
    is_rare = has_underflowed | ((square < math.inf) ^ True)
    return amended(sqrt(square), is_rare, lambda: _scaled_hypot(a, b, is_small))


def _rough_inverse_cube_root(x: Vector) -> Vector:
    """Within 3.5%. A float's bits are nearly its logarithm, so this takes a third of its top 32, negated."""
    low_bits = x.by_precision(0, 32)
    binade = x.by_precision(2.0**23, 2.0**20)
    top = (to_bits(x) >> low_bits).converted(types.int32).converted(types.float32)
    # The bits lag the logarithm by up to 0.086 of a binade, and this offset evens out the error.
    offset = (4 / 3 * exponent_bias(x) - 0.0662) * binade
    root_top = fma(top, -1 / 3, offset).converted(types.int32, "fptosi")
    return from_bits(root_top.converted(to_bits(x).kind.element) << low_bits)


@traced
@costs(POLYNOMIAL)
def cbrt(x: Vector) -> Vector:
    """Within 2 ulp. It refines x**(-1/3), which takes no division."""
    size = absolute(x)
    # Toward 1, so that no cube overflows and no residual underflows.
    is_small = size < 1.0
    step = x.by_precision(2.0**16, 2.0**32)
    cube = size * select(is_small, x.spread(step**3), step**-3)
    inverse = _rough_inverse_cube_root(cube)
    # The first round leaves an error of 2e-5, and the second one of 4e-14.
    for terms in x.by_precision([3], [3, 2]):
        error = fma(cube * inverse * inverse, -inverse, 1.0)
        inverse = fma(inverse * error, polynomial(error, _INVERSE_CUBE_ROOT[:terms]), inverse)
    slope = inverse * inverse
    root = cube * slope
    root = fma(fma(root * root, -root, cube), slope * (1 / 3), root)  # Newton's step
    root = root * select(is_small, x.spread(1 / step), step)
    return select(size == math.inf, x, copysign(root, x))
