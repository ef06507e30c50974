"""The error function, and the normal distribution."""

from __future__ import annotations

import math

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, minimum, select
from .exact import absolute, signbit
from .exponential import EXPM1_SLOPE, scaled, split, within_range
from .logarithm import log_of_normal
from .steps import Fit, clamp, exponent_bias, long_product

# erf(x) = x * U / (|x| * U + V), for polynomials U and V in |x|, within 2.0e-8 and 2.9e-17.
# V / (|x| * U) is erfc / erf. As that falls, the rounding errors of both polynomials stop mattering, where a
# plain rational function would scatter by several ulp around 1. Their common scale keeps the constant terms
# just below 2, where a rounding is relatively smallest.
_ERF_U = Fit(
    (1.9656365, -0.40371037, 0.2991017, 0.08952225, 0.0347228, 0.0028702158, 0.012501972, -0.0030038953,
     0.0016160592),
    (1.9193729632294667, -0.5136503151115699, 0.4228523823195145, 0.07121591242078809, 0.04527083716407615,
     0.015054123798334677, 0.009965816526746532, 0.0023642272644368916, 0.0008190698481979814,
     0.0005006229527109362, 9.242251284605298e-05, -1.9658333837747746e-05, 8.857401926699236e-05,
     -8.079919314832226e-05, 7.796744027094707e-05, -5.9765024228904827e-05, 3.837580055430732e-05,
     -1.9821129080515118e-05, 8.231911946872556e-06, -2.699515941257077e-06, 6.872901850597587e-07,
     -1.3129413292589676e-07, 1.78691363478038e-08, -1.5564493316450634e-09, 6.736227814767269e-11),
)  # fmt: skip
_ERF_V = Fit(
    (1.742, -2.3234127, 1.2493768, -0.33838218, 0.046132028, -0.0025310065),
    (1.7009999999999998, -2.3745837027486174, 1.4553934818131313, -0.5114758363117842, 0.11271870983400227,
     -0.015949526505622657, 0.0014149260566046434, -7.194284483802145e-05, 1.605003648222569e-06),
)  # fmt: skip
# erfc(x) * exp(x**2) for all x >= 0, within 4.5e-8 and 9.7e-18. No term is negative, so none cancels.
_ERFCX_NUMERATOR = Fit(
    (1.0, 1.3397373, 0.8422171, 0.28367937, 0.044853225),
    (1.0, 2.425613538619961, 2.9067690953162355, 2.2301609625172416, 1.2033370838982949, 0.4753649696456971,
     0.1391520661717054, 0.02986630084902311, 0.004520342622106904, 0.00043950320681890775,
     2.1176429339140004e-05),
)  # fmt: skip
_ERFCX_DENOMINATOR = Fit(
    (1.0, 2.468119, 2.6271486, 1.5324824, 0.5028097, 0.079500265),
    (1.0, 3.5539927057154754, 5.917020424454878, 6.105063613101284, 4.34864414032814, 2.2522206202783215,
     0.868641291577334, 0.2506278977664193, 0.05332613952790276, 0.00803086580983071, 0.0007789991514114973,
     3.753424373058725e-05),
)  # fmt: skip
_ROOT_OF_HALF = math.sqrt(0.5)


@traced
@costs(POLYNOMIAL)
def erf(x: Vector) -> Vector:
    """It is odd to the bit, and never beyond 1."""
    limit = x.by_precision(3.92, 5.923)  # from there on erf rounds to 1, and there the ratio does too
    x = clamp(x, -limit, limit)
    size = absolute(x)
    u = _ERF_U(size)
    v = _ERF_V(size)
    return x * u / fma(size, u, v)


def _far_out(like: Vector) -> float:
    """From here on 1 is nothing beside x**2, and so far no polynomial overflows."""
    return like.by_precision(2.0**14, 2.0**30)


def _bounded_size(x: Vector) -> Vector:
    return minimum(_far_out(x), absolute(x))


def _erfcx(size: Vector, factor: float = 1.0) -> Vector:
    return _ERFCX_NUMERATOR(size, factor) / _ERFCX_DENOMINATOR(size)


def _times_bell(factor: Vector, size: Vector, rate: float) -> Vector:
    """factor * exp(-rate * size**2), for a rate that is a power of two. The square is not rounded."""
    exponent, exponent_low = long_product(size * -rate, size)
    r, shifted = split(within_range(exponent), lift=exponent_bias(size))
    r = r + clamp(exponent_low, -1e-4, 1e-4)  # larger only if out of range
    return scaled(fma(factor * r, EXPM1_SLOPE(r), factor), shifted, exponent)


@traced
@costs(POLYNOMIAL)
def erfc(x: Vector) -> Vector:
    """1 - erf(x) within 12 ulp, however small it is."""
    size = _bounded_size(x)
    tail = _times_bell(_erfcx(size), size, 1.0)
    return select(signbit(x), 2.0 - tail, tail)


def _tail_over_bell(size: Vector) -> Vector:
    """ndtr(-size) * exp(size**2 / 2). It changes so slowly that its argument may be rounded."""
    return _erfcx(size * _ROOT_OF_HALF, 0.5)


@traced
@costs(POLYNOMIAL)
def ndtr(x: Vector) -> Vector:
    """The standard normal distribution function, within 12 ulp, however small it is."""
    size = _bounded_size(x)
    tail = _times_bell(_tail_over_bell(size), size, 0.5)
    return select(signbit(x), tail, 1.0 - tail)


@traced
@costs(POLYNOMIAL)
def log_ndtr(x: Vector) -> Vector:
    """log(ndtr(x)) within 12 ulp, in both tails."""
    size = _bounded_size(x)
    ratio = _tail_over_bell(size)
    tail = _times_bell(ratio, size, 0.5)
    body = 1.0 - tail
    # One logarithm serves both sides. On the right, what rounding took from its argument is put back.
    is_left = signbit(x)
    logarithm = log_of_normal(select(is_left, ratio, body))
    return -(select(is_left, 0.5 * x * x, tail - (1.0 - body)) - logarithm)


@traced
@costs(POLYNOMIAL)
def log_ndtr_slope(x: Vector) -> Vector:
    """The derivative of `log_ndtr`, within 12 ulp: the density over the distribution function."""
    size = _bounded_size(x)
    ratio = _tail_over_bell(size)
    bell = _times_bell(x.spread(1.0), size, 0.5)
    is_left = signbit(x)
    # On the left the bell cancels, and far out the slope is -x.
    density = select(is_left, 1.0, bell) * (1 / math.sqrt(2 * math.pi))
    slope = density / select(is_left, ratio, fma(-ratio, bell, 1.0))
    return select(x < -_far_out(x), -x, slope)
