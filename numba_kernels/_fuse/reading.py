"""From a tape to a graph. NumPy itself says what dtype each result has, when given samples."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.arguments import as_axes
from .._core.dtypes import BOOL, FLOAT64, INT64, Array, DType, Shape, is_float, is_real, native, working_dtype
from .._core.strategies.nodes import MASK
from .._ops.copysign.api import result_dtype as copysign_dtype
from .._ops.softmax.api import result_dtype as softmax_dtype
from . import composites, graph
from .graph import Axis, Graph, Term, where
from .primitives import ON_MASKS, PRIMITIVES, SCIPY_NAMES, SYNONYMS
from .refusals import refuse, refuse_function

ARRAY, NUMBER, POWER = "array", "number", "simple_power"
SIMPLE_EXPONENTS = frozenset([*range(-4, 0), *range(1, 9), -1.5, -0.5, 0.5, 1.5])
_OPERATORS: dict[Any, str] = {
    getattr(operator, own): name
    for own, name in zip(
        "add sub mul truediv pow and_ or_ xor invert neg pos abs lt le gt ge eq ne".split(),
        "add subtract multiply divide power bitwise_and bitwise_or bitwise_xor invert negative positive "
        "absolute less less_equal greater greater_equal equal not_equal".split(),
        strict=True,
    )
}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_TO_FLOAT = "convert it first, with astype(np.float32)"


class HugeInt:
    """The type of a Python integer beyond 64 bits, which travels as a float."""


def computed_in(dtype: DType) -> str:
    return working_dtype(dtype).name if is_float(dtype) else dtype.name


class Value(NamedTuple):
    """A term, and what NumPy would have in its place."""

    term: Term
    dtype: DType
    #: Whether it is a scalar, and not an array.
    is_scalar: bool = False
    #: For a Python number, which promotes weakly: one of its type.
    weak: Any = None

    @property
    def sample(self) -> Any:
        return np.ones(1, self.dtype) if self.weak is None else self.weak

    def to(self, dtype: DType) -> Term:
        if self.weak is not None and not is_float(dtype) and dtype != BOOL and type(self.weak) is not bool:
            if dtype != INT64 or self.term.dtype != "int64":  # NumPy's answer would depend on its value
                refuse(f"arithmetic on {dtype} with a Python integer", "use int64 or floats")
        return self.term.cast(computed_in(dtype))


def _rounded(term: Term, dtype: DType) -> Term:
    return term.graph.apply(f"as_{dtype.name}", term) if is_float(dtype) and dtype.itemsize == 2 else term


def _name_of(function: Any) -> str:
    name = _OPERATORS.get(function) or function.__name__
    home = sys.modules.get("scipy.special") if name in SCIPY_NAMES else np
    if function not in _OPERATORS and getattr(home, name, None) is not function and name != "copysign":
        refuse_function(name)
    return SYNONYMS.get(name, name)


class Reader:
    def __init__(self, entries: Sequence[tuple[Any, ...]]) -> None:
        self.graph, self.values = Graph(), list[Value]()
        self.dtypes: list[DType] = []
        self.counts = {graph.FLOAT: 0, graph.INTEGER: 0}
        self.read(entries)

    def read(self, entries: Sequence[tuple[Any, ...]]) -> None:
        with np.errstate(all="ignore"):
            for operation, *rest in entries:
                if not isinstance(operation, str):
                    self.values.append(self._apply(operation, *map(self._operand, rest)))
                elif operation in composites.SOFTMAX_FAMILY:
                    self.values.append(self._softmax(operation, *rest))
                elif operation in ("sum", "mean", "max", "min", "var", "std"):
                    self.values.append(self._reduce(operation, *rest))
                else:
                    self.values.append(getattr(self, f"_{operation}")(*rest))

    def _operand(self, operand: Any) -> Value:
        """Read each one once, in the tape's order, which numbers the numbers."""
        if type(operand) is int:
            return self.values[operand]
        pool, word = (graph.INTEGER, INT64) if operand in (int, bool) else (graph.FLOAT, FLOAT64)
        term = self.graph.term(pool, (), self.counts[pool], word.name, ())
        self.counts[pool] += 1
        if issubclass(operand, np.generic):
            return Value(term.cast(computed_in(np.dtype(operand))), np.dtype(operand), True)
        if operand is bool:
            return Value(term.cast(MASK), BOOL, True, True)
        return Value(term, word, True, 1.0 if operand is float else 1)

    _number = _operand

    def _array(self, dtype: DType, ones: Any, is_scalar: bool) -> Value:
        if not is_real(dtype):
            refuse(f"arrays of dtype {dtype}", "use floats, integers or bools")
        number, flags = len(self.dtypes), [False] * ones if type(ones) is int else ones
        self.dtypes.append(dtype)
        self.graph.ones |= {(number, axis) for axis, is_one in enumerate(flags) if is_one}
        axes = tuple(frozenset([(number, axis)]) for axis in range(len(flags)))
        return Value(
            self.graph.term(graph.ARRAY, (), number, computed_in(native(dtype)), axes),
            native(dtype),
            is_scalar,
        )

    def _typed(self, sample: Any, make: Callable[[DType], Term]) -> Value:
        """The result of an element-wise operation, for which NumPy or Python gave `sample`."""
        dtype = np.asarray(sample).dtype
        if not is_real(dtype):
            refuse(f"a result of dtype {dtype}", "use floats, integers or bools")
        term = make(dtype)
        return Value(
            term, dtype, not term.axes, type(sample)(1) if type(sample) in (bool, int, float) else None
        )

    def _primitive(self, name: str, dtype: DType, operands: Sequence[Value]) -> Term:
        kind = "f" if is_float(dtype) else dtype.kind
        name = ON_MASKS.get(name, name) if kind == "b" else name
        if name in ("square", "reciprocal") and (kind == "f" or (name == "square" and kind != "b")):
            return composites.simple_power(operands[0].to(dtype), 2 if name == "square" else -1)
        if name not in PRIMITIVES and name not in ("square", "reciprocal"):
            refuse_function(f"np.{name}")
        if name not in PRIMITIVES or kind not in PRIMITIVES[name].kinds:
            refuse(f"{name} on {dtype}", _TO_FLOAT)
        return self.graph.apply(name, *(operand.to(dtype) for operand in operands))

    def _compare(self, name: str, operands: Sequence[Value]) -> Term:
        if not any(is_float(own.dtype) for own in operands):
            if any(own.dtype == np.uint64 for own in operands):
                refuse("comparing uint64 with integers", "convert it first, with astype(np.int64) outside")
            return self._primitive(name, INT64, operands)
        # NumPy rounds a Python number to a 16-bit array's dtype, which decides whether they are equal.
        dtype = np.asarray(operator.add(*(own.sample for own in operands))).dtype
        return self.graph.apply(
            name, *(own.to(dtype) if own.weak is None else _rounded(own.to(dtype), dtype) for own in operands)
        )

    def _apply(self, function: Any, *operands: Value) -> Value:
        name = _name_of(function)
        if name not in PRIMITIVES and name not in (*ON_MASKS, "square", "reciprocal"):
            refuse_function(f"np.{name}")
        sample = function(*(own.sample for own in operands))
        if name in _COMPARISONS:
            return self._typed(sample, lambda _: self._compare(name, operands))
        if name in ("isnan", "isinf", "isfinite"):
            return self._typed(
                sample,
                lambda _: self._primitive(
                    name, own.dtype if is_float((own := operands[0]).dtype) else FLOAT64, operands
                ),
            )
        return self._typed(sample, lambda dtype: self._primitive(name, dtype, operands))

    def _simple_power(self, place: int, how: tuple[Any, type, float]) -> Value:
        (function, kind, exponent), base = how, self.values[place]

        def power_of(number: float) -> Any:
            """NumPy has short cuts for some exponents, which depend on whether the base is a scalar."""
            array = np.full((1,) if base.term.axes else (), number, base.dtype)
            own = array.item() if base.weak is not None else array[()] if base.is_scalar else array
            return function(own, kind(exponent))

        sample = power_of(1)
        if np.asarray(sample).dtype == BOOL:
            refuse("a power of bools", _TO_FLOAT)
        if exponent == 0.5 and is_float(base.dtype) and np.isnan(power_of(-math.inf)):
            return self._typed(sample, lambda dtype: np.sqrt(base.to(dtype)))
        return self._typed(sample, lambda dtype: composites.simple_power(base.to(dtype), exponent))

    def _copysign(self, *given: Any) -> Value:
        operands = list(map(self._operand, given))
        dtype = copysign_dtype(
            *(own.dtype if own.weak is None else type(own.weak).__name__ for own in operands)
        )
        return self._typed(np.ones(1, dtype), lambda dtype: self._primitive("copysign", dtype, operands))

    def _where(self, *given: Any) -> Value:
        mask, *others = map(self._operand, given)
        dtype = np.where(True, *(own.sample for own in others)).dtype
        return Value(where(mask.term.cast(MASK), *(own.to(dtype) for own in others)), dtype)

    def _clip(self, first: Any, *given: Any) -> Value:
        x, bounds = self._operand(first), [None if own is None else self._operand(own) for own in given]

        def clipped(dtype: DType) -> Term:
            term = x.to(dtype)
            for name, bound in zip(("maximum", "minimum"), bounds, strict=True):
                term = term if bound is None else self._primitive(name, dtype, [bound, Value(term, dtype)])
            return term

        return self._typed(
            np.clip(x.sample, *(None if own is None else own.sample for own in bounds)), clipped
        )

    def _astype(self, place: int, dtype: DType) -> Value:
        x = self.values[place]
        if not dtype.isnative or not (is_float(dtype) or dtype in (x.dtype, BOOL)):
            refuse(f"astype({dtype})", "convert to a float, or round with np.floor")
        term = x.term.cast(computed_in(dtype))
        return Value(term if dtype == x.dtype else _rounded(term, dtype), dtype, x.is_scalar)

    def _assign(self, place: int, new_place: int) -> Value:
        old, new = self.values[place], self.values[new_place]
        if not np.can_cast(new.dtype, old.dtype, "same_kind"):
            refuse(f"putting {new.dtype} into an array of {old.dtype}", "write y = y + z")
        fault = "an operator such as += cannot broadcast its left side"
        return old._replace(term=self.graph.fit(new.to(old.dtype), old.term.axes, fault))

    def _transpose(self, place: int) -> Value:
        x = self.values[place]
        return x._replace(term=x.term.view(range(len(x.term.axes) - 1, -1, -1)))

    def _index(self, place: int, kinds: tuple[Any, ...]) -> Value:
        x = self.values[place]
        own, spare = iter(range(len(x.term.axes))), len(x.term.axes) - kinds.count(":")
        if spare < 0 or kinds.count(...) > 1:
            raise IndexError(f"too many indices for an array of {len(x.term.axes)} axes")
        if len(x.term.axes) + kinds.count(None) > graph.MOST_AXES:
            raise IndexError(f"an array has at most {graph.MOST_AXES} axes")
        order = [
            None if kind is None else next(own) for kind in kinds for _ in range(spare if kind is ... else 1)
        ]
        return Value(term := x.term.view([*order, *own]), x.dtype, not term.axes and not kinds)

    def _length(self, place: int, axes: tuple[int]) -> Value:
        return Value(self.graph.length(self.values[place].term.axes[axes[0]]), INT64, True, 1)

    def _reduced(self, term: Term, dtype: DType, along: Shape, keepdims: bool) -> Value:
        term = term.view([axis for axis in range(len(term.axes)) if keepdims or axis not in along])
        return Value(term, dtype, not term.axes)

    def _reduce(self, name: str, place: int, ddof: Any, how: tuple[Any, bool]) -> Value:
        x = self.values[place]
        dtype, along = getattr(np, name)(x.sample, keepdims=True).dtype, as_axes(how[0], len(x.term.axes))
        if name != "sum" and not is_float(dtype):
            refuse(f"{name} of {dtype}", _TO_FLOAT)
        term = x.to(dtype)
        if name in ("var", "std"):
            term = composites.var(term, along, self._operand(ddof).to(dtype))
            return self._reduced(np.sqrt(term) if name == "std" else term, dtype, along, how[1])
        return self._reduced(
            composites.mean(term, along) if name == "mean" else term.reduce(name, along), dtype, along, how[1]
        )

    def _softmax(
        self, name: str, given: Any, given_mask: Any, given_scale: Any, how: tuple[Any, bool]
    ) -> Value:
        x, mask = self._operand(given), None if given_mask is None else self._operand(given_mask)
        scale = self._operand(given_scale).term
        if mask is not None and mask.dtype != BOOL:
            refuse(f"where= of dtype {mask.dtype}", "pass bools, such as mask != 0")
        dtype, along = softmax_dtype(x.dtype, None, None), as_axes(how[0], len(x.term.axes))
        (formula, background), term = composites.SOFTMAX_FAMILY[name], x.to(dtype)
        if mask is not None:
            kept = self.graph.fit(mask.term, term.axes, "where must broadcast to the shape of the input")
            term = where(kept, term, -math.inf)
        result = formula(term, along, scale)
        if background is None:
            return self._reduced(result, dtype, along, how[1])
        return Value(result if mask is None else where(kept, result, background), dtype)


def shape_of(axes: Sequence[Axis], arrays: Sequence[Array]) -> Shape:
    shape = []
    for axis in axes:
        lengths = {arrays[number].shape[own] for number, own in axis if number >= 0} - {1}
        if len(lengths) > 1:
            shapes = " ".join(str(arrays[number].shape) for number in sorted({number for number, _ in axis}))
            raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
        shape.append(lengths.pop() if lengths else 1)
    return tuple(shape)
