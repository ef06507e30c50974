"""The gradient of `copysign` where x was broadcast: sign(x) * sum(sign(y) * g), in 64 bits."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._core.operand import WINDOW, Operand, Window, window
from ..._core.spans import fill
from ..._runtime.kernels import kernel
from ..._simd.lanes import vectors
from ..._simd.memory import load, load_whole, splat, store, store_whole
from ..._simd.pointer import Pointer, holds_floats, stack_buffer_64, stack_like
from ..._simd.vector import lane_sum, select, to_64_bits
from .kernels import Encoding

#: The elements of x that one task sums into.
GROUP = 1024


class Sums(NamedTuple):
    x: Encoding
    y: Encoding
    #: The elements of x, the terms of each, and the terms in one task.
    size: int
    terms: int
    section: int
    #: Whether y and g are seen as (terms, size), with lanes across x's elements, and not as (size, terms).
    across: bool
    #: Whether to add up the sections' partial sums, which an earlier job wrote.
    merges: bool


@traced
def _nan(like: Pointer) -> float:
    """Integer sums never need it: the plan refuses an x that is not finite."""
    return math.nan if holds_floats(like) else 0


@inline
def _add_terms(
    totals: Pointer, y: Window, g: Window, sums: Sums, element: int, count: int, term: int
) -> None:
    """For `count` elements of x from `element`, and the section that starts at `term`."""
    terms = min(sums.section, sums.terms - term)
    top, height, left, breadth = (
        (term, terms, element, count) if sums.across else (element, count, term, terms)
    )
    pitch = sums.size if sums.across else sums.terms
    for column in range(left, left + breadth, WINDOW):
        width = min(WINDOW, left + breadth - column)
        block = WINDOW // pitch if width == pitch else 1
        for first in range(0, height, block):
            rows, at = min(block, height - first), (top + first) * pitch + column
            ys, gs = y.read(at, rows * width), g.read(at, rows * width)
            for row in range(rows):
                total = splat(totals, 0)
                for lanes in vectors(totals, width):
                    values = to_64_bits(load(gs + row * width, lanes))
                    values = select(sums.y.is_negative(load(ys + row * width, lanes)), -values, values)
                    if sums.across:
                        store_whole(totals, lanes, load_whole(totals, lanes) + values)
                    else:
                        total += values
                if not sums.across:
                    totals[first + row] += lane_sum(total)


@kernel
def copysign_grad_summed(
    start: int, stop: int, partials: Pointer, out: Operand, x: Operand, y: Operand, g: Operand, sums: Sums
) -> None:
    """A task is (section, group). With several sections, their sums go to `partials` (sections, size)."""
    results, xs = window(out, stack_like(out.data, GROUP)), window(x, stack_like(x.data, GROUP))
    ys, gs = window(y, stack_like(y.data, WINDOW)), window(g, stack_like(g.data, WINDOW))
    totals, groups = stack_buffer_64(g.data, GROUP), (sums.size + GROUP - 1) // GROUP
    sections = (sums.terms + sums.section - 1) // sums.section
    for task in range(start, stop):
        section, element = task // groups, task % groups * GROUP
        count = min(GROUP, sums.size - element)
        fill(totals, min(count + 64, GROUP), 0)
        if sums.merges:
            for part in range(sections):
                for lanes in vectors(totals, count):
                    partial = load(partials + (part * sums.size + element), lanes)
                    store_whole(totals, lanes, load_whole(totals, lanes) + partial)
        else:
            _add_terms(totals, ys, gs, sums, element, count, section * sums.section)
        if sections > 1 and not sums.merges:
            for lanes in vectors(totals, count):
                store(partials + (section * sums.size + element), lanes, load_whole(totals, lanes))
            continue
        values, goal = xs.read(element, count), results.place(element, count)
        for lanes in vectors(totals, count):
            total, bits = load_whole(totals, lanes), load(values, lanes)
            grad = select(sums.x.is_zero(bits), 0, select(sums.x.is_negative(bits), -total, total))
            store(goal, lanes, select(sums.x.is_not_finite(bits), _nan(totals), grad))
        results.write(element, count)
