"""The planner of any fused formula: it works out the lengths, and runs the stages in turn."""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.frames import Records
from .._compiler.functions import inline
from .._core.planning.destination import copy_to_out, require_out
from .._core.planning.operand import Mover
from .._core.planning.stages import Placed, StageTable, run_stage
from .._core.planning.strided import may_overlap, memory_order
from .._runtime.calls import Call, absent, arrays_at, location, records_of
from .._runtime.faults import BROADCAST, EMPTY_REDUCTION, LENGTH_ONE, require
from .._runtime.kernels import planner
from .._runtime.signatures import Int64s, Integers, Out, Strided, width
from .._simd.pointer import address_of, words_at

_STRIDED_WORDS, _PLACED_WORDS = width(Strided), width(Placed)
_placed_at = records_of(Placed)


class Wire(NamedTuple):
    """An operand of a stage. Slots hold the arrays, the results, and what stages leave each other."""

    slot: int
    places: Integers


class Step(NamedTuple):
    stage: Records[StageTable]
    #: These name words: the floats, then the integers, and then the lengths.
    shape: Integers
    numbers: Integers
    reduced: int
    wires: Records[Wire]


class Output(NamedTuple):
    shape: Integers
    is_scalar: bool
    mover: Mover
    #: Whether the last stage writes it.
    is_last: bool


class Program(NamedTuple):
    arrays: int
    outputs: int
    slots: int
    floats: int
    integers: int
    #: For each length, the (array, axis) pairs that broadcast to it.
    length_count: int
    lengths: Records[Integers]
    #: Words that must not be 0, and pairs of words that must be equal.
    nonempty: Integers
    equal: Integers
    step_count: int
    steps: Records[Step]
    results: Records[Output]


@inline
def _looked_up(call: Call, words: Int64s, names: Integers) -> Integers:
    values = call.take(names.length)
    for at in range(names.length):
        values[at] = words[names.values[at]]
    return Integers(names.length, values)


@inline
def _words(
    call: Call, program: Program, arrays: Records[Strided], floats: Int64s, integers: Int64s
) -> Int64s:
    words, first = (
        call.take(program.floats + program.integers + program.length_count),
        program.floats + program.integers,
    )
    for at in range(first):
        words[at] = floats[at] if at < program.floats else integers[at - program.floats]
    for number in range(program.length_count):
        members, length = program.lengths[number], 1
        for at in range(0, members.length, 2):
            own = arrays[members.values[at]].shape[members.values[at + 1]]
            require(own == length or own == 1 or length == 1, BROADCAST)
            length = length if own == 1 else own
        words[first + number] = length
    for at in range(program.nonempty.length):
        require(words[program.nonempty.values[at]] > 0, EMPTY_REDUCTION)
    for at in range(0, program.equal.length, 2):
        require(words[program.equal.values[at]] == words[program.equal.values[at + 1]], LENGTH_ONE)
    return words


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
    slots, first = arrays_at(address_of(call.take(program.slots * _STRIDED_WORDS))), program.arrays
    for slot in range(program.slots):
        slots[slot] = (
            arrays[slot]
            if slot < first
            else out[slot - first]
            if slot < first + program.outputs
            else absent()
        )
    for number in range(program.outputs):
        if out[number].exists():
            require_out(call, out[number], _looked_up(call, words, program.results[number].shape))
            # An `out` waits for the end if a later stage may read it, or another result may lie in it.
            for other in range(first + program.outputs if program.step_count > 1 else 0):
                is_read = other < first and not program.results[number].is_last
                array = arrays[other] if other < first else out[other - first]
                if (
                    (is_read or first <= other != first + number)
                    and array.exists()
                    and may_overlap(array, out[number])
                ):
                    slots[first + number] = absent()
    for number in range(program.step_count):
        step = program.steps[number]
        inputs, count = step.stage[0].inputs, step.stage[0].inputs + step.stage[0].results
        placed = _placed_at(address_of(call.take(count * _PLACED_WORDS)))
        for at in range(count):
            placed[at] = Placed(slots[step.wires[at].slot], step.wires[at].places)
        run_stage(
            call,
            step.stage,
            _looked_up(call, words, step.shape),
            step.reduced,
            placed,
            _looked_up(call, words, step.numbers).values,
        )
        for at in range(inputs, count):
            slots[step.wires[at].slot] = placed[at].array
    for number in range(program.outputs):
        result, output = slots[first + number], program.results[number]
        if out[number].exists():
            slots[first + number] = copy_to_out(
                call, result, out[number], memory_order(call, result), output.mover
            )
    for number in range(program.outputs):
        call.give(slots[first + number], program.results[number].is_scalar and not out[number].exists())
