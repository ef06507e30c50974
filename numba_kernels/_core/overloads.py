"""How a call in a user's `@njit` function reaches the planner that Python calls too.

While Numba types the call, an op's overload checks the types and chooses a plan. The call itself, which
`njit_call.py` emits, only fills a frame.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import lower_builtin

from .._compiler import internals
from .._compiler.values import Value
from .._runtime.signatures import Axes, Lengths, Out, item_of
from .._stamps import stamp
from .dtypes import DType
from .freshness import CallTypes, describers, freshness_test
from .jobs import Plan
from .njit_call import CallEmitter

_Choose: TypeAlias = Callable[..., "Invocation"]
#: Sets of dtype kinds, and how an error describes an array of them.
REAL_KINDS = "biuf"
FLOAT_KINDS = "f"
INTEGER_KINDS = "iu"
MASK_KINDS = "biu"
SUMMABLE_KINDS = "iufc"
NUMBER_KINDS = "biufc"
_WORDING = {
    REAL_KINDS: "float32, float64, integers or bool",
    FLOAT_KINDS: "float32 or float64",
    INTEGER_KINDS: "integers",
    MASK_KINDS: "bool, or of integers that are 0 or 1",
    SUMMABLE_KINDS: "float32, float64, integers or complex numbers",
    NUMBER_KINDS: "numbers or bool",
}
#: The public functions that have an overload.
offered: list[Callable[..., Any]] = []


class Argument(NamedTuple):
    """One of a call's arguments, as Numba types it."""

    name: str
    kind: Any
    #: Its place in the tuple that is the argument.
    item: int | tuple[int, ...] | None = None

    def items(self, count: int) -> list[Argument]:
        """Those of a tuple. None stands for any number of them, and anything else for one."""
        if self.is_none or (count == 1 and not isinstance(self.kind, types.BaseTuple)):
            return [self] * count
        if not isinstance(self.kind, types.BaseTuple) or self.length != count:
            self.refuse(f"None or a tuple of {count}")
        return [Argument(self.name, kind, at) for at, kind in enumerate(self.kind)]

    def refuse(self, rule: str) -> NoReturn:
        raise TypingError(f"in @njit code, {self.name} must be {rule}, got {self.kind}")

    @property
    def is_none(self) -> bool:
        return isinstance(self.kind, types.NoneType)

    @property
    def is_array(self) -> bool:
        return isinstance(self.kind, types.Array)

    @property
    def ndim(self) -> int:
        """Of an array or a scalar."""
        return getattr(self.kind, "ndim", 0)

    @property
    def length(self) -> int:
        """Of a tuple, or 1."""
        return len(self.kind) if isinstance(self.kind, types.BaseTuple) else 1

    def dtype(self, kinds: str = REAL_KINDS) -> DType:
        """Of an array or a scalar."""
        element = self.kind.dtype if self.is_array else types.unliteral(self.kind)
        is_number = isinstance(element, types.Number | types.Boolean) and element != types.float16
        if not is_number or np.dtype(str(element)).kind not in kinds:
            self.refuse(f"an array of {_WORDING[kinds]}")
        return np.dtype(str(element))

    @property
    def python_type(self) -> type | None:
        """For a scalar that Numba types as it would one of Python's, and that therefore promotes weakly."""
        return (
            None if self.is_array else {"bool": bool, "int64": int, "float64": float}.get(self.dtype().name)
        )

    def dtype_or_none(self, kinds: str = REAL_KINDS) -> DType | None:
        return None if self.is_none else self.dtype(kinds)

    def constant(self, *choices: Any) -> Any:
        """The value of an option that decides the type of the result."""
        if not isinstance(self.kind, types.Literal) or self.kind.literal_value not in choices:
            self.refuse(f"a constant, one of {choices}")
        return self.kind.literal_value


class Returned(NamedTuple):
    """A result that the planner gives. It is `out` unless that is None, and otherwise new or a view."""

    dtype: DType
    ndim: int
    out: Argument | None = None
    is_scalar: bool = False
    is_view: bool = False
    is_fixed: bool = False
    #: None, which the planner does not give. It comes after those that it does.
    is_absent: bool = False

    @property
    def given_out(self) -> Argument | None:
        return self.out if self.out and not self.out.is_none else None

    @property
    def kind(self) -> Any:
        if self.is_absent:
            return types.none
        if self.given_out:
            return self.given_out.kind
        element = types.boolean if self.dtype.kind == "b" else getattr(types, self.dtype.name)
        if self.is_view:
            return types.Array(element, self.ndim, "A", readonly=self.is_fixed)
        return element if self.is_scalar and not self.ndim else types.Array(element, self.ndim, "C")


class Invocation(NamedTuple):
    """A plan, what it returns, and for its open parameters an `Argument`, a constant, or a list of those."""

    plan: Plan
    results: Returned | tuple[Returned, ...]
    given: dict[str, Any]

    @property
    def all_results(self) -> Sequence[Returned]:
        return [self.results] if isinstance(self.results, Returned) else self.results

    @property
    def kind(self) -> Any:
        kinds = [result.kind for result in self.all_results]
        return kinds[0] if isinstance(self.results, Returned) else types.Tuple(kinds)


def _check_out(argument: Argument, dtype: DType) -> None:
    is_fit = argument.is_array and argument.kind.mutable and str(argument.kind.dtype) == dtype.name
    if not (is_fit or argument.is_none):
        argument.refuse(f"None or a writable array of the result's dtype {dtype}")


