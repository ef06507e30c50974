"""Recycled results: memory is reused, but never while it can be reached, and old values never show."""

import ctypes
import gc
import platform
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._runtime import limits, memory
from numba_kernels._runtime.calls import Settings

from .support.ops import OPS, parts, rnnt_batch
from .support.peers import import_peer
from .support.processes import run_code
from .support.teams import run_program, wait_for

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
MIB, LARGE_BYTES = 1 << 20, Settings().large_bytes


@pytest.fixture(autouse=True)
def set_bound(monkeypatch):
    """Each test starts with no buffers and a bound of 256 MiB. Call this to change the bound."""

    def set_to(text):
        monkeypatch.setenv("NUMBA_KERNELS_RECYCLE_MB", str(text))
        memory._bound.cache_clear()

    set_to(256)
    nk.release_memory()
    yield set_to
    memory._bound.cache_clear()
    nk.release_memory()


def filled(value, size=1000):
    """A result of `size` bytes, all of whose elements are `value`."""
    return nk.copysign(np.full(size // 4, value, "f4"), np.float32(1))


def buffer_of(result):
    """A weak reference, since the allocator may give a new buffer the address of a freed one."""
    return weakref.ref(result.base.base._buffer)


def test_a_large_result_is_a_plain_array_whose_memory_is_reused():
    first = filled(1, LARGE_BYTES)
    buffer = buffer_of(first)
    assert type(first) is np.ndarray
    assert first.flags.writeable
    del first
    second = filled(2, LARGE_BYTES)
    assert buffer_of(second)() is buffer()
    assert (second == 2).all()
    assert filled(3, LARGE_BYTES - 4).flags.owndata


def test_a_buffer_serves_a_smaller_result_but_no_larger_or_tiny_one(all_large):
    all_large()
    buffer = buffer_of(filled(1, 3000))
    assert [buffer_of(filled(1, size))() is buffer() for size in (2400, 3004, 1000)] == [True, False, False]


class Capsule:
    """Holds only a DLPack capsule that nobody has consumed."""

    def __init__(self, array):
        self.capsule = array.__dlpack__()

    def __dlpack__(self, **options):
        return self.capsule


HOLDERS = {
    "slice": (lambda a: a[5:][::2], np.asarray),
    "other dtype": (lambda a: a.view("u1"), lambda held: held.view("f4")),
    "subclass": (lambda a: a.view(np.recarray), np.asarray),
    "as_strided": (lambda a: np.lib.stride_tricks.as_strided(a, (3,), (8,)), np.asarray),
    "base": (lambda a: a.base, lambda held: held.view("f4")),
    "iterator": (lambda a: a.flat, np.array),
    "memoryview": (lambda a: memoryview(a)[1:], np.asarray),
    "ctypes": (lambda a: (ctypes.c_float * a.size).from_buffer(a), np.array),
    "capsule": (Capsule, np.from_dlpack),
    "from_dlpack": (np.from_dlpack, np.asarray),
    "tensor": (lambda a: import_peer("torch").from_numpy(a)[1:], lambda held: held.numpy()),
    "tensor by DLPack": (lambda a: import_peer("torch").from_dlpack(a), lambda held: held.numpy()),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_memory_is_reused_only_once_nothing_reaches_it(holder, all_large):
    all_large()
    (hold, read), result = HOLDERS[holder], filled(1)
    held, buffer = hold(result), buffer_of(result)
    del result
    others = [filled(2) for _ in range(3)]
    assert buffer() not in [buffer_of(other)() for other in others]
    assert (read(held) == 1).all()
    del held
    assert buffer_of(filled(3))() is buffer()


def test_a_result_that_a_finaliser_brings_back_keeps_its_memory(all_large):
    """The collector calls back the weak references to garbage before it runs finalisers."""
    all_large()
    saved = []

    class Cycle:
        def __del__(self):
            saved.extend([self.result, filled(2)])

    cycle = Cycle()
    cycle.itself, cycle.result = cycle, filled(1)
    del cycle
    gc.collect()
    assert [set(result.tolist()) for result in (*saved, filled(3))] == [{1}, {2}, {3}]


@pytest.fixture
def assert_shows_nothing_old(all_large, monkeypatch):
    """Compare a call on ordinary memory with one whose results and scratch are recycled, and dirty."""

    def check(call, must_recycle=True):
        expected, plain, recycled = parts(call()), memory._large, []

        def dirtied(size, zeros, is_pooled):
            plain(size, False, is_pooled)[0].fill(0xFF)  # NaN, or -1
            array, is_recycled = plain(size, zeros, is_pooled)
            if is_recycled:
                array.fill(0xFF)
                recycled.append(array)
            return array, is_recycled

        monkeypatch.setattr(memory, "_large", dirtied)
        all_large()
        results = parts(call())
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
        assert not must_recycle or any(np.shares_memory(a, b) for a in results for b in recycled)

    return check


@pytest.mark.parametrize("op", OPS, ids=str)
def test_no_op_shows_old_values(op, rng, either_path, assert_shows_nothing_old):
    arguments = op.arguments(rng)
    assert_shows_nothing_old(lambda: op.call(arguments), op.has_out)


@pytest.mark.parametrize(
    ("shape", "axis", "picks", "dtype", "kernel"),
    [
        ((500,), 0, 3, "f4", "scatter_by_destination"),
        ((500, 9), 0, 3, "f4", "scatter_by_destination"),
        ((7, 500), 1, 3, "f4", "scatter_by_destination"),
        ((50, 9), None, 3, "f4", "scatter_by_destination"),
        ((50, 9), 0, 3, "c8", "scatter_by_destination"),
        ((50, 9), 0, 10, "f2", "scatter_by_destination"),
        ((500, 9), 0, 3, "f2", "scatter_sorted"),
        ((50, 200), 0, 3, "f4", "scatter_sorted"),
        ((3, 20, 2100), 1, 3, "f4", "scatter_sorted"),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_rows_that_nobody_picked_are_zero(
    shape, axis, picks, dtype, kernel, order, rng, either_path, kernels_run, assert_shows_nothing_old
):
    index = rng.integers(1, 19, picks)
    g = np.ones(np.empty(shape).take(index, axis).shape, dtype, order)
    assert_shows_nothing_old(lambda: nk.index_select_grad(shape, index, g, axis))
    assert order == "F" or kernels_run[-1] == kernel


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("width", [1, 200])
def test_a_gradient_with_no_picks_is_zero(dtype, width, either_path, assert_shows_nothing_old):
    index, g = np.zeros(0, int), np.ones((0, width), dtype)
    assert_shows_nothing_old(lambda: nk.index_select_grad((50, width), index, g), must_recycle=False)


def test_few_rows_of_a_large_gradient_go_to_fresh_zero_pages():
    shape = (LARGE_BYTES // 1024, 256)
    dirty = buffer_of(filled(1, LARGE_BYTES))
    for grad in (
        nk.index_select_grad(shape, [7], np.ones((1, 256), "f4")),
        nk.index_select_strided_grad(shape, 7, np.ones(256, "f4")),
    ):
        assert buffer_of(grad)() is not dirty()
        assert np.count_nonzero(grad) == grad[7].sum() == 256


@pytest.mark.parametrize(
    ("shape", "step", "kernel"),
    [
        ((700, 5, 1), 1, "fill_short_slabs"),
        ((3, 5, 300), 1, "fill_long_slabs"),
        ((3, 5, 300), 2, "apply_elementwise"),
    ],
)
def test_the_strided_gradient_is_zero_elsewhere(
    shape, step, kernel, either_path, kernels_run, assert_shows_nothing_old
):
    g = np.ones((shape[0], shape[2] * step), "f4")[:, ::step]
    assert_shows_nothing_old(lambda: nk.index_select_strided_grad(shape, 2, g, 1))
    assert kernels_run[-1] == kernel


@pytest.mark.parametrize("from_logits", [True, False])
@pytest.mark.parametrize("n", [37, 300])
def test_rnnt_padding_is_zero(n, from_logits, rng, either_path, assert_shows_nothing_old):
    batch = rnnt_batch(lambda *shape: -rng.random(shape, "f4"), rng, 9, n)
    batch["logits"][2, 0, 0] = -np.inf if not from_logits else 0  # then a sample with no path
    assert_shows_nothing_old(lambda: nk.rnnt_loss_and_grad(**batch, from_logits=from_logits))


@pytest.mark.parametrize(("shape", "axis"), [((90, 3), 1), ((9, 300), 1), ((300, 40), 0)])
@pytest.mark.parametrize("step", [1, 2], ids=["all", "half"])
def test_ignored_rows_are_zero(shape, axis, step, rng, either_path, assert_shows_nothing_old):
    logits, labels = rng.random(shape, "f4"), np.ones(shape[1 - axis], int)
    labels[::step] = -100
    assert_shows_nothing_old(lambda: nk.cross_entropy_and_grad(logits, labels, axis, reduction="sum"))


def test_threads_never_share_a_buffer(all_large):
    all_large()
    passed_on, uses = [], []

    def work(number):
        for turn in range(400):
            result = filled(value := 1000 * number + turn, 100_000)
            uses.append(buffer_of(result)())
            passed_on.append((result, value))
            result, value = passed_on.pop(0)  # so results die on other threads
            assert (result == value).all()
            if turn % 100 == number:
                nk.release_memory()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
    finally:
        sys.setswitchinterval(interval)
    assert len(set(uses)) < len(uses) // 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_fork_shares_no_buffer():
    run_program("recycling_across_a_fork")


def test_buffers_keep_to_the_bound(all_large, set_bound):
    all_large()
    set_bound(3)
    results = [filled(value, MIB) for value in range(6)]
    buffers = list(map(buffer_of, results))
    assert [set(result.tolist()) for result in results] == [{value} for value in range(6)]
    del results
    too_large = buffer_of(filled(1, 4 * MIB))
    assert too_large() is None
    assert [buffer() is not None for buffer in buffers] == [False] * 3 + [True] * 3


@on_linux
def test_the_default_bound(set_bound, monkeypatch):
    for total, expected in ((2 << 30, 128 * MIB), (64 << 30, 1024 * MIB)):
        set_bound("")
        monkeypatch.setattr("os.sysconf", lambda name, total=total: total // limits.mmap.PAGESIZE)
        assert memory._bound() == expected


def test_a_bound_of_zero_turns_recycling_off(all_large, set_bound):
    all_large()
    set_bound(0)
    buffer = buffer_of(filled(1))
    assert buffer() is None


@pytest.mark.parametrize("text", ["-1", "1.5", "1G"])
def test_a_bad_bound_is_named(text, all_large, set_bound):
    all_large()
    set_bound(text)
    with pytest.raises(ValueError, match="NUMBA_KERNELS_RECYCLE_MB must be a whole number"):
        filled(1)


def test_release_memory_frees_idle_buffers_and_spares_results(all_large):
    all_large()
    alive = filled(1)
    idle, in_use = buffer_of(filled(2)), buffer_of(alive)
    assert idle() is not None
    nk.release_memory()
    assert idle() is None
    assert (filled(3) + alive == 4).all()
    del alive
    assert in_use() is None


def test_idle_buffers_go_back_by_themselves_and_live_ones_stay(all_large):
    all_large()
    assert (memory._IDLE_LOOKS + 1) * memory._SECONDS_BETWEEN_LOOKS <= 2
    for _ in range(2):  # the watcher leaves with the last buffer, and comes again
        view, idle = filled(1, 5 * MIB)[1:], buffer_of(filled(2, 5 * MIB))
        wait_for(lambda idle=idle: idle() is None)
        assert (view == 1).all()
        assert len(memory._pool) == 1
        del view
        wait_for(lambda: not memory._pool and not memory._watching.locked())


@on_linux
def test_idle_pages_leave_the_process_with_no_further_call():
    code = """
        import numpy as np, numba_kernels as nk
        from tests.support.scenarios import resident_bytes
        from tests.support.teams import wait_for
        result = nk.copysign(np.broadcast_to(np.float32(1), 1 << 25), np.float32(1))
        full = resident_bytes()
        del result
        wait_for(lambda: resident_bytes() < full - (120 << 20))
    """
    run_code(code)


def test_a_containers_limits_count(tmp_path):
    files = {
        "cpu.max": "max 100000",
        "a/cpu.max": "50000 100000",
        "a/memory.max": "1048576",
        "a/b/memory.max": "max",
    }
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/a/b").mkdir(parents=True)
    unlimited = limits.cores(tmp_path), limits.memory(tmp_path)
    (tmp_path / "proc/self/cgroup").write_text("1:cpu:/elsewhere\n0::/a/b\n")
    assert (limits.cores(tmp_path), limits.memory(tmp_path)) == unlimited
    for name, text in files.items():
        (tmp_path / "sys/fs/cgroup" / name).write_text(f"{text}\n")
    assert limits.memory(tmp_path) == MIB
    assert limits.cores(tmp_path) == 1 or sys.platform != "linux"
    (tmp_path / "sys/fs/cgroup/memory.high").write_text("4096\n")
    (tmp_path / "sys/fs/cgroup/a/cpu.max").write_text("100001 100000\n")
    assert limits.memory(tmp_path) == 4096
    assert limits.cores(tmp_path) == min(2, unlimited[0]) or sys.platform != "linux"


@on_linux
def test_idle_buffers_are_dropped_before_a_memory_error():
    run_program("idle_buffers_make_room", NUMBA_KERNELS_RECYCLE_MB=256)


def test_a_large_result_that_numpy_refuses_is_an_error_and_no_hang():
    code = """
        import faulthandler, numpy as np, pytest, numba_kernels as nk
        from numba_kernels._runtime import memory
        faulthandler.dump_traceback_later(120, exit=True)
        for size in (1 << 61, 1 << 63, 10**30):
            pytest.raises(MemoryError, memory.allocate, (size,), np.dtype("u1"))
        x, index = np.ones((1,) * 39 + (8 << 20,), "f4"), np.zeros((1,) * 40, int)
        print(pytest.raises(ValueError, nk.index_select, x, index).value)
    """
    assert "dimension" in run_code(code)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the thresholds are glibc's")
def test_several_results_are_not_faulted_in_again_on_every_call():
    program = """
        import resource
        import numpy as np
        import numba_kernels as nk

        three, x = nk.fuse(lambda x: (x + 1, x * 2, x - 3)), np.ones(1 << 18, np.float32)
        faults = []
        for _ in range(20):
            three(x)
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        assert faults[-1] - faults[9] < 256, faults
    """
    run_code(program)


@pytest.mark.parametrize("op", [nk.softmax, lambda x: nk.copysign(x, x)], ids=["rows", "short runs"])
def test_fresh_and_recycled_results_take_one_kernel(op, all_large, kernels_run):
    """Otherwise the second call of a benchmark would compile."""
    all_large()
    nk.release_memory()
    x = np.ones((41, 101), "f4")[:, 1:]
    for _ in range(3):
        op(x)
    assert len(kernels_run) == 3
    assert len(set(kernels_run)) == 1
