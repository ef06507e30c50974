import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from numba_kernels._compiler import target
from numba_kernels._core import destination
from numba_kernels._runtime import memory
from numba_kernels._runtime.kernels import Kernel

from .support.ops import forget_plans, set_threaded_work

# A first example may compile, so there is no deadline.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **_common)
settings.register_profile("long", max_examples=3000, derandomize=True, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def rng():
    return np.random.default_rng(20240229)


@pytest.fixture(params=["serial", "threaded"])
def either_path(request, monkeypatch):
    """Run a test once without threads, and once with them however small its arrays are."""
    set_threaded_work(1 if request.param == "threaded" else 1 << 62, monkeypatch.setattr)
    yield
    forget_plans()


@pytest.fixture
def all_large(monkeypatch):
    """Call this to have every result count as large: recycled, or written past the cache on any processor."""

    def start():
        monkeypatch.setattr(memory, "LARGE_BYTES", 1)
        bypassing = replace(target.current(), bypass_pays=True)
        monkeypatch.setattr(destination, "current_target", lambda: bypassing)
        forget_plans()

    yield start
    forget_plans()
    memory.release_memory()


@pytest.fixture
def kernels_run(monkeypatch):
    """The kernels that have run, to prove that a path was taken. Checks of values are left out."""
    names, plain_job = [], Kernel.job

    def recording_job(kernel, *args, **arguments):
        job, name = plain_job(kernel, *args, **arguments), kernel.function.__name__
        if name == "apply_elementwise":
            name = type(arguments["formula"]).__name__
        is_bookkeeping = name.startswith("count_") or name in ("lay_out", "add_losses")
        return job if is_bookkeeping else lambda *values: (names.append(name), job(*values))[1]

    monkeypatch.setattr(Kernel, "job", recording_job)
    forget_plans()
    yield names
    forget_plans()
