"""Which scatter kernel runs, and how it is cut among threads. No choice changes the order of any sum."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT32, INT64, Array, DType, is_float
from ..._core.layout import Layout
from ..._runtime import memory, threads
from ..._runtime.kernels import Job, kernel
from ..._simd.lanes import vectors
from ..._simd.memory import load
from ..._simd.pointer import Pointer, stack_buffer_64
from ..._simd.vector import count_lanes
from .scatter import SORTED_PART, Cuts, make_keys, scatter_by_destination, scatter_sorted
from .selection import Selection, plan_selection, wrapped

# Long rows are cut into parts of this many bytes, which no skew can unbalance.
_PART_BYTES = 8192
# A thread passes over the picks of others hardly faster than it adds single elements to sums this small.
_CACHED_BYTES = 256 << 10
# From this length, sorting the picks costs little beside moving their rows.
_LONG_ROW_BYTES = 512
_SAMPLES = 512


@kernel
def balance(
    start: int, stop: int, bounds: Pointer, index: Pointer, ranges: int, clear: bool, selection: Selection
) -> None:
    """Cut [0, n) into ranges of about equal cost, judged from a sample of the picks. It is one task.

    A pick costs 2, and a destination that is cleared 1.
    """
    # An odd step, so that indices which alternate are all seen.
    sample, step, n = stack_buffer_64(index, _SAMPLES), (selection.picks // _SAMPLES + 1) | 1, selection.n
    count = (selection.picks + step - 1) // step
    for k in range(count):
        sample[k] = wrapped(index[k * step], n)
    bounds[0], bounds[ranges] = 0, n
    for cut in range(1, ranges):
        low, high, beyond = bounds[cut - 1], n, (2 * count * step + clear * n) // ranges * (ranges - cut)
        while low < high:
            middle = (low + high) >> 1
            cost = clear * (n - middle)
            for lanes in vectors(sample, count):
                cost += 2 * step * count_lanes(load(sample, lanes) > middle)
            low, high = (middle + 1, high) if cost > beyond else (low, middle)
        bounds[cut] = low


def plan_scatter(
    table: Layout, picked: Layout, index: DType, axis: int, span: tuple[int, int] | None, accumulate: bool
) -> Callable[[Array, Array, Array, bool, bool], None]:
    """`scatter(table, picked, indices, clear, streaming)`, for a table that is not empty.

    With `span`, the indices are offsets in bytes within it, and nothing is cleared.
    """
    if table.dtype.kind == "c":
        real = np.dtype(f"f{table.dtype.itemsize // 2}")
        table, picked = table.split_items(real), picked.split_items(real)
    if table.dtype.kind == "u":  # wraps as the signed sum does, whose kernel it then shares
        table, picked = (side._replace(dtype=np.dtype(f"i{side.dtype.itemsize}")) for side in (table, picked))
    size, n, picks = table.dtype.itemsize, 0 if span else table.shape[axis], picked.shape[axis]
    goal, terms, selection = plan_selection(table, picked, axis, n, min(_PART_BYTES // size, SORTED_PART))
    is_narrow, has_long_rows = size == 2 and is_float(table.dtype), selection.part * size >= _LONG_ROW_BYTES
    if is_narrow:  # or else float32 sums of whole slabs would cost more than the picks
        sorts = has_long_rows or n > 8 * picks or span is not None
    else:  # each row of a large table is then written once, and never read
        is_contiguous = goal.first.element_step == terms.first.element_step == size
        sorts = has_long_rows and is_contiguous and not accumulate and table.nbytes >= memory.LARGE_BYTES
    work = 3 * picked.nbytes + 32 * selection.groups * picks + (0 if accumulate else table.nbytes)
    bits, wide = picks.bit_length(), FLOAT32 if is_narrow else table.dtype
    if max(map(abs, span or (n,))) >> (62 - max(bits, 10)):
        raise MemoryError(f"cannot scatter {picks} rows into an array of shape {table.shape}")
    shared: dict[str, Any] = {"table": goal, "picked": terms, "clear": ..., "selection": selection}
    if sorts:
        shared |= {"keys": INT64, "streaming": ..., "accumulate": accumulate, "bits": bits}
    else:
        shared |= {"index": index, "scratch": wide}
    adding, has_scratch = scatter_sorted if sorts else scatter_by_destination, is_narrow and not sorts
    keyed = sorts and make_keys.job(picks, 16 * picks, keys=INT64, index=index, n=n, bits=bits)
    is_divisible = not span and (sorts or selection.width > 1 or n * size > _CACHED_BYTES)
    is_divisible &= work >= threads.THREADED_WORK
    balanced: Any = is_divisible and balance.job(
        1, 0, bounds=INT64, index=index, ranges=..., clear=..., selection=selection
    )

    @cache
    def cut_for(count: int) -> tuple[Job, int, int]:
        """(the job, its stretches, its ranges) for `count` threads."""
        groups, ranges = selection.groups, 1
        if is_divisible and groups < 4 * count and groups % count:
            ranges = 8 * count if sorts else count  # unless they are sorted, each range reads every index
        stretches = min(groups, (2 if has_scratch else 16) * count if count > 1 else 1)
        bounds: Any = INT64
        job = adding.job(stretches * ranges, work, **shared, cuts=Cuts(stretches, ranges, bounds))
        return job, stretches, ranges

    whole = span and np.array(span, INT64)

    def scatter(table: Array, picked: Array, indices: Array, clear: bool, streaming: bool) -> None:
        job, stretches, ranges = cut_for(threads.threads_for(work))
        bounds = whole
        if ranges > 1:
            balanced(bounds := np.empty(ranges + 1, INT64), indices, ranges, clear)
        if keyed:
            keyed(keys := memory.allocate((picks,), INT64), indices)
            keys.sort()
            job(table, picked, keys, bounds, clear, streaming and not accumulate)
        else:
            scratch = memory.allocate((stretches, n, selection.part), wide) if has_scratch else None
            job(table, picked, indices, bounds, scratch, clear or (has_scratch and not accumulate))

    return scatter
