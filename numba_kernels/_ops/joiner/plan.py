"""Describing and planning the joiner's loss."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

from ..._core.arguments import check_float, check_shape
from ..._core.dtypes import Array, Described, DType, converted, working_dtype
from ..._core.samples import as_samples, checked_samples, describe_samples
from ..._runtime.memory import filled
from ..transducer.plan import WHY_MOST_LABELS, allowed_values
from .kernels import ACTIVATIONS
from .passes import Passes


def check_activation(activation: Any) -> None:
    if not (activation is None or (isinstance(activation, str) and activation in ACTIVATIONS)):
        raise ValueError(f"activation must be 'tanh', 'relu' or None, got {reprlib.repr(activation)}")


def describe(
    encoder: Described,
    predictor: Described,
    weight: Described,
    bias: Described | None,
    labels: Described,
    input_lengths: Described,
    label_lengths: Described,
    *,
    activation: Any,
    blank: Any,
) -> int:
    """The checks that need no values. Returns the wrapped blank."""
    for name, array in (("encoder", encoder), ("predictor", predictor), ("weight", weight), ("bias", bias)):
        if array is not None:
            check_float(array.dtype, name)
    if len(encoder.shape) != 3:
        raise ValueError(f"encoder must have shape (B, T, H), got {encoder.shape}")
    batch, _, width = encoder.shape
    if len(predictor.shape) != 3 or tuple(predictor.shape[::2]) != (batch, width):
        raise ValueError(
            f"predictor must have shape ({batch}, U, {width}) for encoder of shape (B, T, H) = "
            f"{tuple(encoder.shape)}, got {predictor.shape}"
        )
    if len(weight.shape) != 2 or weight.shape[1] != width:
        raise ValueError(f"weight must have shape (D, {width}), with encoder's H, got {weight.shape}")
    if bias is not None:
        check_shape(bias, weight.shape[:1], "bias", "one for each row of weight")
    check_activation(activation)
    samples = labels, input_lengths, label_lengths
    return describe_samples("encoder of shape (B, T, H)", encoder.shape, weight.shape[0], *samples, blank)


def _usable(array: Array, dtype: DType, has_usable_layout: bool) -> Array:
    """`array`, or a C-order copy in `dtype`."""
    if array.dtype == dtype and not has_usable_layout:
        return filled(array.shape, dtype, array)
    return converted(array, dtype)


def passes_for(
    layer: Sequence[Any], samples: Sequence[Any], activation: Any, blank: Any, edges: Array | None = None
) -> Passes:
    """Check the four arrays of the layer and the three of the samples."""
    encoder, predictor, weight, bias = layer
    labels, frames, counts = as_samples(*samples)
    blank = describe(
        encoder, predictor, weight, bias, labels, frames, counts, activation=activation, blank=blank
    )
    allowed = allowed_values(encoder.shape[1], predictor.shape[1], len(weight), labels, blank)
    checked = checked_samples(labels, frames, counts, allowed, WHY_MOST_LABELS)

    dtype = working_dtype(encoder.dtype)
    encoder = _usable(encoder, dtype, encoder.strides[2] == encoder.itemsize)
    predictor = _usable(predictor, dtype, predictor.strides[2] == predictor.itemsize)
    weight = _usable(weight, dtype, weight.flags.forc)  # a BLAS takes either order
    if bias is not None:
        bias = _usable(bias, dtype, bias.flags.forc)
    return Passes((encoder, predictor, weight, bias), checked, ACTIVATIONS.index(activation), blank, edges)
