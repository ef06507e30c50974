"""Python objects, as compiled code sees them while it holds the GIL: pointers to 64-bit words."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from .._compiler.compiled import Compiled, keep_for_ever
from .._compiler.frames import PointerType
from .._compiler.functions import inline
from .._simd.pointer import Pointer, pointer_like
from .._simd.system import c_function

WORDS = PointerType("int64")
#: The words in every object's header, of which the last is its type.
HEADER = object.__basicsize__ // 8
#: NumPy's ABI fixes the words of an array after that.
DATA, NDIM, SHAPE, STRIDES, _, DTYPE, FLAGS = range(HEADER, HEADER + 7)
_FASTCALL = 0x80

tuple_item, tuple_size = c_function("PyTuple_GetItem"), c_function("PyTuple_Size")
release_gil, take_gil = c_function("PyEval_SaveThread"), c_function("PyEval_RestoreThread")
_is_subtype = c_function("PyType_IsSubtype", "int")


@inline
def type_of(value: Pointer) -> int:
    return value[HEADER - 1]


@inline
def is_instance(value: Pointer, kind: int) -> bool:
    return type_of(value) == kind or _is_subtype(type_of(value), kind) != 0


@inline
def contents(array: Pointer) -> Pointer:
    return pointer_like(array, array[DATA])


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@cache
def _method(function: Callable[..., Any]) -> int:
    address = Compiled(function, (WORDS, WORDS, WORDS)).address
    keep_for_ever(method := _Method(function.__name__.encode(), address, _FASTCALL, None))
    return ctypes.addressof(method)


def builtin(function: Callable[[Pointer, Pointer, Pointer], int], owner: object) -> Callable[..., Any]:
    """`function(owner, arguments, their count)` as a Python built-in, a tenth of a dispatcher's cost to call.

    It returns the address of a new reference, or 0 with an exception set.
    """
    return _new_builtin(_method(function), owner, None)
