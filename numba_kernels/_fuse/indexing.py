"""Indices, views and writes on stand-ins.

A stand-in has no memory, so a write only makes it stand for a new value. No other would see that, so a write
to anything that shares its memory in NumPy is refused.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.arguments import StandIn
from .._core.dtypes import BOOL, Array, DType, Shape
from . import elementwise, shapes, slicing
from .shapes import DROP_AXIS, KEEP_AXIS

if TYPE_CHECKING:
    from .stand_ins import Traced
    from .tape import Tape

_ALL = slice(None)
# The parts of an index that take some of an axis, besides the integers, which also drop it.
_SOME = "some"


def is_stand_in(value: Any) -> bool:
    return issubclass(type(value), StandIn)


def hollow(shape: Shape) -> Array:
    """An array that has a shape and next to no memory."""
    return np.ndarray(shape, BOOL, b"\0", 0, (0,) * len(shape))


def as_view_of(base: Traced, view: Traced) -> Traced:
    if not (base.note.is_scalar or view.note.is_scalar):
        base.tape.shared += (base.note.place, view.note.place)
    return view


def rearranged(x: Traced, order: Sequence[int | None]) -> Traced:
    return as_view_of(x, x.tape.record(((shapes.view, tuple(order)), x.note.place)))


def broadcast(x: Traced, shape: Sequence[Any]) -> Traced:
    """In `@njit` code, a length may be a stand-in."""
    tape = x.tape
    measures = []
    for length in shape:
        if tape.is_frozen and is_stand_in(length) and not length.ndim:
            measures.append(length)
        else:
            vector = hollow((operator.index(length),))
            measures.append(tape.array(vector.copy() if tape.is_frozen else vector))
    return tape.apply((shapes.broadcast_to,), x, *measures)


def _kinds_of(tape: Tape, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    kinds: list[Any] = []
    for part in parts:
        if part is None or part is ...:
            kinds.append(part)
        elif type(part) is slice:
            is_whole = part.start is None and part.stop is None and part.step is None
            kinds.append(KEEP_AXIS if is_whole else _SOME)
        elif type(part) is int or issubclass(type(part), np.integer):
            kinds.append(DROP_AXIS)
        else:
            advice = "use np.where for a mask, and nk.index_select outside"
            tape.refuse("an index that is an array, a list or a mask", advice)
    return tuple(kinds)


def _for_each_axis(parts: tuple[Any, ...], ndim: int) -> list[Any]:
    """The slice or the integer that a valid index has for each axis."""
    taking = [part for part in parts if part is not None]
    if ... not in taking:
        taking.append(...)
    at = taking.index(...)
    return [*taking[:at], *[_ALL] * (ndim + 1 - len(taking)), *taking[at + 1 :]]


def _as_slice(part: Any) -> slice:
    return part if type(part) is slice else slice(part, int(part) + 1 or None)


def _slice_of_computed(x: Traced, parts: tuple[Any, ...], kinds: tuple[Any, ...]) -> Traced:
    tape = x.tape
    shape = x.shape
    new_shape = hollow(shape)[parts].shape  # this raises NumPy's errors
    slices = [_as_slice(part) for part in _for_each_axis(parts, len(shape))]
    cuts = tuple(None if slices[axis] == _ALL or shape[axis] == 1 else axis for axis in range(len(shape)))
    sources = [
        tape.slice_of(number, tuple(_ALL if cut is None else slices[cut] for cut in array_cuts))
        for number, array_cuts in tape.arrays_to_slice(x.note, cuts)
    ]
    sliced = tape.apply((slicing.sliced, cuts), x, *sources)
    result = tape.apply((shapes.index, tuple(KEEP_AXIS if kind == _SOME else kind for kind in kinds)), sliced)
    # An axis of length 1 was left whole, even if its slice is empty.
    return broadcast(result, new_shape) if 0 in new_shape else result


def get_item(x: Traced, index: Any) -> Traced:
    tape = x.tape
    note = x.note
    parts = index if type(index) is tuple else (index,)
    kinds = _kinds_of(tape, parts)
    if _SOME not in kinds and DROP_AXIS not in kinds:
        return as_view_of(x, tape.record(((shapes.index, kinds), note.place)))
    if tape.is_frozen:
        tape.refuse("a slice in @njit code", "slice the arrays first, and pass the slices")
    if note.array_number is None:
        return as_view_of(x, _slice_of_computed(x, parts, kinds))
    is_scalar = kinds == (DROP_AXIS,) * len(note.axes)
    # With `...`, NumPy gives a view even of one element.
    return tape.slice_of(note.array_number, parts if ... in kinds else (*parts, ...), is_scalar)


def write(tape: Tape, goal: Any, new: Any, mask: Any = None) -> Traced:
    """Put `new` into `goal` where `mask` holds, and return `goal`."""
    if not is_stand_in(goal):
        tape.refuse(
            "a write, by out= or an operator such as +=, to an array that the formula did not compute",
            "write y = y + z, or start from np.zeros_like(x)",
        )
    note = goal.note
    if note.is_scalar:
        raise TypeError("out must be an array, got a scalar")
    if note.array_number is not None:
        tape.refuse(
            "a write to an argument",
            "write y = y + z or work on x.copy(), and pass out= to the fused function for the result",
        )
    if note.place in tape.shared:
        tape.refuse("a write to a view, or to an array that has one", "write y = y + z, or use np.where")
    entry = (elementwise.assign,), tape.operand(goal), tape.operand(new), tape.optional(mask)
    goal.note = tape.record(entry).note
    return goal


def as_element(value: Any, dtype: DType) -> Any:
    """A number as an array of `dtype` would hold it. Anything else is left as it is."""
    if is_stand_in(value) or not isinstance(value, int | float | np.generic):
        return value
    element = np.empty(1, dtype)
    with np.errstate(all="ignore"):
        element[0] = value
    return element[0]


def set_item(x: Traced, index: Any, value: Any) -> None:
    tape = x.tape
    new = tape.stand_in(as_element(value, x.dtype))
    is_everything = index is ... or (
        type(index) is slice and _kinds_of(tape, (index,)) == (KEEP_AXIS,) and x.ndim
    )
    if is_everything:
        write(tape, x, new)
    elif not isinstance(index, np.ndarray | np.bool_):
        tape.refuse("a write to a part of an array", "write y[mask] = number, or use np.where")
    elif new.ndim:
        tape.refuse("y[mask] = an array", "write y = np.where(mask, new, y), with new in the shape of y")
    else:
        write(tape, x, new, tape.apply((elementwise.mask_as_index,), x, index))
