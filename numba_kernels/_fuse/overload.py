"""A fused function in a user's `@njit` function. It is traced once for each set of types."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.extending import overload_attribute

from .._compiler import internals
from .._core.dtypes import is_float
from .._core.overloads import Argument, Invocation, Returned, invoking
from . import elementwise
from .graph import ARRAY
from .indexing import is_stand_in
from .program import Built, built
from .tape import Tape

_OFFERED = (
    "In @njit code a fused function takes arrays and scalars of float32, float64, integers and bool, and "
    "tuples of them, returns an array or a flat tuple, and cannot slice or branch on a size or on an "
    "argument's value"
)


def _stand_in(tape: Tape, argument: Argument, path: tuple[int, ...] = ()) -> Any:
    """`path` leads to it through the tuples that it lies in."""
    kind = argument.kind
    if argument.is_none or isinstance(kind, types.Literal | types.Omitted):
        return getattr(kind, "literal_value", getattr(kind, "value", None))
    if isinstance(kind, types.BaseTuple):
        items = []
        for at, item_kind in enumerate(kind):
            item_path: Any = (*path, at)
            items.append(_stand_in(tape, Argument(argument.name, item_kind, item_path), item_path))
        return kind.instance_class(*items) if isinstance(kind, types.BaseNamedTuple) else tuple(items)
    dtype = argument.dtype()
    if argument.python_type:
        (tape.floats if dtype.kind == "f" else tape.integers).append(argument)
        return tape.record(((elementwise.unchanged,), argument.python_type))
    tape.arrays.append(argument)
    return tape.record((ARRAY, dtype, argument.ndim, not argument.is_array))


def _traced(tape: Tape, function: Callable[..., Any], given: Sequence[Argument]) -> Any:
    args = []
    keywords = {}
    for parameter, argument in zip(inspect.signature(function).parameters.values(), given, strict=True):
        if parameter.kind == parameter.KEYWORD_ONLY:
            keywords[parameter.name] = _stand_in(tape, argument)
        else:
            args.append(_stand_in(tape, argument))
    return tape.follow(function, args, keywords)


def _built_for(tape: Tape, name: str, results: Sequence[Any]) -> Built:
    if not all(map(is_stand_in, results)):
        raise TypeError(f"{name} must return what it computes from its arguments")
    program = built(tape.last.entries, (tuple(map(tape.operand, results)),), True)
    dtypes = (*program.plan.arrays["arrays"], *program.plan.arrays["out"])
    if any(is_float(dtype) and dtype.itemsize == 2 for dtype in dtypes):
        raise TypeError("Numba has no 16-bit floats")
    return program


def _formula_lines(error: Exception) -> str:
    """Numba shows a message and no traceback."""
    frames = traceback.walk_tb(error.__traceback__)
    outside = [(frame, line) for frame, line in frames if frame.f_globals.get("__package__") != __package__]
    return "".join(traceback.StackSummary.extract(iter(outside)).format())


def traced_invocation(
    function: Callable[..., Any], name: str, given: Sequence[Argument], out: Argument | None = None
) -> Invocation:
    """For an argument for each of the function's parameters."""
    tape = Tape()
    tape.is_frozen = True
    try:
        result = _traced(tape, function, given)
        plan, values = _built_for(tape, name, result if type(result) is tuple else (result,))
    except (TypeError, ValueError, IndexError) as error:
        raise TypingError(f"{error}. {_OFFERED}\n{_formula_lines(error)}") from None
    finally:
        tape.close()
    goals: Sequence[Argument | None] = out.items(len(values)) if out else [None] * len(values)
    returned = tuple(
        Returned(value.dtype, value.ndim, goal, value.is_scalar)
        for value, goal in zip(values, goals, strict=True)
    )
    lists = {"arrays": tape.arrays, "floats": tape.floats, "integers": tape.integers, "out": list(goals)}
    return Invocation(plan, returned if type(result) is tuple else returned[0], lists)


def numba_type_of(fused: Any) -> Any:
    function = fused.__wrapped__
    name = getattr(fused, "__name__", "a fused function")
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    count = len(parameters)
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    if any(parameter.kind in variadic for parameter in parameters):
        raise TypingError(f"in @njit code, {name} must name each of its parameters")
    if "out" not in signature.parameters:
        parameters.append(inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None))

    def choose(*arguments: Argument) -> Invocation:
        return traced_invocation(function, name, arguments[:count], *arguments[count:])

    return invoking(fused, inspect.Signature(parameters), name, choose)


@overload_attribute(types.Function, "grad")
@overload_attribute(types.Function, "value_and_grad")
def _(function: Any) -> None:
    if type(internals.function_of(function)).__module__.startswith(__package__):
        raise TypingError(f"call grad and value_and_grad from Python. {_OFFERED}")
