"""The axes after the first, which three arrays share."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._core.planning.strided import view
from ..._core.windows import ENDLESS
from ..._runtime.calls import Call
from ..._runtime.signatures import Int64s, Integers, Strided
from ..index_select.selection import Selection, Slab, SlabArray


class RowAxes(NamedTuple):
    """For each of three arrays a table of (length, stride), fastest first, which an endless axis ends."""

    ndim: int
    tables: Int64s
    pitch: int
    #: Whether the first of them is faster than axis 0.
    is_inner: bool

    @traced
    def length(self, axis: int) -> int:
        return self.tables[2 * axis]

    @traced
    def stride(self, array: int, axis: int) -> int:
        return self.tables[array * self.pitch + 2 * axis + 1]

    @traced
    def put(self, axis: int, length: int, strides: tuple[int, int, int]) -> None:
        for array, stride in enumerate(strides):
            self.tables[array * self.pitch + 2 * axis] = length
            self.tables[array * self.pitch + 2 * axis + 1] = stride

    @traced
    def strides(self, axis: int) -> tuple[int, int, int]:
        return self.stride(0, axis), self.stride(1, axis), self.stride(2, axis)

    @inline
    def continues(self, array: int, axis: int, stride: int) -> bool:
        return stride == self.length(axis) * self.stride(array, axis)

    @traced
    def slabs(self, number: int, array: Strided, element_step: int, inner: int) -> SlabArray:
        """Array `number`, with all but the `inner` first axes as its outers."""
        first = Slab(array.data, array.strides[0], element_step)
        return SlabArray(first, self.tables + (number * self.pitch + 2 * inner))

    @inline
    def selection(self, n: int, edges: int, inner: int, width: int, part: int) -> Selection:
        groups = parts = (width + part - 1) // part
        for axis in range(inner, self.ndim):
            groups *= self.length(axis)
        return Selection(n, edges, groups, width, part, parts, 1)


@inline
def row_axes(call: Call, order: Int64s, a: Strided, b: Strided, c: Strided, words: int) -> RowAxes:
    """Of `a`'s lengths, in `order`. The items of `a` and `b` may be several `words`, the first axis."""
    pitch = 2 * a.ndim + 2
    axes = RowAxes(0, call.take(3 * pitch), pitch, False)
    word = a.itemsize // words
    axes.put(0, words, (word, word, 0))
    has_inner = words > 1
    count = int(has_inner)
    is_inner = True
    for place in range(a.ndim - 1, -1, -1):
        axis = order[place]
        is_inner &= axis != 0 or a.shape[0] == 1
        if axis == 0 or a.shape[axis] == 1:
            continue
        has_inner |= is_inner
        strides = (a.strides[axis], b.strides[axis], c.strides[axis])
        last = count - 1
        merges = count > 0
        for array in range(3):
            merges = merges and axes.continues(array, last, strides[array])
        if merges:
            axes.put(last, axes.length(last) * a.shape[axis], axes.strides(last))
        else:
            axes.put(count, a.shape[axis], strides)
            count += 1
    axes.put(count, ENDLESS, (0, 0, 0))
    return RowAxes(count, axes.tables, pitch, has_inner)


@inline
def with_rows(call: Call, x: Strided, rows: int) -> Integers:
    """`x`'s shape, with another first length."""
    shape = Integers(x.ndim, call.take(x.ndim))
    for axis in range(x.ndim):
        shape.values[axis] = x.shape[axis] if axis else rows
    return shape


@inline
def broadcast_like(call: Call, weight: Strided, x: Strided) -> Strided:
    """`weight` or None with `x`'s rank, and no stride along the axes that it is broadcast to."""
    strides = call.take(x.ndim)
    for axis in range(x.ndim):
        strides[axis] = weight.strides[axis] if axis < weight.ndim and weight.shape[axis] != 1 else 0
    return view(weight, weight.data, x.ndim, x.shape, strides)
