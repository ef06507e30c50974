"""The gradient of `index_select_strided`: its two kernels for dense arrays, and then the planners.

    x_grad[outer, index, inner] = out_grad[outer, inner], and all else is 0

They move words without reading them as numbers. A slab is the n * inner words of one outer.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.frames import Records
from ..._compiler.functions import inline
from ..._core.planning.destination import copy_to_out, new_array, require_out, sparse, streams
from ..._core.planning.operand import Item, Mover
from ..._core.planning.stages import StageTable, aligned, no_numbers, run_stage
from ..._core.planning.strided import (
    NO_AXES,
    has_shape,
    is_contiguous,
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
    words_at,
)

# The longest slab and row that `fill_short_slabs` takes, and the words in one of its tasks.
_SHORT_SLAB, _SHORT_ROW, _COMPOSED = 256, 15, 1024
_COMPOSING_BUFFER = _COMPOSED + 2 * _SHORT_SLAB
# The words that are cleared at once, and are still in cache when their rows follow.
_CLEARED = 16 * CHUNK


class DenseShape(NamedTuple):
    """That of `x_grad`, in words."""

    size: int
    n: int
    inner: int


@kernel
def fill_long_slabs(
    start: int,
    stop: int,
    x_grad: Pointer,
    out_grad: Pointer,
    index: int,
    clear: bool,
    streaming: bool,
    shape: DenseShape,
) -> None:
    """The zeros are written only if `clear`. A task is a chunk of `x_grad`."""
    inner = shape.inner
    slab = shape.n * inner
    limit = min(stop * CHUNK, shape.size)
    # One long run of zeros is quicker than many that go around the rows.
    clears_ahead = clear and not streaming and shape.n >= 4
    clears_around = clear and not clears_ahead
    for first in range(start * CHUNK, limit, _CLEARED):
        last = min(first + _CLEARED, limit)
        if clears_ahead:
            clear_span(x_grad + first, last - first, False)
        for outer in range(first // slab, (last + slab - 1) // slab):
            begin, end = max(first, outer * slab), min(last, (outer + 1) * slab)
            row = outer * slab + index * inner
            row_begin, row_end = min(max(row, begin), end), min(max(row + inner, begin), end)
            if clears_around:
                clear_span(x_grad + begin, row_begin - begin, streaming)
            source = out_grad + (outer * inner + row_begin - row)
            copy_span(x_grad + row_begin, source, row_end - row_begin, streaming)
            if clears_around:
                clear_span(x_grad + row_end, end - row_end, streaming)
    end_streaming(streaming)


@kernel
def fill_short_slabs(
    start: int, stop: int, x_grad: Pointer, out_grad: Pointer, index: int, streaming: bool, shape: DenseShape
) -> None:
    """Slabs are composed in a buffer whose zeros stay put, so it always writes those.

    A task is `_COMPOSED` words of `x_grad`, counted from the cache line before it so as to write whole lines.
    """
    inner = shape.inner
    slab = shape.n * inner
    into_line = (address_of(x_grad) % LINE_BYTES) // itemsize(x_grad)
    buffer = stack_buffer(x_grad, _COMPOSING_BUFFER)
    clear_span(buffer, min(_COMPOSING_BUFFER, shape.size), False)
    for task in range(start, stop):
        begin = max(task * _COMPOSED - into_line, 0)
        end = min((task + 1) * _COMPOSED - into_line, shape.size)
        first_outer = begin // slab
        for column in range(inner):
            goal = buffer + (index * inner + column)
            source = out_grad + (first_outer * inner + column)
            for outer in range((end + slab - 1) // slab - first_outer):
                prefetch(source + (outer * inner + _COMPOSED))
                goal[outer * slab] = source[outer * inner]
        copy_span(x_grad + begin, buffer + (begin - first_outer * slab), end - begin, streaming)
    end_streaming(streaming)


class StridedGradTable(NamedTuple):
    words: Mover
    long_slabs: Slot
    short_slabs: Slot
    #: For arrays that are not dense.
    copy: Records[StageTable]


@planner
def plan_strided_grad(
    call: Call, table: StridedGradTable, x_shape: Lengths, index: int, out_grad: Strided, axis: int, out: Out
) -> None:
    size = size_of(x_shape)
    axis = wrapped_axis(axis, x_shape.length)
    require(has_shape(out_grad, _without(call, x_shape, axis)), GRADIENT_SHAPE)
    require_out(call, out, x_shape)
    index = _wrapped_index(index, x_shape.values[axis])
    order = _result_order(call, out_grad, axis)
    x_grad = out
    is_out_usable = out.exists() and not may_overlap(out, out_grad)
    if not is_out_usable:
        outers = 1.0
        for rank in range(axis):
            outers *= x_shape.values[order[rank]]
        item = Item(out_grad.dtype, out_grad.itemsize)
        x_grad = new_array(call, out, x_shape, order, item, sparse(outers, out_grad, size))
    if size:
        _fill(call, table, x_grad, out_grad, index, axis, streams(call, x_grad, is_out_usable))
    call.give(copy_to_out(call, x_grad, out, order, table.words), False)


@planner
def plan_strided_view(call: Call, x: Strided, index: int, axis: int) -> None:
    """`index_select_strided` for `@njit` code. Python has NumPy make the view."""
    axis = wrapped_axis(axis, x.ndim)
    call.give(_slice_at(call, x, _wrapped_index(index, x.shape[axis]), axis), False)


@inline
def _wrapped_index(index: int, n: int) -> int:
    require(-n <= index < n, INDEX)
    return index + n if index < 0 else index


@inline
def _without(call: Call, values: Integers, axis: int) -> Integers:
    return spliced(call, values, axis, 1, Integers(0, words_at(0)))


@inline
def _slice_at(call: Call, x: Strided, index: int, axis: int) -> Strided:
    shape = _without(call, x.lengths(), axis)
    strides = _without(call, Integers(x.ndim, x.strides), axis)
    return view(x, skip_bytes(x.data, index * x.strides[axis]), shape.length, shape.values, strides.values)


@inline
def _result_order(call: Call, out_grad: Strided, axis: int) -> Int64s:
    """The memory order of `out_grad`, with `axis` at its own rank."""
    others = memory_order(call, out_grad)
    for rank in range(out_grad.ndim):
        others[rank] += others[rank] >= axis
    return spliced(call, Integers(out_grad.ndim, others), axis, 0, Integers(1, numbers((axis,)))).values


@inline
def _fill(
    call: Call,
    table: StridedGradTable,
    x_grad: Strided,
    out_grad: Strided,
    index: int,
    axis: int,
    streaming: bool,
) -> None:
    word = table.words.itemsize
    order = memory_order(call, x_grad)
    slice_order = call.take(x_grad.ndim)
    count = 0
    inner = 1
    for rank in range(x_grad.ndim):
        if order[rank] == axis:
            inner = 1
        else:
            inner *= x_grad.shape[order[rank]]
            slice_order[count] = order[rank] - (order[rank] > axis)
            count += 1
    if _is_dense(call, x_grad, order) and _is_dense(call, out_grad, slice_order):
        words = x_grad.itemsize // word
        shape = DenseShape(size_of(x_grad.lengths()) * words, x_grad.shape[axis], inner * words)
        _fill_dense(call, table, x_grad, out_grad, index, shape, streaming)
        return
    if not x_grad.flags & ZEROED:
        zero = Strided(as_bytes(numbers((0,))), 0, words_at(0), words_at(0), word, WRITABLE, 0, 0)
        _copy(call, table, _as_words(call, x_grad, word), zero)
    selected = _slice_at(call, x_grad, index, axis)
    _copy(call, table, _as_words(call, selected, word), _as_words(call, out_grad, word))


@inline
def _fill_dense(
    call: Call,
    table: StridedGradTable,
    x_grad: Strided,
    out_grad: Strided,
    index: int,
    shape: DenseShape,
    streaming: bool,
) -> None:
    size, n, inner = shape
    work = (size + size // n) * table.words.itemsize
    if n * inner <= _SHORT_SLAB and inner <= _SHORT_ROW:
        fill_short_slabs(
            call,
            table.short_slabs,
            (size + LINE_BYTES + _COMPOSED - 2) // _COMPOSED,
            work + 32 * (size // n),
            x_grad=x_grad.data,
            out_grad=out_grad.data,
            index=index,
            streaming=streaming,
            shape=shape,
        )
    else:
        fill_long_slabs(
            call,
            table.long_slabs,
            (size + CHUNK - 1) // CHUNK,
            work,
            x_grad=x_grad.data,
            out_grad=out_grad.data,
            index=index,
            clear=(x_grad.flags & ZEROED) == 0,
            streaming=streaming,
            shape=shape,
        )


@inline
def _is_dense(call: Call, array: Strided, order: Int64s) -> bool:
    return is_contiguous(merged(call, array.lengths(), array.strides, order, NO_AXES), array.itemsize)


@inline
def _as_words(call: Call, array: Strided, word: int) -> Strided:
    """With an axis for each item's words. Those of length 1 make room for it."""
    shape, strides = call.take(array.ndim + 1), call.take(array.ndim + 1)
    ndim = 0
    for axis in range(array.ndim):
        shape[ndim], strides[ndim] = array.shape[axis], array.strides[axis]
        ndim += array.shape[axis] != 1
    shape[ndim], strides[ndim] = array.itemsize // word, word
    return Strided(array.data, ndim + 1, shape, strides, word, array.flags, array.dtype, array.owner)


@inline
def _copy(call: Call, table: StridedGradTable, goal: Strided, source: Strided) -> None:
    arrays = stacked((aligned(source, source.ndim), aligned(goal, goal.ndim)))
    run_stage(call, table.copy, goal.lengths(), NO_AXES, arrays, no_numbers())
