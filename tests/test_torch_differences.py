"""Special values in the migration page's list of differences: what PyTorch gives, and what we give."""

import math

import pytest

from .support.peers import import_peer

torch = import_peer("torch")
adapter = import_peer("numba_kernels.torch")
F, tensor, INF, NAN = torch.nn.functional, torch.tensor, math.inf, math.nan


def losses(name, *arguments, **options):
    """[PyTorch's, ours]"""
    return [getattr(module, name)(*arguments, **options).item() for module in (F, adapter)]


def about(*values):
    return pytest.approx(list(values), rel=1e-6, nan_ok=True)


def test_0_times_minus_infinity():
    x, log_2 = tensor([[0, -INF, 0]]), math.log(2)
    assert losses("cross_entropy", x, tensor([[0.5, 0, 0.5]])) == about(NAN, log_2)
    assert losses("cross_entropy", x, tensor([1]), tensor([1.0, 0, 1]), reduction="sum") == about(NAN, 0)


def test_a_mean_over_weights_that_sum_to_0():
    arguments = torch.zeros(1, 2), tensor([0]), tensor([0.0, 1])
    assert losses("cross_entropy", *arguments) == about(NAN, NAN)
    assert losses("cross_entropy", *arguments, label_smoothing=0.1) == about(NAN, INF)


def test_nan_in_an_ignored_row():
    x, target = tensor([[NAN, 0], [0, 0]], requires_grad=True), tensor([-100, 1])
    grads = [
        torch.autograd.grad(module.cross_entropy(x, target), x)[0][0, 0].item() for module in (F, adapter)
    ]
    assert grads == about(NAN, 0)


def test_an_edit_in_place_before_the_backward_pass():
    x = torch.zeros(1, 2, requires_grad=True) * 1
    theirs, ours = (module.cross_entropy(x, tensor([0])) for module in (F, adapter))
    x.add_(1)
    theirs.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        ours.backward()


def test_a_negative_blank():
    arguments = torch.arange(9.0).view(3, 1, 3).log_softmax(-1), tensor([[1]]), [3], [1]
    with pytest.raises(RuntimeError, match="blank"):
        F.ctc_loss(*arguments, blank=-1)
    assert [adapter.ctc_loss(*arguments, blank=-1).item()] == about(F.ctc_loss(*arguments, blank=2).item())


def test_a_nan_that_no_path_crosses():
    x = torch.zeros(2, 1, 3)
    x[0, 0, 2] = NAN  # the second label, in the first frame
    assert losses("ctc_loss", x, tensor([[1, 2]]), [2], [2]) == about(0, NAN)


@pytest.mark.parametrize("value", [-INF, NAN])
def test_an_alignment_without_a_probability(value):
    arguments = torch.full((1, 3, 2), value), tensor([[1]])
    with pytest.raises(RuntimeError, match="no alignment"):
        adapter.forced_align(*arguments)
    assert not import_peer("torchaudio").functional.forced_align(*arguments)[1].isfinite().any()


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("name", ["CrossEntropyLoss", "CTCLoss", "RNNTLoss"])
def test_torchscript_is_refused(name):
    with pytest.raises((RuntimeError, torch.jit.frontend.FrontendError)):
        torch.jit.script(getattr(adapter, name)())
