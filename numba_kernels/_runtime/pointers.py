"""How an array reaches a kernel: as a typed address, with no shape and no reference count.

Read-only, strided and unaligned arrays therefore share one specialisation, float16 and bfloat16
need no integer view, and an argument costs a few nanoseconds to pass.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

BYTE_POINTER = ir.IntType(8).as_pointer()

# Looked up by name when code is loaded, which keeps that code free of this process's addresses.
_NDARRAY_SYMBOL = "numba_kernels_ndarray_type"
binding.add_symbol(_NDARRAY_SYMBOL, id(np.ndarray))


class PointerType(types.Type):
    """The address of elements of one dtype.

    Vectors of it fill `registers` vector registers; 0 is the target's usual number. A `strided` pointer
    carries the distance in bytes between its elements; any other is contiguous.
    """

    def __init__(self, element: str, registers: int = 0, strided: bool = False) -> None:
        self.element = element
        self.registers = registers
        self.strided = strided
        self.itemsize = 2 if element == "bfloat16" else np.dtype(element).itemsize
        self.is_float = "float" in element
        super().__init__(f"pointer({element}, {registers}{', strided' * strided})")


@register_model(PointerType)
class _PointerModel(models.StructModel):
    def __init__(self, manager: Any, pointer: PointerType) -> None:
        members = [("address", types.voidptr)] + [("step", types.int64)] * pointer.strided
        super().__init__(manager, pointer, members)


def make_pointer(builder: Any, address: Any, step: Any = None) -> Any:
    """The LLVM value of a pointer, which is strided if `step` is given."""
    members = [builder.bitcast(address, BYTE_POINTER)] + ([] if step is None else [step])
    return cgutils.make_anonymous_struct(builder, members)


@unbox(PointerType)
def _unbox_array(pointer: PointerType, array: Any, unboxer: Any) -> NativeValue:
    builder, api = unboxer.builder, unboxer.pyapi
    ndarray = builder.module.globals.get(_NDARRAY_SYMBOL) or ir.GlobalVariable(
        builder.module, ir.IntType(8), _NDARRAY_SYMBOL
    )
    wrong = builder.icmp_unsigned("!=", api.get_type(array), ndarray)
    with cgutils.if_unlikely(builder, wrong):
        api.err_set_string("PyExc_TypeError", "a kernel takes plain NumPy arrays only")
    # NumPy's ABI puts the data pointer directly after the object header.
    field = builder.gep(builder.bitcast(array, BYTE_POINTER), [cgutils.intp_t(object.__basicsize__)])
    address = builder.load(builder.bitcast(field, BYTE_POINTER.as_pointer()))
    return NativeValue(make_pointer(builder, address), is_error=wrong)
