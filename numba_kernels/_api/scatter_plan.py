"""Cutting a scatter-add among threads. No cut changes the order of any sum."""

from __future__ import annotations

import itertools

import numpy as np

from .._kernels.scatter import number_destinations, scatter_by_destination, scatter_through_float32
from .._runtime.launch import launch, threads_for
from .dtypes import FLOAT32, INT64, Array, is_float
from .outputs import allocate

# Rows of at least this many bytes for each thread are cut by columns, which no skew can unbalance.
_COLUMN_BYTES = 8192
# A thread passes over the picks of others hardly faster than it adds single elements to sums this small.
_CACHED_BYTES = 256 << 10
_SAMPLES = 1024


def _balanced_cuts(picks: Array, n: int, pieces: int, row_weight: float) -> list[int]:
    """Cut [0, n) into ranges of about equal cost, judged from a sample of the picks.

    A pick costs 1 and a destination `row_weight`, whether or not it is picked.
    """
    if pieces == 1:
        return [0, n]
    # An odd step, so that indices which alternate are all seen.
    sample = np.sort(picks[:: picks.size // _SAMPLES | 1] % np.int64(n))
    places = np.append(sample, n)
    cost = np.arange(places.size) * (picks.size / max(sample.size, 1)) + places * row_weight
    cuts = np.interp(np.arange(1, pieces) * (cost[-1] / pieces), np.append(0, cost), np.append(0, places))
    return sorted({0, n, *np.clip(cuts.astype(INT64), 0, n).tolist()})


def _parts(
    sums: Array, picks: Array, destinations: int, threads: int, row_weight: float
) -> tuple[Array, int]:
    """The table of tasks, cutting outer, then columns, then destinations; and the outers in each."""
    outer, _, inner = sums.shape
    group = -(-outer // threads) if outer >= 4 * threads or outer % threads == 0 else outer
    left = threads if group == outer else 1
    width = inner
    if inner * sums.itemsize >= left * _COLUMN_BYTES:
        width, left = -(-inner // left), 1
    if inner == 1 and destinations * sums.itemsize <= _CACHED_BYTES:
        left = 1
    cuts = _balanced_cuts(picks, destinations, left, row_weight)
    parts = [
        (first, min(first + group, outer), low, high, column, min(width, inner - column))
        for first in range(0, outer, group)
        for column in range(0, inner, width)
        for low, high in itertools.pairwise(cuts)
    ]
    return np.array(parts, INT64), group


def scatter_add(sums: Array, terms: Array, picks: Array, *, clear: bool, accumulate: bool) -> None:
    """Add flat `terms` into contiguous (outer, n, inner) `sums`, which is zeroed first if `clear`."""
    if sums.dtype.kind == "c":
        sums, terms = sums.view(sums.real.dtype), terms.view(sums.real.dtype)
    outer, n, inner = sums.shape
    work = 3 * terms.nbytes + 32 * outer * picks.size + (0 if accumulate else sums.nbytes)
    threads = threads_for(work)
    if not (sums.itemsize == 2 and is_float(sums.dtype) and picks.size):
        parts, _ = _parts(sums, picks, n, threads, 0.0 if accumulate else 0.5)
        launch(
            scatter_by_destination, len(parts), work, sums, terms, picks, parts, n, picks.size, inner, clear
        )
        return
    slots, rows = np.empty(picks.size, INT64), np.empty(min(n, picks.size) + 1, INT64)
    rank = np.zeros(n + 1, INT64)
    launch(number_destinations, 1, 0, slots, rows, picks, rank, n, picks.size)
    touched = int(rank[n])
    parts, group = _parts(sums, slots, touched, threads, 1.0 if accumulate else 1.0 + 0.5 * n / touched)
    scratch = allocate((-(-outer // group), touched, inner), FLOAT32)
    arrays = (sums, terms, scratch, slots, rows, parts)
    sizes = (n, picks.size, inner, touched, group)
    launch(scatter_through_float32, len(parts), work, *arrays, *sizes, clear, accumulate)
