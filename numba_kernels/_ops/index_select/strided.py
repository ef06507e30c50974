"""The gradient of `index_select_strided`: its plan, and kernels for dense (outer, n, inner) arrays."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.arguments import as_axis, as_shape, check_shape
from ..._core.destination import Destination, deliver
from ..._core.dtypes import Array, Description, is_plain_data, native
from ..._core.elementwise import CHUNK, Copy, elementwise_job
from ..._core.layout import Layout, dense
from ..._core.plans import Plan, planner, with_copies
from ..._core.spans import clear_span, copy_span
from ..._runtime.kernels import kernel
from ..._runtime.memory import HUGE_PAGE
from ..._simd.memory import end_streaming
from ..._simd.pointer import LINE_BYTES, Pointer, address_of, itemsize, prefetch, stack_buffer
from .indices import as_position
from .selection import selected_order, selected_shape

# The longest slab, n * inner, that `embed_interleaved` takes, and the words in one of its tasks.
_INTERLEAVED_SLAB, _STAGED = 256, 1024
_STAGING_BUFFER = _STAGED + 2 * _INTERLEAVED_SLAB
_ZERO = np.zeros(1, np.int64)
_WHOLE_AXES: list[Any] = [(slice(None),) * count for count in range(64)]


class Embedding(NamedTuple):
    """In words."""

    size: int
    n: int
    inner: int


@kernel
def embed_rows(
    start: int,
    stop: int,
    out: Pointer,
    g: Pointer,
    index: int,
    clear: bool,
    streaming: bool,
    shape: Embedding,
) -> None:
    """out[o, index] = g[o], and zero elsewhere if `clear`. A task is a chunk of `out`."""
    first = start * CHUNK
    last = min(stop * CHUNK, shape.size)
    inner = shape.inner
    slab = shape.n * shape.inner
    for outer in range(first // slab, (last + slab - 1) // slab):
        begin, end = max(first, outer * slab), min(last, (outer + 1) * slab)
        row = outer * slab + index * inner
        row_begin, row_end = min(max(row, begin), end), min(max(row + inner, begin), end)
        if clear:
            clear_span(out + begin, row_begin - begin, streaming)
        copy_span(out + row_begin, g + (outer * inner + row_begin - row), row_end - row_begin, streaming)
        if clear:
            clear_span(out + row_end, end - row_end, streaming)
    end_streaming(streaming)


@kernel
def embed_interleaved(
    start: int,
    stop: int,
    out: Pointer,
    g: Pointer,
    index: int,
    clear: bool,
    streaming: bool,
    shape: Embedding,
) -> None:
    """`embed_rows` for short slabs, composed in a buffer whose zeros stay put, so it always clears.

    A task is `_STAGED` words of `out`, counted from the cache line before it so as to write whole lines.
    """
    inner, slab, shift = shape.inner, shape.n * shape.inner, address_of(out) % LINE_BYTES // itemsize(out)
    buffer = stack_buffer(out, _STAGING_BUFFER)
    clear_span(buffer, min(_STAGING_BUFFER, shape.size), False)
    for task in range(start, stop):
        begin, end = max(task * _STAGED - shift, 0), min((task + 1) * _STAGED - shift, shape.size)
        first = begin // slab
        for column in range(inner):
            slots, source = buffer + (index * inner + column), g + (first * inner + column)
            for outer in range((end + slab - 1) // slab - first):
                # The prefetch also stops LLVM from using scatter instructions, which are slower.
                prefetch(source + (outer * inner + _STAGED))
                slots[outer * slab] = source[outer * inner]
        copy_span(out + begin, buffer + (begin - first * slab), end - begin, streaming)
    end_streaming(streaming)


def is_interleaved(n: int, inner: int) -> bool:
    return n * inner <= _INTERLEAVED_SLAB and inner < 16


def interleaved_tasks(size: int) -> int:
    return -(-(size + LINE_BYTES - 1) // _STAGED)


def slice_at(x: Array, position: int, axis: int) -> Array:
    view: Array = x[_WHOLE_AXES[axis] + (position, ...)]
    return view


@planner(arrays=1)
def plan_strided_gradient(out: Layout | None, g: Layout, x_shape: Any, axis: Any) -> Plan:
    """The plan `(out, g, index)`."""
    shape, dtype = as_shape(x_shape, "x_shape"), native(g.dtype)
    axis = as_axis(axis, len(shape))
    check_shape(g, selected_shape(shape, axis, ()), "out_grad", "that of x without axis")
    others, n = [own + (own >= axis) for own in g.order], shape[axis]
    order, g = (*others[:axis], axis, *others[axis:]), g.converted(dtype) if is_plain_data(dtype) else g
    pages = math.prod(shape[own] for own in others[:axis]) + g.nbytes // HUGE_PAGE
    destination = Destination(out, Description(shape, dtype), order, apart=(g,), pages=pages)
    take, write = destination.take, _plan_writing(destination.layout, g, axis)

    def run(out: Any, g: Array, index: Any) -> Array:
        position = as_position(index, n)
        if write is None:
            slice_at(result := np.zeros(shape, dtype), position, axis)[...] = g
        else:
            result, is_cold, is_zero = take(out)
            write(result, g, position, not is_zero, is_cold)
        return result if out is None else deliver(result, out)

    return with_copies(run, g)


def _plan_writing(out: Layout, g: Layout, axis: int) -> Plan | None:
    """None where NumPy has to do it: for no elements, or for ones that are not plain bytes."""
    if not (out.size and is_plain_data(out.dtype)):
        return None
    words, terms, order = out.as_words(), g.as_words(), out.order
    if not (out.is_dense(order) and g.is_dense(selected_order(order, axis, 0))):
        zero = elementwise_job(Copy(), words, [dense((), words.dtype)])
        copy = elementwise_job(Copy(), words.without(axis), [terms])

        def in_two_passes(result: Array, g: Array, position: int, clear: bool, streaming: bool) -> None:
            if clear:
                zero(result, streaming, _ZERO)
            copy(slice_at(np.asarray(result), position, axis), False, g)

        return in_two_passes
    inner = words.shape[-1] * math.prod(out.shape[own] for own in order[order.index(axis) + 1 :])
    shape, work = Embedding(words.size, out.shape[axis], inner), out.nbytes + g.nbytes
    arguments = {
        "out": words.dtype,
        "g": words.dtype,
        "index": ...,
        "clear": ...,
        "streaming": ...,
        "shape": shape,
    }
    if is_interleaved(shape.n, inner):
        return embed_interleaved.job(interleaved_tasks(shape.size), work + 32 * g.size, **arguments)
    return embed_rows.job(-(-shape.size // CHUNK), work, **arguments)
