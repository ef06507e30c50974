"""What kernels can do with a pointer, short of moving vectors: offset it, index it, ask its type."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._compiler import internals, target
from .._compiler.frames import PointerType
from .._compiler.functions import trace_operator, traced
from .._compiler.values import I64, Value, as_scalar, call_named, current_builder, scalar, tracing
from . import halves
from .vector import I32, Vector, as_vector, call_llvm, vector_type

LINE_BYTES = 64
HUGE_PAGE = 2 << 20
WORDS = PointerType("int64")
# The options of LLVM's prefetch.
_FOR_READING = I32(0)
_INTO_ALL_CACHES = I32(3)
_AS_DATA = I32(1)


def working_type(pointer: PointerType) -> Any:
    """The type that elements have once loaded: 16-bit floats widen, and bool is a byte."""
    if pointer.is_float:
        return types.float64 if pointer.itemsize == 8 else types.float32
    return types.Integer("uint8" if pointer.element == "bool" else pointer.element)


def width_of(pointer: PointerType) -> int:
    """The lanes in a vector of `pointer`'s working type."""
    registers = pointer.registers or target.current().vector_registers
    return int(registers * target.current().register_bytes * 8 // working_type(pointer).bitwidth)


class Pointer(Value):
    """The address of elements of one dtype. Nothing checks bounds, and a null pointer is false.

    `p + i` is `i` elements further, and `p[i]` reads or writes one.
    """

    def __add__(self, count: int) -> Pointer:
        return skip_bytes(self, count * self.kind.itemsize)

    def __getitem__(self, index: int) -> Any:
        return self.decode(self.builder.load((self + index).to_bits(1), align=1)).first()

    def __setitem__(self, index: int, value: float) -> None:
        self.builder.store(self.encode(value, 1), (self + index).to_bits(1), align=1)

    def to_bits(self, width: int) -> Any:
        """The LLVM pointer to `width` elements as stored."""
        bits = ir.VectorType(ir.IntType(8 * self.kind.itemsize), width)
        return self.builder.bitcast(self.code, bits.as_pointer())

    def decode(self, bits: Any) -> Vector:
        """Working values for a vector of stored bit patterns."""
        stored = types.Integer(f"uint{8 * self.kind.itemsize}")
        if self.kind.is_swapped:
            bits = call_llvm(self.builder, "llvm.bswap.{}", bits.type, bits.type, bits)
        patterns = Vector(self.builder, vector_type(stored, bits.type.count), bits)
        if self.kind.is_float and self.kind.itemsize == 2:
            return halves.widen(self.kind.element, patterns)
        return patterns.converted(working_type(self.kind), "bitcast")

    def encode(self, values: Vector | float, width: int) -> Any:
        """The bit patterns to store for a vector, or for a scalar in every lane."""
        if not isinstance(values, Vector):
            values = as_vector(self.builder, values, working_type(self.kind), width)
        if self.kind.element == "bool" and values.kind.element != types.boolean:
            values = values != 0
        values = values.converted(working_type(self.kind))
        if self.kind.is_float and self.kind.itemsize == 2:
            return halves.narrow(self.kind.element, values).code
        return values.converted(types.Integer(f"uint{8 * self.kind.itemsize}"), "bitcast").code


def _is_not_null(pointer: Pointer) -> Any:
    return scalar(pointer.builder, internals.is_not_null(pointer.builder, pointer.code), types.boolean)


PointerType.traced_as = Pointer
trace_operator(operator.add, (PointerType, types.Integer))
trace_operator(operator.getitem, (PointerType, types.Integer))
trace_operator(operator.setitem, (PointerType, types.Integer, types.Type))
trace_operator(bool, (PointerType,), function=_is_not_null)


@traced
def skip_bytes(pointer: Pointer, count: int) -> Pointer:
    """The pointer `count` bytes further."""
    builder = pointer.builder
    if type(count) is int and not count:
        return pointer
    return Pointer(builder, pointer.kind, builder.gep(pointer.code, [as_scalar(builder, count)]))


@traced
def address_of(pointer: Pointer) -> int:
    return scalar(pointer.builder, pointer.builder.ptrtoint(pointer.code, I64))


@traced
def pointer_like(pointer: Pointer, address: int) -> Pointer:
    """The pointer, moved to an absolute address."""
    builder = pointer.builder
    return Pointer(builder, pointer.kind, builder.inttoptr(as_scalar(builder, address), pointer.code.type))


@traced
def words_at(address: int) -> Pointer:
    """The pointer to int64 at an absolute address."""
    builder = current_builder()
    return Pointer(builder, WORDS, builder.inttoptr(as_scalar(builder, address), internals.BYTE_POINTER))


def retyped(pointer: Pointer, element: str = "", registers: int = 0) -> Pointer:
    kind = PointerType(element or pointer.kind.element, registers or pointer.kind.registers)
    return Pointer(pointer.builder, kind, pointer.code)


as_int64: Callable[[Pointer], Pointer] = traced(lambda p: retyped(p, "int64"))
as_float64: Callable[[Pointer], Pointer] = traced(lambda p: retyped(p, "float64"))
as_bytes: Callable[[Pointer], Pointer] = traced(lambda p: retyped(p, "uint8"))
as_int32: Callable[[Pointer], Pointer] = traced(lambda p: retyped(p, "int32"))
#: The pointer, with vectors that fill one register.
one_register: Callable[[Pointer], Pointer] = traced(lambda p: retyped(p, registers=1))

# Facts known at compile time. LLVM removes the branches that they rule out.
itemsize: Callable[[Pointer], int] = traced(lambda p: p.kind.itemsize)
vector_width: Callable[[Pointer], int] = traced(lambda p: width_of(p.kind))


def on_stack(kind: PointerType, count: int) -> Pointer:
    """Uninitialised elements, with one spare cache line before them, valid until the kernel returns."""
    builder = current_builder()
    with builder.goto_entry_block():
        buffer = builder.alloca(ir.ArrayType(ir.IntType(8), count * kind.itemsize + LINE_BYTES))
    buffer.align = LINE_BYTES
    second_line = builder.gep(buffer, [I64(0), I64(LINE_BYTES)])
    return Pointer(builder, kind, builder.bitcast(second_line, internals.BYTE_POINTER))


def _stack_buffer(choose: Callable[[PointerType], Any]) -> Callable[[Pointer, int], Pointer]:
    def define(typing: Any, like: Any, count: Any) -> Any:
        if not isinstance(count, types.IntegerLiteral):
            return None
        result = PointerType(str(choose(like)), like.registers)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            with tracing(builder):
                return on_stack(result, count.literal_value).code

        return result(like, count), build

    return intrinsic(prefer_literal=True)(define)


# `buffer(like, count)` is `on_stack` for Numba's code and a constant count, valid until the function that
# asked for it returns. Stacks may be as small as 128 KiB.
#: Elements of `like`'s working type.
stack_buffer = _stack_buffer(working_type)
#: Elements as `like` stores them.
stack_like = _stack_buffer(lambda like: like.element)
#: float64 if `like` holds floats, and int64 if not.
stack_buffer_64 = _stack_buffer(lambda like: "float64" if like.is_float else "int64")


@traced
def prefetch(pointer: Pointer) -> None:
    """Ask for the cache line at `pointer`. This never faults, so the address may be out of bounds."""
    options = _FOR_READING, _INTO_ALL_CACHES, _AS_DATA
    call_named(pointer.builder, "llvm.prefetch.p0", ir.VoidType(), pointer.code, *options)


@traced
def prefetch_vector(pointer: Pointer) -> None:
    """`prefetch` for every line of the vector at `pointer`."""
    for offset in range(0, vector_width(pointer) * itemsize(pointer), LINE_BYTES):
        prefetch(skip_bytes(pointer, offset))
