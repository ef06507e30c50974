"""The joiner fused with the RNN-T loss."""

from dataclasses import replace

import numpy as np

from ..case import Case, Goal, featured, grouped, small
from ..inputs import integers, normal, spelled

SPEECH, LONG = (8, 200, 51, 512, 500), (1, 1500, 301, 512, 1024)
LIMIT = Goal("its matrix products alone", ("ours/products",))


def predictor_gradient(reference, encoder, predictor, weight, bias, labels, *lengths):
    """The twin's, for an unpadded batch, a frame at a time: a long sample's float64 logits take gigabytes."""
    encoder, predictor, weight, bias = (np.float64(x) for x in (encoder, predictor, weight, bias))
    # The last position has no label, and no path takes that edge.
    classes = np.stack([np.zeros(predictor.shape[:2], int), np.pad(labels, ((0, 0), (0, 1)), "edge")], -1)

    def frames():
        for frame in encoder.swapaxes(0, 1):
            hidden = np.tanh(frame[:, None] + predictor)
            yield hidden, reference.log_softmax(hidden @ weight.T + bias)

    edges = np.stack([np.take_along_axis(log_probs, classes, -1) for _, log_probs in frames()], 1)
    slopes = reference.rnnt_loss_and_grad(edges, np.ones_like(labels), *lengths, from_logits=False)[1]
    total = np.zeros_like(predictor)
    for (hidden, log_probs), slope in zip(frames(), slopes.swapaxes(0, 1), strict=True):
        by_edges = (slope[..., None] * weight[classes]).sum(2)
        total += (by_edges - slope.sum(-1, keepdims=True) * np.exp(log_probs) @ weight) * (1 - hidden**2)
    return total


def joiner(shape, torchaudio=None, unfused=None):
    if len(shape) != 5 or min(shape[2], shape[4]) < 2:
        raise ValueError("the joiner takes a shape of batch, frames, labels + 1, width, classes")
    batch, frames, cells, width, classes = shape

    def build(dtype):
        # As `torch.nn.Linear` starts.
        layer = np.random.default_rng(2).uniform(-1, 1, (classes, width + 1)) / width**0.5
        sides = normal((batch, frames, width), dtype), normal((batch, cells, width), dtype, 1)
        samples = integers(1, classes, (batch, cells - 1)), [frames] * batch, [cells - 1] * batch
        return *sides, layer[:, 1:].astype(dtype), layer[:, 0].astype(dtype), *map(np.int32, samples)

    goals = (
        Goal("PyTorch's joiner and torchaudio", ("torch",), torchaudio),
        Goal("PyTorch's joiner and our adapter", ("torch/unfused",), unfused),
        LIMIT,
    )
    return Case(
        "rnnt_joiner_loss_and_grad", spelled(shape), build, group="features", goals=goals,
        twin=predictor_gradient, memory=True,
    )  # fmt: skip


def through_torch(case):
    return replace(case, op="torch_joiner", goals=case.goals[:2])


MAKERS = {"rnnt_joiner_loss_and_grad": joiner}


def cases():
    yield featured(joiner(SPEECH, 7, 2))
    yield from small(replace(joiner((2, 5, 4, 8, 6)), memory=False), of_baseline=0.6)
    yield from grouped("slow", (through_torch(joiner(SPEECH)), joiner((16, 150, 41, 320, 29))))
    # Unfused, its logits and hidden values alone are 2.6 GiB.
    yield replace(joiner(LONG), group="slow", goals=(LIMIT,))


def other_shapes(rng):
    return ()


def smoke():
    yield from (featured(tiny := joiner((2, 5, 4, 8, 6))), through_torch(tiny))
