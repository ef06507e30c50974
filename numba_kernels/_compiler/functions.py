"""The two kinds of function that compiled code calls. LLVM inlines both.

Numba compiles an `@inline` function, so it may loop and branch. Python runs a `@traced` function once
for each set of argument types, on `Value`s whose operations emit LLVM code: it costs Numba nothing, but
it can branch only on types, and call only other traced functions.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from . import internals

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}
_numbers = itertools.count()
INT = ir.IntType(64)


class Value:
    """A value while it is traced: its Numba type, and the LLVM code that computes it."""

    def __init__(self, builder: Any, kind: Any, code: Any) -> None:
        self.builder, self.kind, self.code = builder, kind, code


def as_value(builder: Any, value: Any) -> Value:
    """A `Value` for itself, a Python constant, or a tuple of those."""
    if isinstance(value, Value):
        return value
    if value is None:
        return Value(builder, types.none, internals.context().get_dummy_value())
    if isinstance(value, tuple):
        parts = [as_value(builder, part) for part in value]
        kind = types.Tuple([part.kind for part in parts])
        return Value(builder, kind, internals.context().make_tuple(builder, kind, [p.code for p in parts]))
    kind = _SCALARS[type(value)]
    return Value(builder, kind, internals.context().get_constant(kind, value))


def as_scalar(builder: Any, value: Any, kind: Any = types.int64) -> Any:
    """The LLVM code for a scalar, converted to `kind`."""
    value = as_value(builder, value)
    return internals.context().cast(builder, value.code, value.kind, kind)


def scalar(builder: Any, code: Any, kind: Any = types.int64) -> Any:
    """What a traced function returns for an `int`, `bool` or `float`."""
    return Value(builder, kind, code)


def call_named(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic or a C function."""
    prototype = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


class Lowered(NamedTuple):
    result: Any
    library: Any
    call: Callable[..., Any]  # (builder, arguments) -> LLVM code


@cache
def lower_inline(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Lowered:
    return Lowered(*internals.lower(function, kinds))


@cache
def _lower_traced(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Lowered:
    name = f"numba_kernels.{function.__name__}.{next(_numbers)}"
    library = internals.new_library(name)
    prototype = ir.FunctionType(ir.VoidType(), map(internals.context().get_value_type, kinds))
    body = ir.Function(library.create_ir_module(name), prototype, name)
    body.attributes.add("alwaysinline")
    builder = ir.IRBuilder(body.append_basic_block())
    pairs = zip(kinds, body.args, strict=True)
    values = [getattr(kind, "traced_as", Value)(builder, kind, code) for kind, code in pairs]
    result = as_value(builder, function(*values))
    builder.ret(result.code)
    prototype.return_type = body.return_value.type = returned = result.code.type  # known only now
    library.add_ir_module(body.module)
    return Lowered(result.kind, library, lambda caller, args: call_named(caller, name, returned, *args))


class _Jitted:
    def __init__(self, function: Callable[..., Any], lower: Callable[..., Lowered]) -> None:
        self.function, self._lower, self.__doc__ = function, lower, function.__doc__
        lower_builtin(self, types.VarArg(types.Any))(self.emit)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def result_for(self, kinds: tuple[Any, ...]) -> Any:
        return self._lower(self.function, kinds).result

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lowered = self._lower(self.function, tuple(map(types.unliteral, signature.args)))
        context.add_linking_libs([lowered.library])
        return lowered.call(builder, args)

    @cached_property
    def _numba_type_(self) -> Any:
        return internals.callable_type(self, self.result_for)


def inline(function: _Function) -> _Function:
    """A function, or a method of a record, that Numba compiles. It takes no keywords and never raises.

    A variable has one type throughout. Avoid `:=`, whose value Numba can lose.
    """
    return cast(_Function, _Jitted(function, lower_inline))


def traced(function: _Function) -> _Function:
    """A function that Python runs at compile time."""
    return cast(_Function, _Jitted(function, _lower_traced))


@cache
def _method_type(record: Any, name: str) -> Any:
    member = getattr(record.instance_class, name, None)
    return internals.callable_type(member, member.result_for, record) if isinstance(member, _Jitted) else None


internals.resolve_methods(_method_type)


def trace_operator(operation: Any, *patterns: tuple[Any, ...], function: Any = None) -> None:
    """Give compiled code a `Value` class's Python operator, for operands whose types match a pattern."""
    jitted = _Jitted(function or operation, _lower_traced)

    def result(*kinds: Any) -> Any:
        fits = any(all(map(isinstance, kinds, pattern)) for pattern in patterns)
        return jitted.result_for(tuple(map(types.unliteral, kinds))) if fits else None

    typers = (lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c))
    type_callable(operation)(lambda context: typers[len(patterns[0]) - 1])
    for pattern in patterns:
        lower_builtin(operation, *pattern)(jitted.emit)
