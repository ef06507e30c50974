"""Reading a broadcast `where` mask without expanding it. With None for a mask, all this compiles away."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import overload

from .._runtime.jit import Pointer, inline
from .._simd import (
    Lanes,
    Vector,
    lane_max,
    load,
    load_padded,
    select,
    skip_bytes,
    vector_width,
    vectors,
    with_registers,
)
from .move import copy_span
from .walk import along_run, first_stretch, next_stretch, run_offsets

#: The most elements that `window` assembles.
WINDOW = 1 << 14
_INLINE = {"forceinline": True, "error_model": "numpy"}


@inline
def _window(mask: Pointer, walk: Pointer, start: int, size: int, buffer: Pointer) -> Pointer:
    run, column, count, left = first_stretch(walk, start, start + size)
    if left == 0 and walk[2] == 1:
        return skip_bytes(mask, run_offsets(walk, run)[0] + column)
    while count > 0:
        stretch = along_run(walk, 0, mask, run_offsets(walk, run)[0], column)
        copy_span(buffer + (size - left - count), stretch, count, False)
        run, column, count, left = next_stretch(walk, run, left)
    return buffer


@inline
def _reach(keep: Pointer, rows: int, n: int) -> int:
    flags = with_registers(keep, 1)
    width = vector_width(flags)
    for first in range((n - 1) // width * width, 0, -width):
        end = min(first + width, n)
        for row in range(rows):
            for lanes in vectors(flags, end - first):
                if lane_max(load_padded(flags + (row * n + first), lanes, 0)):
                    return end
    return min(width, n)


def window(mask: Pointer, walk: Pointer, start: int, size: int, buffer: Pointer) -> Pointer:
    """The mask for `size` elements from flat position `start`, as contiguous bytes.

    That is the mask's own memory where it is contiguous, and otherwise a copy in `buffer`.
    """
    raise NotImplementedError


def reach(keep: Pointer, rows: int, n: int) -> int:
    """A length from 1 to `n`, beyond which `rows` consecutive rows of `n` are all masked out."""
    raise NotImplementedError


def shifted(keep: Pointer, offset: int) -> Pointer:
    """`keep + offset`."""
    raise NotImplementedError


def kept(keep: Pointer, lanes: Lanes, values: Vector, otherwise: float) -> Vector:
    """`values`, with `otherwise` in the lanes that are masked out."""
    raise NotImplementedError


def _implement(function: Any, masked: Any, unmasked: Any) -> None:
    def choose(*args: Any) -> Any:
        return unmasked if args[0] == types.none else masked

    overload(function, jit_options=_INLINE, strict=False)(choose)


_implement(
    window,
    lambda mask, walk, start, size, buffer: _window(mask, walk, start, size, buffer),
    lambda mask, walk, start, size, buffer: None,
)
_implement(reach, lambda keep, rows, n: _reach(keep, rows, n), lambda keep, rows, n: n)
_implement(shifted, lambda keep, offset: keep + offset, lambda keep, offset: None)
_implement(
    kept,
    lambda keep, lanes, values, otherwise: select(load(keep, lanes) != 0, values, otherwise),
    lambda keep, lanes, values, otherwise: values,
)
