"""A user's `@njit` function as the host of a call: one thread, and memory from Numba's runtime."""

from __future__ import annotations

from typing import NamedTuple

from .._compiler.functions import inline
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
from .signatures import ADDRESS, WRITABLE, Int64s, Strided

#: The places in the table of functions that Numba documents as `NRT_api_functions`.
_ALLOCATE, _ACQUIRE, _RELEASE, _GET_DATA = 0, 3, 4, 5
#: A result's words: these, and then each axis' length and stride.
RESULT_OWNER, RESULT_DATA, RESULT_AXES = range(3)


class Caller(NamedTuple):
    runtime: Int64s
    #: The address of each result's words.
    results: Int64s


_caller_at = records_of(Caller)


@inline
def _give(call: Call, caller: Caller, array: Strided, as_scalar: bool) -> None:
    result = words_at(caller.results[call.words[GIVEN]])
    call.words[GIVEN] += 1
    result[RESULT_OWNER], result[RESULT_DATA] = 0 if as_scalar else array.owner, address_of(array.data)
    for at in range(array.itemsize if as_scalar else 0):
        as_bytes(result + RESULT_DATA)[at] = array.data[at]
    for axis in range(array.ndim):
        result[RESULT_AXES + 2 * axis], result[RESULT_AXES + 2 * axis + 1] = (
            array.shape[axis],
            array.strides[axis],
        )
    if result[RESULT_OWNER]:
        call_address(caller.runtime[_ACQUIRE], array.owner)


def host_in_numba(words: Pointer, request: int, a: int, b: int, c: int, d: int) -> int:
    call, caller = Call(words), _caller_at(words[CONTEXT])[0]
    if request == RUN:
        return call_address(words_at(a)[ADDRESS], 0, b, d) if b > 0 else 0
    if request == GIVE:
        _give(call, caller, arrays_at(a)[0], b != 0)
    elif request == FREE:
        call_address(caller.runtime[_RELEASE], a)
    elif request == ALLOCATE or request == SCRATCH:
        call.make_room()
        size = a if request == SCRATCH else b
        call.announce(size)
        owner = call_address(caller.runtime[_ALLOCATE], size + LINE_BYTES)
        require(owner != 0, TOO_LARGE)
        call.own(owner)
        data = as_bytes(
            words_at(call_address(caller.runtime[_GET_DATA], owner) + LINE_BYTES - 1 & -LINE_BYTES)
        )
        if request == ALLOCATE:
            like = arrays_at(a)[0]
            arrays_at(a)[0] = Strided(
                data, like.ndim, like.shape, like.strides, like.itemsize, WRITABLE, 0, owner
            )
        return address_of(data)
    return 1  # one thread, and any interleaved axes may collide


def enter_from_numba(host: int, caller: Pointer, settings: int, planner: Pointer, frame: Pointer) -> int:
    """Minus the code of any fault. A planner gives its results last, so it has then given none."""
    call = begin(stack_like(frame, CALL_WORDS), host, address_of(caller), settings)
    frame[0] = address_of(call.words)
    outcome = call_address(planner[ADDRESS], 0, 1, frame)
    for at in range(call.words[OWNED]):
        call_address(_caller_at(address_of(caller))[0].runtime[_RELEASE], call.owners()[at])
    call.free_list()
    return outcome
