"""The team: helper threads that take pieces of one caller's tasks. All concurrent code is in this file.

Helpers are native threads that never touch Python. They share one block of words that is never freed.
Every word that two threads may use at once is accessed atomically, in one total order. The invariants:

1. One caller at a time has the team, by swapping BUSY from 0. It takes and frees the team within one
   compiled call, so no Python exception can come between. Any other caller works alone.
2. Each member has a stretch of the pieces, and a count LEFT of them. Whoever takes one from a positive
   count owns that piece. The caller sets the counts last, after the job.
3. A job is read only by the owner of one of its pieces. The caller leaves only once UNFINISHED is 0, so
   the job and its frame outlive every reader, and a late helper finds no count above 0.
4. The caller takes any piece that nobody has, so it waits for owned pieces and never for a helper to come.
5. A member sleeps by setting ASLEEP, looking for its event once more, and acquiring its lock. A waker
   causes the event, and then releases the lock if it was the one to clear ASLEEP. So one of the two sees
   the other, and each release meets one acquire. A member may be woken for nothing.
6. A late helper may take a piece of a job that it was not counted in, so kernels keep nothing by thread.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from numba import int64

from .._compiler.compiled import Compiled, keep_for_ever
from .._compiler.functions import inline
from .._simd.pointer import LINE_BYTES, WORDS, Pointer, address_of
from .._simd.system import (
    EVERY_BIT,
    atomic_add,
    atomic_read,
    atomic_swap,
    c_function,
    call_address,
    swap_float_mode,
)
from .objects import release_gil, take_gil

MOST_THREADS = 1024
# Enough that a thread which was descheduled, or drew the heavy tasks, gets help.
_PIECES_EACH = 16
# About 0.1 ms of looking before a sleep. Yielding leaves the core to any BLAS thread that wants it.
_YIELDS = 200
_STACK_BYTES = 1 << 20
_NO_THREAD = -1

# The shared words come in groups, two cache lines apart: the job, then its progress, then each member's.
_SPACING = 2 * LINE_BYTES // 8
_FIRST_MEMBER = 2
_KERNEL, _FRAME, _TASKS, _MEMBERS, _FLOAT_MODE, _HIRED, _HELPER_ENTRY = range(7)
_BUSY, _UNFINISHED, _RESULT_SUM = range(_SPACING, _SPACING + 3)
# A member's words. The caller has rank 0.
_LEFT, _ASLEEP, _LOCK, _RANK = range(4)

_yield = c_function("SwitchToThread" if os.name == "nt" else "sched_yield", "int")
_new_lock = c_function("PyThread_allocate_lock")
_acquire = c_function("PyThread_acquire_lock", "int")
_release = c_function("PyThread_release_lock")
_start_thread = c_function("PyThread_start_new_thread", "int")
_stack_size = c_function("PyThread_get_stacksize")
_set_stack_size = c_function("PyThread_set_stacksize", "int")


@inline
def _member(team: Pointer, rank: int) -> Pointer:
    return team + _SPACING * (_FIRST_MEMBER + rank)


@inline
def _wake(member: Pointer) -> None:
    if atomic_read(member + _ASLEEP) and atomic_swap(member + _ASLEEP, 0):
        _release(member[_LOCK])


@inline
def _wait_until(word: Pointer, is_positive: bool, member: Pointer) -> None:
    """Return once `word` is positive, or is not."""
    looks = 0
    while (atomic_read(word) > 0) != is_positive:
        looks += 1
        if looks < _YIELDS:
            _yield(0)
            continue
        atomic_swap(member + _ASLEEP, 1)
        if (atomic_read(word) > 0) != is_positive or not atomic_swap(member + _ASLEEP, 0):
            _acquire(member[_LOCK], 1)
        looks = 0


@inline
def _first_task(piece: int, pieces: int, tasks: int) -> int:
    """`piece * tasks // pieces`, which could overflow."""
    return piece * (tasks // pieces) + piece * (tasks % pieces) // pieces


@inline
def _do_piece(team: Pointer, piece: int) -> None:
    """For the piece's owner."""
    pieces = team[_MEMBERS] * _PIECES_EACH
    start = _first_task(piece, pieces, team[_TASKS])
    stop = _first_task(piece + 1, pieces, team[_TASKS])
    if start < stop:
        swap_float_mode(0, team[_FLOAT_MODE])
        atomic_add(team + _RESULT_SUM, call_address(team[_KERNEL], start, stop, team[_FRAME]))
    if atomic_add(team + _UNFINISHED, -1) == 1:
        _wake(_member(team, 0))


