"""The planner of any stage: it proves the operands' shapes, orders the axes and finds the destinations."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.frames import Records
from ..._compiler.functions import inline
from ..._runtime.calls import UNFILLED, Call, arrays_at, records_of
from ..._runtime.faults import BROADCAST, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import Int64s, Integers, Slot, Strided
from ..._simd.pointer import LINE_BYTES, address_of, words_at
from ..strategies.nodes import ELEMENT, ROW, TABLE
from ..strategies.ports import Operands
from ..windows import ENDLESS, READ, Operand
from .destination import copy_to_out, new_array, require_out, streams
from .operand import Item, Mover, move_all, operand
from .strategy import STORED, Extent, Strategies, run_strategy
from .strided import has, may_overlap, merged, size_of, sort_axes

#: The level of an input that the stage does not read.
UNUSED = -1
_OPERAND_WORDS, _STRIDED_WORDS = len(Operand._fields), len(Strided._fields)
_operands_at = records_of(Operand)


class Port(NamedTuple):
    """What the dtypes say about one input or result."""

    level: int
    mover: Mover
    #: Of a result.
    item: Item


class StageTable(NamedTuple):
    planner: Slot
    inputs: int
    results: int
    ports: Records[Port]
    strategies: Strategies


class Placed(NamedTuple):
    """An input, or a result's `out` or None, and the stage's axis for each of its own."""

    array: Strided
    #: Null stands for the last axes, as in broadcasting. -1 is an axis of length 1 that the stage lacks.
    places: Integers

    @inline
    def place(self, own: int, ndim: int) -> int:
        return self.places.values[own] if self.places.values else own + ndim - self.places.length


@inline
def aligned(array: Strided, ndim: int) -> Placed:
    """With `ndim` axes, which are the stage's last."""
    return Placed(array, Integers(ndim, words_at(0)))


@inline
def _skipped(level: int, reduced: int) -> int:
    """The axes along which an operand does not vary."""
    return 0 if level == ELEMENT else reduced if level == ROW else ~reduced if level == TABLE else -1


@inline
def _place_strides(strides: Int64s, placed: Placed, shape: Integers, skipped: int) -> None:
    """An array's stride along each of the stage's axes. This is the proof that every position lies in it."""
    require(placed.array.ndim <= placed.places.length, BROADCAST)
    for axis in range(shape.length):
        strides[axis] = 0
    for own in range(placed.array.ndim):
        axis = placed.place(own, shape.length)
        if placed.array.shape[own] != 1:
            require(
                axis >= 0 and not has(skipped, axis) and placed.array.shape[own] == shape.values[axis],
                BROADCAST,
            )
            strides[axis] = placed.array.strides[own]


@inline
def _result_shape(call: Call, placed: Placed, shape: Integers, skipped: int) -> Integers:
    lengths = call.take(placed.places.length)
    for own in range(placed.places.length):
        axis = placed.place(own, shape.length)
        lengths[own] = 1 if axis < 0 or has(skipped, axis) else shape.values[axis]
    return Integers(placed.places.length, lengths)


@inline
def _result_order(call: Call, placed: Placed, order: Int64s, ndim: int) -> Int64s:
    own_order, count = call.take(placed.places.length), 0
    for place in range(-1, ndim):
        for own in range(placed.places.length):
            if placed.place(own, ndim) == (order[place] if place >= 0 else -1):
                own_order[count] = own
                count += 1
    return own_order


@inline
def _group_axes(order: Int64s, spare: Int64s, shape: Integers, reduced: int) -> Extent:
    """Reorder the axes as (outer, n, inner). The inner ones are those faster than every reduced one."""
    first_inner, count, outer, n, inner = shape.length, 0, 1, 1, 1
    for place in range(shape.length):
        spare[place] = order[place]
        if has(reduced, order[place]) and shape.values[order[place]] != 1:
            first_inner = place + 1
    for is_reduced in (False, True):
        for place in range(first_inner):
            if has(reduced, spare[place]) == is_reduced:
                order[count], count, length = spare[place], count + 1, shape.values[spare[place]]
                outer, n = (outer, n * length) if is_reduced else (outer * length, n)
    for place in range(first_inner, shape.length):
        inner *= shape.values[order[place]]
    return Extent(outer, n, inner)


#: How an `out` lies to the other operands.
_APART, _IN_PLACE, _IN_THE_WAY = range(3)


@inline
def _judge(table: StageTable, arrays: Records[Placed], strides: Int64s, ndim: int, number: int) -> int:
    """Work is in place if each element of an input is the same memory as that of `out`."""
    out, verdict = arrays[number].array, _APART
    for other in range(number):
        array, port = arrays[other].array, table.ports[other]
        if port.level != UNUSED and array.exists() and may_overlap(array, out):
            is_same = other < table.inputs and port.level == table.ports[number].level == ELEMENT
            is_same = (
                is_same and address_of(array.data) == address_of(out.data) and array.itemsize == out.itemsize
            )
            for axis in range(ndim):
                is_same = is_same and strides[other * ndim + axis] == strides[number * ndim + axis]
            if not is_same:
                return _IN_THE_WAY
            verdict = _IN_PLACE
    return verdict


