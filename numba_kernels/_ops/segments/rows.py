"""The axes after the first, which three arrays share."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline, traced
from ..._core.planning.strided import view
from ..._core.windows import ENDLESS
from ..._runtime.calls import Call
from ..._runtime.signatures import Int64s, Integers, Strided
from ..index_select.selection import Selection, Side, Slab


class RowAxes(NamedTuple):
    """For each array a table of (length, stride), fastest first, which an endless axis ends."""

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

    @inline
    def continues(self, array: int, axis: int, stride: int) -> bool:
        return stride == self.length(axis) * self.stride(array, axis)

    @traced
    def side(self, number: int, array: Strided, element_step: int, inner: int) -> Side:
        """With all but the `inner` first axes as its outers."""
        slab = Slab(array.data, array.strides[0], element_step + 0)
        return Side(slab, self.tables + (number * self.pitch + 2 * inner))

    @inline
    def selection(self, n: int, edges: int, inner: int, width: int, part: int) -> Selection:
        groups = parts = (width + part - 1) // part
        for axis in range(inner, self.ndim):
            groups *= self.length(axis)
        return Selection(n, edges, groups, width, part, parts)


@inline
def row_axes(call: Call, order: Int64s, a: Strided, b: Strided, c: Strided, words: int) -> RowAxes:
    """Of `a`'s lengths, in `order`. The items of `a` and `b` may be several `words`."""
    pitch = 2 * a.ndim + 2
    tables, count, is_inner, has_inner = call.take(3 * pitch), int(words > 1), True, words > 1
    axes = RowAxes(0, tables, pitch, False)
    for array in range(3):
        tables[array * pitch], tables[array * pitch + 1] = words, a.itemsize // words if array < 2 else 0
    for place in range(a.ndim - 1, -1, -1):
        axis = order[place]
        is_inner &= axis != 0 or a.shape[0] == 1
        if axis == 0 or a.shape[axis] == 1:
            continue
        strides, has_inner, merges = (
            (a.strides[axis], b.strides[axis], c.strides[axis]),
            has_inner or is_inner,
            count > 0,
        )
        for array in range(3):
            merges = merges and axes.continues(array, count - 1, strides[array])
        count += not merges
        for array in range(3):
            own = tables + (array * pitch + 2 * count - 2)
            own[0], own[1] = (own[0] * a.shape[axis], own[1]) if merges else (a.shape[axis], strides[array])
    for array in range(3):
        tables[array * pitch + 2 * count], tables[array * pitch + 2 * count + 1] = ENDLESS, 0
    return RowAxes(count, tables, pitch, has_inner)


@inline
def with_rows(call: Call, x: Strided, rows: int) -> Integers:
    """`x`'s shape, with another first length."""
    shape = Integers(x.ndim, call.take(x.ndim))
    for axis in range(x.ndim):
        shape.values[axis] = x.shape[axis] if axis else rows
    return shape


@inline
def spread(call: Call, weight: Strided, x: Strided) -> Strided:
    """`weight` or None with `x`'s rank, and no stride along the axes that it is broadcast to."""
    strides = call.take(x.ndim)
    for axis in range(x.ndim):
        strides[axis] = weight.strides[axis] if axis < weight.ndim and weight.shape[axis] != 1 else 0
    return view(weight, weight.data, x.ndim, x.shape, strides)
