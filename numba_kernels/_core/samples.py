"""The labels and lengths of a padded batch of sequences, checked."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._runtime.memory import allocate, filled
from .arguments import as_integer, as_integer_array, check_shape
from .dtypes import INT64, Array, Described, Shape
from .jobs import job
from .lengths import TOO_LARGE, count_bad_labels, count_bad_lengths

NAMES = ("labels", "input_lengths", "label_lengths")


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


def within_int64(values: Array) -> Array:
    """Integers that int64 holds, of which whatever was out of range still is."""
    if values.dtype.kind == "O":
        return values.clip(-TOO_LARGE, TOO_LARGE)
    return values.clip(0, TOO_LARGE) if values.dtype.kind == "u" and values.itemsize == 8 else values


class Allowed(NamedTuple):
    least_frames: int
    most_frames: int
    most_labels: int
    #: Where `most_labels` comes from.
    because: str
    classes: int
    blank: int
    wildcard: int | None = None


def _refuse_lengths(frames: Array, counts: Array, allowed: Allowed) -> NoReturn:
    name, lengths, least, most, why = "input_lengths", frames, *allowed[:2], "the frames there are"
    if ((frames >= least) & (frames <= most)).all():
        name, lengths, least, most, why = "label_lengths", counts, 0, allowed.most_labels, allowed.because
    sample = int(((lengths < least) | (lengths > most)).argmax())
    raise ValueError(
        f"{name} must be from {least} to {most} ({why}), got {lengths[sample]} for sample {sample}"
    )


def _refuse_labels(labels: Array, counts: Array, allowed: Allowed) -> NoReturn:
    *_, classes, blank, wildcard = allowed
    wrong = (((labels < 0) | (labels >= classes)) & (labels != wildcard)) | (labels == blank)
    sample, place = np.argwhere((np.arange(labels.shape[1]) < counts[:, None]) & wrong)[0]
    otherwise = "" if wildcard is None else f"or be the wildcard ({wildcard}), "
    raise ValueError(
        f"labels must be in [0, {classes}) and differ from blank ({blank}), {otherwise}"
        f"got {labels[sample, place]} at position {place} of sample {sample}"
    )


def checked_samples(labels: Array, frames: Array, counts: Array, allowed: Allowed) -> Samples:
    """For described samples. Labels beyond a sample's length may hold anything."""
    least_frames, most_frames, most_labels, _, classes, blank, wildcard = allowed
    lengths = allocate((2, (batch := len(labels)) + 1), INT64)
    own_frames, own_counts = lengths[0, :batch], lengths[1, :batch]
    own_frames[:], own_counts[:] = within_int64(frames), within_int64(counts)
    if job(count_bad_lengths)(
        tasks=1,
        work=0,
        lengths=lengths,
        batch=batch,
        least_frames=least_frames,
        most_frames=most_frames,
        most_labels=most_labels,
    ):
        _refuse_lengths(frames, counts, allowed)
    labels = labels[:, : (pitch := lengths.item(1, batch))]
    copy, spare = filled(labels.shape, INT64, within_int64(labels)), blank if wildcard is None else wildcard
    if job(count_bad_labels)(
        tasks=batch,
        work=0,
        labels=copy,
        counts=own_counts,
        pitch=pitch,
        classes=classes,
        blank=blank,
        wildcard=spare,
    ):
        _refuse_labels(labels, own_counts, allowed)
    return Samples(copy, own_frames, own_counts, lengths.item(0, batch))
