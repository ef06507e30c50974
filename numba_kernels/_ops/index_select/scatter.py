"""Scatter-add: table[index[i]] += picked[i].

Work is cut by destination. Each element therefore has one writer, which adds its terms in index order, so
the result is that of a serial loop however the cuts fall. 16-bit floats are summed in float32.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.spans import prefetch_row
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Int64s, Other, Working
from ..._simd.lanes import aligned_vectors, append_positions, vectors
from ..._simd.memory import end_streaming, load, load_whole, splat, store, store_result, store_whole
from ..._simd.pointer import (
    Pointer,
    address_of,
    itemsize,
    one_register,
    pointer_like,
    prefetch,
    prefetch_vector,
    skip_bytes,
    stack_buffer,
    stack_buffer_64,
)
from ..._simd.system import atomic_add
from ..._simd.vector import select, to_64_bits
from .selection import ROWS_AHEAD, Selection, Side, Slab, wrapped

#: The most elements of a row that `scatter_sorted` sums at once.
SORTED_PART = 4096
# Indices are filtered in batches. A pick that passes is one integer: its destination, then its place.
_BATCH_BITS = 10
_BATCH = 1 << _BATCH_BITS
_BATCH_BUFFER = _BATCH + 16


class Cuts(NamedTuple):
    """A task is one of some stretches of the groups, and one of some ranges of the destinations."""

    stretches: int
    ranges: int
    #: The ranges' bounds.
    bounds: Int64s

    @inline
    def groups(self, task: int, selection: Selection) -> range:
        size = selection.groups // self.stretches
        larger = selection.groups % self.stretches
        stretch = task // self.ranges
        return range(stretch * size + min(stretch, larger), (stretch + 1) * size + min(stretch + 1, larger))

    @inline
    def destinations(self, task: int) -> tuple[int, int]:
        return self.bounds[task % self.ranges], self.bounds[task % self.ranges + 1]


@inline
def _add_row(sums: Slab, destination: int, terms: Slab, pick: int, width: int) -> None:
    goal, row = sums.row(destination), terms.row(pick)
    if width >= 8 and sums.has_contiguous_rows() and terms.has_contiguous_rows():
        for lanes in vectors(goal, width):
            store(goal, lanes, load(goal, lanes) + load(row, lanes))
    else:
        for at in range(width):
            skip_bytes(goal, at * sums.element_step)[0] += skip_bytes(row, at * terms.element_step)[0]


@inline
def _set_rows(goal: Slab, source: Slab, low: int, high: int, width: int, streaming: bool) -> None:
    """Convert rows `low` to `high` of `source`. If that is null, write zeros."""
    rows, count, goal_step, source_step = high - low, width, goal.element_step, source.element_step
    if width == 1:
        rows, count, goal_step, source_step = min(rows, 1), rows, goal.step, source.step
    elif goal.step == width * goal_step and (source.step == width * source_step or not source.data):
        rows, count = min(rows, 1), rows * width
    for row in range(low, low + rows):
        to, origin = goal.row(row), source.row(row)
        if goal_step == itemsize(to) and (source_step == itemsize(origin) or not source.data):
            for lanes in aligned_vectors(to, count):
                store_result(to, lanes, load(origin, lanes) if source.data else splat(origin, 0), streaming)
        else:
            for at in range(count):
                skip_bytes(to, at * goal_step)[0] = (
                    skip_bytes(origin, at * source_step)[0] if source.data else 0
                )


@inline
def _zeros(like: Slab) -> Slab:
    return Slab(pointer_like(like.data, 0), like.step, like.element_step)


@inline
def _add_elements(sums: Slab, terms: Slab, index: Pointer, n: int, count: int) -> None:
    """Four indices are read before their stores, since a load may wait for every earlier store's address."""
    for i in range(0, count - 3, 4):
        a, b = sums.row(wrapped(index[i], n)), sums.row(wrapped(index[i + 1], n))
        c, d = sums.row(wrapped(index[i + 2], n)), sums.row(wrapped(index[i + 3], n))
        a[0] += terms.row(i)[0]
        b[0] += terms.row(i + 1)[0]
        c[0] += terms.row(i + 2)[0]
        d[0] += terms.row(i + 3)[0]
    for i in range(count - count % 4, count):
        sums.row(wrapped(index[i], n))[0] += terms.row(i)[0]


