"""Losses on chunks of whole rows or samples. A loss and its gradient travel as one block, a pair."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np

from ..._core.arguments import as_finite, check_reduction
from ..._core.dtypes import FLOAT64, Array, DType, is_float
from ..._core.losses import gradient_scale, reduce_losses
from ..._core.samples import SAMPLE_NAMES
from ..._ops.cross_entropy import api as cross_entropy
from ..._ops.cross_entropy.api import describe as describe_cross_entropy
from .chunks import chunked_like, lazy, lazy_integers, map_chunks, summed, with_whole


def _first_of(nested: Any) -> Any:
    while isinstance(nested, list):
        nested = nested[0]
    return nested[0]


def _reduce_block(reduction: str, dtype: DType, total: Any, count: Any) -> Any:
    return reduce_losses(np.array(total, FLOAT64), reduction, float(count), dtype)


def _results(pairs: Any, rows: Sequence[int], dtype: DType, reduction: str, count: Any) -> tuple[Any, Any]:
    """(the loss, the gradient), where the losses have the axes `rows` of the gradient."""
    # Only `_first_of` opens a pair, so Dask must not concatenate them.
    meta, axes = np.empty((0,) * len(rows), dtype), tuple(range(pairs.ndim))
    loss = da.blockwise(_first_of, tuple(rows), pairs, axes, concatenate=False, meta=meta)
    if reduction != "none":
        total = summed(loss, None, FLOAT64)
        loss = map_chunks(partial(_reduce_block, reduction, dtype), total, count, dtype=dtype, chunks=())
    return loss, map_chunks(itemgetter(1), pairs, dtype=pairs.dtype, chunks=pairs.chunks)


def _samples_block(op: Callable[..., Any], *blocks: Array) -> Any:
    *inputs, samples = blocks
    try:
        results = op(*inputs)
    except ValueError as error:
        raise ValueError(f"{error} of the chunk that starts at sample {samples[0]}") from None
    return results if isinstance(results, tuple) else (results, None)


def sequence_loss(
    op: Callable[..., Any],
    describe: Callable[..., Any],
    inputs: Sequence[Any],
    reduction: str,
    **options: Any,
) -> tuple[Any, Any]:
    """`op` on (logits, labels, input lengths, label lengths). The gradient is of use only if `op` has one."""
    logits, (labels, frames, counts) = lazy(inputs[0], "logits"), map(lazy_integers, inputs[1:], SAMPLE_NAMES)
    check_reduction(reduction)
    losses, grad, _ = describe(logits, labels, frames, counts, options["blank"])
    if "grad_scale" in options:
        scale = gradient_scale(reduction, max(len(logits), 1))
        options["grad_scale"] = as_finite(options["grad_scale"], "grad_scale") * scale
    axes = tuple(range(logits.ndim))
    logits = with_whole(logits, axes[1:])
    labels = labels.rechunk((logits.chunks[0], -1))
    frames, counts, samples = (a.rechunk(logits.chunks[:1]) for a in (frames, counts, da.arange(len(logits))))
    pairs = da.blockwise(
        partial(_samples_block, partial(op, reduction="none", **options)), axes,
        logits, axes, labels, (0, len(axes)), frames, (0,), counts, (0,), samples, (0,),
        concatenate=True, meta=np.empty((0,) * len(axes), grad.dtype),
    )  # fmt: skip
    return _results(pairs, (0,), losses.dtype, reduction, len(logits))


def _label_weights(weight: Array | None, ignore_index: int, labels: Array) -> Array:
    """What each row counts for in the mean. A bad label is left for the loss to report."""
    counted = np.asarray(labels != ignore_index, FLOAT64)
    return (
        counted
        if weight is None or not weight.size
        else counted * weight.take(labels.astype(np.intp), mode="clip")
    )


def _cross_entropy_block(
    options: tuple[int, int, float, str],
    reduction: str,
    scale: float | None,
    x: Array,
    labels: Array,
    weight: Any,
    count: Any,
) -> Any:
    labels = labels if is_float(labels.dtype) else labels.squeeze(options[0])
    if scale is None:
        return cross_entropy.evaluate(x, labels, weight, None, *options, None, None), None
    factor = np.asarray(scale * gradient_scale(reduction, float(count)))  # NaN if no row counts
    return cross_entropy.evaluate(x, labels, weight, factor, *options, 1.0, None)


def cross_entropy_loss(
    logits: Any, labels: Any, weight: Any, axis: Any, ignore_index: Any, smoothing: Any, reduction: str,
    grad_scale: float | None,
) -> tuple[Any, Any]:  # fmt: skip
    """Without a `grad_scale` there is no gradient."""
    x, weight = lazy(logits, "logits"), None if weight is None else lazy(weight, "weight")
    labels = lazy(labels if isinstance(labels, da.Array) else cross_entropy.as_labels(labels), "labels")
    losses, grad, axis = describe_cross_entropy(x, labels, weight, axis, ignore_index, smoothing, reduction)
    x, axes = with_whole(x, (axis,)), tuple(range(x.ndim))
    # The weights go to every block whole, as one object.
    weights = (None, None) if weight is None else (weight.rechunk(-1), (x.ndim,))
    count = da.asarray(np.prod(losses.shape, dtype=FLOAT64))
    if not is_float(labels.dtype):
        labels = da.expand_dims(labels, axis)
        if reduction == "mean":
            meta = np.empty((0,) * x.ndim)
            shares = da.blockwise(
                _label_weights, axes, *weights, ignore_index, None, labels, axes, concatenate=True, meta=meta
            )
            count = summed(shares, None, FLOAT64)
    options = (axis, ignore_index, smoothing, "none")
    pairs = da.blockwise(
        partial(_cross_entropy_block, options, reduction, grad_scale), axes,
        x, axes, chunked_like(labels, x), axes, *weights, count, (),
        concatenate=True, meta=np.empty((0,) * x.ndim, grad.dtype),
    )  # fmt: skip
    return _results(pairs, axes[:axis] + axes[axis + 1 :], losses.dtype, reduction, count)
