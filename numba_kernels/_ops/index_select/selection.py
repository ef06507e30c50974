"""The geometry that a gather and a scatter share.

A pick is one entry of the index. The table is the array that is indexed, and the picked array has a row for
each pick. Both may have any strides. A row is a run along one axis; all other axes are outer ones, which the
kernels loop over. Costs therefore follow the rows picked, never the table.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.control import branch, choose, lesser
from ..._compiler.functions import inline, traced
from ..._core.planning.strided import memory_order, size_of, spliced, view
from ..._core.windows import ENDLESS, offset_of
from ..._runtime.calls import Call, absent, numbers
from ..._runtime.signatures import Int64s, Integers, Strided
from ..._simd.pointer import Pointer, itemsize, skip_bytes

#: How many rows ahead a kernel asks for a row at a random place.
ROWS_AHEAD = 16
#: The elements of a strided row that are done together, whose cache lines the next picks will want too.
STRIDED_PART = 256
# A shorter loop costs more to start than to run.
_WORTHWHILE_LOOP = 16
# A group with no more words than this, in both arrays, costs more to start than to do a word at a time.
_TINY_GROUP_WORDS = 48


class Slab(NamedTuple):
    """Rows of one outer. The steps, from row to row and within one, are in bytes."""

    data: Pointer
    step: int
    element_step: int

    @traced
    def row(self, number: int) -> Pointer:
        return skip_bytes(self.data, number * self.step)

    @traced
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
    #: The outers that share cache lines, and so take their turns at one part before the next part.
    interleaved: int

    @traced
    def outer_and_part(self, group: int) -> tuple[int, int]:
        def of_several_parts() -> tuple[int, int]:
            slow, fast = group // self.interleaved, group % self.interleaved
            return slow // self.parts * self.interleaved + fast, slow % self.parts

        return branch(self.parts == 1, lambda: (group, 0), of_several_parts)

    @traced
    def width_of(self, group: int) -> int:
        _, part = self.outer_and_part(group)
        return lesser(self.part, self.width - part * self.part)


class SlabArray(NamedTuple):
    """An array, as a slab for each group."""

    first: Slab
    #: The outer axes as (length, stride), fastest first.
    outers: Int64s

    @traced
    def slab(self, selection: Selection, group: int) -> Slab:
        outer, part = selection.outer_and_part(group)
        offset = offset_of(self.outers, outer) + part * selection.part * self.first.element_step
        return self.first._replace(data=skip_bytes(self.first.data, offset))


@traced
def wrapped(index: int, n: int) -> int:
    return index + choose(index < 0, n, 0)


@inline
def selected_order(call: Call, order: Integers, axis: int, index_ndim: int) -> Int64s:
    """An order of x's axes as one of the selection's, where the index's axes replace `axis`."""
    result = call.take(order.length + index_ndim)
    count = 0
    for place in range(order.length):
        x_axis = order.values[place]
        first = x_axis if x_axis <= axis else x_axis + index_ndim - 1
        for more in range(index_ndim if x_axis == axis else 1):
            result[count] = first + more
            count += 1
    return result


@inline
def with_one_axis(call: Call, array: Strided, axis: int, count: int) -> Strided:
    """`count` axes from `axis` as one; or None, unless they continue each other in C order."""
    if count == 1:
        return array
    is_empty = size_of(array.lengths()) == 0
    length, stride = 1, 0
    for at in range(axis + count - 1, axis - 1, -1):
        if array.shape[at] == 1:
            continue
        if length == 1:
            stride = array.strides[at]
        elif array.strides[at] != length * stride and not is_empty:
            return absent()
        length *= array.shape[at]
    shape = spliced(call, array.lengths(), axis, count, Integers(1, numbers((length,))))
    strides = spliced(call, Integers(array.ndim, array.strides), axis, count, Integers(1, numbers((stride,))))
    return view(array, array.data, shape.length, shape.values, strides.values)


