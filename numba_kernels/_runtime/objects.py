"""Python objects, as compiled code sees them while it holds the GIL: pointers to 64-bit words."""

from __future__ import annotations

from .._compiler.functions import inline, traced
from .._compiler.values import LARGEST_INT64
from .._simd.pointer import Pointer, as_int32, stack_like, words_at
from .._simd.system import c_function

#: The words in every object's header, of which the last is its type.
HEADER = object.__basicsize__ // 8
#: NumPy's ABI fixes the words of an array after that, and where a dtype has its item size.
DATA, NDIM, SHAPE, STRIDES, _, DTYPE, FLAGS = range(HEADER, HEADER + 7)
ITEMSIZE = HEADER + 3
WRITABLE_FLAG = 0x400
_PY_EQ = 2

tuple_item = c_function("PyTuple_GetItem")
tuple_size = c_function("PyTuple_Size")
new_tuple = c_function("PyTuple_New")
set_tuple_item = c_function("PyTuple_SetItem", "int")
_to_integer_and_overflow = c_function("PyLong_AsLongLongAndOverflow")
from_integer = c_function("PyLong_FromLongLong")
to_float = c_function("PyFloat_AsDouble", "double")
retain = c_function("Py_IncRef")
release = c_function("Py_DecRef")
call_object = c_function("PyObject_CallObject")
clear_error = c_function("PyErr_Clear")
_compare = c_function("PyObject_RichCompareBool", "int")
release_gil = c_function("PyEval_SaveThread")
take_gil = c_function("PyEval_RestoreThread")
is_subtype = c_function("PyType_IsSubtype", "int")


@traced
def type_of(value: int) -> int:
    return words_at(value)[HEADER - 1]


@inline
def are_equal(a: int, b: int) -> bool:
    return a == b or _compare(a, b, _PY_EQ) > 0


@inline
def to_integer(value: int) -> int:
    """One beyond 64 bits stays out of any range."""
    overflow_sign = as_int32(stack_like(words_at(0), 1))
    number = _to_integer_and_overflow(value, overflow_sign)
    return overflow_sign[0] * LARGEST_INT64 if overflow_sign[0] else number


@inline
def call_with(function: int, arguments: Pointer, count: int) -> int:
    """A new reference to the result, or 0 with an exception set. The arguments are borrowed."""
    packed = new_tuple(count)
    if not packed:
        return 0
    for at in range(count):
        retain(arguments[at])
        set_tuple_item(packed, at, arguments[at])
    result = call_object(function, packed)
    release(packed)
    return result
