"""The helper threads, and the settings that limit them."""

import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._compiler.waiting import compiling
from numba_kernels._ops.index_select.scatter import scatter_by_destination
from numba_kernels._runtime import limits, team, threads

from .support.numerics import assert_same_bits
from .support.ops import run_everything
from .support.peers import import_peer
from .support.processes import run_code
from .support.teams import (
    MUCH_WORK,
    assert_all_take_work,
    first_piece_only,
    hold_the_team,
    run_program,
    tally_job,
    wait_until_helpers_sleep,
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or POSIX signals")
TASKS = (2, 3, 31, 32, 33, 257, 5000)
MORE_THAN_CORES = min((os.cpu_count() or 1) + 7, team.MOST_THREADS)


@pytest.fixture(autouse=True)
def default_threads_afterwards():
    yield
    nk.set_num_threads(None)


def do_every_task_once(seed, rounds, before_each=lambda rng: None):
    """A stale job would add its own stamp, or add to an earlier round's counts."""
    rng, jobs, done = np.random.default_rng(seed), {tasks: tally_job(tasks) for tasks in TASKS}, []
    for stamp, tasks in enumerate(rng.choice(TASKS, rounds).tolist(), 1):
        before_each(rng)
        counts = np.zeros(tasks + 1, np.int64)
        assert jobs[tasks](counts, stamp) == tasks
        done.append((counts, counts.tobytes()))
    for stamp, (counts, on_return) in enumerate(done, 1):
        assert (counts[:-1] == stamp).all()
        assert counts[-1] == 0
        assert counts.tobytes() == on_return


def change_the_count(rng):
    nk.set_num_threads(rng.integers(1, MORE_THAN_CORES + 1))


@pytest.mark.parametrize("count", [2, 3, MORE_THAN_CORES])
def test_every_task_is_done_once(count):
    nk.set_num_threads(count)
    do_every_task_once(count, 1000)
    assert team.helpers() >= count - 1


def test_every_task_is_done_once_as_the_count_changes():
    do_every_task_once(0, 2000, change_the_count)


def test_every_task_is_done_once_while_helpers_wake():
    do_every_task_once(0, 100, lambda rng: (change_the_count(rng), wait_until_helpers_sleep()))


def test_every_task_is_done_once_for_many_callers():
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda seed: do_every_task_once(seed, 500, change_the_count), range(6)))
    assert_all_take_work(3)


def test_sleeping_helpers_wake_and_take_work():
    for count in (2, MORE_THAN_CORES, 3, 8) * 3:
        assert_all_take_work(count)


def test_a_caller_that_fell_asleep_is_woken_by_the_last_helper():
    for _ in range(3):
        assert_all_take_work(3, linger=40)


def test_a_second_caller_does_not_wait_for_the_team():
    let_go = hold_the_team(3)
    try:
        do_every_task_once(0, 20)
    finally:
        let_go()


@on_linux
def test_idle_helpers_use_no_processor_time():
    run_program("idle_helpers")


@on_posix
def test_a_forked_child_gets_threads_whatever_its_parent_was_doing():
    run_program("forks")


@on_posix
def test_ctrl_c_in_a_loop_leaves_the_team_free():
    run_program("interrupts")


@on_posix
def test_ctrl_c_strands_no_buffer():
    run_program("interrupts_strand_nothing")


@on_posix
def test_a_handler_from_c_survives_a_first_call():
    run_program("handler_from_c")


@on_posix
def test_our_threads_leave_a_blocked_signal_to_sigwait():
    run_program("waiting_for_a_signal")