def _check_option(argument: Argument, hint: Any) -> None:
    kind = argument.kind
    items = kind if isinstance(kind, types.BaseTuple) else [kind]
    if hint is int and not isinstance(kind, types.Integer):
        argument.refuse("one integer")
    if hint == Axes and not isinstance(kind, types.Integer | types.NoneType):
        argument.refuse("one integer or None")
    if hint == Lengths and not all(isinstance(item, types.Integer) for item in items):
        argument.refuse("an integer or a tuple of integers")
    if hint is float and not isinstance(kind, types.Integer | types.Float | types.Omitted):
        argument.refuse("a real number")
    if hint is bool and not isinstance(kind, types.Boolean):
        argument.refuse("True or False")


def _check_arguments(invocation: Invocation) -> None:
    """Against the planner's parameters. The overload has checked the dtypes of its inputs."""
    for parameter, given in invocation.given.items():
        hint = invocation.plan.parameters[parameter]
        if item_of(hint) == Out:
            for argument, dtype in zip(given, invocation.plan.arrays[parameter], strict=True):
                if isinstance(argument, Argument):
                    _check_out(argument, dtype)
        elif isinstance(given, Argument) and hint == Out:
            _check_out(given, invocation.plan.arrays[parameter])
        elif isinstance(given, Argument):
            _check_option(given, hint)


def _emit(context: Any, builder: Any, invocation: Invocation, codes: Mapping[str, Any]) -> Any:
    """The call's result, for the LLVM code of each argument."""
    emitter = CallEmitter(context, builder)

    def code_of(argument: Argument) -> Any:
        whole = codes[argument.name]
        return whole if argument.item is None else builder.extract_value(whole, argument.item)

    def value_of(given: Any) -> Any:
        if isinstance(given, list):
            return list(map(value_of, given))
        if not isinstance(given, Argument):
            return emitter.constant(given)
        if isinstance(given.kind, types.Omitted):
            return emitter.constant(given.kind.value)
        return Value(builder, given.kind, code_of(given))

    def result_of(result: Returned, address: Any) -> Any:
        if result.is_absent:
            return internals.none()
        return code_of(result.given_out) if result.given_out else emitter.result(result.kind, address)

    values = {parameter: value_of(given) for parameter, given in invocation.given.items()}
    addresses = emitter.run(invocation.plan, values, [result.ndim for result in invocation.all_results])
    results = list(map(result_of, invocation.all_results, addresses))
    if isinstance(invocation.results, Returned):
        return results[0]
    return internals.tuple_of(builder, invocation.kind, results)


def _type_of_default(value: Any) -> Any:
    if value is None:
        return types.none
    return types.literal(value) if isinstance(value, int | str) else types.Omitted(value)


class _Overload:
    """Types and lowers the calls of one function."""

    def __init__(self, key: object, signature: inspect.Signature, name: str, choose: _Choose) -> None:
        self._key = key
        self._name = name
        self._choose = choose
        named = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        self._signature = inspect.Signature(named)
        self._defaults = {p.name: p.default for p in named if p.default is not p.empty}
        #: Both are by the parameters' types. The calls are those that came to such types, with the defaults.
        self._invocations: dict[tuple[Any, ...], Invocation] = {}
        self._calls: dict[tuple[Any, ...], list[CallTypes]] = defaultdict(list)

    def _parameter_kinds(self, call: CallTypes) -> tuple[Any, ...]:
        args, keywords = call
        names = self._signature.parameters
        try:
            given = self._signature.bind(*args, **dict(keywords)).arguments
        except TypeError as error:
            raise TypingError(f"in @njit code, {self._name} takes ({', '.join(names)}): {error}") from None
        return tuple(
            given[name] if name in given else _type_of_default(self._defaults[name]) for name in names
        )

    def _invocation(self, kinds: tuple[Any, ...]) -> Invocation:
        if kinds not in self._invocations:
            invocation = self._choose(*map(Argument, self._signature.parameters, kinds))
            _check_arguments(invocation)
            self._invocations[kinds] = invocation
        return self._invocations[kinds]

    def _by_name(self, items: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._signature.parameters, items, strict=True))

    def resolve(self, args: Any, keywords: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        call = tuple(args), tuple(dict(keywords).items())
        kinds = self._parameter_kinds(call)
        invocation = self._invocation(kinds)
        if call not in self._calls[kinds]:
            self._calls[kinds].append(call)
        return invocation.kind, self._by_name(kinds), self._defaults

    def lower(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds = tuple(signature.args)
        is_fused = self._key not in offered
        stamp(context, builder, freshness_test(self._key, self._calls[kinds]) if is_fused else None)
        return _emit(context, builder, self._invocation(kinds), self._by_name(args))

    def describe(self, call: CallTypes) -> object:
        """All that decides the call's code, besides the package's sources."""
        plan, results, given = self._invocation(self._parameter_kinds(call))
        return list(self._signature.parameters), plan.kernel, plan.fixed, plan.arrays, results, given


def invoking(key: object, signature: inspect.Signature, name: str, choose: _Choose) -> Any:
    """The Numba type of a callable for which `choose(*an Argument for each parameter)` says what to run."""
    overload = _Overload(key, signature, name, choose)
    describers[key] = overload.describe
    lower_builtin(key, types.VarArg(types.Any))(overload.lower)
    return internals.keyword_callable_type(key, overload.resolve)


def overloads(public: Callable[..., Any]) -> Callable[[_Choose], _Choose]:
    def register(choose: _Choose) -> _Choose:
        internals.type_global(public, invoking(public, inspect.signature(public), public.__name__, choose))
        offered.append(public)
        return choose

    return register
