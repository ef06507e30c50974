"""The adapter against torchaudio. On x86-64, its wheels on PyPI load only beside a CUDA build of PyTorch."""

import inspect

import pytest

from .support.numerics import assert_close
from .support.peers import import_peer
from .test_torch import adapter, batch, torch

torchaudio = import_peer("torchaudio")


def test_it_replaces_torchaudio():
    for ours, theirs in [
        (adapter.rnnt_loss, torchaudio.functional.rnnt_loss),
        (adapter.RNNTLoss, torchaudio.transforms.RNNTLoss),
    ]:
        defaults = [
            [(p.name, p.default) for p in inspect.signature(f).parameters.values()] for f in (ours, theirs)
        ]
        assert defaults[0][:-1] == defaults[1]
    logits, *rest = batch()
    losses = [f(logits, *rest) for f in (adapter.rnnt_loss, torchaudio.functional.rnnt_loss)]
    torch.testing.assert_close(*[(loss, *torch.autograd.grad(loss, logits)) for loss in losses])


def test_the_joiner_with_the_arguments_that_the_docs_give_for_torchaudio():
    torch.manual_seed(0)
    joiner = torchaudio.models.rnnt._Joiner(6, 5)
    encoded, predicted, (targets, frames, counts) = torch.randn(2, 4, 6), torch.randn(2, 3, 6), batch()[1:]
    layer = joiner.linear.weight, joiner.linear.bias
    losses = [
        adapter.rnnt_joiner_loss(
            encoded, predicted, *layer, targets, frames, counts, activation="relu", blank=-1
        ),
        torchaudio.functional.rnnt_loss(
            joiner(encoded, frames, predicted, counts)[0], targets, frames, counts
        ),
    ]
    torch.testing.assert_close(*[(loss, *torch.autograd.grad(loss, layer)) for loss in losses])


@pytest.mark.parametrize("options", [{}, {"blank": 0, "clamp": 0.05}, {"fused_log_softmax": False}], ids=str)
def test_a_ragged_batch_with_uneven_weights(options, rng):
    logits = torch.tensor(rng.standard_normal((3, 12, 6, 200), "f4")).log_softmax(-1).requires_grad_()
    rest = [torch.tensor(x).int() for x in (rng.integers(1, 199, (3, 5)), [12, 7, 3], [2, 5, 1])]
    functions = (adapter.rnnt_loss, torchaudio.functional.rnnt_loss)
    losses = [f(logits, *rest, reduction="none", **options) for f in functions]
    grads = [torch.autograd.grad(loss, logits, torch.tensor([2.0, -1.0, 0.5]))[0] for loss in losses]
    assert_close(*[loss.detach().numpy() for loss in losses], "peer")
    assert_close(*[grad.numpy() for grad in grads], "peer")
