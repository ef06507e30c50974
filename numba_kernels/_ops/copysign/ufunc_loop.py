"""`copysign` as an inner loop for NumPy."""

from __future__ import annotations

from ..._compiler.control import choose
from ..._compiler.functions import inline, traced
from ..._core.spans import copy_run
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load, store
from ..._simd.pointer import Pointer, address_of, itemsize, pointer_like, stack_like
from ..._simd.vector import Vector
from .kernel import float_copysign, integer_copysign

#: What a loop's dtype holds.
UNSIGNED, SIGNED, FLOATING = range(3)
# The operands, in NumPy's order.
_X, _Y, _OUT = range(3)
# Strided operands go through a buffer, so many elements at a time.
_STAGED = 512
_STAGING = 3 * _STAGED
# Runs up to this long, which `where=` makes many of, go an element at a time.
_SHORT = 8


@inline
def _feeds(operands: Pointer, steps: Pointer, which: int, count: int) -> bool:
    """Whether writing the result may change elements of an input that are still to be read."""
    out_first, out_last = operands[_OUT], operands[_OUT] + (count - 1) * steps[_OUT]
    first, last = operands[which], operands[which] + (count - 1) * steps[which]
    if first == out_first and last == out_last:
        return first == last
    return min(first, last) <= max(out_first, out_last) and min(out_first, out_last) <= max(first, last)


@traced
def _with_sign(values: Vector, signs: Vector, kind: int) -> Vector:
    signed = choose(kind == SIGNED, integer_copysign(values, signs), values)
    return choose(kind == FLOATING, float_copysign(values, signs), signed)


@traced
def _set_one(operands: Pointer, steps: Pointer, at: int, kind: Pointer) -> None:
    x, y, out = (pointer_like(kind, operands[which] + at * steps[which]) for which in range(3))
    one = Lanes.at(0, 1)
    store(out, one, _with_sign(load(x, one), load(y, one), address_of(kind)))


def ufunc_loop(operands: Pointer, dimensions: Pointer, steps: Pointer, kind: Pointer) -> None:
    """A NumPy inner loop. Its last argument has the words' type, and an address that says what they hold."""
    count = dimensions[0]
    # `reduce` and `accumulate` feed each result into the next, which a vector would skip.
    if count <= _SHORT or _feeds(operands, steps, _X, count) or _feeds(operands, steps, _Y, count):
        for at in range(count):
            _set_one(operands, steps, at, kind)
        return
    size = itemsize(kind)
    staging = stack_like(kind, _STAGING)
    for first in range(0, count, _STAGED):
        width = min(_STAGED, count - first)
        x = _contiguous(operands[_X], steps[_X], first, width, staging + _X * _STAGED)
        y = _contiguous(operands[_Y], steps[_Y], first, width, staging + _Y * _STAGED)
        out = pointer_like(kind, operands[_OUT] + first * steps[_OUT])
        goal = out if steps[_OUT] == size else staging + _OUT * _STAGED
        for lanes in vectors(goal, width):
            store(goal, lanes, _with_sign(load(x, lanes), load(y, lanes), address_of(kind)))
        if steps[_OUT] != size:
            copy_run(out, steps[_OUT], goal, size, width)


@inline
def _contiguous(address: int, step: int, first: int, count: int, buffer: Pointer) -> Pointer:
    elements = pointer_like(buffer, address + first * step)
    if step == itemsize(buffer):
        return elements
    copy_run(buffer, itemsize(buffer), elements, step, count)
    return buffer
