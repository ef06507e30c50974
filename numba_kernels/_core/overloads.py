"""How a call in a user's `@njit` function reaches the planner that Python calls too.

While Numba types the call, an op's overload checks the types and chooses a plan. The call itself only fills a
frame. The plan's kernels are linked into the user's function, so they hold in any process that loads it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import lower_builtin

from .._compiler import internals
from .._compiler.compiled import Compiled
from .._compiler.frames import stack_words
from .._compiler.values import I64
from .._runtime import faults, settings
from .._runtime.kernels import Specialisation
from .._runtime.numba_host import RESULT_AXES, RESULT_DATA, RESULT_OWNER, enter_from_numba, host_in_numba
from .._runtime.signatures import WRITABLE, Axes, Lengths, Out, Strided, item_of, parts_of, width
from .._simd.pointer import WORDS
from .._stamps import stamp
from .dtypes import DType
from .freshness import CallTypes, describers, freshness_test
from .jobs import Plan, words_of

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
    item: int | None = None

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
        if not (is_number and (dtype := np.dtype(str(element))).kind in kinds):
            self.refuse(f"an array of {_WORDING[kinds]}")
        return dtype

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
    def kind(self) -> Any:
        if self.is_absent:
            return types.none
        if self.out and not self.out.is_none:
            return self.out.kind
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


def _check(argument: Argument, hint: Any, dtype: Any) -> None:
    kind = argument.kind
    if hint == Out and not (
        argument.is_none or (argument.is_array and kind.mutable and str(kind.dtype) == dtype.name)
    ):
        argument.refuse(f"None or a writable array of the result's dtype {dtype}")
    if hint in (int, Axes) and not (isinstance(kind, types.Integer) or (hint == Axes and argument.is_none)):
        argument.refuse("one integer" + " or None" * (hint == Axes))
    if hint == Lengths and not all(
        isinstance(own, types.Integer) for own in (kind if isinstance(kind, types.BaseTuple) else [kind])
    ):
        argument.refuse("an integer or a tuple of integers")
    if hint is float and not isinstance(kind, types.Integer | types.Float | types.Omitted):
        argument.refuse("a real number")
    if hint is bool and not isinstance(kind, types.Boolean):
        argument.refuse("True or False")


@cache
def _hosts() -> tuple[Compiled, Compiled]:
    entry = Compiled(enter_from_numba, (types.int64, WORDS, types.int64, WORDS, WORDS))
    return entry, Compiled(host_in_numba, (WORDS, *[types.int64] * 5))


class _Emitter:
    """The code for one call."""

    def __init__(self, context: Any, builder: Any, values: dict[str, Any]) -> None:
        self.context, self.builder, self.values = context, builder, values

    def value(self, argument: Argument) -> Any:
        whole = self.values[argument.name]
        return whole if argument.item is None else self.builder.extract_value(whole, argument.item)

    def symbol(self, compiled: Compiled, arguments: int) -> Any:
        self.context.add_linking_libs([compiled.library])
        return cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(I64, [I64] * arguments), compiled.name
        )

    def constant(self, words: Sequence[Any]) -> Any:
        contents = ir.ArrayType(I64, len(words))(
            [I64(word) if isinstance(word, int) else word for word in words]
        )
        return cgutils.global_constant(self.builder, "numba_kernels.table", contents).ptrtoint(I64)

    def pointer(self, value: Any) -> Any:
        if isinstance(value, Specialisation):
            return self.constant([self.symbol(value.compiled, 3).ptrtoint(I64), value.kernel.fingerprint])
        return self.constant(list(words_of(tuple(value), self.pointer))) if isinstance(value, list) else 0

    def integer(self, kind: Any, value: Any) -> Any:
        """A uint64 beyond int64 stays out of any range, where a cast would wrap it into one."""
        wide = self.context.cast(self.builder, value, kind, types.int64)
        if types.unliteral(kind) != types.uint64:
            return wide
        return self.builder.select(self.builder.icmp_signed("<", wide, I64(0)), I64((1 << 63) - 1), wide)

    def array(self, kind: Any, value: Any) -> Iterator[Any]:
        builder, element = self.builder, types.unliteral(getattr(kind, "dtype", kind))
        if isinstance(kind, types.Array):
            owner, data, shape, strides = internals.array_parts(self.context, builder, kind, value)
        else:
            data = cgutils.alloca_once_value(builder, self.context.get_value_as_data(builder, element, value))
            owner, shape, strides = data.type(None), [], []
        axes, itemsize = (
            [stack_words(builder, own) for own in (shape, strides)],
            np.dtype(str(element)).itemsize,
        )
        fields: Any = (
            builder.ptrtoint(data, I64),
            len(shape),
            *axes,
            itemsize,
            WRITABLE,
            0,
            builder.ptrtoint(owner, I64),
        )
        yield from Strided(*fields)

    def words(self, given: Any, hint: Any) -> Iterator[Any]:
        builder, plain = self.builder, parts_of(hint)[0]
        if item := item_of(plain):
            yield stack_words(builder, [word for own in given for word in self.values_of(own, item)])
            return
        if isinstance(given, Argument):
            given = given.kind.value if isinstance(given.kind, types.Omitted) else given
        if isinstance(given, Argument):
            kind, value = given.kind, self.value(given)
        elif isinstance(given, np.ndarray):
            value = self.context.make_constant_array(builder, kind := typeof(given), given)
        else:
            value = self.context.get_constant_generic(builder, kind := typeof(given), given)
        if isinstance(kind, types.NoneType):
            yield from [0, -1, *[0] * (width(hint) - 2)] if plain is Strided else [-1, 0]
        elif plain is Strided:
            yield from self.array(kind, value)
        elif plain is float:
            yield builder.bitcast(self.context.cast(builder, value, kind, types.float64), I64)
        elif plain in (int, bool):
            yield self.integer(kind, value)
        else:
            pairs = (
                zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
                if isinstance(kind, types.BaseTuple)
                else [(kind, value)]
            )
            lengths = [self.integer(*pair) for pair in pairs]
            yield from (len(lengths), stack_words(builder, lengths))

    def values_of(self, given: Any, hint: Any) -> list[Any]:
        return [I64(word) if isinstance(word, int) else word for word in self.words(given, hint)]

    def raise_fault(self, outcome: Any) -> None:
        builder = self.builder
        with builder.if_then(builder.icmp_signed("<", outcome, I64(0)), likely=False):
            for code, (error, text) in faults.EXCEPTIONS.items():
                with builder.if_then(builder.icmp_signed("==", outcome, I64(-code))):
                    internals.raise_exception(self.context, builder, error, text)

    def result(self, result: Returned, address: Any) -> Any:
        builder, kind = self.builder, result.kind
        if result.is_absent:
            return self.context.get_dummy_value()
        if result.out and not result.out.is_none:
            return self.value(result.out)
        words = builder.inttoptr(address, I64.as_pointer())
        places = [builder.gep(words, [I64(at)]) for at in range(RESULT_AXES + 2 * result.ndim)]
        if not isinstance(kind, types.Array):
            stored = builder.bitcast(places[RESULT_DATA], self.context.get_data_type(kind).as_pointer())
            return self.context.unpack_value(builder, kind, stored)
        owner, data, axes = (
            places[RESULT_OWNER],
            places[RESULT_DATA],
            list(map(builder.load, places[RESULT_AXES:])),
        )
        return internals.array_of(
            self.context, builder, kind, builder.load(owner), builder.load(data), axes[::2], axes[1::2]
        )

    def call(self, invocation: Invocation, returned: Any) -> Any:
        builder, plan, frame = self.builder, invocation.plan, [I64(0)]
        for name, hint in list(plan.parameters.items())[1:]:
            if name in plan.fixed:
                frame += [
                    I64(own) if isinstance(own, int) else own
                    for own in words_of(plan.fixed[name], self.pointer)
                ]
            else:
                frame += self.values_of(invocation.given.get(name), hint)
        rooms = [
            stack_words(builder, [I64(0)] * (RESULT_AXES + 2 * own.ndim)) for own in invocation.all_results
        ]
        caller = stack_words(
            builder,
            [builder.ptrtoint(self.context.nrt.get_nrt_api(builder), I64), stack_words(builder, rooms)],
        )
        (entry, host), thresholds = _hosts(), list(map(int, settings.defaults()._replace(is_c_order=True)))
        words = [
            self.symbol(host, 6).ptrtoint(I64),
            caller,
            self.constant(thresholds),
            self.pointer(plan.kernel),
        ]
        self.raise_fault(builder.call(self.symbol(entry, 5), [*words, stack_words(builder, frame)]))
        results = list(map(self.result, invocation.all_results, rooms))
        return (
            results[0]
            if isinstance(invocation.results, Returned)
            else self.context.make_tuple(builder, returned, results)
        )


def _type_of_default(value: Any) -> Any:
    return (
        types.none
        if value is None
        else types.literal(value)
        if isinstance(value, int | str)
        else types.Omitted(value)
    )


def invoking(key: object, signature: inspect.Signature, name: str, choose: Callable[..., Invocation]) -> Any:
    """The Numba type of a callable for which `choose(*an Argument for each parameter)` says what to run."""
    named = inspect.Signature([own for own in signature.parameters.values() if own.kind != own.VAR_KEYWORD])
    defaults = {own.name: own.default for own in named.parameters.values() if own.default is not own.empty}

    @cache
    def chosen(kinds: tuple[Any, ...]) -> Invocation:
        invocation = choose(*map(Argument, named.parameters, kinds))
        for parameter, given in invocation.given.items():
            hint = invocation.plan.parameters[parameter]
            dtype: Any = invocation.plan.arrays.get(parameter)
            for own, own_dtype in (
                zip(given, dtype, strict=True) if isinstance(given, list) else [(given, dtype)]
            ):
                if isinstance(own, Argument) and item_of(hint) in (None, Out):
                    _check(own, item_of(hint) or hint, own_dtype)
        return invocation

    def bound(args: Any, keywords: Any) -> dict[str, Any]:
        try:
            given = named.bind(*args, **keywords).arguments
        except TypeError as error:
            raise TypingError(
                f"in @njit code, {name} takes ({', '.join(named.parameters)}): {error}"
            ) from None
        return {
            own: given[own] if own in given else _type_of_default(defaults[own]) for own in named.parameters
        }

    calls: dict[tuple[Any, ...], dict[CallTypes, None]] = {}

    def describe(call: CallTypes) -> object:
        kinds = bound(call[0], dict(call[1]))
        plan, results, given = chosen(tuple(kinds.values()))
        return list(kinds), plan.kernel, plan.fixed, plan.arrays, results, given

    def resolve(args: Any, keywords: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        kinds = bound(args, keywords)
        calls.setdefault(tuple(kinds.values()), {})[tuple(args), tuple(dict(keywords).items())] = None
        invocation = chosen(tuple(kinds.values()))
        results = [result.kind for result in invocation.all_results]
        return (
            results[0] if isinstance(invocation.results, Returned) else types.Tuple(results),
            kinds,
            defaults,
        )

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_fresh = None if key in offered else freshness_test(key, list(calls[tuple(signature.args)]))
        stamp(context, builder, is_fresh)
        emitter = _Emitter(context, builder, dict(zip(named.parameters, args, strict=True)))
        return emitter.call(chosen(tuple(signature.args)), signature.return_type)

    describers[key] = describe
    lower_builtin(key, types.VarArg(types.Any))(build)
    return internals.keyword_callable_type(key, resolve)


def overloads(public: Callable[..., Any]) -> Callable[[_Choose], _Choose]:
    def register(choose: _Choose) -> _Choose:
        internals.type_global(public, invoking(public, inspect.signature(public), public.__name__, choose))
        offered.append(public)
        return choose

    return register
