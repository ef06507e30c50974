"""Kernels that check every value of an array before anything is written."""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.control import Variable, choose, each, lesser, when
from .._compiler.functions import inline, traced
from .._runtime.calls import Call
from .._runtime.kernels import kernel
from .._runtime.signatures import Slot, Specialised, Strided
from .._simd.loops import each_vector, widths_for
from .._simd.memory import load_padded
from .._simd.pointer import on_stack
from .._simd.system import EVERY_BIT
from .._simd.vector import count_lanes, to_64_bits
from .planning.operand import Mover, operand
from .planning.strided import NO_AXES, memory_order, merged, size_of, view
from .windows import WINDOW, Operand, window

#: A count from this one up says that a value is out of range.
OUTSIDE = 1 << 47
#: What `scan` then returns.
NOT_ALLOWED = -1


class Scan(NamedTuple):
    kernel: Slot
    mover: Mover


class Range(NamedTuple):
    """From `low` to `high`, both included, once a value is cut down to the bits in `mask`."""

    low: int
    high: int
    mask: int
    #: For a kernel that `ignores`: a value that is neither counted nor checked.
    ignored: int


@traced
def between_or(low: int, high: int, ignored: int) -> Range:
    return Range(low, high, mask=EVERY_BIT, ignored=ignored)


@traced
def between(low: int, high: int) -> Range:
    """For a kernel that ignores nothing."""
    return Range(low, high, mask=EVERY_BIT, ignored=0)


@kernel
@traced
def count_within(
    start: int, stop: int, values: Operand, size: int, allowed: Range, ignores: Specialised
) -> int:
    """`OUTSIDE`, or else with `ignores` how many integers are not ignored. A task is a window."""
    source = window(values, on_stack(values.data.kind, WINDOW))
    counted, wrong = Variable(0), Variable(0)
    for first in each(start * WINDOW, lesser(stop * WINDOW, size), WINDOW):
        count = lesser(size - first, WINDOW)
        span = source.read(first, count)
        for lanes in each_vector(count, widths_for(8)):
            value = to_64_bits(load_padded(span, lanes, span[0])) & allowed.mask
            is_wrong = (value < allowed.low) | (value > allowed.high)
            is_counted = value != allowed.ignored
            wrong.value |= count_lanes(choose(ignores, is_wrong & is_counted, is_wrong))
            with when(ignores):
                counted.value += count_lanes(is_counted & (lanes.numbers() < count - lanes.start))
    return choose(wrong.value != 0, OUTSIDE, counted.value)


@inline
def scan(call: Call, array: Strided, plan: Scan, allowed: Range) -> int:
    """How many values are not ignored, or `NOT_ALLOWED`. A broadcast is read once."""
    lengths = call.take(array.ndim)
    repeats = 1
    for axis in range(array.ndim):
        lengths[axis] = min(array.shape[axis], 1) if not array.strides[axis] else array.shape[axis]
        repeats *= array.shape[axis] if not array.strides[axis] else 1
    distinct = view(array, array.data, array.ndim, lengths, array.strides)
    size = size_of(distinct.lengths())
    if not size:
        return 0
    axes = merged(call, distinct.lengths(), distinct.strides, memory_order(call, distinct), NO_AXES)
    values = operand(call, distinct.data, axes, plan.mover)
    count = count_within(
        call,
        plan.kernel,
        (size + WINDOW - 1) // WINDOW,
        8 * size,
        values=values,
        size=size,
        allowed=allowed,
        ignores=0,
    )
    return NOT_ALLOWED if count >= OUTSIDE else count * repeats
