"""Noticing a segment of more than `PLAIN_ADDENDS` edges, whose sum needs a kernel that carries.

Such a kernel gives short segments the same bits as a plain one, so a false alarm costs only time.

Counting unsorted edges would take about as long as summing one column of them, so their samples are counted.
A segment of 1,025 edges has too few in under 1 case in 10^4, one of 2,048 in under 1 in 10^14, and so on.
"""

from __future__ import annotations

from ..._compiler.functions import inline
from ..._runtime.calls import Call
from ..._simd.memory import clear_bytes
from ..index_select.long_sums import PLAIN_ADDENDS
from ..index_select.picks import PickOrder, bit_length
from ..index_select.selection import wrapped
from .edges import STRATUM, EdgeEnds

# A segment of `PLAIN_ADDENDS` edges expects 32 samples, and one of 50 has this many about once in 10^7.
_SAMPLES_OF_LONG = 12
# Where this many destinations together are short, each of them is.
_DESTINATIONS_AT_ONCE = 32


@inline
def seems_to_have_long_segment(call: Call, goals: EdgeEnds) -> bool:
    """For sampled edges in any order."""
    if goals.edges <= PLAIN_ADDENDS:
        return False
    samples = goals.edges // STRATUM
    # Segments that share a bucket only add to its tally.
    buckets = 1 << bit_length(min(goals.n, 2 * samples))
    tallies = call.take_bytes(buckets)
    clear_bytes(tallies, buckets)
    for sample in range(samples):
        bucket = wrapped(goals.samples[sample], goals.n) & (buckets - 1)
        tallies[bucket] += 1
        if tallies[bucket] == _SAMPLES_OF_LONG:
            return True
    return False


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
