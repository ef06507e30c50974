"""The words of refusals: what the user called a function, and what to write instead."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

DO_IT_OUTSIDE = "do that outside the fused function, before or after it"
CONVERT_TO_FLOAT = "convert it first, with astype(np.float64)"
USE_REAL_DTYPES = "use floats, integers or bools"

#: Python's operators: (the symbol, the name of NumPy's ufunc)
OPERATORS: dict[Any, tuple[str, str]] = {
    operator.add: ("+", "add"),
    operator.sub: ("-", "subtract"),
    operator.mul: ("*", "multiply"),
    operator.truediv: ("/", "divide"),
    operator.floordiv: ("//", "floor_divide"),
    operator.mod: ("%", "remainder"),
    operator.pow: ("**", "power"),
    operator.and_: ("&", "bitwise_and"),
    operator.or_: ("|", "bitwise_or"),
    operator.xor: ("^", "bitwise_xor"),
    operator.invert: ("~", "invert"),
    operator.neg: ("-", "negative"),
    operator.pos: ("+", "positive"),
    operator.abs: ("abs", "absolute"),
    operator.lt: ("<", "less"),
    operator.le: ("<=", "less_equal"),
    operator.gt: (">", "greater"),
    operator.ge: (">=", "greater_equal"),
    operator.eq: ("==", "equal"),
    operator.ne: ("!=", "not_equal"),
}
_FOR_ARRAYS_OF = {
    "pandas": "pass value.to_numpy()",
    "xarray": "call the fused function through xarray.apply_ufunc",
    "dask": "call the fused function through map_blocks",
}
_PACKAGE_NAME = __name__.partition(".")[0]


def spelled(function: Any) -> str:
    """As a formula writes it. A ufunc does not know by which of its names it was called, so all are given."""
    if function in OPERATORS:
        return OPERATORS[function][0]
    if not isinstance(function, np.ufunc):
        return f"{function.__module__}.{function.__name__}".replace("numpy.", "np.", 1)
    for prefix, module in (("np", np), ("scipy.special", sys.modules.get("scipy.special"))):
        members = vars(module) if module else {}
        if names := sorted(name for name, member in members.items() if member is function):
            return " or ".join(f"{prefix}.{name}" for name in names)
    return f"the ufunc {function.__name__}"


def for_foreign_value(value: Any) -> str:
    """For an argument or an operand that is no plain array."""
    if isinstance(value, np.ma.MaskedArray):
        return "pass value.filled(number)"
    if not hasattr(value, "__array__"):
        return f"{USE_REAL_DTYPES}, or arrays of them"
    library = type(value).__module__.partition(".")[0]
    return _FOR_ARRAYS_OF.get(library, "pass np.asarray(value)")


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _formula_frames() -> Iterator[FrameType]:
    """The calls that led from the formula to a stand-in, the latest first."""
    frame = inspect.currentframe()
    while frame and _module_of(frame).startswith(__package__):
        frame = frame.f_back
    while frame and not _module_of(frame).startswith(__package__):
        yield frame
        frame = frame.f_back


def for_its_caller(what: str, advice: str) -> tuple[str, str]:
    """These words, unless it happened inside an op of ours or SciPy's twin of one."""
    for frame in _formula_frames():
        module = _module_of(frame)
        name = frame.f_code.co_name
        if module == "scipy.special._logsumexp" and name in ("softmax", "log_softmax", "logsumexp"):
            return f"scipy.special.{name}", f"use nk.scipy's {name}"
        if module.startswith(f"{_PACKAGE_NAME}.") and hasattr(sys.modules[_PACKAGE_NAME], name):
            what, advice = f"nk.{name}", DO_IT_OUTSIDE
    return what, advice
