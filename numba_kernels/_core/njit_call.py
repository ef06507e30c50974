"""The code in a user's `@njit` function that fills a planner's frame, runs it, and picks up its results.

The plan's kernels are linked into that function, so they hold in any process that loads it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types

from .._compiler import internals
from .._compiler.compiled import Compiled
from .._compiler.frames import KERNEL_PROTOTYPE, stack_words
from .._compiler.values import I64, LARGEST_INT64, Value
from .._runtime import faults, settings
from .._runtime.kernels import Specialisation
from .._runtime.numba_host import (
    RESULT_AXES,
    RESULT_DATA,
    RESULT_OWNER,
    Caller,
    enter_from_numba,
    host_in_numba,
)
from .._runtime.signatures import ABSENT, WRITABLE, Integers, Strided, item_of, parts_of
from .._simd.pointer import WORDS
from .jobs import Plan, words_of

_ENTRY_KINDS = (types.int64, WORDS, types.int64, WORDS, WORDS)
_HOST_KINDS = (WORDS, *[types.int64] * 5)


@cache
def _entry() -> Compiled:
    return Compiled(enter_from_numba, _ENTRY_KINDS)


@cache
def _host() -> Compiled:
    return Compiled(host_in_numba, _HOST_KINDS)


def _as_code(words: Iterable[Any]) -> list[Any]:
    return [I64(word) if isinstance(word, int) else word for word in words]


def _fields(record: Any, **words: Any) -> list[Any]:
    """The words of a record. Those that are not given are 0."""
    return _as_code(record(**dict.fromkeys(record._fields, 0) | words))


def _result_words(ndim: int) -> int:
    return RESULT_AXES + 2 * ndim


class CallEmitter:
    def __init__(self, context: Any, builder: Any) -> None:
        self._context = context
        self._builder = builder

    def constant(self, value: Any) -> Value:
        kind = typeof(value)
        return Value(self._builder, kind, internals.constant(self._context, self._builder, kind, value))

    def run(self, plan: Plan, given: Mapping[str, Any], result_ranks: Sequence[int]) -> list[Any]:
        """Returns the address of each result's words, or raises the planner's fault.

        `given` has a `Value`, or a list of them, for each of the plan's open parameters.
        """
        builder = self._builder
        frame = self._frame(plan, given)
        results = [stack_words(builder, [I64(0)] * _result_words(ndim)) for ndim in result_ranks]
        runtime = builder.ptrtoint(internals.runtime_table(self._context, builder), I64)
        caller = stack_words(builder, _fields(Caller, runtime=runtime, results=stack_words(builder, results)))
        host = self._linked(_host(), len(_HOST_KINDS)).ptrtoint(I64)
        thresholds = self._table(map(int, settings.defaults()._replace(is_c_order=True)))
        arguments = [host, caller, thresholds, self._address_of(plan.kernel), stack_words(builder, frame)]
        self._raise_any_fault(builder.call(self._linked(_entry(), len(_ENTRY_KINDS)), arguments))
        return results

    def result(self, kind: Any, address: Any) -> Any:
        """The array or scalar whose words `run` left at an address."""
        builder = self._builder
        first_word = builder.inttoptr(address, I64.as_pointer())
        if not isinstance(kind, types.Array):
            element = builder.gep(first_word, [I64(RESULT_DATA)])
            return internals.load_element(self._context, builder, kind, element)
        words = [builder.load(builder.gep(first_word, [I64(at)])) for at in range(_result_words(kind.ndim))]
        shape, strides = words[RESULT_AXES::2], words[RESULT_AXES + 1 :: 2]
        return internals.array_of(
            self._context, builder, kind, words[RESULT_OWNER], words[RESULT_DATA], shape, strides
        )

    def _linked(self, compiled: Compiled, parameter_count: int) -> Any:
        internals.link(self._context, compiled.library)
        prototype = ir.FunctionType(I64, [I64] * parameter_count)
        return internals.declared_function(self._builder.module, prototype, compiled.name)

    def _table(self, words: Iterable[Any]) -> Any:
        """The address of constant words."""
        codes = _as_code(words)
        contents = ir.ArrayType(I64, len(codes))(codes)
        return internals.global_constant(self._builder, "numba_kernels.table", contents).ptrtoint(I64)

    def _address_of(self, fixed: Any) -> Any:
        """Of a specialisation's slot or a list's words. A dtype has none, as only Python's host needs it."""
        if isinstance(fixed, Specialisation):
            kernel = self._linked(fixed.compiled, len(KERNEL_PROTOTYPE.args))
            return self._table([kernel.ptrtoint(I64), fixed.kernel.fingerprint])
        if isinstance(fixed, list):
            return self._table(words_of(tuple(fixed), self._address_of))
        return 0

    def _frame(self, plan: Plan, given: Mapping[str, Any]) -> list[Any]:
        frame = []
        for name, hint in plan.parameters.items():
            if name == "call":
                frame.append(I64(0))  # which `enter_from_numba` fills in
            elif name in plan.fixed:
                frame += _as_code(words_of(plan.fixed[name], self._address_of))
            else:
                frame += self._words(given[name] if name in given else self.constant(None), hint)
        return frame

    def _words(self, given: Any, hint: Any) -> list[Any]:
        builder = self._builder
        wanted, _ = parts_of(hint)
        if item_hint := item_of(wanted):
            return [stack_words(builder, [word for item in given for word in self._words(item, item_hint)])]
        if isinstance(given.kind, types.NoneType):
            return _fields(Strided, ndim=ABSENT) if wanted is Strided else _fields(Integers, length=ABSENT)
        if wanted is Strided:
            return self._strided(given)
        if wanted is float:
            return [builder.bitcast(internals.cast(builder, given.code, given.kind, types.float64), I64)]
        if wanted in (int, bool):
            return [self._integer(given.kind, given.code)]
        return self._integers(given)

    def _integer(self, kind: Any, code: Any) -> Any:
        """A uint64 beyond int64 stays out of any range, where a cast would wrap it into one."""
        wide = internals.cast(self._builder, code, kind, types.int64)
        if types.unliteral(kind) != types.uint64:
            return wide
        has_wrapped = self._builder.icmp_signed("<", wide, I64(0))
        return self._builder.select(has_wrapped, I64(LARGEST_INT64), wide)

    def _integers(self, given: Value) -> list[Any]:
        if isinstance(given.kind, types.BaseTuple):
            values = list(map(self._integer, given.kind, internals.unpack(self._builder, given.code)))
        else:
            values = [self._integer(given.kind, given.code)]
        return _fields(Integers, length=len(values), values=stack_words(self._builder, values))

    def _strided(self, given: Value) -> list[Any]:
        """A scalar becomes an array of no axes, which nobody owns."""
        builder = self._builder
        element = types.unliteral(getattr(given.kind, "dtype", given.kind))
        if isinstance(given.kind, types.Array):
            owner, data, shape, strides = internals.array_parts(
                self._context, builder, given.kind, given.code
            )
        else:
            data = internals.store_element(self._context, builder, element, given.code)
            owner = data.type(None)
            shape, strides = [], []
        return _fields(
            Strided,
            data=builder.ptrtoint(data, I64),
            ndim=len(shape),
            shape=stack_words(builder, shape),
            strides=stack_words(builder, strides),
            itemsize=np.dtype(str(element)).itemsize,
            flags=WRITABLE,
            owner=builder.ptrtoint(owner, I64),
        )

    def _raise_any_fault(self, outcome: Any) -> None:
        builder = self._builder
        with builder.if_then(builder.icmp_signed("<", outcome, I64(0)), likely=False):
            for code, (error, text) in faults.EXCEPTIONS.items():
                with builder.if_then(builder.icmp_signed("==", outcome, I64(-code))):
                    internals.raise_exception(self._context, builder, error, text)
