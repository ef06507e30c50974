"""Walking up to four strided operands together.

A walk is an int64 table, built by `_api.layout.walk`: the number of axes, then for each axis from the
innermost out its length and every operand's stride in bytes. A run is a stretch of the innermost axis.
"""

from __future__ import annotations

from .._runtime.jit import Pointer, inline
from .._simd import skip_bytes, strided

OPERANDS = 4
_ENTRY = 1 + OPERANDS
#: The elements in one task of an element-wise kernel.
CHUNK = 4096

Offsets = tuple[int, int, int, int]


@inline
def run_offsets(walk: Pointer, run: int) -> Offsets:
    """Each operand's offset in bytes to the start of a run."""
    a = b = c = d = 0
    for axis in range(1, walk[0]):
        entry = walk + (1 + _ENTRY * axis)
        position = run
        if axis + 1 < walk[0]:  # the outermost axis needs no division
            run //= entry[0]
            position -= run * entry[0]
        a, b = a + position * entry[1], b + position * entry[2]
        c, d = c + position * entry[3], d + position * entry[4]
    return a, b, c, d


@inline
def run_length(walk: Pointer) -> int:
    return walk[1]


@inline
def along_run(walk: Pointer, operand: int, base: Pointer, offset: int, column: int) -> Pointer:
    """A strided pointer to element `column` of the run that starts `offset` bytes after `base`."""
    return strided(skip_bytes(base, offset), walk[2 + operand]) + column


@inline
def first_stretch(walk: Pointer, start: int, stop: int) -> tuple[int, int, int, int]:
    """(run, column, count, elements left after it) for the first stretch of elements start to stop.

    A stretch lies within one run, and `count` is 0 once there are no more.
    """
    run = start // walk[1]
    column = start - run * walk[1]
    count = min(walk[1] - column, stop - start)
    return run, column, count, stop - start - count


@inline
def next_stretch(walk: Pointer, run: int, left: int) -> tuple[int, int, int, int]:
    count = min(walk[1], left)
    return run + 1, 0, count, left - count
