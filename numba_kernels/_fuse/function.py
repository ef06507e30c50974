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

from .._core.arguments import as_integer
from .._core.dtypes import is_float
from .overload import numba_type_of
from .program import built
from .refusals import refuse
from .trace import Tape, Traced, replayed

_RESULTS = Traced | np.ndarray | np.generic | int | float | None
_SEQUENCES = (tuple, list)


def _run(tape: Tape, wanted: tuple[Any, ...], out: tuple[Any, ...]) -> Any:
    run = built(tuple(tape.entries), wanted).plan.run
    return run(arrays=tuple(tape.arrays), floats=tuple(tape.floats), integers=tuple(tape.integers), out=out)


def _parts(result: Any) -> Sequence[Any]:
    if type(result) is Traced:
        return (result,)
    parts = result if isinstance(result, _SEQUENCES) else (result,)
    if any(not isinstance(part, _RESULTS) for part in parts):
        refuse("a result that is no array, number or flat tuple of those", "return the arrays as a tuple")
    return parts


def _like(result: Any, parts: Sequence[Any]) -> Any:
    if type(result) is Traced or not isinstance(result, _SEQUENCES):
        return parts[0]
    return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)


def _place(tape: Tape, value: Any) -> int:
    """Of anything that is to be computed."""
    return operand if type(operand := tape.operand(value)) is int else tape.note(("number", operand)).place


