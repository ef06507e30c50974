"""A gather into a new array checks its indices as it goes."""

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._runtime import settings

from .support import awkward
from .support.numerics import assert_same_bits, random_values


def test_only_an_out_needs_a_pass_beforehand(rng, kernels_run):
    x, index = random_values(rng, (9, 3), "f4"), rng.integers(-9, 9, 2000)
    assert_same_bits(nk.index_select(x, index), x[index])
    assert "count_within" not in settings.reported
    assert_same_bits(nk.index_select(x, index, out=np.empty((2000, 3), "f4")), x[index])
    assert "count_within" in settings.reported


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("width", [1, 3, 4, 50])
def test_no_bad_index_is_followed(width, dtype, rng, guard_pages, either_path):
    x = awkward.against_protected_page(random_values(rng, (9, width), "f4"), guard_pages)
    index = awkward.against_protected_page(rng.integers(-9, 9, 1043, dtype), guard_pages)
    assert_same_bits(nk.index_select(x, index), x[index])
    out = np.full((len(index), width), 7, "f4")
    for place in 0, 511, 512, 1030, 1042:
        for bad in 9, -10, np.iinfo(dtype).max, np.iinfo(dtype).min:
            index[place] = bad
            for goal in None, out:
                with pytest.raises(IndexError, match=f"got {bad}"):
                    nk.index_select(x, index, out=goal)
        index[place] = 0
    assert (out == 7).all()


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 8])
def test_blocks_with_and_without_negative_indices(width, dtype, rng, guard_pages, either_path):
    x = awkward.against_protected_page(random_values(rng, (9, width), dtype), guard_pages)
    index = awkward.against_protected_page(rng.integers(0, 9, 2051), guard_pages)
    assert_same_bits(nk.index_select(x, index), x[index])
    index[[600, -1]] = -9, -1
    assert_same_bits(nk.index_select(x, index), x[index])


@pytest.mark.parametrize("lowest", [0, -40])
def test_columns_with_and_without_negative_indices(lowest, rng, guard_pages, either_path):
    x = awkward.against_protected_page(random_values(rng, (999, 40), "f4"), guard_pages)
    index = awkward.against_protected_page(np.append(rng.integers(0, 40, 36), lowest), guard_pages)
    assert_same_bits(nk.index_select(x, index, 1), x[:, index])


def test_an_out_that_is_the_table_survives_a_late_bad_index():
    x = np.arange(2000, dtype="f4")
    with pytest.raises(IndexError):
        nk.index_select(x, np.arange(1, 2001), out=x)
    assert_same_bits(x, np.arange(2000, dtype="f4"))


def test_an_empty_result_still_has_its_indices_checked():
    with pytest.raises(IndexError):
        nk.index_select(np.ones((3, 0), "f4"), [3])
