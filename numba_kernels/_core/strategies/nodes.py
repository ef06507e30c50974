"""Formulas as graphs. A node is a vector that is not computed yet, so vector code builds one as it stands.

Arrays are seen as (outer, n, inner), and a row is the n elements that are reduced together.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from numba import types

from ..._compiler.functions import Deferred
from ..._simd.loops import PEAK, SUM, Reducer
from ..._simd.vector import Vector

#: A level says what a value varies with: nothing, its row, or its element. An input may also be a table,
#: which has a value for each place in a row, to look up.
UNIFORM, ROW, ELEMENT, TABLE = range(4)
MASK = "bool"
_serials = itertools.count()


class Node(Vector, Deferred):
    """`depth` counts the passes over a row that must come before it."""

    def __init__(self, label: str, dtype: str, args: tuple[Any, ...] = (), level: int | None = None) -> None:
        self.label = label
        self.dtype = dtype
        self.args = args
        self.serial = next(_serials)
        self.sources = [arg for arg in args if isinstance(arg, Node)]
        sources_level = max([node.level for node in self.sources], default=UNIFORM)
        self.level: int = sources_level if level is None else level
        self.depth: int = max([node.depth for node in self.sources], default=0)

    __hash__ = object.__hash__

    def noting(self, function: Callable[..., Any], *args: Any) -> Node:
        """The result has the dtype of the first argument that is no mask. `Apply` can name another."""
        dtypes = [arg.dtype for arg in args if isinstance(arg, Node) and arg.dtype != MASK]
        return Apply(function, next(iter(dtypes), MASK), *args)

    def converted(self, element: Any, instruction: str = "") -> Node:
        return self if str(element) == self.dtype else Apply(_converted, str(element), self, str(element))

    def __array_ufunc__(self, ufunc: Any, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(f"a stage's formula cannot use np.{ufunc.__name__}: see _simd/elementary")

    def __neg__(self) -> Node:
        return self.noting(operator.neg, self)


def _converted(values: Vector, dtype: str) -> Vector:
    return values != 0 if dtype == MASK else values.converted(element_type(dtype))


def element_type(dtype: str) -> Any:
    return types.boolean if dtype == MASK else getattr(types, dtype)


def _forward(name: str, dtype: str | None = None) -> None:
    function = getattr(operator, f"__{name}__")

    def apply(a: Any, b: Any) -> Node:
        return Apply(function, dtype, a, b) if dtype else Node.noting(a, function, a, b)

    setattr(Node, f"__{name}__", apply)
    if not dtype:
        setattr(Node, f"__r{name}__", lambda self, other: apply(other, self))


for _name in ("add", "sub", "mul", "truediv", "and", "or", "xor"):
    _forward(_name)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _forward(_name, MASK)


class Apply(Node):
    """A named function of vectors and Python constants."""

    def __init__(self, function: Callable[..., Any], dtype: str, *args: Any) -> None:
        self.function = plain = getattr(function, "function", function)
        # A kernel is cached under its functions' names.
        assert "<" not in plain.__qualname__, plain
        super().__init__(f"{plain.__module__}.{plain.__qualname__}", dtype, args)


class Input(Node):
    """An array whose elements the kernel sees as `stored`, and loads as their working type or as a mask."""

    def __init__(self, stored: Any, level: int = ELEMENT) -> None:
        self.stored = str(stored)
        working = "float32" if "float16" in self.stored else self.stored
        super().__init__(f"input {stored} {level}", working, (), level)


class Number(Node):
    """A float64 or int64 word that each call gives, as a `dtype` of the same kind."""

    def __init__(self, dtype: Any) -> None:
        super().__init__("number", str(dtype))


class Constant(Node):
    def __init__(self, value: float, dtype: str) -> None:
        super().__init__("constant", dtype, (value,))


class Length(Node):
    """The elements in a row."""

    def __init__(self, dtype: Any) -> None:
        super().__init__("length", str(dtype))


class Reduction(Node):
    """Where rows are cut into sections, it is reduced over those in turn: as its `part`, or as `rebased`.

    With `rebased`, a section finds its part right after the pass before, against that pass's own part.
    """

    def __init__(self, reducer: Reducer, terms: Vector) -> None:
        assert isinstance(terms, Node)
        super().__init__(reducer.name, terms.dtype, (terms,), ROW)
        self.reducer = reducer
        self.terms = terms
        self.depth = terms.depth + 1
        self.rebased: Vector | None = None
        self.part = Node("part", self.dtype, (self,))


class Lookup(Node):
    """The element of an input at a place in each row, or 0 where that is none."""

    def __init__(self, array: Input, place: Input) -> None:
        super().__init__("lookup", array.dtype, (array, place), ROW)
        self.array = array
        self.place = place


def row_sum(terms: Vector) -> Reduction:
    return Reduction(SUM, terms)


def row_peak(terms: Vector) -> Reduction:
    return Reduction(PEAK, terms)


def needed(roots: Iterable[Any], is_known: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The roots and what they are made of, as far as the known nodes, with each after its sources."""
    found: set[Node] = set()
    pending = [root for root in roots if isinstance(root, Node)]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += () if is_known(node) else node.sources
    return in_creation_order(found)


def in_creation_order(nodes: Iterable[Any]) -> list[Node]:
    """Each one once, and so after its sources."""
    return sorted(set(nodes), key=lambda node: node.serial)
