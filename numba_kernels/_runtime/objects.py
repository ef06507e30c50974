"""Python objects, as compiled code sees them while it holds the GIL: pointers to 64-bit words."""

from __future__ import annotations

from .._compiler.functions import inline, traced
from .._simd.pointer import Pointer, words_at
from .._simd.system import c_function

#: The words in every object's header, of which the last is its type.
HEADER = object.__basicsize__ // 8
#: NumPy's ABI fixes the words of an array after that, and where a dtype has its item size.
DATA, NDIM, SHAPE, STRIDES, _, DTYPE, FLAGS = range(HEADER, HEADER + 7)
ITEMSIZE = HEADER + 3
WRITABLE_FLAG = 0x400

tuple_item, tuple_size = c_function("PyTuple_GetItem"), c_function("PyTuple_Size")
new_tuple, set_tuple_item = c_function("PyTuple_New"), c_function("PyTuple_SetItem", "int")
to_integer, from_integer = c_function("PyLong_AsLongLongAndOverflow"), c_function("PyLong_FromLongLong")
to_float = c_function("PyFloat_AsDouble", "double")
retain, release = c_function("Py_IncRef"), c_function("Py_DecRef")
call_object, clear_error = c_function("PyObject_CallObject"), c_function("PyErr_Clear")
compare = c_function("PyObject_RichCompareBool", "int")
release_gil, take_gil = c_function("PyEval_SaveThread"), c_function("PyEval_RestoreThread")
is_subtype = c_function("PyType_IsSubtype", "int")


@traced
def type_of(value: int) -> int:
    return words_at(value)[HEADER - 1]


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
