"""A user's `@njit` function as the host of a call: one thread, and memory from Numba's runtime."""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.functions import inline
from .._compiler.internals import NRT_ACQUIRE, NRT_ALLOCATE, NRT_GET_DATA, NRT_RELEASE
from .._simd.pointer import LINE_BYTES, Pointer, address_of, as_bytes, stack_like, words_at
from .._simd.system import call_address
from .calls import (
    ALLOCATE,
    CALL_WORDS,
    CONTEXT,
    FREE,
    GIVE,
    GIVEN,
    OWNED,
    RUN,
    SCRATCH,
    Call,
    arrays_at,
    begin,
    records_of,
)
from .faults import TOO_LARGE, require
from .signatures import ADDRESS, WRITABLE, Int64s, Slot, Strided

#: A result's words: these, and then each axis' length and stride. A scalar lies in the data's word.
RESULT_OWNER, RESULT_DATA, RESULT_AXES = range(3)


class Caller(NamedTuple):
    #: The table of Numba's functions for memory.
    runtime: Int64s
    #: The address of each result's words.
    results: Int64s


_caller_at = records_of(Caller)


@inline
def _give(call: Call, caller: Caller, array: Strided, as_scalar: bool) -> None:
    result = words_at(caller.results[call.words[GIVEN]])
    call.words[GIVEN] += 1
    if as_scalar:
        for at in range(array.itemsize):
            as_bytes(result + RESULT_DATA)[at] = array.data[at]
        return
    result[RESULT_OWNER] = array.owner
    result[RESULT_DATA] = address_of(array.data)
    for axis in range(array.ndim):
        result[RESULT_AXES + 2 * axis] = array.shape[axis]
        result[RESULT_AXES + 2 * axis + 1] = array.strides[axis]
    if array.owner:
        call_address(caller.runtime[NRT_ACQUIRE], array.owner)


@inline
def _new_owner(call: Call, caller: Caller, size: int) -> int:
    call.make_room()
    call.announce(size)
    owner = call_address(caller.runtime[NRT_ALLOCATE], size + LINE_BYTES)
    require(owner != 0, TOO_LARGE)
    call.add_owner(owner)
    return owner


@inline
def _first_line(caller: Caller, owner: int) -> int:
    start = call_address(caller.runtime[NRT_GET_DATA], owner)
    return (start + LINE_BYTES - 1) & -LINE_BYTES


@inline
def _allocate(call: Call, caller: Caller, address: int, size: int) -> None:
    """Fill in the array at `address`."""
    owner = _new_owner(call, caller, size)
    arrays_at(address)[0] = arrays_at(address)[0].in_memory(_first_line(caller, owner), WRITABLE, owner)


@inline
def _run(kernel: Slot, tasks: int, frame: int) -> int:
    return call_address(kernel[ADDRESS], 0, tasks, frame) if tasks > 0 else 0


def host_in_numba(words: Pointer, request: int, a: int, b: int, c: int, d: int) -> int:
    """`calls.py` says what `a` to `d` are for each request."""
    call = Call(words)
    caller = _caller_at(words[CONTEXT])[0]
    if request == RUN:
        return _run(words_at(a), b, d)
    if request == SCRATCH:
        return _first_line(caller, _new_owner(call, caller, a))
    if request == GIVE:
        _give(call, caller, arrays_at(a)[0], b != 0)
    elif request == ALLOCATE:
        _allocate(call, caller, a, b)
    elif request == FREE:
        call_address(caller.runtime[NRT_RELEASE], a)
    return 1  # one thread, and any interleaved axes may collide


def enter_from_numba(host: int, caller: Pointer, settings: int, planner: Pointer, frame: Pointer) -> int:
    """Minus the code of any fault. A planner gives its results last, so it has then given none."""
    call = begin(stack_like(frame, CALL_WORDS), host, address_of(caller), settings)
    frame[0] = address_of(call.words)
    outcome = call_address(planner[ADDRESS], 0, 1, frame)
    runtime = _caller_at(address_of(caller))[0].runtime
    for at in range(call.words[OWNED]):
        call_address(runtime[NRT_RELEASE], call.owners()[at])
    call.free_list()
    return outcome
