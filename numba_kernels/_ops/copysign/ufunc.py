"""`copysign_ufunc`, a real `numpy.ufunc` on the same formula, and the calls of `copysign` that need one."""

from __future__ import annotations

import contextlib
import math
from functools import cache
from typing import Any

import numpy as np

from ..._compiler.compiled import Compiled, keep_for_ever
from ..._compiler.waiting import compiling
from ..._core.arguments import as_array, check_real, is_masked, without_empty_chunks
from ..._core.dtypes import is_bfloat16
from ..._runtime.numpy_api import binary_ufunc
from ..._runtime.signatures import pointer_to
from ..._simd.pointer import WORDS
from . import api
from .ufunc_loop import FLOATING, SIGNED, UNSIGNED, ufunc_loop

PYTHON_SCALARS = {bool: "bool", int: "int", float: "float"}
_DOC = """Give the magnitude of x1 the sign of x2, element by element.

The ufunc behind `numba_kernels.copysign`, with same-type loops for bool, the integers, float16,
float32 and float64. Unlike `copysign`, it promotes two different integer dtypes as NumPy does."""

# NumPy takes the first loop that both inputs cast to safely.
_TYPE_CODES = "?bBhHiIlLqQefd"


@cache
def _build() -> np.ufunc:
    loops = {
        size: Compiled(ufunc_loop, (*[WORDS] * 3, pointer_to(np.dtype(f"i{size}")))) for size in (1, 2, 4, 8)
    }
    keep_for_ever(loops)
    kinds = {"b": UNSIGNED, "u": UNSIGNED, "i": SIGNED, "f": FLOATING}
    rows = [(dtype, loops[dtype.itemsize].address, kinds[dtype.kind]) for dtype in map(np.dtype, _TYPE_CODES)]
    ufunc = binary_ufunc("copysign_ufunc", _DOC, rows)
    # Pickle finds a ufunc by name. Before NumPy 2.2 it searches the imported modules for it.
    with contextlib.suppress(AttributeError):
        ufunc.__module__ = "numba_kernels"
    return ufunc


@cache
def build_ufunc() -> np.ufunc:
    """The one ufunc object, built on first use."""
    with compiling():
        return _build()


def _as_operand(value: Any, name: str) -> Any:
    if type(value) not in PYTHON_SCALARS and not keeps_its_kind(value):
        check_real((value := as_array(value, name)).dtype, name)
    return without_empty_chunks(value) if type(value).__module__ == "dask.array.core" else value


def keeps_its_kind(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return is_masked(value)
    return hasattr(type(value), "__array_ufunc__")


def _dtypes_in(operand: Any) -> list[Any]:
    """The dtype of an array, or those of a table's columns, as NumPy dtypes where they have one."""
    if type(operand) in PYTHON_SCALARS:
        return [np.asarray(type(operand)(1)).dtype]
    found = [operand.dtype] if hasattr(operand, "dtype") else dict(getattr(operand, "dtypes", {})).values()
    return [getattr(dtype, "numpy_dtype", dtype) for dtype in found]


def _needs_no_cast(x: Any, y: Any, out: Any) -> bool:
    is_plain = type(x) is type(y) is type(out) is np.ndarray
    return is_plain and x.dtype == y.dtype == out.dtype and x.dtype.char in _TYPE_CODES


def through_ufunc(x: Any, y: Any, out: Any, options: dict[str, Any]) -> Any:
    """Call the ufunc, with a `y` that makes its same-type loops give `copysign`'s result."""
    if len(options) == 1 and "where" in options and _needs_no_cast(x, y, out):
        return build_ufunc()(x, y, out, where=options["where"])
    x, y = _as_operand(x, "x"), _as_operand(y, "y")
    x_dtypes, y_dtypes = _dtypes_in(x), _dtypes_in(y)
    x_kinds, y_kinds = ({getattr(d, "kind", "O") for d in dtypes} for dtypes in (x_dtypes, y_dtypes))
    if type(y) in PYTHON_SCALARS and len(set(x_dtypes)) == 1 and keeps_its_kind(x) and x_kinds <= set("bif"):
        # A typed scalar, because some libraries would turn a Python one into a 64-bit array.
        y = api.result_dtype(x_dtypes[0], type(y).__name__).type(-1 if api.sign_of(y) else 1)
    elif type(y) is float:
        y = math.copysign(1.0, y)
    elif type(y) is int:
        # True is positive and promotes nothing.
        y = -1 if y < 0 and not x_kinds <= set("bu") else True
        if y < 0 and x_kinds & set("bu"):
            raise TypeError(f"x must not mix unsigned and signed columns for a negative y, got {x_dtypes}")
    elif x_kinds | y_kinds <= set("biu") and len(set(x_dtypes)) == 1 and set(y_dtypes) != set(x_dtypes):
        y = (1 - 2 * (y < 0)).astype(getattr(x, "dtype", x_dtypes[0]))
    if out is not None:
        options = {**options, "out": out}
    # `ml_dtypes` registers its bfloat16 loop with NumPy's own ufunc only.
    has_bfloat16 = any(isinstance(d, np.dtype) and is_bfloat16(d) for d in x_dtypes + y_dtypes)
    with np.errstate(all="ignore"):
        return (np.copysign if has_bfloat16 else build_ufunc())(x, y, **options)
