"""Noticing a segment of more than `PLAIN_ADDENDS` edges, whose sum needs a kernel that carries.

Such a kernel gives short segments the same bits as a plain one, so a false alarm costs only time.

Counting unsorted edges would take about as long as summing one column of them. So one edge in each 32 is
sampled, at a scrambled place, which no period in the edges can avoid. A segment of 1,025 edges then has too
few samples in under 1 case in 10^4, one of 2,048 in under 1 in 10^14, and so on exponentially.
"""

from __future__ import annotations

from ..._compiler.control import Variable, as_long_as, each, greater, lesser
from ..._compiler.functions import inline, traced
from ..._runtime.calls import Call
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Bytes, Other, Slot
from ..._simd.memory import clear_bytes
from ..._simd.pointer import WORDS, as_bytes, on_stack
from ..index_select.long_sums import PLAIN_ADDENDS
from ..index_select.picks import PickOrder, bit_length
from ..index_select.scalars import top_bits
from ..index_select.selection import wrapped
from .edges import EdgeEnds

_STRATUM_BITS = 5
_STRATUM = 1 << _STRATUM_BITS
# A segment of `PLAIN_ADDENDS` edges expects 32 samples, and one of 50 has this many once in 10^7.
_SAMPLES_OF_LONG = 12
# Samples are fetched this many at a time, so that no load waits for a tally's address.
_SAMPLE_BATCH = 256
# A linear congruential generator: the multiplier is that of Knuth's MMIX.
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1
# Where this many destinations together are short, each of them is.
_DESTINATIONS_AT_ONCE = 32


@kernel
@traced
def count_samples(
    start: int, stop: int, rows: Other, edges: int, n: int, tallies: Bytes, buckets: int
) -> int:
    """The most samples in one of a power of two of `buckets`, or at least `_SAMPLES_OF_LONG`. One task."""
    clear_bytes(tallies, buckets)
    batch = on_stack(WORDS, _SAMPLE_BATCH)
    strata = edges // _STRATUM
    state = Variable(0)
    done = Variable(0)
    most = Variable(0)
    for _ in as_long_as(lambda: (done.value < strata) & (most.value < _SAMPLES_OF_LONG)):
        size = lesser(strata - done.value, _SAMPLE_BATCH)
        for k in each(0, size):
            state.value = state.value * _MULTIPLIER + _INCREMENT
            batch[k] = wrapped(rows[(done.value + k) * _STRATUM + top_bits(state.value, _STRATUM_BITS)], n)
        for k in each(0, size):
            bucket = batch[k] & (buckets - 1)
            tallies[bucket] = tally = tallies[bucket] + 1
            most.value = greater(most.value, tally)
        done.value += size
    return most.value


@inline
def seems_to_have_long_segment(call: Call, sampler: Slot, goals: EdgeEnds) -> bool:
    """For edges in any order."""
    if goals.edges <= PLAIN_ADDENDS:
        return False
    # Segments that share a bucket only add to its tally.
    buckets = 1 << bit_length(min(goals.n, 2 * goals.edges // _STRATUM))
    tallies = as_bytes(call.take((buckets + 7) >> 3))
    most = count_samples(
        call, sampler, 1, 0, rows=goals.flat, edges=goals.edges, n=goals.n, tallies=tallies, buckets=buckets
    )
    return most >= _SAMPLES_OF_LONG


@inline
def has_long_segment(order: PickOrder, goals: EdgeEnds) -> bool:
    """For the goals' counted order."""
    if goals.is_identity():
        return False
    for first in range(0, goals.n, _DESTINATIONS_AT_ONCE):
        last = min(first + _DESTINATIONS_AT_ONCE, goals.n)
        if order.start_of(last) - order.start_of(first) > PLAIN_ADDENDS:
            for destination in range(first, last):
                if order.start_of(destination + 1) - order.start_of(destination) > PLAIN_ADDENDS:
                    return True
    return False
