import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from numba_kernels._api import softmax_plan
from numba_kernels._runtime.jit import Kernel

from .support.ops import set_threaded_work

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


@pytest.fixture
def kernels_run(monkeypatch):
    """The names of the kernels that have been looked up for a launch, to prove that a path was taken."""
    names = []
    softmax_plan._plain_call.cache_clear()  # or it would not look its kernel up again

    def recording(kernel, key):
        names.append(kernel.function.__name__)
        return dict.__getitem__(kernel, key)

    monkeypatch.setattr(Kernel, "__getitem__", recording, raising=False)
    return names
