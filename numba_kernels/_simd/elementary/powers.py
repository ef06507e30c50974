"""x**y = exp(y * log(x)).

`exp` turns the absolute error of a product as large as 709 into a relative one, so the logarithm and the
product need ten more bits than a float has. A name that ends in `_low` holds what its namesake leaves out.
"""

from __future__ import annotations

import math

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, select
from .exact import absolute, copysign, rint
from .exponential import EXPM1_SLOPE, scaled, split, within_range
from .logarithm import decompose, is_outside
from .steps import amended, clamp, exponent_bias, ln2_parts, long_product, polynomial


def _long_sum(larger: Vector, smaller: Vector) -> tuple[Vector, Vector]:
    """The sum and its rounding error."""
    rounded = larger + smaller
    return rounded, (larger - rounded) + smaller


def _long_log(x: Vector) -> tuple[Vector, Vector]:
    """log(x) = k * ln 2 + 2 * atanh(s), with s = f / (2 + f), as a sum of two floats."""
    k, f = decompose(x)
    s = f / (2.0 + f)
    # The division leaves the remainder f - s * (2 + f), which adds remainder / (1 + s) to the logarithm.
    sf, sf_low = long_product(s, f)
    correction = (fma(s, -2.0, f) - sf - sf_low) / (1.0 + s)
    # 2 * atanh(s) / s = 2 + 2z/3 + 2z**2/5 + ..., with z = s**2 < 0.03. Only two terms need low parts.
    z, z_low = long_product(s, s)
    term, term_low = long_product(z, x.spread(2 / 3))
    two_thirds_low = x.by_precision(-(2.0**-24) / 3, 2.0**-53 / 3)
    rest = polynomial(z, [two_thirds_low, *(2 / odd for odd in range(5, x.by_precision(13, 25), 2))])
    ratio, ratio_low = _long_sum(x.spread(2.0), term)
    ratio_low = fma(z, rest, fma(z_low, 2 / 3, term_low) + ratio_low)
    near, near_low = long_product(s, ratio)
    ln2, ln2_low = ln2_parts(x)
    total, total_low = _long_sum(k * ln2, near)
    return _long_sum(total, fma(s, ratio_low, fma(k, ln2_low, near_low + correction + total_low)))


def _special(x: Vector, y: Vector, magnitude: Vector) -> Vector:
    """x**y by IEEE 754's rules, given |x|**y for the lanes where x is finite and not 0."""
    is_extreme = (x == 0.0) | (absolute(x) == math.inf)
    extreme = select((x == 0.0) ^ (y > 0.0), x.spread(math.inf), 0.0)
    magnitude = select(is_extreme, extreme, magnitude)
    half = y * 0.5
    is_odd = (rint(y) == y) & (rint(half) != half)
    result = select(is_odd, copysign(magnitude, x), magnitude)
    is_complex = (x < 0.0) & (x > -math.inf) & (rint(y) != y)
    is_undefined = is_complex | (x != x) | (y != y)
    return select((x == 1.0) | (y == 0.0), 1.0, select(is_undefined, math.nan, result))


@traced
@costs(POLYNOMIAL)
def power(x: Vector, y: Vector) -> Vector:
    """x**y within 2 ulp. It is exact for a power of two to a whole power."""
    log, log_low = _long_log(absolute(x))
    # Beyond 1e20 every result is 0, 1 or infinity, and the product would overflow.
    finite = clamp(y, -1e20, 1e20)
    exponent, exponent_low = long_product(finite, log)
    r, shifted = split(within_range(exponent), lift=exponent_bias(x))
    r = r + clamp(fma(finite, log_low, exponent_low), -1e-4, 1e-4)  # larger only if out of range
    magnitude = scaled(fma(r, EXPM1_SLOPE(r), 1.0), shifted, exponent)
    return amended(magnitude, is_outside(x) | (y != y), lambda: _special(x, y, magnitude))
