"""Gathers and scatters whose rows go an element at a time."""

import numpy as np
import pytest

import numba_kernels as nk

from .support import awkward
from .support.numerics import assert_same_bits, random_values


@pytest.mark.parametrize("pixels", [16, 17, 18, 19, 257, 1030])
def test_picking_channels(pixels, rng, guard_pages, either_path):
    x = awkward.against_protected_page(random_values(rng, (pixels, 5), "f4"), guard_pages)
    index = [2, 1, 0, -1, 4]
    g = nk.index_select(x, index, 1)
    assert_same_bits(g, x[:, index])
    expected = np.zeros_like(x)
    np.add.at(expected, (slice(None), index), g)
    assert_same_bits(nk.index_select_grad(x.shape, index, g, 1), expected)
