"""The kernels that check a batch's lengths and labels."""

from __future__ import annotations

from .._runtime.kernels import kernel
from .._runtime.signatures import Int64s

#: No label or length is this far from 0, so an integer beyond 64 bits may be clipped to it.
TOO_LARGE = 1 << 62


@kernel
def count_bad_lengths(
    start: int, stop: int, lengths: Int64s, batch: int, least_frames: int, most_frames: int, most_labels: int
) -> int:
    """`lengths` holds the frames and then the label counts, each followed by room for its most. One task."""
    counts = lengths + (batch + 1)
    lengths[batch] = counts[batch] = faults = 0
    for sample in range(batch):
        faults += not (least_frames <= lengths[sample] <= most_frames and 0 <= counts[sample] <= most_labels)
        lengths[batch], counts[batch] = (
            max(lengths[batch], lengths[sample]),
            max(counts[batch], counts[sample]),
        )
    return faults


@kernel
def count_bad_labels(
    start: int, stop: int, labels: Int64s, counts: Int64s, pitch: int, classes: int, blank: int, wildcard: int
) -> int:
    """A task is a sample. `wildcard` is the blank if there is none."""
    faults = 0
    for sample in range(start, stop):
        for at in range(sample * pitch, sample * pitch + counts[sample]):
            label = labels[at]
            faults += (((label < 0) | (label >= classes)) & (label != wildcard)) | (label == blank)
    return faults
