"""Kernels that show what the helper threads do, and whole programs that strain them and recycled memory.

Nothing here asserts a time. Waits are only bounded, generously, so that a fault fails and does not hang.
"""

from __future__ import annotations

import ctypes
import gc
import itertools
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from contextlib import contextmanager, suppress

import numpy as np

import numba_kernels as nk
from numba_kernels._core.dtypes import INT64
from numba_kernels._core.jobs import job
from numba_kernels._runtime import memory, team
from numba_kernels._runtime.kernels import kernel
from numba_kernels._runtime.signatures import ADDRESS, Int64s
from numba_kernels._simd.system import atomic_add, atomic_read, c_function, swap_float_mode

from .ops import settle
from .processes import finish, start_python

#: Enough for every thread allowed.
MUCH_WORK = 1 << 40
PATIENCE = 60  # seconds
_sleep, _MILLISECOND = (c_function("Sleep"), 1) if os.name == "nt" else (c_function("usleep", "int"), 1000)


@kernel
def tally(start: int, stop: int, counts: Int64s, stamp: int) -> int:
    for task in range(start, stop):
        atomic_add(counts + task, stamp)
    return stop - start


@kernel
def meet(start: int, stop: int, arrived: Int64s, modes: Int64s, wanted: int, linger: int) -> int:
    """Wait for `wanted` arrivals, and return 1 if they came. Each takes a thread of its own."""
    modes[start] = swap_float_mode(-1, 0)
    atomic_add(arrived, 1)
    for _ in range(1000 * PATIENCE):
        if atomic_read(arrived) >= wanted:
            _sleep(linger * start * _MILLISECOND)
            return 1
        _sleep(_MILLISECOND)
    return 0


def tally_job(tasks):
    return lambda counts, stamp: job(tally)(tasks=tasks, work=MUCH_WORK, counts=counts, stamp=stamp)


def meeting(count):
    return lambda arrived, modes, wanted, linger: job(meet)(
        tasks=count, work=MUCH_WORK, arrived=arrived, modes=modes, wanted=wanted, linger=linger
    )


@contextmanager
def first_piece_only(specialisation):
    """As if no other thread came in time. Yields the list of each piece's tasks, the one that ran first."""
    prototype, counts, turns = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4), [], itertools.count()
    plain = specialisation.compiled.address

    @prototype
    def run(start, stop, frame):
        counts.insert(turn := next(turns), stop - start)
        return 0 if turn else prototype(plain)(start, stop, frame)

    specialisation.slot[ADDRESS] = ctypes.cast(run, ctypes.c_void_p).value
    try:
        yield counts
    finally:
        specialisation.slot[ADDRESS] = plain


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def wait_until_helpers_sleep():
    words = [
        team._FIRST_WORD + team._SPACING * (3 + helper) + team._ASLEEP for helper in range(team.helpers())
    ]
    wait_for(lambda: all(team._memory[word] for word in words))


def assert_all_take_work(count, linger=0):
    """Prove that `count` threads are inside one job at once. Returns their floating-point modes."""
    nk.set_num_threads(count)
    # One that is late from the last job could take another's task, and wait there for it.
    wait_until_helpers_sleep()
    modes = np.zeros(count, INT64)
    assert meeting(count)(np.zeros(1, INT64), modes, count, linger) == count
    return modes


def hold_the_team(count):
    """Have a daemon thread keep `count` threads in a job. Returns the function that lets them finish."""
    nk.set_num_threads(count)
    wait_until_helpers_sleep()
    run, arrived, met = meeting(count), np.zeros(1, INT64), []
    holder = threading.Thread(
        target=lambda: met.append(run(arrived, np.zeros(count, INT64), count + 1, 0)), daemon=True
    )
    holder.start()
    wait_for(lambda: arrived[0] == count)

    def let_go():
        arrived[0] += 1
        holder.join(PATIENCE)
        assert met == [count]

    return let_go


