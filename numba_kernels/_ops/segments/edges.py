"""Proving the edges' ends in range, noticing when they are sorted, and sampling them."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from ..._compiler.control import Variable, each, greater, lesser, when
from ..._compiler.functions import inline, traced
from ..._core.planning.operand import Mover, contiguous
from ..._runtime.calls import Call
from ..._runtime.faults import COUNT, INDEX, SEGMENT, SEGMENTS_SHAPE, require
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Axes, Bytes, Int64s, Other, Slot, Strided
from ..._simd.lanes import Lanes
from ..._simd.loops import widths_for
from ..._simd.memory import load
from ..._simd.pointer import address_of, as_bytes, itemsize, words_at
from ..._simd.vector import across_lanes, count_lanes, lane_max, maximum, minimum
from ..index_select.picks import Picks
from ..index_select.scalars import scrambled, widened

#: One integer or None, which both hosts pass as they do `axis`.
OptionalCount: TypeAlias = Axes

_STRATUM_BITS = 5
#: The edges that one sample stands for.
STRATUM = 1 << _STRATUM_BITS
# The values in one task of `count_descents`.
_SURVEYED = 1 << 15
# One more than a segment must fit in 64 bits.
_MOST_SEGMENTS = (1 << 63) - 1


class EdgeEnds(NamedTuple):
    """One end of each edge, proved to be a row of `n`."""

    flat: Bytes
    edges: int
    n: int
    is_sorted: bool
    #: How many edges have a later row than the next edge has.
    descents: int
    #: Null, or the end of one edge in each whole `STRATUM`, as it was given.
    samples: Int64s

    @traced
    def with_rows(self, flat: Bytes, n: int) -> EdgeEnds:
        return self._replace(flat=flat, n=n)

    @traced
    def is_identity(self) -> bool:
        """Whether edge e has row e. Then `flat` is null."""
        return address_of(self.flat) == 0

    @traced
    def as_picks(self) -> Picks:
        return Picks(self.flat, low=0, high=self.n, are_offsets=False)


@inline
def is_given(count: OptionalCount) -> bool:
    return count.length >= 0


@kernel
@traced
def count_descents(start: int, stop: int, values: Other, size: int, extremes: Int64s, samples: Int64s) -> int:
    """How many values exceed the next. A task puts the least and the greatest of its share in `extremes`.

    It also takes any `samples`, while its share is in cache. Their places are scrambled, so that no period in
    the values can avoid them.
    """
    width = widths_for(itemsize(values)).narrow
    descents = Variable(0)
    for task in each(start, stop):
        first = task * _SURVEYED
        last = lesser(first + _SURVEYED, size - 1)
        whole = last - (last - first) % width
        low, high = Variable(widened(values[last])), Variable(widened(values[last]))
        for begin, end, step in (first, whole, width), (whole, last, 1):
            with when(begin < end):
                least, most = (Variable(load(values, Lanes.at(begin, step))) for _ in range(2))
                for at in each(begin, end, step):
                    current = load(values, Lanes.at(at, step))
                    least.value = minimum(least.value, current)
                    most.value = maximum(most.value, current)
                    descents.value += count_lanes(current > load(values, Lanes.at(at + 1, step)))
                low.value = lesser(low.value, widened(across_lanes(least.value, minimum)))
                high.value = greater(high.value, widened(lane_max(most.value)))
        extremes[2 * task], extremes[2 * task + 1] = low.value, high.value
        with when(address_of(samples) != 0):
            for stratum in each(first // STRATUM, lesser(first + _SURVEYED, size) // STRATUM):
                samples[stratum] = values[stratum * STRATUM + scrambled(stratum, _STRATUM_BITS)]
    return descents.value


@inline
def _survey(
    call: Call, array: Strided, mover: Mover, surveyor: Slot, is_sampled: bool
) -> tuple[EdgeEnds, int, int]:
    """(unchecked ends of no rows, the least value or 0, the greatest or -1)"""
    flat = contiguous(call, array, mover)
    size = array.shape[0]
    tasks = (size + _SURVEYED - 1) // _SURVEYED
    extremes = call.take(2 * tasks)
    samples = call.take(size // STRATUM) if is_sampled else words_at(0)
    descents = count_descents(
        call, surveyor, tasks, 8 * size, values=flat, size=size, extremes=extremes, samples=samples
    )
    low, high = 0, -1
    for task in range(tasks):
        low = min(low, extremes[2 * task])
        high = max(high, extremes[2 * task + 1])
    is_sorted = descents == 0 and low == 0
    return EdgeEnds(flat, size, 0, is_sorted, descents, samples), low, high


@inline
def checked_segments(
    call: Call,
    segments: Strided,
    edges: int,
    count: OptionalCount,
    mover: Mover,
    surveyor: Slot,
    is_sampled: bool,
) -> EdgeEnds:
    """Its `n` is one more than the largest."""
    require(segments.ndim == 1 and segments.shape[0] == edges, SEGMENTS_SHAPE)
    require(not is_given(count) or count.values[0] >= 0, COUNT)
    ends, low, high = _survey(call, segments, mover, surveyor, is_sampled)
    require(low == 0 and high < (count.values[0] if is_given(count) else _MOST_SEGMENTS), SEGMENT)
    return ends.with_rows(ends.flat, high + 1)


@inline
def checked_index(
    call: Call, index: Strided, n: int, mover: Mover, surveyor: Slot, is_sampled: bool
) -> EdgeEnds:
    """`index` may be None."""
    if not index.exists():
        null = words_at(0)
        return EdgeEnds(as_bytes(null), n, n, True, 0, null)
    require(index.ndim == 1, SEGMENTS_SHAPE)
    ends, low, high = _survey(call, index, mover, surveyor, is_sampled)
    require(-n <= low and high < n, INDEX)
    return ends.with_rows(ends.flat, n)
