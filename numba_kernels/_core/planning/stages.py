"""The planner of any stage: it proves the operands' shapes, orders the axes and finds the destinations."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.frames import Records
from ..._compiler.functions import inline, traced
from ..._runtime.calls import UNFILLED, Call, arrays_at, records_of
from ..._runtime.faults import BROADCAST, require
from ..._runtime.kernels import planner
from ..._runtime.signatures import STRIDED_WORDS, Int64s, Integers, Slot, Strided
from ..._simd.pointer import LINE_BYTES, address_of, words_at
from ..strategies.nodes import ELEMENT, ROW, TABLE, UNIFORM
from ..strategies.opened import Operands
from ..windows import AXIS_LENGTH, AXIS_STRIDE, ENDLESS, READ, Operand
from .destination import copy_to_out, new_array, require_out, streams
from .operand import Item, Mover, move_all, operand
from .patching import STORED, packed_if_reused
from .strategy import Extent, Planned, Strategies, run_strategy
from .strided import ALL_AXES, NO_AXES, has, may_overlap, merged, size_of, sort_axes

#: The level of an input that the stage does not read.
UNUSED = -1
#: The place of an axis of length 1 that the stage lacks.
NOWHERE = -1
#: How an `out` lies to the other operands.
_APART, _IN_PLACE, _IN_THE_WAY = range(3)
# A window must hold so many runs of a transposed input, to use the cache lines that it fetches.
_RUNS_IN_A_WINDOW = 8
_OPERAND_WORDS = len(Operand._fields)
_operands_at = records_of(Operand)


class OperandType(NamedTuple):
    """What the dtypes say about one input or result."""

    level: int
    mover: Mover
    #: Of a result.
    item: Item


class StageTable(NamedTuple):
    planner: Slot
    inputs: int
    results: int
    #: Of the inputs, and then of the results.
    types: Records[OperandType]
    strategies: Strategies


class Placed(NamedTuple):
    """An input, or a result's `out` or None, and the stage's axis for each of its own."""

    array: Strided
    #: Null stands for the last axes, as in broadcasting. An axis may be `NOWHERE`.
    places: Integers

    @inline
    def place(self, axis: int, stage_ndim: int) -> int:
        return self.places.values[axis] if self.places.values else axis + stage_ndim - self.places.length


@inline
def aligned(array: Strided, ndim: int) -> Placed:
    """With `ndim` axes, which are the stage's last."""
    return Placed(array, Integers(ndim, words_at(0)))


@traced
def no_numbers() -> Int64s:
    """For a stage that has no `Number`."""
    return words_at(0)


class _Placing(NamedTuple):
    """One call of a stage, while its operands are placed. An operand is known by its number."""

    table: StageTable
    shape: Integers
    reduced: int
    arrays: Records[Placed]
    #: (operands, axes): each one's strides along the stage's axes.
    strides: Int64s
    #: The stage's axes from the slowest to the fastest, as the inputs lie.
    order: Int64s

    @inline
    def operand_count(self) -> int:
        return self.table.inputs + self.table.results

    @inline
    def level(self, number: int) -> int:
        return self.table.types[number].level

    @inline
    def strides_of(self, number: int) -> Int64s:
        return self.strides + number * self.shape.length

    @inline
    def skipped(self, number: int) -> int:
        """The axes along which an operand must not vary."""
        level = self.level(number)
        if level == ROW:
            return self.reduced
        if level == TABLE:
            return ~self.reduced
        return ALL_AXES if level == UNIFORM else NO_AXES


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
    table = stage[0]
    size = size_of(shape)
    strides = call.take((table.inputs + table.results) * shape.length)
    placing = _Placing(table, shape, reduced, arrays, strides, call.take(shape.length))
    for number in range(placing.operand_count()):
        if number >= table.inputs and arrays[number].array.exists():
            require_out(call, arrays[number].array, _result_shape(call, placing, number))
        _place(placing, number, arrays[number].array)
    sort_axes(placing.order, shape.length, strides, table.inputs)

    destinations = arrays_at(address_of(call.take(table.results * STRIDED_WORDS)))
    streaming, may_stream = _find_destinations(call, placing, destinations)
    path = _path(call, placing)
    extent = _group_axes(call, path, shape, reduced)
    operands = _operands(call, placing, destinations, path, extent)
    if size and not arrays[table.inputs].array.exists():
        _gather_into_result(call, table, operands, extent)
    if size or _has_row_results(placing):  # there may be any number of empty rows
        ready = Operands(operands, numbers, extent.n, streaming)
        run_strategy(call, table.strategies, Planned(ready, _levels(call, placing), extent, may_stream))
    for number in range(table.inputs, placing.operand_count()):
        _deliver(call, placing, number, destinations[number - table.inputs])


