"""The softmax family, one vector at a time. The row and the panel kernels both apply these.

Every op sums a `term` along the axis, turns that total into a `factor`, and writes a `result`.
`a` is x for a forward op and y for a gradient, and `b` is the incoming gradient. `op` is always a
compile-time constant, so only its own branch survives.
"""

from __future__ import annotations

import math

from .._runtime.jit import Pointer, inline
from .._simd import (
    Lanes,
    Vector,
    by_precision,
    exp,
    exp_nonpositive,
    load,
    load_padded,
    log,
    splat,
)
from .masks import kept

SOFTMAX, LOG_SOFTMAX, SOFTMAX_GRAD, LOG_SOFTMAX_GRAD = range(4)
#: Not an op of its own: the sum of peak - x, which label smoothing needs.
SHORTFALL = 4


@inline
def lowest(a: Pointer) -> Vector:
    """Where a peak starts. It is finite so that all -inf sums to 0, unlike NaN or +inf."""
    return splat(a, by_precision(splat(a, 0), -3.4028234663852886e38, -1.7976931348623157e308))


@inline
def candidate(a: Pointer, keep: Pointer, lanes: Lanes) -> Vector:
    """The logits, with -inf wherever there is none."""
    return kept(keep, lanes, load_padded(a, lanes, -math.inf), -math.inf)


@inline
def term(op: int, a: Pointer, b: Pointer, keep: Pointer, lanes: Lanes, peak: Vector) -> Vector:
    """0 in absent and masked lanes."""
    if op <= LOG_SOFTMAX:
        return exp_nonpositive(candidate(a, keep, lanes) - peak)
    if op == SHORTFALL:
        return peak - load_padded(a, lanes, peak)
    g = load_padded(b, lanes, 0.0)
    return kept(keep, lanes, g * load_padded(a, lanes, 0.0) if op == SOFTMAX_GRAD else g, 0.0)


@inline
def factor(op: int, total: Vector) -> Vector:
    if op == SOFTMAX:
        return 1.0 / total
    return log(total) if op == LOG_SOFTMAX else total


@inline
def masked_result(op: int) -> float:
    return -math.inf if op == LOG_SOFTMAX else 0.0


@inline
def result(
    op: int, a: Pointer, b: Pointer, keep: Pointer, lanes: Lanes, peak: Vector, scale: Vector
) -> Vector:
    """`scale` is what `factor` returned."""
    if op == SOFTMAX:
        value = exp_nonpositive(load(a, lanes) - peak) * scale
    elif op == LOG_SOFTMAX:
        # The peak goes first and on its own, so that a common offset cancels exactly.
        value = (load(a, lanes) - peak) - scale
    elif op == SOFTMAX_GRAD:
        value = load(a, lanes) * (load(b, lanes) - scale)
    else:
        value = load(b, lanes) - exp(load(a, lanes)) * scale
    return kept(keep, lanes, value, masked_result(op))
