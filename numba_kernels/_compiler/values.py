"""Values while they are traced: Python objects whose operations emit LLVM code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from . import internals

I64 = ir.IntType(64)
LARGEST_INT64 = (1 << 63) - 1
_KIND_OF_CONSTANT = {bool: types.boolean, int: types.int64, float: types.float64}
# One for each function that is being traced. The compiler's lock guards it.
_builders: list[Any] = []


@contextmanager
def tracing(builder: Any) -> Iterator[None]:
    _builders.append(builder)
    try:
        yield
    finally:
        _builders.pop()


def current_builder() -> Any:
    return _builders[-1]


class Value:
    """A Numba type, and the LLVM code that computes a value of it."""

    def __init__(self, builder: Any, kind: Any, code: Any) -> None:
        self.builder = builder
        self.kind = kind
        self.code = code

    def __bool__(self) -> bool:
        raise TypingError("a traced function cannot branch on a value: use when, choose or select")


def _common_kind(builder: Any, a: Any, b: Any) -> Any:
    """The type that two numbers are combined in. A Python float does not make it a float."""
    floats = [x.kind for x in (a, b) if isinstance(x, Scalar) and isinstance(x.kind, types.Float)]
    if floats:
        return max(floats)
    is_logical = all(as_value(builder, x).kind == types.boolean for x in (a, b))
    return types.boolean if is_logical else types.int64


def _operator(
    for_integers: Callable[..., Any], for_floats: Any = None, result: Any = None, neutral: int | None = None
) -> tuple[Any, Any]:
    """The method and its reflection."""

    def is_unchanged_by(operand: Any, other: Any) -> bool:
        return type(other) is int and other == neutral and operand.kind == types.int64

    def apply(a: Any, b: Any) -> Any:
        if not (isinstance(a, Scalar | int | float) and isinstance(b, Scalar | int | float)):
            return NotImplemented
        if is_unchanged_by(a, b):
            return a
        if is_unchanged_by(b, a):
            return b
        builder = current_builder()
        kind = _common_kind(builder, a, b)
        emit = for_floats if isinstance(kind, types.Float) else for_integers
        code = emit(builder, as_scalar(builder, a, kind), as_scalar(builder, b, kind))
        return Scalar(builder, result or kind, code)

    return apply, lambda a, b: apply(b, a)


def _comparison(symbol: str) -> Any:
    return _operator(lambda builder, a, b: builder.icmp_signed(symbol, a, b), result=types.boolean)[0]


class Scalar(Value):
    """A number. Integers compute in 64 bits, and `//` and `%` are for those that are not negative."""

    __add__, __radd__ = _operator(ir.IRBuilder.add, ir.IRBuilder.fadd, neutral=0)
    __sub__, __rsub__ = _operator(ir.IRBuilder.sub, ir.IRBuilder.fsub)
    __mul__, __rmul__ = _operator(ir.IRBuilder.mul, ir.IRBuilder.fmul, neutral=1)
    __floordiv__, __rfloordiv__ = _operator(ir.IRBuilder.udiv)
    __mod__, __rmod__ = _operator(ir.IRBuilder.urem)
    __and__, __rand__ = _operator(ir.IRBuilder.and_)
    __or__, __ror__ = _operator(ir.IRBuilder.or_)
    __xor__, __rxor__ = _operator(ir.IRBuilder.xor)
    __lshift__, __rlshift__ = _operator(ir.IRBuilder.shl)
    __rshift__, __rrshift__ = _operator(ir.IRBuilder.ashr)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __neg__(self) -> Any:
        return 0 - self


def wrapped(builder: Any, kind: Any, code: Any) -> Any:
    """What a traced function sees of a value. A record is the named tuple itself."""
    if isinstance(kind, types.BaseTuple):
        parts = [wrapped(builder, item, builder.extract_value(code, at)) for at, item in enumerate(kind)]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else tuple(parts)
    if isinstance(kind, types.Number | types.Boolean):
        return Scalar(builder, kind, code)
    value_class = getattr(kind, "traced_as", Value)
    return value_class(builder, kind, code)


def as_value(builder: Any, value: Any) -> Value:
    """A `Value` for itself, a Python constant, or a tuple or record of those."""
    if isinstance(value, Value):
        return value
    if value is None:
        return Value(builder, types.none, internals.none())
    if isinstance(value, tuple):
        parts = [as_value(builder, part) for part in value]
        kind = internals.tuple_type([part.kind for part in parts], type(value))
        return Value(builder, kind, internals.tuple_of(builder, kind, [part.code for part in parts]))
    kind = _KIND_OF_CONSTANT[type(value)]
    return Scalar(builder, kind, internals.number(kind, value))


def as_scalar(builder: Any, value: Any, kind: Any = types.int64) -> Any:
    """The LLVM code for a scalar, converted to `kind`."""
    if type(value) is int and kind is types.int64:
        return I64(value)
    value = as_value(builder, value)
    if value.kind is kind:
        return value.code
    if kind == types.boolean and value.kind != types.boolean:
        return internals.is_not_null(builder, value.code)
    return internals.cast(builder, value.code, value.kind, kind)


def scalar(builder: Any, code: Any, kind: Any = types.int64) -> Any:
    """What a traced function has for an `int`, `bool` or `float`."""
    return Scalar(builder, kind, code)


def call_named(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic or a C function."""
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(internals.declared_function(builder.module, prototype, name), args)
