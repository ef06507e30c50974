"""`copysign` and its gradient, on bit patterns, so that every value and NaN payload is exact."""

from __future__ import annotations

from .._runtime.jit import Pointer, inline, kernel
from .._simd import (
    Lanes,
    Vector,
    address_of,
    aligned_vectors,
    as_words,
    end_streaming,
    holds_floats,
    holds_signs,
    infinity_bits,
    itemsize,
    load,
    negate,
    pointer_like,
    select,
    store_result,
    strided,
)
from .walk import CHUNK, along_run, first_stretch, next_stretch, run_offsets


@inline
def is_negative(values: Pointer, lanes: Lanes) -> Vector:
    """The sign bits, so -0.0 and -NaN count. bool and unsigned values have none."""
    return (load(as_words(values), lanes) < 0) & holds_signs(values)


@inline
def magnitude_bits(x: Pointer, lanes: Lanes) -> Vector:
    """Floats without their sign bit, and integers as they are: 0 only for a zero."""
    return load(as_words(x), lanes) & (~(-1 << (8 * itemsize(x) - 1)) if holds_floats(x) else -1)


@inline
def is_not_finite(x: Pointer, magnitude: Vector) -> Vector:
    return (magnitude >= infinity_bits(x)) & holds_floats(x)


@inline
def _negated_where(flip: Vector, values: Pointer, lanes: Lanes) -> Vector:
    bits = load(as_words(values), lanes)
    negated = bits ^ (-1 << (8 * itemsize(values) - 1)) if holds_floats(values) else negate(bits)
    return select(flip, negated, bits)


@inline
def _copysign_run(x: Pointer, y: Pointer, out: Pointer, count: int, streaming: bool) -> None:
    for lanes in aligned_vectors(as_words(out), count):
        flip = (is_negative(x, lanes) ^ is_negative(y, lanes)) & holds_signs(x)
        store_result(as_words(out), lanes, _negated_where(flip, x, lanes), streaming)


@kernel
def copysign_contiguous(start: int, stop: int, x: Pointer, y: Pointer, out: Pointer) -> None:
    """A task is one element. This spares smaller calls the building of a walk."""
    _copysign_run(x + start, y + start, out + start, stop - start, False)


@kernel
def copysign_walk(
    start: int, stop: int, out: Pointer, x: Pointer, y: Pointer, walk: Pointer,
    size: int, streaming: bool,
) -> None:  # fmt: skip
    """A task is a chunk of the walk over (out, x, y)."""
    run, column, count, left = first_stretch(walk, start * CHUNK, min(stop * CHUNK, size))
    while count > 0:
        at = run_offsets(walk, run)
        xs, ys = along_run(walk, 1, x, at[1], column), along_run(walk, 2, y, at[2], column)
        _copysign_run(xs, ys, along_run(walk, 0, out, at[0], column), count, streaming)
        run, column, count, left = next_stretch(walk, run, left)
    end_streaming(streaming)


@kernel
def copysign_grad_walk(
    start: int, stop: int, out: Pointer, x: Pointer, y: Pointer, g: Pointer, walk: Pointer,
    size: int, streaming: bool,
) -> None:  # fmt: skip
    """The gradient where x is not broadcast. A task is a chunk of the walk over (out, x, y, g)."""
    quiet_nan = infinity_bits(g) | (infinity_bits(g) >> 1)
    run, column, count, left = first_stretch(walk, start * CHUNK, min(stop * CHUNK, size))
    while count > 0:
        at = run_offsets(walk, run)
        xs, ys = along_run(walk, 1, x, at[1], column), along_run(walk, 2, y, at[2], column)
        outs = as_words(along_run(walk, 0, out, at[0], column))
        gs = along_run(walk, 3, g, at[3], column)
        for lanes in aligned_vectors(outs, count):
            grad = _negated_where(is_negative(xs, lanes) ^ is_negative(ys, lanes), gs, lanes)
            magnitude = magnitude_bits(xs, lanes)
            grad = select(is_not_finite(xs, magnitude), quiet_nan, select(magnitude == 0, 0, grad))
            store_result(outs, lanes, grad, streaming)
        run, column, count, left = next_stretch(walk, run, left)
    end_streaming(streaming)


def ufunc_loop(operands: Pointer, dimensions: Pointer, steps: Pointer, like: Pointer) -> None:
    """A NumPy inner loop. Its last argument, which NumPy leaves null, only lends its type."""
    x = strided(pointer_like(like, operands[0]), steps[0])
    y = strided(pointer_like(like, operands[1]), steps[1])
    out = strided(pointer_like(like, operands[2]), steps[2])
    count = dimensions[0]
    # `reduce` and `accumulate` feed each result into the next, which a vector would skip.
    stretch = 1 if _feeds(out, x, count) or _feeds(out, y, count) else max(count, 1)
    for first in range(0, count, stretch):
        _copysign_run(x + first, y + first, out + first, stretch, False)


@inline
def _feeds(out: Pointer, operand: Pointer, count: int) -> bool:
    """Whether writing `out` may change elements of `operand` that are still to be read."""
    out_first, out_last = address_of(out), address_of(out + (count - 1))
    first, last = address_of(operand), address_of(operand + (count - 1))
    if first == out_first and last == out_last:
        return first == last
    return min(first, last) <= max(out_first, out_last) and min(out_first, out_last) <= max(first, last)
