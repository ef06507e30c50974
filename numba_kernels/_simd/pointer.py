"""What kernels can do with a pointer, short of moving vectors: offset it, index it, ask its type.

`p + i` is `i` elements further and `p[i]` reads or writes one. Nothing here checks bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from .._runtime import target
from .._runtime.pointers import PointerType, make_pointer
from . import halves
from .vector import INDEX, VectorType, as_vector, broadcast, convert, filled, retyped

INT = ir.IntType(64)


def working_type(pointer: PointerType) -> Any:
    """The type that elements have once loaded: 16-bit floats widen, and bool is a byte."""
    if pointer.is_float:
        return types.float64 if pointer.itemsize == 8 else types.float32
    return types.Integer("uint8" if pointer.element == "bool" else pointer.element)


def width_of(pointer: PointerType) -> int:
    """The lanes in a vector of `pointer`'s working type."""
    registers = pointer.registers or target.current().vector_registers
    return int(registers * target.current().register_bytes * 8 // working_type(pointer).bitwidth)


def element_address(builder: Any, pointer: PointerType, value: Any, index: Any) -> Any:
    step = builder.extract_value(value, 1) if pointer.strided else INT(pointer.itemsize)
    return builder.gep(builder.extract_value(value, 0), [builder.mul(index, step)])


def decode(context: Any, builder: Any, pointer: PointerType, bits: Any) -> Any:
    """Working values for a vector of stored bit patterns."""
    if pointer.is_float and pointer.itemsize == 2:
        return halves.widen(builder, pointer.element, bits)
    return builder.bitcast(bits, retyped(bits, context.get_value_type(working_type(pointer))))


def encode(builder: Any, pointer: PointerType, values: Any, element: Any) -> Any:
    """The bit patterns to store for a vector of `element` values."""
    stored = retyped(values, ir.IntType(8 * pointer.itemsize))
    if pointer.element == "bool":
        return builder.zext(builder.icmp_unsigned("!=", values, filled(values.type, 0)), stored)
    values = convert(builder, values, element, working_type(pointer))
    if pointer.is_float and pointer.itemsize == 2:
        return halves.narrow(builder, pointer.element, values)
    return builder.bitcast(values, stored)


def _moved(builder: Any, value: Any, address: Any) -> Any:
    return builder.insert_value(value, address, 0)


@type_callable(operator.add)
def _type_offset(context: Any) -> Any:
    def typer(pointer: Any, index: Any) -> Any:
        return pointer if isinstance(pointer, PointerType) else None

    return typer


@lower_builtin(operator.add, PointerType, types.Integer)
def _offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    return _moved(builder, args[0], element_address(builder, signature.args[0], args[0], index))


def _one_element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = signature.args[0]
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    address = element_address(builder, pointer, args[0], index)
    return builder.bitcast(address, ir.IntType(8 * pointer.itemsize).as_pointer())


@type_callable(operator.getitem)
def _type_read(context: Any) -> Any:
    def typer(pointer: Any, index: Any) -> Any:
        return working_type(pointer) if isinstance(pointer, PointerType) else None

    return typer


@lower_builtin(operator.getitem, PointerType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    bits = builder.load(_one_element(context, builder, signature, args), align=1)
    values = decode(context, builder, signature.args[0], broadcast(builder, bits, 1))
    return builder.extract_element(values, INDEX(0))


@type_callable(operator.setitem)
def _type_write(context: Any) -> Any:
    def typer(pointer: Any, index: Any, value: Any) -> Any:
        return types.none if isinstance(pointer, PointerType) else None

    return typer


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, _, kind = signature.args
    single = VectorType(working_type(pointer), 1)
    bits = encode(builder, pointer, as_vector(context, builder, args[2], kind, single), single.element)
    address = _one_element(context, builder, signature, args)
    builder.store(builder.extract_element(bits, INDEX(0)), address, align=1)
    return context.get_dummy_value()


@intrinsic
def skip_bytes(typing: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` bytes further."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _moved(builder, args[0], builder.gep(builder.extract_value(args[0], 0), [args[1]]))

    return pointer(pointer, types.int64), build


@intrinsic
def strided(typing: Any, pointer: Any, step: Any) -> Any:
    """The pointer with its elements `step` bytes apart; 0 repeats one element."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return make_pointer(builder, builder.extract_value(args[0], 0), args[1])

    return PointerType(pointer.element, pointer.registers, True)(pointer, types.int64), build


def _first_argument(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return args[0]


@intrinsic(prefer_literal=True)
def with_registers(typing: Any, pointer: Any, registers: Any) -> Any:
    """The pointer, with vectors that fill a constant number of registers. 0 leaves it as it is."""
    if not isinstance(registers, types.IntegerLiteral):
        return None
    result = PointerType(pointer.element, registers.literal_value or pointer.registers, pointer.strided)
    return result(pointer, registers), _first_argument


@intrinsic
def as_words(typing: Any, pointer: Any) -> Any:
    """The pointer to the same bits, as signed integers."""
    result = PointerType(f"int{8 * pointer.itemsize}", pointer.registers, pointer.strided)
    return result(pointer), _first_argument


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(builder.extract_value(args[0], 0), INT)

    return types.int64(pointer), build


@intrinsic
def pointer_like(typing: Any, pointer: Any, address: Any) -> Any:
    """The pointer, moved to an absolute address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _moved(builder, args[0], builder.inttoptr(args[1], cgutils.voidptr_t))

    return pointer(pointer, types.int64), build


def _stack_buffer(choose: Callable[[PointerType], Any]) -> Any:
    def define(typing: Any, like: Any, count: Any) -> Any:
        if not isinstance(count, types.IntegerLiteral):
            return None
        result = PointerType(str(choose(like)), like.registers)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            space = ir.ArrayType(ir.IntType(8), count.literal_value * result.itemsize)
            with builder.goto_entry_block():
                buffer = builder.alloca(space)
            buffer.align = 64
            return make_pointer(builder, buffer)

        return result(like, count), build

    return intrinsic(prefer_literal=True)(define)


# `buffer(like, count)` is uninitialised stack memory for a constant count of elements, valid until
# the function that asked for it returns. Threads may have stacks of only 128 KiB.
#: Elements of `like`'s working type.
stack_buffer = _stack_buffer(working_type)
#: float64 if `like` holds floats, and int64 if not.
stack_buffer_64 = _stack_buffer(lambda like: "float64" if like.is_float else "int64")
stack_bytes = _stack_buffer(lambda like: "bool")


def _fact(result: Any, ask: Callable[[PointerType], Any]) -> Any:
    """A compile-time constant about a pointer; LLVM removes the branches it rules out."""

    def define(typing: Any, pointer: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return context.get_constant(result, ask(pointer))

        return result(pointer), build

    return intrinsic(define)


itemsize = _fact(types.int64, lambda pointer: pointer.itemsize)
holds_floats = _fact(types.boolean, lambda pointer: pointer.is_float)
holds_signs = _fact(types.boolean, lambda pointer: pointer.is_float or pointer.element[0] == "i")
#: The bit pattern of +inf, for a pointer to floats.
infinity_bits = _fact(
    types.int64,
    lambda pointer: {
        "float16": 0x7C00,
        "bfloat16": 0x7F80,
        "float32": 0xFF << 23,
        "float64": 0x7FF << 52,
    }.get(pointer.element, 0),
)


def ask_for_line(builder: Any, address: Any) -> None:
    prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INDEX, INDEX, INDEX])
    function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
    read, keep_in_all_caches, data = INDEX(0), INDEX(3), INDEX(1)
    builder.call(function, [address, read, keep_in_all_caches, data])


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Ask for the cache line at `pointer`. This never faults, so the address may be out of bounds."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ask_for_line(builder, builder.extract_value(args[0], 0))

    return types.none(pointer), build
