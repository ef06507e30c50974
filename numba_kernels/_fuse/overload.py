"""A fused function in a user's `@njit` function. It is traced once for each set of types."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.extending import overload_attribute

from .._core.overloads import Argument, Invocation, Returned, invoking
from .program import built
from .reading import ARRAY, NUMBER
from .trace import Tape, Traced

_OFFERED = (
    "In @njit code a fused function takes arrays and scalars of float32, float64, integers and bool, returns "
    "arrays or a tuple of them, and cannot slice or branch on a size or on an argument's value"
)
# Numba types a Python scalar as one of these, so these promote as Python's do.
_WEAK = {"bool": bool, "int64": int, "float64": float}


def _stand_in(tape: Tape, argument: Argument) -> Any:
    if argument.is_none or isinstance(argument.kind, types.Literal | types.Omitted):
        return getattr(argument.kind, "literal_value", getattr(argument.kind, "value", None))
    if isinstance(argument.kind, types.BaseTuple) and all(
        isinstance(own, types.Literal) for own in argument.kind
    ):
        return tuple(own.literal_value for own in argument.kind)
    dtype = argument.dtype()
    if not argument.is_array and dtype.name in _WEAK:
        (tape.floats if dtype.kind == "f" else tape.integers).append(argument)
        return tape.note((NUMBER, _WEAK[dtype.name]))
    tape.arrays.append(argument)
    traced = tape.note((ARRAY, dtype, argument.ndim, not argument.is_array))
    traced.origin = True
    return traced


def traced_invocation(
    function: Callable[..., Any], name: str, given: Sequence[Argument], out: Argument | None = None
) -> Invocation:
    """For an argument for each of the function's parameters."""
    tape, parameters = Tape(is_frozen=True), inspect.signature(function).parameters.values()
    try:
        pairs = [(own, _stand_in(tape, argument)) for own, argument in zip(parameters, given, strict=True)]
        keywords = {own.name: value for own, value in pairs if own.kind == own.KEYWORD_ONLY}
        result = function(*(value for own, value in pairs if own.name not in keywords), **keywords)
        parts = result if type(result) is tuple else (result,)
        if not all(type(part) is Traced for part in parts):
            raise TypeError(f"{name} must return what it computes from its arguments")
        plan, results = built(tuple(tape.entries), (tuple(map(tape.operand, parts)),), True)
        dtypes = (*plan.arrays["arrays"], *plan.arrays["out"])
        if any(dtype.itemsize == 2 and dtype.kind not in "iu" for dtype in dtypes):
            raise TypeError("Numba has no 16-bit floats")
    except (TypeError, ValueError, IndexError) as error:
        raise TypingError(f"{error}. {_OFFERED}") from None
    finally:
        tape.close()
    goals: Sequence[Argument | None] = out.items(len(results)) if out else [None] * len(results)
    returned = tuple(
        Returned(own.dtype, len(own.term.axes), goal, own.is_scalar)
        for own, goal in zip(results, goals, strict=True)
    )
    lists = {"arrays": tape.arrays, "floats": tape.floats, "integers": tape.integers, "out": list(goals)}
    return Invocation(plan, returned if type(result) is tuple else returned[0], lists)


def numba_type_of(fused: Any) -> Any:
    function, name = fused.__wrapped__, getattr(fused, "__name__", "a fused function")
    signature = inspect.signature(function)
    parameters, count = list(signature.parameters.values()), len(signature.parameters)
    if any(own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD) for own in parameters):
        raise TypingError(f"in @njit code, {name} must name each of its parameters")
    if "out" not in signature.parameters:
        parameters.append(inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None))

    def choose(*arguments: Argument) -> Invocation:
        return traced_invocation(function, name, arguments[:count], *arguments[count:])

    return invoking(fused, inspect.Signature(parameters), name, choose)


@overload_attribute(types.Function, "grad")
@overload_attribute(types.Function, "value_and_grad")
def _(function: Any) -> None:
    if type(function.typing_key).__module__.startswith(__package__):
        raise TypingError(f"call grad and value_and_grad from Python. {_OFFERED}")
