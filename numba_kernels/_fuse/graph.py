"""A formula as a graph of terms, with no sizes. Equal terms are one object.

An axis is the set of the arrays' own axes whose lengths broadcast to its length. The empty set has length 1.
Axes that have been broadcast together are in one class, and a stage's loops run over classes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._core.strategies.nodes import MASK

#: Its members are (the array's number, its axis).
Axis: TypeAlias = frozenset[tuple[int, int]]
_T = TypeVar("_T")
NO_AXIS: Axis = frozenset()
#: A length of 1 that can be reduced over.
UNIT: Axis = frozenset([(-1, 0)])

#: The kinds of term besides primitives, which go by their names.
ARRAY, FLOAT, INTEGER, LENGTH, CONSTANT, VIEW, EXPAND, CAST = (
    "array float integer length constant view expand cast".split()
)
#: Reductions keep their axes, with length 1. The last two sum exponentials, as `Exponentials` does.
REDUCTIONS = SUM, MAX, MIN, PEAK, TOTAL, REST = "sum max min peak total rest".split()
_TO_MASKS = (
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "equal",
    "not_equal",
    "isnan",
    "isinf",
    "isfinite",
)


class Term(NDArrayOperatorsMixin):
    """`dtype` is the one that it is computed in. NumPy's operators and ufuncs make primitives of terms."""

    def __init__(
        self, graph: Graph, op: str, args: tuple[Term, ...], detail: Any, dtype: str, axes: tuple[Axis, ...]
    ) -> None:
        self.graph, self.op, self.args, self.detail, self.dtype, self.axes = (
            graph,
            op,
            args,
            detail,
            dtype,
            axes,
        )
        self.serial = len(graph.terms)
        self.has_reduction: bool = op in REDUCTIONS or any(arg.has_reduction for arg in args)

    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Term:
        return self.graph.apply(ufunc.__name__, *operands)

    def cast(self, dtype: str) -> Term:
        return self if dtype == self.dtype else self.graph.term(CAST, (self,), None, dtype, self.axes)

    def view(self, order: Sequence[int | None]) -> Term:
        """Each new axis is one of its own, or None for a new one. Those left out are `NO_AXIS`."""
        if list(order) == list(range(len(self.axes))):
            return self
        axes = tuple(NO_AXIS if own is None else self.axes[own] for own in order)
        return self.graph.term(VIEW, (self,), tuple(order), self.dtype, axes)

    def expand(self, axes: tuple[Axis, ...]) -> Term:
        """Broadcast to these axes."""
        return self if axes == self.axes else self.graph.term(EXPAND, (self,), None, self.dtype, axes)

    def reduce(self, op: str, along: Iterable[int]) -> Term:
        ndim, reduced = len(self.axes), tuple(axis for axis in along if self.axes[axis])
        if not reduced:
            order = [*range(ndim), None]
            terms = self.view(order).expand((*self.axes, UNIT))
            return terms.reduce(op, [ndim]).view(range(ndim))
        axes = tuple(NO_AXIS if at in reduced else axis for at, axis in enumerate(self.axes))
        if op in (MAX, MIN):
            self.graph.nonempty |= {self.axes[at] for at in reduced}
        return self.graph.term(op, (self,), reduced, self.dtype, axes)

    def count(self, along: Iterable[int]) -> Term:
        """The elements along these axes, in its dtype."""
        count = self.graph.constant(1, "int64")
        for axis in along:
            count = count * self.graph.length(self.axes[axis])
        return count.cast(self.dtype)


class Graph:
    def __init__(self) -> None:
        self.terms: dict[Any, Term] = {}
        #: The arrays' axes that are known to have length 1.
        self.ones: set[tuple[int, int]] = set(UNIT)
        #: What the planner must check, besides that every axis broadcasts.
        self.nonempty: set[Axis] = set()
        self.equal: set[tuple[Axis, Axis]] = set()
        self._leaders: dict[tuple[int, int], tuple[int, int]] = {}

    def term(self, op: str, args: tuple[Term, ...], detail: Any, dtype: str, axes: tuple[Axis, ...]) -> Term:
        key = op, tuple(arg.serial for arg in args), repr(detail), dtype, axes
        if key not in self.terms:
            self.terms[key] = Term(self, op, args, detail, dtype, axes)
        return self.terms[key]

    def constant(self, value: float, dtype: str) -> Term:
        return self.term(CONSTANT, (), value, dtype, ())

    def length(self, axis: Axis) -> Term:
        return self.term(LENGTH, (), tuple(sorted(axis)), "int64", ())

    def is_one(self, axis: Axis) -> bool:
        return axis <= self.ones

    def class_of(self, axis: Axis) -> tuple[int, int] | None:
        member = min(axis, default=None)
        while member in self._leaders:
            member = self._leaders[member]
        return member

    def follows(self, axis: Axis, other: Axis) -> bool:
        """Whether `axis` runs along `other`, and is not repeated along it."""
        return bool(axis) and self.class_of(axis) == self.class_of(other)

    def broadcast(self, *shapes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        axes = []
        for back in range(max(map(len, shapes)), 0, -1):
            given = [shape[-back] for shape in shapes if len(shape) >= back and shape[-back]]
            joined = [axis for axis in given if not self.is_one(axis)] or given
            for axis in joined[1:]:
                if (own := self.class_of(axis)) != (leader := self.class_of(joined[0])):
                    self._leaders[own] = leader  # type: ignore[index, assignment]
            axes.append(NO_AXIS.union(*joined))
        return tuple(axes)

    def fit(self, term: Term, axes: tuple[Axis, ...], fault: str) -> Term:
        """`term`, which must broadcast to `axes` and no further."""
        whole = self.broadcast(term.axes, axes)
        if len(whole) > len(axes) or any(
            self.is_one(a) > self.is_one(b) for a, b in zip(axes, whole, strict=True)
        ):
            raise ValueError(fault)
        self.equal |= {pair for pair in zip(axes, whole, strict=True) if pair[0] != pair[1]}
        return term.expand(axes)

    def apply(self, name: str, *operands: Term | float) -> Term:
        """A primitive. Python numbers take the one dtype that the terms have, `where`'s mask apart."""
        terms = [own for own in operands if isinstance(own, Term)]
        dtype = next((own.dtype for own in terms if own.dtype != MASK), MASK)
        args = tuple(own if isinstance(own, Term) else self.constant(own, dtype) for own in operands)
        axes = self.broadcast(*(arg.axes for arg in args))
        return self.term(name, args, None, MASK if name in _TO_MASKS else dtype, axes)


def where(mask: Term, chosen: Term | float, otherwise: Term | float) -> Term:
    return mask.graph.apply("where", mask, chosen, otherwise)


def walk(
    roots: Iterable[_T], children: Callable[[_T], Iterable[_T]], key: Callable[[_T], Any] = id
) -> Iterator[_T]:
    """Each item once, after its children. A long formula would overflow Python's stack."""
    seen, pending = set(), [(root, False) for root in reversed(list(roots))]
    while pending:
        item, is_ready = pending.pop()
        if is_ready:
            yield item
        elif key(item) not in seen:
            seen.add(key(item))
            pending += [(item, True), *((child, False) for child in reversed(list(children(item))))]
