"""CTC through the PyTorch adapter, against PyTorch and torchaudio."""

import dataclasses
import inspect
import pickle

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import assert_close
from .support.peers import import_peer
from .test_ctc import batch

torch = import_peer("torch")
adapter = import_peer("numba_kernels.torch")


def tensors(rng, *sizes, **options):
    """In PyTorch's layout, with harmless padding."""
    x, labels, frames, counts = batch(rng, *sizes, **options)
    x = torch.tensor(np.nan_to_num(x).transpose(1, 0, 2).copy(), requires_grad=True)
    return x, torch.tensor(labels.clip(1)), torch.tensor(frames), torch.tensor(counts)


def results(function, x, *rest, **options):
    loss = function(x.log_softmax(-1), *rest, **options)
    weights = torch.arange(1.0, loss.numel() + 1, dtype=loss.dtype).view(loss.shape)
    return loss, torch.autograd.grad(loss, x, weights)[0]


def check_with_pytorch(*arguments, **options):
    ours, theirs = (
        results(f, *arguments, **options) for f in (adapter.ctc_loss, torch.nn.functional.ctc_loss)
    )
    for got, wanted in zip(ours, theirs, strict=True):
        assert got.dtype == wanted.dtype
        assert_close(got.detach().numpy(), wanted.detach().numpy(), "peer")


def defaults(function):
    return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_every_layout_of_pytorch(reduction, rng):
    x, targets, frames, counts = tensors(rng, 20, 7, 6)
    joined = torch.cat([row[:count] for row, count in zip(targets, counts, strict=True)])
    for arguments in [
        (x, targets, frames, counts),
        (x, joined.int(), frames.int(), counts.int()),
        (x, joined, tuple(frames.tolist()), counts.tolist()),
        (x[:, 0], targets[0], frames[0], counts[0]),
        (x[:, 0], targets[:1], (20,), (6,)),
    ]:
        check_with_pytorch(*arguments, reduction=reduction)


def test_zero_infinity_and_samples_without_frames(rng):
    x, targets, _, counts = tensors(rng, 20, 7, 6)
    frames = torch.tensor([20, 0, 4, 0])
    check_with_pytorch(x, targets, frames, counts, zero_infinity=True)
    loss, grad = results(adapter.ctc_loss, x, targets, frames, counts, reduction="none")
    assert loss[1:].tolist() == [0, np.inf, np.inf]
    assert not grad[:, 1:].any()


def test_no_frames_at_all():
    losses = adapter.ctc_loss(torch.zeros(0, 2, 3), torch.tensor([1]), [0, 0], [0, 1], reduction="none")
    assert losses.tolist() == [0, np.inf]


def test_forced_align_of_no_frames():
    log_probs, targets = torch.zeros(2, 3, 4), torch.ones(2, 1, dtype=torch.int64)
    path, scores = adapter.forced_align(log_probs[:, :0], targets[:, :0])
    assert path.shape == scores.shape == (2, 0)
    path, scores = adapter.forced_align(log_probs - 1, targets, torch.tensor([0, 1]), torch.tensor([0, 1]))
    assert (path.tolist(), scores.tolist()) == ([[0, 0, 0], [1, 0, 0]], [[0, 0, 0], [-1, 0, 0]])
    for arguments in ((log_probs[:, :0], targets), (log_probs, targets, torch.tensor([0, 3]))):
        with pytest.raises(RuntimeError, match="sample 0 has no alignment: it has too few frames"):
            adapter.forced_align(*arguments)


def test_signatures_and_the_module(rng):
    assert defaults(adapter.ctc_loss) == defaults(torch.nn.functional.ctc_loss)
    x, targets, *lengths = tensors(rng)
    modules = [kind(6, "sum", True) for kind in (adapter.CTCLoss, torch.nn.CTCLoss)]
    torch.testing.assert_close(*[results(module, x, targets - 1, *lengths) for module in modules])


def test_float32_is_close_to_pytorchs_float64(rng):
    x, *rest = tensors(rng, 400, 50, 80, dtype="float32")
    wide = x.detach().double().requires_grad_()
    expected = torch.nn.functional.ctc_loss(wide.log_softmax(-1), *rest, reduction="sum")
    loss, grad = nk.ctc_loss_and_grad(x.detach().transpose(0, 1), *rest, reduction="sum")
    assert_close(loss, expected.item(), "softmax")
    assert_close(grad, torch.autograd.grad(expected, wide)[0].transpose(0, 1).numpy(), "softmax")


def test_derivatives_of_unnormalised_input_under_transforms(rng):
    x, *rest = tensors(rng, 6, 3, 2)

    def loss(x):
        return adapter.ctc_loss(x, *rest)

    assert torch.autograd.gradcheck(loss, x, check_forward_ad=True)
    (expected,) = torch.autograd.grad(loss(x), x)
    torch.testing.assert_close(torch.vmap(torch.func.grad(loss))(x[None])[0], expected)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(x), x)[0], expected)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.func.hessian(loss)(x)


