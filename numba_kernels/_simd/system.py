"""What compiled code asks of the processor and the C library: atomics, calls, the floating-point mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from .._compiler import internals, target
from .._compiler.frames import Records
from .._compiler.functions import traced
from .._compiler.values import I64, as_scalar, call_named, current_builder, scalar
from .pointer import Pointer
from .vector import I32

_FLUSH_TO_ZERO = 1 << 15  # in x86's MXCSR
#: As a mask, it keeps all of a word.
EVERY_BIT = -1
_RETURNS = {
    "word": (I64, types.int64),
    "int": (I32, types.int32),
    "double": (ir.DoubleType(), types.float64),
}


def _word(value: Any) -> Any:
    builder = current_builder()
    if isinstance(value, Pointer | Records):
        return builder.ptrtoint(value.code, I64)
    return as_scalar(builder, value)


def _atomic(operation: str) -> Callable[[Pointer, int], int]:
    def apply(word: Pointer, value: int) -> int:
        builder = word.builder
        address = builder.bitcast(word.code, I64.as_pointer())
        return scalar(builder, builder.atomic_rmw(operation, address, as_scalar(builder, value), "seq_cst"))

    return traced(apply)


# All are sequentially consistent, and return what the word held before.
atomic_add = _atomic("add")
atomic_swap = _atomic("xchg")


@traced
def atomic_read(word: Pointer) -> int:
    builder = word.builder
    return scalar(builder, builder.load_atomic(builder.bitcast(word.code, I64.as_pointer()), "seq_cst", 8))


def c_function(name: str, returns: str = "word") -> Callable[..., Any]:
    """A C function of at least one pointer or integer, which is looked up by name when code is loaded."""
    result, kind = _RETURNS[returns]

    def call(*args: Any) -> Any:
        builder = current_builder()
        return scalar(builder, call_named(builder, name, result, *map(_word, args)), kind)

    return traced(call)


@traced
def call_address(address: Any, *args: Any) -> int:
    """Call a C function of 64-bit words."""
    builder = current_builder()
    prototype = ir.FunctionType(I64, [I64] * len(args))
    function = builder.inttoptr(_word(address), prototype.as_pointer())
    return scalar(builder, builder.call(function, list(map(_word, args))))


def _swap_mxcsr(builder: Any, keep: Any, add: Any) -> Any:
    register = internals.stack_room(builder, I32)
    address = builder.bitcast(register, internals.BYTE_POINTER)
    call_named(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), address)
    old = builder.zext(builder.load(register), I64)
    new = builder.or_(builder.and_(old, keep), add)
    builder.store(builder.trunc(new, I32), register)
    call_named(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), address)
    return old


def _swap_fpcr(builder: Any, keep: Any, add: Any) -> Any:
    old = call_named(builder, "llvm.aarch64.get.fpcr", I64)
    new = builder.or_(builder.and_(old, keep), add)
    call_named(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), new)
    return old


@traced
def swap_float_mode(keep: Any, add: Any) -> int:
    """Set this thread's rounding and flushing bits to `(old & keep) | add`, and return the old ones."""
    builder = current_builder()
    if target.current().is_x86:
        return scalar(builder, _swap_mxcsr(builder, _word(keep), _word(add)))
    if target.current().name == "NEON":
        return scalar(builder, _swap_fpcr(builder, _word(keep), _word(add)))
    return 0


@traced
def flushing_bits() -> int:
    """The mode in which subnormal results become 0 where they would be slow: on Intel, a hundredfold."""
    return _FLUSH_TO_ZERO if target.current().is_x86 else 0
