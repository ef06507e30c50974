"""The ops on Dask arrays of any chunking: lazy, without `out=`, and scheduled by Dask alone.

An axis that an op needs whole is rechunked into one piece, and the other axes are cut finer to keep
chunks their size. Shapes and dtypes are checked at once; indices, labels and lengths when computed.
`numba_kernels.copysign` takes Dask arrays as it is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import numba_kernels as nk

from ._api.arguments import as_array, as_axes, as_axis, as_shape, check_reduction, check_shape
from ._api.copysign import as_signs, broadcast_shape
from ._api.dtypes import FLOAT64, INT64, Array, converted, is_float, native, working_dtype
from ._api.indices import flat_indices, selected_shape
from ._api.losses import gradient_scale
from ._api.rnnt_batch import check_shapes
from ._api.rnnt_grad import check_factors
from ._extras import needs_extra

with needs_extra("dask"):
    import dask.array as da

__all__ = [
    "copysign_grad",
    "index_select_grad",
    "log_softmax",
    "log_softmax_grad",
    "rnnt_grad",
    "rnnt_loss",
    "rnnt_loss_and_grad",
    "softmax",
    "softmax_grad",
]


def _lazy(value: Any, name: str) -> Any:
    array = value if isinstance(value, da.Array) else da.from_array(as_array(value, name))
    as_array(array._meta, name)  # refuses masked chunks
    if math.isnan(array.size):
        raise ValueError(f"{name} must have known chunk sizes: call {name}.compute_chunk_sizes()")
    return array


def _sample(array: Any, shape: tuple[int, ...] = (0,)) -> Array:
    """A tiny stand-in, on which the eager op checks dtypes and options and finds the result's dtype."""
    return np.ones(shape, array.dtype)


def _with_whole(array: Any, axes: Sequence[int]) -> Any:
    if all(array.numblocks[axis] == 1 for axis in axes):
        return array
    chunks = [-1 if axis in axes else "auto" for axis in range(array.ndim)]
    limit = math.prod(array.chunksize) * array.itemsize
    return array.rechunk(tuple(chunks) if array.size else -1, block_size_limit=limit)


def _chunked_like(array: Any, other: Any) -> Any:
    """`array`, with `other`'s dimensions and, where it is not broadcast, its chunks."""
    array = array[(None,) * (other.ndim - array.ndim)]
    triples = zip(array.shape, other.shape, other.chunks, strict=True)
    return array.rechunk(tuple(chunks if own == full else -1 for own, full, chunks in triples))


def _map(function: Callable[..., Any], *arrays: Any, dtype: Any, chunks: Any) -> Any:
    return da.map_blocks(function, *arrays, chunks=chunks, meta=np.empty((0,) * len(chunks), dtype))


def _softmax_block(op: Callable[..., Array], axes: tuple[int, ...], masked: bool, *blocks: Array) -> Array:
    return op(*blocks[:-1], axes, where=blocks[-1]) if masked else op(*blocks, axes)


def _softmax_family(op: Callable[..., Array], named: dict[str, Any], axis: Any, where: Any) -> Any:
    lead, *others = arrays = [_lazy(value, name) for name, value in named.items()]
    for other in others:
        check_shape(other, lead.shape, "out_grad", "that of y")
    mask = None if where is None else _lazy(where, "where")
    dtype = op(*map(_sample, arrays), where=None if mask is None else _sample(mask)).dtype
    if mask is not None:
        pairs = zip(mask.shape[::-1], lead.shape[::-1], strict=False)
        if mask.ndim > lead.ndim or any(own not in (1, full) for own, full in pairs):
            raise ValueError(f"where must broadcast to shape {lead.shape}, got {mask.shape}")
        others.append(mask)
    axes = as_axes(axis, lead.ndim)
    lead = _with_whole(lead, axes)
    block = partial(_softmax_block, op, axes, mask is not None)
    return _map(
        block, lead, *(_chunked_like(other, lead) for other in others), dtype=dtype, chunks=lead.chunks
    )


def softmax(x: Any, axis: Any = -1, *, where: Any = None) -> Any:
    """Lazy `numba_kernels.softmax`."""
    return _softmax_family(nk.softmax, {"x": x}, axis, where)


def log_softmax(x: Any, axis: Any = -1, *, where: Any = None) -> Any:
    """Lazy `numba_kernels.log_softmax`."""
    return _softmax_family(nk.log_softmax, {"x": x}, axis, where)


