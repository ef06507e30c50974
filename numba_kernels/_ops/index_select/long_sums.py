"""Sums whose error does not grow with their length.

A destination's first `PLAIN_ADDENDS` make one block, and then each `BLOCK_ADDENDS` do. A block is added up
plainly and in order, and then carried into the destination's total. What that addition rounds away starts the
next block, so it is not lost. A sum of one block is therefore a plain one, and since blocks are counted
within a destination, the bits depend neither on the kernel nor on the cuts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..._compiler.control import Variable, as_long_as, choose, each, lesser, when
from ..._simd.lanes import Lanes
from ..._simd.loops import carry
from ..._simd.memory import load, store
from ..._simd.pointer import Pointer, itemsize, skip_bytes
from ..._simd.vector import Vector, select
from .selection import Slab
from .set_rows import set_rows
from .variants import widths_of

PLAIN_ADDENDS = 1024
BLOCK_ADDENDS = 32


def carried(total: Vector, block: Vector) -> tuple[Vector, Vector]:
    """(the new total, the start of the next block). An infinite total leaves NaN, which is dropped."""
    total, remainder = carry(total, total.spread(0.0), block)
    return total, select(remainder == remainder, remainder, 0.0)


def carry_row(totals: Pointer, block: Pointer, step: int, width: int, is_first: int) -> None:
    """`totals` is contiguous, and holds nothing before the first block. `step` is that of `block`."""
    register = widths_of(totals).narrow
    whole = choose(step == itemsize(block), width & -register, 0)
    for first, last, count in (0, whole, register), (whole, width, 1):
        lanes = Lanes.at(0, count)
        for at in each(first, last, count):
            place = skip_bytes(block, at * step)
            before = load(totals + at, lanes)
            total, remainder = carried(choose(is_first, before.spread(0.0), before), load(place, lanes))
            store(totals + at, lanes, total)
            store(place, lanes, remainder)


def is_long(begin: int, end: int) -> int:
    return end - begin > PLAIN_ADDENDS


def each_in_blocks(begin: int, end: int, carry_block: Callable[[int], None]) -> Iterator[int]:
    """`each`, with `carry_block(whether it is the first)` after every block of a sum that `is_long`."""
    first = Variable(begin)
    last = Variable(lesser(begin + PLAIN_ADDENDS, end))
    for _ in as_long_as(lambda: first.value < end):
        yield from each(first.value, last.value)
        with when(is_long(begin, end)):
            carry_block(first.value == begin)
        first.value = last.value
        last.value = lesser(last.value + BLOCK_ADDENDS, end)


class BlockCounter:
    """The blocks of destinations `low` to `high`, whose addends come in any order and are summed in `sums`.

    A destination's count goes back to `PLAIN_ADDENDS` after each block, so 16 bits hold it.
    """

    def __init__(self, sums: Slab, totals: Slab, counts: Pointer, width: int, low: int, high: int) -> None:
        self.sums = sums
        self.totals = totals
        self.counts = counts
        self.width = width
        self.low, self.high = low, high
        for destination in each(low, high):
            counts[destination] = 0

    def count(self, destination: int) -> None:
        """After each addend."""
        self.counts[destination] = count = self.counts[destination] + 1
        with when(count % BLOCK_ADDENDS == 0, likely=False), when(count >= PLAIN_ADDENDS):
            self._carry(destination, count == PLAIN_ADDENDS)
            self.counts[destination] = PLAIN_ADDENDS

    def finish(self) -> None:
        """Leave the totals in `sums`."""
        for destination in each(self.low, self.high):
            with when(self.counts[destination] >= PLAIN_ADDENDS, likely=False):
                self._carry(destination, False)
                set_rows(self.sums, self.totals, destination, destination + 1, self.width)

    def _carry(self, destination: int, is_first: int) -> None:
        block = self.sums.row(destination)
        carry_row(self.totals.row(destination), block, self.sums.element_step, self.width, is_first)
