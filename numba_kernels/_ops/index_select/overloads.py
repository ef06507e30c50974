"""The `index_select` family in a user's `@njit` function. Kernels see C-order (outer, n, inner) arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from ..._compiler.frames import call_kernel
from ..._compiler.functions import inline
from ..._core.dtypes import INT64, DType
from ..._core.elementwise import CHUNK
from ..._core.jitted import checks
from ..._core.jitted.arrays import contiguous, converted, data_of, keep_alive, on_stack, strided
from ..._core.jitted.calls import Choice, glue, left_open, overloads
from ..._core.jitted.destination import copy_unless_same, deliver, destination
from ..._core.jitted.shapes import as_axis, as_shape, extents, has_negative, integer, shape_of, spliced
from ..._core.jitted.views import ENDLESS, view_of
from ..._core.layout import dense
from ..._simd.pointer import Pointer
from . import api
from . import strided as embedding
from .gather import gather
from .indices import INDICES_PER_TASK, count_outside
from .scatter import Cuts, scatter_by_destination
from .selection import Selection, Side, Slab
from .strided import Embedding, embed_interleaved, embed_rows

_OUTSIDE, _MOVE = range(2)
_ROWS, _INTERLEAVED = range(2)
_is_interleaved, _interleaved_tasks = inline(embedding.is_interleaved), inline(embedding.interleaved_tasks)


@glue
def _check_indices(kernels: Any, index: Pointer, size: int, n: int) -> None:
    if call_kernel(kernels[_OUTSIDE], 0, (size + INDICES_PER_TASK - 1) // INDICES_PER_TASK, (index, size, n)):
        raise IndexError("index must be in [-n, n) for an axis of length n")


@glue
def _as_position(index: int, n: int) -> int:
    if not -n <= index < n:
        raise IndexError("index must be in [-n, n) for an axis of length n")
    return index + n if index < 0 else index


@inline
def _side(data: Pointer, outers: Pointer, rows: int, width: int, word: int) -> Side:
    """`outers` has room for one axis."""
    outers[0], outers[1] = ENDLESS, rows * width * word
    return Side(Slab(data, width * word, word), outers)


@glue
def _select(
    kernels: Any, dtypes: Any, word: int, values: Any, indices: Any, given_axis: int, out: Any
) -> Any:
    axis, index = as_axis(integer(given_axis), len(shape_of(values))), contiguous(indices, dtypes[1])
    outer, n, inner = extents(shape_of(values), axis)
    _check_indices(kernels, data_of(index), index.size, n)
    x = contiguous(values, dtypes[0])
    inputs = view_of(x, x.shape), view_of(index, index.shape)
    result, is_cold = destination(out, spliced(x.shape, axis, index.shape), dtypes[0], inputs, 0)
    if result.size:
        picks, width = index.size, inner * x.itemsize // word
        table = _side(data_of(x), on_stack((0, 0)), n, width, word)
        picked = _side(data_of(result), on_stack((0, 0)), picks, width, word)
        frame = picked, is_cold, table, data_of(index), Selection(n, picks, outer, width, width, 1)
        call_kernel(kernels[_MOVE], 0, outer * picks, frame)
    keep_alive((x, index))
    return deliver(out, result)


@glue
def _scatter(
    kernels: Any, dtypes: Any, word: int, x_shape: Any, indices: Any, out_grad: Any, given_axis: int,
    out: Any, accumulate: bool,
) -> Any:  # fmt: skip
    shape, index = as_shape(x_shape), contiguous(indices, dtypes[1])
    if has_negative(shape):
        raise ValueError("x_shape must hold no negative length")
    axis = as_axis(integer(given_axis), len(shape))
    if shape_of(out_grad) != spliced(shape, axis, index.shape):
        raise ValueError("out_grad must have the shape of the selection")
    if accumulate and out is None:
        raise ValueError("accumulate=True needs an out to add to, got out=None")
    outer, n, inner = extents(shape, axis)
    _check_indices(kernels, data_of(index), index.size, n)
    g = contiguous(out_grad, dtypes[0])
    result, _ = destination(out, shape, dtypes[0], (view_of(g, g.shape), view_of(index, index.shape)), 0)
    if out is not None and accumulate:
        copy_unless_same(result, out)
    if result.size:
        picks, width, null = index.size, inner * g.itemsize // word, data_of(None)
        table = _side(data_of(result), on_stack((0, 0)), n, width, word)
        picked = _side(data_of(g), on_stack((0, 0)), picks, width, word)
        selection = Selection(n, picks, outer, width, width, 1)
        frame = table, picked, data_of(index), Cuts(1, 1, null), null, not accumulate, selection
        call_kernel(kernels[_MOVE], 0, 1, frame)
    keep_alive((g, index))
    return deliver(out, result)


@glue
def _slice(x: Any, index: int, given_axis: int) -> Any:
    axis = as_axis(integer(given_axis), x.ndim)
    offset = _as_position(integer(index), extents(x.shape, axis)[1]) * extents(x.strides, axis)[1]
    return strided(x, spliced(x.shape, axis, ()), spliced(x.strides, axis, ()), offset)


@glue
def _embed(
    kernels: Any, dtype: Any, word: int, x_shape: Any, index: int, out_grad: Any, given_axis: int, out: Any
) -> Any:
    shape = as_shape(x_shape)
    if has_negative(shape):
        raise ValueError("x_shape must hold no negative length")
    axis = as_axis(integer(given_axis), len(shape))
    if shape_of(out_grad) != spliced(shape, axis, ()):
        raise ValueError("out_grad must have the shape of x without axis")
    _, n, inner = extents(shape, axis)
    position, g = _as_position(integer(index), n), contiguous(out_grad, dtype)
    result, is_cold = destination(out, shape, dtype, (view_of(g, g.shape),), 0)
    size, width = result.size * g.itemsize // word, inner * g.itemsize // word
    frame = data_of(result), data_of(g), position, True, is_cold, Embedding(size, n, width)
    if size and _is_interleaved(n, width):
        call_kernel(kernels[_INTERLEAVED], 0, _interleaved_tasks(size), frame)
    elif size:
        call_kernel(kernels[_ROWS], 0, (size + CHUNK - 1) // CHUNK, frame)
    keep_alive(g)
    return deliver(out, result)


def _word_of(dtype: DType) -> DType:
    return dense((), dtype).as_words().dtype


def _open_side(word: Any) -> Side:
    fields: Any = (Slab(word, ..., ...), INT64)  # type: ignore[arg-type]
    return Side(*fields)


def _choose_indices(index: Any) -> tuple[DType, Any]:
    """(the dtype that kernels read indices in, the kernel that checks them)"""
    dtype = checks.dtype_of(index, "index", checks.INTEGER)
    dtype = dtype if dtype == np.int32 else INT64
    return dtype, count_outside.prepare(index=dtype, size=..., n=...)[0]


@overloads(api.index_select)
def index_select(x: Any, index: Any, axis: Any, out: Any) -> Choice:
    checks.check_integer(axis, "axis")
    checks.check_out(out, dtype := checks.dtype_of(x, "x", checks.NUMBER))
    (index_dtype, outside), word = _choose_indices(index), _word_of(dtype)
    move, _ = gather.prepare(
        picked=_open_side(word), streaming=..., table=_open_side(word), index=index_dtype,
        selection=left_open(Selection),
    )  # fmt: skip
    kernels, size = (outside, move), word.itemsize
    return kernels, lambda kernels, x, index, axis, out: _select(
        kernels, (dtype, index_dtype), size, x, index, axis, out
    )


@overloads(api.index_select_grad)
def index_select_grad(
    x_shape: Any, index: Any, out_grad: Any, axis: Any, out: Any, accumulate: Any
) -> Choice:
    checks.check_shape(x_shape, "x_shape")
    checks.check_integer(axis, "axis")
    checks.check_out(out, dtype := checks.dtype_of(out_grad, "out_grad", checks.SUMMABLE))
    if not isinstance(accumulate, types.Boolean):
        checks.refuse("accumulate", "True or False", accumulate)
    # Complex numbers are pairs of floats, and unsigned sums wrap as signed ones do.
    size = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    (index_dtype, outside), word = (
        _choose_indices(index),
        np.dtype(f"{'i' if dtype.kind in 'iu' else 'f'}{size}"),
    )
    cuts: Any = (..., ..., INT64)
    move, _ = scatter_by_destination.prepare(
        table=_open_side(word), picked=_open_side(word), index=index_dtype, cuts=Cuts(*cuts), scratch=word,
        clear=..., selection=left_open(Selection),
    )  # fmt: skip
    kernels = (outside, move)
    return kernels, lambda kernels, x_shape, index, out_grad, axis, out, accumulate: _scatter(
        kernels, (dtype, index_dtype), size, x_shape, index, out_grad, axis, out, accumulate
    )


@overloads(api.index_select_strided)
def index_select_strided(x: Any, index: Any, axis: Any) -> Choice:
    dtype = checks.dtype_of(x, "x", checks.NUMBER)
    checks.check_integer(index, "index")
    checks.check_integer(axis, "axis")
    return (), lambda kernels, x, index, axis: _slice(converted(x, dtype), index, axis)


@overloads(api.index_select_strided_grad)
def index_select_strided_grad(x_shape: Any, index: Any, out_grad: Any, axis: Any, out: Any) -> Choice:
    checks.check_shape(x_shape, "x_shape")
    checks.check_integer(index, "index")
    checks.check_integer(axis, "axis")
    checks.check_out(out, dtype := checks.dtype_of(out_grad, "out_grad", checks.NUMBER))
    word = _word_of(dtype)
    shared = {
        "out": word,
        "g": word,
        "index": ...,
        "clear": ...,
        "streaming": ...,
        "shape": left_open(Embedding),
    }
    kernels = (embed_rows.prepare(**shared)[0], embed_interleaved.prepare(**shared)[0])
    size = word.itemsize
    return kernels, lambda kernels, x_shape, index, out_grad, axis, out: _embed(
        kernels, dtype, size, x_shape, index, out_grad, axis, out
    )
