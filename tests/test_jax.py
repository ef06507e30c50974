import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import FLOATS, assert_close, random_values
from .support.peers import import_peer

jax = import_peer("jax")
adapter = import_peer("numba_kernels.jax")
REST = np.int32([[1, 2], [3, 0]]), np.int32([4, 3]), np.int32([2, 1])


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"reduction": "sum", "from_logits": False, "fastemit_lambda": 0.5}], ids=str
)
def test_under_jit_and_grad(dtype, options, rng):
    logits = random_values(rng, (2, 4, 3, 5), dtype)
    loss, grad = jax.jit(jax.value_and_grad(lambda *batch: adapter.rnnt_loss(*batch, **options)))(
        logits, *REST
    )
    expected = nk.reference.rnnt_loss_and_grad(logits, *REST, **options)
    assert grad.dtype == dtype
    assert_close(loss, expected[0], "rnnt")
    assert_close(grad, expected[1], "rnnt")


def test_weighted_losses_and_vmap(rng):
    logits, weights = random_values(rng, (3, 2, 4, 3, 5), "f4"), np.float32([2, -1])
    grads = jax.vmap(jax.grad(lambda x: adapter.rnnt_loss(x, *REST, reduction="none") @ weights))(logits)
    own = nk.reference.rnnt_loss_and_grad(logits[2], *REST, reduction="none")[1]
    assert_close(grads[2], nk.reference.rnnt_grad(own, weights), "rnnt")


def test_the_loss_alone_computes_no_gradient(rng, kernels_run):
    logits = random_values(rng, (2, 4, 3, 5), "f4")
    assert_close(jax.jit(adapter.rnnt_loss)(logits, *REST), nk.reference.rnnt_loss(logits, *REST), "rnnt")
    assert list(kernels_run) == ["gather_edges", "sum_paths"]


def test_errors():
    logits = np.zeros((2, 4, 3, 5), "f4")
    with pytest.raises(ValueError, match="logits must have shape"):
        jax.jit(adapter.rnnt_loss)(logits[0], *REST)
    with pytest.raises(TypeError, match="logits must be float16"):
        adapter.rnnt_loss(logits.astype("i4"), *REST)
    with pytest.raises(Exception, match="sample 1"):
        adapter.rnnt_loss(logits, *REST, blank=3).block_until_ready()
