"""From a tape's entries to a graph.

An entry is also a key, so it holds no size and no number: those go in lists beside it. It is one of these:

- `(ARRAY, a dtype, the rank or which lengths are 1, whether it is a scalar)`, for the next array.
- `(an operator or a ufunc, its operands...)`
- `((a rule, its options...), its operands...)`. The rule gets the options, and then the operands' values.

An operand is an earlier entry's place, the type of the next number, or None.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .._core.dtypes import BOOL, FLOAT64, INT64, Array, DType, Shape, native
from .._core.strategies.nodes import MASK
from . import elementwise
from .graph import ARRAY, FLOAT, INTEGER, UNIT, Axis, Graph
from .values import TypedTerm, check_dtype, computed_in

TapeEntry: TypeAlias = tuple[Any, ...]


class HugeInt:
    """The type of a Python integer beyond 64 bits, which travels as a float."""


def array_entry(array: Array, is_scalar: bool = False) -> TapeEntry:
    shape = array.shape
    ones = tuple([length == 1 for length in shape]) if 1 in shape else len(shape)
    return ARRAY, array.dtype, ones, is_scalar


class Reader:
    def __init__(self, entries: Sequence[TapeEntry]) -> None:
        self.graph = Graph()
        #: By their entries' places.
        self.values: list[TypedTerm] = []
        #: Of the arrays.
        self.dtypes: list[DType] = []
        #: Of the numbers.
        self.counts = {FLOAT: 0, INTEGER: 0}
        self.read(entries)

    def read(self, entries: Sequence[TapeEntry]) -> None:
        with np.errstate(all="ignore"):
            for entry in entries:
                self.values.append(self._value_of(*entry))

    def _value_of(self, operation: Any, *fields: Any) -> TypedTerm:
        if operation == ARRAY:
            return self._array(*fields)
        rule, *options = operation if type(operation) is tuple else (elementwise.apply, operation)
        return rule(*options, *map(self._operand, fields))

    def _operand(self, operand: Any) -> TypedTerm | None:
        if operand is None:
            return None
        return self.values[operand] if type(operand) is int else self._next_number(operand)

    def _next_number(self, number_type: type) -> TypedTerm:
        pool, word = (INTEGER, INT64) if number_type in (int, bool) else (FLOAT, FLOAT64)
        term = self.graph.term(pool, (), self.counts[pool], word.name, ())
        self.counts[pool] += 1
        if issubclass(number_type, np.generic):
            dtype = np.dtype(number_type)
            return TypedTerm(term.cast(computed_in(dtype)), dtype, is_scalar=True)
        if number_type is bool:
            return TypedTerm(term.cast(MASK), BOOL, is_scalar=True, weak=True)
        return TypedTerm(term, word, is_scalar=True, weak=1.0 if number_type is float else 1)

    def _array(self, dtype: DType, ones: int | tuple[bool, ...], is_scalar: bool) -> TypedTerm:
        check_dtype(dtype, "arrays")
        self.dtypes.append(dtype)
        flags = (False,) * ones if isinstance(ones, int) else ones
        return TypedTerm(self.graph.array(computed_in(native(dtype)), flags), native(dtype), is_scalar)


def _length_of(axis: Axis, arrays: Sequence[Array]) -> int:
    lengths = {arrays[number].shape[array_axis] for number, array_axis in axis - UNIT} - {1}
    if len(lengths) > 1:
        shapes = " ".join(str(arrays[number].shape) for number in sorted({number for number, _ in axis}))
        raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
    return lengths.pop() if lengths else 1


def shape_of(axes: Sequence[Axis], arrays: Sequence[Array]) -> Shape:
    return tuple([_length_of(axis, arrays) for axis in axes])
