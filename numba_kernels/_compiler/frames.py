"""Frames: how arguments reach a kernel, as 64-bit words in the order of its parameters and their fields."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from . import internals
from .functions import INT

#: Every kernel is a C function (start, stop, address of a frame) -> int64.
ENTRY = ir.FunctionType(INT, [INT] * 3)


class PointerType(types.Type):
    """The address of contiguous elements of one dtype, with no shape and no reference count.

    Vectors of it fill `registers` vector registers; 0 is the target's usual number.
    """

    traced_as: type

    def __init__(self, element: str, registers: int = 0) -> None:
        self.element = element
        self.registers = registers
        self.itemsize = 2 if element == "bfloat16" else np.dtype(element).itemsize
        self.is_float = "float" in element
        super().__init__(f"pointer({element}, {registers})")


register_model(PointerType)(models.OpaqueModel)


def from_words(builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """A value of type `kind`, made of the next words."""
    if isinstance(kind, types.BaseTuple):
        return internals.context().make_tuple(builder, kind, [from_words(builder, k, words) for k in kind])
    if isinstance(kind, PointerType):
        return builder.inttoptr(next(words), cgutils.voidptr_t)
    return builder.bitcast(next(words), internals.context().get_value_type(kind))


def to_words(builder: Any, kind: Any, value: Any) -> Iterator[Any]:
    if isinstance(kind, types.BaseTuple):
        for place, field in enumerate(kind):
            yield from to_words(builder, field, builder.extract_value(value, place))
    elif isinstance(kind, PointerType):
        yield builder.ptrtoint(value, INT)
    else:
        wide = types.float64 if isinstance(kind, types.Float) else types.int64
        yield builder.bitcast(internals.context().cast(builder, value, kind, wide), INT)


@intrinsic
def _call_kernel(typing: Any, entry: Any, start: Any, stop: Any, arguments: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = cgutils.pack_array(builder, list(to_words(builder, arguments, args[3])))
        frame = builder.ptrtoint(cgutils.alloca_once_value(builder, words), INT)
        return builder.call(builder.inttoptr(args[0], ENTRY.as_pointer()), [*args[1:3], frame])

    return types.int64(types.int64, types.int64, types.int64, arguments), build


#: `call_kernel(address, start, stop, arguments)` runs one kernel from another. Nothing checks the tuple.
call_kernel: Any = _call_kernel
