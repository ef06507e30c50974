"""`copysign` as an inner loop for NumPy."""

from __future__ import annotations

from ..._compiler.control import choose
from ..._compiler.functions import inline, traced
from ..._core.spans import copy_run
from ..._simd.lanes import Lanes, vectors
from ..._simd.memory import load, store
from ..._simd.pointer import Pointer, address_of, itemsize, pointer_like, stack_like
from ..._simd.vector import Vector
from .kernel import float_with_sign, integer_with_sign

#: What a loop's dtype holds.
UNSIGNED, SIGNED, FLOATING = range(3)
_STAGED = 512
# Runs up to this long, which `where=` makes many of, go an element at a time.
_SHORT = 8


@inline
def _feeds(operands: Pointer, steps: Pointer, which: int, count: int) -> bool:
    """Whether writing the result may change elements of an input that are still to be read."""
    out_first, out_last = operands[2], operands[2] + (count - 1) * steps[2]
    first, last = operands[which], operands[which] + (count - 1) * steps[which]
    if first == out_first and last == out_last:
        return first == last
    return min(first, last) <= max(out_first, out_last) and min(out_first, out_last) <= max(first, last)


@traced
def _with_sign(values: Vector, signs: Vector, kind: int) -> Vector:
    signed = choose(kind == SIGNED, integer_with_sign(values, signs), values)
    return choose(kind == FLOATING, float_with_sign(values, signs), signed)


@traced
def _set_one(operands: Pointer, steps: Pointer, at: int, kind: Pointer) -> None:
    x, y, out = (pointer_like(kind, operands[which] + at * steps[which]) for which in range(3))
    one = Lanes.at(0, 1)
    store(out, one, _with_sign(load(x, one), load(y, one), address_of(kind)))


def ufunc_loop(operands: Pointer, dimensions: Pointer, steps: Pointer, kind: Pointer) -> None:
    """A NumPy inner loop. Its last argument has the words' type, and an address that says what they hold."""
    size, count, staging = itemsize(kind), dimensions[0], stack_like(kind, 1536)
    # `reduce` and `accumulate` feed each result into the next, which a vector would skip.
    if count <= _SHORT or _feeds(operands, steps, 0, count) or _feeds(operands, steps, 1, count):
        for at in range(count):
            _set_one(operands, steps, at, kind)
        return
    for first in range(0, count, _STAGED):
        width, x, y = min(_STAGED, count - first), staging, staging
        for which in range(2):
            x, y = y, pointer_like(kind, operands[which] + first * steps[which])
            if steps[which] != size:
                copy_run(staging + which * _STAGED, size, y, steps[which], width)
                y = staging + which * _STAGED
        out = pointer_like(kind, operands[2] + first * steps[2])
        goal = out if steps[2] == size else staging + 2 * _STAGED
        for lanes in vectors(goal, width):
            store(goal, lanes, _with_sign(load(x, lanes), load(y, lanes), address_of(kind)))
        if steps[2] != size:
            copy_run(out, steps[2], goal, size, width)
