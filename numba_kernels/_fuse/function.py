"""The decorator."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._compiler import internals
from .differentiation import differentiate
from .overload import numba_type_of
from .results import compute_results
from .stand_ins import STAND_IN_TYPES
from .tape import Tape


def _takes_out(function: Callable[..., Any]) -> bool:
    """Whether `out=` is the function's own parameter, and not ours."""
    try:
        return not isinstance(function, np.ufunc) and "out" in inspect.signature(function).parameters
    except ValueError:  # a built-in may have no signature
        return False


class Fused(internals.SelfTyped):
    """What `fuse` returns."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._takes_out = _takes_out(function)

    def __repr__(self) -> str:
        return f"<fused {self.__wrapped__!r}>"

    def __get__(self, instance: Any, owner: Any = None) -> Fused:
        # A ufunc, a static method or a callable object takes no instance.
        bind = getattr(type(self.__wrapped__), "__get__", None)
        if instance is None or bind is None:
            return self
        bound = object.__new__(Fused)
        bound.__dict__.update(self.__dict__, __wrapped__=bind(self.__wrapped__, instance, owner))
        bound.__dict__.pop("_numba_type_", None)
        return bound

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        out = keywords.pop("out", None) if keywords and not self._takes_out else None
        tape = Tape()
        try:
            given = []
            for value in args:  # `map` would re-enter the interpreter for each
                given.append(tape.argument(value))
            named = keywords and tape.named_arguments(keywords)
            if tape.outer is not None:
                return self._within_formula(tape.outer, args, keywords, out)
            result = tape.follow(self.__wrapped__, given, named)
            if type(result) in STAND_IN_TYPES and result.tape is tape and type(out) is not tuple:
                return tape.compute(((result.note.place,),), (out,))
            if not tape.arrays and out is None:
                return result  # no array was passed, so any stand-ins in it are an outer formula's
            return compute_results(tape, result, out)
        finally:
            tape.close()

    def _within_formula(self, outer: Tape, args: Sequence[Any], keywords: dict[str, Any], out: Any) -> Any:
        if out is not None:
            outer.refuse("out= within a formula", "pass out= to the outermost fused function")
        return self.__wrapped__(*args, **keywords)

    def grad(
        self, *args: Any, out_grad: Any = 1.0, argnums: int | tuple[int, ...] = 0, **keywords: Any
    ) -> Any:
        """Compute the vector-Jacobian product with `out_grad`, for each argument that `argnums` names."""
        return differentiate(self.__wrapped__, args, keywords, out_grad, argnums, wants_value=False)[1]

    def value_and_grad(
        self, *args: Any, out_grad: Any = 1.0, argnums: int | tuple[int, ...] = 0, **keywords: Any
    ) -> tuple[Any, Any]:
        """Compute the function's value and `grad` together."""
        return differentiate(self.__wrapped__, args, keywords, out_grad, argnums, wants_value=True)

    def numba_type(self) -> Any:
        return numba_type_of(self)

    @functools.cached_property
    def _portable(self) -> Any:
        """The function under a name that leads to it, for `pickle`. Its own leads here."""
        function: Any = self.__wrapped__
        twin = types.FunctionType(
            function.__code__,
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        twin.__doc__ = function.__doc__
        twin.__module__ = function.__module__
        twin.__qualname__ = f"{function.__qualname__}._portable"
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        function: Any = self.__wrapped__
        if isinstance(function, types.MethodType):
            instance = function.__self__
            if isinstance(getattr(type(instance), function.__name__, None), Fused):
                return getattr, (instance, function.__name__)
        with suppress(AttributeError, KeyError):
            if operator.attrgetter(function.__qualname__)(sys.modules[function.__module__]) is self:
                return fuse, (self._portable,)
        return fuse, (function,)


def fuse(function: Callable[..., Any]) -> Fused:
    """Turn a NumPy formula into vectorised, threaded kernels that need no temporary of the broadcast shape.

    A fused function returns what the undecorated one (``__wrapped__``) does, to rounding, or raises. The
    Python function runs on every call, on stand-ins for its arrays, so nothing in it is frozen.

    Parameters
    ----------
    function : callable
        Made of arithmetic, elementary functions, reductions, views and slices, and `softmax`, `log_softmax`,
        `logsumexp` and `copysign`. Anything else is a `TypeError`. Its arguments and results may be nested
        tuples, lists and dicts of arrays.

    Returns
    -------
    callable
        It also takes ``out=``, with an array for each result, and can be called in ``@njit`` code.
        ``f.grad(*args, out_grad=1.0, argnums=0)`` is its vector-Jacobian product, and ``f.value_and_grad``
        gives the value too.

    Examples
    --------
    >>> @nk.fuse
    ... def centred_square(x):
    ...     return (x - x.mean(-1, keepdims=True)) ** 2
    >>> centred_square(np.array([1.0, 2.0, 6.0]))
    array([4., 1., 9.])
    >>> centred_square.grad(np.array([1.0, 2.0, 6.0]))
    array([-4., -2.,  6.])
    """
    if not callable(function):
        raise TypeError(f"fuse takes a function, got {type(function).__name__}")
    return function if isinstance(function, Fused) else Fused(function)
