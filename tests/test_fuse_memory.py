"""A formula of many stages holds only the values that a later stage still reads."""

import tracemalloc

import numba
import numpy as np
import pytest

import numba_kernels as nk

WEIGHTS = np.array([-1.0, 0.5, 2.0]), np.array([0.25, 0.5])


@nk.fuse
def fifty_stages(x, first, second):
    """Each sum is over another axis than the last, so each is stored, and only the next stage reads it."""
    for weights in [first, second] * 25:
        x = (x[:, None] * weights).sum(1)
    return x


def balancing(steps):
    """The sums down the long axis are cut into sections, which take scratch."""

    def balance(kernel, u):
        for _ in range(steps):
            v = 1 / (kernel * u).sum(0)
            u = 1 / (kernel * v).sum(1, keepdims=True)
        return u

    return balance


def peak_bytes(function, *arguments):
    function(*arguments)
    tracemalloc.start()
    try:
        result = function(*arguments)
        return result, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "function", [fifty_stages, numba.njit(lambda x, a, b: fifty_stages(x, a, b))], ids=["python", "njit"]
)
def test_a_stored_value_is_freed_after_its_last_reader(function, rng):
    x = rng.random(100_000)
    result, peak = peak_bytes(function, x, *WEIGHTS)
    np.testing.assert_allclose(result, fifty_stages.__wrapped__(x, *WEIGHTS), 1e-13)
    assert x.nbytes < peak < 3 * x.nbytes


def test_a_stages_scratch_is_freed_too(rng):
    arguments = rng.random((2000, 300)), np.ones((2000, 1))
    _, few = peak_bytes(nk.fuse(balancing(2)), *arguments)
    result, many = peak_bytes(nk.fuse(balancing(20)), *arguments)
    np.testing.assert_allclose(result, balancing(20)(*arguments), 1e-12)
    assert many < 1.5 * few


def test_nothing_is_read_once_it_is_freed(guard_pages, rng):
    arguments = rng.random((40, 30)), np.ones((40, 1))
    np.testing.assert_allclose(nk.fuse(balancing(3))(*arguments), balancing(3)(*arguments), 1e-13)
