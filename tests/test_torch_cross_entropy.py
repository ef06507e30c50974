"""`numba_kernels.torch.cross_entropy` against PyTorch's own."""

import inspect
import pickle
import re

import pytest

from .support.numerics import assert_close
from .support.peers import import_peer

torch = import_peer("torch")
ours, theirs = import_peer("numba_kernels.torch").cross_entropy, torch.nn.functional.cross_entropy
as_array = import_peer("numba_kernels._adapters.torch.tensors").as_array
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def kernels_only(monkeypatch):
    """Fail a call that is passed on to PyTorch, which would agree with itself."""
    rules = import_peer("numba_kernels._adapters.torch.cross_entropy")
    serves = rules.serves
    monkeypatch.setattr(rules, "serves", lambda *call: serves(*call) or pytest.fail("left to PyTorch"))


def inputs(shape, probabilities=False, dtype=torch.float32):
    x, axis = torch.randn(shape).to(dtype), min(1, len(shape) - 1)
    if probabilities:
        target = torch.rand(shape).to(dtype)
    else:
        target = torch.randint(shape[axis], shape[:axis] + shape[axis + 1 :])
    return x, target, (torch.rand(shape[axis]) + 0.5).to(dtype)


def widened(value):
    return value.double() if torch.is_tensor(value) and value.is_floating_point() else value


def assert_agrees(x, *arguments, **options):
    """In dtype with PyTorch's call, and in values with its float64 one, under uneven upstream weights."""
    x, exact = x.detach().requires_grad_(), x.detach().double().requires_grad_()
    loss = ours(x, *arguments, **options)
    expected = theirs(exact, *map(widened, arguments), **{k: widened(v) for k, v in options.items()})
    assert loss.dtype == theirs(x, *arguments, **options).dtype
    upstream = (torch.rand(loss.shape) + 1).to(loss)
    loss.backward(upstream)
    expected.backward(upstream.double())
    assert_close(as_array(loss), as_array(expected), "peer")
    assert_close(as_array(x.grad), as_array(exact.grad), "peer")


@pytest.mark.usefixtures("kernels_only")
def test_the_module(kernels_run):
    x, target, weight = inputs((6, 5, 3))
    kinds = import_peer("numba_kernels.torch").CrossEntropyLoss, torch.nn.CrossEntropyLoss
    modules = [kind(weight, ignore_index=2, reduction="none", label_smoothing=0.1) for kind in kinds]
    modules[0] = pickle.loads(pickle.dumps(modules[0]))
    losses = [module(x.requires_grad_(), target) for module in modules]
    torch.testing.assert_close(*[(loss, *torch.autograd.grad(loss.sum(), x)) for loss in losses])
    torch.testing.assert_close(*[module.state_dict() for module in modules])
    assert inspect.signature(kinds[0]) == inspect.signature(kinds[1])
    assert kernels_run


def test_the_signature_is_pytorchs():
    first, second = (inspect.signature(f).parameters.values() for f in (ours, theirs))
    assert [(p.name, p.default, p.kind) for p in first] == [(p.name, p.default, p.kind) for p in second]


@pytest.mark.usefixtures("kernels_only")
@pytest.mark.parametrize("shape", [(7,), (9, 4001), (3, 5, 4, 6)], ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("probabilities", [False, True])
def test_it_agrees(shape, dtype, reduction, probabilities):
    x, target, weight = inputs(shape, probabilities, dtype)
    if probabilities:
        target /= x.numel() ** 0.5  # or the sum overflows float16
    ignored = -100 if probabilities else int(target.flatten()[0])
    assert_agrees(x, target, reduction=reduction)
    assert_agrees(x, target, weight, reduction=reduction, label_smoothing=0.2)
    assert_agrees(x, target, weight, ignore_index=ignored, reduction=reduction)
    assert_agrees(x, target, ignore_index=ignored, reduction=reduction, label_smoothing=1)


@pytest.mark.usefixtures("kernels_only")
def test_pytorchs_own_samples():
    import_peer("expecttest")
    database = import_peer("torch.testing._internal.common_methods_invocations").op_db
    (info,) = [op for op in database if op.name == "nn.functional.cross_entropy"]
    samples = list(info.sample_inputs("cpu", torch.float64))
    assert len(samples) > 10
    for sample in samples:
        assert_agrees(sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize("size_average", [None, False, True])
@pytest.mark.parametrize("reduce", [False, True])
def test_the_legacy_arguments(size_average, reduce):
    x, target, weight = inputs((4, 5))
    with pytest.warns(UserWarning, match="size_average and reduce"):
        loss = ours(x, target, weight, size_average, -100, reduce, "sum")
    reduction = "none" if not reduce else "sum" if size_average is False else "mean"
    assert torch.equal(loss, ours(x, target, weight, reduction=reduction))


@pytest.mark.usefixtures("kernels_only")
@pytest.mark.parametrize("probabilities", [False, True])
def test_autocast_gives_float32(probabilities):
    x, target, weight = inputs((4, 5), probabilities)
    with torch.autocast("cpu"):
        assert_agrees(x.bfloat16(), target, weight)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_probabilities_of_another_dtype(dtype):
    x, target, _ = inputs((4, 5), probabilities=True)
    assert ours(x, target.to(dtype)).dtype == theirs(x, target.to(dtype)).dtype
    assert_agrees(x.double(), target.to(dtype))


@pytest.mark.parametrize("shape", [(0, 5), (2, 5, 0)], ids=str)
def test_no_rows(shape):
    assert_agrees(*inputs(shape))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x,
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    ],
    ids=["contiguous", "channels last", "classes first"],
)
def test_only_the_kernels_touch_the_logits(arrange):
    x, target, weight = inputs((3, 50, 4, 6))
    x = arrange(x).requires_grad_()
    with torch.profiler.profile(record_shapes=True) as profile:
        ours(x, target, weight).backward()
    large = {
        event.name
        for event in profile.events()
        if any(50 in shape and len(shape) == 4 for shape in event.input_shapes)
    }
    views = {"movedim", "permute", "as_strided", "detach", "to", "resolve_conj", "resolve_neg"}
    allocations = {"empty_like", "new_empty", "lift_fresh"}
    assert {"numba_kernels::cross_entropy", "numba_kernels::cross_entropy_backward"} <= large
    assert {name[6:] for name in large if name.startswith("aten::")} <= views | allocations
    assert x.grad.stride() == x.stride()


