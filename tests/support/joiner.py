"""Batches for the joiner's loss, and the accuracy that its gradients promise."""

import ml_dtypes
import numpy as np

from .numerics import wide, working

PROMISED = {np.dtype("float32"): 1e-5, np.dtype("float64"): 1e-12}


def joiner_batch(rng, frames, counts, width=9, classes=6, dtype="float32", blank=0, gain=1.0):
    """A ragged batch with NaN and junk labels in its padding, which goes beyond the longest sample."""
    encoder = rng.standard_normal((len(frames), max(frames) + 1, width))
    predictor = rng.standard_normal((len(frames), max(counts) + 2, width))
    weight = gain * rng.standard_normal((classes, width)) / max(width, 1) ** 0.5
    labels = (rng.integers(1, classes, (len(frames), max(counts) + 2)) + blank) % classes
    for sample, (length, count) in enumerate(zip(frames, counts, strict=True)):
        encoder[sample, length:] = predictor[sample, count + 1 :] = np.nan
        labels[sample, count:] = -(10**9)
    layer = [array.astype(dtype) for array in (encoder, predictor, weight, rng.standard_normal(classes))]
    return [*layer, *(np.int32(array) for array in (labels, frames, counts))]


def assert_as_promised(grads, expected):
    """Each within the promise of its largest entry, plus one rounding to a 16-bit dtype."""
    for grad, right in zip(grads, expected, strict=True):
        if right is None:
            assert grad is None
            continue
        grad = np.asarray(grad)
        assert grad.shape == right.shape
        allowed = PROMISED[working(grad.dtype)] * np.abs(right).max(initial=0) + np.zeros(right.shape)
        if grad.itemsize == 2:
            stored = ml_dtypes.finfo(grad.dtype)
            allowed += np.maximum(np.abs(right) * float(stored.eps), float(stored.smallest_subnormal)) / 2
        errors = np.abs(wide(grad) - right)
        assert (errors <= allowed).all(), (
            f"an error of {errors.max():.3g}, where {allowed.max():.3g} is allowed"
        )
