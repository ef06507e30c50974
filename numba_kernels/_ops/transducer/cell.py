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
from .lattice import SampleLattice


@inline
def find_statistics(peaks: Pointer, rests: Pointer, x: Pointer, count: int, n: int, ahead: int) -> None:
    """For `count` cells in a row: each one's peak, and its sum of exponentials less 1."""
    for row in range(count):
        peaks[row] = peak_of(x + row * n, n)
    for row in range(count):
        rests[row] = rest_of(x + row * n, n, peaks[row], ahead)


@inline
def write_edges(
    sample: SampleLattice,
    t: int,
    u: int,
    x: Pointer,
    blank: int,
    labels: Pointer,
    peak: float,
    log_total: float,
) -> int:
    """Write the cell's log-probabilities and return their index. A float64 `peak` makes differences exact."""
    at = sample.edge_index(t, u)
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
    sample: SampleLattice, t: int, u: int, blank: int, labels: Pointer, scale: float, label_factor: float
) -> Slopes:
    at = sample.edge_index(t, u)
    label = blank
    at_label = 0.0
    if u < sample.labels:
        label = labels[u]
        at_label = 0.0 - sample.label[at] * (scale * label_factor)
    at_blank = 0.0 - sample.blank[at] * scale
    return Slopes(blank, at_blank, label, at_label)


@inline
def write_gradient(
    grad: Pointer, x: Pointer, n: int, peak: float, rest: float, slopes: Slopes, limit: float, streams: bool
) -> None:
    """grad = softmax(x) * flow + slopes, clipped to `limit`. `grad` may be `x`."""
    share = 1.0 / (1.0 + rest)
    weight = slopes.flow() * share
    at_blank, at_label = slopes.at_blank, slopes.at_label
    # In a confident cell, the peak's `weight + slope` cancels. Expanded, it needs no softmax term.
    blank_softmax_factor = label_softmax_factor = 1.0
    if x[slopes.blank] == peak:
        blank_softmax_factor = 0.0
        at_blank = (slopes.at_blank * rest - slopes.at_label) * share
    elif x[slopes.label] == peak:
        label_softmax_factor = 0.0
        at_label = (slopes.at_label * rest - slopes.at_blank) * share
    for lanes in aligned_vectors(grad, n):
        prefetch_vector(x + (2 * n + lanes.start))
        value = decay(load(x, lanes) - peak, LOG2_E) * weight
        value = select(is_element(lanes, slopes.blank), fma(value, blank_softmax_factor, at_blank), value)
        value = select(is_element(lanes, slopes.label), fma(value, label_softmax_factor, at_label), value)
        store_result(grad, lanes, maximum(-limit, minimum(limit, value)), streams)