def test_a_loss_scale_reaches_16_bit_gradients():
    x = torch.tensor([[[0.0, -20.0], [0.0, 0.0]], [[0.0, 0.0]] * 2], dtype=torch.float16, requires_grad=True)
    (65536 * adapter.ctc_loss(x, torch.tensor([[1], [1]]), (2, 0), (1, 0), reduction="sum") / 2).backward()
    assert_close(x.grad[0, 0, 1].numpy(), -65536 / (2 + np.exp(20)), "softmax")
    assert not x.grad[:, 1].any()


def test_errors(rng):
    x, targets, frames, counts = tensors(rng)
    with pytest.raises(ValueError, match="must sum to the 52 concatenated"):
        adapter.ctc_loss(x, targets.flatten(), frames, counts)
    with pytest.raises(ValueError, match=r"\(T, N, C\)"):
        adapter.ctc_loss(x[None], targets, frames, counts)
    with pytest.raises(TypeError, match="input_lengths must hold integers"):
        adapter.ctc_loss(x, targets, frames.float(), counts)
    with pytest.raises(RuntimeError, match="sample 1 has no alignment: it has too few frames"):
        adapter.forced_align(torch.zeros(2, 2, 3), torch.tensor([[1, 2], [1, 1]]))


def test_time_and_batch_swapped():
    x, targets = torch.zeros(10, 2, 5), torch.tensor([[1, 2], [3, 4]])
    for given, name in (targets, "targets"), (targets.flatten(), "input_lengths"):
        with pytest.raises(ValueError, match=rf"\(T, N, C\).* \(2, 10, 5\).* {name} .*log_probs.transpose"):
            adapter.ctc_loss(x.transpose(0, 1), given, [10, 10], [2, 2])
    with pytest.raises(ValueError, match=r"\(B, T, C\).* \(10, 2, 5\).* targets .*log_probs.transpose"):
        adapter.forced_align(x, targets)


@pytest.mark.parametrize("name", ["ctc_loss", "forced_align", "rnnt_loss"])
@pytest.mark.parametrize("wrong", range(4))
def test_errors_name_the_functions_own_arguments(name, wrong):
    function = getattr(adapter, name)
    shape = {"ctc_loss": (4, 1, 5), "forced_align": (1, 4, 5), "rnnt_loss": (1, 4, 2, 5)}[name]
    arguments = [torch.zeros(shape), torch.tensor([[1]]), torch.tensor([4]), torch.tensor([1])]
    arguments[wrong] = arguments[wrong].long() + 9
    with pytest.raises((TypeError, ValueError), match=f"^{defaults(function)[wrong][0]} must") as error:
        function(*arguments)
    assert "labels" not in str(error.value)


@pytest.mark.parametrize("blank", [0, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_it_replaces_torchaudios_merge_tokens(blank, dtype, rng):
    audio = import_peer("torchaudio").functional
    assert defaults(adapter.merge_tokens) == defaults(audio.merge_tokens)
    assert defaults(adapter.TokenSpan) == defaults(audio.TokenSpan)
    for path in [], [0], [1], [1, 1], [-1, 1, -1, 1, -1], rng.integers(0, 3, 300):
        tokens, scores = torch.tensor(path).int(), torch.tensor(rng.random(len(path))).to(dtype).log()
        scores[7:8] = -torch.inf
        found = [module.merge_tokens(tokens, scores.requires_grad_(), blank) for module in (adapter, audio)]
        assert pickle.loads(pickle.dumps(found[0])) == found[0]
        ours, theirs = ([(*dataclasses.astuple(span), len(span)) for span in spans] for spans in found)
        torch.testing.assert_close(ours, theirs, rtol=4 * torch.finfo(dtype).eps, atol=0)
    for module in adapter, audio:
        for wrong in (tokens[None], scores[None]), (tokens, scores[1:]):
            with pytest.raises(ValueError, match="tokens"):
                module.merge_tokens(*wrong)


def test_merge_tokens_needs_the_class_of_a_negative_blank():
    log_probs = (9 * torch.eye(3)[[2, 0, 0, 2, 1]]).log_softmax(-1)
    (path,), (scores,) = adapter.forced_align(log_probs[None], torch.tensor([[0, 1]]), blank=-1)
    with pytest.raises(ValueError, match=r"blank must be the class itself.*got -1.*classes - 1"):
        adapter.merge_tokens(path, scores, blank=-1)
    assert [span.token for span in adapter.merge_tokens(path, scores, blank=2)] == [0, 1]


def test_forced_align_of_a_ragged_batch(rng):
    arrays = batch(rng)
    path, scores = adapter.forced_align(*map(torch.tensor, arrays))
    expected = nk.reference.ctc_align(*arrays, from_logits=False)
    np.testing.assert_array_equal(path, expected.path.clip(0))
    assert_close(scores.sum(1).numpy(), expected.log_prob, "sum")


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_it_replaces_torchaudios_aligner(dtype, rng):
    theirs = import_peer("torchaudio").functional.forced_align
    assert defaults(adapter.forced_align) == defaults(theirs)
    log_probs = torch.tensor(rng.standard_normal((1, 500, 9), "f4")).log_softmax(-1)
    targets = torch.tensor(rng.integers(0, 8, (1, 120)), dtype=dtype)
    found = [function(log_probs, targets, blank=8) for function in (adapter.forced_align, theirs)]
    torch.testing.assert_close(*found, rtol=0, atol=0)
