"""Arrays of any strides and dtype, which kernels see through windows of contiguous elements.

A planner puts all operands' axes in one order, and a kernel names elements by their position in it. A window
on contiguous elements is the array's own memory. Any other is a buffer on the stack, which the operand's
mover fills or empties. So no kernel knows about strides, and no layout costs a full-size copy or a compile.
"""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.control import Variable, as_long_as, branch, choose
from .._compiler.frames import call_kernel
from .._compiler.functions import traced
from .._runtime.signatures import Int64s
from .._simd.pointer import Pointer, as_int64, on_stack, pointer_like, skip_bytes

#: The most elements in a window that may need a buffer.
WINDOW = 2048
#: A length that no position reaches, which ends a table of axes.
ENDLESS = 1 << 62
#: What is done to a window. With `WHOLE`, the buffer is a dense copy of the array.
READ, PLACE, WRITE, WHOLE = 0, 1, 2, 4
#: The words before a buffer say what it holds, so that a broadcast operand is not copied again and again.
HELD_ADDRESS, HELD_PERIOD, HELD_PHASE, HELD_COUNT = range(-4, 0)
#: A table of axes has these words for each axis, from the fastest axis to the slowest.
AXIS_LENGTH, AXIS_STRIDE, AXIS_WORDS = range(3)


@traced
def offset_of(axes: Pointer, position: int) -> int:
    """The bytes to a position, counted along a table of axes."""
    offset = Variable(0)
    rest = Variable(position)
    axis = Variable(axes)
    for _ in as_long_as(lambda: rest.value >= axis.value[AXIS_LENGTH]):
        offset.value += (rest.value % axis.value[AXIS_LENGTH]) * axis.value[AXIS_STRIDE]
        rest.value //= axis.value[AXIS_LENGTH]
        axis.value += AXIS_WORDS
    return offset.value + rest.value * axis.value[AXIS_STRIDE]


class EvenRows(NamedTuple):
    """Rows of contiguous elements, whose starts lie `pitch` bytes apart."""

    first: Pointer
    pitch: int

    @staticmethod
    def packed(first: Pointer, n: int) -> EvenRows:
        """Rows of `n` with nothing between them."""
        return EvenRows(first, n * first.kind.itemsize)

    def row(self, number: int) -> Pointer:
        return skip_bytes(self.first, number * self.pitch)

    def from_row(self, number: int) -> EvenRows:
        return EvenRows(self.row(number), self.pitch)


class Operand(NamedTuple):
    data: Pointer
    #: The address of `move_window`; 0 if all elements are contiguous, when the table is unused.
    mover: int
    #: The elements in each run that a kernel can use where it lies. 0 if they must be converted.
    run: int
    axes: Int64s

    @traced
    def is_direct(self, count: int) -> bool:
        """Whether each window of `count` elements, from a multiple of that, needs no buffer."""
        holds_whole_windows = (self.run != 0) & (self.run % count == 0)
        return (self.mover == 0) | holds_whole_windows

    @traced
    def is_constant(self, count: int) -> bool:
        """Whether each window of `count` elements, from a multiple of that, repeats one element."""

        def repeats() -> bool:
            return (self.axes[AXIS_STRIDE] == 0) & (self.axes[AXIS_LENGTH] % count == 0)

        return branch(self.mover == 0, lambda: False, repeats)

    def rows_from(self, row: int, n: int) -> tuple[EvenRows, int]:
        """(where its rows of `n` lie from this one on, how many lie so). It must be direct for `n`."""

        def strided() -> tuple[EvenRows, int]:
            fastest, second = self.axes, self.axes + AXIS_WORDS
            # Rows either step along the second axis, or follow each other along the fastest.
            fills_fastest = (fastest[AXIS_LENGTH] == n) & (second[AXIS_LENGTH] != ENDLESS)
            rows = branch(fills_fastest, lambda: second[AXIS_LENGTH], lambda: fastest[AXIS_LENGTH] // n)
            pitch = choose(fills_fastest, second[AXIS_STRIDE], n * fastest[AXIS_STRIDE])
            slower = choose(fills_fastest, second + AXIS_WORDS, second)
            offset = (row % rows) * pitch + offset_of(slower, row // rows)
            return EvenRows(skip_bytes(self.data, offset), pitch), rows - row % rows

        return branch(self.mover == 0, lambda: (EvenRows.packed(self.data + row * n, n), ENDLESS), strided)


class Window(NamedTuple):
    """Make one with `window`. Ask for more elements than `buffer` holds only if they are direct."""

    array: Operand
    buffer: Pointer

    def _move(self, start: int, count: int, action: int) -> Pointer:
        def moved() -> Pointer:
            address = call_kernel(self.array.mover, start, start + count, (self.array, self.buffer, action))
            return pointer_like(self.array.data, address)

        return branch(self.array.mover == 0, lambda: self.array.data + start, moved)

    def element(self, position: int) -> Pointer:
        """Where one element lies. If it must be converted, as a result's never is, that is a buffer apart."""
        array = self.array

        def strided() -> Pointer:
            return branch(
                array.run != 0,
                lambda: skip_bytes(array.data, offset_of(array.axes, position)),
                lambda: window(array, on_stack(array.data.kind, 1)).read(position, 1),
            )

        return branch(array.mover == 0, lambda: array.data + position, strided)

    @traced
    def read(self, start: int, count: int) -> Pointer:
        """The elements from position `start`, valid until the next read."""
        return self._move(start, count, READ)

    @traced
    def place(self, start: int, count: int) -> Pointer:
        """Where to put all of these elements, before `write`."""
        return self._move(start, count, PLACE)

    @traced
    def write(self, start: int, count: int) -> None:
        self._move(start, count, WRITE)


@traced
def window(array: Operand, buffer: Pointer) -> Window:
    """`buffer` is on the stack, and has the kernel's view of `array.data`."""
    as_int64(buffer)[HELD_COUNT] = 0
    return Window(array, buffer)
