"""Numbering the segments that have edges from 0, so that tables need no room for the empty ones."""

from __future__ import annotations

from ..._compiler.control import Variable, as_long_as, branch, each, lesser
from ..._compiler.functions import inline, traced
from ..._runtime.calls import Call
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Slot
from ..._simd.pointer import as_bytes, prefetch
from ..index_select.picks import bit_length
from ..index_select.scalars import scrambled
from ..index_select.selection import ROWS_AHEAD
from .edges import EdgeEnds

#: The most that renumbering takes for each edge: its new number, and four buckets.
RENUMBERING_BYTES = 40
_VACANT = -1


@kernel
@traced
def renumber(
    start: int, stop: int, numbers: Other, segments: Other, edges: int, first_edges: Int64s, bits: int
) -> int:
    """Number segments as they first come, and return how many there are. It is one task.

    `first_edges` is a hash table of 2^bits buckets, more than there are edges, for each segment's first edge.
    """
    buckets = 1 << bits
    count = Variable(0)

    def bucket_of(segment: int) -> int:
        bucket = Variable(scrambled(segment, bits))

        def holds_another() -> int:
            edge = first_edges[bucket.value]
            return branch(edge == _VACANT, lambda: False, lambda: segments[edge] != segment, None)

        for _ in as_long_as(holds_another):
            bucket.value = (bucket.value + 1) & (buckets - 1)
        return bucket.value

    def number_edge(edge: int) -> None:
        bucket = bucket_of(segments[edge])

        def as_new() -> None:
            first_edges[bucket] = edge
            numbers[edge] = count.value
            count.value += 1

        def as_before() -> None:
            numbers[edge] = numbers[first_edges[bucket]]

        branch(first_edges[bucket] == _VACANT, as_new, as_before, None)

    for bucket in each(0, buckets):
        first_edges[bucket] = _VACANT
    for edge in each(0, edges):
        prefetch(first_edges + scrambled(segments[lesser(edge + ROWS_AHEAD, edges - 1)], bits))
        number_edge(edge)
    return count.value


@inline
def renumbered(call: Call, slot: Slot, ends: EdgeEnds) -> EdgeEnds:
    """For at least one edge. Sorted segments stay sorted."""
    bits = bit_length(2 * ends.edges - 1)
    numbers = as_bytes(call.take(ends.edges))
    first_edges = call.take(1 << bits)
    count = renumber(
        call,
        slot,
        1,
        64 * ends.edges,
        numbers=numbers,
        segments=ends.flat,
        edges=ends.edges,
        first_edges=first_edges,
        bits=bits,
    )
    return ends.with_rows(numbers, count)