@inline
def _work(team: Pointer, rank: int) -> None:
    """Work through one's own stretch, then help with the others'.

    Stretches keep threads on different pages of a fresh result, and on the same data from call to call.
    """
    # Outside a piece this may be another job's count. It only says where to look.
    threads = atomic_read(team + _MEMBERS)
    for turn in range(threads):
        owner = (rank + turn) % threads
        # Members are woken down a tree, by whoever starts on their parent's stretch.
        for child in range(2 * owner + 1, min(2 * owner + 3, threads)):
            if atomic_read(_member(team, child) + _LEFT) > 0:
                _wake(_member(team, child))
        left = _member(team, owner) + _LEFT
        while rank < atomic_read(team + _MEMBERS) and atomic_read(left) > 0:
            claim = atomic_add(left, -1)
            if claim <= 0:
                break
            _do_piece(team, (owner + 1) * _PIECES_EACH - claim)


def _help(member: Pointer) -> None:
    rank = member[_RANK]
    team = member + -_SPACING * (_FIRST_MEMBER + rank)
    while rank:  # for ever, as no helper has rank 0
        _wait_until(member + _LEFT, True, member)
        _work(team, rank)


def _hire(team: Pointer, threads: int) -> None:
    """Start helpers until there are `threads` members or the system refuses. Needs the GIL."""
    if atomic_swap(team + _BUSY, 1):
        return
    while team[_HIRED] < threads:
        member = _member(team, team[_HIRED])
        if not member[_LOCK]:
            lock = _new_lock(0)
            if not lock:
                break
            _acquire(lock, 1)
            member[_LOCK] = lock
            member[_RANK] = team[_HIRED]
        if team[_HIRED]:
            chosen = _stack_size(0)
            _set_stack_size(_STACK_BYTES)
            thread = _start_thread(team[_HELPER_ENTRY], address_of(member))
            _set_stack_size(chosen)
            if thread == _NO_THREAD:
                break
        team[_HIRED] += 1
    atomic_swap(team + _BUSY, 0)


def _lead(team: Pointer, entry: Pointer, frame: Pointer, tasks: int, wanted: int) -> int:
    """Run a kernel over all its tasks, and return the sum of its results. Called with the GIL."""
    has_team = atomic_swap(team + _BUSY, 1) == 0
    threads = min(wanted, team[_HIRED]) if has_team else 1
    thread_state = release_gil(0)
    if threads < 2:
        total = call_address(address_of(entry), 0, tasks, frame)
    else:
        team[_KERNEL] = address_of(entry)
        team[_FRAME] = address_of(frame)
        team[_TASKS] = tasks
        team[_FLOAT_MODE] = swap_float_mode(EVERY_BIT, 0)
        team[_RESULT_SUM] = 0
        atomic_swap(team + _MEMBERS, threads)
        atomic_swap(team + _UNFINISHED, threads * _PIECES_EACH)
        # Backwards, so that a member that is already awake finds its children's counts, and wakes them.
        for rank in range(threads - 1, -1, -1):
            atomic_swap(_member(team, rank) + _LEFT, _PIECES_EACH)
        _work(team, 0)
        _wait_until(team + _UNFINISHED, False, _member(team, 0))
        total = team[_RESULT_SUM]
    if has_team:
        atomic_swap(team + _BUSY, 0)
    take_gil(thread_state)
    return total


# One group is spare, so that the first word can be aligned.
_memory = (ctypes.c_int64 * (_SPACING * (_FIRST_MEMBER + MOST_THREADS + 1)))()
keep_for_ever(_memory)
_FIRST_WORD = (-ctypes.addressof(_memory) % (8 * _SPACING)) // 8


def _disband() -> None:
    """A forked child has none of its parent's threads, and starts its own when it needs them."""
    helper_entry = _memory[_FIRST_WORD + _HELPER_ENTRY]
    ctypes.memset(_memory, 0, ctypes.sizeof(_memory))
    _memory[_FIRST_WORD + _HELPER_ENTRY] = helper_entry


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disband)


class TeamEntries(NamedTuple):
    #: The addresses of `_lead`, and of the team's words.
    lead: int
    words: int
    hire: Callable[[int], None]


@cache
def entries() -> TeamEntries:
    helper = Compiled(_help, (WORDS,))
    lead = Compiled(_lead, (WORDS, WORDS, WORDS, int64, int64))
    hire = Compiled(_hire, (WORDS, int64))
    keep_for_ever((helper, lead, hire))
    _memory[_FIRST_WORD + _HELPER_ENTRY] = helper.address
    words = ctypes.addressof(_memory) + 8 * _FIRST_WORD
    hire_with_gil = ctypes.PYFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(hire.address)
    return TeamEntries(lead.address, words, partial(hire_with_gil, words))


def helpers() -> int:
    """How many helper threads this process has started."""
    return max(int(_memory[_FIRST_WORD + _HIRED]) - 1, 0)
