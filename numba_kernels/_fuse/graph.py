"""A formula as a graph of terms, with no sizes. Equal terms are one object.

An axis is the set of the arrays' axes whose lengths broadcast to its length. The empty set has length 1.
Axes that have been broadcast together are in one class, and a stage's loops run over classes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._core.planning.strided import MOST_AXES
from .._core.strategies.nodes import MASK
from .refusals import refuse

#: (an array's number, one of its axes)
ArrayAxis: TypeAlias = tuple[int, int]
Axis: TypeAlias = frozenset[ArrayAxis]
_T = TypeVar("_T")
NO_AXIS: Axis = frozenset()
_NO_ARRAY = -1
#: A length of 1 that can be reduced over.
UNIT: Axis = frozenset([(_NO_ARRAY, 0)])

#: The kinds of term besides primitives, which go by their names.
ARRAY, FLOAT, INTEGER, LENGTH, CONSTANT, VIEW, EXPAND, CAST = (
    "array float integer length constant view expand cast".split()
)
#: Reductions keep their axes, with length 1. The last two sum exponentials, as `Exponentials` does.
REDUCTIONS = ROW_SUM, ROW_MAX, ROW_MIN, ROW_PEAK, TOTAL, REST = "sum max min peak total rest".split()
#: The primitives that give masks: of two numbers, and of one float.
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
FLOAT_TESTS = ("isnan", "isinf", "isfinite", "signbit")


class Term(NDArrayOperatorsMixin):
    """`dtype` is the one that it is computed in. NumPy's operators and ufuncs make primitives of terms."""

    def __init__(
        self, graph: Graph, op: str, args: tuple[Term, ...], detail: Any, dtype: str, axes: tuple[Axis, ...]
    ) -> None:
        self.graph = graph
        self.op = op
        self.args = args
        self.detail = detail
        self.dtype = dtype
        self.axes = axes
        self.serial = len(graph.terms)
        self.has_reduction: bool = op in REDUCTIONS or any(arg.has_reduction for arg in args)

    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Term:
        return self.graph.apply(ufunc.__name__, *operands)

    def cast(self, dtype: str) -> Term:
        return self if dtype == self.dtype else self.graph.term(CAST, (self,), None, dtype, self.axes)

    def view(self, order: Sequence[int | None]) -> Term:
        """For each of its axes, one of this term's or None for a new one. Those left out are 1 long."""
        if list(order) == list(range(len(self.axes))):
            return self
        axes = tuple(NO_AXIS if source is None else self.axes[source] for source in order)
        return self.graph.term(VIEW, (self,), tuple(order), self.dtype, axes)

    def placed(self, places: Sequence[int], ndim: int) -> Term:
        """A view of `ndim` axes, with this term's at `places`."""
        return self.view([places.index(at) if at in places else None for at in range(ndim)])

    def expand(self, axes: tuple[Axis, ...]) -> Term:
        """Broadcast to these axes."""
        return self if axes == self.axes else self.graph.term(EXPAND, (self,), None, self.dtype, axes)

    def reduce(self, op: str, along: Iterable[int]) -> Term:
        reduced = tuple(axis for axis in along if self.axes[axis])
        if not reduced:
            return self._reduce_over_no_axis(op)
        axes = tuple(NO_AXIS if at in reduced else axis for at, axis in enumerate(self.axes))
        if op in (ROW_MAX, ROW_MIN):
            self.graph.nonempty |= {self.axes[at] for at in reduced}
        return self.graph.term(op, (self,), reduced, self.dtype, axes)

    def _reduce_over_no_axis(self, op: str) -> Term:
        ndim = len(self.axes)
        if ndim >= MOST_AXES:
            refuse(f"a reduction over no axis of {MOST_AXES}", "leave out some axes of length 1")
        rows_of_one = self.view([*range(ndim), None]).expand((*self.axes, UNIT))
        return rows_of_one.reduce(op, [ndim]).view(range(ndim))

    def count(self, along: Iterable[int]) -> Term:
        """The elements along these axes, in its dtype."""
        count = self.graph.constant(1, "int64")
        for axis in along:
            count = count * self.graph.length(self.axes[axis])
        return count.cast(self.dtype)


