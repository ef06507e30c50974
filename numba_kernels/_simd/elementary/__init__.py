"""Vector elementary functions for float32 and float64, which neither Numba nor LLVM provides.

Unless a function says otherwise, it is within 4 ulp on all floats, with or without FMA, and treats signed
zeros, infinities and NaN as NumPy and SciPy do. That includes subnormal arguments and results. A mode that
flushes subnormal results does no other harm, except to `remainder` and `floor_divide`. No lane depends on its
neighbours.

The error beside a `Fit` is the function's relative one, in float32 and in float64, before any rounding.
"""

from .division import floor_divide, remainder
from .error_function import erf, erfc, log_ndtr, log_ndtr_slope, ndtr
from .exact import (
    absolute,
    ceil,
    copysign,
    degrees,
    floor,
    fmax,
    fmin,
    heaviside,
    radians,
    rint,
    signbit,
    sqrt,
    trunc,
)
from .exponential import decay, exp, exp2, exp_nonpositive, expit, expm1, flushing_exp, positive_factor
from .gamma import digamma, gammaln
from .hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from .inverse_trigonometric import arccos, arcsin, arctan, arctan2
from .logarithm import log, log1p, log1p_nonnegative, log2, log10, log_expit, logaddexp, logit, xlog1py, xlogy
from .powers import power
from .roots import cbrt, hypot
from .steps import LN2, LOG2_E
from .trigonometric import cos, sin, tan

__all__ = [
    "LN2",
    "LOG2_E",
    "absolute",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "cbrt",
    "ceil",
    "copysign",
    "cos",
    "cosh",
    "decay",
    "degrees",
    "digamma",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "exp_nonpositive",
    "expit",
    "expm1",
    "floor",
    "floor_divide",
    "flushing_exp",
    "fmax",
    "fmin",
    "gammaln",
    "heaviside",
    "hypot",
    "log",
    "log1p",
    "log1p_nonnegative",
    "log2",
    "log10",
    "log_expit",
    "log_ndtr",
    "log_ndtr_slope",
    "logaddexp",
    "logit",
    "ndtr",
    "positive_factor",
    "power",
    "radians",
    "remainder",
    "rint",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
    "xlog1py",
    "xlogy",
]
