"""The labels and lengths of a padded batch of sequences, checked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._runtime.kernels import kernel
from .._runtime.memory import allocate
from .._simd.pointer import Pointer
from .arguments import as_integer, as_integer_array, check_shape
from .dtypes import INT64, Array, Described, Shape
from .scratch import filled

NAMES = ("labels", "input_lengths", "label_lengths")
#: No label or length is this far from 0, so an integer beyond 64 bits may be clipped to it.
TOO_LARGE = 1 << 62


class Samples(NamedTuple):
    """Checked C-order int64 copies. `labels` is only as wide as the longest label length."""

    labels: Array
    frames: Array
    counts: Array
    most_frames: int


def as_samples(labels: Any, input_lengths: Any, label_lengths: Any) -> tuple[Array, Array, Array]:
    frames = as_integer_array(input_lengths, "input_lengths")
    return as_integer_array(labels, "labels"), frames, as_integer_array(label_lengths, "label_lengths")


def describe_samples(
    source: str,
    shape: Shape,
    classes: int,
    labels: Described,
    input_lengths: Described,
    label_lengths: Described,
    blank: Any,
) -> int:
    """The checks that need no values. Returns the wrapped blank.

    `source` names the array of this `shape` and its axes, which start with B and T.
    """
    batch = shape[0]
    if len(labels.shape) != 2 or labels.shape[0] != batch:
        is_time_major = len(labels.shape) == 2 and labels.shape[0] == shape[1]
        raise ValueError(
            f"labels must have shape ({batch}, longest label length) for {source} = {tuple(shape)}, "
            f"got {labels.shape}" + ": if time comes first, pass its swapaxes(0, 1)" * is_time_major
        )
    check_shape(input_lengths, (batch,), "input_lengths", "one for each sample")
    check_shape(label_lengths, (batch,), "label_lengths", "one for each sample")
    if not -classes <= (blank := as_integer(blank, "blank")) < classes:
        raise ValueError(f"blank must be in [{-classes}, {classes}) for {classes} classes, got {blank}")
    return int(blank % classes)


@kernel
def count_bad_lengths(
    start: int, stop: int, lengths: Pointer, longest: Pointer, batch: int, least_frames: int,
    most_frames: int, most_labels: int,
) -> int:  # fmt: skip
    """`lengths` holds the frames and then the label counts; `longest` gets the most of each. One task."""
    longest[0] = longest[1] = faults = 0
    for sample in range(batch):
        frames, count = lengths[sample], lengths[batch + sample]
        faults += not (least_frames <= frames <= most_frames and 0 <= count <= most_labels)
        longest[0], longest[1] = max(longest[0], frames), max(longest[1], count)
    return faults


@kernel
def count_bad_labels(
    start: int, stop: int, labels: Pointer, counts: Pointer, pitch: int, classes: int, blank: int,
    wildcard: int,
) -> int:  # fmt: skip
    """A task is a sample. `wildcard` is the blank if there is none."""
    faults = 0
    for sample in range(start, stop):
        for at in range(sample * pitch, sample * pitch + counts[sample]):
            label = labels[at]
            faults += (((label < 0) | (label >= classes)) & (label != wildcard)) | (label == blank)
    return faults


def within_int64(values: Array) -> Array:
    """Integers that int64 holds, of which whatever was out of range still is."""
    if values.dtype.kind == "O":
        return values.clip(-TOO_LARGE, TOO_LARGE)
    return values.clip(0, TOO_LARGE) if values.dtype.kind == "u" and values.itemsize == 8 else values


def plan_samples(
    labels: Described,
    frames_allowed: range,
    most_labels: int,
    because: str,
    classes: int,
    blank: int,
    wildcard: int | None = None,
) -> Callable[[Array, Array, Array], Samples]:
    """The function from (labels, input lengths, label lengths) to `Samples`.

    Labels beyond a sample's length may hold anything. `because` says where `most_labels` comes from.
    """
    batch, least_frames, most_frames = labels.shape[0], frames_allowed.start, frames_allowed.stop - 1
    spare = blank if wildcard is None else wildcard
    bad_lengths = count_bad_lengths.job(
        1, 0, lengths=INT64, longest=INT64, batch=batch, least_frames=least_frames, most_frames=most_frames,
        most_labels=most_labels,
    )  # fmt: skip
    bad_labels = count_bad_labels.job(
        batch, 0, labels=INT64, counts=INT64, pitch=..., classes=classes, blank=blank, wildcard=spare
    )

    def refuse_lengths(frames: Array, counts: Array) -> NoReturn:
        name, lengths, least, most, why = (
            "input_lengths",
            frames,
            least_frames,
            most_frames,
            "the frames there are",
        )
        if ((frames >= least) & (frames <= most)).all():
            name, lengths, least, most, why = "label_lengths", counts, 0, most_labels, because
        sample = int(((lengths < least) | (lengths > most)).argmax())
        raise ValueError(
            f"{name} must be from {least} to {most} ({why}), got {lengths[sample]} for sample {sample}"
        )

    def refuse_labels(labels: Array, counts: Array) -> NoReturn:
        used = np.arange(labels.shape[1]) < counts[:, None]
        wrong = (((labels < 0) | (labels >= classes)) & (labels != spare)) | (labels == blank)
        sample, place = np.argwhere(used & wrong)[0]
        otherwise = "" if wildcard is None else f"or be the wildcard ({wildcard}), "
        raise ValueError(
            f"labels must be in [0, {classes}) and differ from blank ({blank}), {otherwise}"
            f"got {labels[sample, place]} at position {place} of sample {sample}"
        )

    def checked(labels: Array, frames: Array, counts: Array) -> Samples:
        lengths, longest = allocate((2, batch), INT64), np.empty(2, INT64)
        lengths[0], lengths[1] = within_int64(frames), within_int64(counts)
        if bad_lengths(lengths, longest):
            refuse_lengths(frames, counts)
        (longest_input, pitch), counts = longest.tolist(), lengths[1]
        labels = labels[:, :pitch]
        if bad_labels(copy := filled(labels.shape, INT64, within_int64(labels)), counts, pitch):
            refuse_labels(labels, counts)
        return Samples(copy, lengths[0], counts, longest_input)

    return checked
