"""Putting edges in order by counting, which takes a word for each destination."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.control import Variable, branch, each, greater, lesser, when
from ..._compiler.functions import inline, traced
from ..._runtime.calls import Call
from ..._runtime.faults import TOO_LARGE, require
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Slot, Specialised
from ..._simd.pointer import prefetch, words_at
from ..index_select.picks import PickOrder, bit_length, first_at_least
from ..index_select.selection import ROWS_AHEAD, wrapped
from .edges import EdgeEnds

#: The phases of `sort_edges`.
_TALLY, _ADD_UP, _WRITE_KEYS = range(3)


class EdgeSorters(NamedTuple):
    find_runs: Slot
    sort: Slot


@kernel
@traced
def find_runs(start: int, stop: int, ends: Int64s, rows: Other, edges: int) -> None:
    """The `ends` of a `PickOrder`, for sorted rows. A task is a destination."""
    first = first_at_least(rows, edges, start)
    for destination in each(start, stop):
        ends[destination] = 0
    for edge in each(first, first_at_least(rows, edges, stop)):
        ends[rows[edge]] = edge + 1
    end = Variable(first)
    for destination in each(start, stop):
        ends[destination] = end.value = greater(end.value, ends[destination])


class CountingSort(NamedTuple):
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
    sorting: CountingSort,
    rows: Other,
    n: int,
    sources: Other,
    source_n: int,
    phase: int,
    gathers: Specialised,
) -> None:
    """It keeps a destination's edges in order. A task is a share of the edges; adding up is one task."""
    keys, bits, places, shares, edges = sorting

    def edges_of(share: int) -> tuple[int, int]:
        return share * edges // shares, (share + 1) * edges // shares

    def place_of(share: int, edge: int) -> Int64s:
        return places + share * n + wrapped(rows[edge], n)

    def tally(share: int) -> None:
        for at in each(share * n, (share + 1) * n):
            places[at] = 0
        for edge in each(*edges_of(share)):
            place_of(share, edge)[0] += 1

    def add_up() -> None:
        total = Variable(0)
        for destination in each(0, n):
            for at in each(destination, shares * n, n):
                count = places[at]
                places[at] = total.value
                total.value += count

    def write_key(share: int, edge: int) -> None:
        prefetch(place_of(share, lesser(edge + 3 * ROWS_AHEAD, edges - 1)))
        prefetch(keys + place_of(share, lesser(edge + ROWS_AHEAD, edges - 1))[0])
        next_place = place_of(share, edge)
        source = branch(gathers, lambda: wrapped(sources[edge], source_n), lambda: 0)
        place = next_place[0]
        keys[place] = (source << bits) | edge
        next_place[0] = place + 1

    for share in each(start, stop):
        with when(phase == _TALLY):
            tally(share)
        with when(phase == _ADD_UP):
            add_up()
        with when(phase == _WRITE_KEYS):
            for edge in each(*edges_of(share)):
                write_key(share, edge)


@inline
def _as_they_lie(call: Call, finder: Slot, goals: EdgeEnds) -> PickOrder:
    null = words_at(0)
    if goals.is_identity() and goals.edges:
        return PickOrder(null, 0, null)
    ends = call.take(goals.n)
    find_runs(
        call, finder, goals.n, 16 * (goals.edges + goals.n), ends=ends, rows=goals.flat, edges=goals.edges
    )
    return PickOrder(null, 0, ends)


@inline
def counted_order(call: Call, sorters: EdgeSorters, goals: EdgeEnds, sources: EdgeEnds) -> PickOrder:
    """The edges by their `goals`, of which there is at least one."""
    if goals.is_sorted:
        return _as_they_lie(call, sorters.find_runs, goals)
    edges = goals.edges
    n = goals.n
    bits = bit_length(edges)
    require(sources.n >> (63 - bits) == 0 or sources.is_identity(), TOO_LARGE)
    # Each share has a count for every destination.
    shares = min(call.threads(32 * edges), call.settings().cores, edges // (2 * n) + 1)
    sorting = CountingSort(call.take(edges), bits, call.take(shares * n), shares, edges)
    for phase in range(_TALLY, _WRITE_KEYS + 1):
        sort_edges(
            call,
            sorters.sort,
            1 if phase == _ADD_UP else shares,
            32 * edges,
            sorting=sorting,
            rows=goals.flat,
            n=n,
            sources=sources.flat,
            source_n=sources.n,
            phase=phase,
            gathers=0,  # the specialisation has its own value
        )
    return PickOrder(sorting.keys, bits, sorting.places + (shares - 1) * n)
