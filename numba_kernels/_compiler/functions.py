"""The two kinds of function that compiled code calls. LLVM inlines both.

Numba compiles an `@inline` function, so it may use Python's own loops and branches. Python runs a `@traced`
function once for each set of argument types, on `Value`s: it costs Numba nothing, but it has only the loops
and branches of `control.py`, and can call only other traced functions.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from . import internals
from .values import as_value, call_named, tracing, wrapped

_Function = TypeVar("_Function", bound=Callable[..., Any])
_serial_numbers = itertools.count()


class Deferred:
    """A value that is not computed yet. A traced function that is given one is not run, but noted."""

    def noting(self, function: Callable[..., Any], *args: Any) -> Any:
        raise NotImplementedError


class Lowered(NamedTuple):
    result: Any
    library: Any
    call: Callable[..., Any]  # (builder, arguments, what to do on a fault) -> LLVM code


@cache
def lower_inline(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Lowered:
    return Lowered(*internals.lower(function, kinds))


def trace(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Lowered:
    name = f"numba_kernels.traced.{next(_serial_numbers)}"
    library = internals.Library(name)
    prototype = ir.FunctionType(ir.VoidType(), map(internals.llvm_type, kinds))
    body = ir.Function(library.create_ir_module(name), prototype, name)
    body.attributes.add("alwaysinline")
    # The entry block is kept for room on the stack.
    builder = ir.IRBuilder(body.append_basic_block())
    start = body.append_basic_block()
    builder.branch(start)
    builder.position_at_end(start)
    with tracing(builder):
        arguments = [wrapped(builder, kind, code) for kind, code in zip(kinds, body.args, strict=True)]
        result = as_value(builder, function(*arguments))
    builder.ret(result.code)
    prototype.return_type = body.return_value.type = returned = result.code.type  # known only now
    library.add_ir_module(body.module)
    return Lowered(result.kind, library, lambda caller, args, _: call_named(caller, name, returned, *args))


_lower_traced = cache(trace)


class Jitted(internals.SelfTyped):
    def __init__(self, function: Callable[..., Any], lower: Callable[..., Lowered]) -> None:
        self.function = function
        self.lower = lower
        self.__doc__ = function.__doc__
        lower_builtin(self, types.VarArg(types.Any))(self.emit)

    def __call__(self, *args: Any) -> Any:
        deferred = next((arg for arg in args if isinstance(arg, Deferred)), None)
        return self.function(*args) if deferred is None else deferred.noting(self.function, *args)

    def __get__(self, record: Any, kind: Any = None) -> Any:
        return self if record is None else partial(self.function, record)

    def result_for(self, kinds: tuple[Any, ...]) -> Any:
        return self.lower(self.function, kinds).result

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lowered = self.lower(self.function, tuple(map(types.unliteral, signature.args)))
        internals.link(context, lowered.library)
        return lowered.call(builder, args, internals.leave_with_fault)

    def numba_type(self) -> Any:
        return internals.callable_type(self, self.result_for)


class _Expanded(Jitted):
    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with tracing(builder):
            values = [
                wrapped(builder, types.unliteral(kind), arg)
                for kind, arg in zip(signature.args, args, strict=True)
            ]
            return as_value(builder, self.function(*values)).code


def inline(function: _Function) -> _Function:
    """A function, or a method of a record, that Numba compiles. It takes no keywords and never raises.

    A variable has one type throughout. Avoid `:=`, whose value Numba can lose.
    """
    return cast(_Function, Jitted(function, lower_inline))


def traced(function: _Function) -> _Function:
    """A function that Python runs at compile time."""
    return cast(_Function, Jitted(function, _lower_traced))


def expanded(function: _Function) -> _Function:
    """`traced` into each of its callers, whose stack it may then use. It has no branch or loop."""
    return cast(_Function, _Expanded(function, _lower_traced))


@cache
def _method_type(record: Any, name: str) -> Any:
    member = getattr(record.instance_class, name, None)
    return internals.callable_type(member, member.result_for, record) if isinstance(member, Jitted) else None


internals.resolve_methods(_method_type)


def trace_operator(operation: Any, *patterns: tuple[Any, ...], function: Any = None) -> None:
    """Give compiled code a `Value` class's Python operator, for operands whose types match a pattern."""
    jitted = Jitted(function or operation, _lower_traced)

    def result(*kinds: Any) -> Any:
        fits = any(all(map(isinstance, kinds, pattern)) for pattern in patterns)
        return jitted.result_for(tuple(map(types.unliteral, kinds))) if fits else None

    # Numba reads the signature of the function that types a call.
    by_arity = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 3: lambda a, b, c: result(a, b, c)}
    type_callable(operation)(lambda context: by_arity[len(patterns[0])])
    for pattern in patterns:
        lower_builtin(operation, *pattern)(jitted.emit)
