"""Frames: how arguments reach a kernel, as 64-bit words in the order of its parameters and their fields."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import models, register_model

from . import internals
from .functions import trace_operator, traced
from .values import I64, Value, as_scalar, as_value, current_builder, scalar, wrapped

_T = TypeVar("_T")
#: Every kernel is a C function (start, stop, address of a frame) -> int64.
ENTRY = ir.FunctionType(I64, [I64] * 3)


class PointerType(types.Type):
    """The address of contiguous elements of one dtype, with no shape and no reference count.

    Vectors of it fill `registers` vector registers; 0 is the target's usual number.
    """

    traced_as: type

    def __init__(self, element: str, registers: int = 0, is_swapped: bool = False) -> None:
        self.element, self.registers, self.is_swapped = element, registers, is_swapped
        self.itemsize = 2 if element == "bfloat16" else np.dtype(element).itemsize
        self.is_float = "float" in element
        super().__init__(f"pointer({element}, {registers}{', swapped' * is_swapped})")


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
        for word, place in zip(
            to_words(self.builder, value.kind, value.code), self._words(index), strict=False
        ):
            self.builder.store(word, place)

    def __add__(self, count: int) -> Records[_T]:
        return Records(
            self.builder, self.kind, self.builder.bitcast(next(self._words(count)), self.code.type)
        )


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


def check_fit(given: Any, wanted: Any, name: str) -> None:
    """Refuse, while compiling, a value whose words a kernel would read as something else."""
    if isinstance(wanted, types.BaseNamedTuple):
        fits = getattr(given, "instance_class", None) is wanted.instance_class
        for own, kind, field in zip(given, wanted, wanted.fields, strict=True) if fits else ():
            check_fit(own, kind, f"{name}.{field}")
    elif isinstance(wanted, RecordsType):
        if fits := isinstance(given, RecordsType):
            check_fit(given.record, wanted.record, name)
    elif isinstance(wanted, PointerType):
        fits = isinstance(given, PointerType) and wanted.element in (given.element, BYTES.element)
    else:
        fits = isinstance(given, types.Float if wanted == types.float64 else types.Integer | types.Boolean)
    if not fits:
        raise TypingError(f"{name} must be {wanted}, got {given}")


def from_words(builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """A value of type `kind`, made of the next words."""
    if isinstance(kind, types.BaseTuple):
        return internals.context().make_tuple(builder, kind, [from_words(builder, k, words) for k in kind])
    if isinstance(kind, PointerType | RecordsType):
        return builder.inttoptr(next(words), cgutils.voidptr_t)
    return builder.bitcast(next(words), internals.context().get_value_type(kind))


def to_words(builder: Any, kind: Any, value: Any) -> Iterator[Any]:
    if isinstance(kind, types.BaseTuple):
        for place, field in enumerate(kind):
            yield from to_words(builder, field, builder.extract_value(value, place))
    elif isinstance(kind, PointerType | RecordsType):
        yield builder.ptrtoint(value, I64)
    else:
        wide = types.float64 if isinstance(kind, types.Float) else types.int64
        yield builder.bitcast(internals.context().cast(builder, value, kind, wide), I64)


def stack_words(builder: Any, words: list[Any]) -> Any:
    """The address of a copy of these words, valid until the function that is being built returns."""
    with builder.goto_entry_block():
        slots = builder.alloca(ir.ArrayType(I64, len(words)))
    for at, word in enumerate(words):
        builder.store(word, builder.gep(slots, [I64(0), I64(at)]))
    return builder.ptrtoint(slots, I64)


def records_at(kind: Any, address: Any) -> Records[Any]:
    builder = current_builder()
    return Records(
        builder, RecordsType(kind), builder.inttoptr(as_scalar(builder, address), cgutils.voidptr_t)
    )


@traced
def call_kernel(address: int, start: int, stop: int, arguments: tuple[Any, ...]) -> int:
    """Run one kernel from another. Nothing checks the tuple."""
    builder = current_builder()
    frame = as_value(builder, arguments)
    entry = builder.inttoptr(as_scalar(builder, address), ENTRY.as_pointer())
    words = stack_words(builder, list(to_words(builder, frame.kind, frame.code)))
    return scalar(builder, builder.call(entry, [as_scalar(builder, start), as_scalar(builder, stop), words]))
