import os
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import numba_kernels as nk
from numba_kernels._runtime import settings as thresholds

from .support.guards import guarded_allocations, guarded_jobs
from .support.ops import SERIAL, THREADED

# A first example may compile, so there is no deadline.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **_common)
settings.register_profile("long", max_examples=3000, derandomize=True, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def rng():
    return np.random.default_rng(20240229)


@pytest.fixture
def change_settings():
    """Call this with fields of the settings record, which then hold until the test ends."""
    with ExitStack() as stack:
        yield lambda **fields: stack.enter_context(thresholds.changed(**fields))


@pytest.fixture(params=[SERIAL, THREADED], ids=["serial", "threaded"])
def either_path(request, change_settings):
    """Run a test once without threads, and once with them however small its arrays are."""
    change_settings(**request.param)


@pytest.fixture
def all_large(change_settings):
    """Call this to have every result count as large: recycled, or written past the cache on any processor."""
    yield lambda: change_settings(large_bytes=1, bypasses=True)
    nk.release_memory()


class Reported:
    """The kernels that have run. Planners, checks of values and bookkeeping are left out."""

    def __iter__(self):
        hidden = ("plan_", "count_", "move_window", "lay_out", "add_losses")
        return (name for name in thresholds.reported if not name.startswith(hidden))

    def __len__(self):
        return sum(1 for _ in self)

    def count(self, name):
        return list(self).count(name)

    def clear(self):
        thresholds.reported.clear()

    def __getitem__(self, place):
        return list(self)[place]


@pytest.fixture
def kernels_run(change_settings):
    """To prove that a path was taken."""
    thresholds.reported.clear()
    change_settings(reports=True)
    return Reported()


@pytest.fixture(params=[True, False], ids=["at_end", "at_start"])
def guard_pages(request):
    """Every result, scratch array and argument of a job lies against a protected page. Gives which side."""
    if sys.platform != "linux":
        pytest.skip("protects pages")
    with guarded_allocations(request.param), guarded_jobs(request.param):
        yield request.param
