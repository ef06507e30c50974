"""Python as the host of a call: arrays from NumPy, the helper threads, and the way back into Python."""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.functions import inline
from .._simd.pointer import Pointer, address_of, as_bytes, stack_like, words_at
from .._simd.system import call_address
from .calls import (
    ALLOCATE,
    COLLIDES,
    CONTEXT,
    FREE,
    GIVE,
    GIVEN,
    RESOLVE,
    RUN,
    SCRATCH,
    UNFILLED,
    Call,
    arrays_at,
    records_of,
)
from .faults import RAISED, require
from .objects import (
    DATA,
    call_with,
    clear_error,
    from_integer,
    release,
    release_gil,
    retain,
    take_gil,
    to_integer,
    tuple_item,
)
from .signatures import SPECIALISATION, STRIDED_WORDS, WRITABLE, Int64s, Slot, Strided

#: What Python is asked, besides those requests of a planner that it serves itself.
REPORT = -1
#: Marks the owners that are results, and those of them that become scalars. An object's address is even.
IS_RESULT, IS_SCALAR = 1, 2
#: Where the host finds the function that runs a kernel on the team, and the team's words.
TEAM_LEAD, TEAM_WORDS = range(2)
# Less work takes about a microsecond. Giving up the GIL for it could cost the wait to get it back.
_BRIEF_WORK = 1 << 16
_BYTE_ARRAY_WORDS = STRIDED_WORDS + 2


class Interpreter(NamedTuple):
    """The addresses of objects and C functions."""

    none: int
    true: int
    bool_type: int
    int_type: int
    float_type: int
    tuple_type: int
    ndarray: int
    byte_dtype: int
    #: `PyArray_NewFromDescr` and `PyArray_Return`
    new_array: int
    to_scalar: int
    #: `serve(request, a, b)`, for integers
    serve: int
    host: int
    fill_and_run: int
    settings: int
    #: The words `TEAM_LEAD` and `TEAM_WORDS`, once `serve` has given out more than one thread.
    team: Int64s


interpreter_at = records_of(Interpreter)


@inline
def _serve(python: Interpreter, request: int, a: int, b: int) -> int:
    """A new reference to what Python answers."""
    numbers = stack_like(python.team, 3)
    numbers[0] = from_integer(request)
    numbers[1] = from_integer(a)
    numbers[2] = from_integer(b)
    answer = call_with(python.serve, numbers, 3) if numbers[0] and numbers[1] and numbers[2] else 0
    for at in range(3):
        release(numbers[at])
    require(answer != 0, RAISED)
    return answer


@inline
def _ask(python: Interpreter, request: int, a: int) -> int:
    answer = _serve(python, request, a, 0)
    number = to_integer(answer)
    release(answer)
    return number


@inline
def _run(call: Call, python: Interpreter, kernel: Slot, tasks: int, work: int, frame: int) -> int:
    if tasks <= 0:
        return 0
    entry = call.address(kernel)
    if call.settings().reports:
        _ask(python, REPORT, kernel[SPECIALISATION])
    threads = min(tasks, call.threads(work)) if tasks > 1 else 1
    if threads > 1:
        return call_address(python.team[TEAM_LEAD], python.team[TEAM_WORDS], entry, frame, tasks, threads)
    thread_state = release_gil(0) if work >= _BRIEF_WORK else 0
    total = call_address(entry, 0, tasks, frame)
    if thread_state:
        take_gil(thread_state)
    return total


@inline
def _allocate(call: Call, python: Interpreter, address: int, size: int, how: int) -> None:
    """Fill in the array at `address`. Python has the pool, and knows what to do when memory is short."""
    call.make_room()
    call.announce(size)
    like = arrays_at(address)[0]
    owner = 0
    flags = WRITABLE
    if size < call.settings().large_bytes:
        retain(like.dtype)
        owner = call_address(
            python.new_array, python.ndarray, like.dtype, like.ndim, like.shape, like.strides, 0, 0, 0
        )
    if not owner:
        clear_error(0)
        pair = _serve(python, ALLOCATE, address, how)
        owner = tuple_item(pair, 0)
        flags |= to_integer(tuple_item(pair, 1))
        retain(owner)
        release(pair)
    call.add_owner(owner)
    arrays_at(address)[0] = like.in_memory(words_at(owner)[DATA], flags, owner)


@inline
def _byte_array(room: Int64s, python: Interpreter, size: int) -> int:
    """The address of a `Strided` that asks for `size` bytes. It is put together in `room`."""
    shape = room + STRIDED_WORDS
    strides = shape + 1
    shape[0] = size
    strides[0] = 1
    no_data = as_bytes(words_at(0))
    arrays_at(address_of(room))[0] = Strided(no_data, 1, shape, strides, 1, 0, python.byte_dtype, 0)
    return address_of(room)


@inline
def _give(call: Call, owner: int, as_scalar: bool) -> None:
    call.make_room()
    retain(owner)
    call.add_owner(owner | IS_RESULT | (IS_SCALAR if as_scalar else 0))
    call.words[GIVEN] += 1


def host_in_python(words: Pointer, request: int, a: int, b: int, c: int, d: int) -> int:
    """`calls.py` says what `a` to `d` are for each request."""
    call = Call(words)
    python = interpreter_at(words[CONTEXT])[0]
    if request == RUN:
        return _run(call, python, words_at(a), b, c, d)
    if request == GIVE:
        _give(call, arrays_at(a)[0].owner, b != 0)
        return 0
    if request == ALLOCATE:
        _allocate(call, python, a, b, c)
        return 0
    if request == SCRATCH:
        scratch = _byte_array(stack_like(words, _BYTE_ARRAY_WORDS), python, a)
        _allocate(call, python, scratch, a, UNFILLED)
        return address_of(arrays_at(scratch)[0].data)
    if request == FREE:
        release(a)
        return 0
    # Python serves the rest, and is given objects in place of a slot or an array.
    subject = a
    if request == RESOLVE:
        subject = words_at(a)[SPECIALISATION]
    elif request == COLLIDES:
        subject = arrays_at(a)[0].owner
    return _ask(python, request, subject)
