"""The planner that copies a batch's lengths and labels, and checks the copies."""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.functions import inline
from .._runtime.calls import UNFILLED, Call, absent, numbers
from .._runtime.faults import BROADCAST, INDEX, require
from .._runtime.kernels import planner
from .._runtime.signatures import Integers, Strided
from .._simd.pointer import as_int64
from .planning.destination import new_array
from .planning.operand import Item, Mover, in_c_order, move_all
from .planning.strided import c_order, has_shape, size_of, view
from .windows import READ

#: No label or length is this far from 0, so an integer beyond 64 bits may be clipped to it.
BEYOND_ANY_LENGTH = 1 << 62


class Allowed(NamedTuple):
    """The values that a batch's lengths and labels may have."""

    least_frames: int
    most_frames: int
    most_labels: int
    classes: int
    blank: int
    #: The blank if there is none.
    wildcard: int


class Copiers(NamedTuple):
    """Each makes int64."""

    labels: Mover
    frames: Mover
    counts: Mover
    words: Item


@inline
def _copied(call: Call, array: Strided, mover: Mover, words: Item) -> Strided:
    copy = new_array(call, absent(), array.lengths(), c_order(call, array.ndim), words, UNFILLED)
    size = size_of(array.lengths())
    if size:
        source = in_c_order(call, array, mover)
        if source.mover:
            move_all(call, source, copy.data, size, READ, mover)
        else:
            for at in range(size):
                as_int64(copy.data)[at] = as_int64(array.data)[at]
    return copy


@planner
def plan_samples(
    call: Call, table: Copiers, labels: Strided, frames: Strided, counts: Strided, allowed: Allowed
) -> None:
    """Give the fields of `Samples`. Any value that is not `allowed` is an `IndexError`."""
    require(labels.ndim == 2, BROADCAST)
    batch = Integers(1, labels.shape)
    require(has_shape(frames, batch) and has_shape(counts, batch), BROADCAST)
    frames = _copied(call, frames, table.frames, table.words)
    counts = _copied(call, counts, table.counts, table.words)
    longest = 0
    pitch = 0
    for sample in range(labels.shape[0]):
        length = as_int64(frames.data)[sample]
        count = as_int64(counts.data)[sample]
        require(allowed.least_frames <= length <= allowed.most_frames, INDEX)
        require(0 <= count <= min(allowed.most_labels, labels.shape[1]), INDEX)
        longest = max(longest, length)
        pitch = max(pitch, count)
    used = view(labels, labels.data, 2, numbers((labels.shape[0], pitch)), labels.strides)
    labels = _copied(call, used, table.labels, table.words)
    for sample in range(labels.shape[0]):
        for at in range(sample * pitch, sample * pitch + as_int64(counts.data)[sample]):
            label = as_int64(labels.data)[at]
            is_known = 0 <= label < allowed.classes or label == allowed.wildcard
            require(is_known and label != allowed.blank, INDEX)
    no_axes = Integers(0, labels.shape)
    most_frames = new_array(call, absent(), no_axes, labels.shape, table.words, UNFILLED)
    as_int64(most_frames.data)[0] = longest
    for array in (labels, frames, counts, most_frames):
        call.give(array, False)
