"""The strategy for rows that are not contiguous, or too long for one thread: lanes lie across rows.

A panel is some of the n elements of up to `PANEL_WIDTH` neighbouring rows, its columns. It is read a strip
at a time, in memory order, with the running values in small buffers. Where `inner` is too short to fill
vectors, a strip folds in several elements of each row, whose partial results are combined afterwards.
A very long contiguous row is the case inner = 1.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._runtime.kernels import kernel
from ..._simd.elementary import decay
from ..._simd.lanes import aligned_vectors, vectors
from ..._simd.memory import end_streaming, load, load_whole, splat, store, store_result, store_whole
from ..._simd.pointer import Pointer, prefetch_vector, stack_buffer, stack_like
from ..._simd.system import flushing_bits, swap_float_mode
from ..._simd.vector import maximum, select
from ..operand import Operand, Window, contiguous, window
from ..spans import fill
from .formula import STATISTICS, Formula, Group, Inputs, Statistics, lowest
from .sums import RUN, carry, settle, split_ones

PANEL_WIDTH = 1024
_STATISTICS = STATISTICS * PANEL_WIDTH
# A strided panel of up to this many elements is gathered once, and not in each pass.
_GATHERED = 4096
#: Rows that are cut into sections take two jobs, with `merge_sections` between them.
REDUCE, FINISH = 1, 2


class Panels(NamedTuple):
    n: int
    inner: int
    #: The elements of each row in a strip: a power of two with fold * inner <= PANEL_WIDTH, or 1.
    fold: int
    #: The elements of each row in a panel.
    section: int
    phases: int


class Panel(NamedTuple):
    #: The positions of its first element, and past its last.
    begin: int
    end: int
    #: The elements from one strip to the next, and in a whole strip.
    pitch: int
    width: int
    columns: int


@inline
def _copy(goal: Pointer, source: Pointer, count: int) -> None:
    for lanes in vectors(goal, count):
        store(goal, lanes, load(source, lanes))


@inline
def _combine_folds(values: Pointer, panel: Panel, by_maximum: bool) -> None:
    """Reduce each column's folds pairwise, leaving the results in the first `columns` values."""
    half = panel.width
    while half > panel.columns:
        half //= 2
        for lanes in vectors(values, half):
            low, high = load(values, lanes), load(values + half, lanes)
            store(values, lanes, maximum(low, high) if by_maximum else low + high)


@inline
def _repeat_over_folds(values: Pointer, panel: Panel) -> None:
    """Turn one value a column into one for each position in a strip."""
    done = panel.columns
    while done < panel.width:
        _copy(values + done, values, done)
        done *= 2


@inline
def _panel_peaks(peaks: Pointer, formula: Formula, inputs: Inputs, panel: Panel) -> None:
    for lanes in vectors(peaks, panel.width):
        store_whole(peaks, lanes, lowest(peaks))
    for at in range(panel.begin, panel.end, panel.pitch):
        count = min(panel.width, panel.end - at)
        spans = inputs.read(at, count)
        for lanes in vectors(peaks, count):
            prefetch_vector(spans.a + (panel.pitch + lanes.start))
            store_whole(peaks, lanes, maximum(formula.candidate(spans, lanes), load_whole(peaks, lanes)))
    _combine_folds(peaks, panel, True)
    _repeat_over_folds(peaks, panel)


@inline
def _panel_sums(
    totals: Pointer, formula: Formula, which: int, inputs: Inputs, panel: Panel, peaks: Pointer
) -> None:
    """`row_sum` of every column."""
    runs, errors = stack_buffer(totals, PANEL_WIDTH), stack_buffer(totals, PANEL_WIDTH)
    ones, unit = stack_buffer(totals, PANEL_WIDTH), formula.unit(which)
    for lanes in vectors(totals, panel.width):
        store_whole(totals, lanes, 0.0)
        store_whole(errors, lanes, 0.0)
        store_whole(runs, lanes, 0.0)
        store_whole(ones, lanes, 0.0)
    for first in range(panel.begin, panel.end, RUN * panel.pitch):
        last = min(first + RUN * panel.pitch, panel.end)
        for at in range(first, last, panel.pitch):
            count = min(panel.width, panel.end - at)
            spans = inputs.read(at, count)
            for lanes in vectors(totals, count):
                prefetch_vector(spans.a + (panel.pitch + lanes.start))
                if not formula.has_peak():
                    prefetch_vector(spans.b + (panel.pitch + lanes.start))
                term = formula.term(which, spans, lanes, load_whole(peaks, lanes))
                if unit:
                    is_one, term = split_ones(term, unit)
                    store_whole(ones, lanes, load_whole(ones, lanes) + select(is_one, splat(ones, 1.0), 0.0))
                store_whole(runs, lanes, load_whole(runs, lanes) + term)
        for lanes in vectors(totals, panel.width):
            total, error = carry(
                load_whole(totals, lanes), load_whole(errors, lanes), load_whole(runs, lanes)
            )
            store_whole(totals, lanes, settle(total, error) if last == panel.end else total)
            store_whole(errors, lanes, error)
            store_whole(runs, lanes, 0.0)
    _combine_folds(totals, panel, False)
    if unit:
        _combine_folds(ones, panel, False)
        for lanes in vectors(totals, panel.columns):
            store_whole(totals, lanes, load_whole(totals, lanes) + (load_whole(ones, lanes) - 1.0))


