"""Planners at their limits: many owners of memory, endless empty rows, and ranks that change under them."""

from __future__ import annotations

import gc
import sys
import tracemalloc

import numba
import numpy as np
import pytest

import numba_kernels as nk

from .support.awkward import against_protected_page
from .support.numerics import assert_close


@nk.fuse
def three_of_each(*arrays):
    return tuple(result for x in arrays for result in (x + x, x * x, x - x))


@pytest.mark.parametrize("has_out", [False, True])
def test_a_call_may_have_hundreds_of_results(has_out, tmp_path):
    rows = np.memmap(tmp_path / "rows", "f4", "w+", shape=(127, 3))
    rows[...] = np.arange(381).reshape(127, 3)
    out = tuple(np.empty((381, 3), "f4")) if has_out else None
    results = three_of_each(*rows, out=out)
    np.testing.assert_array_equal(results, three_of_each.__wrapped__(*rows))
    assert out is None or all(result is own for result, own in zip(results, out, strict=True))


def test_a_long_list_of_owners_is_let_go_after_results_and_after_a_fault():
    arrays, wrong = [np.ones(3, "f4") for _ in range(100)], (None,) * 299 + (np.empty(4, "f4"),)
    arrays = [own.view(np.memmap) for own in arrays]

    def both_ways():
        three_of_each(*arrays)
        with pytest.raises(ValueError, match="out must have shape"):
            three_of_each(*arrays, out=wrong)

    both_ways()
    counts, sizes = list(map(sys.getrefcount, arrays)), []
    tracemalloc.start()
    try:
        for _ in range(2):
            for _ in range(20):
                both_ways()
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert list(map(sys.getrefcount, arrays)) == counts
    assert sizes[1] - sizes[0] < 20 * 8 * 100  # the shorter of the two lists, each time


def test_a_formula_of_many_stages_in_njit_code():
    @nk.fuse
    def balanced(x):
        rows = columns = 1.0
        for _ in range(30):
            rows = 1.0 / (x * columns).sum(1, keepdims=True)
            columns = 1.0 / (x * rows).sum(0, keepdims=True)
        return x * rows * columns

    x = np.arange(1.0, 13.0).reshape(3, 4)
    np.testing.assert_allclose(numba.njit(lambda x: balanced(x))(x), balanced.__wrapped__(x), rtol=1e-12)


def test_empty_rows_cost_nothing(kernels_run):
    for rows in (5, 1 << 50):
        assert nk.softmax(np.empty((rows, 0), "f4")).shape == (rows, 0)
        assert nk.softmax(np.empty((0, rows), "f4"), 0).shape == (0, rows)
        assert not list(kernels_run)
    assert nk.logsumexp(np.empty((5, 0), "f4"), 1).tolist() == [-np.inf] * 5


def test_an_array_that_gains_axes_while_it_is_traced_is_refused():
    held = np.ones(1 << 13, "f4")

    @nk.fuse
    def reshaping(x, y):
        result = x + y
        held.resize((1 << 13, *(1,) * 63), refcheck=False)
        return result

    with pytest.raises(ValueError, match="broadcast"):
        reshaping(np.ones(1, "f4"), held)


@pytest.mark.skipif(sys.platform != "linux", reason="protects pages")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("slab", [(1,), (2,), (5,), (10,), (33,), (2, 2), (3, 5), (2, 17)], ids=str)
def test_tiles_stay_within_their_array(slab, dtype, rng):
    """Whatever follows the last whole tile, down to one slab."""
    for outer in range(1, 530):
        x = against_protected_page(rng.standard_normal((outer, *slab), dtype), True)
        assert_close(nk.softmax(x, 1), nk.reference.softmax(x, 1), "softmax")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4"])
@pytest.mark.parametrize("n", [255, 256, 257, 2049, 5000])
def test_one_vector_of_a_broadcast_column_serves_its_whole_row(n, dtype, guard_pages, either_path, rng):
    x, column = rng.standard_normal((5, n), "f4"), rng.standard_normal((5, 1)).astype(dtype)
    x, column = (against_protected_page(own, guard_pages) for own in (x, column))
    np.testing.assert_array_equal(nk.copysign(x, column), np.copysign(x, column))
    np.testing.assert_array_equal(nk.copysign(column, x), np.copysign(column, x))
    saved = x.reshape(5, 1, 1, n)
    np.testing.assert_array_equal(nk.rnnt_grad(saved, column[:, 0])[:, 0, 0], x * column.astype("f4"))
