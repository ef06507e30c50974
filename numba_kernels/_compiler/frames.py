"""Frames: how arguments reach a kernel, as 64-bit words in the order of its parameters and their fields."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import models, register_model

from . import internals
from .functions import trace_operator, traced
from .values import I64, Value, as_scalar, as_value, current_builder, scalar, wrapped

_T = TypeVar("_T")
#: Every kernel is a C function (start, stop, address of a frame) -> int64.
KERNEL_PROTOTYPE = ir.FunctionType(I64, [I64] * 3)


class PointerType(types.Type):
    """The address of contiguous elements of one dtype, with no shape and no reference count.

    Vectors of it fill `registers` vector registers; 0 is the target's usual number.
    """

    traced_as: type

    def __init__(self, element: str, registers: int = 0, is_swapped: bool = False) -> None:
        self.element = element
        self.registers = registers
        self.is_swapped = is_swapped
        self.itemsize = 2 if element == "bfloat16" else np.dtype(element).itemsize
        self.is_float = "float" in element
        byte_order = ", swapped" if is_swapped else ""
        super().__init__(f"pointer({element}, {registers}{byte_order})")


class Records(Value, Generic[_T]):
    """The address of records, or of numbers, each laid out as in a frame. Nothing checks bounds."""

    def _words(self, index: int) -> Iterator[Any]:
        builder = self.builder
        first = builder.mul(as_scalar(builder, index), I64(words_in(self.kind.record)))
        words = builder.gep(builder.bitcast(self.code, I64.as_pointer()), [first])
        return (builder.gep(words, [I64(at)]) for at in itertools.count())

    def __getitem__(self, index: int) -> _T:
        code = from_words(self.builder, self.kind.record, map(self.builder.load, self._words(index)))
        return wrapped(self.builder, self.kind.record, code)

    def __setitem__(self, index: int, record: _T) -> None:
        value = as_value(self.builder, record)
        check_fit(value.kind, self.kind.record, "an item")
        words = to_words(self.builder, value.kind, value.code)
        for word, place in zip(words, self._words(index), strict=False):
            self.builder.store(word, place)

    def __add__(self, count: int) -> Records[_T]:
        first_word = next(self._words(count))
        return Records(self.builder, self.kind, self.builder.bitcast(first_word, self.code.type))


class RecordsType(types.Type):
    traced_as = Records

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"records({record})")


register_model(PointerType)(models.OpaqueModel)
register_model(RecordsType)(models.OpaqueModel)
trace_operator(operator.add, (RecordsType, types.Integer))
trace_operator(operator.getitem, (RecordsType, types.Integer))
trace_operator(operator.setitem, (RecordsType, types.Integer, types.Type))
#: Planners serve every dtype, so they see elements as bytes. A parameter of this type takes any pointer.
BYTES = PointerType("uint8")


def words_in(kind: Any) -> int:
    return sum(map(words_in, kind)) if isinstance(kind, types.BaseTuple) else 1


def _is_alike(given: Any, wanted: Any) -> bool:
    """Whatever the fields or the items are."""
    if isinstance(wanted, types.BaseNamedTuple):
        return getattr(given, "instance_class", None) is wanted.instance_class
    if isinstance(wanted, RecordsType):
        return isinstance(given, RecordsType)
    if isinstance(wanted, PointerType):
        return isinstance(given, PointerType) and wanted.element in (given.element, BYTES.element)
    return isinstance(given, types.Float if wanted == types.float64 else types.Integer | types.Boolean)


def check_fit(given: Any, wanted: Any, name: str) -> None:
    """Refuse, while compiling, a value whose words a kernel would read as something else."""
    if not _is_alike(given, wanted):
        raise TypingError(f"{name} must be {wanted}, got {given}")
    if isinstance(wanted, types.BaseNamedTuple):
        for field, given_field, wanted_field in zip(wanted.fields, given, wanted, strict=True):
            check_fit(given_field, wanted_field, f"{name}.{field}")
    elif isinstance(wanted, RecordsType):
        check_fit(given.record, wanted.record, name)


def from_words(builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """A value of type `kind`, made of the next words."""
    if isinstance(kind, types.BaseTuple):
        return internals.tuple_of(builder, kind, [from_words(builder, field, words) for field in kind])
    if isinstance(kind, PointerType | RecordsType):
        return builder.inttoptr(next(words), internals.BYTE_POINTER)
    return builder.bitcast(next(words), internals.llvm_type(kind))


def to_words(builder: Any, kind: Any, value: Any) -> Iterator[Any]:
    if isinstance(kind, types.BaseTuple):
        for place, field in enumerate(kind):
            yield from to_words(builder, field, builder.extract_value(value, place))
    elif isinstance(kind, PointerType | RecordsType):
        yield builder.ptrtoint(value, I64)
    else:
        wide = types.float64 if isinstance(kind, types.Float) else types.int64
        yield builder.bitcast(internals.cast(builder, value, kind, wide), I64)


def stack_words(builder: Any, words: list[Any]) -> Any:
    """The address of a copy of these words, valid until the function that is being built returns."""
    with builder.goto_entry_block():
        room = builder.alloca(ir.ArrayType(I64, len(words)))
    for at, word in enumerate(words):
        builder.store(word, builder.gep(room, [I64(0), I64(at)]))
    return builder.ptrtoint(room, I64)


def records_at(kind: Any, address: Any) -> Records[Any]:
    builder = current_builder()
    pointer = builder.inttoptr(as_scalar(builder, address), internals.BYTE_POINTER)
    return Records(builder, RecordsType(kind), pointer)


@traced
def call_kernel(address: int, start: int, stop: int, arguments: tuple[Any, ...]) -> int:
    """Run one kernel from another. Nothing checks the tuple."""
    builder = current_builder()
    frame = as_value(builder, arguments)
    entry = builder.inttoptr(as_scalar(builder, address), KERNEL_PROTOTYPE.as_pointer())
    words = stack_words(builder, list(to_words(builder, frame.kind, frame.code)))
    return scalar(builder, builder.call(entry, [as_scalar(builder, start), as_scalar(builder, stop), words]))
