"""`index_select_strided` and its gradient: kernels for dense (outer, n, inner) arrays, and planners."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.frames import Records
from ..._compiler.functions import inline
from ..._core.planning.destination import copy_to_out, new_array, require_out, sparse, streams
from ..._core.planning.operand import Item, Mover
from ..._core.planning.stages import StageTable, aligned, run_stage
from ..._core.planning.strided import (
    has_shape,
    may_overlap,
    memory_order,
    merged,
    size_of,
    spliced,
    view,
    wrapped_axis,
)
from ..._core.spans import clear_span, copy_span
from ..._core.strategies.elementwise import CHUNK
from ..._core.windows import ENDLESS
from ..._runtime.calls import Call, numbers, stacked
from ..._runtime.faults import GRADIENT_SHAPE, INDEX, require
from ..._runtime.kernels import kernel, planner
from ..._runtime.signatures import WRITABLE, ZEROED, Int64s, Integers, Lengths, Out, Slot, Strided
from ..._simd.memory import end_streaming
from ..._simd.pointer import (
    LINE_BYTES,
    Pointer,
    address_of,
    as_bytes,
    itemsize,
    prefetch,
    skip_bytes,
    stack_buffer,
)

# The longest slab, n * inner, that `embed_interleaved` takes, and the words in one of its tasks.
_INTERLEAVED_SLAB, _STAGED = 256, 1024
_STAGING_BUFFER = _STAGED + 2 * _INTERLEAVED_SLAB
# The words that are cleared at once, and are still in cache when their rows follow.
_CLEARED = 16 * CHUNK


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
    inner, slab, limit = shape.inner, shape.n * shape.inner, min(stop * CHUNK, shape.size)
    # One long run of zeros is quicker than many that go around the rows.
    clears_all = clear and not streaming and shape.n >= 4
    for first in range(start * CHUNK, limit, _CLEARED):
        last = min(first + _CLEARED, limit)
        if clears_all:
            clear_span(out + first, last - first, False)
        for outer in range(first // slab, (last + slab - 1) // slab):
            begin, end = max(first, outer * slab), min(last, (outer + 1) * slab)
            row = outer * slab + index * inner
            row_begin, row_end = min(max(row, begin), end), min(max(row + inner, begin), end)
            if clear and not clears_all:
                clear_span(out + begin, row_begin - begin, streaming)
            copy_span(out + row_begin, g + (outer * inner + row_begin - row), row_end - row_begin, streaming)
            if clear and not clears_all:
                clear_span(out + row_end, end - row_end, streaming)
    end_streaming(streaming)


@kernel
def embed_interleaved(
    start: int,
    stop: int,
    out: Pointer,
    g: Pointer,
    index: int,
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
                prefetch(source + (outer * inner + _STAGED))
                slots[outer * slab] = source[outer * inner]
        copy_span(out + begin, buffer + (begin - first * slab), end - begin, streaming)
    end_streaming(streaming)


class Embed(NamedTuple):
    words: Mover
    rows: Slot
    interleaved: Slot
    copy: Records[StageTable]


@inline
def _slice(call: Call, x: Strided, index: int, axis: int) -> Strided:
    require(-x.shape[axis] <= index < x.shape[axis], INDEX)
    nothing, position = Integers(0, x.shape), index + x.shape[axis] if index < 0 else index
    shape, strides = (
        spliced(call, x.lengths(), axis, 1, nothing),
        spliced(call, Integers(x.ndim, x.strides), axis, 1, nothing),
    )
    return view(x, skip_bytes(x.data, position * x.strides[axis]), shape.length, shape.values, strides.values)


@planner
def plan_slice(call: Call, x: Strided, index: int, axis: int) -> None:
    """For `@njit` code. Python has NumPy make the view."""
    call.give(_slice(call, x, index, wrapped_axis(axis, x.ndim)), False)


@inline
def _as_words(call: Call, array: Strided, word: int) -> Strided:
    """With an axis for each item's words. Those of length 1 make room for it."""
    shape, strides, ndim = call.take(array.ndim + 1), call.take(array.ndim + 1), 0
    for axis in range(array.ndim):
        shape[ndim], strides[ndim] = array.shape[axis], array.strides[axis]
        ndim += array.shape[axis] != 1
    shape[ndim], strides[ndim] = array.itemsize // word, word
    return Strided(array.data, ndim + 1, shape, strides, word, array.flags, array.dtype, array.owner)


