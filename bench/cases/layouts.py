"""A seeded generator of the layouts that people pass without thinking, raced on one thread."""

from dataclasses import replace

import numpy as np

from ..case import Goal, grouped
from ..inputs import between
from .copysign import copysign, copysign_grad
from .cross_entropy import loss, loss_and_grad
from .index_select import accumulate, select, select_grad
from .index_select_strided import strided_grad
from .rnnt_grad import rnnt_grad
from .softmax import log_softmax, log_softmax_grad, softmax, softmax_grad
from .transducer import rnnt_loss

GOAL = Goal("best other way", ("numpy", "numpy/fancy", "torch", "ours/copied"), 0.67)


def _inside(x, axis, extra, part):
    """`x`'s values, as the slice `part` of an array that is `extra` longer along `axis`."""
    shape = list(x.shape)
    shape[axis] += extra
    view = np.zeros(shape, x.dtype)[(slice(None),) * (axis % x.ndim) + (part,)]
    view[...] = x
    return view


def _last_two_swapped(x):
    return np.ascontiguousarray(x.swapaxes(-1, -2)).swapaxes(-1, -2)


#: Each gives an array of the same shape.
VIEWS = {
    "[..., 1:]": lambda x: _inside(x, -1, 1, np.s_[1:]),
    "[..., :half]": lambda x: _inside(x, -1, x.shape[-1], np.s_[: x.shape[-1]]),
    "[..., ::2]": lambda x: _inside(x, -1, x.shape[-1], np.s_[::2]),
    "[::2]": lambda x: _inside(x, 0, len(x), np.s_[::2]),
    "[..., ::-1]": lambda x: _inside(x, -1, 0, np.s_[::-1]),
    "transposed": np.asfortranarray,
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "as float64": lambda x: x.astype(np.float64),
    "as float16": lambda x: x.astype(np.float16),
    "as complex128": lambda x: x * np.complex128(1 + 1j),
}
SLICES = tuple(VIEWS)[:4]
STRIDED = tuple(VIEWS)[:6]
ANY_LAYOUT = tuple(VIEWS)[:8]


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _changed(case, place, label, change):
    def build(dtype):
        arguments = list(case.build(dtype))
        arguments[place] = change(arguments[place])
        return tuple(arguments)

    return replace(case, label=f"{case.label}, {label}", build=build)


def viewed(case, place, view):
    return _changed(case, place, f"arg {place} {view}", VIEWS[view])


def _matrix(rng, size, low, high):
    width = between(rng, low, high)
    return max(size // width, 2), width


def few_indices(rng, size):
    case = select(_matrix(rng, 8 * size, 16, 300), between(rng, 5, 200))
    if rng.random() < 0.2:
        case = _changed(case, 2, "axis=None", lambda axis: None)
    return viewed(case, 0, _pick(rng, *ANY_LAYOUT))


def few_updates(rng, size):
    case = accumulate(_matrix(rng, 8 * size, 16, 300), between(rng, 5, 200))
    if rng.random() < 0.35:
        return replace(case, dtype=_pick(rng, "float16", "float16", "float32"))
    view = _pick(rng, *STRIDED)
    return replace(
        case,
        label=f"{case.label} into {view}",
        destination=lambda dtype: VIEWS[view](case.destination(dtype)),
    )


def sliced_reduction(rng, size):
    classes, width = between(rng, 5, 60), between(rng, 20, 200)
    shape, axis = _pick(
        rng, (_matrix(rng, size, 50, 2000), 0), ((size // (classes * width) + 2, classes, width), 1)
    )
    make = _pick(rng, softmax, log_softmax, softmax_grad, loss, loss_and_grad)
    return viewed(make(shape, axis), 0, _pick(rng, *STRIDED))


def _reversed_channels(pixels):
    return _changed(select(pixels, axis=2), 1, "RGB to BGR", lambda index: np.array([2, 1, 0]))


def short_rows(rng, size):
    shape = _matrix(rng, size, 2, 4)
    pixels = (size // 300 + 1, 100, 3)
    return _pick(
        rng,
        select(shape),
        select_grad(shape),
        select(shape, axis=1),
        select_grad(shape, axis=1),
        strided_grad(shape, 1),
        viewed(select((shape[0],)), 0, "as complex128"),
        _reversed_channels(pixels),
    )


def tiny_axes(rng, size):
    classes, inner = between(rng, 2, 5), between(rng, 1, 4)
    shape = _pick(rng, *[(size // (classes * inner), classes, inner)] * 5, (size, 1))
    return _pick(rng, softmax, log_softmax, softmax_grad, log_softmax_grad, loss, loss_and_grad)(shape, 1)


def disagreeing_operands(rng, size):
    shape, view = _matrix(rng, size, 30, 2000), _pick(rng, *ANY_LAYOUT, "as float64", "as float16")
    lattice = (2, size // 4000 + 2, between(rng, 8, 20), between(rng, 20, 60))
    return _pick(
        rng,
        *(viewed(make(shape), 1, view) for make in (softmax_grad, softmax_grad, log_softmax_grad, copysign)),
        viewed(copysign_grad(shape), 2, view),
        viewed(select_grad(shape), 2, view),
        viewed(_pick(rng, rnnt_loss, rnnt_grad)(lattice), 0, _pick(rng, *STRIDED)),
    )


def short_runs(rng, size):
    rows, width = shape = _matrix(rng, size, 2, 5)
    images, twos = (size // (1024 * width) + 1, 32, 32, width), (2,) * (size.bit_length() - 1)
    make = _pick(rng, copysign, copysign, copysign_grad)
    alternate = make(twos, y_shape=tuple(1 + place % 2 for place in range(len(twos))))
    return _pick(
        rng,
        make(shape, y_shape=(rows, 1)),
        make(shape, y_shape=(width,)),
        make(images, y_shape=(images[0], 1, 1, width)),
        viewed(make(shape), 0, _pick(rng, *SLICES)),
        replace(alternate, label=f"{len(twos)} axes of 2, every other one broadcast"),
    )


KINDS = (few_indices, few_updates, sliced_reduction, short_rows, tiny_axes, disagreeing_operands, short_runs)


def hard_ones():
    """Kinds that a draw may miss."""
    yield replace(select_grad((10**7, 4), 50), dtype="float16")
    for make in (select, select_grad):
        yield from (make((300_000, 1)), make((200_000, 3)), make((3, 200_000), axis=1))
    yield from (select((1000, width), 10**6) for width in range(1, 5))
    yield _changed(_reversed_channels((1000, 1000, 3)), 0, "as bytes", lambda x: (x * 40).astype(np.int8))
    yield select_grad((100_000, 4, 2), axis=1)
    yield from (viewed(softmax_grad((1000, 700)), place, "transposed") for place in (0, 1))
    yield _changed(rnnt_loss((2, 100, 20, 50)), 0, "classes before labels", _last_two_swapped)
    yield from (softmax((20_000, 2, 17), 1), strided_grad((10_000, 300), 0), strided_grad((10_000, 300), 1))


def _drawn(rng, each, sizes):
    return [kind(rng, between(rng, *sizes)) for kind in KINDS for _ in range(each)]


def cases(rng):
    return grouped("layouts", [*_drawn(rng, 17, (150_000, 1_000_000)), *hard_ones()], goals=(GOAL,))


def smoke():
    return grouped("layouts", _drawn(np.random.default_rng(0), 1, (200, 400)), goals=(GOAL,))
