"""Whole programs for `run_scenario`. Imports are local, because when they happen is under test."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor


def threaded_digest(_=None):
    """Run every op with threads forced on, and summarise the results."""
    import hashlib

    from .ops import THREADED, run_everything, settle

    settle(**THREADED)
    return hashlib.sha256(run_everything(rows=40, n=300)).hexdigest()


def eight_callers():
    with ThreadPoolExecutor(8) as pool:
        digests = set(pool.map(threaded_digest, range(32)))  # the first calls race too
    assert digests == {threaded_digest()}


def beside_parallel_user_code():
    import numba
    import numpy as np

    @numba.njit(parallel=True, nogil=True)
    def total(values):
        result = 0.0
        for i in numba.prange(values.size):
            result += values[i]
        return result

    values, stop = np.ones(1 << 20), threading.Event()
    expected = threaded_digest(), total(values)

    def keep_summing():
        totals = {total(values)}
        while not stop.is_set():
            totals.add(total(values))
        return totals

    with ThreadPoolExecutor(1) as pool:
        user = pool.submit(keep_summing)
        try:
            digests = {threaded_digest() for _ in range(5)}
        finally:
            stop.set()
    assert (*digests, *user.result()) == expected


def _in_pool(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        return set(pool.map_async(threaded_digest, range(2)).get(600))


def pool_after_threaded_call(method):
    assert {threaded_digest()} == _in_pool(method)


def first_import_in_child_of_pytorch():
    import torch

    torch.set_num_threads(2)
    torch.ones(1 << 22).exp().sum()
    assert "numba" not in sys.modules
    assert _in_pool("fork") == {threaded_digest()}


def fork_while_another_thread_compiles():
    import time

    import numba_kernels  # noqa: F401
    from numba_kernels._compiler import internals

    holding = threading.Event()

    def compile_slowly():
        with internals.compiler_lock:
            holding.set()
            time.sleep(1)

    threading.Thread(target=compile_slowly).start()
    holding.wait()
    assert _in_pool("fork") == {threaded_digest()}


def data_loader():
    import torch

    expected = threaded_digest()
    loader = torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=threaded_digest, timeout=600)
    assert list(loader) == [expected] * 4


def settings_survive():
    import torch

    torch.set_num_threads(1)
    torch.ones(1 << 20).sum()
    threaded_digest()
    assert torch.get_num_threads() == 1
    multiprocessing.set_start_method("spawn")  # raises if something has fixed it already


def same_bits_for_any_thread_count():
    import numpy as np

    import numba_kernels as nk

    rng = np.random.default_rng(0)
    x, index = rng.standard_normal(1 << 20, np.float32), rng.zipf(1.3, 1 << 20) % 1000
    outcomes = set()
    for threads in (1, 2, 5):
        nk.set_num_threads(threads)
        # Sums that cross the cuts between tasks.
        results = [nk.softmax(x), nk.softmax_grad(x, x), nk.log_softmax(x.reshape(-1, 64), 0)]
        results += [nk.copysign_grad(1.0, x, x)[0], nk.index_select_grad(1000, index, x)]
        results += [nk.index_select_grad((1000, 8), index[::8], x.astype("f2").reshape(-1, 8))]
        results += [nk.index_select_grad((1000, 512), index[:2048], x.astype("f2").reshape(-1, 512))]
        results += [nk.logsumexp(x), *nk.cross_entropy_and_grad(x.reshape(-1, 8), index[::8] % 8)]
        outcomes.add((threaded_digest(), *(result.tobytes() for result in results)))
    assert len(outcomes) == 1


def protected_pages():
    """Every array that a kernel sees lies against a protected page: inputs, outputs and scratch."""
    import numpy as np

    from . import awkward
    from .guards import guarded_allocations, guarded_jobs
    from .numerics import FLOATS, LENGTHS
    from .ops import OPS, array_names

    def check(op, arguments, form):
        arguments |= {
            name: awkward.protected_view(form()(arguments[name]), at_end) for name in array_names(arguments)
        }
        op.check(op.call(arguments), arguments)

    rng = np.random.default_rng(0)
    forms = [awkward.every_other, awkward.padded_rows, awkward.reversed_strides, awkward.fortran]
    for at_end in (True, False):
        with guarded_allocations(at_end) as allocations, guarded_jobs(at_end) as jobs:
            for op in OPS:
                for dtype in FLOATS:
                    for n in LENGTHS[:-1:2] + LENGTHS[9:14:2]:
                        check(op, op.arguments(rng, dtype, rows=2, n=n), lambda: np.asarray)
                        if n in (3, 5, 33, 129):
                            check(op, op.arguments(rng, dtype, rows=2, n=n), lambda: rng.choice(forms))
        assert min(len(allocations), len(jobs)) > 1000
        assert min(jobs) >= 1


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def memory_stays_flat():
    import numpy as np

    from .ops import OPS, SERIAL, THREADED, settle

    calls = [(op, op.arguments(np.random.default_rng(0))) for op in OPS]
    arrays = [
        value for _, arguments in calls for value in arguments.values() if isinstance(value, np.ndarray)
    ]

    def run(count):
        for number in range(count):
            settle(**THREADED if number % 200 < 4 else SERIAL)
            for op, arguments in calls:
                op.call(arguments)
        return resident_bytes(), list(map(sys.getrefcount, arrays))

    before, after = run(200), run(100_000 // len(calls) + 1)
    assert after[0] - before[0] < 1 << 20  # ten bytes a call
    assert after[1] == before[1]


def absurd_shapes_under_a_memory_cap():
    import resource

    import numpy as np
    import pytest

    import numba_kernels as nk

    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    row, endless = np.ones(3, "f4"), np.broadcast_to(np.float32(1), (1, 1 << 40, 2, 2))
    calls = [
        lambda: nk.copysign(endless, 1.0),
        lambda: nk.softmax(endless),
        lambda: nk.rnnt_grad(endless, 1.0),
        lambda: nk.rnnt_loss(endless, [[1]], [1 << 40], [1]),
    ]
    for length in (1 << 33, 1 << 50, 1 << 62, 1 << 64, 10**30):
        calls.append(lambda n=length: nk.index_select_grad((n, 3), 0, row))
        calls.append(lambda n=length: nk.index_select_grad((n, n, 3), [0, 1, 2], row, None))
        calls.append(lambda n=length: nk.index_select_strided_grad((n, 3), 0, row))
    for call in calls:
        with pytest.raises((MemoryError, ValueError)):
            call()
    assert resident_bytes() < 1 << 30


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("done")
