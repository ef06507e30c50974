"""The rules of operations that only rearrange, repeat or count a value's elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.dtypes import INT64
from .._core.planning.strided import MOST_AXES
from .graph import LENGTH, NO_AXIS, Axis
from .refusals import refuse
from .values import TypedTerm

#: The parts of an index besides None and `...`. An axis that is dropped has length 1.
KEEP_AXIS = ":"
DROP_AXIS = "0"


def view(order: Sequence[int | None], x: TypedTerm) -> TypedTerm:
    """As `Term.view`."""
    if len(order) > MOST_AXES:
        raise IndexError(f"an array has at most {MOST_AXES} axes")
    # In `@njit` code, only the planner can tell that these have length 1.
    x.term.graph.equal |= {(axis, NO_AXIS) for at, axis in enumerate(x.term.axes) if at not in order}
    return TypedTerm(x.term.view(order), x.dtype)


def index(parts: tuple[Any, ...], x: TypedTerm) -> TypedTerm:
    spare = x.ndim - parts.count(KEEP_AXIS) - parts.count(DROP_AXIS)
    if spare < 0 or parts.count(...) > 1:
        raise IndexError(f"too many indices for an array of {x.ndim} axes")
    axes = iter(range(x.ndim))
    order: list[int | None] = []
    for part in parts:
        if part is None:
            order.append(None)
        elif part is ...:
            order += [next(axes) for _ in range(spare)]
        elif part == KEEP_AXIS:
            order.append(next(axes))
        else:
            next(axes)
    result = view([*order, *axes], x)
    return result._replace(is_scalar=not result.ndim and ... not in parts)


def length(axis: int, x: TypedTerm) -> TypedTerm:
    """In `@njit` code, where it stands for a Python integer."""
    return TypedTerm(x.term.graph.length(x.term.axes[axis]), INT64, is_scalar=True, weak=1)


def _axis_measured_by(measure: TypedTerm) -> Axis:
    if measure.ndim:
        return measure.term.axes[0]
    if measure.term.op != LENGTH:
        refuse("a shape that is computed", "use constants, and the lengths in an array's shape")
    return frozenset(measure.term.detail)


def broadcast_to(x: TypedTerm, *measures: TypedTerm) -> TypedTerm:
    """Each length is given as a vector that is so long, or as a `length`."""
    axes = tuple(map(_axis_measured_by, measures))
    return TypedTerm(x.term.graph.fit(x.term, axes, "the array does not broadcast to that shape"), x.dtype)
