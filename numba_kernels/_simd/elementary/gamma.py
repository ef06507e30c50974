"""The logarithm of the gamma function, and its derivative.

Each is a rational function up to `_ASYMPTOTIC`, and Stirling's series from there. Both ranges share one
logarithm and one division. Negative arguments are reflected, on a slower path.
"""

from __future__ import annotations

import math

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, minimum, select
from .exact import absolute, rint
from .logarithm import log, log_of_any
from .steps import Fit, amended
from .trigonometric import near_sine

_ASYMPTOTIC = 8.0
# Closer to 0 than this, the pole there is all that counts.
_NEAR_POLE = 1e-18
# gammaln(1 + t) / (t * (t - 1)) for t from 0 to 7, within 2.9e-8 and 3.2e-17. No term is negative.
_GAMMALN_NUMERATOR = Fit(
    (0.5772157, 0.68913436, 0.20982154, 0.014533846, 5.437016e-05),
    (0.5772156649015329, 1.7875397649891631, 2.1806197350922303, 1.3390509948717082, 0.4403061957166941,
     0.07664460911563575, 0.006591630300954976, 0.00024116277919499472, 2.6699289391277327e-06,
     1.7234693033276817e-09),
)  # fmt: skip
_GAMMALN_DENOMINATOR = Fit(
    (1.0, 1.6187788, 0.78204596, 0.12092314, 0.00430456),
    (1.0, 3.5217185830507756, 5.004874169113224, 3.6974984636211587, 1.5288367516668366, 0.3562762800607084,
     0.04505403668699261, 0.0028327878221261924, 7.456631300733882e-05, 5.512001729538944e-07),
)  # fmt: skip
# x * (gammaln(x) - (x - 1/2) * log(x) + x - log(2 * pi) / 2) in 1 / x**2. It leaves 1.9e-10 and 2.3e-17.
_GAMMALN_SERIES = Fit(
    (0.083333276, -0.0027624713),
    (0.08333333333331697, -0.00277777775657661, 0.0007936431077711756, -0.0005940952910251086,
     0.0007663349645175686),
)  # fmt: skip
# x * digamma(x) / (x - its positive zero) for x from 0 to 8, within 8.1e-8 and 1.3e-18.
_DIGAMMA_NUMERATOR = Fit(
    (0.6841667, 1.9150804, 1.2055632, 0.19771942, 0.0057018124),
    (0.6841666717870696, 2.4947978863189553, 2.9729677674976442, 1.6411028970232724, 0.4718969997181788,
     0.07282767017849888, 0.0058663567344404265, 0.00022526089335536938, 3.3824216796981538e-06,
     1.2095159604402194e-08),
)  # fmt: skip
_DIGAMMA_DENOMINATOR = Fit(
    (1.0, 1.5377675, 0.60423356, 0.06256281, 0.0010465002),
    (1.0, 2.385094449154309, 2.1188075571370817, 0.9239782760061859, 0.21590491018508326,
     0.027398042260604816, 0.001814158963980076, 5.652074916253135e-05, 6.649542541884576e-07,
     1.6771078817850844e-09),
)  # fmt: skip
# x**2 * (log(x) - 1 / 2x - digamma(x)) in 1 / x**2. It leaves 2.8e-10 and 9.4e-19.
_DIGAMMA_SERIES = Fit(
    (0.083332926, -0.008248597),
    (0.08333333333332585, -0.008333333323912222, 0.0039682500095763636, -0.0041658982573369845,
     0.007499546435249663, -0.01727094138212955),
)  # fmt: skip


def _gammaln_of_size(x: Vector) -> Vector:
    # Below 1 it is gammaln(1 + x) - log(x).
    is_below_one = x < 1.0
    is_large = x > _ASYMPTOTIC
    small = minimum(_ASYMPTOTIC, x)
    t = select(is_below_one, small, small - 1.0)
    numerator = t * (t - 1.0) * _GAMMALN_NUMERATOR(t)
    quotient = select(is_large, 1.0, numerator) / select(is_large, x, _GAMMALN_DENOMINATOR(t))
    logarithm = log(x)
    rest = fma(quotient, _GAMMALN_SERIES(quotient * quotient), (math.log(2 * math.pi) - 1) / 2)
    stirling = fma(x - 0.5, logarithm - 1.0, rest)
    # Adding 0 makes the -0 at x = 1 positive.
    return select(is_large, stirling, quotient + select(is_below_one, -logarithm, 0.0))


def _reflected_gammaln(x: Vector, of_size: Vector) -> Vector:
    """|gamma(x) * gamma(-x)| = pi / |x * sin(pi * x)|"""
    fraction = x - rint(x)
    result = -log_of_any(absolute(x * near_sine(fraction * math.pi)) * (1 / math.pi)) - of_size
    return select(x == -math.inf, x, select(fraction == 0.0, math.inf, result))


@traced
@costs(POLYNOMIAL)
def gammaln(x: Vector) -> Vector:
    """log(|gamma(x)|) within 12 ulp for x >= 0, also near its zeros.

    For a negative x it is a difference, within 12 ulp of the largest of itself, gammaln(-x) and 1.
    At -inf it is -inf, as SciPy's is.
    """
    of_size = _gammaln_of_size(absolute(x))
    return amended(of_size, x < -_NEAR_POLE, lambda: _reflected_gammaln(x, of_size))


def _digamma_of_size(x: Vector) -> Vector:
    is_large = x > _ASYMPTOTIC
    small = minimum(_ASYMPTOTIC, x)
    zero, zero_low = x.by_precision(
        (1.4616321325302124, 1.2438149938918909e-08), (1.4616321449683622, 9.549995429965697e-17)
    )
    numerator = (small - zero - zero_low) * _DIGAMMA_NUMERATOR(small)
    quotient = select(is_large, 1.0, numerator) / select(is_large, x, small * _DIGAMMA_DENOMINATOR(small))
    stirling = fma(-quotient, fma(quotient, _DIGAMMA_SERIES(quotient * quotient), 0.5), log(x))
    return select(is_large, stirling, quotient)


def _reflected_digamma(x: Vector, of_size: Vector) -> Vector:
    """digamma(x) = digamma(-x) - 1 / x - pi / tan(pi * x)"""
    fraction = x - rint(x)
    cosine = near_sine((0.5 - absolute(fraction)) * math.pi)
    result = of_size - 1.0 / x - math.pi * cosine / near_sine(fraction * math.pi)
    return select(x > -_NEAR_POLE, -of_size, select(fraction == 0.0, math.nan, result))


@traced
@costs(POLYNOMIAL)
def digamma(x: Vector) -> Vector:
    """The derivative of `gammaln`, within 12 ulp for x >= 0.

    For a negative x it is within 12 ulp of the largest of itself, digamma(-x) and 1, and NaN at the poles.
    """
    of_size = _digamma_of_size(absolute(x))
    return amended(of_size, x < 0.0, lambda: _reflected_digamma(x, of_size))
