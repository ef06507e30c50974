"""The planner of any fused formula: it works out the lengths, and runs the stages in turn."""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.frames import Records
from .._compiler.functions import inline
from .._core.planning.destination import copy_to_out, require_out
from .._core.planning.operand import Mover
from .._core.planning.stages import Placed, StageTable, run_stage
from .._core.planning.strided import may_overlap, memory_order
from .._runtime.calls import Call, Checkpoint, absent, arrays_at, location, records_of
from .._runtime.faults import BROADCAST, EMPTY_REDUCTION, LENGTH_ONE, require
from .._runtime.kernels import planner
from .._runtime.signatures import STRIDED_WORDS, Int64s, Integers, Out, Strided, width
from .._simd.pointer import address_of, words_at

_PLACED_WORDS = width(Placed)
_placed_at = records_of(Placed)


class StageArray(NamedTuple):
    """An input or a result of a stage."""

    number: int
    #: The stage's axis for each of the array's.
    places: Integers


class StageCall(NamedTuple):
    stage: Records[StageTable]
    #: These two name words.
    shape: Integers
    numbers: Integers
    #: A bit for each reduced axis.
    reduced: int
    #: The inputs, and then the results.
    arrays: Records[StageArray]
    #: The axes of all the results together.
    result_axes: int
    #: The stored arrays that no later stage reads.
    expired: Integers


class Output(NamedTuple):
    #: This names words.
    shape: Integers
    is_scalar: bool
    mover: Mover
    #: Whether the last stage writes it.
    is_last: bool


class Program(NamedTuple):
    """A formula's stages, which name arrays and words by number.

    The arrays are the inputs, the outputs, and then those that stages store for later ones. The words are the
    floats, the integers, and then the lengths.
    """

    input_count: int
    output_count: int
    array_count: int
    float_count: int
    integer_count: int
    length_count: int
    #: For each length, the (input, axis) pairs that broadcast to it.
    lengths: Records[Integers]
    #: Words that must not be 0, and pairs of words that must be equal.
    nonempty: Integers
    equal: Integers
    stage_count: int
    stages: Records[StageCall]
    outputs: Records[Output]


@inline
def _looked_up(call: Call, words: Int64s, names: Integers) -> Integers:
    values = call.take(names.length)
    for at in range(names.length):
        values[at] = words[names.values[at]]
    return Integers(names.length, values)


@inline
def _broadcast_length(inputs: Records[Strided], pairs: Integers) -> int:
    common = 1
    for at in range(0, pairs.length, 2):
        length = inputs[pairs.values[at]].shape[pairs.values[at + 1]]
        require(length == common or length == 1 or common == 1, BROADCAST)
        if length != 1:
            common = length
    return common


@inline
def _words(
    call: Call, program: Program, inputs: Records[Strided], floats: Int64s, integers: Int64s
) -> Int64s:
    first_length = program.float_count + program.integer_count
    words = call.take(first_length + program.length_count)
    for at in range(program.float_count):
        words[at] = floats[at]
    for at in range(program.integer_count):
        words[program.float_count + at] = integers[at]
    for at in range(program.length_count):
        words[first_length + at] = _broadcast_length(inputs, program.lengths[at])
    for at in range(program.nonempty.length):
        require(words[program.nonempty.values[at]] > 0, EMPTY_REDUCTION)
    for at in range(0, program.equal.length, 2):
        require(words[program.equal.values[at]] == words[program.equal.values[at + 1]], LENGTH_ONE)
    return words


@inline
def _must_wait(program: Program, inputs: Records[Strided], out: Records[Out], number: int) -> bool:
    """An `out` is written at the end if a later stage may read it, or another output may lie in it."""
    if program.stage_count == 1:
        return False
    if not program.outputs[number].is_last:
        for other in range(program.input_count):
            if inputs[other].exists() and may_overlap(inputs[other], out[number]):
                return True
    for other in range(program.output_count):
        if other != number and out[other].exists() and may_overlap(out[other], out[number]):
            return True
    return False


@inline
def _numbered_arrays(
    call: Call, program: Program, words: Int64s, inputs: Records[Strided], out: Records[Out]
) -> Records[Strided]:
    """Those that a stage has to allocate are None."""
    arrays = arrays_at(address_of(call.take(program.array_count * STRIDED_WORDS)))
    for number in range(program.input_count):
        arrays[number] = inputs[number]
    for number in range(program.input_count, program.array_count):
        arrays[number] = absent()
    for number in range(program.output_count):
        if out[number].exists():
            require_out(call, out[number], _looked_up(call, words, program.outputs[number].shape))
            if not _must_wait(program, inputs, out, number):
                arrays[program.input_count + number] = out[number]
    return arrays


@inline
def _run(call: Call, stage_call: StageCall, words: Int64s, arrays: Records[Strided]) -> None:
    stage = stage_call.stage[0]
    count = stage.inputs + stage.results
    placed = _placed_at(address_of(call.take(count * _PLACED_WORDS)))
    for at in range(count):
        placed[at] = Placed(arrays[stage_call.arrays[at].number], stage_call.arrays[at].places)
    shape = _looked_up(call, words, stage_call.shape)
    numbers = _looked_up(call, words, stage_call.numbers)
    run_stage(call, stage_call.stage, shape, stage_call.reduced, placed, numbers.values)
    for at in range(stage.inputs, count):
        arrays[stage_call.arrays[at].number] = placed[at].array


@inline
def _with_axes_in(room: Int64s, array: Strided) -> Strided:
    shape = room
    strides = room + array.ndim
    for axis in range(array.ndim):
        shape[axis] = array.shape[axis]
        strides[axis] = array.strides[axis]
    return Strided(
        array.data, array.ndim, shape, strides, array.itemsize, array.flags, array.dtype, array.owner
    )


@inline
def _free_after(
    call: Call, stage_call: StageCall, arrays: Records[Strided], checkpoint: Checkpoint, room: Int64s
) -> None:
    """Give back a stage's scratch, and the arrays that it was the last to read.

    The shapes and strides of its results lie in that scratch, so they move to `room`, after their owners.
    """
    stage = stage_call.stage[0]
    used = stage.results
    for at in range(stage.results):
        number = stage_call.arrays[stage.inputs + at].number
        room[at] = arrays[number].owner
        arrays[number] = _with_axes_in(room + used, arrays[number])
        used += 2 * arrays[number].ndim
    call.free_since(checkpoint, Integers(stage.results, room))
    for at in range(stage_call.expired.length):
        call.free(arrays[stage_call.expired.values[at]].owner)


@planner
def plan_formula(
    call: Call,
    table: Records[Program],
    arrays: Records[Strided],
    floats: Records[float],
    integers: Records[int],
    out: Records[Out],
) -> None:
    program = table[0]
    words = _words(call, program, arrays, words_at(location(floats)), words_at(location(integers)))
    numbered = _numbered_arrays(call, program, words, arrays, out)
    for number in range(program.stage_count):
        stage_call = program.stages[number]
        room = call.take(stage_call.stage[0].results + 2 * stage_call.result_axes)
        checkpoint = call.checkpoint()
        _run(call, stage_call, words, numbered)
        if number < program.stage_count - 1:
            _free_after(call, stage_call, numbered, checkpoint, room)
    results = numbered + program.input_count
    for number in range(program.output_count):
        if out[number].exists():
            order = memory_order(call, results[number])
            mover = program.outputs[number].mover
            results[number] = copy_to_out(call, results[number], out[number], order, mover)
    for number in range(program.output_count):
        call.give(results[number], program.outputs[number].is_scalar and not out[number].exists())
