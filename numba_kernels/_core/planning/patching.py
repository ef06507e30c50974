"""How a stage without reductions is cut into patches. No choice here changes a result."""

from __future__ import annotations

from ..._compiler.functions import inline
from ..._runtime.calls import Call
from ..._runtime.signatures import Integers
from ..._simd.pointer import LINE_BYTES
from ..strategies.elementwise import ALIGNED_FROM, Patching
from ..strategies.nodes import ELEMENT
from ..strategies.opened import Operands
from ..windows import AXIS_LENGTH, AXIS_STRIDE, AXIS_WORDS, ENDLESS, READ, Operand
from .operand import Mover, move_all, operand

#: Stands for the level of an element result.
STORED = 4
#: A run of this length repays a call of the mover, and its ends waste few lanes.
LONG_RUN = 256
# An input is made contiguous if each element is used so many times, and the copy has at most so many bytes.
_FEWEST_USES, _MOST_PACKED_BYTES = 4, 1 << 20


@inline
def _varies(level: int) -> bool:
    return level == ELEMENT or level == STORED


@inline
def _period(array: Operand) -> int:
    """After how many elements a broadcast repeats them; or `ENDLESS`."""
    period = array.axes[AXIS_LENGTH]
    axis = array.axes + AXIS_WORDS
    while axis[AXIS_LENGTH] != ENDLESS:
        if axis[AXIS_STRIDE] == 0:
            return period
        period *= axis[AXIS_LENGTH]
        axis = axis + AXIS_WORDS
    return ENDLESS


@inline
def _run_of(operands: Operands, levels: Integers, size: int, shortest_stepped: int) -> int:
    """The shortest run that is worth following. Each is some of the fastest axes, so it divides the rest."""
    run = size
    for number in range(levels.length):
        array = operands.arrays[number]
        if array.mover and _varies(levels.values[number]):
            length = array.axes[AXIS_LENGTH]
            # A short period is better read from a window, which is filled once.
            is_stepped = array.run == length and _period(array) >= LONG_RUN
            if length >= (shortest_stepped if is_stepped else LONG_RUN):
                run = min(run, length)
    return run


@inline
def _whole_periods(window: int, period: int) -> int:
    """A size for patches that all start at one place in the period, so that windows hold what they need.

    It is more than half a window.
    """
    in_lines = period
    while in_lines % LINE_BYTES and 2 * in_lines <= window:
        in_lines *= 2
    size = window - window % in_lines
    return size if size >= LINE_BYTES else window


@inline
def _has_constant(operands: Operands, levels: Integers, run: int) -> bool:
    for number in range(levels.length):
        if levels.values[number] == ELEMENT and operands.arrays[number].is_constant(run):
            return True
    return False


@inline
def patching_for(
    operands: Operands, levels: Integers, size: int, window: int, shortest_stepped: int, may_stream: bool
) -> tuple[Patching, bool]:
    """(how to cut, whether that is for `apply_to_short_runs`)"""
    run = _run_of(operands, levels, size, LONG_RUN if may_stream else shortest_stepped)
    is_short = shortest_stepped <= run < min(size, ALIGNED_FROM, window // 2) and not may_stream
    if run >= LONG_RUN and _has_constant(operands, levels, run):
        is_short = False
    needs_window = False
    period = 1
    for number in range(levels.length):
        array = operands.arrays[number]
        level = levels.values[number]
        is_one_vector = not is_short and level == ELEMENT and array.is_constant(run)
        if _varies(level) and not (array.is_direct(run) or is_one_vector):
            needs_window = True
            if _period(array) <= window:
                period = max(period, _period(array))
    largest = _whole_periods(window, period) if needs_window else ENDLESS
    return Patching(size, run, largest), is_short


@inline
def packed_if_reused(call: Call, array: Operand, mover: Mover, size: int) -> Operand:
    """A small strided input that is broadcast, as a contiguous copy. Windows would gather it for each use."""
    if not array.mover or mover.converts or array.run != 1 or not array.axes[AXIS_STRIDE]:
        return array
    distinct = 1
    words = 0
    while array.axes[words + AXIS_LENGTH] != ENDLESS:
        distinct *= array.axes[words + AXIS_LENGTH] if array.axes[words + AXIS_STRIDE] else 1
        words += AXIS_WORDS
    if distinct * _FEWEST_USES > size or distinct * mover.itemsize > _MOST_PACKED_BYTES:
        return array
    # The axes that are not broadcast, and all axes as they lie in the copy.
    moved_axes = call.take(words + AXIS_WORDS)
    packed_axes = call.take(words + AXIS_WORDS)
    next_moved = moved_axes
    packed_stride = mover.itemsize
    for axis in range(0, words + AXIS_WORDS, AXIS_WORDS):
        length, stride = array.axes[axis + AXIS_LENGTH], array.axes[axis + AXIS_STRIDE]
        packed_axes[axis + AXIS_LENGTH] = length
        packed_axes[axis + AXIS_STRIDE] = packed_stride if stride else 0
        next_moved[AXIS_LENGTH], next_moved[AXIS_STRIDE] = length, stride
        if stride:
            next_moved = next_moved + AXIS_WORDS
            packed_stride *= length
    copy = call.take_bytes(distinct * mover.itemsize)
    move_all(call, Operand(array.data, array.mover, array.run, moved_axes), copy, distinct, READ, mover)
    return operand(call, copy, packed_axes, mover)
