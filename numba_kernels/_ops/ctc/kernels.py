"""The two passes over CTC logits: into the table, and from its flows to the gradient.

A task is one frame of one sample, and the logits' elements are counted in (B, T, D) order.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._core.exponentials import find_log_totals, peak_of, rest_of, sum_along
from ..._core.masks import split_sum
from ..._core.spans import clear_span
from ..._core.strategies.rows import BLOCK_ROWS
from ..._core.windows import WINDOW, Operand, window
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Float64s
from ..._simd.elementary import LOG2_E, decay
from ..._simd.lanes import Lanes, aligned_vectors, vectors
from ..._simd.memory import end_streaming, load, load_padded, load_whole, splat, store_result, store_whole
from ..._simd.pointer import Pointer, prefetch_vector, stack_buffer, stack_buffer_64, stack_like
from ..._simd.system import flushing_bits, swap_float_mode
from ..._simd.vector import Vector, count_lanes, lane_max, lane_sum, maximum, select, to_64_bits
from .targets import OFFSET, PEAK, REST, STATISTICS, Rows, Sample, Table, Targets, look_up, round_up

_STAGING = WINDOW + 64
# At most one class of a frame has more flow than this.
_DOMINANT = 0.75


class Logits(NamedTuple):
    array: Operand
    batch: int
    frames: int
    #: How many elements ahead a later frame lies, which is worth fetching now.
    ahead: int


@traced
def _sum_of_unused(x: Pointer, places: Pointer, n: int, peak: float, ahead: int) -> float:
    """The exponentials of the classes that have no column."""

    def terms_at(lanes: Lanes) -> Vector:
        prefetch_vector(x + (lanes.start + ahead))
        return decay(select(load(places, lanes) < 0, load(x, lanes), -math.inf) - peak, LOG2_E)

    return sum_along(x, n, terms_at)


@inline
def _best_class(x: Pointer, n: int) -> float:
    """The largest value, or NaN if any is NaN or +inf."""
    tops, faults = splat(x, -math.inf), 0
    for lanes in vectors(x, n):
        values = load_padded(x, lanes, -math.inf)
        tops = maximum(values, tops)
        faults += count_lanes((values != values) | (values == math.inf))
    return math.nan if faults else 0.0 + lane_max(tops)


@inline
def _fill_row(row: Pointer, x: Pointer, sample: Sample, least_top: float) -> tuple[float, bool]:
    """(what the row is relative to: the largest of `least_top` and its classes; whether it has NaN)"""
    tops, faults = splat(row, least_top), 0
    for lanes in vectors(row, sample.width):
        values = to_64_bits(look_up(x, sample.classes, lanes))
        store_whole(row, lanes, values)
        tops = maximum(values, tops)
    top = lane_max(tops)
    for lanes in vectors(row, sample.width):
        values = load_padded(row, lanes, -math.inf) - (top if top > -math.inf else 0.0)
        store_whole(row, lanes, values)
        faults += count_lanes(values != values)
    return top, faults > 0 or least_top != least_top


@inline
def _split_row(rows: Rows, at: int, x: Pointer, sample: Sample, top: float) -> None:
    """Fill in a row's parts. Its values will not do: they have rounded `top` away from every mask."""
    for column in range(sample.width + sample.has_wildcard):
        value, reference = rows.row(at)[column], 0.0
        if column < sample.width:
            value, reference = 0.0 + x[sample.classes[column]], top
        rows.fines(at)[column], rows.wholes(at)[column] = split_sum(value, 0.0, -reference, rows.unit)


@inline
def _normalise(rows: Rows, first: int, last: int, width: int, tops: Pointer, logs: Pointer) -> None:
    """The columns are summed in float64, as the lattice sums them.

    Where paths share a frame's probability between them, its rounding then cancels.
    """
    for at in range(first, last):
        statistics = rows.statistics + at * STATISTICS
        statistics[REST] += rest_of(rows.row(at), width, statistics[PEAK] - tops[at - first], 0)
        logs[at - first] = statistics[REST]
    find_log_totals(logs, logs, last - first)
    for at in range(first, last):
        statistics = rows.statistics + at * STATISTICS
        statistics[OFFSET] = (statistics[OFFSET] - statistics[PEAK]) - logs[at - first]


