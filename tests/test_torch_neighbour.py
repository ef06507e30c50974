"""What a PyTorch program may do around any of our losses, as it may around PyTorch's."""

import sys

import pytest

from .support.peers import import_peer
from .support.processes import run_code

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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_step_peaks_at_three_tensors_and_holds_none():
    """As with torchaudio. PyTorch's own backward pass through tanh needs three."""
    peak, held = run_code(r"""
        import pathlib, re, torch
        from numba_kernels.torch import rnnt_loss

        def resident(field):
            return 1024 * int(re.search(field + r":\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1])

        def step(frames):
            encoder, predictor = torch.randn(8, frames, 1, 256), torch.randn(8, 1, 51, 256)
            samples = torch.ones(8, 50).int(), torch.full([8], frames), torch.full([8], 50)
            layer = torch.nn.Linear(256, 256)
            rnnt_loss(layer(torch.tanh(encoder.requires_grad_() + predictor)), *samples).backward()

        step(2)
        pathlib.Path("/proc/self/clear_refs").write_text("5")
        before, tensor = resident("VmRSS"), 8 * 200 * 51 * 256 * 4
        step(200)
        print((resident("VmHWM") - before) / tensor, (resident("VmRSS") - before) / tensor)
    """).split()
    assert float(peak) < 3.5
    assert float(held) < 0.5