@inline
def _add_owned(
    sums: Slab, terms: Slab, index: Pointer, selection: Selection, width: int, low: int, high: int
) -> None:
    """Add the rows that go to destinations `low` to `high`."""
    n, chosen = selection.n, one_register(stack_buffer_64(index, _BATCH_BUFFER))
    if width == 1 and high - low == n:
        _add_elements(sums, terms, index, n, selection.picks)
        return
    for first in range(0, selection.picks, _BATCH):
        batch, rows, owned = index + first, Slab(terms.row(first), terms.step, terms.element_step), 0
        count = min(_BATCH, selection.picks - first)
        for lanes in vectors(chosen, count):
            prefetch(batch + (lanes.start + _BATCH))
            prefetch(rows.data + (lanes.start + _BATCH))
            target = to_64_bits(load(batch, lanes))
            target = select(target < 0, target + n, target)
            owned = append_positions(
                chosen, owned, lanes, (target >= low) & (target < high), target << _BATCH_BITS
            )
        while owned and chosen[owned - 1] % _BATCH >= count:  # the last vector's absent lanes
            owned -= 1
        if width == 1:
            for k in range(0, owned - 1, 2):
                a, b = chosen[k], chosen[k + 1]
                sums.row(a >> _BATCH_BITS)[0] += rows.row(a & _BATCH - 1)[0]
                sums.row(b >> _BATCH_BITS)[0] += rows.row(b & _BATCH - 1)[0]
        for k in range(owned - owned % 2 if width == 1 else 0, owned):
            pick, later = chosen[k], chosen[min(k + ROWS_AHEAD, owned - 1)]
            prefetch_row(rows.row(later & _BATCH - 1), width)
            prefetch_row(sums.row(later >> _BATCH_BITS), width)
            _add_row(sums, pick >> _BATCH_BITS, rows, pick & _BATCH - 1, width)


@kernel
def scatter_by_destination(
    start: int,
    stop: int,
    table: Side,
    picked: Side,
    index: Other,
    cuts: Cuts,
    claims: Int64s,
    scratch: Working,
    clear: bool,
    selection: Selection,
) -> None:
    """Sum in the table, from zero if `clear`; or for 16-bit floats in `scratch` (stretches, n, part).

    Each pass over a range reads every index. So a task is only a turn to claim ranges of its stretch, through
    `claims`: first one, and then all that are left, which threads that were busy have not taken.
    """
    is_narrow = itemsize(scratch) > itemsize(table.first.data)
    for turn in range(2 * start, 2 * stop):
        task, wanted = turn // 2, cuts.ranges if turn % 2 or stop - start >= cuts.ranges else 1
        first = atomic_add(claims + task // cuts.ranges, wanted)
        if first >= cuts.ranges:
            continue
        low, high = cuts.bounds[first], cuts.bounds[min(first + wanted, cuts.ranges)]
        for group in cuts.groups(task, selection):
            slab, width = table.slab(selection, group), selection.width_of(group)
            sums = Slab(pointer_like(scratch, address_of(slab.data)), slab.step, slab.element_step)
            if is_narrow:
                own = scratch + task // cuts.ranges * selection.n * selection.part
                sums = Slab(own, selection.part * itemsize(own), itemsize(own))
            if clear or is_narrow:
                _set_rows(sums, _zeros(slab) if clear else slab, low, high, width, False)
            _add_owned(sums, picked.slab(selection, group), index, selection, width, low, high)
            if is_narrow:
                _set_rows(slab, sums, low, high, width, False)


@inline
def _first_at_least(keys: Pointer, count: int, key: int) -> int:
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low


@kernel
def scatter_sorted(
    start: int,
    stop: int,
    table: Side,
    picked: Side,
    keys: Int64s,
    cuts: Cuts,
    clear: bool,
    streaming: bool,
    accumulate: bool,
    bits: int,
    selection: Selection,
) -> None:
    """Sum each destination's rows on the stack and write it once. With `clear`, zero those between."""
    buffer, mask = stack_buffer(table.first.data, SORTED_PART), (1 << bits) - 1
    sums = Slab(buffer, 0 * mask, itemsize(buffer))
    for task in range(start, stop):
        low, high = cuts.destinations(task)
        first = _first_at_least(keys, selection.picks, low << bits)
        last = _first_at_least(keys, selection.picks, high << bits)
        for group in cuts.groups(task, selection):
            slab = table.slab(selection, group)
            terms = picked.slab(selection, group)
            width = selection.width_of(group)
            k, done = first, low
            while done < high:
                destination = keys[k] >> bits if k < last else high
                if clear:
                    _set_rows(slab, _zeros(sums), done, destination, width, streaming)
                done = destination + 1
                if k == last:
                    break
                _set_rows(sums, slab if accumulate else _zeros(slab), destination, done, width, False)
                while k < last and keys[k] >> bits == destination:
                    row, later = terms.row(keys[k] & mask), terms.row(keys[min(k + 2, last - 1)] & mask)
                    if terms.has_contiguous_rows():
                        for lanes in vectors(buffer, width):
                            prefetch_vector(later + lanes.start)
                            store_whole(buffer, lanes, load_whole(buffer, lanes) + load(row, lanes))
                    else:
                        _add_row(sums, 0, terms, keys[k] & mask, width)
                    k += 1
                _set_rows(slab, sums, destination, done, width, streaming)
    end_streaming(streaming)
