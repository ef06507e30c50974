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

_FROM_FUNC_AND_DATA = 1  # its slot in the API table, which NumPy's ABI fixes
_NO_IDENTITY = -1
# NumPy keeps pointers into these and copies nothing.
_keep_alive: list[object] = []


def binary_ufunc(name: str, doc: str, loops: Sequence[tuple[np.dtype[Any], int]]) -> np.ufunc:
    """A ufunc from (dtype, address of a same-type inner loop) pairs."""
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)
    table = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(
        importlib.import_module("numpy._core._multiarray_umath")._UFUNC_API, None
    )
    prototype = ctypes.PYFUNCTYPE(
        py_object, c_void_p, c_void_p, c_char_p, *[c_int] * 4, c_char_p, c_char_p, c_int
    )
    addresses = c_void_p * len(loops)
    functions, no_data = addresses(*[address for _, address in loops]), addresses()
    type_numbers = bytes(dtype.num for dtype, _ in loops for _ in range(3))
    args = (functions, no_data, type_numbers, len(loops), 2, 1, _NO_IDENTITY, name.encode(), doc.encode(), 0)
    _keep_alive.append(args)
    return prototype(table[_FROM_FUNC_AND_DATA])(*args)
