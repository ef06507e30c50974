"""The two passes over RNN-T logits: into the lattice's edges, and from its flows to the gradient.

A task is one frame (b, t). `layout` holds the byte strides of the logits' four axes and then the
gradient's; `contiguous` promises that the last of each is the item size. `peaks` and `totals` hold
each valid cell's softmax statistics, sample after sample.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import overload

from .._runtime.jit import Constant, Pointer, inline, kernel
from .._simd import (
    Vector,
    aligned_vectors,
    end_streaming,
    exp_nonpositive,
    is_element,
    itemsize,
    load,
    log,
    maximum,
    minimum,
    select,
    skip_bytes,
    stack_buffer_64,
    store,
    store_result,
    strided,
    to_64_bits,
    vectors,
    with_registers,
)
from .lattice import sample_at, slot
from .move import clear_span, prefetch_vector
from .rows import BLOCK_ROWS, row_length, row_peak, row_total, rows_per_block
from .softmax_formulas import SOFTMAX


def _stepped(pointer: Pointer, step: int, contiguous: int) -> Pointer:
    """`strided(pointer, step)`, unless the constant `contiguous` makes that unnecessary."""
    raise NotImplementedError


@overload(_stepped, prefer_literal=True, strict=False, jit_options={"forceinline": True})
def _choose_stepped(pointer: Any, step: Any, contiguous: Any) -> Any:
    if not isinstance(contiguous, types.IntegerLiteral):
        return None
    if contiguous.literal_value:
        return lambda pointer, step, contiguous: pointer
    return lambda pointer, step, contiguous: strided(pointer, step)


@kernel
def gather_edges(
    start: int, stop: int, registers: Constant, contiguous: Constant,
    logits: Pointer, layout: Pointer, targets: Pointer, samples: Pointer,
    blanks: Pointer, emits: Pointer, peaks: Pointer, totals: Pointer,
    max_frames: int, pitch: int, classes: int, blank: int, from_logits: bool,
) -> None:  # fmt: skip
    """Write every valid cell's two log-probabilities. `targets` is (B, pitch)."""
    x = _stepped(with_registers(logits, registers), layout[3], contiguous)
    n = row_length(x, classes, registers)
    logs, block = stack_buffer_64(x, BLOCK_ROWS), rows_per_block(n)
    ahead = block * layout[2] // itemsize(x) * contiguous
    for task in range(start, stop):
        sample, t = task // max_frames, task % max_frames
        frames, labels, offset, first_cell = sample_at(samples, sample)
        frame = skip_bytes(x, sample * layout[0] + t * layout[1])
        for first in range(0, labels + 1 if t < frames else 0, block):
            last, cells = min(first + block, labels + 1), first_cell + t * (labels + 1)
            if from_logits:
                for u in range(first, last):
                    peaks[cells + u] = row_peak(skip_bytes(frame, u * layout[2]), None, n)
                for u in range(first, last):
                    row = skip_bytes(frame, u * layout[2])
                    totals[cells + u] = row_total(SOFTMAX, row, row, None, n, peaks[cells + u], ahead, None)
                for lanes in vectors(logs, last - first):
                    total = to_64_bits(load(totals + (cells + first), lanes))
                    # A cell that is all -inf stays -inf.
                    store(logs, lanes, select(total == 0.0, 0.0, log(total)))
            for u in range(first, last):
                row, at = skip_bytes(frame, u * layout[2]), offset + slot(t, u, frames, labels)
                peak, log_total = 0.0, 0.0
                if from_logits:
                    peak, log_total = types.float64(peaks[cells + u]), logs[u - first]
                blanks[at] = (row[blank] - peak) - log_total
                if u < labels:
                    emits[at] = (row[targets[sample * pitch + u]] - peak) - log_total


@inline
def _weighted_exp(shifted: Vector, weight: float, cutoff: float) -> Vector:
    """exp(shifted) * weight, but 0 for an exponential below `cutoff`: subnormal products are slow."""
    value = exp_nonpositive(shifted)
    return select(value < cutoff, 0.0, value) * weight


@kernel
def spread_gradient(
    start: int, stop: int, registers: Constant, contiguous: Constant,
    out: Pointer, logits: Pointer, layout: Pointer, targets: Pointer, samples: Pointer,
    blanks: Pointer, emits: Pointer, peaks: Pointer, totals: Pointer,
    max_frames: int, max_cells: int, pitch: int, classes: int, blank: int, from_logits: bool,
    scale: float, label_scale: float, limit: float, streaming: bool,
) -> None:  # fmt: skip
    """Write the gradient of every cell, padding included. Flows are scaled, then clipped to `limit`."""
    x = _stepped(with_registers(logits, registers), layout[3], contiguous)
    grads = _stepped(with_registers(out, registers), layout[7], contiguous)
    n = row_length(x, classes, registers)
    # The softmax term of a cell with less weight than this would flush to zero in every lane.
    negligible = 2.0**-1022 if itemsize(x) == 8 else 2.0**-126
    for task in range(start, stop):
        sample, t = task // max_frames, task % max_frames
        frames, labels, offset, first_cell = sample_at(samples, sample)
        for u in range(max_cells):
            grad = skip_bytes(grads, sample * layout[4] + t * layout[5] + u * layout[6])
            if t >= frames or u > labels:
                clear_span(grad, n, streaming)
                continue
            at, cell = offset + slot(t, u, frames, labels), first_cell + t * (labels + 1) + u
            at_blank, at_label, target = 0.0 - blanks[at] * scale, 0.0, blank
            if u < labels:
                at_label, target = 0.0 - emits[at] * label_scale, targets[sample * pitch + u]
            flow = -(at_blank + at_label)
            if from_logits and not flow < negligible:
                row = skip_bytes(x, sample * layout[0] + t * layout[1] + u * layout[2])
                peak, weight = peaks[cell], flow / totals[cell]
                cutoff = negligible / weight
                for lanes in aligned_vectors(grad, n):
                    prefetch_vector(skip_bytes(row + lanes.start, 2 * layout[2]))
                    value = _weighted_exp(load(row, lanes) - peak, weight, cutoff)
                    value = select(is_element(lanes, blank), value + at_blank, value)
                    value = select(is_element(lanes, target), value + at_label, value)
                    store_result(grad, lanes, maximum(-limit, minimum(limit, value)), streaming)
            else:
                clear_span(grad, n, streaming)
                if not (from_logits or flow == 0.0):
                    grad[target] = -limit if at_label < -limit else at_label
                    grad[blank] = -limit if at_blank < -limit else at_blank
    end_streaming(streaming)
