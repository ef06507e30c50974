"""The two passes over CTC logits: into the table, and from its flows to the gradient.

A task is one frame of one sample, and the logits' elements are counted in (B, T, D) order.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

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
from .targets import (
    FRAME_OFFSET,
    FRAME_PEAK,
    FRAME_REST,
    CtcSample,
    Table,
    TableRows,
    Targets,
    look_up,
    round_up,
)

# A window of the gradient in the working dtype, with room for a whole vector after it.
_STAGED_ELEMENTS = WINDOW + 64
# At most one class of a frame has more flow than this.
_DOMINANT = 0.75


class Logits(NamedTuple):
    array: Operand
    batch: int
    frames: int
    #: How many elements ahead a later frame lies, which is worth fetching now.
    ahead: int


@traced
def _sum_of_unused(x: Pointer, class_columns: Pointer, n: int, peak: float, ahead: int) -> float:
    """The exponentials of the classes that have no column."""

    def terms_at(lanes: Lanes) -> Vector:
        prefetch_vector(x + (lanes.start + ahead))
        is_unused = load(class_columns, lanes) < 0
        return decay(select(is_unused, load(x, lanes), -math.inf) - peak, LOG2_E)

    return sum_along(x, n, terms_at)


@inline
def _best_class(x: Pointer, n: int) -> float:
    """The largest value, or NaN if any is NaN or +inf."""
    tops = splat(x, -math.inf)
    bad_values = 0
    for lanes in vectors(x, n):
        values = load_padded(x, lanes, -math.inf)
        tops = maximum(values, tops)
        bad_values += count_lanes((values != values) | (values == math.inf))
    return math.nan if bad_values else np.float64(lane_max(tops))


@inline
def _fill_row(row: Pointer, x: Pointer, sample: CtcSample, least_top: float) -> tuple[float, bool]:
    """(what the row is relative to: the largest of `least_top` and its classes; whether it has NaN)"""
    tops = splat(row, least_top)
    for lanes in vectors(row, sample.width):
        values = to_64_bits(look_up(x, sample.classes, lanes))
        store_whole(row, lanes, values)
        tops = maximum(values, tops)
    top = lane_max(tops)
    shift = top if top > -math.inf else 0.0
    nans = 0
    for lanes in vectors(row, sample.width):
        values = load_padded(row, lanes, -math.inf) - shift
        store_whole(row, lanes, values)
        nans += count_lanes(values != values)
    return top, nans > 0 or math.isnan(least_top)


@inline
def _split_row(rows: TableRows, at: int, x: Pointer, sample: CtcSample, top: float) -> None:
    """Fill in a row's parts. Its values will not do: they have rounded `top` away from every mask."""
    fines = rows.fines(at)
    wholes = rows.wholes(at)
    for column in range(sample.width):
        value = np.float64(x[sample.classes[column]])
        fines[column], wholes[column] = split_sum(value, 0.0, -top, rows.unit)
    if sample.has_wildcard:
        column = sample.width
        fines[column], wholes[column] = split_sum(rows.row(at)[column], 0.0, 0.0, rows.unit)


@inline
def _normalise(rows: TableRows, first: int, last: int, width: int, tops: Pointer, logs: Pointer) -> None:
    """The columns are summed in float64, as the lattice sums them.

    Where paths share a frame's probability between them, its rounding then cancels.
    """
    for at in range(first, last):
        statistics = rows.statistics_of(at)
        statistics[FRAME_REST] += rest_of(rows.row(at), width, statistics[FRAME_PEAK] - tops[at - first], 0)
        logs[at - first] = statistics[FRAME_REST]
    find_log_totals(logs, logs, last - first)
    for at in range(first, last):
        statistics = rows.statistics_of(at)
        statistics[FRAME_OFFSET] = (statistics[FRAME_OFFSET] - statistics[FRAME_PEAK]) - logs[at - first]


