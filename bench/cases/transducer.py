"""The RNN-T loss."""

from dataclasses import replace

import numpy as np

from ..case import Case, Goal, cost_of_option, featured, other_dtypes, small, with_out
from ..inputs import between, integers, normal, spelled

CHARACTERS, SPEECH = (16, 150, 41, 28), (8, 200, 51, 500)
LIBRISPEECH_LIKE = [430, 395, 380, 360, 345, 310, 240, 100], [100, 88, 80, 78, 74, 66, 54, 20]


def require_lattice(shape):
    if len(shape) != 4 or min(shape[2:]) < 2:
        raise ValueError("RNN-T takes a shape of batch, frames, labels + 1, classes; the last two at least 2")


def lattice(rng, fewest_classes, most_classes):
    classes = between(rng, fewest_classes, most_classes)
    return between(rng, 3, 7), between(rng, 100, 200), between(rng, 20, 45), classes


def rnnt_loss(shape, frames=None, counts=None):
    require_lattice(shape)

    def build(dtype):
        batch, most_frames, cells, classes = shape
        labels = integers(1, classes, (batch, cells - 1))
        lengths = frames or [most_frames] * batch, counts or [cells - 1] * batch
        return normal(shape, dtype), *(np.int32(array) for array in (labels, *lengths))

    return Case("rnnt_loss_and_grad", spelled(shape) + " ragged" * bool(frames), build)


def through_torch(shape):
    return replace(
        rnnt_loss(shape),
        op="torch_adapter",
        goals=(Goal("torchaudio", ("torch",), 1),),
        twin=lambda reference, *arguments: reference.rnnt_loss_and_grad(*arguments),
    )


MAKERS = {"rnnt_loss_and_grad": rnnt_loss}


def cases():
    characters = rnnt_loss(CHARACTERS)
    yield featured(replace(characters, goals=(*characters.goals, Goal("Paddle", ("paddle",), 20))))
    # At 500 classes Paddle takes twice torchaudio's seconds, so it is left out.
    torchaudio = (Goal("fastest peer", ("torch",), 100),)
    yield featured(with_out(replace(rnnt_loss(SPEECH), goals=torchaudio)))
    yield replace(rnnt_loss((1, 400, 101, 500)), group="slow", goals=torchaudio)
    yield replace(rnnt_loss((8, 430, 101, 500), *LIBRISPEECH_LIKE), group="slow", goals=torchaudio)
    yield replace(through_torch(SPEECH), group="features")
    yield from other_dtypes(characters)
    tiny = rnnt_loss((2, 4, 4, 10))
    for out in (False, True):
        yield from small(tiny, out=out, of_baseline=0.6)
    yield from small(replace(tiny, op="rnnt_loss"), of_baseline=0.6)
    yield cost_of_option(characters, "grad_scale=", grad_scale=1024.0)


def other_shapes(rng):
    yield from (rnnt_loss(lattice(rng, 20, 60)), rnnt_loss(lattice(rng, 200, 600)))


def smoke():
    yield from (rnnt_loss((2, 5, 4, 6)), through_torch((2, 5, 4, 6)))