class _SharedAxes(NamedTuple):
    """The axes that are not indexed, as (length, stride) in each array, fastest first."""

    ndim: int
    in_table: Int64s
    in_picked: Int64s
    #: Whether the first is faster than the indexed axis.
    has_inner: bool

    @traced
    def length(self, axis: int) -> int:
        return self.in_table[2 * axis]

    @traced
    def table_stride(self, axis: int) -> int:
        return self.in_table[2 * axis + 1]

    @traced
    def picked_stride(self, axis: int) -> int:
        return self.in_picked[2 * axis + 1]

    @traced
    def put(self, axis: int, length: int, table_stride: int, picked_stride: int) -> None:
        self.in_table[2 * axis] = self.in_picked[2 * axis] = length
        self.in_table[2 * axis + 1] = table_stride
        self.in_picked[2 * axis + 1] = picked_stride

    @traced
    def swap_first_two(self) -> None:
        axes = [(self.length(axis), self.table_stride(axis), self.picked_stride(axis)) for axis in (0, 1)]
        self.put(0, *axes[1])
        self.put(1, *axes[0])

    @traced
    def is_continued(self, axis: int, table_stride: int, picked_stride: int) -> bool:
        in_table = table_stride == self.length(axis) * self.table_stride(axis)
        return in_table & (picked_stride == self.length(axis) * self.picked_stride(axis))


@inline
def _shared_axes(call: Call, table: Strided, picked: Strided, indexed: int, word: int) -> _SharedAxes:
    """An item's words are the first axis, if it has several. An endless axis follows the last."""
    order = memory_order(call, table)
    axes = _SharedAxes(0, call.take(2 * table.ndim + 4), call.take(2 * table.ndim + 4), False)
    axes.put(0, table.itemsize // word, word, word)
    has_inner = table.itemsize > word
    count = int(has_inner)
    is_inner = True
    for place in range(table.ndim - 1, -1, -1):
        axis = order[place]
        is_inner &= axis != indexed
        if axis == indexed or table.shape[axis] == 1:
            continue
        has_inner |= is_inner
        last = count - 1
        if count and axes.is_continued(last, table.strides[axis], picked.strides[axis]):
            length = axes.length(last) * table.shape[axis]
            axes.put(last, length, axes.table_stride(last), axes.picked_stride(last))
        else:
            axes.put(count, table.shape[axis], table.strides[axis], picked.strides[axis])
            count += 1
    axes.put(count, ENDLESS, 0, 0)
    return _SharedAxes(count, axes.in_table, axes.in_picked, has_inner)


@inline
def plan_selection(
    call: Call, table: Strided, picked: Strided, axis: int, n: int, word: int, contiguous_part: int
) -> tuple[SlabArray, SlabArray, Selection]:
    """For non-empty arrays that differ only along `axis`. Rows and their parts are counted in words."""
    axes = _shared_axes(call, table, picked, axis, word)
    picks = picked.shape[axis]
    interleaved = 1
    is_tiny = table.shape[axis] + picks <= _TINY_GROUP_WORDS // axes.length(0)
    if is_tiny and axes.has_inner and axes.ndim > 1 and axes.length(1) >= STRIDED_PART:
        # Rows run across the tiny slabs.
        interleaved = axes.length(0)
        axes.swap_first_two()
    # With a few picks along the fastest axis, the next one makes a longer loop than they do.
    is_next_longer = picks < _WORTHWHILE_LOOP <= axes.length(0)
    has_row = axes.ndim > 0 and (axes.has_inner or is_next_longer)
    width = axes.length(0) if has_row else 1
    table_step = axes.table_stride(0) if has_row else word
    picked_step = axes.picked_stride(0) if has_row else word
    part = min(width, contiguous_part if table_step == word == picked_step else STRIDED_PART)
    groups = parts = (width + part - 1) // part
    first_outer = int(has_row)
    for outer in range(first_outer, axes.ndim):
        groups *= axes.length(outer)
    return (
        SlabArray(Slab(table.data, table.strides[axis], table_step), axes.in_table + 2 * first_outer),
        SlabArray(Slab(picked.data, picked.strides[axis], picked_step), axes.in_picked + 2 * first_outer),
        Selection(n, picks, groups, width, part, parts, interleaved),
    )