class Fused:
    """What `fuse` returns."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._has_out = False
        with suppress(ValueError):  # a built-in may have no signature
            self._has_out = (
                not isinstance(function, np.ufunc) and "out" in inspect.signature(function).parameters
            )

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
        out = keywords.pop("out", None) if keywords and not self._has_out else None
        for own in (*args, *keywords.values()) if keywords else args:
            if type(own) is Traced:
                if out is not None:
                    refuse("out= within a formula", "pass out= to the outermost fused function")
                return self.__wrapped__(*args, **keywords)
        tape, given = Tape(), []
        try:
            keywords = keywords and {name: tape.argument(value) for name, value in keywords.items()}
            for own in args:  # `map` would re-enter the interpreter for each
                given.append(tape.argument(own))
            result = self.__wrapped__(*given, **keywords)
            if type(result) is Traced and result.tape is tape and type(out) is not tuple:
                places: Any = (result.place,)
            elif not tape.entries and out is None:
                return result  # no array was passed, so any stand-ins in it are an outer formula's
            else:
                parts = _parts(result)
                places = [
                    None if out is None and type(own) is not Traced else _place(tape, own) for own in parts
                ]
        finally:
            tape.close()
        if type(places) is tuple:
            return _run(tape, (places,), (out,))
        wanted = tuple([place for place in places if place is not None])
        if not wanted:
            return result
        outs = (None,) * len(wanted) if out is None else out if type(out) is tuple else (out,)
        found = _run(tape, (wanted,), outs)
        arrays = iter(found if len(wanted) > 1 else [found])
        return _like(
            result, [own if place is None else next(arrays) for own, place in zip(parts, places, strict=True)]
        )

    def grad(
        self, *args: Any, out_grad: Any = 1.0, argnums: int | tuple[int, ...] = 0, **keywords: Any
    ) -> Any:
        """Compute the vector-Jacobian product with `out_grad`: an array, or a tuple if `argnums` is one."""
        return self._differentiate(False, args, keywords, out_grad, argnums)[1]

    def value_and_grad(
        self, *args: Any, out_grad: Any = 1.0, argnums: int | tuple[int, ...] = 0, **keywords: Any
    ) -> tuple[Any, Any]:
        """Compute the function's value and `grad` together."""
        return self._differentiate(True, args, keywords, out_grad, argnums)

    def _differentiate(
        self, has_value: bool, args: Any, keywords: Any, out_grad: Any, argnums: Any
    ) -> tuple[Any, Any]:
        numbers = [
            as_integer(own, "argnums") for own in (argnums if isinstance(argnums, tuple) else (argnums,))
        ]
        if not all(-len(args) <= number < len(args) for number in numbers) or not numbers:
            raise TypeError(f"argnums must name some of the {len(args)} positional arguments, got {argnums}")
        if any(type(own) is Traced for own in (*args, *keywords.values(), out_grad)):
            refuse("grad within a formula", "call it outside, and pass the gradient in")
        tape = Tape()
        try:
            given = list(map(tape.argument, args))
            for number in numbers:
                if not (
                    type(args[number]) is float
                    or (isinstance(args[number], np.ndarray | np.generic) and is_float(args[number].dtype))
                ):
                    kind = getattr(args[number], "dtype", type(args[number]).__name__)
                    raise TypeError(
                        f"argnums must name floats or arrays of them, got {kind} for argument {number}"
                    )
                given[number] = given[number] if type(given[number]) is Traced else tape.number(given[number])
            roots = [given[number].place for number in numbers]
            result = self.__wrapped__(
                *given, **{name: tape.argument(value) for name, value in keywords.items()}
            )
            values = [_place(tape, part) for part in _parts(result)]
            is_each = isinstance(out_grad, tuple) and isinstance(result, _SEQUENCES)
            if is_each and len(out_grad) != len(values):
                raise ValueError(
                    f"out_grad must have an item for each of the {len(values)} results, got {len(out_grad)}"
                )
            cotangents = [
                _place(tape, tape.argument(own))
                for own in (out_grad if is_each else [out_grad] * len(values))
            ]
        finally:
            tape.close()
        slices = [own for own in tape.sliced if own.origin[1] in roots]
        wanted = (
            tuple(values) * has_value,
            tuple(zip(values, cotangents, strict=True)),
            (*roots, *(own.place for own in slices)),
        )
        count = len(wanted[0]) + len(wanted[2])
        found = _run(tape, wanted, (None,) * count)
        arrays = found if count > 1 else (found,)
        grads, first = arrays[len(wanted[0]) :], len(roots)
        for own, part in zip(slices, grads[first:], strict=True):
            for whole in (grad for grad, root in zip(grads, roots, strict=False) if root == own.origin[1]):
                _add(goal := replayed(whole, own.origin[2]), part, out=goal)
        value = _like(result, arrays[: len(values)]) if has_value else None
        return value, tuple(grads[:first]) if isinstance(argnums, tuple) else grads[0]

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return numba_type_of(self)

    @functools.cached_property
    def _portable(self) -> Any:
        """The function under a name that leads to it, for `pickle`. Its own leads here."""
        own: Any = self.__wrapped__
        twin = types.FunctionType(
            own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__
        )
        twin.__kwdefaults__, twin.__doc__, twin.__module__ = own.__kwdefaults__, own.__doc__, own.__module__
        twin.__qualname__ = f"{own.__qualname__}._portable"
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        own: Any = self.__wrapped__
        if isinstance(own, types.MethodType) and isinstance(
            getattr(type(own.__self__), own.__name__, None), Fused
        ):
            return getattr, (own.__self__, own.__name__)
        with suppress(AttributeError, KeyError):
            if operator.attrgetter(own.__qualname__)(sys.modules[own.__module__]) is self:
                return fuse, (self._portable,)
        return fuse, (own,)


def fuse(function: Callable[..., Any]) -> Fused:
    """Turn a NumPy formula into vectorised, threaded kernels that need no temporary of the broadcast shape.

    A fused function returns what the undecorated one (``__wrapped__``) does, to rounding, or raises. The
    Python function runs on every call, on stand-ins for its arrays, so nothing in it is frozen.

    Parameters
    ----------
    function : callable
        Made of arithmetic, elementary functions, reductions, and `softmax`, `log_softmax`, `logsumexp` and
        `copysign`. Anything else is a `TypeError`.

    Returns
    -------
    callable
        It also takes ``out=``, an array or a tuple of them, and can be called in ``@njit`` code.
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


_add = Fused(operator.add)
