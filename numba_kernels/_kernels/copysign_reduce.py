"""The gradient of `copysign` where x was broadcast: sign(x) * sum(sign(y) * g), in 64 bits."""

from __future__ import annotations

import math

from .._runtime.jit import Pointer, inline, kernel
from .._simd import (
    Lanes,
    Vector,
    holds_floats,
    lane_sum,
    load,
    load_padded,
    negate,
    select,
    skip_bytes,
    splat,
    stack_buffer_64,
    store,
    to_64_bits,
    vectors,
)
from .copysign import is_negative, is_not_finite, magnitude_bits
from .walk import along_run, first_stretch, next_stretch, run_length, run_offsets

#: The elements of x that one task sums into.
TILE = 2048
_OUT, _X, _Y, _G = 0, 1, 2, 3


@inline
def _signed(g: Pointer, y: Pointer, lanes: Lanes) -> Vector:
    terms = to_64_bits(load_padded(g, lanes, 0))
    return select(is_negative(y, lanes), negate(terms), terms)


@inline
def _add_across(
    sums: Pointer, width: int, g: Pointer, y: Pointer, summed: Pointer, first: int, last: int
) -> None:
    """Lanes lie along x's elements, for when those are the adjacent ones in g."""
    for lanes in vectors(sums, width):
        store(sums, lanes, 0)
    run, column, count, left = first_stretch(summed, first, last)
    while count > 0:
        at = run_offsets(summed, run)
        for term in range(column, column + count):
            gs = skip_bytes(g, at[_G] + term * summed[2 + _G])
            ys = skip_bytes(y, at[_Y] + term * summed[2 + _Y])
            for lanes in vectors(sums, width):
                store(sums, lanes, load(sums, lanes) + _signed(gs, ys, lanes))
        run, column, count, left = next_stretch(summed, run, left)


@inline
def _add_along(
    sums: Pointer, width: int, g: Pointer, y: Pointer, summed: Pointer, first: int, last: int
) -> None:
    """Lanes lie along the terms of each sum."""
    begin = first_stretch(summed, first, last)
    for element in range(width):
        total = splat(sums, 0)
        run, column, count, left = begin
        while count > 0:
            at = run_offsets(summed, run)
            gs = along_run(summed, _G, g + element, at[_G], column)
            ys = along_run(summed, _Y, y + element, at[_Y], column)
            for lanes in vectors(sums, count):
                total += _signed(gs, ys, lanes)
            run, column, count, left = next_stretch(summed, run, left)
        sums[element] = lane_sum(total)


@kernel
def copysign_grad_summed(
    start: int, stop: int, out: Pointer, x: Pointer, y: Pointer, g: Pointer,
    kept: Pointer, summed: Pointer,
    terms: int, block: int, tiles: int, block_step: int, across: bool,
) -> None:  # fmt: skip
    """A task is one of `tiles` tiles of the walk `kept`, and one block of the terms along `summed`.

    Both walks are over (out, x, y, g). Each block writes its own result, `block_step` bytes apart.
    """
    sums = stack_buffer_64(g, TILE)
    tiles_per_run = (run_length(kept) + TILE - 1) // TILE
    for task in range(start, stop):
        which, tile = task // tiles, task % tiles
        at, column = run_offsets(kept, tile // tiles_per_run), tile % tiles_per_run * TILE
        width = min(TILE, run_length(kept) - column)
        ys, gs = along_run(kept, _Y, y, at[_Y], column), along_run(kept, _G, g, at[_G], column)
        first, last = which * block, min((which + 1) * block, terms)
        if across:
            _add_across(sums, width, gs, ys, summed, first, last)
        else:
            _add_along(sums, width, gs, ys, summed, first, last)
        xs = along_run(kept, _X, x, at[_X], column)
        outs = along_run(kept, _OUT, out, at[_OUT] + which * block_step, column)
        for lanes in vectors(sums, width):
            total, magnitude = load(sums, lanes), magnitude_bits(xs, lanes)
            grad = select(magnitude == 0, 0, select(is_negative(xs, lanes), negate(total), total))
            if holds_floats(sums):
                grad = select(is_not_finite(xs, magnitude), math.nan, grad)
            store(outs, lanes, grad)
