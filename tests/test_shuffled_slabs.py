"""Gathers within dense slabs of up to 16 bytes."""

import numpy as np
import pytest

import numba_kernels as nk

from .support import awkward
from .support.numerics import assert_same_bits, random_values


@pytest.mark.parametrize(("row", "dtype"), [((), "u1"), ((3,), "u1"), ((), "f2"), ((), "f4"), ((2,), "f4")])
def test_every_size_of_slab(row, dtype, rng, kernels_run, guard_pages, either_path):
    most = 16 // np.empty(row, dtype).nbytes
    for n in range(1, most + 1):
        x = awkward.against_protected_page(random_values(rng, (7, 11 + n, n, *row), dtype), guard_pages)
        for picks in range(1, most + 1):
            index = rng.integers(-n, n, picks)
            assert_same_bits(nk.index_select(x, index, 2), x.take(index, 2))
    assert set(kernels_run) == {"shuffle_slabs"}


def test_other_layouts_are_not_shuffled(rng, kernels_run):
    x = random_values(rng, (200, 4), "f4")
    for table, index in (x[::2], [2, 0]), (x[:, :3], [2, 0]), (x[:, ::-1], [2, 0]), (x, [0, 1, 2, 3, 0]):
        assert_same_bits(nk.index_select(table, index, 1), table.take(index, 1))
    assert_same_bits(nk.index_select(x, [2, 0], 1, out=np.empty((200, 4), "f4")[:, :2]), x.take([2, 0], 1))
    assert set(kernels_run) == {"gather"}


def test_in_place_and_with_a_bad_index(rng):
    x = random_values(rng, (100, 3), "u1")
    before = x.copy()
    for out in None, x, np.empty_like(x):
        with pytest.raises(IndexError):
            nk.index_select(x, [2, 1, 3], 1, out=out)
    assert_same_bits(nk.index_select(x, [2, 1, 0], 1, out=x), before[:, ::-1])