def softmax_grad(y: Any, out_grad: Any, axis: Any = -1, *, where: Any = None) -> Any:
    """Lazy `numba_kernels.softmax_grad`."""
    return _softmax_family(nk.softmax_grad, {"y": y, "out_grad": out_grad}, axis, where)


def log_softmax_grad(y: Any, out_grad: Any, axis: Any = -1, *, where: Any = None) -> Any:
    """Lazy `numba_kernels.log_softmax_grad`."""
    return _softmax_family(nk.log_softmax_grad, {"y": y, "out_grad": out_grad}, axis, where)


def _summed_dtype(dtype: Any) -> Any:
    """What partial sums travel as, so that a 16-bit result is still rounded only once."""
    return working_dtype(dtype) if is_float(dtype) else native(dtype)


def _copysign_grad_block(dtype: Any, x: Array, y: Array, g: Array) -> Array:
    return nk.copysign_grad(x, y, converted(g, dtype))[0]


def copysign_grad(x: Any, y: Any, out_grad: Any) -> tuple[Any, Any]:
    """Lazy `numba_kernels.copysign_grad`."""
    y = as_signs(y).astype(type(y)) if type(y) in (int, float) else y
    x, y, g = _lazy(x, "x"), _lazy(y, "y"), _lazy(out_grad, "out_grad")
    dtype = nk.copysign_grad(_sample(x), _sample(y), _sample(g))[0].dtype
    check_shape(g, broadcast_shape(x, y), "out_grad", "the broadcast shape of x and y")
    wide_x = _chunked_like(x, g)
    summed = tuple(axis for axis in range(g.ndim) if wide_x.shape[axis] != g.shape[axis])
    partial_dtype = _summed_dtype(dtype) if summed else dtype
    chunks = tuple((1,) * len(sizes) if axis in summed else sizes for axis, sizes in enumerate(g.chunks))
    block = partial(_copysign_grad_block, partial_dtype)
    grad = _map(block, wide_x, _chunked_like(y, g), g, dtype=partial_dtype, chunks=chunks)
    if summed:
        grad = grad.sum(summed, dtype=partial_dtype, keepdims=True).astype(dtype)
    return grad[(0,) * (g.ndim - x.ndim)], da.zeros(y.shape, dtype=dtype, chunks=y.chunks)


def _scatter_block(g: Array, index: Array, rows: Array, *, n: int, axis: int, dtype: Any) -> Array:
    """What one chunk of picks adds to the destinations `rows`, with a length-1 axis for that chunk."""
    local = flat_indices(index, n) % np.int64(max(n, 1)) - (rows[0] if rows.size else 0)
    own = np.flatnonzero((local >= 0) & (local < rows.size))
    terms = converted(nk.index_select(g, own, axis), dtype)
    return nk.index_select_grad(selected_shape(g.shape, axis, rows.shape), local[own], terms, axis)[None]


def index_select_grad(x_shape: Any, index: Any, out_grad: Any, axis: int | None = 0) -> Any:
    """Lazy `numba_kernels.index_select_grad`.

    Each chunk of indices is summed on its own first, so the last bits depend on the chunking.
    """
    x_shape, g = as_shape(x_shape, "x_shape"), _lazy(out_grad, "out_grad")
    index = _lazy(np.asarray(index, INT64) if isinstance(index, list) and not index else index, "index")
    dtype = nk.index_select_grad(0, _sample(index), _sample(g)).dtype
    shape, along = ((math.prod(x_shape),), 0) if axis is None else (x_shape, as_axis(axis, len(x_shape)))
    check_shape(g, selected_shape(shape, along, index.shape), "out_grad", "that of the selection")
    if not g.size:
        return da.zeros(x_shape, dtype=dtype)
    g = g.reshape(selected_shape(shape, along, (index.size,)))
    index = index.reshape(-1).rechunk((g.chunks[along],))
    like = da.empty(shape, dtype=dtype, chunks=selected_shape(g.chunks, along, ("auto",)))  # type: ignore[arg-type]
    rows = da.arange(shape[along], chunks=(like.chunks[along],))
    axes, picks, wide = tuple(range(g.ndim)), g.ndim, _summed_dtype(dtype)
    partial_sums = da.blockwise(
        partial(_scatter_block, n=shape[along], axis=along, dtype=wide), (picks, *axes),
        g, selected_shape(axes, along, (picks,)), index, (picks,), rows, (along,),
        adjust_chunks={picks: 1}, meta=np.empty((0,) * (g.ndim + 1), wide),
    )  # fmt: skip
    return partial_sums.sum(0, dtype=wide).astype(dtype).reshape(x_shape)


