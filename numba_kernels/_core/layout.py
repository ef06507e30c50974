"""Layouts: all that a plan may know of an array."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._runtime.memory import obtain
from .dtypes import Array, DType, Shape

#: Where an operand lies, seen from `out`.
APART, SAME_START, OVERLAPPING = range(3)


def memory_order(strides: Shape) -> Shape:
    """The axes from the slowest to the fastest. Broadcast axes count as slowest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]) or -math.inf))


def merged_axes(shape: Shape, strides: Sequence[Shape], order: Iterable[int]) -> list[Shape]:
    """(length, each operand's stride) for the axes in `order`, fastest first.

    Axes of length 1 are left out, and those that continue each other in every operand are one.
    """
    axes: list[Shape] = []
    for axis in reversed(list(order)):
        steps = [operand[axis] for operand in strides]
        if axes and steps == [axes[-1][0] * step for step in axes[-1][1:]]:
            axes[-1] = (axes[-1][0] * shape[axis], *axes[-1][1:])
        elif shape[axis] != 1:
            axes.append((shape[axis], *steps))
    return axes


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: DType
    place: int = APART
    #: The array that arrives has another layout, and `copy_of` makes this one from it.
    is_copy: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def order(self) -> Shape:
        return memory_order(self.strides)

    def is_dense(self, order: Iterable[int]) -> bool:
        """Whether it is C-contiguous once transposed by `order`."""
        axes = merged_axes(self.shape, (self.strides,), order)
        return not (axes and self.size) or axes == [(self.size, self.dtype.itemsize)]

    def broadcast_to(self, shape: Shape) -> Layout:
        own = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(own)) + tuple(own))

    def without(self, axis: int) -> Layout:
        shape, strides = (values[:axis] + values[axis + 1 :] for values in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def split_items(self, dtype: DType) -> Layout:
        """The same bytes as smaller items, along one more axis."""
        count = self.dtype.itemsize // dtype.itemsize
        return self._replace(shape=(*self.shape, count), strides=(*self.strides, dtype.itemsize), dtype=dtype)

    def as_words(self) -> Layout:
        """For kernels that only move data: items as words of their largest power-of-two divisor up to 8."""
        return self.split_items(np.dtype(f"u{min(8, self.dtype.itemsize & -self.dtype.itemsize)}"))

    def converted(self, dtype: DType, order: Shape | None = None) -> Layout:
        """Itself if it has `dtype` and is dense in any `order` given. Otherwise that of such a copy."""
        if self.dtype == dtype and (order is None or self.is_dense(order)):
            return self
        return dense(self.shape, dtype, self.order if order is None else order)._replace(is_copy=True)

    def maker(self, memory: bytes | None = None) -> Callable[[], Array]:
        """The quickest way to new arrays of this layout: on `memory`, or else dense and uninitialised."""
        if memory is None and self.nbytes and self.strides == dense(self.shape, self.dtype).strides:
            return partial(np.empty, self.shape, self.dtype)
        make: Any = np.ndarray
        return partial(make, self.shape, self.dtype, memory, 0, self.strides)

    def copy_of(self, array: Array) -> Array:
        if not self.is_copy:
            return array
        copy = obtain(self.shape, self.dtype, self.strides)[0]
        with np.errstate(all="ignore"):
            np.copyto(copy, array, "unsafe")
        return copy


def dense(shape: Shape, dtype: DType, order: Iterable[int] | None = None) -> Layout:
    """The layout that is C-contiguous once transposed by `order`."""
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis], step = step, step * max(shape[axis], 1)
    if step >= 1 << 62:  # no machine has that, and kernels count in 64 bits
        raise MemoryError(f"cannot allocate an array of shape {shape} and dtype {dtype}")
    return Layout(shape, tuple(strides), dtype)


def leading_order(shape: Shape, *layouts: Layout) -> Shape:
    """The memory order of the first of `layouts` that is not broadcast to `shape`, or else C order."""
    whole = (layout for layout in layouts if layout.shape == shape and 0 not in layout.strides)
    return next((layout.order for layout in whole), tuple(range(len(shape))))