@kernel
def gather_rows(
    start: int,
    stop: int,
    logits: Logits,
    targets: Targets,
    table: Table,
    first_sample: int,
    first_frame: int,
    normalise: bool,
    wildcard_penalty: float,
) -> None:
    """Fill the table for the samples and frames from these on. Only the offsets depend on `normalise`."""
    source, n = window(logits.array, stack_like(logits.array.data, WINDOW)), targets.class_count
    tops, bests = stack_buffer_64(table.values, BLOCK_ROWS), stack_buffer_64(table.values, BLOCK_ROWS)
    logs, mode = stack_buffer_64(table.values, BLOCK_ROWS), swap_float_mode(-1, flushing_bits())
    for member in range(start // table.span, min((stop - 1) // table.span + 1, logits.batch - first_sample)):
        sample, first_task = targets.sample(first_sample + member), member * table.span
        rows, first_row = table.rows(member, sample), (first_sample + member) * logits.frames + first_frame
        count = min(stop - first_task, table.span, sample.frames - first_frame)
        for first in range(max(start - first_task, 0), count, BLOCK_ROWS):
            last = min(first + BLOCK_ROWS, count)
            for at in range(first, last):
                x, row = source.read((first_row + at) * n, n), rows.row(at)
                peak = rest = 0.0
                has_unused = normalise and sample.width < n
                if has_unused:
                    own = peak_of(x, n)
                    rest = _sum_of_unused(x, sample.places, n, own, logits.ahead)
                    peak = own
                best = _best_class(x, n) if sample.has_wildcard else -math.inf
                top, has_nan = _fill_row(row, x, sample, best)
                top = top if top > -math.inf else peak
                statistics, tops[at - first] = rows.statistics + at * STATISTICS, top
                statistics[OFFSET], statistics[REST] = math.nan if has_nan else top, rest
                statistics[PEAK] = top if normalise and not has_unused else peak
                bests[at - first] = best
            if normalise:
                _normalise(rows, first, last, round_up(rows.row(first), sample.width), tops, logs)
            for at in range(first, last if sample.has_wildcard else 0):
                rows.row(at)[sample.width] = -wildcard_penalty if bests[at - first] > -math.inf else -math.inf
            for at in range(first, last if rows.unit else 0):
                _split_row(rows, at, source.read((first_row + at) * n, n), sample, tops[at - first])
    swap_float_mode(0, mode)


@inline
def _minor_flow(flows: Pointer, count: int) -> float:
    """1 less the dominant flow, to full relative accuracy."""
    total = splat(flows, 0.0)
    for lanes in vectors(flows, count):
        total += select(load_whole(flows, lanes) > _DOMINANT, 0.0, load_whole(flows, lanes))
    return lane_sum(total)


@kernel
def spread_flows(
    start: int,
    stop: int,
    out: Operand,
    streaming: bool,
    logits: Logits,
    targets: Targets,
    table: Table,
    totals: Float64s,
    weights: Float64s,
    scale: float,
    from_logits: bool,
) -> None:
    """Write every frame's gradient, softmax less flows, times `scale` and its sample's weight if any."""
    results = window(out, stack_like(out.data, WINDOW))
    source, n = window(logits.array, stack_like(logits.array.data, WINDOW)), targets.class_count
    staging, streams = stack_buffer(out.data, _STAGING), streaming and not out.mover
    mode = swap_float_mode(-1, flushing_bits())
    for task in range(start, stop):
        number, t = task // logits.frames, task % logits.frames
        sample, factor = targets.sample(number), scale * weights[number] if weights else scale
        rows, is_live = table.rows(number, sample), t < sample.frames and totals[number] != -math.inf
        factor = factor if totals[number] == totals[number] else math.nan
        for first in range(0, n, WINDOW):
            count, position = min(WINDOW, n - first), task * n + first
            grad = results.place(position, count)
            if not is_live:
                clear_span(grad, count, streams)
                results.write(position, count)
                continue
            flows, statistics = rows.row(t), rows.statistics + t * STATISTICS
            peak, rest = statistics[PEAK], statistics[REST]
            x = source.read(position, count) if from_logits else logits.array.data
            if from_logits:
                peaks, weight = splat(staging, peak), splat(staging, factor / (1.0 + rest))
                for lanes in vectors(staging, count):
                    prefetch_vector(x + (lanes.start + logits.ahead))
                    store_whole(staging, lanes, decay(load(x, lanes) - peaks, LOG2_E) * weight)
            else:
                for lanes in vectors(staging, count):
                    store_whole(staging, lanes, 0.0)
            for column in range(sample.width):
                at = sample.classes[column] - first
                if 0 <= at < count:
                    if flows[column] > _DOMINANT and from_logits and x[at] == peak:
                        # Near 1, both terms are best known as their distances from 1.
                        staging[at] = (_minor_flow(flows, rows.pitch) - rest / (1.0 + rest)) * factor
                    else:
                        staging[at] = staging[at] - flows[column] * factor
            for step in aligned_vectors(grad, count):
                store_result(grad, step, load_whole(staging, step), streams)
            results.write(position, count)
    swap_float_mode(0, mode)
    end_streaming(streams)
