"""CTC through the JAX adapter."""

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import assert_close, wide
from .support.peers import import_peer
from .test_ctc import batch

jax = import_peer("jax")
adapter = import_peer("numba_kernels.jax")


@pytest.mark.parametrize(("dtype", "from_logits"), [("float32", True), ("float32", False), ("float16", True)])
def test_both_modes_under_jit(dtype, from_logits, rng):
    x, *rest = batch(rng, 200, 300, 30, dtype, blank=-1)
    weights, options = (
        np.float32([2, -1, 0.5, 1]),
        {"blank": -1, "from_logits": from_logits, "reduction": "none"},
    )
    losses, grads = nk.reference.ctc_loss_and_grad(x, *rest, **options)

    def loss(x):
        return adapter.ctc_loss(x, *rest, **options) @ weights

    value, grad = jax.jit(jax.value_and_grad(loss))(x)
    assert_close(value, losses @ weights, "softmax")
    assert_close(grad, grads := grads * weights[:, None, None], "softmax")
    terms = np.nan_to_num(grads * wide(x))
    assert_close(jax.jvp(loss, (x,), (x,))[1], terms.sum(), "softmax", np.abs(terms).sum())


def test_samples_without_frames():
    losses, pull_back = jax.vjp(
        lambda x: adapter.ctc_loss(x, [[1], [1]], [0, 0], [0, 1], reduction="none"), np.ones((2, 2, 3), "f4")
    )
    assert losses.tolist() == [0, np.inf]
    assert not pull_back(np.ones(2, "f4"))[0].any()


def test_shapes_are_checked_when_tracing():
    with pytest.raises(ValueError, match=r"\(B, T, D\)"):
        jax.eval_shape(lambda x: adapter.ctc_loss(x, [[1]], [2], [1]), np.zeros((1, 2, 2, 2), "f4"))
