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
from .chunks import (
    ONE_CHUNK,
    blockwise,
    chunked_like,
    lazy,
    lazy_integers,
    map_chunks,
    meta_for,
    summed,
    with_whole,
)


def _loss_of(nested_pair: Any) -> Any:
    """Dask wraps the pair in a list for each axis that the losses lack."""
    while isinstance(nested_pair, list):
        nested_pair = nested_pair[0]
    return nested_pair[0]


def _reduce_block(reduction: str, dtype: DType, total: Any, count: Any) -> Any:
    return reduce_losses(np.array(total, FLOAT64), reduction, float(count), dtype)


def _results(pairs: Any, rows: Sequence[int], dtype: DType, reduction: str, count: Any) -> tuple[Any, Any]:
    """(the loss, the gradient), where the losses have the axes `rows` of the gradient."""
    # Only `_loss_of` opens a pair, so Dask must not concatenate them.
    operands = [(pairs, tuple(range(pairs.ndim)))]
    loss = blockwise(_loss_of, tuple(rows), operands, concatenate=False, meta=meta_for(len(rows), dtype))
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
    logits = lazy(inputs[0], "logits")
    labels, frames, counts = map(lazy_integers, inputs[1:], SAMPLE_NAMES)
    check_reduction(reduction)
    losses, grad, _ = describe(logits, labels, frames, counts, options["blank"])
    if "grad_scale" in options:
        scale = gradient_scale(reduction, max(len(logits), 1))
        options["grad_scale"] = as_finite(options["grad_scale"], "grad_scale") * scale
    axes = tuple(range(logits.ndim))
    logits = with_whole(logits, axes[1:])
    batch_chunks = logits.chunks[0]
    batch_axis = axes[0]
    label_axis = len(axes)
    sample_numbers = da.arange(len(logits))
    operands = [
        (logits, axes),
        (labels.rechunk((batch_chunks, ONE_CHUNK)), (batch_axis, label_axis)),
        *((array.rechunk((batch_chunks,)), (batch_axis,)) for array in (frames, counts, sample_numbers)),
    ]
    block = partial(_samples_block, partial(op, reduction="none", **options))
    pairs = blockwise(block, axes, operands, concatenate=True, meta=meta_for(len(axes), grad.dtype))
    return _results(pairs, (batch_axis,), losses.dtype, reduction, len(logits))


def _label_weights(weight: Array | None, ignore_index: int, labels: Array) -> Array:
    """What each row counts for in the mean. A bad label is left for the loss to report."""
    counted = np.asarray(labels != ignore_index, FLOAT64)
    if weight is None or not weight.size:
        return counted
    return np.asarray(counted * weight.take(labels.astype(np.intp), mode="clip"))


def _cross_entropy_block(
    x: Array,
    labels: Array,
    weight: Any,
    count: Any,
    *,
    axis: int,
    ignore_index: int,
    smoothing: float,
    reduction: str,
    grad_scale: float | None,
) -> Any:
    """The rows' losses, and the gradient of the whole array's reduced loss."""
    labels = labels if is_float(labels.dtype) else labels.squeeze(axis)
    options = (axis, ignore_index, smoothing, "none")
    if grad_scale is None:
        return cross_entropy.evaluate(x, labels, weight, None, *options, None, None), None
    upstream = np.asarray(grad_scale * gradient_scale(reduction, float(count)))  # NaN if no row counts
    return cross_entropy.evaluate(x, labels, weight, upstream, *options, 1.0, None)


def cross_entropy_loss(
    logits: Any,
    labels: Any,
    weight: Any,
    axis: Any,
    ignore_index: Any,
    smoothing: Any,
    reduction: str,
    grad_scale: float | None,
) -> tuple[Any, Any]:
    """Without a `grad_scale` there is no gradient."""
    x = lazy(logits, "logits")
    weight = None if weight is None else lazy(weight, "weight")
    if not isinstance(labels, da.Array):
        labels = cross_entropy.as_labels(labels)
    labels = lazy(labels, "labels")
    losses, grad, axis = cross_entropy.describe(x, labels, weight, axis, ignore_index, smoothing, reduction)

    x = with_whole(x, (axis,))
    axes = tuple(range(x.ndim))
    # The weights go to every block whole, as one object.
    weight_operand = (None, None) if weight is None else (weight.rechunk(ONE_CHUNK), (x.ndim,))
    count = da.asarray(np.prod(losses.shape, dtype=FLOAT64))
    if not is_float(labels.dtype):
        labels = da.expand_dims(labels, axis)
        if reduction == "mean":
            operands = [weight_operand, (ignore_index, None), (labels, axes)]
            shares = blockwise(
                _label_weights, axes, operands, concatenate=True, meta=meta_for(x.ndim, FLOAT64)
            )
            count = summed(shares, None, FLOAT64)

    block = partial(
        _cross_entropy_block,
        axis=axis,
        ignore_index=ignore_index,
        smoothing=smoothing,
        reduction=reduction,
        grad_scale=grad_scale,
    )
    operands = [(x, axes), (chunked_like(labels, x), axes), weight_operand, (count, ())]
    pairs = blockwise(block, axes, operands, concatenate=True, meta=meta_for(x.ndim, grad.dtype))
    return _results(pairs, axes[:axis] + axes[axis + 1 :], losses.dtype, reduction, count)
