"""The labels and lengths of a padded batch of sequences, checked."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from . import tables
from .arguments import as_integer, as_integer_array, check_shape
from .dtypes import INT64, Array, Described, DType, Shape
from .jobs import Plan
from .lengths import BEYOND_ANY_LENGTH, Allowed, Copiers, plan_samples

SAMPLE_NAMES = ("labels", "input_lengths", "label_lengths")


class Samples(NamedTuple):
    """Checked C-order int64 copies. `labels` is only as wide as the longest label length."""

    labels: Array
    frames: Array
    counts: Array
    most_frames: int


def as_samples(labels: Any, input_lengths: Any, label_lengths: Any) -> tuple[Array, Array, Array]:
    frames = as_integer_array(input_lengths, "input_lengths")
    labels = as_integer_array(labels, "labels")
    counts = as_integer_array(label_lengths, "label_lengths")
    return labels, frames, counts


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
        hint = ": if time comes first, pass its swapaxes(0, 1)" if is_time_major else ""
        raise ValueError(
            f"labels must have shape ({batch}, longest label length) for {source} = {tuple(shape)}, "
            f"got {labels.shape}{hint}"
        )
    if not input_lengths.shape == label_lengths.shape == (batch,):
        check_shape(input_lengths, (batch,), "input_lengths", "one for each sample")
        check_shape(label_lengths, (batch,), "label_lengths", "one for each sample")
    blank = as_integer(blank, "blank")
    if not -classes <= blank < classes:
        raise ValueError(f"blank must be in [{-classes}, {classes}) for {classes} classes, got {blank}")
    return int(blank % classes)


def within_int64(values: Array) -> Array:
    """Integers that int64 holds, of which whatever was out of range still is."""
    if values.dtype.kind == "O":
        return values.clip(-BEYOND_ANY_LENGTH, BEYOND_ANY_LENGTH)
    is_uint64 = values.dtype.kind == "u" and values.itemsize == 8
    return values.clip(0, BEYOND_ANY_LENGTH) if is_uint64 else values


def _refuse_lengths(frames: Array, counts: Array, allowed: Allowed, because: str) -> None:
    rules = (
        ("input_lengths", frames, allowed.least_frames, allowed.most_frames, "the frames there are"),
        ("label_lengths", counts, 0, allowed.most_labels, because),
    )
    for name, lengths, least, most, why in rules:
        for sample in np.flatnonzero((lengths < least) | (lengths > most)):
            raise ValueError(
                f"{name} must be from {least} to {most} ({why}), got {lengths[sample]} for sample {sample}"
            )


def _refuse_labels(labels: Array, counts: Array, allowed: Allowed) -> NoReturn:
    classes, blank, wildcard = allowed.classes, allowed.blank, allowed.wildcard
    labels = labels[:, : counts.max()]
    is_used = np.arange(labels.shape[1]) < counts[:, None]
    is_unknown = ((labels < 0) | (labels >= classes)) & (labels != wildcard)
    sample, place = np.argwhere(is_used & (is_unknown | (labels == blank)))[0]
    otherwise = "" if wildcard == blank else f"or be the wildcard ({wildcard}), "
    raise ValueError(
        f"labels must be in [0, {classes}) and differ from blank ({blank}), {otherwise}"
        f"got {labels[sample, place]} at position {place} of sample {sample}"
    )


def _copy_python_integers(allowed: Allowed, **arrays: Array) -> Any:
    arrays = {name: within_int64(array).astype(INT64) for name, array in arrays.items()}
    return _copier(INT64, INT64, INT64)(**arrays, allowed=allowed)


@cache
def _copier(labels: DType, frames: DType, counts: DType) -> Callable[..., Any]:
    dtypes = {"labels": labels, "frames": frames, "counts": counts}
    if any(dtype.kind == "O" for dtype in dtypes.values()):
        return _copy_python_integers
    movers = [tables.mover(dtype, INT64) for dtype in dtypes.values()]
    table = tables.table(Copiers, *movers, tables.item(INT64))
    return Plan(plan_samples.of(), {"table": table}, dtypes).run


def checked_samples(labels: Array, frames: Array, counts: Array, allowed: Allowed, because: str) -> Samples:
    """For described samples. Labels beyond a sample's length may hold anything.

    `because` says where the most labels that are allowed come from.
    """
    copier = _copier(labels.dtype, frames.dtype, counts.dtype)
    try:
        *copies, most_frames = copier(labels=labels, frames=frames, counts=counts, allowed=allowed)
        return tables.table(Samples, *copies, most_frames.item())
    except IndexError:
        pass
    _refuse_lengths(frames, counts, allowed, because)
    _refuse_labels(labels, counts.astype(INT64), allowed)
