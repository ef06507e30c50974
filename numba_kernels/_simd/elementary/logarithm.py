"""Logarithms. All rest on x = 2**k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math
from collections.abc import Callable

from numba import types

from ..._compiler.functions import traced
from ..costs import POLYNOMIAL, costs
from ..vector import Vector, fma, from_bits, maximum, minimum, select, to_bits
from .exact import absolute, copysign
from .exponential import magnified_exp
from .steps import MAGNIFIER, MAGNIFIER_BITS, Fit, amended, has_fma, mantissa_bits

# (2 * atanh(s) - 2s) / s**3 in s**2. For the f above, |s| < 0.172, and atanh is within 8.1e-10 and 1.2e-18.
_ATANH = Fit(
    (0.66666776, 0.39977583, 0.29870805),
    (0.6666666666666734, 0.39999999999416613, 0.2857142874204279, 0.22222198602687862, 0.18183563016889587,
     0.153140795868267, 0.14795695437766657),
)  # fmt: skip
# For f up to 1, s is up to 1/3, and it is within 4.6e-9 and 1.3e-18.
_ATANH_TO_A_THIRD = Fit(
    (0.6666641, 0.40021735, 0.27998665, 0.2802636),
    (0.6666666666666631, 0.4000000000015619, 0.28571428547961775, 0.22222223964030238, 0.1818174410098512,
     0.15386556565761333, 0.13301013654286017, 0.1210579471766427, 0.08341284196792663, 0.17016524554171666),
)  # fmt: skip
# A base is given as its scalar logarithm.
_Base = Callable[[float], float]


def _shift(x: Vector) -> Vector:
    """-k in the place of the exponent, for a positive normal x. Adding it to bits divides by 2**k."""
    below_sqrt_two = x.by_precision(0x3FB504F2, 0x3FF6A09E667F3BCC)
    return (below_sqrt_two - to_bits(x)) & -(1 << mantissa_bits(x))


def _exponent(shift: Vector, like: Vector) -> tuple[Vector, float]:
    """k as count * unit. Before AVX-512, only 32-bit integers convert to floats in one instruction."""
    top_bits = (shift >> shift.by_precision(0, 32)).converted(types.int32)
    return top_bits.converted(like.kind.element), like.by_precision(-(2.0**-23), -(2.0**-20))


def _excess(x: Vector, shift: Vector) -> Vector:
    """f, exactly."""
    return from_bits(to_bits(x) + shift) - 1.0


def decompose(x: Vector) -> tuple[Vector, Vector]:
    """(k, f) for a positive finite x, which may be subnormal."""
    is_small = x < 1 / MAGNIFIER
    x = select(is_small, x * MAGNIFIER, x)
    shift = _shift(x)
    k = fma(*_exponent(shift, x), select(is_small, x.spread(-MAGNIFIER_BITS), 0.0))
    return k, _excess(x, shift)


def _near_one(f: Vector, atanh: Fit, one: float = 1.0) -> Vector:
    """log(1 + f) = 2 * atanh(s) with s = f / (2 + f). As 2s = f - s * f, the leading term is not rounded.

    Both f and the result are multiplied by `one`.
    """
    s = f / (f + 2 * one)
    square = s * s
    return fma(s, fma(square, atanh(square, one), -f), f)


def _assemble(count: Vector, unit: float, f: Vector, base: _Base) -> Vector:
    """The logarithm of 2**(count * unit) * (1 + f). With a negative unit, a zero f keeps its sign."""
    rest = _near_one(f, _ATANH) * base(math.e)
    if base is math.log10:  # log10(2) in two parts, or log10(1000) would miss 3
        return fma(count, unit * 0.30078125, fma(count, unit * 2.4874566398119521e-4, rest))
    return fma(count, unit * base(2), rest)


def is_outside(x: Vector, top: int = 0) -> Vector:
    """Whether x is not a positive normal float, or is in the `top` highest binades, in one comparison."""
    binade = 1 << mantissa_bits(x)
    return to_bits(x) + (top + 1) * binade < (top + 2) * binade  # whatever is too large wraps round


def log_of_normal(x: Vector, base: _Base = math.log) -> Vector:
    """With no branch, for a positive normal x."""
    shift = _shift(x)
    return _assemble(*_exponent(shift, x), _excess(x, shift), base)


def log_of_any(x: Vector, base: _Base = math.log) -> Vector:
    """With no branch either, but slower."""
    k, f = decompose(x)
    special = select(x == 0.0, -math.inf, select(x > 0.0, x, math.nan))
    return select((x > 0.0) & (x < math.inf), _assemble(k, 1.0, f, base), special)


def log1p_of_moderate(x: Vector) -> Vector:
    """With no branch, where 1 + x is positive and below the top two binades.

    The rounded sum gives only k, and f = x * 2**-k + (2**-k - 1) loses nothing of x.
    """
    shift = _shift(1.0 + x)
    scale = from_bits(to_bits(x.spread(1.0)) + shift)
    return _assemble(*_exponent(shift, x), fma(x, scale, -(1.0 - scale)), math.log)


def _log(x: Vector, base: _Base) -> Vector:
    return amended(log_of_normal(x, base), is_outside(x), lambda: log_of_any(x, base))


@traced
@costs(POLYNOMIAL)
def log(x: Vector) -> Vector:
    return _log(x, math.log)


@traced
@costs(POLYNOMIAL)
def log2(x: Vector) -> Vector:
    """It is exact for a power of two."""
    return _log(x, math.log2)


@traced
@costs(POLYNOMIAL)
def log10(x: Vector) -> Vector:
    """It is exact for the float nearest to a power of ten."""
    return _log(x, math.log10)


@traced
@costs(POLYNOMIAL)
def log1p(x: Vector) -> Vector:
    total = 1.0 + x
    return amended(log1p_of_moderate(x), is_outside(total, top=2), lambda: log_of_any(total))


@traced
@costs(POLYNOMIAL)
def log1p_nonnegative(x: Vector) -> Vector:
    """log(1 + x) for x >= 0, within 3 ulp, and with no branch for infinity or NaN. A negative x gives NaN."""
    shift = _shift(1.0 + x)
    finite = _assemble(*_exponent(shift, x), select(shift == 0, x, _excess(1.0 + x, shift)), math.log)
    return select(x >= 0.0, select(x == math.inf, x, finite), math.nan)


@traced
@costs(POLYNOMIAL)
def logaddexp(a: Vector, b: Vector) -> Vector:
    """max(a, b) + log1p(exp(-|a - b|)), which is NumPy's formula, with a - b rounded as it is there.

    The terms cancel near a result of 0, so it is within 4 ulp of the larger term or of the result.
    """
    larger = maximum(a, b)
    # Equal infinities have no difference. Of the two orders of operands, one passes a NaN on.
    ratio = magnified_exp(select(a == b, 0.0, minimum(b, a) - larger))
    # The second term is magnified, since a subnormal one still counts beside a tiny first one.
    term = _near_one(ratio, _ATANH_TO_A_THIRD, MAGNIFIER)
    total = fma(term, 1 / MAGNIFIER, larger)
    if has_fma():
        return total
    return select(absolute(larger) < 1.0, fma(larger, MAGNIFIER, term) / MAGNIFIER, total)


@traced
@costs(POLYNOMIAL)
def log_expit(x: Vector) -> Vector:
    """-log(1 + exp(-x)), within 4 ulp: the terms of this `logaddexp` never cancel."""
    return -logaddexp(-x, x.spread(0.0))


@traced
@costs(POLYNOMIAL)
def logit(p: Vector) -> Vector:
    """log(p / (1 - p)) within 4 ulp, also near its zero.

    Its size is log1p(|2p - 1| / min(p, 1 - p)), where neither difference is rounded if it cancels.
    """
    excess = fma(p, 2.0, -1.0)
    lesser = minimum(1.0 - p, p)
    usual = copysign(log1p_of_moderate(absolute(excess) / lesser), excess)
    is_extreme = is_outside(lesser * 0.125)  # then the ratio might not be moderate
    return amended(usual, is_extreme, lambda: log_of_any(select(p < 0.5, p, p / (1.0 - p))))


def _drops_logarithm(x: Vector, y: Vector) -> Vector:
    return (x == 0.0) & (y == y)


@traced
@costs(POLYNOMIAL)
def xlogy(x: Vector, y: Vector) -> Vector:
    """x * log(y), but 0 where x is 0 and y is not NaN."""
    vanishes = _drops_logarithm(x, y)
    # The zeros of a sparse distribution stay off the rare path of `log`.
    return select(vanishes, 0.0, x) * log(select(vanishes, 1.0, y))


@traced
@costs(POLYNOMIAL)
def xlog1py(x: Vector, y: Vector) -> Vector:
    """x * log1p(y), but 0 where x is 0 and y is not NaN. It is within 4 ulp."""
    vanishes = _drops_logarithm(x, y)
    return select(vanishes, 0.0, x) * log1p(select(vanishes, 0.0, y))
