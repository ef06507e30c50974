import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import (
    FLOATS,
    HALVES,
    LENGTHS,
    assert_close,
    assert_is_gradient,
    every_pattern,
    random_values,
    wide,
    working,
)  # fmt: skip


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("factors", [0.1, [3, 0, -1], np.array([1 / 3, np.inf, 1e300]), True], ids=repr)
def test_it_is_the_plain_product(dtype, factors, rng, either_path):
    for n in LENGTHS:
        saved = random_values(rng, (3, 2, 5, n), dtype)
        with np.errstate(all="ignore"):
            rounded = np.asarray(factors).astype(working(dtype)).reshape(-1, 1, 1, 1)
            expected = (saved.astype(working(dtype)) * rounded).astype(dtype)
        np.testing.assert_array_equal(wide(nk.rnnt_grad(saved, factors)), wide(expected))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_16_bit_pattern(dtype):
    saved = every_pattern(dtype).reshape(1, 4, 4, -1)
    assert_close(nk.rnnt_grad(saved, 0.3), nk.reference.rnnt_grad(saved, 0.3), "sum", np.abs(wide(saved)))


def test_it_chains_onto_the_loss(rng):
    logits = rng.standard_normal((2, 3, 3, 3))
    rest = [[1, 0], [2, 1]], [3, 2], [1, 2]
    weights = np.array([0.5, -2])
    grad = nk.rnnt_grad(nk.rnnt_loss_and_grad(logits, *rest, reduction="none")[1], weights)
    assert_is_gradient(grad, lambda x: nk.rnnt_loss(x, *rest, reduction="none") @ weights, logits)


def test_errors():
    with pytest.raises(ValueError, match=r"saved_grad must have shape \(B, T, U, D\)"):
        nk.rnnt_grad(np.ones((2, 2, 2)), 1)
    with pytest.raises(ValueError, match=r"loss_grad .* \(2,\), got \(1,\)"):
        nk.rnnt_grad(np.ones((2, 1, 1, 1)), [1])
    with pytest.raises(TypeError, match="saved_grad must be float16"):
        nk.rnnt_grad(np.ones((2, 1, 1, 1), int), 1)
