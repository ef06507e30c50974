"""Where glue has a kernel write: `out` if that is contiguous and safe, and otherwise a new array."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._compiler.functions import inline
from ..._runtime.memory import LARGE_BYTES
from ..._simd.memory import bypass_pays
from ..._simd.pointer import Pointer, address_of
from .arrays import data_of
from .calls import glue, glue_unless_none
from .views import ENDLESS, View, view_of


@inline
def _may_overlap_itself(axes: Pointer, itemsize: int) -> bool:
    """Whether some axis steps by less than the finer ones span."""
    count = 0
    while axes[2 * count] != ENDLESS:
        count += 1
    for axis in range(count):
        reach, stride = itemsize, abs(axes[2 * axis + 1])
        for other in range(count):
            if other != axis and abs(axes[2 * other + 1]) <= stride:
                reach += abs(axes[2 * other + 1]) * (axes[2 * other] - 1)
        if stride < reach:
            return True
    return False


@inline
def _judge(out: View, inputs: tuple[View, ...], in_place: int) -> tuple[bool, bool]:
    """(whether a kernel may write `out`, whether stores should bypass the caches)"""
    is_usable, is_cold = out.is_dense, out.size * out.itemsize >= LARGE_BYTES
    for place in range(len(inputs)):
        own = inputs[place]
        if max(own.low, out.low) < min(own.high, out.high):
            is_same = own.is_dense and own.low == out.low and own.high == out.high and own.size == out.size
            is_usable, is_cold = is_usable and is_same and place < in_place, False
    return is_usable, is_usable and is_cold and bypass_pays()


@glue_unless_none(lambda out, shape, dtype, inputs, in_place: (np.empty(shape, dtype), False))
def destination(
    out: Any, shape: Any, dtype: Any, inputs: tuple[View, ...], in_place: int
) -> tuple[Any, bool]:
    """(a contiguous array, whether stores should bypass the caches).

    `out` may be exactly one of the first `in_place` inputs, and must be apart from the rest.
    """
    if out.shape != shape:
        raise ValueError("out must have the shape of the result")
    view = view_of(out, shape)
    if not view.is_dense and _may_overlap_itself(view.axes, view.itemsize):
        raise ValueError("out must not be a broadcast view, overlap itself or interleave its axes")
    is_usable, is_cold = _judge(view, inputs, in_place)
    return (out if is_usable else np.empty(out.shape, dtype)), is_cold


@glue
def copy_unless_same(goal: Any, source: Any) -> None:
    if address_of(data_of(goal)) != address_of(data_of(source)):
        for place in np.ndindex(goal.shape):
            goal[place] = source[place]


@glue_unless_none(lambda out, result: result)
def deliver(out: Any, result: Any) -> Any:
    """What a public function returns: `out`, holding the result, if there is one."""
    copy_unless_same(out, result)
    return out
