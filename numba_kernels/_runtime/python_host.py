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
from .signatures import SPECIALISATION, WRITABLE, Int64s, Slot, Strided

#: What Python is asked, besides those requests of a planner that it serves itself.
REPORT = -1
#: Marks the owners that are results, and those of them that become scalars. An object's address is even.
IS_RESULT, IS_SCALAR = 1, 2
# Less work takes about a microsecond. Giving up the GIL for it could cost the wait to get it back.
_BRIEF_WORK = 1 << 16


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
    #: Those of `team.addresses`, once `serve` has given out more than one thread.
    team: Int64s


interpreter_at = records_of(Interpreter)


@inline
def _serve(python: Interpreter, request: int, a: int, b: int) -> int:
    """A new reference to what Python answers."""
    numbers = stack_like(python.team, 3)
    numbers[0], numbers[1], numbers[2] = from_integer(request), from_integer(a), from_integer(b)
    answer = call_with(python.serve, numbers, 3) if numbers[0] and numbers[1] and numbers[2] else 0
    for at in range(3):
        release(numbers[at])
    require(answer != 0, RAISED)
    return answer


@inline
def _ask(python: Interpreter, request: int, a: int) -> int:
    answer = _serve(python, request, a, 0)
    number = to_integer(answer, stack_like(python.team, 1))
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
        return call_address(python.team[0], python.team[1], entry, frame, tasks, threads)
    state = release_gil(0) if work >= _BRIEF_WORK else 0
    total = call_address(entry, 0, tasks, frame)
    if state:
        take_gil(state)
    return total


@inline
def _allocate(call: Call, python: Interpreter, address: int, size: int, how: int) -> None:
    """Fill in the array at `address`. Python has the pool, and knows what to do when memory is short."""
    call.make_room()
    call.announce(size)
    like, owner, flags = arrays_at(address)[0], 0, WRITABLE
    if size < call.settings().large_bytes:
        retain(like.dtype)
        owner = call_address(
            python.new_array, python.ndarray, like.dtype, like.ndim, like.shape, like.strides, 0, 0, 0
        )
    if not owner:
        clear_error(0)
        pair = _serve(python, ALLOCATE, address, how)
        owner = tuple_item(pair, 0)
        flags |= to_integer(tuple_item(pair, 1), stack_like(python.team, 1))
        retain(owner)
        release(pair)
    call.own(owner)
    data = as_bytes(words_at(words_at(owner)[DATA]))
    arrays_at(address)[0] = Strided(
        data, like.ndim, like.shape, like.strides, like.itemsize, flags, like.dtype, owner
    )


def host_in_python(words: Pointer, request: int, a: int, b: int, c: int, d: int) -> int:
    call, python = Call(words), interpreter_at(words[CONTEXT])[0]
    if request == RUN:
        return _run(call, python, words_at(a), b, c, d)
    if request == GIVE:
        call.make_room()
        retain(arrays_at(a)[0].owner)
        call.own(arrays_at(a)[0].owner | IS_RESULT | IS_SCALAR * b)
        words[GIVEN] += 1
        return 0
    if request == ALLOCATE or request == SCRATCH:
        scratch = stack_like(words, 16)
        if request == SCRATCH:
            scratch[0], scratch[1] = a, 1
            wanted = Strided(as_bytes(scratch), 1, scratch, scratch + 1, 1, 0, python.byte_dtype, 0)
            a, b, c = address_of(scratch + 2), a, UNFILLED
            arrays_at(a)[0] = wanted
        _allocate(call, python, a, b, c)
        return address_of(arrays_at(a)[0].data)
    if request == FREE:
        release(a)
        return 0
    if request == RESOLVE:
        a = words_at(a)[SPECIALISATION]
    elif request == COLLIDES:
        a = arrays_at(a)[0].owner
    return _ask(python, request, a)
