"""Cutting a scatter into tasks by destination."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..._compiler.control import each, lesser
from ..._compiler.functions import inline
from ..._runtime.calls import Call
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Slot
from ..._simd.lanes import vectors
from ..._simd.memory import load
from ..._simd.pointer import stack_buffer_64
from ..._simd.vector import count_lanes
from .picks import Picks
from .selection import Selection, wrapped

#: What a pick costs, where clearing a destination costs 1.
PICK_COST = 2
_BALANCE_SAMPLES = 512


class ScatterCuts(NamedTuple):
    """A task is one of some stretches of the groups, and one of some ranges of the destinations."""

    stretches: int
    ranges: int
    #: The ranges' bounds.
    bounds: Int64s

    def stretch(self, task: int) -> int:
        return task // self.ranges

    def groups(self, task: int, selection: Selection) -> Iterator[int]:
        size = selection.groups // self.stretches
        larger_stretches = selection.groups % self.stretches

        def first_of(stretch: int) -> int:
            return stretch * size + lesser(stretch, larger_stretches)

        return each(first_of(self.stretch(task)), first_of(self.stretch(task) + 1))

    def destinations(self, task: int) -> tuple[int, int]:
        return self.bounds[task % self.ranges], self.bounds[task % self.ranges + 1]


@kernel
def balance(
    start: int, stop: int, bounds: Int64s, index: Other, ranges: int, clear: bool, selection: Selection
) -> None:
    """Cut [0, n) into ranges of about equal cost, judged from a sample of the picks. It is one task."""
    n = selection.n
    sample = stack_buffer_64(index, _BALANCE_SAMPLES)
    step = (selection.picks // _BALANCE_SAMPLES + 1) | 1  # odd, so that indices which alternate are all seen
    count = (selection.picks + step - 1) // step
    for k in range(count):
        sample[k] = wrapped(index[k * step], n)
    range_cost = (PICK_COST * count * step + clear * n) // ranges
    bounds[0], bounds[ranges] = 0, n
    for cut in range(1, ranges):
        low, high = bounds[cut - 1], n
        while low < high:
            middle = (low + high) >> 1
            cost_beyond = clear * (n - middle)
            for lanes in vectors(sample, count):
                cost_beyond += PICK_COST * step * count_lanes(load(sample, lanes) > middle)
            if cost_beyond > range_cost * (ranges - cut):
                low = middle + 1
            else:
                high = middle
        bounds[cut] = low


@inline
def balanced_bounds(
    call: Call, balancer: Slot, picks: Picks, ranges: int, clear: bool, selection: Selection
) -> Int64s:
    bounds = call.take(ranges + 1)
    bounds[0], bounds[1] = picks.low, picks.high
    if ranges > 1:
        balance(
            call,
            balancer,
            1,
            0,
            bounds=bounds,
            index=picks.flat,
            ranges=ranges,
            clear=clear,
            selection=selection,
        )
    return bounds
