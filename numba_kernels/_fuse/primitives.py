"""The element-wise operations, by NumPy's names: for each its dtypes, its vector code and its derivative."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.exponentials import below_any_peak, below_peak
from .._simd import elementary
from .._simd.elementary import LN2
from .._simd.vector import Vector, select
from . import derivatives, vector_code
from .derivatives import applied, one_less_square, shared_if_tied, times, unchanged
from .graph import Term


class Primitive(NamedTuple):
    vector: Callable[..., Vector]
    #: For each operand, `(g, y, *operands)` gives its cotangent from that of the result y. None is 0.
    derivatives: tuple[Callable[..., Term] | None, ...] = ()
    #: The kinds of dtype that it computes in.
    kinds: str = "f"
    #: For each operand that the result may not depend on: `(*operands)` gives the mask of where it does.
    depends_where: tuple[Callable[..., Term] | None, ...] = ()


_NUMBERS = "fiu"
_ANY = "fiub"
PRIMITIVES: dict[str, Primitive] = {
    # Arithmetic.
    "add": Primitive(operator.add, (unchanged, unchanged), _NUMBERS),
    "subtract": Primitive(operator.sub, (unchanged, lambda g, y, a, b: -g), _NUMBERS),
    "multiply": Primitive(
        operator.mul, (lambda g, y, a, b: times(g, b), lambda g, y, a, b: times(g, a)), _NUMBERS
    ),
    "divide": Primitive(operator.truediv, (lambda g, y, a, b: g / b, lambda g, y, a, b: times(-(g / b), y))),
    "remainder": Primitive(elementary.remainder, (unchanged, lambda g, y, a, b: -g * np.floor_divide(a, b))),
    "floor_divide": Primitive(elementary.floor_divide),
    "negative": Primitive(operator.neg, (lambda g, y, x: -g,), _NUMBERS),
    "positive": Primitive(vector_code.same, (unchanged,), _NUMBERS),
    # Signs, choices and steps.
    "absolute": Primitive(vector_code.magnitude, (lambda g, y, x: g * np.sign(x),), _NUMBERS),
    "sign": Primitive(vector_code.sign, (), "fi"),
    "copysign": Primitive(elementary.copysign, (derivatives.of_copysign, None)),
    "maximum": Primitive(
        vector_code.greatest,
        (shared_if_tied, shared_if_tied),
        _NUMBERS,
        depends_where=(lambda a, b: ~(a < b), lambda a, b: ~(b < a)),
    ),
    "minimum": Primitive(
        vector_code.least,
        (shared_if_tied, shared_if_tied),
        _NUMBERS,
        depends_where=(lambda a, b: ~(a > b), lambda a, b: ~(b > a)),
    ),
    "fmax": Primitive(
        elementary.fmax,
        (shared_if_tied, shared_if_tied),
        _NUMBERS,
        depends_where=(lambda a, b: (a >= b) | np.isnan(b), lambda a, b: b == np.fmax(a, b)),
    ),
    "fmin": Primitive(
        elementary.fmin,
        (shared_if_tied, shared_if_tied),
        _NUMBERS,
        depends_where=(lambda a, b: (a <= b) | np.isnan(b), lambda a, b: b == np.fmin(a, b)),
    ),
    "where": Primitive(
        select,
        (None, unchanged, unchanged),
        _ANY,
        depends_where=(None, lambda mask, a, b: mask, lambda mask, a, b: ~mask),
    ),
    "heaviside": Primitive(
        elementary.heaviside, (None, unchanged), depends_where=(None, lambda x, at_zero: x == 0.0)
    ),
    "floor": Primitive(vector_code.floor, (), _ANY),
    "ceil": Primitive(vector_code.ceil, (), _ANY),
    "trunc": Primitive(vector_code.trunc, (), _ANY),
    "rint": Primitive(elementary.rint),
    # Masks.
    "less": Primitive(operator.lt, (), _NUMBERS),
    "less_equal": Primitive(operator.le, (), _NUMBERS),
    "greater": Primitive(operator.gt, (), _NUMBERS),
    "greater_equal": Primitive(operator.ge, (), _NUMBERS),
    "equal": Primitive(operator.eq, (), _NUMBERS),
    "not_equal": Primitive(operator.ne, (), _NUMBERS),
    "isnan": Primitive(vector_code.is_nan),
    "isinf": Primitive(vector_code.is_infinite),
    "isfinite": Primitive(vector_code.is_finite),
    "signbit": Primitive(elementary.signbit),
    "bitwise_and": Primitive(operator.and_, (), "b"),
    "bitwise_or": Primitive(operator.or_, (), "b"),
    "bitwise_xor": Primitive(operator.xor, (), "b"),
    "invert": Primitive(vector_code.invert, (), "b"),
    # Exponentials, logarithms and powers.
    "exp": Primitive(elementary.exp, (lambda g, y, x: times(g, y),)),
    "exp2": Primitive(elementary.exp2, (lambda g, y, x: times(g, y) * LN2,)),
    "expm1": Primitive(elementary.expm1, (lambda g, y, x: times(g, np.exp(x)),)),
    "log": Primitive(elementary.log, (lambda g, y, x: g / x,)),
    "log2": Primitive(elementary.log2, (lambda g, y, x: g / x * (1 / LN2),)),
    "log10": Primitive(elementary.log10, (lambda g, y, x: g / x * (1 / math.log(10)),)),
    "log1p": Primitive(elementary.log1p, (lambda g, y, x: g / (1.0 + x),)),
    "logaddexp": Primitive(
        elementary.logaddexp,
        (
            lambda g, y, a, b: g * derivatives.share_of_logaddexp(a, b),
            lambda g, y, a, b: g * derivatives.share_of_logaddexp(b, a),
        ),
    ),
    "power": Primitive(elementary.power, (derivatives.of_base, derivatives.of_exponent)),
    "sqrt": Primitive(elementary.sqrt, (lambda g, y, x: g * (0.5 / y),)),
    "cbrt": Primitive(elementary.cbrt, (lambda g, y, x: g / (3.0 * y * y),)),
    "hypot": Primitive(
        elementary.hypot,
        (
            lambda g, y, a, b: g * derivatives.share_of_hypot(a, y),
            lambda g, y, a, b: g * derivatives.share_of_hypot(b, y),
        ),
    ),
    # Angles.
    "radians": Primitive(elementary.radians, (lambda g, y, x: np.radians(g),)),
    "degrees": Primitive(elementary.degrees, (lambda g, y, x: np.degrees(g),)),
    "sin": Primitive(elementary.sin, (lambda g, y, x: g * np.cos(x),)),
    "cos": Primitive(elementary.cos, (lambda g, y, x: -g * np.sin(x),)),
    "tan": Primitive(elementary.tan, (lambda g, y, x: g * (1.0 + y * y),)),
    "arcsin": Primitive(elementary.arcsin, (lambda g, y, x: g / np.sqrt(one_less_square(x)),)),
    "arccos": Primitive(elementary.arccos, (lambda g, y, x: -g / np.sqrt(one_less_square(x)),)),
    "arctan": Primitive(elementary.arctan, (lambda g, y, x: g / (1.0 + x * x),)),
    "arctan2": Primitive(
        elementary.arctan2,
        (
            lambda g, y, a, b: g * derivatives.over_squared_length(b, a, b),
            lambda g, y, a, b: -g * derivatives.over_squared_length(a, a, b),
        ),
    ),
    # The hyperbolic functions.
    "sinh": Primitive(elementary.sinh, (lambda g, y, x: times(g, np.cosh(x)),)),
    "cosh": Primitive(elementary.cosh, (lambda g, y, x: times(g, np.sinh(x)),)),
    "tanh": Primitive(elementary.tanh, (lambda g, y, x: g * one_less_square(y),)),
    "arcsinh": Primitive(elementary.arcsinh, (lambda g, y, x: g / np.hypot(x, 1.0),)),
    "arccosh": Primitive(elementary.arccosh, (lambda g, y, x: g / (np.sqrt(x - 1.0) * np.sqrt(x + 1.0)),)),
    "arctanh": Primitive(elementary.arctanh, (lambda g, y, x: g / one_less_square(x),)),
    # SciPy's.
    "erf": Primitive(elementary.erf, (derivatives.of_erf,)),
    "erfc": Primitive(elementary.erfc, (lambda g, y, x: derivatives.of_erf(-g, y, x),)),
    "ndtr": Primitive(elementary.ndtr, (derivatives.of_ndtr,)),
    "log_ndtr": Primitive(elementary.log_ndtr, (lambda g, y, x: g * applied("log_ndtr_slope", x),)),
    "expit": Primitive(elementary.expit, (lambda g, y, x: g * (y * (1.0 - y)),)),
    "log_expit": Primitive(elementary.log_expit, (lambda g, y, x: g * applied("expit", -x),)),
    "logit": Primitive(elementary.logit, (lambda g, y, p: g / (p * (1.0 - p)),)),
    "gammaln": Primitive(elementary.gammaln, (lambda g, y, x: g * applied("gammaln_slope", x),)),
    "xlogy": Primitive(
        elementary.xlogy,
        (lambda g, y, a, b: g * np.log(b), lambda g, y, a, b: g * (a / b)),
        depends_where=(None, lambda a, b: a != 0.0),
    ),
    "xlog1py": Primitive(
        elementary.xlog1py,
        (lambda g, y, a, b: g * np.log1p(b), lambda g, y, a, b: g * (a / (1.0 + b))),
        depends_where=(None, lambda a, b: a != 0.0),
    ),
    # What no ufunc names.
    "root_cubed": Primitive(vector_code.root_cubed, (lambda g, y, x: times(g, 1.5 * np.sqrt(x)),)),
    "root_of_sum": Primitive(elementary.sqrt, (derivatives.of_root_of_sum,)),
    "as_float16": Primitive(vector_code.as_float16, (unchanged,)),
    "as_bfloat16": Primitive(vector_code.as_bfloat16, (unchanged,)),
    "below_peak": Primitive(below_peak, (derivatives.of_decay, None, None)),
    "below_any_peak": Primitive(below_any_peak, (derivatives.of_decay, None, None)),
    "log1p_nonnegative": Primitive(elementary.log1p_nonnegative, (lambda g, y, x: g / (1.0 + x),)),
    # What only gradients use. Those are never differentiated again.
    "times_overflowed": Primitive(vector_code.times_overflowed),
    "log_ndtr_slope": Primitive(elementary.log_ndtr_slope),
    "gammaln_slope": Primitive(elementary.digamma),
}
#: The ufuncs that `scipy.special` has, and NumPy does not.
SCIPY_NAMES = (
    "erf",
    "erfc",
    "ndtr",
    "log_ndtr",
    "expit",
    "log_expit",
    "logit",
    "gammaln",
    "xlogy",
    "xlog1py",
)
#: Other names for primitives.
SYNONYMS = {"fabs": "absolute", "deg2rad": "radians", "rad2deg": "degrees"}
#: The primitives that these ufuncs are on masks.
ON_MASKS: dict[str, Any] = {
    "add": "bitwise_or",
    "multiply": "bitwise_and",
    "maximum": "bitwise_or",
    "minimum": "bitwise_and",
    "fmax": "bitwise_or",
    "fmin": "bitwise_and",
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor",
    "logical_not": "invert",
}
