"""Proving indices in range, and putting them in order."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.planning.operand import contiguous
from ..._core.planning.strided import c_order, merged, size_of
from ..._core.scans import OUTSIDE, Range, Scan, count_within
from ..._core.windows import ENDLESS, WINDOW, Operand, offset_of
from ..._runtime.calls import Call
from ..._runtime.faults import INDEX, require
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Bytes, Int64s, Other, Slot, Strided
from ..._simd.lanes import vectors
from ..._simd.memory import load
from ..._simd.pointer import as_bytes, stack_buffer_64
from ..._simd.vector import count_lanes
from .selection import Selection, wrapped

_SAMPLES = 512
_DIGIT_BITS = 11
_DIGITS = 1 << _DIGIT_BITS


class Indices(NamedTuple):
    #: Its mover makes int32 or int64 of them.
    scan: Scan
    locate: Slot


@kernel
def locate(start: int, stop: int, offsets: Int64s, index: Other, axes: Int64s, n: int) -> None:
    for pick in range(start, stop):
        offsets[pick] = offset_of(axes, wrapped(index[pick], n))


@inline
def checked(call: Call, index: Strided, own: Indices, n: int) -> Bytes:
    """In C order, and proved in [-n, n)."""
    flat, size = contiguous(call, index, own.scan.mover), size_of(index.lengths())
    values, tasks = Operand(flat, 0, ENDLESS, index.shape), (size + WINDOW - 1) // WINDOW
    allowed = Range(-n, n - 1, -1, 0)
    require(
        count_within(
            call, own.scan.kernel, tasks, 8 * size, values=values, size=size, allowed=allowed, ignores=0
        )
        < OUTSIDE,
        INDEX,
    )
    return flat


@inline
def located(call: Call, flat: Bytes, picks: int, own: Indices, array: Strided) -> Bytes:
    """Checked indices into the flattened `array`, as int64 offsets in bytes."""
    offsets, axes = (
        call.take(picks),
        merged(call, array.lengths(), array.strides, c_order(call, array.ndim), 0),
    )
    locate(
        call,
        own.locate,
        picks,
        128 * picks,
        offsets=offsets,
        index=flat,
        axes=axes,
        n=size_of(array.lengths()),
    )
    return as_bytes(offsets)


@kernel
def sort_picks(
    start: int,
    stop: int,
    keys: Int64s,
    spare: Int64s,
    index: Other,
    picks: int,
    n: int,
    low: int,
    high: int,
    bits: int,
) -> None:
    """Keys `destination << bits | pick` in ascending order, for destinations from `low` to `high`.

    It is a radix sort, which keeps the picks of a destination in order. There is one task.
    """
    starts, passes = stack_buffer_64(keys, _DIGITS), 0
    while (high - 1 - low) >> passes * _DIGIT_BITS > 0:
        passes += 1
    source, goal = (spare, keys) if passes % 2 else (keys, spare)
    for pick in range(picks):
        source[pick] = wrapped(index[pick], n) << bits | pick
    for shift in range(bits, bits + passes * _DIGIT_BITS, _DIGIT_BITS):
        digits, total = min(((high - 1 - low) >> shift - bits) + 1, _DIGITS), 0
        for digit in range(digits):
            starts[digit] = 0
        for pick in range(picks):
            starts[source[pick] - (low << bits) >> shift & _DIGITS - 1] += 1
        for digit in range(digits):
            starts[digit], total = total, total + starts[digit]
        for pick in range(picks):
            place = starts + (source[pick] - (low << bits) >> shift & _DIGITS - 1)
            goal[place[0]] = source[pick]
            place[0] += 1
        source, goal = goal, source


@kernel
def balance(
    start: int, stop: int, bounds: Int64s, index: Other, ranges: int, clear: bool, selection: Selection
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