class Graph:
    def __init__(self) -> None:
        self.terms: dict[Any, Term] = {}
        #: By their numbers.
        self.arrays: list[Term] = []
        #: The arrays' axes that are known to have length 1.
        self.ones: set[ArrayAxis] = set(UNIT)
        #: What the planner must check, besides that every axis broadcasts.
        self.nonempty: set[Axis] = set()
        self.equal: set[tuple[Axis, Axis]] = set()
        self._leaders: dict[ArrayAxis, ArrayAxis] = {}

    def term(self, op: str, args: tuple[Term, ...], detail: Any, dtype: str, axes: tuple[Axis, ...]) -> Term:
        key = op, tuple(arg.serial for arg in args), repr(detail), dtype, axes
        if key not in self.terms:
            self.terms[key] = Term(self, op, args, detail, dtype, axes)
        return self.terms[key]

    def array(self, dtype: str, ones: Sequence[bool]) -> Term:
        """The next array. `ones` says of each axis whether it is known to have length 1."""
        number = len(self.arrays)
        self.ones |= {(number, axis) for axis, is_one in enumerate(ones) if is_one}
        axes = tuple(frozenset([(number, axis)]) for axis in range(len(ones)))
        self.arrays.append(self.term(ARRAY, (), number, dtype, axes))
        return self.arrays[number]

    def constant(self, value: float, dtype: str) -> Term:
        return self.term(CONSTANT, (), value, dtype, ())

    def length(self, axis: Axis) -> Term:
        return self.term(LENGTH, (), tuple(sorted(axis)), "int64", ())

    def is_one(self, axis: Axis) -> bool:
        return axis <= self.ones

    def class_of(self, axis: Axis) -> ArrayAxis | None:
        member = min(axis, default=None)
        while member in self._leaders:
            member = self._leaders[member]
        return member

    def follows(self, axis: Axis, other: Axis) -> bool:
        """Whether `axis` runs along `other`, and is not repeated along it."""
        return bool(axis) and self.class_of(axis) == self.class_of(other)

    def _join_classes(self, first: Axis, other: Axis) -> None:
        leader = self.class_of(first)
        follower = self.class_of(other)
        if leader and follower and follower != leader:
            self._leaders[follower] = leader

    def broadcast(self, *shapes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        axes = []
        for back in range(max(map(len, shapes)), 0, -1):
            given = [shape[-back] for shape in shapes if len(shape) >= back and shape[-back]]
            joined = [axis for axis in given if not self.is_one(axis)] or given
            for axis in joined[1:]:
                self._join_classes(joined[0], axis)
            axes.append(NO_AXIS.union(*joined))
        return tuple(axes)

    def match(self, axis: Axis, other: Axis, fault: str) -> None:
        """Require one length of both, so that neither is broadcast to the other."""
        if self.is_one(axis) != self.is_one(other):
            raise ValueError(fault)
        self.equal.add((axis, other))

    def fit(self, term: Term, axes: tuple[Axis, ...], fault: str) -> Term:
        """`term`, which must broadcast to `axes` and no further."""
        whole = self.broadcast(term.axes, axes)
        if len(whole) > len(axes):
            raise ValueError(fault)
        for axis, joined in zip(axes, whole, strict=True):
            self.match(axis, joined, fault)
        return term.expand(axes)

    def apply(self, name: str, *operands: Term | float) -> Term:
        """A primitive. Python numbers take the one dtype that the terms have, `where`'s mask apart."""
        dtypes = [operand.dtype for operand in operands if isinstance(operand, Term)]
        dtype = next((dtype for dtype in dtypes if dtype != MASK), MASK)
        args = tuple(arg if isinstance(arg, Term) else self.constant(arg, dtype) for arg in operands)
        axes = self.broadcast(*(arg.axes for arg in args))
        gives_mask = name in COMPARISONS or name in FLOAT_TESTS
        return self.term(name, args, None, MASK if gives_mask else dtype, axes)


def where(mask: Term, chosen: Term | float, otherwise: Term | float) -> Term:
    return mask.graph.apply("where", mask, chosen, otherwise)


def walk(
    roots: Iterable[_T], children: Callable[[_T], Iterable[_T]], key: Callable[[_T], Any] = id
) -> Iterator[_T]:
    """Each item once, after its children. A long formula would overflow Python's stack."""
    seen = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        item, is_ready = pending.pop()
        if is_ready:
            yield item
        elif key(item) not in seen:
            seen.add(key(item))
            pending.append((item, True))
            pending += [(child, False) for child in reversed(list(children(item)))]
