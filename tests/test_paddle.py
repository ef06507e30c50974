"""Parity with the kernels that this package re-creates."""

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import BFLOAT16, assert_close, assert_same_bits, random_values

paddle = pytest.importorskip("paddle")
ops = paddle._C_ops
TEN_DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def tensor(array):
    return paddle.to_tensor(array.view(np.uint16) if array.dtype == BFLOAT16 else array)


def array(value):
    return value.numpy().view(BFLOAT16) if value.dtype == paddle.bfloat16 else value.numpy()


@pytest.mark.parametrize("dtype", TEN_DTYPES)
def test_copysign_and_its_gradient(dtype, rng):
    # Paddle takes integers through double, so these stay small.
    x, y, g = (rng.integers(0 if dtype in ("bool", "uint8") else -9, 9, (3, 4, 37))).astype(dtype)
    assert_same_bits(nk.copysign(x, y), array(ops.copysign(tensor(x), tensor(y))))
    for ours, theirs in zip(
        nk.copysign_grad(x, y, g), ops.copysign_grad(*map(tensor, (x, y, g))), strict=True
    ):
        np.testing.assert_array_equal(ours, array(theirs), strict=True)


def test_copysign_gradient_with_broadcasting_and_special_values(rng):
    x, (y, g) = np.float32([0, np.inf, np.nan, -2, 3]), random_values(rng, (2, 7, 5), "f4")
    assert_close(nk.copysign_grad(x, y, g)[0], array(ops.copysign_grad(*map(tensor, (x, y, g)))[0]), "peer")


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_index_select(axis, rng):
    x, index = random_values(rng, (4, 5, 6), "f4"), np.array([3, 0, 3])
    view, picked = nk.index_select_strided(x, 2, axis).copy(), nk.index_select(x, index, axis)
    assert_same_bits(view, array(ops.index_select_strided(tensor(x), 2, axis)))
    theirs = ops.index_select_strided_grad(tensor(x), tensor(view), 2, axis)
    assert_same_bits(nk.index_select_strided_grad(x.shape, 2, view, axis), array(theirs))
    assert_same_bits(picked, array(ops.index_select(tensor(x), tensor(index), axis)))
    theirs = ops.index_select_grad(tensor(x), tensor(index), tensor(picked), axis)
    assert_same_bits(nk.index_select_grad(x.shape, index, picked, axis), array(theirs))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax(name, axis, dtype, rng):
    x, g = random_values(rng, (2, 4, 5, 37), dtype)
    y = getattr(nk, name)(x, axis)
    assert_close(y, array(getattr(ops, name)(tensor(x), axis)), "peer")
    theirs = getattr(ops, f"{name}_grad")(tensor(y), tensor(g), axis)
    assert_close(getattr(nk, f"{name}_grad")(y, g, axis), array(theirs), "peer")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rnnt_grad(dtype, rng):
    saved, factors = random_values(rng, (3, 5, 4, 7), dtype), random_values(rng, 3, dtype)
    theirs = ops.warprnnt_grad(
        tensor(saved), tensor(np.int32([5] * 3)), tensor(saved), tensor(factors), 0, 0.0
    )
    assert_same_bits(nk.rnnt_grad(saved, factors), array(theirs))


@pytest.mark.parametrize("fastemit", [0.0, 0.25])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_rnnt_loss_on_log_probabilities(fastemit, reduction, rng):
    log_probs = nk.log_softmax(random_values(rng, (3, 9, 5, 7), "f4"))
    rest = np.int32(rng.integers(0, 6, (3, 4))), np.int32([9, 4, 2]), np.int32([4, 1, 3])
    options = {"blank": 6, "fastemit_lambda": fastemit, "reduction": reduction}
    loss, grad = nk.rnnt_loss_and_grad(log_probs, *rest, from_logits=False, **options)
    x = paddle.to_tensor(log_probs, stop_gradient=False)
    theirs = paddle.nn.functional.rnnt_loss(x, *map(tensor, rest), **options)
    theirs.sum().backward()
    assert_close(loss, array(theirs), "peer")
    assert_close(grad, array(x.grad), "peer")