def _rnnt_grad_block(saved: Array, factors: Array) -> Array:
    return nk.rnnt_grad(saved, factors.reshape(-1) if factors.size != 1 else factors.reshape(()))


def rnnt_grad(saved_grad: Any, loss_grad: Any) -> Any:
    """Lazy `numba_kernels.rnnt_grad`."""
    saved, factors = _lazy(saved_grad, "saved_grad"), _lazy(loss_grad, "loss_grad")
    check_factors(saved, factors)
    dtype = nk.rnnt_grad(_sample(saved, (0,) * 4), _sample(factors)).dtype
    factors = _chunked_like(factors[..., None, None, None], saved)
    return _map(_rnnt_grad_block, saved, factors, dtype=dtype, chunks=saved.chunks)


def _rnnt_block(op: Callable[..., Any], *blocks: Array) -> Any:
    *inputs, samples = blocks
    try:
        return op(*inputs)
    except ValueError as error:
        raise ValueError(f"{error} of the chunk that starts at sample {samples[0]}") from None


def _per_sample_chunk(op: Any, inputs: Sequence[Any], reduction: str, **options: Any) -> Any:
    """Apply `op` to chunks of whole samples. The result's blocks are whatever `op` returns."""
    names = ("logits", "labels", "input_lengths", "label_lengths")
    logits, labels, frames, counts = (_lazy(value, name) for value, name in zip(inputs, names, strict=True))
    check_reduction(reduction)
    check_shapes(logits, labels, frames, counts, options["blank"])
    op = partial(op, reduction="none", **options)
    op(_sample(logits, (0, *logits.shape[1:])), _sample(labels, (0, 0)), _sample(frames), _sample(counts))
    logits = _with_whole(logits, (1, 2, 3))
    labels = labels.rechunk((logits.chunks[0], -1))
    frames, counts, samples = (a.rechunk(logits.chunks[:1]) for a in (frames, counts, da.arange(len(logits))))
    return da.blockwise(
        partial(_rnnt_block, op), "btud",
        logits, "btud", labels, "bl", frames, "b", counts, "b", samples, "b",
        concatenate=True, meta=np.empty((0,) * 4, native(logits.dtype)),
    )  # fmt: skip


def _losses_of(nested: Any) -> Any:
    block = nested[0][0][0]
    return block[0] if isinstance(block, tuple) else block


def _reduced_losses(blocks: Any, reduction: str) -> Any:
    dtype = working_dtype(blocks.dtype)
    # Each block is a Python object that only `_losses_of` opens, so Dask must not concatenate it.
    losses = da.blockwise(_losses_of, "b", blocks, "btud", concatenate=False, meta=np.empty(0, dtype))
    if reduction == "none":
        return losses
    return getattr(losses, reduction)(dtype=FLOAT64).astype(dtype)


def _gradient_of(scale: float, block: tuple[Array, Array]) -> Array:
    return block[1] if scale == 1.0 else nk.rnnt_grad(block[1], scale)


def rnnt_loss(
    logits: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
) -> Any:
    """Lazy `numba_kernels.rnnt_loss`. One sample's logits must fit in a worker's memory."""
    inputs = (logits, labels, input_lengths, label_lengths)
    blocks = _per_sample_chunk(nk.rnnt_loss, inputs, reduction, blank=blank, from_logits=from_logits)
    return _reduced_losses(blocks, reduction)


def rnnt_loss_and_grad(
    logits: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
    fastemit_lambda: float = 0.0,
    clamp: float | None = None,
) -> tuple[Any, Any]:
    """Lazy `numba_kernels.rnnt_loss_and_grad`. Compute both results together to do the work once."""
    blocks = _per_sample_chunk(
        nk.rnnt_loss_and_grad, (logits, labels, input_lengths, label_lengths), reduction,
        blank=blank, from_logits=from_logits, fastemit_lambda=fastemit_lambda, clamp=clamp,
    )  # fmt: skip
    scaled = partial(_gradient_of, gradient_scale(reduction, len(blocks)))
    return _reduced_losses(blocks, reduction), _map(scaled, blocks, dtype=blocks.dtype, chunks=blocks.chunks)
