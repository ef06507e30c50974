"""How a kernel finds the picks of its destinations: by filtering all of them, or in a sorted order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._compiler.control import Variable, as_long_as, branch, choose, each, greater, lesser
from ..._compiler.functions import inline, traced
from ..._runtime.calls import Call
from ..._runtime.faults import TOO_LARGE, require
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Bytes, Int64s, Other, Slot
from ..._simd.lanes import Lanes, append_positions
from ..._simd.loops import each_register, widths_for
from ..._simd.memory import load
from ..._simd.pointer import WORDS, Pointer, address_of, on_stack, prefetch, stack_buffer_64, words_at
from ..._simd.vector import select, to_64_bits
from .selection import ROWS_AHEAD, Selection, wrapped

_BATCH_BITS = 10
#: The picks that are filtered at a time.
BATCH_PICKS = 1 << _BATCH_BITS
_DIGIT_BITS = 11
_DIGITS = 1 << _DIGIT_BITS


class Picks(NamedTuple):
    """Checked indices, whose destinations are from `low` to `high`."""

    flat: Bytes
    low: int
    high: int
    #: Whether they are offsets in bytes, between which nothing is cleared.
    are_offsets: bool


class FilteredBatch(NamedTuple):
    """The picks of a batch that passed, each as one integer: its destination, then its place in the batch.

    Up to `ROWS_AHEAD` entries beyond `size` repeat the last.
    """

    chosen: Pointer
    size: int
    first: int

    def at(self, k: int) -> tuple[int, int]:
        """(destination, pick)"""
        return self.chosen[k] >> _BATCH_BITS, self.first + (self.chosen[k] & (BATCH_PICKS - 1))


def each_filtered_batch(
    index: Pointer,
    n: int,
    picks: tuple[int, int],
    destinations: tuple[int, int],
    on_reading: Callable[[int], None] = lambda pick: None,
) -> Iterator[FilteredBatch]:
    """Of a range of `picks`, those that go to a range of `destinations`. `on_reading` may prefetch."""
    first_pick, last_pick = picks
    low, high = destinations
    chosen = on_stack(WORDS, BATCH_PICKS + ROWS_AHEAD)
    width = widths_for(8).narrow
    for first in each(first_pick, last_pick, BATCH_PICKS):
        batch = index + first
        size = lesser(last_pick - first, BATCH_PICKS)
        count = Variable(0)
        whole = (Lanes.at(start, width) for start in each(0, size & -width, width))
        for steps in whole, each_register(size, width, size & -width):
            for lanes in steps:
                prefetch(batch + (lanes.start + BATCH_PICKS))
                on_reading(first + lanes.start)
                target = to_64_bits(load(batch, lanes))
                target = select(target < 0, target + n, target)
                passes = (target >= low) & (target < high)
                if lanes.is_full is not True:
                    passes &= lanes.numbers() < size - lanes.start
                count.value = append_positions(chosen, count.value, lanes, passes, target << _BATCH_BITS)
        last = chosen[greater(count.value - 1, 0)]
        for spare in range(ROWS_AHEAD):
            chosen[count.value + spare] = last
        yield FilteredBatch(chosen, count.value, first)


class PickOrder(NamedTuple):
    """Picks by destination, and those of one destination as they came.

    A key is a number above the pick's `bits`. For a variant that is not counted, that is the destination.
    For one that is, it is the pick's source, and `ends` has the place past each destination's last key. Then
    null `keys` mean that the picks are in order, and null `ends` that each is its own destination.
    """

    keys: Int64s
    bits: int
    ends: Int64s

    def at(self, k: int) -> tuple[int, int]:
        """(the number, the pick)"""
        return self.keys[k] >> self.bits, self.keys[k] & ((1 << self.bits) - 1)

    def end_of(self, destination: int) -> int:
        has_one_each = address_of(self.ends) == 0
        return branch(has_one_each, lambda: destination + 1, lambda: self.ends[destination], None)

    @traced
    def start_of(self, destination: int) -> int:
        return branch(destination == 0, lambda: 0, lambda: self.end_of(destination - 1), None)


def first_at_least(keys: Pointer, count: int, key: int) -> int:
    low, high = Variable(0), Variable(count)
    for _ in as_long_as(lambda: low.value < high.value):
        middle = (low.value + high.value) // 2
        low.value, high.value = choose(keys[middle] < key, (middle + 1, high.value), (low.value, middle))
    return low.value


@inline
def bit_length(value: int) -> int:
    bits = 0
    while value >> bits > 0:
        bits += 1
    return bits


@inline
def _sort_by_digit(
    goal: Int64s, source: Int64s, picks: int, least_key: int, shift: int, digits: int, starts: Int64s
) -> None:
    for digit in range(digits):
        starts[digit] = 0
    for pick in range(picks):
        starts[((source[pick] - least_key) >> shift) & (_DIGITS - 1)] += 1
    total = 0
    for digit in range(digits):
        count = starts[digit]
        starts[digit] = total
        total += count
    for pick in range(picks):
        place = starts + (((source[pick] - least_key) >> shift) & (_DIGITS - 1))
        goal[place[0]] = source[pick]
        place[0] += 1


@kernel
def sort_picks(
    start: int,
    stop: int,
    keys: Int64s,
    spare: Int64s,
    index: Other,
    picks: int,
    n: int,
    low: int,
    high: int,
    bits: int,
) -> None:
    """Keys `(destination << bits) | pick` in ascending order, for destinations from `low` to `high`.

    It is a radix sort, which keeps the picks of a destination in order. There is one task.
    """
    starts = stack_buffer_64(keys, _DIGITS)
    spread = high - 1 - low
    passes = (bit_length(spread) + _DIGIT_BITS - 1) // _DIGIT_BITS
    source, goal = (spare, keys) if passes % 2 else (keys, spare)
    for pick in range(picks):
        source[pick] = (wrapped(index[pick], n) << bits) | pick
    for sorted_bits in range(0, passes * _DIGIT_BITS, _DIGIT_BITS):
        digits = min((spread >> sorted_bits) + 1, _DIGITS)
        _sort_by_digit(goal, source, picks, low << bits, bits + sorted_bits, digits, starts)
        source, goal = goal, source


@inline
def require_room_in_keys(picks: Picks, count: int) -> None:
    """A destination must fit above a pick's number, whether they are sorted or filtered."""
    bits = max(bit_length(count), _BATCH_BITS)
    require(max(-picks.low, picks.high) >> (62 - bits) == 0, TOO_LARGE)


@inline
def sorted_by_keys(call: Call, sorter: Slot, picks: Picks, selection: Selection) -> PickOrder:
    """An order that is not counted, so its memory follows the picks."""
    count = selection.picks
    bits = bit_length(count)
    keys = call.take(2 * count)
    sort_picks(
        call,
        sorter,
        1,
        64 * count,
        keys=keys,
        spare=keys + count,
        index=picks.flat,
        picks=count,
        n=selection.n,
        low=picks.low,
        high=picks.high,
        bits=bits,
    )
    no_ends = words_at(0)
    return PickOrder(keys, bits, no_ends)
