"""How a call in a user's function reaches the kernels."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

from numba import njit, typeof, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, overload, register_jitable

from ..._compiler.compiled import Compiled
from ..._compiler.frames import ENTRY
from ..._compiler.functions import INT

_Function = TypeVar("_Function", bound=Callable[..., Any])
#: Some kernels, and `call(their addresses, *the public function's arguments)`. None has the address 0.
Choice: TypeAlias = tuple[Sequence[Compiled | None], Callable[..., Any]]

# A caller's `fastmath` must not remove the checks for NaN.
_OPTIONS = {"fastmath": False, "error_model": "numpy"}
#: The public functions that have an overload.
offered: list[Callable[..., Any]] = []


def _type_of_default(value: Any) -> Any:
    return types.literal(value) if isinstance(value, int | str) else typeof(value)


def _fold(public: Callable[..., Any], args: Any, keywords: Any) -> tuple[tuple[Any, ...], inspect.Signature]:
    """(every parameter's type, the signature by which Numba is to put the values in that order)"""
    whole = inspect.signature(public)
    named = [p for p in whole.parameters.values() if p.kind != p.VAR_KEYWORD]
    try:
        given = inspect.Signature(named).bind(*args, **keywords).arguments
    except TypeError as error:
        names = ", ".join(p.name for p in named)
        raise TypingError(f"in @njit code, {public.__name__} takes ({names}): {error}") from None
    kinds = tuple(given[p.name] if p.name in given else _type_of_default(p.default) for p in named)
    return kinds, inspect.Signature([p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in named])


def overloads(public: Callable[..., Any]) -> Callable[[Callable[..., Choice]], Callable[..., Choice]]:
    """Have `choose(*every parameter's Numba type)` say how compiled code calls `public`.

    Numba's own `overload` would link the kernels into a function of its own and then into the user's, and
    LLVM would optimise them for each. Here only the user's does. The addresses come from its symbols, so they
    hold in any process that loads it from a cache.
    """

    def decorate(choose: Callable[..., Choice]) -> Callable[..., Choice]:
        @cache
        def compiled(kinds: tuple[Any, ...]) -> tuple[Sequence[Compiled | None], Any]:
            kernels, call = choose(*kinds)
            taken = (types.UniTuple(types.int64, len(kernels)), *kinds)
            dispatcher = njit([taken], no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(call)
            return kernels, dispatcher.overloads[taken]

        class Call(AbstractTemplate):
            key, prefer_literal = public, True

            def generic(self, args: Any, keywords: Any) -> Any:
                kinds, order = _fold(public, args, keywords)
                return compiled(kinds)[1].signature.return_type(*kinds).replace(pysig=order)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kernels, call = compiled(tuple(signature.args))
            context.add_linking_libs([call.library, *(kernel.library for kernel in kernels if kernel)])
            symbols = [k and cgutils.get_or_insert_function(builder.module, ENTRY, k.name) for k in kernels]
            words = [builder.ptrtoint(symbol, INT) if symbol else INT(0) for symbol in symbols]
            addresses = cgutils.pack_array(builder, words, INT)
            return context.call_internal(builder, call.fndesc, call.signature, [addresses, *args])

        infer_global(public, types.Function(Call))
        lower_builtin(public, types.VarArg(types.Any))(build)
        offered.append(public)
        return choose

    return decorate


def glue(function: _Function) -> _Function:
    """A function that Numba compiles in the user's process. It may allocate and raise."""
    return cast(_Function, register_jitable(**_OPTIONS)(function))


def glue_unless_none(otherwise: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """`glue` that `otherwise` replaces if its first argument is None.

    Numba would type both arms of an `if`, and give the result a type that covers them both.
    """

    def decorate(function: _Function) -> _Function:
        register = overload(function, jit_options=_OPTIONS, strict=False)
        register(lambda *kinds: otherwise if isinstance(kinds[0], types.NoneType) else function)
        return function

    return decorate


def left_open(record: Any) -> Any:
    """For `Kernel.prepare`: a record of scalars, none of which is known yet."""
    return record(*[...] * len(record._fields))