@inline
def _copy(call: Call, own: Embed, goal: Strided, source: Strided) -> None:
    arrays = stacked((aligned(source, source.ndim), aligned(goal, goal.ndim)))
    run_stage(call, own.copy, goal.lengths(), 0, arrays, goal.shape)


@inline
def _is_dense(call: Call, array: Strided, order: Int64s) -> bool:
    axes = merged(call, array.lengths(), array.strides, order, 0)
    return axes[2] == ENDLESS and (axes[0] == 1 or axes[1] == array.itemsize)


@inline
def _embed(call: Call, own: Embed, out: Strided, g: Strided, index: int, axis: int, is_cold: bool) -> None:
    order, g_order, word = memory_order(call, out), call.take(out.ndim), own.words.itemsize
    count, inner, clear = 0, 0, out.flags & ZEROED == 0
    for place in range(out.ndim):
        g_order[count] = order[place] - (order[place] > axis)
        count += order[place] != axis
        inner = out.itemsize // word if order[place] == axis else inner * out.shape[order[place]]
    if not (_is_dense(call, out, order) and _is_dense(call, g, g_order)):
        if clear:
            zero = Strided(as_bytes(numbers((0,))), 0, order, order, word, WRITABLE, 0, 0)
            _copy(call, own, _as_words(call, out, word), zero)
        _copy(call, own, _as_words(call, _slice(call, out, index, axis), word), _as_words(call, g, word))
        return
    n, size = out.shape[axis], size_of(out.lengths()) * out.itemsize // word
    shape, work, position = (
        Embedding(size, n, inner),
        (size + size // n) * word,
        index + n if index < 0 else index,
    )
    if n * inner <= _INTERLEAVED_SLAB and inner < 16:
        tasks, work = (size + LINE_BYTES + _STAGED - 2) // _STAGED, work + 32 * (size // n)
        embed_interleaved(
            call,
            own.interleaved,
            tasks,
            work,
            out=out.data,
            g=g.data,
            index=position,
            streaming=is_cold,
            shape=shape,
        )
    else:
        tasks = (size + CHUNK - 1) // CHUNK
        embed_rows(
            call,
            own.rows,
            tasks,
            work,
            out=out.data,
            g=g.data,
            index=position,
            clear=clear,
            streaming=is_cold,
            shape=shape,
        )


@planner
def plan_embedding(
    call: Call, table: Embed, x_shape: Lengths, index: int, out_grad: Strided, axis: int, out: Out
) -> None:
    size, along = size_of(x_shape), wrapped_axis(axis, x_shape.length)
    require(
        has_shape(out_grad, spliced(call, x_shape, along, 1, Integers(0, x_shape.values))), GRADIENT_SHAPE
    )
    require_out(call, out, x_shape)
    require(-x_shape.values[along] <= index < x_shape.values[along], INDEX)
    others, outers = memory_order(call, out_grad), 1.0
    for place in range(out_grad.ndim):
        others[place] += others[place] >= along
        outers *= x_shape.values[others[place]] if place < along else 1
    order, result = (
        spliced(call, Integers(out_grad.ndim, others), along, 0, Integers(1, numbers((along,)))).values,
        out,
    )
    is_usable = out.exists() and not may_overlap(out, out_grad)
    if not is_usable:
        result = new_array(
            call, out, x_shape, order, Item(out_grad.dtype, out_grad.itemsize), sparse(outers, out_grad, size)
        )
    if size:
        _embed(call, table, result, out_grad, index, along, streams(call, result, is_usable))
    call.give(copy_to_out(call, result, out, order, table.words), False)
