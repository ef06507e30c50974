"""The PyTorch adapter, and parity with PyTorch's own ops."""

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import assert_close, assert_same_bits, random_values
from .support.peers import import_peer

torch = import_peer("torch")
adapter = import_peer("numba_kernels.torch")
tensors = import_peer("numba_kernels._adapters.torch.tensors")


def batch(dtype=torch.float32):
    logits = torch.randn(2, 4, 3, 5, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()
    return logits, *(torch.tensor(values, dtype=torch.int32) for values in ([[0, 1], [3, 0]], [4, 3], [2, 1]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_it_matches_the_twin(dtype, reduction):
    logits, *rest = batch(dtype)
    loss = adapter.RNNTLoss(clamp=0.25, reduction=reduction, fastemit_lambda=0.1)(logits, *rest)
    loss.sum().backward()
    arrays = [logits.detach().double().numpy(), *(tensor.numpy() for tensor in rest)]
    expected = nk.reference.rnnt_loss_and_grad(
        *arrays, blank=-1, clamp=0.25, reduction=reduction, fastemit_lambda=0.1
    )
    assert_close(loss.detach().numpy(), expected[0], "rnnt")
    assert_close(tensors.as_array(logits.grad), expected[1], "rnnt")


@pytest.mark.parametrize("fused", [True, False])
def test_gradcheck(fused):
    logits, *rest = batch(torch.float64)
    assert torch.autograd.gradcheck(
        lambda x: adapter.rnnt_loss(x, *rest, reduction="none", fused_log_softmax=fused), logits
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_opcheck(dtype):
    logits, *rest = batch(dtype)
    transposed = logits.detach().transpose(1, 2).contiguous().transpose(1, 2)
    checks = [
        torch.library.opcheck(torch.ops.numba_kernels.rnnt_loss, (logits, *rest, -1, -1.0, True, 0.0, True)),
        torch.library.opcheck(
            torch.ops.numba_kernels.rnnt_loss, (transposed, *rest, -1, -1.0, True, 0.0, False)
        ),
        torch.library.opcheck(torch.ops.numba_kernels.rnnt_grad, (transposed, torch.ones(2))),
    ]
    assert {outcome for check in checks for outcome in check.values()} == {"SUCCESS"}


def test_compile_with_a_full_graph():
    logits, *rest = batch()

    def step(x):
        return adapter.rnnt_loss(x * 2, *rest)

    outcomes = [
        (loss := f(logits), *torch.autograd.grad(loss, logits))
        for f in (step, torch.compile(step, fullgraph=True))
    ]
    torch.testing.assert_close(*outcomes)


def test_backward_twice_gives_the_same_gradient():
    logits, *rest = batch()
    loss = 3 * adapter.rnnt_loss(logits, *rest)
    first, second = (torch.autograd.grad(loss, logits, retain_graph=True)[0] for _ in range(2))
    assert_same_bits(first.numpy(), second.numpy())


def test_a_second_derivative_is_refused():
    logits, *rest = batch()
    (grad,) = torch.autograd.grad(adapter.rnnt_loss(logits, *rest), logits, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives"):
        grad.square().sum().backward()


def test_no_gradient_is_computed_unless_needed(kernels_run):
    logits, *rest = batch()
    with torch.no_grad():
        adapter.rnnt_loss(logits, *rest)
    adapter.rnnt_loss(logits.detach(), *rest)
    assert "spread_gradient" not in kernels_run
    adapter.rnnt_loss(logits, *rest).backward()
    assert kernels_run[-2:] == ["spread_gradient", "apply_elementwise"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_tensors_are_not_copied(dtype):
    logits = batch(dtype)[0]
    assert tensors.as_array(logits).ctypes.data == logits.data_ptr()


def test_errors():
    logits, *rest = batch()
    with (
        torch._subclasses.FakeTensorMode(),
        pytest.raises(ValueError, match=r"logits must be on the CPU.* cuda"),
    ):
        adapter.rnnt_loss(torch.empty(2, 4, 3, 5, device="cuda"), *rest)
    with pytest.raises(ValueError, match="sample 0"):
        adapter.rnnt_loss(logits, *rest, blank=0)


def test_the_operators_keep_their_schemas():
    """Exported and traced programs are saved with them."""
    assert str(torch.ops.numba_kernels.rnnt_loss.default._schema) == (
        "numba_kernels::rnnt_loss(Tensor logits, Tensor targets, Tensor logit_lengths, "
        "Tensor target_lengths, SymInt blank, float clamp, bool fused_log_softmax, float fastemit_lambda, "
        "bool differentiate) -> (Tensor, Tensor)"
    )
    assert str(torch.ops.numba_kernels.rnnt_grad.default._schema) == (
        "numba_kernels::rnnt_grad(Tensor saved_grad, Tensor loss_grad) -> Tensor"
    )


def test_a_saved_program_may_call_the_backward_operator_without_the_losses():
    logits, *rest = batch()
    grad = torch.ops.numba_kernels.rnnt_loss_backward(torch.ones(2), logits, *rest, -1, -1.0, True, 0.0)
    assert torch.equal(grad, *torch.autograd.grad(adapter.rnnt_loss(logits, *rest, reduction="sum"), logits))


def test_the_saved_gradient_claims_no_derivative():
    losses, saved = torch.ops.numba_kernels.rnnt_loss(*batch(), -1, -1.0, True, 0.0, True)
    assert (losses.requires_grad, saved.requires_grad) == (True, False)


def test_a_bad_gradient_option_fails_in_the_forward_pass():
    with pytest.raises(ValueError, match="fastemit_lambda"):
        adapter.rnnt_loss(*batch(torch.float16), fastemit_lambda=-1)


@pytest.mark.parametrize("shape", [(9, 37), (3, 5, 4, 6)], ids=str)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy_agrees_with_pytorch(shape, reduction, smoothing, rng):
    logits, labels = random_values(rng, shape, "f4"), rng.integers(0, 5, shape[:1] + shape[2:])
    options = {"ignore_index": 2, "reduction": reduction, "label_smoothing": smoothing}
    x = torch.tensor(logits, requires_grad=True)
    theirs = torch.nn.functional.cross_entropy(x, torch.tensor(labels), **options)
    theirs.sum().backward()
    loss, grad = nk.cross_entropy_and_grad(logits, labels, 1, **options)
    assert_close(loss, theirs.detach().numpy(), "peer")
    assert_close(grad, x.grad.numpy(), "peer")


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_masked_softmax_agrees_with_pytorch(name, rng):
    (logits, g), causal = random_values(rng, (2, 3, 37, 37), "f4"), np.tri(37, dtype=bool)
    x = torch.tensor(logits, requires_grad=True)
    theirs = getattr(torch, name)(x.masked_fill(~torch.tensor(causal), -torch.inf), -1)
    theirs.backward(torch.tensor(g * causal))
    y = getattr(nk, name)(logits, where=causal)
    assert_close(y, theirs.detach().numpy(), "peer")
    assert_close(getattr(nk, f"{name}_grad")(y, g, where=causal), x.grad.numpy(), "peer")