@kernel
def reduce_panels(
    start: int, stop: int, partials: Pointer, out: Operand, streaming: bool,
    a: Operand, b: Operand, c: Operand, formula: Formula, panels: Panels,
) -> None:  # fmt: skip
    """A task is a panel: (outer, section, columns). `partials` is (outer, sections, 2, inner)."""
    results = window(out, stack_like(out.data, PANEL_WIDTH))
    first_input = window(a, stack_like(a.data, _GATHERED))
    second_input = window(b, stack_like(b.data, PANEL_WIDTH))
    third_input = window(c, stack_like(c.data, PANEL_WIDTH))
    statistics = Statistics(stack_buffer(a.data, _STATISTICS), PANEL_WIDTH)
    n, inner, peaks, streams = panels.n, panels.inner, statistics.peaks, streaming and not out.mover
    sections, across = (n + panels.section - 1) // panels.section, (inner + PANEL_WIDTH - 1) // PANEL_WIDTH
    mode = swap_float_mode(-1, flushing_bits())
    fill(peaks, PANEL_WIDTH, 0.0)
    for task in range(start, stop):
        part, column = task // across, task % across * PANEL_WIDTH
        outer, first = part // sections, part % sections * panels.section
        columns, corner = min(PANEL_WIDTH, inner - column), outer * n * inner + column
        end = corner + (min(first + panels.section, n) - 1) * inner + columns
        panel = Panel(corner + first * inner, end, panels.fold * inner, panels.fold * columns, columns)
        own = first_input
        if a.mover and across == 1 and end - panel.begin <= _GATHERED:
            own = Window(contiguous(own.read(panel.begin, end - panel.begin) + -panel.begin), own.buffer)
        inputs = Inputs(own, second_input, third_input)
        if panels.phases & REDUCE:
            if formula.has_peak():
                _panel_peaks(peaks, formula, inputs, panel)
            for which in range(formula.sums()):
                _panel_sums(statistics.sums(which), formula, which, inputs, panel, peaks)
        if panels.phases != REDUCE | FINISH:
            saved = partials + (2 * (part if panels.phases == REDUCE else outer * sections) * inner + column)
            for plane in range(2):
                here, there = peaks + plane * PANEL_WIDTH, saved + plane * inner
                _copy(
                    there if panels.phases == REDUCE else here,
                    here if panels.phases == REDUCE else there,
                    columns,
                )
            if panels.phases == REDUCE or (first and not out.data):
                continue
        group = Group(columns, outer * inner + column, 1, corner, 1, inner)
        formula.finish(statistics, group, a, c)
        if not out.data:
            continue
        for plane in range(4 if panels.fold > 1 else 0):
            _repeat_over_folds(peaks + plane * PANEL_WIDTH, panel)
        for at in range(panel.begin, panel.end, panel.pitch):
            count = min(panel.width, panel.end - at)
            spans, goal = inputs.read(at, count), results.place(at, count)
            for lanes in aligned_vectors(goal, count):
                factors = statistics.across(lanes)
                term = formula.term(0, spans, lanes, factors.peak)
                store_result(goal, lanes, formula.result(spans, lanes, factors, term), streams)
            results.write(at, count)
        formula.amend(statistics, group, out)
    swap_float_mode(0, mode)
    end_streaming(streams)


@kernel
def merge_sections(
    start: int, stop: int, partials: Pointer, rate: float, unit: float, sections: int, inner: int
) -> None:
    """Leave each row's peak and sum, less `unit`, in its first section. A task is an outer.

    Terms are 2**(rate * (x - peak)). A gradient's peaks are all 0, which makes this a plain sum.
    """
    for outer in range(start, stop):
        slab = partials + 2 * outer * sections * inner
        for lanes in vectors(slab, inner):
            peak, total, error, ones = lowest(slab), splat(slab, 0.0), splat(slab, 0.0), splat(slab, -1.0)
            for section in range(sections):
                peak = maximum(load(slab + 2 * section * inner, lanes), peak)
            for section in range(sections):
                own = slab + 2 * section * inner
                factor = decay(load(own, lanes) - peak, rate)
                is_one, lesser = split_ones(factor, 1.0)
                ones = select(is_one, ones + 1.0, ones)
                total, error = carry(total, error, load(own + inner, lanes) * factor + lesser * unit)
            store(slab, lanes, peak)
            store(slab + inner, lanes, settle(total, error) + ones * unit)
