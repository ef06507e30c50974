"""An array that a formula closes over counts as it was when used, and `fuse` leaves it alone."""

import tracemalloc

import numpy as np
import pytest

import numba_kernels as nk

# NumPy copies the first, a kernel the others, and the last goes to recycled memory.
LENGTHS = [10, 5000, 40_000]
VIEWS = {
    "itself": lambda held: held,
    "a part": lambda held: held[::-2],
    "a broadcast": lambda held: np.broadcast_to(held, (3, len(held))),
    "a transpose": lambda held: held.reshape(2, 5, -1).transpose(1, 2, 0),
    "strided": np.lib.stride_tricks.as_strided,
    "a read-only buffer": lambda held: np.frombuffer(memoryview(held).toreadonly()),
}


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_each_use_gets_the_values_of_its_time(view, length):
    held = np.arange(float(length))
    older_view = held[:]
    seen = view(held)

    def refilled(x):
        y = x + seen
        older_view[:] += 1
        np.add.at(held, [0, 1], 5)
        return y * seen

    expected = refilled(np.ones(1))
    held[:] = np.arange(length)
    assert np.array_equal(nk.fuse(refilled)(np.ones(1)), expected)


@pytest.mark.parametrize("dtype", ["?", "i2", "f2", ">f4"])
def test_a_copy_keeps_any_dtype(rng, dtype):
    held = rng.integers(0, 2, 200_000).astype(dtype)
    assert np.array_equal(nk.fuse(lambda x: x * held)(np.full(1, 2.0)), 2.0 * held)


def test_no_flag_changes_even_for_a_moment():
    held = np.ones(5000)

    def looking(x):
        return x + held, held.flags.writeable, held[1:]

    _, was_writeable, view = nk.fuse(looking)(np.ones(1))
    assert was_writeable
    assert view.flags.writeable
    assert held.flags.writeable


def test_a_constant_is_not_copied_and_a_broadcast_is_copied_once():
    constant = np.ones(1 << 20)
    constant.flags.writeable = False
    broadcast = np.broadcast_to(np.ones(1 << 10), (1 << 10, 1 << 10))
    for held in (constant, broadcast):
        total = nk.fuse(lambda x, held=held: (x * held).sum())
        assert total(np.ones(1)) == 1 << 20
        nk.release_memory()
        tracemalloc.start()
        total(np.ones(1))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < held.nbytes / 8
