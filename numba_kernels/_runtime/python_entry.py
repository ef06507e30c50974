"""The built-in function through which Python runs any kernel or planner, a tenth of a dispatcher's cost.

It checks each argument against its parameter while it fills the frame, by steps that `_core/jobs.py` lists.
"""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.frames import Records
from .._compiler.functions import inline
from .._simd.pointer import Pointer, address_of, as_bytes, as_float64, as_int32, stack_like, words_at
from .._simd.system import call_address
from . import objects
from .calls import CALL_WORDS, GIVEN, OWNED, OWNERS, RUN, Call, absent, arrays_at, begin, records_of
from .faults import MISFIT, RAISED, TOO_LARGE, require
from .objects import DATA, DTYPE, FLAGS, ITEMSIZE, NDIM, SHAPE, STRIDES, call_with, tuple_item, type_of
from .python_host import IS_RESULT, IS_SCALAR, Interpreter
from .signatures import WRITABLE, Int64s, Slot, Strided

#: What a step reads. Those up to `POINTER` have an exact type, and Python converts any other.
INTEGER, FLAG, FLOAT, INTEGERS, STRIDED, POINTER, RECORD, LIST = range(8)
_EQUAL, _LARGEST = 2, (1 << 63) - 1


class Step(NamedTuple):
    """One value: an argument, or an item of a record or a list, whose steps follow its own."""

    kind: int
    #: Its first word in the frame.
    place: int
    #: An array's dtype, or 0 if it must be None. A record's class. Where a list's items lie in the frame.
    detail: int
    items: int
    #: The Python function that converts a value, or raises.
    convert: int


class Job(NamedTuple):
    python: Records[Interpreter]
    kernel: Slot
    #: A planner's frame starts with its call. The two words before a kernel's are its tasks and its work.
    is_planner: bool
    #: The keywords, in order.
    parameters: int
    names: Int64s
    step_count: int
    steps: Records[Step]
    #: The frame, with what is fixed in it.
    words: int
    template: Int64s
    #: `refuse(fault, the step that failed, *the arguments)`, which raises.
    refuse: int


_job_at = records_of(Job)


@inline
def _integer(value: int, spare: Pointer) -> int:
    """One beyond 64 bits stays out of any range."""
    number = objects.to_integer(value, spare)
    return as_int32(spare)[0] * _LARGEST if as_int32(spare)[0] else number


@inline
def _is_exact(python: Interpreter, kind: int, value: int) -> bool:
    own = type_of(value)
    if kind == INTEGERS and own == python.tuple_type:
        for at in range(objects.tuple_size(value)):
            if type_of(tuple_item(value, at)) != python.int_type:
                return False
        return True
    if kind >= STRIDED:
        return value == python.none or own == python.ndarray
    return own == (
        python.float_type if kind == FLOAT else python.bool_type if kind == FLAG else python.int_type
    )


@inline
def _read_integers(call: Call, python: Interpreter, words: Pointer, value: int) -> None:
    is_tuple = type_of(value) == python.tuple_type
    length = objects.tuple_size(value) if is_tuple else -1 if value == python.none else 1
    values = call.take(max(length, 0))
    for at in range(length):
        values[at] = _integer(tuple_item(value, at) if is_tuple else value, words)
    words[0], words[1] = length, address_of(values)


@inline
def _read_array(call: Call, python: Interpreter, words: Pointer, value: int, step: Step) -> None:
    if value == python.none:
        words[0] = 0
        if step.kind == STRIDED:
            arrays_at(address_of(words))[0] = absent()
        return
    require(
        type_of(value) == python.ndarray or objects.is_subtype(type_of(value), python.ndarray) != 0, MISFIT
    )
    array = words_at(value)
    dtype, ndim = array[DTYPE], as_int32(array + NDIM)[0]
    require(
        step.detail != 0 and (dtype == step.detail or objects.compare(dtype, step.detail, _EQUAL) > 0), MISFIT
    )
    words[0] = array[DATA]
    if step.kind == STRIDED:
        # A copy, since another thread may give the array a new shape while this one waits.
        axes, flags = call.take(2 * ndim), WRITABLE if array[FLAGS] & objects.WRITABLE_FLAG else 0
        for axis in range(ndim):
            axes[axis], axes[ndim + axis] = words_at(array[SHAPE])[axis], words_at(array[STRIDES])[axis]
        data, itemsize = as_bytes(words_at(array[DATA])), words_at(dtype)[ITEMSIZE]
        arrays_at(address_of(words))[0] = Strided(
            data, ndim, axes, axes + ndim, itemsize, flags, dtype, value
        )


