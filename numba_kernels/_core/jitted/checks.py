"""Checks on the Numba types of arguments. Each error says what `@njit` code may pass."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from numba import types
from numba.core.errors import TypingError

from ..dtypes import DType

#: Sets of dtype kinds, and how an error describes an array of them.
REAL, FLOAT, INTEGER, MASK, SUMMABLE, NUMBER = "biuf", "f", "iu", "biu", "iufc", "biufc"
_WORDING = {
    REAL: "float32, float64, integers or bool",
    FLOAT: "float32 or float64",
    INTEGER: "integers",
    MASK: "bool, or of integers that are 0 or 1",
    SUMMABLE: "float32, float64, integers or complex numbers",
    NUMBER: "numbers or bool",
}


def refuse(name: str, rule: str, kind: Any) -> NoReturn:
    raise TypingError(f"in @njit code, {name} must be {rule}, got {kind}")


def is_none(kind: Any) -> bool:
    return isinstance(kind, types.NoneType)


def is_array(kind: Any) -> bool:
    return isinstance(kind, types.Array)


def dtype_of(kind: Any, name: str, kinds: str = REAL) -> DType:
    """The dtype of an array or a scalar."""
    element = kind.dtype if is_array(kind) else types.unliteral(kind)
    if isinstance(element, types.Number | types.Boolean):
        dtype = np.dtype(str(element))
        if dtype.kind in kinds and dtype != np.float16:
            return dtype
    refuse(name, f"an array of {_WORDING[kinds]}", kind)


def may_have_strides(*kinds: Any) -> bool:
    return any(is_array(kind) and kind.layout != "C" for kind in kinds)


def check_integer(kind: Any, name: str) -> None:
    if not isinstance(kind, types.Integer):
        refuse(name, "one integer", kind)


def check_number(kind: Any, name: str) -> None:
    if not isinstance(kind, types.Integer | types.Float):
        refuse(name, "a real number", kind)


def check_shape(kind: Any, name: str) -> None:
    lengths = kind if isinstance(kind, types.BaseTuple) else [kind]
    if not all(isinstance(length, types.Integer) for length in lengths):
        refuse(name, "an integer or a tuple of integers", kind)


def check_out(kind: Any, dtype: DType) -> None:
    if not (is_none(kind) or (is_array(kind) and kind.mutable and str(kind.dtype) == dtype.name)):
        refuse("out", f"None or a writable array of the result's dtype {dtype}", kind)


def constant(kind: Any, name: str, choices: tuple[Any, ...]) -> Any:
    """The value of an option that decides the type of the result."""
    if not isinstance(kind, types.Literal) or kind.literal_value not in choices:
        refuse(name, f"a constant, one of {choices}", kind)
    return kind.literal_value
