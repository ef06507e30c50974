"""Copying and clearing elements that lie at equal distances."""

from __future__ import annotations

from .._compiler.functions import inline
from .._simd.lanes import aligned_vectors, vectors
from .._simd.memory import clear_bytes, copy_short, load, store, store_result
from .._simd.pointer import Pointer, itemsize, skip_bytes

# From this size the C library clears memory more quickly.
_LONG_BYTES = 8 << 10


@inline
def copy_span(out: Pointer, source: Pointer, count: int, streaming: bool) -> None:
    for lanes in aligned_vectors(out, count):
        store_result(out, lanes, load(source, lanes), streaming)


@inline
def clear_span(out: Pointer, count: int, streaming: bool) -> None:
    if count * itemsize(out) >= _LONG_BYTES and not streaming:
        clear_bytes(out, count * itemsize(out))
        return
    for lanes in aligned_vectors(out, count):
        store_result(out, lanes, 0, streaming)


@inline
def fill(buffer: Pointer, count: int, value: float) -> None:
    for lanes in vectors(buffer, count):
        store(buffer, lanes, value)


@inline
def copy_run(out: Pointer, out_step: int, source: Pointer, source_step: int, count: int) -> None:
    """Copy at least one word. The steps are in bytes."""
    size = itemsize(out)
    if out_step == size and source_step == size:
        if count * size <= 128:
            copy_short(out, source, count * size)
        else:
            for lanes in vectors(out, count):
                store(out, lanes, load(source, lanes))
    elif out_step == size and source_step == 0:
        fill(out, count, source[0])
    else:
        for at in range(count):
            skip_bytes(out, at * out_step)[0] = skip_bytes(source, at * source_step)[0]
