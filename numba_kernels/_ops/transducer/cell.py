"""Between one cell's `n` logits and its two edges, wherever the logits come from."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.exponentials import peak_of, rest_of
from ..._simd.elementary import LOG2_E, decay
from ..._simd.lanes import aligned_vectors, is_element
from ..._simd.memory import load, store_result
from ..._simd.pointer import Pointer, prefetch_vector
from ..._simd.vector import fma, maximum, minimum, select
from .lattice import Sample, slot


@inline
def find_statistics(peaks: Pointer, rests: Pointer, x: Pointer, count: int, n: int, ahead: int) -> None:
    """For `count` cells in a row: each one's peak, and its sum of exponentials less 1."""
    for row in range(count):
        peaks[row] = peak_of(x + row * n, n)
    for row in range(count):
        rests[row] = rest_of(x + row * n, n, peaks[row], ahead)


@inline
def write_edges(
    sample: Sample, t: int, u: int, x: Pointer, blank: int, labels: Pointer, peak: float, log_total: float
) -> int:
    """Write the cell's log-probabilities and return its slot. A float64 `peak` makes differences exact."""
    at = slot(t, u, sample.frames, sample.labels)
    sample.blank[at] = (x[blank] - peak) - log_total
    if u < sample.labels:
        sample.label[at] = (x[labels[u]] - peak) - log_total
    return at


class Slopes(NamedTuple):
    """The gradient with respect to a cell's two log-probabilities, and their classes."""

    blank: int
    at_blank: float
    #: After a sample's last label, this is the blank and its slope is 0.
    label: int
    at_label: float

    @inline
    def flow(self) -> float:
        return -(self.at_blank + self.at_label)


@inline
def edge_slopes(
    sample: Sample, t: int, u: int, blank: int, labels: Pointer, scale: float, label_factor: float
) -> Slopes:
    at, label, at_label = slot(t, u, sample.frames, sample.labels), blank, 0.0
    if u < sample.labels:
        label, at_label = labels[u], 0.0 - sample.label[at] * (scale * label_factor)
    return Slopes(blank, 0.0 - sample.blank[at] * scale, label, at_label)


@inline
def write_gradient(
    grad: Pointer, x: Pointer, n: int, peak: float, rest: float, slopes: Slopes, limit: float, streams: bool
) -> None:
    """grad = softmax(x) * flow + slopes, clipped to `limit`. `grad` may be `x`."""
    share = 1.0 / (1.0 + rest)
    weight, at_blank, at_label = slopes.flow() * share, slopes.at_blank, slopes.at_label
    # In a confident cell, the peak's `weight + slope` cancels. Expanded, it needs no softmax term.
    blank_term = label_term = 1.0
    if x[slopes.blank] == peak:
        blank_term, at_blank = 0.0, (slopes.at_blank * rest - slopes.at_label) * share
    elif x[slopes.label] == peak:
        label_term, at_label = 0.0, (slopes.at_label * rest - slopes.at_blank) * share
    for lanes in aligned_vectors(grad, n):
        prefetch_vector(x + (2 * n + lanes.start))
        value = decay(load(x, lanes) - peak, LOG2_E) * weight
        value = select(is_element(lanes, slopes.blank), fma(value, blank_term, at_blank), value)
        value = select(is_element(lanes, slopes.label), fma(value, label_term, at_label), value)
        store_result(grad, lanes, maximum(-limit, minimum(limit, value)), streams)
