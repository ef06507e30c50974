"""Threads, forks and memory, each in a process of its own."""

import sys
from importlib.util import find_spec

import pytest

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


def test_eight_callers_at_once():
    run_scenario("eight_callers", NUMBA_NUM_THREADS=3)


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_beside_the_users_own_parallel_code(layer):
    run_scenario("beside_parallel_user_code", **on_layer(layer))


@on_posix
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_after_a_threaded_call(method):
    run_scenario("pool_after_threaded_call", method, NUMBA_NUM_THREADS=2)


@on_posix
def test_fork_while_another_thread_compiles():
    run_scenario("fork_while_another_thread_compiles")


@on_linux
@with_torch
@pytest.mark.parametrize("scenario", ["first_import_in_child_of_pytorch", "data_loader", "settings_survive"])
def test_with_pytorch(scenario):
    run_scenario(scenario, NUMBA_NUM_THREADS=2)


def test_same_bits_for_1_2_and_5_threads():
    run_scenario("same_bits_for_any_thread_count")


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
    run_scenario(scenario)


def test_importing_and_small_calls_start_nothing():
    run_code("""
        import sys, numpy as np, numba_kernels as nk
        from numba.np.ufunc import parallel
        from numba_kernels._runtime import services, team
        assert not services._started.cache_info().currsize
        nk.softmax(np.ones((32, 7), "f4"))
        assert services._started.cache_info().currsize and not team.helpers()
        nk.softmax(np.ones((2048, 1024), "f4"))
        assert not parallel._is_initialized
        assert not {"torch", "jax", "dask", "ml_dtypes"} & set(sys.modules)
    """)


def test_disabling_the_jit_gets_a_clear_message():
    code = "import pytest, numba_kernels as nk; print(pytest.raises(RuntimeError, nk.softmax, [1.0]).value)"
    assert "NUMBA_DISABLE_JIT=1" in run_code(code, NUMBA_DISABLE_JIT=1)
