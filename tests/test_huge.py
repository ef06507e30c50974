"""More than 2^31 elements for each op family: `make test-huge`."""

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import assert_close, assert_same_bits

pytestmark = pytest.mark.huge
ROWS, N = (1 << 21) + 3, 1024


@pytest.fixture
def x(rng):
    """float16 ones, with a random last row beyond element 2^31."""
    values = np.ones((ROWS, N), np.float16)
    values[-1] = rng.standard_normal(N)
    return values


def test_copysign(x):
    last = x[-1].copy()
    assert_close(
        nk.copysign_grad(np.float16(1), x, np.broadcast_to(np.float32(1), x.shape))[0],
        x.size - 2 * (last < 0).sum(),
        "sum",
    )
    assert_same_bits(nk.copysign_grad(x, -1.0, x)[0][-1], -np.abs(last))
    assert_same_bits(nk.copysign(x, -1.0, out=x)[-2:], -np.abs([np.ones_like(last), last]))


def test_index_select(x):
    assert_same_bits(nk.index_select(x, [-1, 0]), x[[-1, 0]])
    assert_same_bits(nk.index_select(x, [x.size - 1], None), x[-1, -1:])
    assert_same_bits(nk.index_select(x, np.arange(ROWS))[-1], x[-1])
    last = x[-1].copy()
    assert_same_bits(nk.index_select_grad(x.shape, np.arange(ROWS), x[:, :N])[-1], last)
    nk.index_select_strided_grad(x.shape, -2, last, out=x)
    assert_same_bits(x[-2:], [last, np.zeros_like(last)])


def test_softmax_and_cross_entropy(x):
    last = x[-1].copy()
    assert_close(nk.softmax(x, where=np.ones(N, bool))[-1], nk.reference.softmax(last), "softmax")
    assert_close(nk.softmax_grad(x, x)[-1], nk.reference.softmax_grad(last, last), "softmax")
    grad = nk.cross_entropy_and_grad(x, np.zeros(ROWS, int), reduction="sum")[1][-1].copy()
    assert_close(grad, nk.reference.cross_entropy_and_grad(last, 0)[1], "softmax")
    log_total = np.log((x.size - N) * np.e + np.exp(last, dtype="f8").sum())
    assert_close(nk.log_softmax(x, None, out=x)[-1], last - log_total, "softmax")


def test_rnnt(x):
    logits = x.reshape(-1, 5, 1, N)
    batch = np.empty((len(logits), 0), int), np.full(len(logits), 5), np.zeros(len(logits), int)
    expected = nk.reference.rnnt_loss_and_grad(
        logits[-1:], *(array[-1:] for array in batch), reduction="none"
    )
    losses, grad = nk.rnnt_loss_and_grad(logits, *batch, reduction="none", out=logits)
    assert_close(losses[-1:], expected[0], "rnnt")
    assert_close(grad[-1:], expected[1], "rnnt")
    last = grad[-1].copy()
    assert_same_bits(nk.rnnt_grad(grad, -1, out=grad)[-1], -last)