@inline
def run_stage(
    call: Call,
    stage: Records[StageTable],
    shape: Integers,
    reduced: int,
    arrays: Records[Placed],
    numbers: Int64s,
) -> Strided:
    """The first result. `reduced` has a bit for each axis."""
    plan_stage(
        call, stage[0].planner, stage=stage, shape=shape, reduced=reduced, arrays=arrays, numbers=numbers
    )
    return arrays[stage[0].inputs].array


@inline
def _place(placing: _Placing, number: int, array: Strided) -> None:
    """Find an array's stride along each of the stage's axes. This proves that every position lies in it."""
    placed = placing.arrays[number]
    shape = placing.shape
    strides = placing.strides_of(number)
    require(array.ndim <= placed.places.length, BROADCAST)
    for place in range(shape.length):
        strides[place] = 0
    for axis in range(array.ndim):
        if array.shape[axis] != 1:
            place = placed.place(axis, shape.length)
            require(place >= 0 and not has(placing.skipped(number), place), BROADCAST)
            require(array.shape[axis] == shape.values[place], BROADCAST)
            strides[place] = array.strides[axis]


@inline
def _result_shape(call: Call, placing: _Placing, number: int) -> Integers:
    placed = placing.arrays[number]
    lengths = call.take(placed.places.length)
    for axis in range(placed.places.length):
        place = placed.place(axis, placing.shape.length)
        is_kept = place >= 0 and not has(placing.skipped(number), place)
        lengths[axis] = placing.shape.values[place] if is_kept else 1
    return Integers(placed.places.length, lengths)


@inline
def _result_order(call: Call, placing: _Placing, number: int) -> Int64s:
    """A result's own axes in the stage's order, after those that are nowhere."""
    placed = placing.arrays[number]
    order = call.take(placed.places.length)
    count = 0
    for rank in range(-1, placing.shape.length):
        place = placing.order[rank] if rank >= 0 else NOWHERE
        for axis in range(placed.places.length):
            if placed.place(axis, placing.shape.length) == place:
                order[count] = axis
                count += 1
    return order


@inline
def _coincides(placing: _Placing, source: int, result: int) -> bool:
    """Whether each element of an input is the same memory as that of a result's `out`."""
    array, out = placing.arrays[source].array, placing.arrays[result].array
    if placing.level(source) != ELEMENT or placing.level(result) != ELEMENT:
        return False
    for axis in range(placing.shape.length):
        if placing.strides_of(source)[axis] != placing.strides_of(result)[axis]:
            return False
    return address_of(array.data) == address_of(out.data) and array.itemsize == out.itemsize


@inline
def _judge_out(placing: _Placing, number: int) -> int:
    out = placing.arrays[number].array
    verdict = _APART
    for other in range(number):
        array = placing.arrays[other].array
        if placing.level(other) != UNUSED and array.exists() and may_overlap(array, out):
            if other >= placing.table.inputs or not _coincides(placing, other, number):
                return _IN_THE_WAY
            verdict = _IN_PLACE
    return verdict


@inline
def _find_destinations(call: Call, placing: _Placing, destinations: Records[Strided]) -> tuple[bool, bool]:
    """Each result's `out` if that is safe, and otherwise a new array.

    Returns (whether they should stream, whether they would in recycled memory).
    """
    streaming = False
    may_stream = False
    for number in range(placing.table.inputs, placing.operand_count()):
        result = placing.arrays[number].array
        verdict = _judge_out(placing, number) if result.exists() else _IN_THE_WAY
        if verdict == _IN_THE_WAY:
            shape = _result_shape(call, placing, number)
            order = _result_order(call, placing, number)
            result = new_array(call, result, shape, order, placing.table.types[number].item, UNFILLED)
            _place(placing, number, result)
        destinations[number - placing.table.inputs] = result
        if placing.level(number) == ELEMENT:
            streaming |= streams(call, result, verdict == _APART)
            may_stream |= streams(call, result, verdict != _IN_PLACE)
    return streaming, may_stream


