"""Where a result goes: the caller's `out`, fresh memory, or recycled memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._compiler.target import current as current_target
from .._runtime import memory
from .arguments import check_shape, is_masked
from .dtypes import Array, Description, Shape
from .layout import APART, SAME_START, Layout, dense


def _overlaps_itself(layout: Layout) -> bool:
    itemsize = reach = layout.dtype.itemsize
    axes = sorted((abs(stride), n) for n, stride in zip(layout.shape, layout.strides, strict=True) if n > 1)
    is_nested = True
    for stride, n in axes:
        is_nested &= stride >= reach
        reach += stride * (n - 1)
    if is_nested or not layout.size or reach < layout.nbytes:
        return not is_nested and layout.size > 0
    # Only `as_strided` interleaves axes, and then only the offsets tell.
    offsets = np.zeros(1, np.int64)
    for stride, n in axes:
        offsets = np.add.outer(offsets, np.arange(n) * stride).ravel()
    return bool((np.diff(np.sort(offsets)) < itemsize).any())


def checked_out(out: Any) -> Layout | None:
    """The layout of `out`, once it has passed the checks that are the same for every op."""
    if out is None:
        return None
    if not isinstance(out, np.ndarray) or is_masked(out):
        raise TypeError(f"out must be a NumPy array without a mask, got {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError("out must be writable, got a read-only array")
    if _overlaps_itself(layout := Layout(out.shape, out.strides, out.dtype)):
        raise ValueError(f"out must not be a broadcast view or overlap itself, got strides {out.strides}")
    return layout


def _is_same_view(a: Layout, out: Layout) -> bool:
    if a.place != SAME_START or a.shape != out.shape or a.dtype != out.dtype:
        return False
    return all(n == 1 or i == j for n, i, j in zip(a.shape, a.strides, out.strides, strict=True))


class Destination:
    """The array that a kernel writes.

    That is `out` itself if `is_usable` and if it is apart from every operand, or exactly one of
    `in_place`. Otherwise it is a new array in `order`, which `deliver` copies to any `out`. A result
    that is mostly zeros says in how many `pages` the rest may lie: if they are few, fresh zero pages beat
    clearing recycled ones.
    """

    def __init__(
        self, out: Layout | None, result: Description, order: Shape, *, in_place: Sequence[Layout] = (),
        apart: Sequence[Layout | None] = (), is_usable: bool = True, pages: int | None = None,
    ) -> None:  # fmt: skip
        if out is not None:
            if out.dtype != result.dtype:
                raise TypeError(f"out must have the result's dtype {result.dtype}, got {out.dtype}")
            check_shape(out, result.shape, "out", "that of the result")
            is_usable &= all(a.place == APART or _is_same_view(a, out) for a in in_place)
            is_usable &= all(a is None or a.place == APART for a in apart)
        self.is_out = out is not None and is_usable
        self.layout = layout = out if out is not None and is_usable else dense(*result, order)
        self._is_large = layout.nbytes >= memory.LARGE_BYTES
        recycle = pages is None or 4 * pages * memory.HUGE_PAGE > layout.nbytes
        self._obtain = partial(
            memory.obtain,
            layout.shape,
            layout.dtype,
            layout.strides,
            zeros=pages is not None,
            recycle=recycle,
        )
        self._may_bypass = self._is_large and current_target().bypass_pays
        self._is_cold = self._may_bypass and all(a.place == APART for a in in_place)
        self._new = layout.maker()

    def take(self, out: Any) -> tuple[Array, bool, bool]:
        """(the array, whether stores should bypass the caches, whether it is all zeros).

        Fresh pages, which the system zeroes as they are first touched, and in-place rows are in cache.
        """
        if self.is_out:
            return out, self._is_cold, False
        if not self._is_large:
            try:
                return self._new(), False, False
            except MemoryError:
                pass  # `obtain` gives idle memory back and tries again
        array, is_cold, is_zero = self._obtain()
        return array, is_cold and self._may_bypass, is_zero

    def filled_by(self, write: Callable[..., object]) -> Callable[..., Array]:
        """The plan `(out, *rest)` that calls `write(array, is_cold, *rest)` and returns the result."""
        take = self.take

        def run(out: Any, *rest: Any) -> Array:
            result, is_cold, _ = take(out)
            write(result, is_cold, *rest)
            return result if out is None or out is result else deliver(result, out)

        return run


def deliver(result: Array, out: Array | None) -> Array:
    """What a public function returns: `out`, holding the result, if there is one."""
    if out is None:
        return result
    if result is not out:
        np.copyto(out, result)
    return out
