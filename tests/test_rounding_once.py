"""float64 reaches 16 bits in one rounding. The nearest float32 of these values is a tie between two."""

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._core.dtypes import converted

from .support.numerics import BFLOAT16, HALVES, assert_same_bits
from .support.peers import import_peer

every_half = pytest.mark.parametrize("dtype", HALVES, ids=str)


def just_above_a_tie(dtype):
    """(a float64 that rounds up, what it rounds to)"""
    step = 2.0**-7 if dtype == BFLOAT16 else 2.0**-10
    return 1 + step / 2 + 2.0**-40, 1 + step


@every_half
def test_either_side_of_every_tie(dtype):
    infinity = int(np.array(np.inf, dtype).view("u2"))
    floats = np.arange(infinity + 1, dtype="u2").view(dtype)
    exact = floats.astype("f8")
    exact[-1] = 2 * exact[-2] - exact[-3]  # where infinity would be if it were finite
    ties = (exact[:-1] + exact[1:]) / 2
    even = floats[(np.arange(infinity) + 1) // 2 * 2]
    cases = (np.nextafter(ties, 0), floats[:-1]), (ties, even), (np.nextafter(ties, np.inf), floats[1:])
    for values, expected in cases:
        assert_same_bits(converted(values, dtype), expected)
        assert_same_bits(converted(-values, dtype), -expected)
    extremes = np.array([0, 1e-300, 1e300, np.inf, np.nan])
    np.testing.assert_array_equal(converted(extremes, dtype).astype("f8"), [0, 0, np.inf, np.inf, np.nan])


def joiner_whose_bias_gradient_is_a_half():
    side = np.zeros((1, 1, 1))
    return side, side, np.zeros((2, 1)), np.zeros(2), np.zeros((1, 0), int), np.array([1]), np.array([0])


@every_half
def test_the_joiners_gradients(dtype):
    value, rounded = just_above_a_tie(dtype)
    *before, bias, labels, frames, counts = joiner_whose_bias_gradient_is_a_half()
    batch = *before, bias.astype(dtype), labels, frames, counts
    grads = nk.rnnt_joiner_loss_and_grad(*batch, grad_scale=2 * value)[1]
    assert grads[3].tolist() == [-rounded, rounded]


@every_half
def test_the_joiners_gradients_in_pytorch(dtype):
    torch, adapter = import_peer("torch"), import_peer("numba_kernels.torch")
    value, rounded = just_above_a_tie(dtype)
    tensors = [torch.tensor(array) for array in joiner_whose_bias_gradient_is_a_half()]
    bias = tensors[3] = tensors[3].to(getattr(torch, dtype.name)).requires_grad_()
    (adapter.rnnt_joiner_loss(*tensors) * (2 * value)).backward()
    assert bias.grad.tolist() == [-rounded, rounded]


@every_half
def test_the_mean_score_of_a_token(dtype):
    torch, adapter = import_peer("torch"), import_peer("numba_kernels.torch")
    _, rounded = just_above_a_tie(dtype)
    scores = torch.tensor([4, 2 * (rounded - 1), 2.0**-24, 0], dtype=getattr(torch, dtype.name))
    [span] = adapter.merge_tokens(torch.ones(4, dtype=torch.int64), scores)
    assert span.score == rounded
