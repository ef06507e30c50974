"""The angles of sines, cosines and tangents."""

from __future__ import annotations

import math

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, select
from .exact import absolute, copysign, signbit, sqrt
from .steps import Fit

# (arcsin(s) - s) / s**3 in s**2, for s <= 1/2. The arcsine is within 4.9e-9 and 1.5e-17.
_ARCSINE = Fit(
    (0.16666752, 0.074953005, 0.04547007, 0.024180735, 0.042164687),
    (0.1666666666666541, 0.0750000000033624, 0.04464285682896937, 0.030381959111071815, 0.022371758650806116,
     0.01735969607670447, 0.013885317342877951, 0.01216870080119386, 0.0065300675020534, 0.01952285798652046,
     -0.016216257187775276, 0.03190711389261307),
)  # fmt: skip
# (arctan(t) - t) / t**3 in t**2, for t <= 1. The arctangent is within 1.7e-8 and 4.6e-18.
_ARCTANGENT = Fit(
    (-0.33333153, 0.19993791, -0.14211206, 0.10666581, -0.07553376, 0.04322463, -0.016375165, 0.0029223498),
    (-0.3333333333333307, 0.19999999999951482, -0.14285714282576148, 0.11111111007054844,
     -0.09090907003488281, 0.07692279845041193, -0.06666404104133067, 0.05880528088178364,
     -0.052535197504955417, 0.04722326198267134, -0.042191891375072885, 0.03664211269843847,
     -0.029904169063981766, 0.02198522332387882, -0.013900897777298013, 0.007196734841705065,
     -0.002885034004936296, 0.0008313613998605444, -0.00015216917245479235, 1.3225882640052541e-05),
)  # fmt: skip


def _folded_arcsine(x: Vector) -> tuple[Vector, Vector]:
    """(whether |x| > 1/2, an angle). That is arccos(|x|) / 2 if so, and otherwise arcsin(|x|)."""
    size = absolute(x)
    is_steep = size > 0.5
    square = select(is_steep, fma(size, -0.5, 0.5), size * size)
    sine = select(is_steep, sqrt(square), size)
    return is_steep, fma(sine * square, _ARCSINE(square), sine)


@traced
@costs(POLYNOMIAL)
def arcsin(x: Vector) -> Vector:
    """Within 4 ulp."""
    is_steep, angle = _folded_arcsine(x)
    return copysign(select(is_steep, fma(angle, -2.0, math.pi / 2), angle), x)


@traced
@costs(POLYNOMIAL)
def arccos(x: Vector) -> Vector:
    """Within 2 ulp."""
    is_steep, angle = _folded_arcsine(x)
    angle = copysign(angle, x)
    nearest_end = select(signbit(x), x.spread(math.pi), 0.0)
    return select(is_steep, fma(angle, 2.0, nearest_end), math.pi / 2 - angle)


def _first_quadrant(tangent: Vector, is_steep: Vector) -> Vector:
    """The angle of a tangent up to 1, which where `is_steep` is taken from the other axis."""
    square = tangent * tangent
    angle = fma(tangent * square, _ARCTANGENT(square), tangent)
    return select(is_steep, math.pi / 2 - angle, angle)


@traced
@costs(POLYNOMIAL)
def arctan(x: Vector) -> Vector:
    """Within 4 ulp."""
    size = absolute(x)
    is_steep = size > 1.0
    return copysign(_first_quadrant(select(is_steep, 1.0 / size, size), is_steep), x)


@traced
@costs(POLYNOMIAL)
def arctan2(y: Vector, x: Vector) -> Vector:
    """Within 4 ulp."""
    rise, run = absolute(y), absolute(x)
    is_steep = rise > run
    tangent = select(is_steep, run, rise) / select(is_steep, rise, run)
    # Two zeros lie on the axis, and two infinities on the diagonal.
    tangent = select(rise == run, select(run == 0.0, run, 1.0), tangent)
    angle = _first_quadrant(tangent, is_steep)
    return copysign(select(signbit(x), math.pi - angle, angle), y)
