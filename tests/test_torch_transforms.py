"""Each of the PyTorch adapter's ways to a gradient, crossed with each of PyTorch's transforms."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import pytest

import numba_kernels as nk

from .support.layered_loss import LAYERED, layered_inputs
from .support.numerics import assert_close, assert_same_bits, wide
from .support.peers import import_peer

torch = import_peer("torch")
adapter = import_peer("numba_kernels.torch")
as_array = import_peer("numba_kernels._adapters.torch.tensors").as_array
func, forward_ad = torch.func, torch.autograd.forward_ad

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit")


class Case(NamedTuple):
    losses: Any  # of the logits alone
    x: Any
    weights: Any
    expected: Any  # the losses
    own: Any  # each sample's gradient

    def total(self, x):
        return (self.losses(x) * self.weights).sum()

    def check_losses(self, losses):
        assert_close(as_array(losses), self.expected, "rnnt")

    def check_gradient(self, grad):
        assert grad.dtype == self.x.dtype
        assert_close(as_array(grad), (self.own.T * self.weights.numpy()).T, "rnnt")

    def check_tangent(self, tangent, direction):
        terms = (self.own * wide(as_array(direction))).reshape(len(self.own), -1)
        assert_close(as_array(tangent), terms.sum(1), "rnnt", np.abs(terms).sum(1))


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def make_case(name, large):
    """A large one is beyond the 32,768 elements at which PyTorch starts its threads."""
    weights = torch.tensor([2.0, -1.0])
    if name == "cross_entropy":
        x, labels = normal(2, 40_000 if large else 5), torch.tensor([3, 1])
        expected = nk.reference.cross_entropy_and_grad(wide(x), labels.numpy(), reduction="none")
        return Case(lambda x: adapter.cross_entropy(x, labels, reduction="none"), x, weights, *expected)
    x = normal(2, 4, 3, 3000 if large else 5).to(torch.bfloat16 if name == "rnnt16" else torch.float32)
    rest = [torch.tensor(values) for values in ([[0, 1], [3, 0]], [4, 3], [2, 1])]
    arrays = [wide(as_array(x)), *map(as_array, rest)]
    expected = nk.reference.rnnt_loss_and_grad(*arrays, blank=-1, reduction="none")
    return Case(lambda x: adapter.rnnt_loss(x, *rest, reduction="none"), x, weights, *expected)


NAMES = ["rnnt", "rnnt16", "cross_entropy"]


@pytest.fixture(params=NAMES)
def case(request):
    return make_case(request.param, large=True)


@pytest.fixture(params=NAMES)
def small(request):
    return make_case(request.param, large=False)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def backward(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x), x)[0]


def reloaded(module, save, load):
    save(module, file := io.BytesIO())
    file.seek(0)
    return load(file)


def checkpointed(reentrant):
    return lambda f, x: lambda x: torch.utils.checkpoint.checkpoint(f, x, use_reentrant=reentrant)


def exported(f, x, strict=False):
    return torch.export.export(Module(f), (x,), strict=strict)


WRAPPERS = {
    "eager": lambda f, x: f,
    "vmap": lambda f, x: lambda x: torch.vmap(f, in_dims=1)(torch.stack([x.detach() * 0, x], 1))[1],
    "export": lambda f, x: reloaded(exported(f, x), torch.export.save, torch.export.load).module(),
    "strict export": lambda f, x: exported(f, x, strict=True).module(),
    "trace": lambda f, x: reloaded(torch.jit.trace(f, x), torch.jit.save, torch.jit.load),
    "trace with grad": lambda f, x: torch.jit.trace(f, x.clone().requires_grad_()),
    "functionalize": lambda f, x: func.functionalize(f),
    "autocast": lambda f, x: torch.autocast("cpu")(f),
}
REVERSE_ONLY = {
    "checkpoint": checkpointed(False),
    "reentrant checkpoint": checkpointed(True),
    "compile": lambda f, x: torch.compile(f, fullgraph=True, backend="aot_eager"),
    "dynamic compile": lambda f, x: torch.compile(f, fullgraph=True, dynamic=True, backend="aot_eager"),
}


@pytest.fixture(autouse=True)
def _no_compiled_code():
    torch.compiler.reset()


@pytest.mark.parametrize("wrapper", WRAPPERS | REVERSE_ONLY)
def test_backward(case, wrapper):
    x = case.x.clone().requires_grad_()
    losses = (WRAPPERS | REVERSE_ONLY)[wrapper](case.losses, case.x)(x)
    losses.backward(case.weights)
    case.check_losses(losses)
    case.check_gradient(x.grad)


@pytest.mark.parametrize("wrapper", ["eager", "vmap", "export", "trace", "autocast"])
def test_functional_derivatives(case, wrapper):
    losses, direction = WRAPPERS[wrapper](case.losses, case.x), normal(*case.x.shape, seed=1).to(case.x)
    case.check_gradient(func.grad(lambda x: (losses(x) * case.weights).sum())(case.x))
    case.check_gradient(func.vjp(losses, case.x)[1](case.weights)[0])
    case.check_tangent(func.jvp(losses, (case.x,), (direction,))[1], direction)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad])
def test_dual_tensors(case, requires_grad, mode):
    direction = normal(*case.x.shape, seed=1).to(case.x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(case.x.requires_grad_(requires_grad), direction)
        with mode():
            losses, tangent = forward_ad.unpack_dual(case.losses(dual))
    case.check_losses(losses)
    case.check_tangent(tangent, direction)


def test_derivatives_inside_compile(case):
    def both(x):
        return func.grad(case.total)(x), func.jvp(case.losses, (x,), (x * 2,))[1]

    grad, tangent = torch.compile(both, fullgraph=True, backend="aot_eager")(case.x)
    case.check_gradient(grad)
    case.check_tangent(tangent, case.x * 2)


@pytest.mark.parametrize(
    "jacobian",
    [
        lambda f, x: func.jacrev(f)(x),
        lambda f, x: func.jacfwd(f)(x).to(x.dtype),
        lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    ],
    ids=["jacrev", "jacfwd", "vectorized"],
)
def test_jacobians(small, jacobian):
    expected = np.einsum("ab,b...->ab...", np.eye(2), small.own)
    assert_close(as_array(jacobian(small.losses, small.x)), expected, "rnnt")


def test_vmap_of_grad(case):
    case.check_gradient(torch.vmap(func.grad(case.total))(torch.stack([-case.x, case.x]))[1])
    assert torch.vmap(case.losses)(case.x[None][:0]).shape == (0, 2)


def tangent_of_backward(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(backward(lambda x: f(forward_ad.make_dual(x, x.detach().cos())), x))[1]


def penalty(f, x):
    return backward(lambda x: torch.autograd.grad(f(x), x, create_graph=True)[0].square().sum(), x)


SECOND = {
    "hessian": lambda f, x: func.hessian(f)(x),
    "rev-rev": lambda f, x: func.jacrev(func.jacrev(f))(x),
    "rev-fwd": lambda f, x: func.jacrev(func.jacfwd(f))(x),
    "fwd-fwd": lambda f, x: func.jacfwd(func.jacfwd(f))(x),
    "autograd": lambda f, x: torch.autograd.functional.hessian(f, x),
    "backward-grad": lambda f, x: backward(lambda x: func.grad(f)(x).square().sum(), x),
    "dual-backward": tangent_of_backward,
    "jvp": lambda f, x: torch.autograd.functional.jvp(f, x, x),  # which differentiates a backward pass
    "penalty": penalty,
    "third": lambda f, x: func.jacrev(func.hessian(f))(x),
}


@pytest.mark.parametrize("second", SECOND)
@pytest.mark.parametrize("name", ["rnnt", "rnnt16"])
def test_second_derivatives_are_refused(name, second):
    case = make_case(name, large=False)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        SECOND[second](case.total, case.x)


@pytest.mark.parametrize("second", SECOND)
@pytest.mark.parametrize("kind", ["plain", "weighted", "one row", "probabilities", "at the minimum"])
def test_cross_entropy_has_pytorchs_higher_derivatives(kind, second):
    x, target, weight = normal(2, 4, 3).double(), torch.tensor([[3, 1, 0], [2, -100, 2]]), normal(4).exp()
    options = {"weight": weight.double(), "label_smoothing": 0.2}
    x, target, options = {
        "plain": (x, target, {}),
        "weighted": (x, target, options),
        "one row": (x[0, :, 0].clone(), target[0, 0], options),
        "probabilities": (x, x.sin().abs(), options),
        "at the minimum": (x * 0, x * 0 + 0.25, {}),  # where the gradient is exactly 0
    }[kind]

    def found(loss):
        # The square makes the upstream gradient depend on the logits too.
        return SECOND[second](lambda x: loss(x, target, **options).square(), x)

    expected = found(torch.nn.functional.cross_entropy)
    torch.testing.assert_close(found(adapter.cross_entropy), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_ignored_row_has_no_curvature(dtype):
    x, target = normal(3, 5).to(dtype), torch.tensor([1, -100, 4])
    expected = func.hessian(lambda x: torch.nn.functional.cross_entropy(x, target))(x.double()).sum(0)[..., 0]
    x[1] = torch.nan
    first = func.grad(lambda x: adapter.cross_entropy(x, target))
    found = func.jacrev(lambda x: first(x).sum(0))(x)[..., 0]
    assert_close(as_array(found), as_array(expected), "peer")


def test_inference_mode(case):
    with torch.inference_mode():
        losses = case.losses(case.x.requires_grad_())
    assert not losses.requires_grad
    case.check_losses(losses)


def test_threads(case):
    with ThreadPoolExecutor(4) as pool:
        for grad in pool.map(lambda x: backward(case.total, x), [case.x] * 8):
            case.check_gradient(grad)


def test_the_losses_may_be_changed_in_place(small):
    small.check_gradient(backward(lambda x: small.losses(x).mul_(small.weights).sum(), small.x))


def test_calls_are_capped_by_pytorchs_threads(small, monkeypatch):
    caps = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    monkeypatch.setattr(
        "numba_kernels._adapters.torch.operator.capped_threads", lambda n: nullcontext(caps.append(n))
    )
    backward(small.total, small.x)
    assert caps == [7, 7]


@pytest.mark.parametrize("name", ["rnnt", "rnnt16"])
def test_a_tangent_in_padding_is_not_read(name):
    case = make_case(name, large=False)
    direction = torch.ones_like(case.x).cumsum(-1)
    clean = func.jvp(case.losses, (case.x,), (direction,))[1]
    direction[1, 3] = torch.nan
    assert_same_bits(func.jvp(case.losses, (case.x,), (direction,))[1], clean)


@pytest.mark.parametrize("name", ["rnnt_loss", "cross_entropy"])
def test_loss_scaling_comes_before_rounding(name):
    x = torch.zeros(1, 1000, dtype=torch.float16)
    x[0, 0] = 18
    zero, one = torch.tensor([0]), torch.tensor([1])

    def scaled(x):
        if name == "rnnt_loss":
            return 65536 * adapter.rnnt_loss(x[None, None], zero[None, :0], one, zero, blank=0)
        with torch.autocast("cpu", torch.float16):
            return 65536 * adapter.cross_entropy(x, zero)

    expected = np.full(999, 65536 / (np.exp(18) + 999))
    assert_close(backward(scaled, x)[0, 1:].numpy(), expected, "rnnt")


@pytest.fixture(scope="module")
def layered():
    from numba_kernels._adapters.torch.loss import TorchLoss

    return TorchLoss(LAYERED, "Tensor x, Tensor y, Tensor weight, Tensor? bias, float factor")


@pytest.mark.parametrize("with_bias", [False, True])
def test_a_loss_with_shared_inputs(layered, with_bias, rng):
    inputs = [torch.tensor(array, requires_grad=True) for array in layered_inputs(rng)[: 3 + with_bias]]
    assert torch.autograd.gradcheck(
        lambda x, y, weight, bias=None: layered(x, y, weight, bias, 0.5),
        inputs,
        check_forward_ad=True,
        check_batched_grad=True,
    )
    arguments = (*inputs[:3], inputs[3] if with_bias else None, 0.5, False)
    assert set(torch.library.opcheck(torch.ops.numba_kernels.layered_loss, arguments).values()) == {"SUCCESS"}
