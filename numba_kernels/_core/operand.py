"""Arrays of any strides, which kernels see through windows of contiguous elements.

A plan puts all operands' axes in one order, and a kernel names elements by their position in it. A window
on contiguous elements is the array's own memory. Any other is a buffer on the stack, which `move_window`
fills or empties. So no kernel knows about strides, and no layout costs a full-size copy or a compile.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._compiler.frames import call_kernel
from .._compiler.functions import inline
from .._runtime.kernels import Null, kernel
from .._simd.pointer import Pointer, address_of, as_int64, itemsize, pointer_like, skip_bytes
from .dtypes import INT64, DType, Shape
from .layout import Layout, merged_axes
from .spans import copy_run

#: The most elements in a window that may need a buffer.
WINDOW = 2048
# A shorter run is not worth a loop of its own, so a pattern of up to this many offsets covers several.
_SHORTEST_RUN, _LONGEST_PATTERN = 32, 128
_READ, _PLACE, _WRITE = range(3)
# The words before a buffer say what it holds, so that a broadcast operand is not copied again and again.
_HELD_SOURCE, _HELD_COLUMN, _HELD_COUNT = -3, -2, -1
_NO_TABLE = Null(INT64)


def axes_table(axes: Sequence[Shape]) -> Any:
    """(length, stride) pairs for `offset_of`, fastest first."""
    return np.array([*axes, (1 << 62, 0)], INT64)


@inline
def offset_of(axes: Pointer, position: int) -> int:
    """The bytes to a position, counted along a table of axes."""
    offset = 0
    while position >= axes[0]:
        outer = position // axes[0]
        offset += (position - outer * axes[0]) * axes[1]
        position, axes = outer, axes + 2
    return offset + position * axes[1]


class Operand(NamedTuple):
    data: Pointer
    #: The address of `move_window`; 0 if all elements are contiguous, when the other fields are unused.
    mover: int = 0
    #: The elements in each run, and where the runs start.
    run: int = 0
    runs: Pointer = _NO_TABLE  # type: ignore[assignment]
    #: Within a run, `period` elements lie at the offsets in `pattern`, again and again, `step` bytes on.
    #: A period of 1 has no pattern.
    step: int = 0
    period: int = 1
    pattern: Pointer = _NO_TABLE  # type: ignore[assignment]

    @inline
    def element(self, position: int) -> Pointer:
        return Window(self, self.data).place(position, 1)

    def is_direct(self, count: int) -> bool:
        """For a plan: whether each window of `count` elements, from a multiple of that, needs no buffer."""
        data: Any = self.data
        return not self.mover or (self.run % count == 0 and (self.period, self.step) == (1, data.itemsize))


class Window(NamedTuple):
    """Make one with `window`. Ask for more elements than `buffer` holds only if they are contiguous."""

    array: Operand
    buffer: Pointer

    @inline
    def _move(self, start: int, count: int, action: int) -> Pointer:
        if not self.array.mover:
            return self.array.data + start
        address = call_kernel(self.array.mover, start, start + count, (self.array, self.buffer, action))
        return pointer_like(self.buffer, address)

    @inline
    def read(self, start: int, count: int) -> Pointer:
        """The elements from position `start`, valid until the next read."""
        return self._move(start, count, _READ)

    @inline
    def place(self, start: int, count: int) -> Pointer:
        """Where to put all of these elements, before `write`."""
        return self._move(start, count, _PLACE)

    @inline
    def write(self, start: int, count: int) -> None:
        self._move(start, count, _WRITE)


@inline
def contiguous(data: Pointer) -> Operand:
    return Operand(data, 0, 0, as_int64(data), 0, 1, as_int64(data))


@inline
def window(array: Operand, buffer: Pointer) -> Window:
    """`buffer` is from `stack_like(array.data, ...)`."""
    as_int64(buffer)[_HELD_COUNT] = 0
    return Window(array, buffer)


@inline
def _holds(buffer: Pointer, source: int, column: int, count: int) -> bool:
    """Whether `buffer` holds these elements already. If not, it is about to."""
    held = as_int64(buffer)
    if count <= held[_HELD_COUNT] and held[_HELD_SOURCE] == source and held[_HELD_COLUMN] == column:
        return True
    held[_HELD_SOURCE], held[_HELD_COLUMN], held[_HELD_COUNT] = source, column, count
    return False


@kernel
def move_window(start: int, stop: int, array: Operand, buffer: Pointer, action: int) -> int:
    """Return the address of elements `start` to `stop`, and move them if that is `buffer`."""
    size, count, period = itemsize(buffer), stop - start, array.period
    run = start // array.run
    column, offset = start - run * array.run, offset_of(array.runs, run)
    is_within = column + count <= array.run
    if period == 1 and is_within and (array.step == size or count == 1):
        return address_of(array.data) + offset + column * array.step
    cycle, phase = column // period, column % period
    if count == 1:
        return address_of(array.data) + offset + cycle * array.step + array.pattern[phase]
    source, shift = (offset + cycle * array.step, phase) if is_within else (start, -1)
    if action == _PLACE or (action == _READ and _holds(buffer, source, shift, count)):
        return address_of(buffer)
    staged = buffer
    while count:
        first, width = skip_bytes(array.data, offset + cycle * array.step), min(array.run - column, count)
        if period > 1:
            width, pattern = min(width, period - phase), array.pattern + phase
            if action == _READ:
                for at in range(width):
                    staged[at] = skip_bytes(first, pattern[at])[0]
            else:
                for at in range(width):
                    skip_bytes(first, pattern[at])[0] = staged[at]
        elif action == _READ:
            copy_run(staged, size, first, array.step, width)
        else:
            copy_run(first, array.step, staged, size, width)
        staged, count, column, cycle, phase = staged + width, count - width, column + width, cycle + 1, 0
        if column == array.run:
            run, column, cycle = run + 1, 0, 0
            offset = offset_of(array.runs, run)
    return address_of(buffer)


@cache
def mover_for(size: int) -> Any:
    """The compiled `move_window` for items of `size` bytes."""
    word: Any = np.dtype(f"u{size}")
    return move_window.prepare(array=Operand(word), buffer=word, action=0)[0]


def operand(layout: Layout, order: Iterable[int]) -> Operand:
    """For a plan: an array that the job will take, with its elements counted in `order`."""
    data: Any = layout.dtype
    axes = merged_axes(layout.shape, (layout.strides,), order)
    if not (axes and layout.size) or axes == [(layout.size, data.itemsize)]:
        return Operand(data)
    (length, step), mover = axes[0], mover_for(data.itemsize).address
    if len(axes) == 1 or length * (step if step == data.itemsize else 1) >= _SHORTEST_RUN:
        return Operand(data, mover, length, axes_table(axes[1:]), step)
    pattern: Any = np.zeros(1, INT64)
    for used, (length, step) in enumerate(axes, 1):  # noqa: B007
        taken = min(length, _LONGEST_PATTERN // pattern.size)
        pattern = np.add.outer(np.arange(taken) * step, pattern).ravel()
        if taken < length:
            break
    run = math.prod(length for length, _ in axes[:used])
    return Operand(data, mover, run, axes_table(axes[used:]), taken * step, pattern.size, pattern)


def absent(dtype: DType) -> Operand:
    """For a plan: an operand that the kernel is compiled for, and that the job does not take."""
    data: Any = Null(dtype)
    return Operand(data)
