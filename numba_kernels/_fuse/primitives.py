"""The element-wise operations, by NumPy's names: for each its dtypes, its vector code and its derivative."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .._core.exponentials import below_any_peak, below_peak
from .._simd import elementary, halves
from .._simd.costs import ROOT, costs
from .._simd.elementary import absolute
from .._simd.vector import Vector, select
from .graph import Term, where

_LN2 = math.log(2)


class Primitive(NamedTuple):
    vector: Callable[..., Vector]
    #: For each operand, `(g, y, *operands)` gives its cotangent from that of the result y. None is 0.
    derivatives: tuple[Callable[..., Term] | None, ...] = ()
    #: The kinds of dtype that it computes in.
    kinds: str = "f"
    #: For each operand that the result may not depend on: `(*operands)` gives the mask of where it does.
    reaches: tuple[Callable[..., Term] | None, ...] = ()


def same(x: Vector) -> Vector:
    return x


def magnitude(x: Vector) -> Vector:
    return absolute(x) if x.is_float else select(x < 0, -x, x)


def sign(x: Vector) -> Vector:
    return select(x > 0, x.spread(1), select(x < 0, x.spread(-1), select(x == 0, 0, x)))


def greatest(a: Vector, b: Vector) -> Vector:
    return select(a != a, a, select(a > b, a, b))


def least(a: Vector, b: Vector) -> Vector:
    return select(a != a, a, select(a < b, a, b))


def invert(mask: Vector) -> Vector:
    return mask ^ True


def is_nan(x: Vector) -> Vector:
    return x != x


def is_infinite(x: Vector) -> Vector:
    return absolute(x) == math.inf


def is_finite(x: Vector) -> Vector:
    return absolute(x) < math.inf


def as_float16(x: Vector) -> Vector:
    return halves.widen("float16", halves.narrow("float16", x.converted(types.float32)))


def as_bfloat16(x: Vector) -> Vector:
    return halves.widen("bfloat16", halves.narrow("bfloat16", x.converted(types.float32)))


@costs(ROOT)
def root_cubed(x: Vector) -> Vector:
    return x * elementary.sqrt(x)


def _named(name: str, *operands: Term | float) -> Term:
    return next(own for own in operands if isinstance(own, Term)).graph.apply(name, *operands)


def _kept(g: Term, *rest: Term) -> Term:
    return g


def _shared(g: Term, y: Term, a: Term, b: Term) -> Term:
    return where(a == b, 0.5 * g, g)


def _copysign(g: Term, y: Term, x: Term, signs: Term) -> Term:
    """As `copysign_grad`."""
    return where(np.isfinite(x), where(x == 0.0, 0.0, where(x == y, g, -g)), math.nan)


def _of_exponent(g: Term, y: Term, x: Term, p: Term) -> Term:
    return g * y * np.log(where(x == 0.0, 1.0, x))


def _weight(a: Term, b: Term) -> Term:
    """That of `a` in `logaddexp`. Equal infinities share too."""
    return _named("expit", where(a == b, 0.0, a - b))


def _decay(g: Term, y: Term, x: Term, peak: Term, rate: Term) -> Term:
    """Whatever uses these terms is the same for any peak, so that has no derivative."""
    return g * y * (rate * _LN2)


_NUMBERS, _ANY = "fiu", "fiub"
PRIMITIVES: dict[str, Primitive] = {
    "add": Primitive(operator.add, (_kept, _kept), _NUMBERS),
    "subtract": Primitive(operator.sub, (_kept, lambda g, y, a, b: -g), _NUMBERS),
    "multiply": Primitive(operator.mul, (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a), _NUMBERS),
    "divide": Primitive(operator.truediv, (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y)),
    "negative": Primitive(operator.neg, (lambda g, y, x: -g,), _NUMBERS),
    "positive": Primitive(same, (_kept,), _NUMBERS),
    "absolute": Primitive(magnitude, (lambda g, y, x: g * np.sign(x),), _NUMBERS),
    "sign": Primitive(sign, (), "fi"),
    "copysign": Primitive(elementary.copysign, (_copysign, None)),
    "maximum": Primitive(
        greatest, (_shared, _shared), _NUMBERS, (lambda a, b: ~(a < b), lambda a, b: ~(b < a))
    ),
    "minimum": Primitive(least, (_shared, _shared), _NUMBERS, (lambda a, b: ~(a > b), lambda a, b: ~(b > a))),
    "where": Primitive(select, (None, _kept, _kept), _ANY, (None, lambda m, a, b: m, lambda m, a, b: ~m)),
    "floor": Primitive(elementary.floor),
    "ceil": Primitive(elementary.ceil),
    "rint": Primitive(elementary.rint),
    "less": Primitive(operator.lt, (), _NUMBERS),
    "less_equal": Primitive(operator.le, (), _NUMBERS),
    "greater": Primitive(operator.gt, (), _NUMBERS),
    "greater_equal": Primitive(operator.ge, (), _NUMBERS),
    "equal": Primitive(operator.eq, (), _NUMBERS),
    "not_equal": Primitive(operator.ne, (), _NUMBERS),
    "isnan": Primitive(is_nan),
    "isinf": Primitive(is_infinite),
    "isfinite": Primitive(is_finite),
    "bitwise_and": Primitive(operator.and_, (), "b"),
    "bitwise_or": Primitive(operator.or_, (), "b"),
    "bitwise_xor": Primitive(operator.xor, (), "b"),
    "invert": Primitive(invert, (), "b"),
    "exp": Primitive(elementary.exp, (lambda g, y, x: g * y,)),
    "exp2": Primitive(elementary.exp2, (lambda g, y, x: g * y * _LN2,)),
    "expm1": Primitive(elementary.expm1, (lambda g, y, x: g * np.exp(x),)),
    "log": Primitive(elementary.log, (lambda g, y, x: g / x,)),
    "log2": Primitive(elementary.log2, (lambda g, y, x: g / x * (1 / _LN2),)),
    "log10": Primitive(elementary.log10, (lambda g, y, x: g / x * (1 / math.log(10)),)),
    "log1p": Primitive(elementary.log1p, (lambda g, y, x: g / (1.0 + x),)),
    "logaddexp": Primitive(
        elementary.logaddexp,
        (lambda g, y, a, b: g * _weight(a, b), lambda g, y, a, b: g * _weight(b, a)),
    ),
    "sqrt": Primitive(elementary.sqrt, (lambda g, y, x: g * (0.5 / y),)),
    "tanh": Primitive(elementary.tanh, (lambda g, y, x: g * ((1.0 - y) * (1.0 + y)),)),
    "sin": Primitive(elementary.sin, (lambda g, y, x: g * np.cos(x),)),
    "cos": Primitive(elementary.cos, (lambda g, y, x: -g * np.sin(x),)),
    "power": Primitive(
        elementary.power,
        (lambda g, y, x, p: where(p == 0.0, 0.0, g * p * np.power(x, p - 1.0)), _of_exponent),
    ),
    "erf": Primitive(elementary.erf, (lambda g, y, x: g * (2 / math.sqrt(math.pi)) * np.exp(-(x * x)),)),
    "expit": Primitive(elementary.expit, (lambda g, y, x: g * (y * (1.0 - y)),)),
    "xlogy": Primitive(
        elementary.xlogy,
        (lambda g, y, a, b: g * np.log(b), lambda g, y, a, b: g * (a / b)),
        reaches=(None, lambda a, b: a != 0.0),
    ),
    # What no ufunc names.
    "root_cubed": Primitive(root_cubed, (lambda g, y, x: g * (1.5 * np.sqrt(x)),)),
    "as_float16": Primitive(as_float16, (_kept,)),
    "as_bfloat16": Primitive(as_bfloat16, (_kept,)),
    "below_peak": Primitive(below_peak, (_decay, None, None)),
    "below_any_peak": Primitive(below_any_peak, (_decay, None, None)),
    "log1p_nonnegative": Primitive(elementary.log1p_nonnegative, (lambda g, y, x: g / (1.0 + x),)),
}
#: The ufuncs that `scipy.special` has, and NumPy does not.
SCIPY_NAMES = ("erf", "expit", "xlogy")
#: Other names for primitives, and those that they have on masks.
SYNONYMS = {"fabs": "absolute"}
ON_MASKS: dict[str, Any] = {
    "add": "bitwise_or",
    "multiply": "bitwise_and",
    "maximum": "bitwise_or",
    "minimum": "bitwise_and",
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor",
    "logical_not": "invert",
}
