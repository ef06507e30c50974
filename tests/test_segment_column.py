"""Softmax of one column of shuffled edges."""

import numpy as np
import pytest

import numba_kernels as nk

from .support import awkward
from .support.numerics import assert_close, assert_same_bits, random_values


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("edges", [2, 7, 8, 37, 5003])
def test_it_has_the_bits_of_any_other_column(edges, dtype, rng, kernels_run, guard_pages, either_path):
    segments = rng.integers(0, edges // 5 + 1, edges)
    segments[:2] = edges // 5 + 1, 0
    pair = random_values(rng, (edges, 2), dtype)
    pair[7::100], pair[20::1000] = -np.inf, np.nan
    expected = nk.segment_softmax(pair, segments)[:, 0]
    assert_close(expected, nk.reference.segment_softmax(pair[:, 0], segments), "softmax")
    x, segments = (awkward.against_protected_page(array, guard_pages) for array in (pair[:, 0], segments))
    kernels_run.clear()
    y = nk.segment_softmax(x, segments)
    assert list(kernels_run) == ["column_peaks", "column_exponentials", "column_totals", "column_shares"]
    np.testing.assert_array_equal(y, expected)
    assert_same_bits(nk.segment_softmax(x, segments, out=x), y)
