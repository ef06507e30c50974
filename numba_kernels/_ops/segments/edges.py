"""Proving the edges' ends in range, noticing when they are sorted, and sorting them by counting."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.control import Variable, choose, each, greater, lesser, when
from ..._compiler.functions import inline, traced
from ..._core.planning.operand import Mover, contiguous
from ..._runtime.calls import Call
from ..._runtime.faults import COUNT, INDEX, SEGMENT, SEGMENTS_SHAPE, TOO_LARGE, require
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Bytes, Constant, Int64s, Integers, Other, Slot, Strided
from ..._simd.lanes import Lanes
from ..._simd.loops import widths_for
from ..._simd.memory import load
from ..._simd.pointer import address_of, itemsize, prefetch, words_at
from ..._simd.vector import across_lanes, count_lanes, lane_max, maximum, minimum
from ..index_select.picks import Order, first_at_least, shifted_up
from ..index_select.selection import ROWS_AHEAD, wrapped

_SURVEYED = 1 << 15
# No memory holds a word for each, and sizes made of it stay within 64 bits.
_MOST_SEGMENTS = 1 << 48
#: The phases of `sort_edges`.
_TALLY, _ADD_UP, _PLACE = range(3)


class Ends(NamedTuple):
    """One end of each edge, proved to be a row of `n`. Null, and sorted, if edge e has row e."""

    flat: Bytes
    edges: int
    n: int
    is_sorted: bool


class Sorters(NamedTuple):
    find_runs: Slot
    sort: Slot


@kernel
@traced
def count_descents(start: int, stop: int, values: Other, size: int, extremes: Int64s) -> int:
    """How many values exceed the next. A task puts the least and the greatest of its share in `extremes`."""
    width, descents = widths_for(itemsize(values)).narrow, Variable(0)
    for task in each(start, stop):
        first, last = task * _SURVEYED, lesser((task + 1) * _SURVEYED, size - 1)
        whole, seed = last - (last - first) % width, load(values, Lanes.at(last, 1)).first()
        low, high = Variable(seed + 0), Variable(seed + 0)
        for begin, end, step in (first, whole, width), (whole, last, 1):
            with when(begin < end):
                least, most = (Variable(load(values, Lanes.at(begin, step))) for _ in range(2))
                for at in each(begin, end, step):
                    own = load(values, Lanes.at(at, step))
                    least.value, most.value = minimum(least.value, own), maximum(most.value, own)
                    descents.value += count_lanes(own > load(values, Lanes.at(at + 1, step)))
                low.value = lesser(low.value, across_lanes(least.value, minimum) + 0)
                high.value = greater(high.value, lane_max(most.value) + 0)
        extremes[2 * task], extremes[2 * task + 1] = low.value, high.value
    return descents.value


@inline
def _survey(call: Call, flat: Bytes, size: int, surveyor: Slot) -> tuple[int, int, bool]:
    """(the least value or 0, the greatest or -1, whether they are sorted and none is negative)"""
    tasks = (size + _SURVEYED - 1) // _SURVEYED
    extremes, low, high = call.take(2 * tasks), 0, -1
    descents = count_descents(call, surveyor, tasks, 8 * size, values=flat, size=size, extremes=extremes)
    for task in range(tasks):
        low, high = min(low, extremes[2 * task]), max(high, extremes[2 * task + 1])
    return low, high, descents == 0 and low == 0


@inline
def checked_segments(
    call: Call, segments: Strided, edges: int, count: Integers, mover: Mover, surveyor: Slot
) -> Ends:
    """Its `n` is one more than the largest."""
    require(segments.ndim == 1 and segments.shape[0] == edges, SEGMENTS_SHAPE)
    require(count.length < 0 or count.values[0] >= 0, COUNT)
    flat = contiguous(call, segments, mover)
    low, high, is_sorted = _survey(call, flat, edges, surveyor)
    require(low == 0 and (count.length < 0 or high < count.values[0]), SEGMENT)
    require(high < _MOST_SEGMENTS, TOO_LARGE)
    return Ends(flat, edges, high + 1, is_sorted)


@inline
def checked_index(call: Call, index: Strided, n: int, mover: Mover, surveyor: Slot) -> Ends:
    """`index` may be None."""
    if not index.exists():
        return Ends(index.data, n, n, True)
    require(index.ndim == 1, SEGMENTS_SHAPE)
    flat = contiguous(call, index, mover)
    low, high, is_sorted = _survey(call, flat, index.shape[0], surveyor)
    require(-n <= low and high < n, INDEX)
    return Ends(flat, index.shape[0], n, is_sorted)


@kernel
@traced
def find_runs(start: int, stop: int, ends: Int64s, rows: Other, edges: int) -> None:
    """The `ends` of an `Order`, for sorted rows. A task is a destination."""
    first = first_at_least(rows, edges, start)
    for destination in each(start, stop):
        ends[destination] = 0
    for edge in each(first, first_at_least(rows, edges, stop)):
        ends[rows[edge]] = edge + 1
    end = Variable(first)
    for destination in each(start, stop):
        ends[destination] = end.value = greater(end.value, ends[destination])


class Sorting(NamedTuple):
    keys: Int64s
    bits: int
    #: (shares, n): for each share of the edges and each destination, a count, and then the next place.
    places: Int64s
    shares: int
    edges: int


@kernel
@traced
def sort_edges(
    start: int,
    stop: int,
    sorting: Sorting,
    rows: Other,
    n: int,
    sources: Other,
    source_n: int,
    phase: int,
    gathers: Constant,
) -> None:
    """A counting sort, which keeps a destination's edges in order. A task is a share of the edges."""
    keys, bits, places, shares, edges = sorting
    with when(phase == _ADD_UP):
        total = Variable(0)
        for destination in each(0, n):
            for at in each(destination, shares * n, n):
                places[at], total.value = total.value, total.value + places[at]
    for share in each(start, choose(phase == _ADD_UP, start, stop)):
        own, first, last = places + share * n, share * edges // shares, (share + 1) * edges // shares

        def place_of(edge: int) -> Int64s:
            return own + wrapped(rows[lesser(edge, edges - 1)], n)  # noqa: B023

        with when(phase == _TALLY):
            for destination in each(0, n):
                own[destination] = 0
            for edge in each(first, last):
                (own + wrapped(rows[edge], n))[0] += 1
        for edge in each(first, choose(phase == _PLACE, last, first)):
            prefetch(place_of(edge + 3 * ROWS_AHEAD))
            prefetch(keys + place_of(edge + ROWS_AHEAD)[0])
            place, source = own + wrapped(rows[edge], n), Variable(0)
            with when(gathers):
                source.value = wrapped(sources[edge], source_n)
            keys[at := place[0]] = shifted_up(source.value, bits) | edge
            place[0] = at + 1


