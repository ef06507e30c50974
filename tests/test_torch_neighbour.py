"""What a PyTorch program may do around any of our losses, as it may around PyTorch's."""

import contextlib
import pickle
import re
import sys
from pathlib import Path

import pytest

import numba_kernels as nk

from .support.peers import import_peer

torch = import_peer("torch")
adapter = import_peer("numba_kernels.torch")

SAMPLES = [[1, 2], [3, 1]], [4, 3], [2, 1]
#: The function, the shapes of its float arguments, their dtype, and its integer arguments.
CALLS = {
    "cross_entropy": (adapter.cross_entropy, [(2, 5)], torch.float32, [[3, 1]]),
    "ctc": (adapter.ctc_loss, [(4, 2, 5)], torch.float32, SAMPLES),
    "ctc16": (adapter.ctc_loss, [(4, 2, 5)], torch.float16, SAMPLES),
    "rnnt": (adapter.rnnt_loss, [(2, 4, 3, 5)], torch.float32, SAMPLES),
    "rnnt16": (adapter.rnnt_loss, [(2, 4, 3, 5)], torch.bfloat16, SAMPLES),
    "joiner": (adapter.rnnt_joiner_loss, [(2, 4, 6), (2, 3, 6), (5, 6), (5,)], torch.float32, SAMPLES),
}
every_loss = pytest.mark.parametrize("name", CALLS)


def call_of(name):
    """(the function, its float arguments, its integer arguments)"""
    function, shapes, dtype, integers = CALLS[name]
    generator = torch.Generator().manual_seed(0)
    floats = [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in shapes]
    return function, floats, [torch.tensor(values) for values in integers]


def results(function, floats, integers):
    loss = function(*floats, *integers)
    return loss, *torch.autograd.grad(loss, floats)


@every_loss
def test_arguments_and_results_can_be_resized(name):
    function, floats, integers = call_of(name)
    losses = function(*floats, *integers, reduction="none")
    grads = torch.autograd.grad(losses.sum(), floats)
    for tensor in (*floats, *integers, losses, *grads):
        assert tensor.data.resize_(1000).shape == (1000,)


def test_so_can_those_of_forced_align():
    arguments = [torch.zeros(2, 4, 5), *map(torch.tensor, SAMPLES)]
    for tensor in (*arguments, *adapter.forced_align(*arguments)):
        assert tensor.resize_(1000).shape == (1000,)


@every_loss
def test_the_default_device_does_not_matter(name):
    call = call_of(name)
    with torch.device("meta"):
        found = results(*call)
    torch.testing.assert_close(found, results(*call), rtol=0, atol=0)


def test_nor_does_it_for_lengths_that_are_lists_or_absent():
    x, targets = call_of("ctc")[1][0], torch.tensor(SAMPLES[0])

    def both():
        return adapter.ctc_loss(x, targets, *SAMPLES[1:]), adapter.forced_align(x.transpose(0, 1), targets)

    with torch.device("meta"):
        found = both()
    torch.testing.assert_close(found, both(), rtol=0, atol=0)


def traced(function, arguments):
    """Without gradients, so that the forward pass saves nothing for them."""
    with pytest.warns((DeprecationWarning, FutureWarning, torch.jit.TracerWarning)):
        return torch.jit.trace(lambda *tensors: function(*tensors), [x.detach() for x in arguments])


@every_loss
@pytest.mark.parametrize("setting", ["eager", "traced", "hooks that copy nothing"])
def test_an_edit_that_autograd_cannot_see_gives_no_other_gradient(name, setting):
    expected = results(*call_of(name))[1:]
    for edited in range(len(CALLS[name][1])):
        function, floats, integers = call_of(name)
        function = traced(function, floats + integers) if setting == "traced" else function
        hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach)
        with hooks if "hooks" in setting else contextlib.nullcontext():
            loss = function(*floats, *integers)
        floats[edited].data.mul_(2)
        if name == "joiner" or (name in ("ctc", "rnnt") and setting != "traced"):
            torch.testing.assert_close(torch.autograd.grad(loss, floats), expected)
        else:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


@pytest.mark.parametrize("edited", range(3), ids=["logits", "target", "weight"])
@pytest.mark.parametrize("route", ["backward", "vjp", "second backward"])
def test_nor_does_an_edit_through_numpy(edited, route):
    x, target, weight = tensors = call_of("cross_entropy")[1][0], torch.tensor([3, 1]), torch.ones(5)
    loss = adapter.cross_entropy(x, target, weight)
    if route == "second backward":
        loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
    pull_back = torch.func.vjp(lambda x: adapter.cross_entropy(x, target, weight), x)[1]
    tensors[edited].detach().numpy()[1] *= 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pull_back(torch.ones(())) if route == "vjp" else loss.backward()