def in_fork(check):
    """Run `check` in a forked child, where it must return."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        child = os.fork()
    if not child:
        try:
            signal.alarm(3 * PATIENCE)
            check()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def scores():
    """Enough for threads."""
    return np.random.default_rng(0).standard_normal((512, 1024), np.float32)


def forks():
    x = scores()
    assert_all_take_work(3)
    expected = nk.softmax(x)

    def child():
        assert team.helpers() == 0
        assert_all_take_work(4)
        assert np.array_equal(nk.softmax(x), expected)

    in_fork(lambda: (child(), in_fork(child)))
    let_go = hold_the_team(3)
    in_fork(child)
    let_go()

    stop = threading.Event()

    def keep_calling():
        while not stop.is_set():
            nk.softmax(x)

    (caller := threading.Thread(target=keep_calling, daemon=True)).start()
    for _ in range(10):
        in_fork(child)
    stop.set()
    caller.join()
    assert_all_take_work(3)


def interrupts():
    """A timer raises `KeyboardInterrupt` as Ctrl-C does, at any point of a threaded, recycling call."""
    settle(large_bytes=1, threaded_work=1)
    assert_all_take_work(3)
    x, swallowed = scores()[:8], []
    expected = nk.softmax(x)
    kept = expected.copy()
    sys.unraisablehook = swallowed.append
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.random.default_rng(0).uniform(1e-5, 5e-4, 500):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while not swallowed:
                assert np.array_equal(nk.softmax(x), kept)
        except KeyboardInterrupt:
            pass
    assert not swallowed
    assert np.array_equal(expected, kept)
    assert_all_take_work(3)


def interrupts_strand_nothing():
    """Every buffer that is still allocated after them can be lent again."""
    settle(large_bytes=1)
    x = scores()[:8]
    nk.softmax(x)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.random.default_rng(0).uniform(1e-5, 3e-4, 1000):
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:
                nk.softmax(x)
    buffers = [own for own in gc.get_objects() if type(own) is memory._Buffer and own.size == x.nbytes]
    assert len(buffers) <= 1
    assert all(own in memory._pool and memory._pool[own]() is None for own in buffers)


def handler_from_c():
    import faulthandler

    with tempfile.TemporaryFile() as file:
        faulthandler.register(signal.SIGINT, file)
        nk.softmax(scores())
        signal.raise_signal(signal.SIGINT)
        file.seek(0)
        assert b"handler_from_c" in file.read()


def waiting_for_a_signal():
    """Neither the helpers nor the thread that watches idle memory may take it."""
    settle(large_bytes=1)
    assert_all_take_work(3)
    kept = nk.softmax(scores())
    wait_for(memory._watching.locked)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.2)  # for another thread to die of it
    assert signal.sigwait({signal.SIGTERM}) == signal.SIGTERM
    assert kept.any()


def interrupted_first_call():
    """Ctrl-C arrives while LLVM is at work."""
    from llvmlite.binding import ExecutionEngine

    plain = ExecutionEngine.finalize_object
    ExecutionEngine.finalize_object = lambda *args: (signal.raise_signal(signal.SIGINT), plain(*args))[1]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x, result, interrupted = np.ones(3, "f4"), None, 0
    while result is None and interrupted < 20:
        try:
            result = nk.copysign(x, -x)
        except KeyboardInterrupt:
            interrupted += 1
            ExecutionEngine.finalize_object = plain
    assert interrupted == 1
    assert result.tolist() == [-1, -1, -1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def exit_with(state):
    nk.set_num_threads(4)
    settle(large_bytes=1)
    x, results = scores(), []
    nk.softmax(x)
    assert team.helpers() == 3

    def keep_calling():
        while True:
            results[:] = [nk.softmax(x)]

    if state == "asleep":
        wait_until_helpers_sleep()
    elif state == "held":
        hold_the_team(4)
    else:
        for _ in range(3):
            threading.Thread(target=keep_calling, daemon=True).start()
        wait_for(lambda: results)


def address_space():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[0]) * os.sysconf("SC_PAGESIZE")


def limit_address_space(room):
    """Leave `room` more bytes, or with None as many as there may be."""
    import resource

    most = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (most if room is None else address_space() + room, most))


def no_room_for_threads():
    nk.set_num_threads(1)
    x = scores()
    expected, out = nk.softmax(x), nk.softmax(x, out=np.empty_like(x))
    team.entries()
    threading.stack_size(3 << 20)
    nk.set_num_threads(12)
    for room, most in ((1 << 19, 0), (4 << 20, 4)):
        out.fill(0)
        limit_address_space(room)
        nk.softmax(x, out=out)
        limit_address_space(None)
        assert min(most, 1) <= team.helpers() <= most
        assert np.array_equal(out, expected)
    assert threading.stack_size() == 3 << 20
    nk.softmax(x)
    assert team.helpers() == 11


def limits():
    """Helpers start only when a call wants them, so their number shows the most that any call used."""
    import numba

    x = scores()

    def helpers_after_a_call_elsewhere():
        (thread := threading.Thread(target=nk.softmax, args=(x,))).start()
        thread.join()
        return team.helpers()

    nk.set_num_threads(1)
    assert helpers_after_a_call_elsewhere() == 0
    nk.set_num_threads(2)
    assert helpers_after_a_call_elsewhere() == 1
    nk.set_num_threads(5)
    numba.set_num_threads(3)
    nk.softmax(x)
    assert (team.helpers(), nk.get_num_threads()) == (2, 5)
    assert helpers_after_a_call_elsewhere() == 4


def idle_helpers():
    assert_all_take_work(4)
    wait_until_helpers_sleep()

    def activity():
        """The state, processor time and context switches of every other thread."""
        seen = []
        for thread in sorted(set(os.listdir("/proc/self/task")) - {str(os.getpid())}):
            with open(f"/proc/self/task/{thread}/stat") as stat, open(f"{stat.name}us") as status:
                fields = stat.read().rpartition(")")[2].split()
                seen.append((fields[0], *fields[11:13], *(line for line in status if "ctxt" in line)))
        return seen

    wait_for(lambda: {state for state, *_ in activity()} == {"S"})
    before = activity()
    time.sleep(0.3)
    assert len(before) >= 3
    assert activity() == before


def recycling_across_a_fork():
    settle(large_bytes=1)
    x = scores()
    expected, alive, idle = nk.softmax(x).copy(), nk.softmax(x), nk.softmax(x)
    del idle

    def check():
        for _ in range(3):
            assert not np.shares_memory(nk.softmax(-x), alive)
            grad = nk.index_select_grad(x.shape, [1], x[:1])
            assert np.count_nonzero(grad) == np.count_nonzero(x[0])
        assert np.array_equal(alive, expected)

    def child():
        assert not memory._pool
        check()
        assert sum(buffer.size == x.nbytes for buffer in memory._pool) in (1, 2)
        alive.fill(0)

    check()
    in_fork(child)
    check()


def idle_buffers_make_room():
    nk.set_num_threads(1)
    one = np.ones(1, "f4")

    def result(mebibytes):
        return nk.copysign(np.broadcast_to(one, mebibytes << 18), one)

    for mebibytes in (24, 48):  # one that is allocated like any array, and a large one
        result(mebibytes)
        nk.release_memory()
        result(100)
        limit_address_space(8 << 20)
        kept = [result(mebibytes), result(mebibytes)]
        assert all(buffer.size < 100 << 20 for buffer in memory._pool)
        try:
            result(200)
        except MemoryError as error:
            kept.append(error)
        limit_address_space(None)
        assert kept[0].all()
        assert "cannot allocate" in str(kept[2])
        del kept


def run_program(name, *arguments, **environment):
    child = start_python("-m", __name__, name, *arguments, OPENBLAS_NUM_THREADS=1, **environment)
    assert finish(child) == "done"


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("done")
