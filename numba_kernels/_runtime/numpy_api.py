"""NumPy's C API: its tables of functions, and registering compiled inner loops as a `numpy.ufunc`.

`numba.vectorize` refuses float16, and the ufuncs that Numba's own constructor makes fail on `where=`.
"""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_void_p, py_object
from typing import Any

import numpy as np

from .._compiler.compiled import keep_for_ever

#: (table, index), which NumPy's ABI fixes.
NEW_FROM_DESCR = ("_ARRAY_API", 94)
RETURN = ("_ARRAY_API", 76)
_FROM_FUNC_AND_DATA = ("_UFUNC_API", 1)
_NO_IDENTITY = -1


def address_in(table: str, index: int) -> int:
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)
    capsule = getattr(importlib.import_module("numpy._core._multiarray_umath"), table)
    return open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[index]


def binary_ufunc(name: str, doc: str, loops: Sequence[tuple[np.dtype[Any], int, int]]) -> np.ufunc:
    """A ufunc from (dtype, address of a same-type inner loop, its last argument)."""
    prototype = ctypes.PYFUNCTYPE(
        py_object, c_void_p, c_void_p, c_char_p, *[c_int] * 4, c_char_p, c_char_p, c_int
    )
    dtypes, addresses, last_arguments = zip(*loops, strict=True)
    functions = (c_void_p * len(loops))(*addresses)
    data = (c_void_p * len(loops))(*last_arguments)
    inputs, outputs = 2, 1
    type_numbers = bytes(dtype.num for dtype in dtypes for _ in range(inputs + outputs))
    counts = len(loops), inputs, outputs
    unused = 0
    args = (functions, data, type_numbers, *counts, _NO_IDENTITY, name.encode(), doc.encode(), unused)
    keep_for_ever(args)  # NumPy keeps pointers into these and copies nothing
    return prototype(address_in(*_FROM_FUNC_AND_DATA))(*args)
