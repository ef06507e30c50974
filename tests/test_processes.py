"""Threads, forks and memory, each in a process of its own."""

import sys
from importlib.util import find_spec

import numba
import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._runtime import launch, team, threading_layer

from .support.processes import run_code, run_scenario

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or mprotect")
with_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")


def on_layer(layer):
    """The environment that selects a threading layer; skips if Numba cannot load it."""
    # pip puts TBB's library in the environment's own folder, where the loader does not look.
    environment = {
        "NUMBA_THREADING_LAYER": layer,
        "NUMBA_NUM_THREADS": "2",
        "LD_LIBRARY_PATH": f"{sys.prefix}/lib",
    }
    probe = f"import numba\ntry: numba.get_num_threads()\nexcept ValueError: print('no {layer}')"
    if problem := run_code(probe, **environment):
        pytest.skip(problem)
    return environment


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_eight_callers_at_once(layer):
    run_scenario("eight_callers", layer, **on_layer(layer))


@pytest.mark.parametrize("layer", ["omp", "tbb"])
def test_beside_the_users_own_parallel_code(layer):
    run_scenario("beside_parallel_user_code", **on_layer(layer))


@on_posix
@pytest.mark.parametrize(
    ("method", "layer"),
    [("fork", "omp"), ("fork", "workqueue"), ("fork", "tbb"), ("forkserver", "omp"), ("spawn", "omp")],
)
def test_multiprocessing_after_a_threaded_call(method, layer):
    run_scenario("pool_after_threaded_call", method, **on_layer(layer))


@on_posix
def test_fork_while_another_thread_compiles():
    run_scenario("fork_while_another_thread_compiles")


@on_linux
@with_torch
@pytest.mark.parametrize("scenario", ["first_import_in_child_of_pytorch", "data_loader", "settings_survive"])
def test_with_pytorch(scenario):
    run_scenario(scenario, **on_layer("omp"))


def test_same_bits_for_1_2_and_5_threads():
    run_scenario("same_bits_for_any_thread_count", NUMBA_NUM_THREADS=5, OMP_WAIT_POLICY="passive")


@on_posix
def test_no_kernel_reaches_past_its_arrays():
    run_scenario("protected_pages")


@on_posix
def test_the_protected_page_does_fault():
    code = "import ctypes, numpy; from tests.support.awkward import *; "
    code += "a = against_protected_page(numpy.ones(3), True); ctypes.string_at(a.ctypes.data, 25)"
    with pytest.raises(AssertionError, match="Segmentation fault|Bus error"):  # noqa: RUF043
        run_code(code)


@on_linux
@pytest.mark.parametrize("scenario", ["memory_stays_flat", "absurd_shapes_under_a_memory_cap"])
def test_memory(scenario):
    run_scenario(scenario, OMP_WAIT_POLICY="passive")


def test_importing_and_small_calls_start_nothing():
    run_code("""
        import sys, numpy as np, numba_kernels as nk
        from numba_kernels._kernels.softmax_short_rows import softmax_short_rows
        from numba_kernels._runtime import internals
        assert not softmax_short_rows
        nk.softmax(np.ones((32, 7), "f4"))
        assert softmax_short_rows and not internals.threading_layer_started()
        assert not {"torch", "jax", "dask", "ml_dtypes"} & set(sys.modules)
    """)


def test_disabling_the_jit_gets_a_clear_message():
    code = "import pytest, numba_kernels as nk; print(pytest.raises(RuntimeError, nk.softmax, [1.0]).value)"
    assert "NUMBA_DISABLE_JIT=1" in run_code(code, NUMBA_DISABLE_JIT=1)


def test_apple_silicon_prefers_another_layer_to_openmp():
    layer = run_code("""
        import numba, types
        from numba_kernels._runtime import threading_layer
        threading_layer.sys = types.SimpleNamespace(platform="darwin")
        threading_layer.platform = types.SimpleNamespace(machine=lambda: "arm64")
        threading_layer.start()
        assert numba.config.THREADING_LAYER_PRIORITY == ["tbb", "omp", "workqueue"]
        print(numba.threading_layer())
    """, NUMBA_THREADING_LAYER=None)  # fmt: skip
    assert layer in ("tbb", "workqueue")


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
@pytest.mark.skipif(threading_layer.is_forked_child(), reason="a forked child has one thread")
def test_one_large_sample_uses_the_threads_it_is_allowed(monkeypatch):
    teams, starter_for = [], team.starter_for

    def recording(compiled):
        return lambda *args: (teams.append(args[2]), starter_for(compiled)(*args))

    monkeypatch.setattr(team, "starter_for", recording)
    logits = np.zeros((1, 200, 11, 500), np.float32)
    allowed = launch.threads_for(1 << 40)
    try:
        for threads, expected in [(2, [2, 2, 2]), (1, [])]:
            teams.clear()
            numba.set_num_threads(threads)
            nk.rnnt_grad(nk.rnnt_loss_and_grad(logits, [[1] * 10], [200], [10])[1], 1.0)
            assert teams == expected
    finally:
        numba.set_num_threads(allowed)
