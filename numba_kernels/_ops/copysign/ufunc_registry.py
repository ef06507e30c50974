"""Registering compiled inner loops as a `numpy.ufunc`, through NumPy's C API.

`numba.vectorize` refuses float16, and the ufuncs that Numba's own constructor makes fail on `where=`.
"""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_void_p, py_object
from typing import Any

import numpy as np

from ..._compiler.compiled import keep_for_ever

_FROM_FUNC_AND_DATA = 1  # its slot in the API table, which NumPy's ABI fixes
_NO_IDENTITY = -1


def binary_ufunc(name: str, doc: str, loops: Sequence[tuple[np.dtype[Any], int, int]]) -> np.ufunc:
    """A ufunc from (dtype, address of a same-type inner loop, its last argument)."""
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)
    table = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(
        importlib.import_module("numpy._core._multiarray_umath")._UFUNC_API, None
    )
    prototype = ctypes.PYFUNCTYPE(
        py_object, c_void_p, c_void_p, c_char_p, *[c_int] * 4, c_char_p, c_char_p, c_int
    )
    dtypes, *columns = zip(*loops, strict=True)
    functions, data = ((c_void_p * len(loops))(*column) for column in columns)
    type_numbers = bytes(dtype.num for dtype in dtypes for _ in range(3))
    args = (functions, data, type_numbers, len(loops), 2, 1, _NO_IDENTITY, name.encode(), doc.encode(), 0)
    keep_for_ever(args)  # NumPy keeps pointers into these and copies nothing
    return prototype(table[_FROM_FUNC_AND_DATA])(*args)
