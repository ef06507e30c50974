"""The CTC loss and forced alignment."""

from dataclasses import replace

import numpy as np

from ..case import Case, Goal, cost_of_option, featured, other_dtypes, small
from ..inputs import integers, normal, spelled

#: (batch, frames, classes, labels)
WORD_PIECES, CHARACTERS = (32, 400, 500, 80), (16, 800, 32, 200)
TEN_MINUTES, AN_HOUR = (1, 30_000, 32, 8_000), (1, 180_000, 32, 40_000)


def _samples(shape):
    if len(shape) != 4 or shape[2] < 2 or shape[1] < 2 * shape[3]:
        raise ValueError(
            "CTC takes a shape of batch, frames, classes, labels, with two frames for each label"
        )
    batch, frames, classes, count = shape
    return (
        np.int32(integers(1, classes, (batch, count))),
        np.int32([frames] * batch),
        np.int32([count] * batch),
    )


def ctc_loss(shape):
    samples = _samples(shape)
    goals = Goal("PyTorch", ("torch",), 10), Goal("optax", ("jax",), 5)
    return Case(
        "ctc_loss_and_grad", spelled(shape), lambda dtype: (normal(shape[:3], dtype), *samples), goals=goals
    )


def _likeliest_classes(reference, log_probs, *samples, from_logits):
    return log_probs.argmax(-1)


def ctc_align(shape):
    """Each frame's likeliest class lies on one path, which is thus known: the twin could not hold an hour."""
    samples = labels, _, _ = _samples(shape)
    batch, frames, _, count = shape

    def build(dtype):
        rng, path = np.random.default_rng(0), np.zeros((batch, frames), int)
        for own, sample in zip(path, labels, strict=True):
            own[2 * np.sort(rng.choice(frames // 2, count, replace=False))] = sample
        x = normal(shape[:3], np.float32)
        np.put_along_axis(x, path[..., None], x.max(-1, keepdims=True) + 1, -1)
        return (x - np.log(np.exp(x).sum(-1, keepdims=True))).astype(dtype), *samples

    goals, options = (Goal("torchaudio", ("torch",), 8),), {"from_logits": False}
    return Case("ctc_align", spelled(shape), build, options, goals=goals, twin=_likeliest_classes, checked=0)


def through_torch(shape):
    return replace(
        ctc_loss(shape),
        op="torch_ctc_loss",
        goals=(Goal("PyTorch", ("torch",), 1),),
        twin=lambda reference, *arguments: reference.ctc_loss_and_grad(*arguments),
    )


def _against_one_thread(case):
    """torchaudio would need 13 GiB for an hour."""
    return replace(case, goals=(Goal("one thread", ("ours/one thread",)),), memory=True)


MAKERS = {"ctc_loss_and_grad": ctc_loss, "ctc_align": ctc_align}


def cases():
    characters = ctc_loss(CHARACTERS)
    headline = ctc_loss(WORD_PIECES), characters, ctc_align(TEN_MINUTES)
    yield replace(_against_one_thread(ctc_align(AN_HOUR)), group="slow")
    yield from (replace(featured(case), group="features") for case in headline)
    yield replace(through_torch(WORD_PIECES), group="features")
    yield from other_dtypes(replace(characters, goals=(Goal("fastest peer", ("torch", "jax"), 1),)))
    yield from small(ctc_loss((2, 16, 10, 4)), of_baseline=0.6)
    yield cost_of_option(characters, "grad_scale=", grad_scale=1024.0)


def other_shapes(rng):
    """None: the seeded shapes measure the ops that every peer has."""
    return ()


def smoke():
    found = ctc_loss((2, 9, 6, 3)), through_torch((2, 9, 6, 3)), ctc_align((1, 200, 6, 30))
    yield from (replace(case, memory=True) for case in found)
    yield _against_one_thread(ctc_align((1, 300, 6, 40)))
