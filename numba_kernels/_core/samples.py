"""The labels and lengths of a padded batch of sequences, checked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .._runtime.kernels import kernel
from .._simd.pointer import Pointer
from .arguments import as_integer, as_integer_array, check_shape
from .dtypes import INT64, Array, Described

NAMES = ("labels", "input_lengths", "label_lengths")


def as_samples(labels: Any, input_lengths: Any, label_lengths: Any) -> tuple[Array, Array, Array]:
    frames = as_integer_array(input_lengths, "input_lengths")
    return as_integer_array(labels, "labels"), frames, as_integer_array(label_lengths, "label_lengths")


def describe_samples(
    batch: int,
    classes: int,
    labels: Described,
    input_lengths: Described,
    label_lengths: Described,
    blank: Any,
) -> int:
    """The checks that need no values. Returns the wrapped blank."""
    if len(labels.shape) != 2 or labels.shape[0] != batch:
        raise ValueError(f"labels must have shape ({batch}, longest label length), got {labels.shape}")
    check_shape(input_lengths, (batch,), "input_lengths", "one for each sample")
    check_shape(label_lengths, (batch,), "label_lengths", "one for each sample")
    if not -classes <= (blank := as_integer(blank, "blank")) < classes:
        raise ValueError(f"blank must be in [{-classes}, {classes}) for {classes} classes, got {blank}")
    return int(blank % classes)


@kernel
def count_faults(
    start: int, stop: int, labels: Pointer, frames: Pointer, counts: Pointer,
    pitch: int, most_frames: int, most_labels: int, classes: int, blank: int,
) -> int:  # fmt: skip
    """A task is a sample."""
    faults = 0
    for sample in range(start, stop):
        if not (1 <= frames[sample] <= most_frames and 0 <= counts[sample] <= most_labels):
            return 1
        for at in range(sample * pitch, sample * pitch + counts[sample]):
            faults += (labels[at] < 0) | (labels[at] >= classes) | (labels[at] == blank)
    return faults


def _as_int64(values: Array) -> Array:
    """A copy, in which whatever was out of range still is."""
    return np.array(values.clip(-1, 1 << 62) if values.dtype == object else values, INT64, order="C")


def plan_samples(
    labels: Described, most_frames: int, most_labels: int, because: str, classes: int, blank: int
) -> Callable[[Array, Array, Array], tuple[Array, Array, Array]]:
    """The function from (labels, input lengths, label lengths) to checked C-order int64 copies of them.

    Labels beyond a sample's length may hold anything. `because` says where `most_labels` comes from.
    """
    batch, pitch = labels.shape
    faults = count_faults.job(
        batch, 0, labels=INT64, frames=INT64, counts=INT64,
        pitch=pitch, most_frames=most_frames, most_labels=most_labels, classes=classes, blank=blank,
    )  # fmt: skip

    def refuse(labels: Array, frames: Array, counts: Array) -> NoReturn:
        for name, lengths, least, most, why in (
            ("input_lengths", frames, 1, most_frames, "the frames there are"),
            ("label_lengths", counts, 0, most_labels, because),
        ):
            if (wrong := (lengths < least) | (lengths > most)).any():
                sample = int(wrong.argmax())
                raise ValueError(
                    f"{name} must be from {least} to {most} ({why}), "
                    f"got {lengths[sample]} for sample {sample}"
                )
        used = np.arange(pitch) < counts[:, None]
        sample, place = np.argwhere(used & ((labels < 0) | (labels >= classes) | (labels == blank)))[0]
        raise ValueError(
            f"labels must be in [0, {classes}) and differ from blank ({blank}), "
            f"got {labels[sample, place]} at position {place} of sample {sample}"
        )

    def checked(labels: Array, frames: Array, counts: Array) -> tuple[Array, Array, Array]:
        copies = _as_int64(labels), _as_int64(frames), _as_int64(counts)
        if faults(*copies):
            refuse(labels, frames, counts)
        return copies

    return checked