@inline
def _path(call: Call, placing: _Placing) -> Int64s:
    """The order in which kernels go through the axes. Without a sum to keep, it is the first result's."""
    ndim = placing.shape.length
    path = call.take(ndim)
    if placing.table.strategies.reductions:
        for rank in range(ndim):
            path[rank] = placing.order[rank]
    else:
        sort_axes(path, ndim, placing.strides_of(placing.table.inputs), 1)
    return path


@inline
def _group_axes(call: Call, path: Int64s, shape: Integers, reduced: int) -> Extent:
    """Reorder `path` as (outer, n, inner). The inner axes are those faster than every reduced one."""
    given = call.take(shape.length)
    first_inner = 0
    for rank in range(shape.length):
        given[rank] = path[rank]
        if has(reduced, path[rank]) and shape.values[path[rank]] != 1:
            first_inner = rank + 1
    first_inner = first_inner or shape.length
    outer = n = inner = 1
    count = 0
    for rank in range(first_inner):
        if not has(reduced, given[rank]):
            outer *= shape.values[given[rank]]
            path[count] = given[rank]
            count += 1
    for rank in range(first_inner):
        if has(reduced, given[rank]):
            n *= shape.values[given[rank]]
            path[count] = given[rank]
            count += 1
    for rank in range(first_inner, shape.length):
        inner *= shape.values[given[rank]]
    return Extent(outer, n, inner)


@inline
def _operands(
    call: Call, placing: _Placing, destinations: Records[Strided], path: Int64s, extent: Extent
) -> Records[Operand]:
    table = placing.table
    rows = extent.outer * extent.inner
    size = rows * extent.n
    operands = _operands_at(address_of(call.take(placing.operand_count() * _OPERAND_WORDS)))
    for number in range(placing.operand_count()):
        is_input = number < table.inputs
        data = placing.arrays[number].array.data if is_input else destinations[number - table.inputs].data
        level = placing.level(number)
        has_elements = (rows if level == UNIFORM or level == ROW else size) > 0
        if level == UNUSED or not has_elements:
            operands[number] = Operand(data, 0, ENDLESS, words_at(0))
            continue
        mover = table.types[number].mover
        axes = merged(call, placing.shape, placing.strides_of(number), path, placing.skipped(number))
        operands[number] = operand(call, data, axes, mover)
        if is_input and level == ELEMENT and not table.strategies.reductions:
            operands[number] = packed_if_reused(call, operands[number], mover, size)
    return operands


@inline
def _gather_into_result(call: Call, table: StageTable, operands: Records[Operand], extent: Extent) -> None:
    """Copy a transposed input into a new first result, and work there in place.

    Windows would show too few of its rows at once to use the cache lines that they fetch.
    """
    result = operands[table.inputs]
    result_type = table.types[table.inputs]
    window = table.strategies.window
    # The choice of strategy for long rows goes by the inputs as they are.
    has_long_rows = extent.inner == 1 and extent.n > window
    if result.mover or result_type.level != ELEMENT or has_long_rows:
        return
    for number in range(table.inputs):
        array = operands[number]
        mover = table.types[number].mover
        fits_result = table.types[number].level == ELEMENT and mover.itemsize == result_type.item.size
        is_transposed = fits_result and array.mover != 0 and abs(array.axes[AXIS_STRIDE]) >= LINE_BYTES
        if is_transposed and (extent.inner > 1 or _RUNS_IN_A_WINDOW * array.axes[AXIS_LENGTH] > window):
            move_all(call, array, result.data, extent.outer * extent.n * extent.inner, READ, mover)
            operands[number] = result
            return


@inline
def _has_row_results(placing: _Placing) -> bool:
    for number in range(placing.table.inputs, placing.operand_count()):
        if placing.level(number) != ELEMENT:
            return True
    return False


@inline
def _levels(call: Call, placing: _Placing) -> Integers:
    levels = call.take(placing.operand_count())
    for number in range(placing.operand_count()):
        is_stored = number >= placing.table.inputs and placing.level(number) == ELEMENT
        levels[number] = STORED if is_stored else placing.level(number)
    return Integers(placing.operand_count(), levels)


@inline
def _deliver(call: Call, placing: _Placing, number: int, result: Strided) -> None:
    out, places = placing.arrays[number]
    if out.exists() and result.owner != out.owner:
        order = _result_order(call, placing, number)
        copy_to_out(call, result, out, order, placing.table.types[number].mover)
    placing.arrays[number] = Placed(out if out.exists() else result, places)
