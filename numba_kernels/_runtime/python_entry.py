"""The built-in function through which Python runs any kernel or planner, a tenth of a dispatcher's cost.

It checks each argument against its parameter while it fills the frame, as `_core/jobs.py` has listed.
"""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.frames import Records
from .._compiler.functions import inline
from .._simd.pointer import Pointer, address_of, as_bytes, as_float64, as_int32, stack_like, words_at
from .._simd.system import call_address
from . import objects
from .calls import CALL_WORDS, GIVEN, OWNED, RUN, Call, absent, arrays_at, begin, location, records_of
from .faults import MISFIT, RAISED, require
from .objects import DATA, DTYPE, FLAGS, ITEMSIZE, NDIM, SHAPE, STRIDES, call_with, tuple_item, type_of
from .python_host import IS_RESULT, IS_SCALAR, Interpreter
from .signatures import ABSENT, WRITABLE, Int64s, Slot, Strided

#: How a value is read. Those before `AS_POINTER` have an exact type, and Python converts any other.
AS_INTEGER, AS_FLAG, AS_FLOAT, AS_INTEGERS, AS_STRIDED, AS_POINTER, AS_RECORD, AS_LIST = range(8)
#: A call's progress is the number of the reading that it is at, or one of these.
WRONG_KEYWORDS = -2
ALL_READ = -1


class Reading(NamedTuple):
    """Of one value: an argument, or an item of a record or a list, whose readings follow its own."""

    how: int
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
    keyword_count: int
    keywords: Int64s
    reading_count: int
    readings: Records[Reading]
    frame_words: int
    #: The frame, with what is fixed in it.
    template: Int64s
    #: `refuse(fault, progress, *the arguments)`, which raises.
    refuse: int


_job_at = records_of(Job)


@inline
def _is_exact(python: Interpreter, how: int, value: int) -> bool:
    value_type = type_of(value)
    if how == AS_STRIDED:
        return value == python.none or value_type == python.ndarray
    if how == AS_FLOAT:
        return value_type == python.float_type
    if how == AS_FLAG:
        return value_type == python.bool_type
    if how == AS_INTEGERS and value_type == python.tuple_type:
        for at in range(objects.tuple_size(value)):
            if type_of(tuple_item(value, at)) != python.int_type:
                return False
        return True
    return value_type == python.int_type


@inline
def _converted(call: Call, convert: int, value_at: Pointer) -> int:
    """The call keeps it alive."""
    call.make_room()
    value = call_with(convert, value_at, 1)
    require(value != 0, RAISED)
    call.add_owner(value)
    return value


@inline
def _read_integers(call: Call, python: Interpreter, goal: Pointer, value: int) -> None:
    is_tuple = type_of(value) == python.tuple_type
    if is_tuple:
        length = objects.tuple_size(value)
    else:
        length = ABSENT if value == python.none else 1
    values = call.take(max(length, 0))
    for at in range(length):
        values[at] = objects.to_integer(tuple_item(value, at) if is_tuple else value)
    goal[0] = length
    goal[1] = address_of(values)


@inline
def _strided(call: Call, value: int) -> Strided:
    array = words_at(value)
    ndim = as_int32(array + NDIM)[0]
    # Copies, since another thread may give the array a new shape while this one waits.
    shape = call.take(2 * ndim)
    strides = shape + ndim
    for axis in range(ndim):
        shape[axis] = words_at(array[SHAPE])[axis]
        strides[axis] = words_at(array[STRIDES])[axis]
    flags = WRITABLE if array[FLAGS] & objects.WRITABLE_FLAG else 0
    dtype = array[DTYPE]
    itemsize = words_at(dtype)[ITEMSIZE]
    return Strided(as_bytes(words_at(array[DATA])), ndim, shape, strides, itemsize, flags, dtype, value)


@inline
def _read_array(call: Call, python: Interpreter, goal: Pointer, value: int, reading: Reading) -> None:
    if value == python.none:
        if reading.how == AS_STRIDED:
            arrays_at(address_of(goal))[0] = absent()
        else:
            goal[0] = 0
        return
    is_array = type_of(value) == python.ndarray or objects.is_subtype(type_of(value), python.ndarray) != 0
    require(is_array, MISFIT)
    require(reading.detail != 0 and objects.are_equal(words_at(value)[DTYPE], reading.detail), MISFIT)
    if reading.how == AS_STRIDED:
        arrays_at(address_of(goal))[0] = _strided(call, value)
    else:
        goal[0] = words_at(value)[DATA]


@inline
def _push_items(python: Interpreter, top: Pointer, value: int, reading: Reading) -> None:
    """Those of a record or a list, with the first on top."""
    wanted_type = reading.detail if reading.how == AS_RECORD else python.tuple_type
    require(type_of(value) == wanted_type, MISFIT)
    require(objects.tuple_size(value) == reading.items, MISFIT)
    for at in range(reading.items):
        top[at] = tuple_item(value, reading.items - 1 - at)


