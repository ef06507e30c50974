"""Kernels that move data without reading it as numbers, compiled per item size.

Arrays are contiguous and seen as (outer, n, inner), where the indices select along n.
"""

from __future__ import annotations

from .._runtime.jit import Pointer, Words, inline, kernel
from .._simd import (
    address_of,
    aligned_vectors,
    end_streaming,
    itemsize,
    load,
    prefetch,
    skip_bytes,
    stack_buffer,
    store_result,
    vector_width,
)
from .walk import CHUNK, along_run, first_stretch, next_stretch, run_offsets

#: How many rows ahead a kernel asks for a row at a random place.
ROWS_AHEAD = 16
#: The longest slab, n * inner, that `embed_interleaved` takes.
INTERLEAVED_SLAB = 256
STAGED = 1024
_STAGING_BUFFER = STAGED + 2 * INTERLEAVED_SLAB


@inline
def wrapped(index: int, n: int) -> int:
    return index + n if index < 0 else index


@inline
def prefetch_vector(at: Pointer) -> None:
    for offset in range(0, vector_width(at) * itemsize(at), 64):
        prefetch(skip_bytes(at, offset))


@inline
def prefetch_row(row: Pointer, count: int) -> None:
    """Ask for a row's first cache lines; the processor follows a longer row by itself."""
    for offset in range(0, min(count * itemsize(row) + 48, 512), 64):
        prefetch(skip_bytes(row, offset))


@inline
def prefetch_boundary(out: Pointer) -> None:
    """Ask for the lines where two streamed spans meet: partial vectors cannot bypass the cache."""
    prefetch(out)
    prefetch(skip_bytes(out, -64))


@inline
def copy_span(out: Pointer, source: Pointer, count: int, streaming: bool) -> None:
    for lanes in aligned_vectors(out, count):
        store_result(out, lanes, load(source, lanes), streaming)


@inline
def clear_span(out: Pointer, count: int, streaming: bool) -> None:
    for lanes in aligned_vectors(out, count):
        store_result(out, lanes, 0, streaming)


@kernel
def copy_walk(
    start: int, stop: int, out: Words, source: Words, walk: Pointer, size: int, streaming: bool
) -> None:
    """A task is a chunk of the walk over (out, source)."""
    run, column, count, left = first_stretch(walk, start * CHUNK, min(stop * CHUNK, size))
    while count > 0:
        at = run_offsets(walk, run)
        outs = along_run(walk, 0, out, at[0], column)
        copy_span(outs, along_run(walk, 1, source, at[1], column), count, streaming)
        run, column, count, left = next_stretch(walk, run, left)
    end_streaming(streaming)


@kernel
def gather(
    start: int, stop: int, out: Words, x: Words, index: Pointer,
    n: int, picks: int, inner: int, streaming: bool,
) -> None:  # fmt: skip
    """out[o, i] = x[o, index[i]]. A task is one (o, i)."""
    ahead = min(ROWS_AHEAD, 1 + 4096 // (inner * itemsize(x)))
    for outer in range(start // picks, (stop + picks - 1) // picks):
        first, last = max(start - outer * picks, 0), min(stop - outer * picks, picks)
        source, rows = x + outer * n * inner, out + outer * picks * inner
        if inner == 1:
            # Dense picks will want all of the next slab, in an order no processor can predict.
            step = n * itemsize(x) // picks if n <= 8 * picks else 0
            for i in range(first, last):
                prefetch(skip_bytes(source + n, i * step))
                rows[i] = source[wrapped(index[i], n)]
            continue
        for i in range(first, last):
            row = source + wrapped(index[i], n) * inner
            later = source + wrapped(index[min(i + ahead, picks - 1)], n) * inner
            for lanes in aligned_vectors(rows + i * inner, inner):
                prefetch_vector(later + lanes.start)
                store_result(rows + i * inner, lanes, load(row, lanes), streaming)
    end_streaming(streaming)


@kernel
def embed_rows(
    start: int, stop: int, out: Words, g: Words,
    size: int, n: int, inner: int, index: int, clear: bool, streaming: bool,
) -> None:  # fmt: skip
    """out[o, index] = g[o], and zero elsewhere if `clear`. A task is a chunk of `out`."""
    first, last, slab = start * CHUNK, min(stop * CHUNK, size), n * inner
    for outer in range(first // slab, (last + slab - 1) // slab):
        begin, end = max(first, outer * slab), min(last, (outer + 1) * slab)
        row = outer * slab + index * inner
        row_begin, row_end = min(max(row, begin), end), min(max(row + inner, begin), end)
        if clear:
            clear_span(out + begin, row_begin - begin, streaming)
        source = g + (outer * inner + row_begin - row)
        copy_span(out + row_begin, source, row_end - row_begin, streaming)
        if clear:
            clear_span(out + row_end, end - row_end, streaming)
    end_streaming(streaming)


@kernel
def embed_interleaved(
    start: int, stop: int, out: Words, g: Words, size: int, n: int, inner: int, index: int, streaming: bool
) -> None:
    """`embed_rows` for short slabs, composed in a buffer whose zeros stay put.

    A task is `STAGED` words of `out`, counted from the cache line before it so as to write whole lines.
    """
    slab, shift = n * inner, address_of(out) % 64 // itemsize(out)
    buffer = stack_buffer(out, _STAGING_BUFFER)
    clear_span(buffer, _STAGING_BUFFER, False)
    for task in range(start, stop):
        begin, end = max(task * STAGED - shift, 0), min((task + 1) * STAGED - shift, size)
        first = begin // slab
        for column in range(inner):
            slots, source = buffer + (index * inner + column), g + (first * inner + column)
            for outer in range((end + slab - 1) // slab - first):
                # The prefetch also stops LLVM from using scatter instructions, which are slower.
                prefetch(source + (outer * inner + STAGED))
                slots[outer * slab] = source[outer * inner]
        copy_span(out + begin, buffer + (begin - first * slab), end - begin, streaming)
    end_streaming(streaming)
