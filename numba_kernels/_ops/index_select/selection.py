"""The geometry that a gather and a scatter share.

The table is the array that is indexed, and the picked array has a row for each index. Both may have any
strides. A row is a run along one axis; all other axes are outer ones, which the kernels loop over. Costs
therefore follow the rows picked, never the table.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.control import branch, choose, lesser
from ..._compiler.functions import inline, traced
from ..._core.planning.strided import memory_order, spliced, view
from ..._core.windows import ENDLESS, offset_of
from ..._runtime.calls import Call, absent
from ..._runtime.signatures import Int64s, Integers, Strided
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

    @traced
    def width_of(self, group: int) -> int:
        return branch(
            self.parts == 1,
            lambda: self.width,
            lambda: lesser(self.part, self.width - group % self.parts * self.part),
        )


class Side(NamedTuple):
    first: Slab
    outers: Int64s

    @traced
    def slab(self, selection: Selection, group: int) -> Slab:
        outer = branch(selection.parts == 1, lambda: group + 0, lambda: group // selection.parts)
        offset = (
            offset_of(self.outers, outer)
            + (group - outer * selection.parts) * selection.part * self.first.element_step
        )
        return Slab(skip_bytes(self.first.data, offset), self.first.step, self.first.element_step)


@traced
def wrapped(index: int, n: int) -> int:
    return index + choose(index < 0, n, 0)


@inline
def selected_order(call: Call, order: Integers, axis: int, index_ndim: int) -> Int64s:
    """An order of x's axes as one of the selection's, where the index's axes replace `axis`."""
    result, count = call.take(order.length + index_ndim), 0
    for place in range(order.length):
        own = order.values[place]
        for part in range(index_ndim if own == axis else 1):
            result[count], count = own + part if own <= axis else own + index_ndim - 1, count + 1
    return result


@inline
def with_one_axis(call: Call, array: Strided, axis: int, count: int) -> Strided:
    """`count` axes from `axis` as one; or None, unless they continue each other in C order."""
    if count == 1:
        return array
    own, is_empty = call.take(2), False
    own[0], own[1] = 1, 0
    for at in range(array.ndim):
        is_empty |= array.shape[at] == 0
    for at in range(axis + count - 1, axis - 1, -1):
        if array.shape[at] != 1:
            if own[0] != 1 and array.strides[at] != own[0] * own[1] and not is_empty:
                return absent()
            own[0], own[1] = own[0] * array.shape[at], array.strides[at] if own[0] == 1 else own[1]
    shape = spliced(call, array.lengths(), axis, count, Integers(1, own))
    strides = spliced(call, Integers(array.ndim, array.strides), axis, count, Integers(1, own + 1))
    return view(array, array.data, shape.length, shape.values, strides.values)


@inline
def plan_selection(
    call: Call, table: Strided, picked: Strided, axis: int, n: int, word: int, part: int
) -> tuple[Side, Side, Selection]:
    """For non-empty arrays that differ only along `axis`. A contiguous row has parts of `part` words."""
    order, picks = memory_order(call, table), picked.shape[axis]
    # The other axes as (length, stride) on each side, fastest first. An item's words are the first.
    ours, theirs = call.take(2 * table.ndim + 4), call.take(2 * table.ndim + 4)
    ours[0] = theirs[0] = table.itemsize // word
    ours[1] = theirs[1] = word
    used, has_inner, is_inner = 2 * (ours[0] > 1), ours[0] > 1, True
    for place in range(table.ndim - 1, -1, -1):
        own = order[place]
        is_inner &= own != axis
        if own == axis or table.shape[own] == 1:
            continue
        length, has_inner = table.shape[own], has_inner or is_inner
        if (
            used
            and table.strides[own] == ours[used - 2] * ours[used - 1]
            and picked.strides[own] == ours[used - 2] * theirs[used - 1]
        ):
            ours[used - 2] = theirs[used - 2] = ours[used - 2] * length
        else:
            ours[used], ours[used + 1], theirs[used], theirs[used + 1] = (
                length,
                table.strides[own],
                length,
                picked.strides[own],
            )
            used += 2
    ours[used], ours[used + 1], theirs[used], theirs[used + 1] = ENDLESS, 0, ENDLESS, 0
    width, our_step, their_step, first = 1, word, word, 0
    # With a few picks along the fastest axis, the next one makes a longer loop than they do.
    if used and (has_inner or (picks < 16 and ours[0] >= 16)):
        width, our_step, their_step, first = ours[0], ours[1], theirs[1], 2
    part = min(width, part if our_step == word == their_step else _STRIDED_PART)
    groups = parts = (width + part - 1) // part
    for at in range(first, used, 2):
        groups *= ours[at]
    return (
        Side(Slab(table.data, table.strides[axis], our_step), ours + first),
        Side(Slab(picked.data, picked.strides[axis], their_step), theirs + first),
        Selection(n, picks, groups, width, part, parts),
    )
