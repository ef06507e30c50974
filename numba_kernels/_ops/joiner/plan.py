"""Describing and planning the joiner's loss."""

from __future__ import annotations

import reprlib
from typing import Any

from ..._core.arguments import check_float, check_shape
from ..._core.dtypes import Array, Described, DType, working_dtype
from ..._core.layout import Layout
from ..._core.plans import Plan, planner, with_copies
from ..._core.samples import describe_samples, plan_samples
from .jobs import Jobs
from .kernels import ACTIVATIONS
from .passes import Passes


def check_activation(activation: Any) -> None:
    if not (activation is None or (isinstance(activation, str) and activation in ACTIVATIONS)):
        raise ValueError(f"activation must be 'tanh', 'relu' or None, got {reprlib.repr(activation)}")


def describe(
    encoder: Described, predictor: Described, weight: Described, bias: Described | None,
    labels: Described, input_lengths: Described, label_lengths: Described, *, activation: Any, blank: Any,
) -> int:  # fmt: skip
    """The checks that need no values. Returns the wrapped blank."""
    for name, array in (("encoder", encoder), ("predictor", predictor), ("weight", weight), ("bias", bias)):
        if array is not None:
            check_float(array, name)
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


def _with_contiguous_rows(layout: Layout, dtype: DType) -> Layout:
    return layout.converted(
        dtype, None if (layout.dtype, layout.strides[2]) == (dtype, dtype.itemsize) else (0, 1, 2)
    )


@planner(arrays=7)
def plan_passes(
    out: None, encoder: Layout, predictor: Layout, weight: Layout, bias: Layout | None,
    labels: Layout, frames: Layout, counts: Layout, activation: Any, blank: Any,
) -> Plan:  # fmt: skip
    """The plan `(None, *the seven arrays, edges or None)`, which checks the samples and returns `Passes`."""
    blank = describe(
        encoder, predictor, weight, bias, labels, frames, counts, activation=activation, blank=blank
    )
    dtype, n = working_dtype(encoder.dtype), weight.shape[0]
    encoder, predictor = _with_contiguous_rows(encoder, dtype), _with_contiguous_rows(predictor, dtype)
    # A BLAS takes either order.
    weight, bias = weight.converted(dtype, weight.order), bias and bias.converted(dtype, (0,))
    frames_allowed, most_labels = range(1, encoder.shape[1] + 1), min(predictor.shape[1] - 1, labels.shape[1])
    checked = plan_samples(labels, frames_allowed, most_labels, "U - 1, or the width of labels", n, blank)
    jobs = Jobs(encoder, predictor, n, ACTIVATIONS.index(activation), blank)

    def run(out: None, *arrays: Array) -> Passes:
        return Passes(jobs, arrays[:4], checked(*arrays[4:7]), arrays[7])

    return with_copies(run, encoder, predictor, weight, bias)
