"""Gathers and scatters along a short axis, with a long one outside it."""

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._ops.index_select.plan import gather_for

from .support import awkward
from .support.numerics import assert_same_bits, random_values
from .support.ops import SERIAL
from .support.teams import first_piece_only

INDEX = np.array([3, 0, -1, 2, 0])


def test_a_group_is_many_slabs(rng, change_settings):
    change_settings(**SERIAL)
    x = random_values(rng, (2560, 4, 2), "f4")
    with first_piece_only(gather_for(x.dtype, INDEX.dtype).fixed["table"].by_index) as tasks:
        assert_same_bits(nk.index_select(x, INDEX, 1), x[:, INDEX])
    assert tasks == [10 * 2 * len(INDEX)]


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8"])
@pytest.mark.parametrize("shape", [(1, 256, 4, 2), (1, 257, 4, 1), (3, 515, 4, 2), (2, 700, 5, 3)])
def test_values(shape, dtype, rng, guard_pages, either_path):
    """The first two axes do not merge."""
    x = awkward.protected_view(random_values(rng, shape, dtype)[::-1], guard_pages)
    g = nk.index_select(x, INDEX, 2)
    assert_same_bits(g, x[:, :, INDEX])
    for accumulate in True, False:
        expected = (x if accumulate else np.zeros_like(x)).astype(np.result_type(dtype, "f4"))
        np.add.at(expected, (..., INDEX, slice(None)), g)
        nk.index_select_grad(shape, INDEX, g, 2, out=x, accumulate=accumulate)
        assert_same_bits(x, expected.astype(dtype))
