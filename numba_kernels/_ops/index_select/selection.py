"""The geometry that a gather and a scatter share.

The table is the array that is indexed, and the picked array has a row for each index. Both may have any
strides. A row is a run along one axis; all other axes are outer ones, which the kernels loop over. Costs
therefore follow the rows picked, never the table.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..._compiler.functions import inline
from ..._core.dtypes import Shape
from ..._core.layout import Layout, merged_axes
from ..._core.operand import axes_table, offset_of
from ..._simd.pointer import Pointer, itemsize, skip_bytes

#: How many rows ahead a kernel asks for a row at a random place.
ROWS_AHEAD = 16
# The elements of a strided row that are done together, whose cache lines the next picks will want too.
_STRIDED_PART = 256


class Slab(NamedTuple):
    """Rows of one outer. The steps, from row to row and within one, are in bytes."""

    data: Pointer
    step: int
    element_step: int

    @inline
    def row(self, number: int) -> Pointer:
        return skip_bytes(self.data, number * self.step)

    @inline
    def has_contiguous_rows(self) -> bool:
        return self.element_step == itemsize(self.data)


class Selection(NamedTuple):
    """A group is one outer, and one part of its rows."""

    #: What is added to a negative index.
    n: int
    picks: int
    groups: int
    #: The elements in a row, and in a part of it; and the parts.
    width: int
    part: int
    parts: int

    @inline
    def width_of(self, group: int) -> int:
        return self.width if self.parts == 1 else min(self.part, self.width - group % self.parts * self.part)


class Side(NamedTuple):
    first: Slab
    outers: Pointer

    @inline
    def slab(self, selection: Selection, group: int) -> Slab:
        outer = group if selection.parts == 1 else group // selection.parts
        offset = (
            offset_of(self.outers, outer)
            + (group - outer * selection.parts) * selection.part * self.first.element_step
        )
        return Slab(skip_bytes(self.first.data, offset), self.first.step, self.first.element_step)


@inline
def wrapped(index: int, n: int) -> int:
    return index + n if index < 0 else index


def selected_shape(shape: Shape, axis: int, index_shape: Shape) -> Shape:
    return shape[:axis] + index_shape + shape[axis + 1 :]


def selected_order(order: Shape, axis: int, index_ndim: int) -> Shape:
    """An order of x's axes as one of the selection's, where the index's axes replace `axis`."""
    result: list[int] = []
    for own in order:
        result += (
            range(axis, axis + index_ndim) if own == axis else [own if own < axis else own + index_ndim - 1]
        )
    return tuple(result)


def with_one_axis(layout: Layout, axis: int, ndim: int) -> Layout | None:
    """`layout` with `ndim` axes from `axis` as one, if they continue each other in C order."""
    axes = merged_axes(layout.shape, (layout.strides,), range(axis, axis + ndim))
    if len(axes) > 1 and layout.size:
        return None
    length, step = math.prod(layout.shape[axis : axis + ndim]), axes[0][1] if axes else 0
    return layout._replace(
        shape=(*layout.shape[:axis], length, *layout.shape[axis + ndim :]),
        strides=(*layout.strides[:axis], step, *layout.strides[axis + ndim :]),
    )


def plan_selection(
    table: Layout, picked: Layout, axis: int, n: int, part: int
) -> tuple[Side, Side, Selection]:
    """For non-empty layouts that differ only along `axis`. A contiguous row is cut into parts of `part`."""
    order, size, picks = table.order, table.dtype.itemsize, picked.shape[axis]
    others = merged_axes(table.shape, (table.strides, picked.strides), [own for own in order if own != axis])
    has_inner = any(table.shape[own] > 1 for own in order[order.index(axis) + 1 :])
    # With a few picks along the fastest axis, the next one makes a longer loop than they do.
    has_row = others and (has_inner or (picks < 16 and others[0][0] >= 16))
    width, *steps = others.pop(0) if has_row else (1, size, size)
    part = min(width, part if steps == [size, size] else _STRIDED_PART)
    parts = -(-width // part)
    sides = []
    for place, layout in enumerate((table, picked)):
        data: Any = layout.dtype
        outers = axes_table([(other[0], other[1 + place]) for other in others])
        sides.append(Side(Slab(data, layout.strides[axis], steps[place]), outers))
    return (
        sides[0],
        sides[1],
        Selection(n, picks, parts * math.prod(other[0] for other in others), width, part, parts),
    )
