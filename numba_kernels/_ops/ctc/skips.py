"""The skips over a sample's optional groups of labels."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.lengths import BEYOND_ANY_LENGTH
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s


class Skips(NamedTuple):
    """For each cell of each sample, and one more: the first skip that ends in its blank or in a later one."""

    #: Its two cells. After the last skip, both are beyond the last cell.
    starts: Int64s
    ends: Int64s
    pitch: int
    penalty: float

    @inline
    def sample(self, number: int) -> Skips:
        first = number * self.pitch
        return Skips(self.starts + first, self.ends + first, self.pitch, self.penalty)


@kernel
def find_skips(start: int, stop: int, skips: Skips, groups: Int64s, counts: Int64s, pitch: int) -> int:
    """Fill in `skips` from each label's group, and count the bad ones of those. A task is a sample."""
    bad_groups = 0
    for number in range(start, stop):
        sample_skips = skips.sample(number)
        group_of = groups + number * pitch
        count = counts[number]
        skip_start = skip_end = count + 1
        sample_skips.starts[count + 1] = skip_start
        sample_skips.ends[count + 1] = skip_end
        for u in range(count, -1, -1):
            bad_groups += u < count and not 0 <= group_of[u] < BEYOND_ANY_LENGTH
            follows_optional = u > 0 and group_of[u - 1] > 0
            if follows_optional and (u == count or group_of[u] != group_of[u - 1]):
                skip_end = u
                skip_start = u - 1
                while skip_start and group_of[skip_start - 1] == group_of[skip_start]:
                    skip_start -= 1
            sample_skips.starts[u] = skip_start
            sample_skips.ends[u] = skip_end
    return bad_groups
