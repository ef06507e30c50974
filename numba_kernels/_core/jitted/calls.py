"""How a call in a user's function reaches the kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

from ..._compiler.compiled import Compiled
from ..._compiler.frames import ENTRY
from ..._compiler.functions import INT

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPTIONS = {"fastmath": False, "error_model": "numpy"}
#: The public functions that have an overload.
offered: list[Callable[..., Any]] = []


def _as_type(value: Any) -> Any:
    """Numba gives an argument that was left out as its default, bare or wrapped."""
    value = value.value if isinstance(value, types.Omitted) else value
    if isinstance(value, types.Type):
        return value
    return types.literal(value) if isinstance(value, int | str) else typeof(value)


def overloads(public: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Have `choose(*Numba types)` give the expression that replaces a call of `public`.

    The expression is inlined, so only the user's own function links the kernels: LLVM would optimise them
    again for each function in between.
    """

    def decorate(choose: _Function) -> _Function:
        @wraps(choose)
        def with_types(*args: Any, **keywords: Any) -> Any:
            names = choose.__code__.co_varnames[: choose.__code__.co_argcount]
            defaults = dict(zip(names[::-1], (choose.__defaults__ or ())[::-1], strict=False))
            given = {name: value for name, value in defaults.items() if name not in names[: len(args)]}
            return choose(*map(_as_type, args), **{k: _as_type(v) for k, v in (given | keywords).items()})

        overload(public, inline="always", prefer_literal=True, strict=False)(with_types)
        offered.append(public)
        return choose

    return decorate


def glue(function: _Function) -> _Function:
    """A function that may allocate and raise. A caller's `fastmath` must not remove its checks for NaN."""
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


@cache
def linked(*kernels: Compiled | None) -> Any:
    """A function for compiled code that links these kernels into its caller and gives their addresses.

    They come from symbols, so they hold in any process that loads the caller from a cache. None gives 0.
    """

    def addresses(typing: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            context.add_linking_libs([kernel.library for kernel in kernels if kernel])
            symbols = [k and cgutils.get_or_insert_function(builder.module, ENTRY, k.name) for k in kernels]
            return cgutils.pack_array(builder, [builder.ptrtoint(s, INT) if s else INT(0) for s in symbols])

        return types.UniTuple(types.int64, len(kernels))(), build

    return intrinsic(addresses)


def left_open(record: Any) -> Any:
    """For `Kernel.prepare`: a record of scalars, none of which is known yet."""
    return record(*[...] * len(record._fields))