@inline
def in_order(call: Call, own: Sorters, goals: Ends, sources: Ends) -> Order:
    """The edges by their `goals`, of which there is at least one."""
    edges, n, nothing = goals.edges, goals.n, words_at(0)
    if goals.is_sorted:
        ends = call.take(n) if address_of(goals.flat) or not edges else nothing
        find_runs(
            call, own.find_runs, n if ends else 0, 16 * (edges + n), ends=ends, rows=goals.flat, edges=edges
        )
        return Order(nothing, 0, ends)
    bits = 1
    while edges >> bits:
        bits += 1
    require(sources.n >> 63 - bits == 0 or address_of(sources.flat) == 0, TOO_LARGE)
    # Each share has a count for every destination.
    shares = min(call.threads(32 * edges), call.settings().cores, edges // (2 * n) + 1)
    sorting = Sorting(call.take(edges), bits, call.take(shares * n), shares, edges)
    for phase in range(3):
        sort_edges(
            call,
            own.sort,
            1 if phase == _ADD_UP else shares,
            32 * edges,
            sorting=sorting,
            rows=goals.flat,
            n=n,
            sources=sources.flat,
            source_n=sources.n,
            phase=phase,
            gathers=0,
        )
    return Order(sorting.keys, bits, sorting.places + (shares - 1) * n)