@inline
def _gather_into_result(call: Call, table: StageTable, goals: Records[Operand], extent: Extent) -> None:
    """Copy a transposed input into a new first result, and work there in place.

    Windows would show too few of its rows at once to use the cache lines that they fetch.
    """
    result, port = goals[table.inputs], table.ports[table.inputs]
    # The choice of strategy for long rows goes by the inputs as they are.
    if result.mover or port.level != ELEMENT or (extent.inner == 1 and extent.n > table.strategies.window):
        return
    for number in range(table.inputs):
        own, mover = goals[number], table.ports[number].mover
        is_like = table.ports[number].level == ELEMENT and mover.itemsize == port.item.size
        is_apart = is_like and own.mover != 0 and abs(own.axes[1]) >= LINE_BYTES
        if is_apart and (extent.inner > 1 or 8 * own.axes[0] > table.strategies.window):
            move_all(call, own, result.data, extent.outer * extent.n * extent.inner, READ, mover)
            goals[number] = result
            return


@planner
def plan_stage(
    call: Call,
    stage: Records[StageTable],
    shape: Integers,
    reduced: int,
    arrays: Records[Placed],
    numbers: Int64s,
) -> None:
    """Run a stage, and put each result in place of its `out`. The bits depend on the inputs alone."""
    table, ndim, size = stage[0], shape.length, size_of(shape)
    count, reduces = table.inputs + table.results, table.strategies.reductions > 0
    strides, order = call.take((count + 2) * ndim), call.take(2 * ndim)
    for number in range(count):
        placed, skipped = arrays[number], _skipped(table.ports[number].level, reduced)
        if number >= table.inputs and placed.array.exists():
            require_out(call, placed.array, _result_shape(call, placed, shape, skipped))
        _place_strides(
            strides + number * ndim, placed, shape, 0 if table.ports[number].level == UNUSED else skipped
        )
    sort_axes(order, ndim, strides, table.inputs)
    goals, is_cold = _operands_at(address_of(call.take(count * _OPERAND_WORDS))), False
    has_work = size > 0  # there may be any number of empty rows
    results = arrays_at(address_of(call.take(table.results * _STRIDED_WORDS)))
    for number in range(table.inputs, count):
        placed, port = arrays[number], table.ports[number]
        result, skipped = placed.array, _skipped(port.level, reduced)
        verdict = _judge(table, arrays, strides, ndim, number) if result.exists() else _IN_THE_WAY
        if verdict == _IN_THE_WAY:
            lengths = _result_shape(call, placed, shape, skipped)
            result = new_array(
                call, result, lengths, _result_order(call, placed, order, ndim), port.item, UNFILLED
            )
            _place_strides(strides + number * ndim, Placed(result, placed.places), shape, skipped)
        results[number - table.inputs] = result
        is_cold |= port.level == ELEMENT and streams(call, result, verdict == _APART)
        has_work |= port.level != ELEMENT
    path = order + ndim
    if reduces:
        for place in range(ndim):
            path[place] = order[place]
    else:
        sort_axes(path, ndim, strides + table.inputs * ndim, 1)
    extent = _group_axes(path, strides + count * ndim, shape, reduced)
    levels = Integers(count, call.take(count))
    for number in range(count):
        port = table.ports[number]
        levels.values[number] = STORED if number >= table.inputs and port.level == ELEMENT else port.level
        data = arrays[number].array.data if number < table.inputs else results[number - table.inputs].data
        goals[number] = Operand(data, 0, ENDLESS, path)
        if port.level != UNUSED and (size or (extent.outer * extent.inner and port.level <= ROW)):
            axes = merged(call, shape, strides + number * ndim, path, _skipped(port.level, reduced))
            goals[number] = operand(call, data, axes, port.mover)
    if size and not arrays[table.inputs].array.exists():
        _gather_into_result(call, table, goals, extent)
    if has_work:
        run_strategy(call, table.strategies, Operands(goals, numbers, extent.n, is_cold, 0), levels, extent)
    for number in range(table.inputs, count):
        placed, result = arrays[number], results[number - table.inputs]
        is_temporary = placed.array.exists() and result.owner != placed.array.owner
        own_order = _result_order(call, placed, order, ndim) if is_temporary else order
        arrays[number] = Placed(
            copy_to_out(call, result, placed.array, own_order, table.ports[number].mover), placed.places
        )


@inline
def run_stage(
    call: Call,
    stage: Records[StageTable],
    shape: Integers,
    reduced: int,
    arrays: Records[Placed],
    numbers: Int64s,
) -> Strided:
    """The first result."""
    plan_stage(
        call, stage[0].planner, stage=stage, shape=shape, reduced=reduced, arrays=arrays, numbers=numbers
    )
    return arrays[stage[0].inputs].array
