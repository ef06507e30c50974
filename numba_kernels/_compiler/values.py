"""Values while they are traced: Python objects whose operations emit LLVM code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError

from . import internals

I64 = ir.IntType(64)
_CONSTANTS = {bool: types.boolean, int: types.int64, float: types.float64}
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
        self.builder, self.kind, self.code = builder, kind, code

    def __bool__(self) -> bool:
        raise TypingError("a traced function cannot branch on a value: use when, choose or select")


def _operator(
    for_integers: Callable[..., Any], for_floats: Any = None, result: Any = None, neutral: int | None = None
) -> tuple[Any, Any]:
    """The method and its reflection."""

    def apply(a: Any, b: Any) -> Any:
        if not (isinstance(a, Scalar | int | float) and isinstance(b, Scalar | int | float)):
            return NotImplemented
        for own, other in ((a, b), (b, a)) if neutral is not None else ():
            if type(other) is int and other == neutral and own.kind == types.int64:  # type: ignore[union-attr]
                return own
        builder, kinds = current_builder(), [value.kind for value in (a, b) if isinstance(value, Scalar)]
        floats = [kind for kind in kinds if isinstance(kind, types.Float)]
        is_logical = all(as_value(builder, value).kind == types.boolean for value in (a, b))
        kind = max(floats) if floats else types.boolean if is_logical else types.int64
        code = (for_floats if floats else for_integers)(
            builder, *(as_scalar(builder, own, kind) for own in (a, b))
        )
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
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __neg__(self) -> Any:
        return 0 - self


def wrapped(builder: Any, kind: Any, code: Any) -> Any:
    """What a traced function sees of a value. A record is the named tuple itself."""
    if isinstance(kind, types.BaseTuple):
        parts = [wrapped(builder, own, builder.extract_value(code, at)) for at, own in enumerate(kind)]
        return kind.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else tuple(parts)
    is_number = isinstance(kind, types.Number | types.Boolean)
    return (Scalar if is_number else getattr(kind, "traced_as", Value))(builder, kind, code)


def as_value(builder: Any, value: Any) -> Value:
    """A `Value` for itself, a Python constant, or a tuple or record of those."""
    if isinstance(value, Value):
        return value
    if value is None:
        return Value(builder, types.none, internals.context().get_dummy_value())
    if isinstance(value, tuple):
        parts = [as_value(builder, part) for part in value]
        kind = types.BaseTuple.from_types([part.kind for part in parts], type(value))
        return Value(builder, kind, internals.context().make_tuple(builder, kind, [p.code for p in parts]))
    kind = _CONSTANTS[type(value)]
    return Scalar(builder, kind, internals.context().get_constant(kind, value))


def as_scalar(builder: Any, value: Any, kind: Any = types.int64) -> Any:
    """The LLVM code for a scalar, converted to `kind`."""
    if type(value) is int and kind is types.int64:
        return I64(value)
    value = as_value(builder, value)
    if value.kind is kind:
        return value.code
    if kind == types.boolean != value.kind:
        return cgutils.is_not_null(builder, value.code)
    return internals.context().cast(builder, value.code, value.kind, kind)


def scalar(builder: Any, code: Any, kind: Any = types.int64) -> Any:
    """What a traced function has for an `int`, `bool` or `float`."""
    return Scalar(builder, kind, code)


def call_named(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic or a C function."""
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)
