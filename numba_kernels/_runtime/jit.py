"""The one way to compile: `@kernel` for what Python calls, `@inline` for what kernels call."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba import types

from . import internals
from .cache import KernelCache
from .pointers import PointerType

#: A kernel parameter that takes an array, or None, and is compiled for its dtype.
Pointer: TypeAlias = Any
#: A kernel parameter that takes an array, and is compiled for its item size alone.
Words: TypeAlias = Any
#: A kernel parameter that takes a small integer, and is compiled for its value.
Constant: TypeAlias = int

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SCALARS = {"int": types.int64, "bool": types.int64, "float": types.float64}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=internals.compiler_lock.acquire,
        after_in_parent=internals.compiler_lock.release,
        after_in_child=internals.compiler_lock.release,
    )


def _jit(function: Callable[..., Any], **options: bool) -> Any:
    # Never fastmath: it assumes away the NaN and infinities that these ops are defined on.
    defaults = {"error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.njit(**{**defaults, **options})(function)


class _Deferred:
    """Stands for a dispatcher in jitted code. Making them all at import would add a tenth to its time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _numba_type_(self) -> Any:
        self._dispatcher = _jit(self._function, forceinline=True, no_cpython_wrapper=True)
        return numba.typeof(self._dispatcher)


def inline(function: _Function) -> _Function:
    """Compile `function` as a building block that LLVM inlines into the kernels that call it."""
    return cast(_Function, _Deferred(function))


class Compiled:
    """One specialisation of a function, loaded from the cache or compiled now."""

    def __init__(self, dispatcher: Any, signature: tuple[Any, ...]) -> None:
        self.dispatcher = dispatcher
        self.signature = signature
        self.call: Callable[..., Any] = dispatcher.compile(signature)

    @cached_property
    def address(self) -> int:
        return internals.native_address(self.dispatcher, self.signature)


def cached_dispatcher(function: Callable[..., Any], **options: bool) -> Any:
    """A Numba dispatcher for `function` that releases the GIL and uses this package's cache."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "numba_kernels cannot run with NUMBA_DISABLE_JIT=1: its kernels are vector code with "
            "no Python form. Unset the variable, or call the twin in numba_kernels.reference."
        )
    dispatcher = _jit(function, nogil=True, **options)
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    internals.install_cache(dispatcher, KernelCache(name, dispatcher.targetctx))
    return dispatcher


def _parameter_type(annotation: str, key: Any) -> Any:
    if annotation == "Constant":
        return types.IntegerLiteral(int(key))
    if key is None:
        return types.none
    if annotation == "Words":
        return PointerType(f"uint{8 * min(8, key.itemsize & -key.itemsize)}")
    return PointerType(np.dtype(key).name)


class Kernel(dict[tuple[Any, ...], Compiled]):
    """A function `(start, stop, *specialised, *scalars)` that does tasks `start` to `stop`.

    The annotations are the signature: `Pointer`, `Words` and `Constant` parameters come first, then
    `int`, `bool` and `float` ones. Indexing by a tuple with the dtype of each array and the value
    of each constant gives that specialisation, compiled on first use.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._annotations = list(function.__annotations__.values())[2:-1]
        self.specialised = sum(annotation not in _SCALARS for annotation in self._annotations)

    @cached_property
    def dispatcher(self) -> Any:
        return cached_dispatcher(self.function)

    def __missing__(self, key: tuple[Any, ...]) -> Compiled:
        specialised = map(_parameter_type, self._annotations, key)
        scalars = (_SCALARS[annotation] for annotation in self._annotations[self.specialised :])
        signature = (types.int64, types.int64, *specialised, *scalars)
        with internals.compiler_lock:
            compiled = self[key] = Compiled(self.dispatcher, signature)
        return compiled


kernel = Kernel
