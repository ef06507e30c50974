"""How a kernel finds the picks of its own destinations: by filtering all of them, or in a sorted order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._compiler.control import Variable, as_long_as, branch, choose, each, greater, lesser
from ..._compiler.functions import traced
from ..._compiler.values import as_scalar, current_builder, scalar
from ..._runtime.signatures import Int64s
from ..._simd.lanes import Lanes, append_positions
from ..._simd.loops import each_register, widths_for
from ..._simd.memory import load
from ..._simd.pointer import WORDS, Pointer, address_of, on_stack, prefetch
from ..._simd.vector import select, to_64_bits
from .selection import ROWS_AHEAD

# Indices are filtered in batches. A pick that passes is one integer: its destination, then its place.
_BATCH_BITS = 10
BATCH = 1 << _BATCH_BITS


def _shift(instruction: str) -> Callable[[int, int], int]:
    def apply(value: int, bits: int) -> int:
        builder = current_builder()
        operands = as_scalar(builder, value), as_scalar(builder, bits)
        return scalar(builder, getattr(builder, instruction)(*operands))

    return apply


shifted_up, _shifted_down = _shift("shl"), _shift("ashr")


class Owned(NamedTuple):
    """Those of a batch that passed. Up to `ROWS_AHEAD` places beyond `size` repeat the last."""

    chosen: Pointer
    size: int
    first: int

    def at(self, k: int) -> tuple[int, int]:
        """(destination, pick)"""
        return _shifted_down(self.chosen[k], _BATCH_BITS), self.first + (self.chosen[k] & BATCH - 1)


def each_owned(
    index: Pointer, n: int, picks: tuple[int, int], owned: tuple[int, int], passing: Callable[[int], None]
) -> Iterator[Owned]:
    """Of a range of `picks`, those whose destinations are in the range `owned`. `passing` may prefetch."""
    chosen, width = on_stack(WORDS, BATCH + ROWS_AHEAD), widths_for(8).narrow
    for first in each(*picks, BATCH):
        batch, size, count = index + first, lesser(picks[1] - first, BATCH), Variable(0)
        whole = (Lanes.at(start, width) for start in each(0, size & -width, width))
        for steps in whole, each_register(size, width, size & -width):
            for lanes in steps:
                prefetch(batch + (lanes.start + BATCH))
                passing(first + lanes.start)
                target = to_64_bits(load(batch, lanes))
                target = select(target < 0, target + n, target)
                passes = (target >= owned[0]) & (target < owned[1])
                if lanes.is_full is not True:
                    passes &= lanes.numbers() < size - lanes.start
                count.value = append_positions(chosen, count.value, lanes, passes, target << _BATCH_BITS)
        last = chosen[greater(count.value - 1, 0)]
        for spare in range(ROWS_AHEAD):
            chosen[count.value + spare] = last
        yield Owned(chosen, count.value, first)


class Order(NamedTuple):
    """Picks by destination, and those of one destination as they came.

    A key is a number above the pick's `bits`. For a recipe that is not counted, that is the destination.
    For one that is, it is the pick's source, and `ends` has the place past each destination's last key. Then
    null `keys` mean that the picks are in order, and null `ends` that each is its own destination.
    """

    keys: Int64s
    bits: int
    ends: Int64s

    def at(self, k: int) -> tuple[int, int]:
        """(the number, the pick)"""
        return _shifted_down(self.keys[k], self.bits), self.keys[k] & shifted_up(1, self.bits) - 1

    def end_of(self, destination: int) -> int:
        return branch(
            address_of(self.ends) == 0, lambda: destination + 1, lambda: self.ends[destination], None
        )

    @traced
    def start_of(self, destination: int) -> int:
        return branch(destination == 0, lambda: 0, lambda: self.end_of(destination - 1), None)


def first_at_least(keys: Pointer, count: int, key: int) -> int:
    low, high = Variable(0), Variable(count)
    for _ in as_long_as(lambda: low.value < high.value):
        middle = (low.value + high.value) // 2
        low.value, high.value = choose(keys[middle] < key, (middle + 1, high.value), (low.value, middle))
    return low.value
