"""Clearing or converting some rows of a slab."""

from __future__ import annotations

from ..._compiler.control import branch, choose, each, lesser
from ..._simd.lanes import Lanes
from ..._simd.loops import each_aligned_vector
from ..._simd.memory import load, store, store_result
from ..._simd.pointer import Pointer, address_of, itemsize, pointer_like, skip_bytes, working_type
from ..._simd.vector import Vector, as_vector
from .selection import Slab
from .variants import widths_of


def zeros_if(condition: int, slab: Slab) -> Slab:
    """A source for `set_rows`, to which a null slab is all zeros."""
    return slab._replace(data=choose(condition, pointer_like(slab.data, 0), slab.data))


def set_rows(goal: Slab, source: Slab, low: int, high: int, width: int, streaming: bool = False) -> None:
    """Convert rows `low` to `high` of `source`."""
    is_zero = address_of(source.data) == 0
    is_column = width == 1
    goal_is_run = goal.step == width * goal.element_step
    source_is_run = (source.step == width * source.element_step) | is_zero
    as_one_row = is_column | (goal_is_run & source_is_run)
    rows = choose(as_one_row, lesser(high - low, 1), high - low)
    count = choose(as_one_row, (high - low) * width, width)
    goal_step, source_step = (choose(is_column, slab.step, slab.element_step) for slab in (goal, source))

    def values(origin: Pointer, lanes: Lanes) -> Vector:
        zeros = as_vector(origin.builder, 0, working_type(origin.kind), lanes.kind.width)
        return branch(is_zero, lambda: zeros, lambda: load(origin, lanes), None)

    def by_vectors(to: Pointer, origin: Pointer) -> None:
        widths = widths_of(to)
        for lanes in each_aligned_vector(to, count, widths, count >= 8 * widths.wide):
            store_result(to, lanes, values(origin, lanes), streaming)

    def by_elements(to: Pointer, origin: Pointer) -> None:
        one = Lanes.at(0, 1)
        for at in each(0, count):
            store(skip_bytes(to, at * goal_step), one, values(skip_bytes(origin, at * source_step), one))

    def set_row(to: Pointer, origin: Pointer) -> None:
        is_packed = (goal_step == itemsize(to)) & ((source_step == itemsize(origin)) | is_zero)
        branch(is_packed, lambda: by_vectors(to, origin), lambda: by_elements(to, origin))

    for row in each(low, low + rows):
        set_row(goal.row(row), source.row(row))