def fill_and_run(words: Pointer, address: int, arguments: Pointer, progress: Pointer) -> int:
    """The kernel's total. `progress[0]` follows the steps."""
    call, job = Call(words), _job_at(address)[0]
    python, frame = job.python[0], call.take(job.words + job.step_count + 1)
    for place in range(job.words):
        frame[place] = job.template[place]
    # The values still to be read, the next one last.
    pending, count = frame + job.words, job.parameters
    for at in range(count):
        pending[count - 1 - at] = arguments[at]
    for number in range(job.step_count):
        progress[0], step, count = number, job.steps[number], count - 1
        value, goal = pending[count], frame + step.place
        if step.kind < POINTER and not _is_exact(python, step.kind, value):
            require(call.has_room(), TOO_LARGE)
            value = call_with(step.convert, pending + count, 1)
            require(value != 0, RAISED)
            call.own(value)
        if step.kind == STRIDED or step.kind == POINTER:
            _read_array(call, python, goal, value, step)
        elif step.kind == INTEGER:
            goal[0] = _integer(value, goal)
        elif step.kind == FLOAT:
            as_float64(goal)[0] = objects.to_float(value)
        elif step.kind == FLAG:
            goal[0] = value == python.true
        elif step.kind == INTEGERS:
            _read_integers(call, python, goal, value)
        else:
            require(type_of(value) == (step.detail if step.kind == RECORD else python.tuple_type), MISFIT)
            require(objects.tuple_size(value) == step.items, MISFIT)
            for at in range(step.items):
                pending[count + at] = tuple_item(value, step.items - 1 - at)
            count += step.items
            if step.kind == LIST:
                goal[0] = address_of(frame + step.detail)
    progress[0] = -1
    if job.is_planner:
        frame[0] = address_of(words)
        return call.ask(RUN, address_of(job.kernel), 1, 0, address_of(frame))
    return call.ask(RUN, address_of(job.kernel), frame[0], frame[1], address_of(frame + 2))


@inline
def _collect(call: Call, python: Interpreter, succeeded: bool) -> int:
    """A new reference to the one result, or to a tuple of several. All else is let go."""
    wanted, count = call.words[GIVEN], 0
    results = objects.new_tuple(wanted) if succeeded and wanted > 1 else 0
    succeeded = succeeded and (wanted == 1 or results != 0)
    for at in range(call.words[OWNED]):
        marked = call.words[OWNERS + at]
        owner = marked & ~(IS_RESULT | IS_SCALAR)
        if not (succeeded and marked & IS_RESULT):
            objects.release(owner)
            continue
        owner = call_address(python.to_scalar, owner) if marked & IS_SCALAR else owner
        if wanted == 1:
            results = owner
        elif owner:
            objects.set_tuple_item(results, count, owner)
        else:
            objects.release(results)
            results, succeeded = 0, False
        count += 1
    return results


def enter(owner: int, arguments: Pointer, positional: int, keywords: int) -> int:
    """A C function for `METH_FASTCALL | METH_KEYWORDS`, whose owner is (the job's words, and more)."""
    address = words_at(tuple_item(owner, 0))[DATA]
    job, spare = _job_at(address)[0], stack_like(arguments, 4)
    python, given = job.python[0], objects.tuple_size(keywords) if keywords else 0
    call = begin(stack_like(arguments, CALL_WORDS), python.host, words_at(address)[0], python.settings)
    fits, spare[0] = positional == 0 and given == job.parameters, -2
    for at in range(given if fits else 0):
        name = tuple_item(keywords, at)
        fits = fits and (name == job.names[at] or objects.compare(name, job.names[at], _EQUAL) > 0)
    total = call_address(python.fill_and_run, call.words, address, arguments, spare) if fits else -MISFIT
    results = _collect(call, python, total >= 0 and call.words[GIVEN] > 0)
    if total >= 0:
        return results if call.words[GIVEN] else objects.from_integer(total)
    if total != -RAISED:
        refusal = objects.new_tuple(2 + positional + given)
        if refusal:
            objects.set_tuple_item(refusal, 0, objects.from_integer(-total))
            objects.set_tuple_item(refusal, 1, objects.from_integer(spare[0]))
            for at in range(positional + given):
                objects.retain(arguments[at])
                objects.set_tuple_item(refusal, 2 + at, arguments[at])
            objects.release(objects.call_object(job.refuse, refusal))
            objects.release(refusal)
    return 0
