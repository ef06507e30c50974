"""The ops on Dask arrays of any chunking: lazy, without `out=`, and scheduled by Dask alone.

An axis that an op needs whole is rechunked into one piece, and the other axes are cut finer to keep
chunks their size. Shapes and dtypes are checked at once; indices, labels and lengths when computed.
`numba_kernels.copysign` takes Dask arrays as it is.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import numba_kernels as nk

from ._core.arguments import as_finite, as_flag
from ._core.dtypes import INT64, Array, converted
from ._extras import needs_extra
from ._ops.copysign import api as _copysign
from ._ops.ctc import plan as _ctc
from ._ops.index_select import describe as _index_select
from ._ops.index_select.describe import check_indices, selected_shape
from ._ops.rnnt_grad.api import describe as describe_rnnt_grad
from ._ops.softmax import api as _softmax
from ._ops.transducer import plan as _transducer

with needs_extra("dask"):
    import dask.array as da

    from ._adapters.dask.chunks import (
        blockwise,
        chunked_like,
        lazy,
        lazy_integers,
        map_chunks,
        meta_for,
        rounded,
        summed,
        summed_dtype,
        with_whole,
    )
    from ._adapters.dask.losses import cross_entropy_loss, sequence_loss

__all__ = [
    "copysign_grad",
    "cross_entropy",
    "cross_entropy_and_grad",
    "ctc_loss",
    "ctc_loss_and_grad",
    "index_select_grad",
    "log_softmax",
    "log_softmax_grad",
    "logsumexp",
    "rnnt_grad",
    "rnnt_loss",
    "rnnt_loss_and_grad",
    "softmax",
    "softmax_grad",
]


def _one_for_each_chunk(chunks: Any, axes: tuple[int, ...]) -> Any:
    """The chunks that are left once each has been reduced over `axes`."""
    return tuple((1,) * len(sizes) if axis in axes else sizes for axis, sizes in enumerate(chunks))


def _masked_block(op: Callable[..., Array], is_masked: bool, *blocks: Array) -> Array:
    return op(*blocks[:-1], where=blocks[-1]) if is_masked else op(*blocks)


def _along_axes(
    op: Callable[..., Array], named: dict[str, Any], axis: Any, where: Any, **options: Any
) -> Any:
    """(the result, the reduced axes). `named` holds `x`, or `y` and `out_grad`."""
    lead, *others = [lazy(value, name) for name, value in named.items()]
    out_grad = others[0] if others else None
    mask = None if where is None else lazy(where, "where")
    result, axes = _softmax.describe(lead, out_grad, mask, axis)
    _softmax.as_scale(options.get("scale", 1.0))
    lead = with_whole(lead, axes)
    chunks = _one_for_each_chunk(lead.chunks, axes) if op is nk.logsumexp else lead.chunks
    block = partial(_masked_block, partial(op, axis=axes, **options), mask is not None)
    rest = [chunked_like(array, lead) for array in (out_grad, mask) if array is not None]
    return map_chunks(block, lead, *rest, dtype=result.dtype, chunks=chunks), axes


def softmax(x: Any, axis: Any = -1, *, where: Any = None, scale: float = 1.0) -> Any:
    """Lazy `numba_kernels.softmax`."""
    return _along_axes(nk.softmax, {"x": x}, axis, where, scale=scale)[0]


def log_softmax(x: Any, axis: Any = -1, *, where: Any = None, scale: float = 1.0) -> Any:
    """Lazy `numba_kernels.log_softmax`."""
    return _along_axes(nk.log_softmax, {"x": x}, axis, where, scale=scale)[0]


def softmax_grad(y: Any, out_grad: Any, axis: Any = -1, *, where: Any = None, scale: float = 1.0) -> Any:
    """Lazy `numba_kernels.softmax_grad`."""
    return _along_axes(nk.softmax_grad, {"y": y, "out_grad": out_grad}, axis, where, scale=scale)[0]


def log_softmax_grad(y: Any, out_grad: Any, axis: Any = -1, *, where: Any = None, scale: float = 1.0) -> Any:
    """Lazy `numba_kernels.log_softmax_grad`."""
    return _along_axes(nk.log_softmax_grad, {"y": y, "out_grad": out_grad}, axis, where, scale=scale)[0]


def logsumexp(x: Any, axis: Any = -1, *, where: Any = None, keepdims: bool = False) -> Any:
    """Lazy `numba_kernels.logsumexp`."""
    sums, axes = _along_axes(nk.logsumexp, {"x": x}, axis, where, keepdims=True)
    return sums if as_flag(keepdims, "keepdims") else sums.squeeze(axes)


def cross_entropy(
    logits: Any,
    labels: Any,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    weight: Any = None,
) -> Any:
    """Lazy `numba_kernels.cross_entropy`."""
    return cross_entropy_loss(logits, labels, weight, axis, ignore_index, label_smoothing, reduction, None)[0]


def cross_entropy_and_grad(
    logits: Any,
    labels: Any,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    weight: Any = None,
    grad_scale: float = 1.0,
) -> tuple[Any, Any]:
    """Lazy `numba_kernels.cross_entropy_and_grad`. Compute both results together to do the work once."""
    scale = as_finite(grad_scale, "grad_scale")
    return cross_entropy_loss(logits, labels, weight, axis, ignore_index, label_smoothing, reduction, scale)


def _copysign_grad_block(dtype: Any, x: Array, y: Array, g: Array) -> Array:
    return nk.copysign_grad(x, y, converted(g, dtype))[0]


def copysign_grad(x: Any, y: Any, out_grad: Any) -> tuple[Any, Any]:
    """Lazy `numba_kernels.copysign_grad`."""
    if type(y) in (int, float):  # only its sign counts, and no dtype may hold its value
        y = np.array(-1 if _copysign.sign_of(y) else 1, type(y))
    x = lazy(x, "x")
    y = lazy(y, "y")
    g = lazy(out_grad, "out_grad")
    dtype = _copysign.describe_grad(x, y, g).dtype
    wide_x = chunked_like(x, g)
    axes = tuple(axis for axis in range(g.ndim) if wide_x.shape[axis] != g.shape[axis])
    partial_dtype = summed_dtype(dtype) if axes else dtype
    chunks = _one_for_each_chunk(g.chunks, axes)
    block = partial(_copysign_grad_block, partial_dtype)
    grad = map_chunks(block, wide_x, chunked_like(y, g), g, dtype=partial_dtype, chunks=chunks)
    if axes:
        grad = rounded(summed(grad, axes, partial_dtype, keepdims=True), dtype)
    x_grad = grad[(0,) * (g.ndim - x.ndim)]
    y_grad = da.zeros(y.shape, dtype=dtype, chunks=y.chunks)
    return x_grad, y_grad


def _scatter_block(g: Array, index: Array, rows: Array, *, n: int, axis: int, dtype: Any) -> Array:
    """What one chunk of indices adds to the destinations `rows`, with a length-1 axis for that chunk."""
    check_indices(index, n)
    wrapped = index.astype(INT64) % np.int64(max(n, 1))
    first_row = rows[0] if rows.size else 0
    local = wrapped - first_row
    arriving = np.flatnonzero((local >= 0) & (local < rows.size))
    values = converted(nk.index_select(g, arriving, axis), dtype)
    sums = nk.index_select_grad(selected_shape(g.shape, axis, rows.shape), local[arriving], values, axis)
    return sums[None]


def index_select_grad(x_shape: Any, index: Any, out_grad: Any, axis: int | None = 0) -> Any:
    """Lazy `numba_kernels.index_select_grad`.

    Each chunk of indices is summed on its own first, so the last bits depend on the chunking.
    """
    index = lazy_integers(index, "index")
    g = lazy(out_grad, "out_grad")
    x_shape, dtype = _index_select.describe_grad(x_shape, index, g, axis)
    shape, along = _index_select.indexed_axis(x_shape, axis)
    if not g.size:
        return da.zeros(x_shape, dtype=dtype)
    g = g.reshape(selected_shape(shape, along, (index.size,)))
    index = index.reshape(-1).rechunk((g.chunks[along],))
    like = da.empty(shape, dtype=dtype, chunks=selected_shape(g.chunks, along, ("auto",)))  # type: ignore[arg-type]
    rows = da.arange(shape[along], chunks=(like.chunks[along],))
    axes = tuple(range(g.ndim))
    index_axis = g.ndim
    wide = summed_dtype(dtype)
    partial_sums = blockwise(
        partial(_scatter_block, n=shape[along], axis=along, dtype=wide),
        (index_axis, *axes),
        [(g, selected_shape(axes, along, (index_axis,))), (index, (index_axis,)), (rows, (along,))],
        adjust_chunks={index_axis: 1},
        meta=meta_for(g.ndim + 1, wide),
    )
    return rounded(summed(partial_sums, 0, wide), dtype).reshape(x_shape)


def _rnnt_grad_block(saved: Array, factors: Array) -> Array:
    return nk.rnnt_grad(saved, factors.reshape(-1) if factors.size != 1 else factors.reshape(()))


def rnnt_grad(saved_grad: Any, loss_grad: Any) -> Any:
    """Lazy `numba_kernels.rnnt_grad`."""
    saved = lazy(saved_grad, "saved_grad")
    factors = lazy(loss_grad, "loss_grad")
    dtype = describe_rnnt_grad(saved, factors).dtype
    factors = chunked_like(factors[..., None, None, None], saved)
    return map_chunks(_rnnt_grad_block, saved, factors, dtype=dtype, chunks=saved.chunks)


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
    options = {"blank": blank, "from_logits": as_flag(from_logits, "from_logits")}
    return sequence_loss(nk.rnnt_loss, _transducer.describe, inputs, reduction, **options)[0]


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
    grad_scale: float = 1.0,
) -> tuple[Any, Any]:
    """Lazy `numba_kernels.rnnt_loss_and_grad`. Compute both results together to do the work once."""
    _transducer.as_fastemit(fastemit_lambda)
    _transducer.as_limit(clamp)
    inputs = (logits, labels, input_lengths, label_lengths)
    options = {
        "blank": blank,
        "from_logits": as_flag(from_logits, "from_logits"),
        "fastemit_lambda": fastemit_lambda,
        "clamp": clamp,
        "grad_scale": grad_scale,
    }
    return sequence_loss(nk.rnnt_loss_and_grad, _transducer.describe, inputs, reduction, **options)


def ctc_loss(
    logits: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
) -> Any:
    """Lazy `numba_kernels.ctc_loss`. One sample's logits must fit in a worker's memory."""
    inputs = (logits, labels, input_lengths, label_lengths)
    options = {"blank": blank, "from_logits": as_flag(from_logits, "from_logits")}
    return sequence_loss(nk.ctc_loss, _ctc.describe, inputs, reduction, **options)[0]


def ctc_loss_and_grad(
    logits: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
    grad_scale: float = 1.0,
) -> tuple[Any, Any]:
    """Lazy `numba_kernels.ctc_loss_and_grad`. Compute both results together to do the work once."""
    inputs = (logits, labels, input_lengths, label_lengths)
    options = {"blank": blank, "from_logits": as_flag(from_logits, "from_logits"), "grad_scale": grad_scale}
    return sequence_loss(nk.ctc_loss_and_grad, _ctc.describe, inputs, reduction, **options)