def test_a_hook_that_compresses_is_no_edit():
    function, floats, integers = call_of("cross_entropy")
    rounded = [floats[0].detach().bfloat16().float().requires_grad_()]
    hooks = lambda x: x.bfloat16() if x.ndim == 2 else x, lambda x: x.float() if x.ndim == 2 else x
    with torch.autograd.graph.saved_tensors_hooks(*hooks):
        found = results(function, floats, integers)
    torch.testing.assert_close(found[1], results(function, rounded, integers)[1])


def test_nor_are_logits_that_the_compiler_computes_again():
    function, (x,), integers = call_of("cross_entropy")
    aot, calls = import_peer("functorch.compile"), []

    def backend(graph, examples):
        calls.extend(node for node in graph.graph.nodes if "cross_entropy_backward" in str(node.target))
        return aot.make_boxed_func(graph)

    compiled = aot.aot_function(function, backend)
    torch.testing.assert_close(results(compiled, [x], integers), results(function, [x], integers))
    assert [len(call.args) for call in calls] == [6]  # no losses to compare with


@every_loss
def test_symbolic_trace(name):
    function, floats, integers = call_of(name)

    def step(floats, integers):
        return function(*map(floats.__getitem__, range(count)), *map(integers.__getitem__, others))

    count, others = len(floats), range(len(integers))
    graph = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(step)))
    torch.testing.assert_close(graph(floats, integers), step(floats, integers), rtol=0, atol=0)


def test_symbolic_trace_of_modules_and_of_the_functions_themselves():
    samples = list(map(torch.tensor, SAMPLES))
    for root, name in [
        (adapter.CrossEntropyLoss(torch.arange(5.0)), "cross_entropy"),
        (adapter.CTCLoss(reduction="sum"), "ctc"),
        (adapter.ctc_loss, "ctc"),
        (adapter.RNNTLoss(), "rnnt"),
    ]:
        _, floats, integers = call_of(name)
        assert torch.fx.symbolic_trace(root)(*floats, *integers) == root(*floats, *integers)
    arguments = call_of("ctc")[1][0].transpose(0, 1), *samples
    graph = torch.fx.symbolic_trace(adapter.forced_align)
    torch.testing.assert_close(graph(*arguments), adapter.forced_align(*arguments))


@pytest.mark.parametrize("name", ["cross_entropy", "ctc"])
def test_a_subclass_gets_pytorchs_result(name):
    pair = import_peer("torch.testing._internal.two_tensor").TwoTensor
    function, (x,), integers = call_of(name)
    theirs = getattr(torch.nn.functional, function.__name__)

    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, called, types, args=(), kwargs=None):
            result = super().__torch_function__(called, types, args, kwargs)
            return 2 * result if called is theirs else result

    x = x.detach()
    assert function(x.as_subclass(Doubling), *integers) == 2 * theirs(x, *integers)
    lists = integers[:1] + [lengths.tolist() for lengths in integers[1:]]
    loss = function(pair(x, -x), *lists)
    assert (loss.a, loss.b) == (theirs(x, *integers), theirs(-x, *integers))


def test_a_dtensor_gets_pytorchs_result():
    sharded = import_peer("torch.distributed.tensor")
    store = import_peer("torch.testing._internal.distributed.fake_pg").FakeStore()
    function, (x,), (target,) = call_of("cross_entropy")
    torch.distributed.init_process_group("fake", store=store, rank=0, world_size=1)
    try:
        mesh = sharded.init_device_mesh("cpu", (1,))
        loss = function(*(sharded.DTensor.from_local(part, mesh, [sharded.Shard(0)]) for part in (x, target)))
        assert loss.full_tensor() == torch.nn.functional.cross_entropy(x, target)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_step_peaks_at_three_tensors_and_holds_none():
    """As with torchaudio. PyTorch's own backward pass through tanh needs three."""

    def resident(field):
        return 1024 * int(re.search(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[1])

    def step(frames):
        encoder, predictor = torch.randn(8, frames, 1, 256, requires_grad=True), torch.randn(8, 1, 51, 256)
        samples = torch.ones(8, 50).int(), torch.full([8], frames), torch.full([8], 50)
        adapter.rnnt_loss(torch.nn.Linear(256, 256)(torch.tanh(encoder + predictor)), *samples).backward()

    step(2)
    nk.release_memory()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
    before, tensor = resident("VmRSS"), 8 * 100 * 51 * 256 * 4
    step(100)
    assert resident("VmHWM") - before < 3.5 * tensor
    assert resident("VmRSS") - before < 0.5 * tensor
