"""Which scatter kernel runs, and how it is cut among threads. No choice changes the order of any sum."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT32, INT64, Array, DType, is_float
from ..._core.layout import Layout
from ..._runtime import memory, threads
from ..._runtime.kernels import Job
from .scatter import SORTED_PART, Cuts, make_keys, scatter_by_destination, scatter_sorted
from .selection import plan_selection

# Long rows are cut into parts of this many bytes, which no skew can unbalance.
_PART_BYTES = 8192
# A thread passes over the picks of others hardly faster than it adds single elements to sums this small.
_CACHED_BYTES = 256 << 10
# From this length, sorting the picks costs little beside moving their rows.
_LONG_ROW_BYTES = 512
_SAMPLES = 1024


def _balanced_bounds(picks: Array, n: int, ranges: int, row_weight: float) -> Array:
    """Cut [0, n) into ranges of about equal cost, judged from a sample of the picks.

    A pick costs 1 and a destination `row_weight`, whether or not it is picked.
    """
    # An odd step, so that indices which alternate are all seen.
    sample = np.sort(picks.reshape(-1)[:: picks.size // _SAMPLES | 1] % np.int64(n))
    places = np.append(sample, n)
    cost = np.arange(places.size) * (picks.size / max(sample.size, 1)) + places * row_weight
    cuts = np.interp(np.arange(1, ranges) * (cost[-1] / ranges), np.append(0, cost), np.append(0, places))
    return np.array([0, *np.sort(np.clip(cuts.astype(INT64), 0, n)), n], INT64)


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
    kernel, has_scratch = scatter_sorted if sorts else scatter_by_destination, is_narrow and not sorts
    keyed = sorts and make_keys.job(picks, 16 * picks, keys=INT64, index=index, n=n, bits=bits)
    is_divisible = not span and (sorts or selection.width > 1 or n * size > _CACHED_BYTES)

    @cache
    def cut_for(count: int) -> tuple[Job, int, int]:
        """(the job, its stretches, its ranges) for `count` threads."""
        groups, ranges = selection.groups, 1
        if is_divisible and groups < 4 * count and groups % count:
            ranges = 8 * count if sorts else count  # unless they are sorted, each range reads every index
        stretches = min(groups, (2 if has_scratch else 16) * count if count > 1 else 1)
        bounds: Any = INT64
        job = kernel.job(stretches * ranges, work, **shared, cuts=Cuts(stretches, ranges, bounds))
        return job, stretches, ranges

    whole = span and np.array(span, INT64)

    def scatter(table: Array, picked: Array, indices: Array, clear: bool, streaming: bool) -> None:
        job, stretches, ranges = cut_for(threads.threads_for(work))
        bounds = whole if ranges == 1 else _balanced_bounds(indices, n, ranges, 0.5 if clear else 0.0)
        if keyed:
            keyed(keys := memory.allocate((picks,), INT64), indices)
            keys.sort()
            job(table, picked, keys, bounds, clear, streaming and not accumulate)
        else:
            scratch = memory.allocate((stretches, n, selection.part), wide) if has_scratch else None
            job(table, picked, indices, bounds, scratch, clear or (has_scratch and not accumulate))

    return scatter
