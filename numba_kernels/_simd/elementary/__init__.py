"""Vector elementary functions for float32 and float64, which neither Numba nor LLVM provides.

Unless a function says otherwise, it is within 4 ulp on all floats, with or without FMA, and treats signed
zeros, infinities and NaN as NumPy and SciPy do. A result below the smallest normal float may be 0. Subnormal
arguments count, and flushing subnormal results does no other harm. No lane depends on its neighbours.

The tables are minimax fits of the function's relative error, from the lowest term up.
"""

from .error_function import erf
from .exact import absolute, ceil, copysign, floor, rint, sqrt
from .exponential import decay, exp, exp2, exp_nonpositive, expit, expm1, positive_factor, tanh
from .logarithm import log, log1p, log1p_nonnegative, log2, log10, logaddexp, xlogy
from .powers import power
from .steps import LOG2_E
from .trigonometric import cos, sin

__all__ = [
    "LOG2_E",
    "absolute",
    "ceil",
    "copysign",
    "cos",
    "decay",
    "erf",
    "exp",
    "exp2",
    "exp_nonpositive",
    "expit",
    "expm1",
    "floor",
    "log",
    "log1p",
    "log1p_nonnegative",
    "log2",
    "log10",
    "logaddexp",
    "positive_factor",
    "power",
    "rint",
    "sin",
    "sqrt",
    "tanh",
    "xlogy",
]