def fill_and_run(words: Pointer, job_address: int, arguments: Pointer, progress: Pointer) -> int:
    """The kernel's total. `progress[0]` is kept up to date, for the message of a fault."""
    call = Call(words)
    job = _job_at(job_address)[0]
    python = job.python[0]
    frame = call.take(job.frame_words + job.reading_count + 1)
    for place in range(job.frame_words):
        frame[place] = job.template[place]
    # A stack of the values still to be read.
    pending = frame + job.frame_words
    depth = job.keyword_count
    for at in range(depth):
        pending[depth - 1 - at] = arguments[at]
    for number in range(job.reading_count):
        progress[0] = number
        reading = job.readings[number]
        goal = frame + reading.place
        depth -= 1
        value = pending[depth]
        if reading.how < AS_POINTER and not _is_exact(python, reading.how, value):
            value = _converted(call, reading.convert, pending + depth)
        if reading.how == AS_STRIDED or reading.how == AS_POINTER:
            _read_array(call, python, goal, value, reading)
        elif reading.how == AS_INTEGER:
            goal[0] = objects.to_integer(value)
        elif reading.how == AS_FLOAT:
            as_float64(goal)[0] = objects.to_float(value)
        elif reading.how == AS_FLAG:
            goal[0] = value == python.true
        elif reading.how == AS_INTEGERS:
            _read_integers(call, python, goal, value)
        else:
            _push_items(python, pending + depth, value, reading)
            depth += reading.items
            if reading.how == AS_LIST:
                goal[0] = address_of(frame + reading.detail)
    progress[0] = ALL_READ
    if job.is_planner:
        frame[0] = address_of(words)
        return call.ask(RUN, address_of(job.kernel), 1, 0, address_of(frame))
    tasks, work = frame[0], frame[1]
    return call.ask(RUN, address_of(job.kernel), tasks, work, address_of(frame + 2))


@inline
def _collect(call: Call, python: Interpreter, succeeded: bool) -> int:
    """A new reference to the one result, or to a tuple of several. All else is let go."""
    given = call.words[GIVEN]
    results = objects.new_tuple(given) if succeeded and given > 1 else 0
    keeps_results = succeeded and (given == 1 or results != 0)
    count = 0
    for at in range(call.words[OWNED]):
        marked = call.owners()[at]
        owner = marked & ~(IS_RESULT | IS_SCALAR)
        if not (keeps_results and (marked & IS_RESULT)):
            objects.release(owner)
            continue
        result = call_address(python.to_scalar, owner) if marked & IS_SCALAR else owner
        if given == 1:
            results = result
        elif result:
            objects.set_tuple_item(results, count, result)
        else:
            objects.release(results)
            results = 0
            keeps_results = False
        count += 1
    call.free_list()
    return results


@inline
def _are_its_keywords(job: Job, keywords: int, count: int) -> bool:
    if count != job.keyword_count:
        return False
    for at in range(count):
        if not objects.are_equal(tuple_item(keywords, at), job.keywords[at]):
            return False
    return True


@inline
def _raise(job: Job, fault: int, progress: int, arguments: Pointer, count: int) -> None:
    refusal = objects.new_tuple(2 + count)
    if not refusal:
        return
    objects.set_tuple_item(refusal, 0, objects.from_integer(fault))
    objects.set_tuple_item(refusal, 1, objects.from_integer(progress))
    for at in range(count):
        objects.retain(arguments[at])
        objects.set_tuple_item(refusal, 2 + at, arguments[at])
    objects.release(objects.call_object(job.refuse, refusal))
    objects.release(refusal)


def enter(owner: int, arguments: Pointer, positional: int, keywords: int) -> int:
    """A C function for `METH_FASTCALL | METH_KEYWORDS`, whose owner is (the job's words, and more)."""
    job_address = words_at(tuple_item(owner, 0))[DATA]
    job = _job_at(job_address)[0]
    python = job.python[0]
    call = begin(stack_like(arguments, CALL_WORDS), python.host, location(job.python), python.settings)
    keyword_count = objects.tuple_size(keywords) if keywords else 0
    progress = stack_like(arguments, 1)
    if positional == 0 and _are_its_keywords(job, keywords, keyword_count):
        progress[0] = 0
        total = call_address(python.fill_and_run, call.words, job_address, arguments, progress)
    else:
        progress[0] = WRONG_KEYWORDS
        total = -MISFIT
    results = _collect(call, python, total >= 0 and call.words[GIVEN] > 0)
    if total >= 0:
        return results if call.words[GIVEN] else objects.from_integer(total)
    if total != -RAISED:
        _raise(job, -total, progress[0], arguments, positional + keyword_count)
    return 0