@on_linux
@pytest.mark.parametrize("imports", ["torch, numba_kernels as nk", "numba_kernels as nk, torch"])
def test_helpers_get_every_core_of_an_openmp_that_binds(imports):
    import_peer("torch")
    if len(cores := os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    code = f"""
        import os, numpy as np, {imports}
        torch.ones(1 << 20).exp()
        own, before = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
        assert own < {cores} and nk.get_num_threads() == {limits.cores()}
        nk.set_num_threads(3)
        nk.softmax(np.ones((512, 1024), "f4"))
        helpers = set(os.listdir("/proc/self/task")) - before
        assert [os.sched_getaffinity(int(helper)) for helper in helpers] == [{cores}] * 2
        assert os.sched_getaffinity(0) == own
    """
    run_code(code, OMP_PROC_BIND="close", OMP_NUM_THREADS=None, NUMBA_NUM_THREADS=None)


@pytest.mark.parametrize("cores", [1, 2, 64])
def test_a_scatter_does_not_read_its_indices_once_for_each_planned_thread(cores, rng, change_settings):
    """A task makes at most two passes. There is one for each core, and the first does all that is left."""
    change_settings(cores=cores)
    nk.set_num_threads(64)
    index, g = rng.integers(0, 1 << 20, 1 << 21), np.ones(1 << 21, "f4")
    with first_piece_only(scatter_by_destination.of(g.dtype, index.dtype)) as tasks:
        sums = nk.index_select_grad(1 << 20, index, g)
    assert tasks == [1] * cores
    np.testing.assert_array_equal(sums, np.bincount(index, g, 1 << 20))


@on_posix
def test_ctrl_c_during_a_first_call_can_be_retried(tmp_path):
    run_program("interrupted_first_call", NUMBA_CACHE_DIR=tmp_path)  # while compiling
    assert list(tmp_path.glob("*/nk_*"))
    run_program("interrupted_first_call", NUMBA_CACHE_DIR=tmp_path)  # while loading


@on_posix
def test_a_held_ctrl_c_reaches_its_handler_and_an_event_loop_once():
    heard, (reader, writer) = [], socket.socketpair()
    writer.setblocking(False)
    handler = signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
    wakeup = signal.set_wakeup_fd(writer.fileno())
    with reader, writer:
        try:
            with compiling(), compiling():
                signal.raise_signal(signal.SIGINT)
                assert not heard
        finally:
            signal.set_wakeup_fd(wakeup)
            signal.signal(signal.SIGINT, handler)
        assert heard == list(reader.recv(16)) == [signal.SIGINT]


def test_compiling_where_threading_is_wrong_about_the_main_thread(monkeypatch):
    """As it is in a host program that first imports `threading` on another thread."""

    def compile_nothing():
        with compiling():
            return signal.getsignal(signal.SIGINT)

    monkeypatch.setattr("threading.main_thread", sys.modules["threading"].current_thread)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(compile_nothing).result() is signal.getsignal(signal.SIGINT)


@pytest.mark.parametrize("state", ["asleep", "held", "busy"])
def test_a_clean_exit_while_helpers_live(state):
    run_program("exit_with", state)


@on_linux
def test_no_room_for_a_thread_means_fewer_threads():
    run_program("no_room_for_threads")


def test_the_count_is_for_the_whole_process():
    default = nk.get_num_threads()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(nk.set_num_threads, np.int8(default % 100 + 1)).result()
    assert type(nk.get_num_threads()) is int
    assert nk.get_num_threads() == default % 100 + 1
    nk.set_num_threads(None)
    assert nk.get_num_threads() == default


@pytest.mark.parametrize(
    ("n", "error"),
    [(0, ValueError), (-1, ValueError), (1025, ValueError), (2.0, TypeError), (True, TypeError)],
)
def test_a_bad_count_is_refused_and_changes_nothing(n, error):
    nk.set_num_threads(3)
    with pytest.raises(error, match="n must be"):
        nk.set_num_threads(n)
    assert nk.get_num_threads() == 3


@pytest.mark.parametrize(
    ("numba", "openmp", "expected"),
    [("5", "3", 5), ("", "3", 3), ("", " 7,2", 7), ("0", "3", 3), ("many", "1", 1), ("", "99999", 1024)],
)
def test_the_default_follows_the_environment(numba, openmp, expected):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_NUM_THREADS", numba)
        patch.setenv("OMP_NUM_THREADS", openmp)
        nk.set_num_threads(None)
    assert nk.get_num_threads() == expected


@on_linux
def test_the_default_is_read_on_import_and_falls_back_to_the_affinity():
    code = """
        import os
        cores = os.sched_getaffinity(0)
        import numba_kernels as nk
        assert nk.get_num_threads() == 37
        del os.environ["OMP_NUM_THREADS"]
        for allowed in ({min(cores)}, cores):
            os.sched_setaffinity(0, allowed)
            nk.set_num_threads(None)
            assert nk.get_num_threads() == len(allowed)
    """
    run_code(code, NUMBA_NUM_THREADS=None, OMP_NUM_THREADS=37)


def test_our_limit_holds_on_every_thread_and_numbas_on_its_own():
    run_program("limits", NUMBA_NUM_THREADS=8)


def test_a_cap_holds_on_its_own_thread_until_it_ends():
    nk.set_num_threads(4)
    with ThreadPoolExecutor(1) as pool, threads.capped_threads(2):
        assert threads.threads_for(MUCH_WORK) == 2
        assert pool.submit(threads.threads_for, MUCH_WORK).result() == 4
    assert threads.threads_for(MUCH_WORK) == 4


@pytest.fixture
def set_flushing():
    torch = import_peer("torch")
    if not torch.set_flush_denormal(False):
        pytest.skip("this processor cannot flush subnormals")
    yield torch.set_flush_denormal
    torch.set_flush_denormal(False)


def test_helpers_follow_the_callers_floating_point_mode(set_flushing):
    seen = []
    for flushing in (False, True, False):
        set_flushing(flushing)
        (mode,) = set(assert_all_take_work(4).tolist())
        seen.append(mode >> 6)  # without x86's record of past exceptions
    assert seen[0] == seen[2] != seen[1]


def test_a_scatter_of_subnormals_has_the_same_bits_at_any_count(set_flushing, rng):
    terms = rng.integers(1, 1000, (8192, 512), np.int32).view(np.float32)
    index, outcomes = rng.integers(0, 1000, 8192), {}
    for flushing in (False, True):
        set_flushing(flushing)
        for count in (1, 2, 5, 2, 5):
            nk.set_num_threads(count)
            sums = nk.index_select_grad((1000, 512), index, terms).view(np.int32)
            assert np.array_equal(sums, outcomes.setdefault(flushing, sums))
    assert outcomes[False].any()
    assert not outcomes[True].any()


@pytest.mark.parametrize("flushing", [False, True])
def test_the_callers_floating_point_mode_is_restored(flushing, set_flushing, either_path):
    least_normal, x = np.full(1, np.finfo("f4").tiny), np.ones((40, 300), "f4")
    nk.set_num_threads(3)
    set_flushing(flushing)
    expected = least_normal / 2
    assert bool(expected.view(np.int32)[0]) != flushing
    for call in (
        lambda: nk.softmax(x),
        lambda: nk.softmax(x, 0),
        lambda: nk.softmax(x[:, :3]),
        run_everything,
    ):
        call()
        assert_same_bits(least_normal / 2, expected)