@inline
def _gather_row(
    rows: TableRows, at: int, x: Pointer, n: int, sample: CtcSample, normalise: bool, ahead: int
) -> tuple[float, float]:
    """Fill a row's classes, and begin its statistics.

    Returns what the row is relative to, and the frame's best class if the sample has a wildcard.
    """
    peak = rest = 0.0
    has_unused = normalise and sample.width < n
    if has_unused:
        working_peak = peak_of(x, n)
        rest = _sum_of_unused(x, sample.class_columns, n, working_peak, ahead)
        peak = working_peak
    best = _best_class(x, n) if sample.has_wildcard else -math.inf
    top, has_nan = _fill_row(rows.row(at), x, sample, best)
    top = top if top > -math.inf else peak
    statistics = rows.statistics_of(at)
    statistics[FRAME_OFFSET] = math.nan if has_nan else top
    statistics[FRAME_REST] = rest
    statistics[FRAME_PEAK] = top if normalise and not has_unused else peak
    return top, best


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
    source = window(logits.array, stack_like(logits.array.data, WINDOW))
    n = targets.class_count
    tops = stack_buffer_64(table.values, BLOCK_ROWS)
    bests = stack_buffer_64(table.values, BLOCK_ROWS)
    logs = stack_buffer_64(table.values, BLOCK_ROWS)
    mode = swap_float_mode(-1, flushing_bits())
    last_member = min((stop - 1) // table.frames, logits.batch - first_sample - 1)
    for member in range(start // table.frames, last_member + 1):
        sample = targets.sample(first_sample + member)
        rows = table.rows(member, sample)
        first_task = member * table.frames
        first_row = (first_sample + member) * logits.frames + first_frame
        count = min(stop - first_task, table.frames, sample.frames - first_frame)
        for first in range(max(start - first_task, 0), count, BLOCK_ROWS):
            last = min(first + BLOCK_ROWS, count)
            for at in range(first, last):
                x = source.read((first_row + at) * n, n)
                tops[at - first], bests[at - first] = _gather_row(
                    rows, at, x, n, sample, normalise, logits.ahead
                )
            if normalise:
                _normalise(rows, first, last, round_up(rows.row(first), sample.width), tops, logs)
            if sample.has_wildcard:
                for at in range(first, last):
                    has_class = bests[at - first] > -math.inf
                    rows.row(at)[sample.width] = -wildcard_penalty if has_class else -math.inf
            if rows.unit:
                for at in range(first, last):
                    _split_row(rows, at, source.read((first_row + at) * n, n), sample, tops[at - first])
    swap_float_mode(0, mode)


@inline
def _minor_flow(flows: Pointer, count: int) -> float:
    """1 less the dominant flow, to full relative accuracy."""
    total = splat(flows, 0.0)
    for lanes in vectors(flows, count):
        total += select(load_whole(flows, lanes) > _DOMINANT, 0.0, load_whole(flows, lanes))
    return lane_sum(total)


@inline
def _stage_softmax(staged: Pointer, x: Pointer, count: int, peak: float, weight: float, ahead: int) -> None:
    peaks = splat(staged, peak)
    weights = splat(staged, weight)
    for lanes in vectors(staged, count):
        prefetch_vector(x + (lanes.start + ahead))
        store_whole(staged, lanes, decay(load(x, lanes) - peaks, LOG2_E) * weights)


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
    source = window(logits.array, stack_like(logits.array.data, WINDOW))
    n = targets.class_count
    staged = stack_buffer(out.data, _STAGED_ELEMENTS)
    streams = streaming and not out.mover
    mode = swap_float_mode(-1, flushing_bits())
    for task in range(start, stop):
        number = task // logits.frames
        t = task % logits.frames
        sample = targets.sample(number)
        rows = table.rows(number, sample)
        has_gradient = t < sample.frames and totals[number] != -math.inf
        factor = scale * weights[number] if weights else scale
        if math.isnan(totals[number]):
            factor = math.nan
        for first in range(0, n, WINDOW):
            count = min(WINDOW, n - first)
            position = task * n + first
            grad = results.place(position, count)
            if not has_gradient:
                clear_span(grad, count, streams)
                results.write(position, count)
                continue
            flows = rows.row(t)
            peak = rows.statistics_of(t)[FRAME_PEAK]
            rest = rows.statistics_of(t)[FRAME_REST]
            if from_logits:
                x = source.read(position, count)
                _stage_softmax(staged, x, count, peak, factor / (1.0 + rest), logits.ahead)
            else:
                x = logits.array.data  # never read
                for lanes in vectors(staged, count):
                    store_whole(staged, lanes, 0.0)
            for column in range(sample.width):
                at = sample.classes[column] - first
                if not 0 <= at < count:
                    continue
                if flows[column] > _DOMINANT and from_logits and x[at] == peak:
                    # Near 1, both terms are best known as their distances from 1.
                    staged[at] = (_minor_flow(flows, rows.pitch) - rest / (1.0 + rest)) * factor
                else:
                    staged[at] = staged[at] - flows[column] * factor
            for aligned in aligned_vectors(grad, count):
                store_result(grad, aligned, load_whole(staged, aligned), streams)
            results.write(position, count)
    swap_float_mode(0, mode)
    end_streaming(streams)
