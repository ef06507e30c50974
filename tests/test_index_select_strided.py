import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import (
    BFLOAT16,
    HALVES,
    LENGTHS,
    MOVED,
    OTHER_DTYPES,
    assert_is_gradient,
    assert_same_bits,
    every_pattern,
    random_values,
)  # fmt: skip


@pytest.mark.parametrize("dtype", MOVED, ids=str)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_data_moves_bit_for_bit(dtype, axis, rng, either_path):
    for n in LENGTHS:
        x = random_values(rng, (3, 4, n), dtype)
        index = rng.integers(-x.shape[axis], x.shape[axis])
        view = nk.index_select_strided(x, index, axis)
        assert np.shares_memory(view, x)
        assert_same_bits(view, np.take(x, index, axis))
        for g in (view, view.copy()):
            expected = nk.reference.index_select_strided_grad(x.shape, index, g, axis)
            assert_same_bits(nk.index_select_strided_grad(x.shape, index, g, axis), expected)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_16_bit_pattern_moves_unchanged(dtype):
    x = every_pattern(dtype)
    assert_same_bits(nk.index_select_strided_grad((x.size, 2), 1, x, 1)[:, 1], x)


@pytest.mark.parametrize("dtype", OTHER_DTYPES, ids=str)
def test_other_dtypes(dtype):
    g = np.arange(2).astype(dtype)
    grad = nk.index_select_strided_grad((2, 2), 1, g)
    assert grad.tolist() == [np.zeros(2, dtype).tolist(), g.tolist()]


@pytest.mark.parametrize(
    ("shape", "axis", "strided", "kernels"),
    [
        ((3000, 4), 1, False, {"fill_short_slabs"}),
        ((9, 5, 999), 1, False, {"fill_long_slabs"}),
        ((9, 5, 999), 1, True, {"apply_elementwise"}),
        ((9, 5, 99), 1, True, {"apply_elementwise", "apply_to_short_runs"}),
    ],
)
def test_each_strided_gradient_path_clears_out(shape, axis, strided, kernels, rng, kernels_run, either_path):
    g = rng.random(shape, "f4")[:, 0]
    g, out = g if strided else g.copy(), np.full(shape, np.nan, "f4")
    nk.index_select_strided_grad(shape, -2, g, axis, out=out)
    assert_same_bits(out, nk.reference.index_select_strided_grad(shape, -2, g, axis))
    assert set(kernels_run) == kernels


@pytest.mark.parametrize("dtype", [BFLOAT16, np.dtype("float32")], ids=str)
def test_large_fresh_gradients_rely_on_zeroed_pages(dtype, rng):
    shape = (1 << 15, 512)
    g = random_values(rng, (512,), dtype)
    expected = nk.reference.index_select_strided_grad(shape, 7, g)
    assert_same_bits(nk.index_select_strided_grad(shape, 7, g), expected)


def test_a_one_dimensional_x_gives_a_zero_dimensional_view():
    x = np.arange(3.0)
    nk.index_select_strided(x, -1)[...] = 7
    assert x.tolist() == [0, 1, 7]
    assert nk.index_select_strided_grad(3, -1, 7.0).tolist() == [0, 0, 7]


def test_the_twin_matches_finite_differences(rng):
    x, g = rng.random((3, 4)), rng.random(3)
    grad = nk.reference.index_select_strided_grad(x.shape, -2, g, 1)
    assert_is_gradient(grad, lambda x: nk.reference.index_select_strided(x, -2, 1) @ g, x)


@pytest.mark.parametrize("bad", [3, -4, 2**32, np.uint64(2**64 - 1), 2**64, -(10**30)], ids=repr)
def test_an_index_out_of_range_is_judged_before_any_cast(bad):
    out = np.ones(3)
    for call in (
        lambda: nk.index_select_strided(out, bad),
        lambda: nk.index_select_strided_grad(3, bad, 1.0, out=out),
    ):
        with pytest.raises(IndexError, match=rf"index must be in \[-3, 3\).* got {bad}"):
            call()
    assert out.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nk.index_select_strided([1, 2], [0]), TypeError, "index must be an integer"),
        (lambda: nk.index_select_strided(np.ones(2), 2), IndexError, r"must be in \[-2, 2\)"),
        (lambda: nk.index_select_strided(np.ones(2), 2**63), IndexError, r"must be in \[-2, 2\)"),
        (lambda: nk.index_select_strided(np.ones(2), 0, 1), np.exceptions.AxisError, "axis 1"),
        (lambda: nk.index_select_strided(np.ones(2), 0, 64), np.exceptions.AxisError, "axis 64"),
        (
            lambda: nk.index_select_strided_grad((2, 3), 0, [1.0]),
            ValueError,
            r"out_grad must have shape \(3,\)",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