@pytest.mark.parametrize("probabilities", [False, True])
def test_gradcheck_and_opcheck(probabilities):
    x, target, weight = inputs((3, 4, 2), probabilities, torch.float64)
    assert torch.autograd.gradcheck(
        lambda x: ours(x, target, weight, label_smoothing=0.1),
        x.requires_grad_(),
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=True,
    )
    x = x.detach().movedim(1, -1)
    rest = (target.movedim(1, -1) if probabilities else target, None if probabilities else weight, -100, 0.1)
    operators = torch.ops.numba_kernels
    checks = [
        torch.library.opcheck(operators.cross_entropy_backward, (x.new_ones(3, 2), x, *rest)),
        torch.library.opcheck(operators.cross_entropy, (x.requires_grad_(), *rest, False)),
    ]
    assert {outcome for check in checks for outcome in check.values()} == {"SUCCESS"}


def test_targets_and_weights_get_their_gradient_or_an_error():
    x, target, weight = inputs((3, 4), True, torch.float64)
    with pytest.raises(NotImplementedError, match="with respect to target: detach it"):
        torch.func.jvp(lambda target: ours(x, target), (target,), (target,))
    with pytest.raises(NotImplementedError, match="with respect to weight: detach it"):
        torch.vmap(lambda weight: ours(x, target, weight))(weight[None].requires_grad_()).backward()
    assert torch.autograd.gradcheck(ours, [tensor.requires_grad_() for tensor in (x, target, weight)])


X, LABELS = torch.zeros(2, 3), torch.tensor([0, 1])


@pytest.mark.parametrize(
    "wrong",
    [
        {"input": X.numpy()},
        {"input": X.long()},
        {"input": X[0, 0]},
        {"target": LABELS + 2},
        {"target": LABELS - 1},
        {"target": LABELS.int()},
        {"target": LABELS.float()},
        {"target": LABELS[:1]},
        {"target": LABELS[:, None]},
        {"target": X.long()},
        {"target": X, "ignore_index": 1},
        {"input": X[0], "target": torch.tensor(3)},
        {"weight": torch.ones(2)},
        {"weight": torch.ones(3).double()},
        {"weight": torch.ones(3, requires_grad=True)},
        {"ignore_index": 1.5},
        {"reduction": "average"},
        {"label_smoothing": 1.5},
        {"label_smoothing": "0"},
    ],
    ids=lambda wrong: "-".join(wrong),
)
def test_the_errors_are_pytorchs(wrong):
    arguments = {"input": X, "target": LABELS, **wrong}
    with pytest.raises((TypeError, ValueError, IndexError, RuntimeError)) as expected:
        theirs(**arguments)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        ours(**arguments)


@pytest.mark.parametrize("probabilities", [False, True])
def test_a_weighted_mean_compiles(probabilities):
    x, target, weight = inputs((6, 5, 3), probabilities)
    compiled = torch.compile(ours, fullgraph=True)
    losses = [f(x.requires_grad_(), target, weight, label_smoothing=0.1) for f in (compiled, theirs)]
    torch.testing.assert_close(*[(loss, *torch.autograd.grad(loss, x)) for loss in losses])
