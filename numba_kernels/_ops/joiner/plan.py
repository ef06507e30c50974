"""Describing and planning the joiner's loss."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

from ..._core.arguments import check_float, check_shape
from ..._core.dtypes import Array, Described, DType, converted, working_dtype
from ..._core.lengths import Allowed
from ..._core.samples import as_samples, checked_samples, describe_samples
from ..._runtime.memory import filled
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


def _in(dtype: DType, array: Array, is_fit: bool) -> Array:
    return (
        filled(array.shape, dtype, array) if array.dtype == dtype and not is_fit else converted(array, dtype)
    )


def passes_for(
    layer: Sequence[Any], samples: Sequence[Any], activation: Any, blank: Any, edges: Array | None = None
) -> Passes:
    """Check the four arrays of the layer and the three of the samples."""
    (encoder, predictor, weight, bias), given = layer, as_samples(*samples)
    blank = describe(encoder, predictor, weight, bias, *given, activation=activation, blank=blank)
    dtype, most_labels = working_dtype(encoder.dtype), min(predictor.shape[1] - 1, given[0].shape[1])
    allowed = Allowed(1, encoder.shape[1], most_labels, len(weight), blank, blank)
    checked = checked_samples(*given, allowed, "U - 1, or the width of labels")
    sides = [_in(dtype, side, side.strides[2] == side.itemsize) for side in (encoder, predictor)]
    # A BLAS takes either order.
    weight, bias = (
        _in(dtype, weight, weight.flags.forc),
        None if bias is None else _in(dtype, bias, bias.flags.forc),
    )
    return Passes((*sides, weight, bias), checked, ACTIVATIONS.index(activation), blank, edges)
