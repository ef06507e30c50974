"""A traced loop over elements that no vector can load."""

from __future__ import annotations

from collections.abc import Iterator

from ..._compiler.control import Variable, each_batch
from ..._simd.pointer import Pointer, skip_bytes

_UNROLLED = 4


def each_strided(
    count: int, goal: Pointer, goal_step: int, source: Pointer, source_step: int
) -> Iterator[tuple[Pointer, Pointer]]:
    """(goal, source) for `count` elements. Four share a turn of the loop, which costs more than each does."""
    goal_at, source_at = Variable(goal), Variable(source)
    for _, together in each_batch(0, count, _UNROLLED):
        for _ in range(together):
            yield goal_at.value, source_at.value
            goal_at.value = skip_bytes(goal_at.value, goal_step)
            source_at.value = skip_bytes(source_at.value, source_step)
