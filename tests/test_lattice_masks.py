"""Lattices in which every path crosses a mask, against exact sums over all their paths."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._ops.joiner import passes

from .support.joiner import assert_as_promised, joiner_batch
from .support.numerics import FLOATS, assert_close, assert_same_bits, wide
from .test_ctc import alone, batch, either_input, paths_that_spell
from .test_transducer import batch_of

both_modules = pytest.mark.parametrize("module", [nk, nk.reference], ids=["kernels", "twin"])
LOWEST = np.finfo(float).min
#: (dtype, the mask that no path avoids, another one)
MASKS = [
    *((dtype.name, float(ml_dtypes.finfo(dtype).min), -np.inf) for dtype in FLOATS),
    *((dtype, -1e20, -np.inf) for dtype in ("bfloat16", "float32", "float64")),
    ("float32", -1e9, -3e9),
    ("float32", -1e20, -1e30),
    ("float64", -1e30, LOWEST),
    ("float64", -1e12, -1.5e12),
    ("float64", LOWEST, -1e9),
]
every_mask = pytest.mark.parametrize(("dtype", "needed", "other"), MASKS)


def masked(x, rng, dtype, needed, other, labels):
    """The masks are added, as they often are, so in float64 the smaller ones keep some of `x`."""
    x = np.where(rng.random(x.shape) < 0.15, other, x)
    x[..., labels] = needed + rng.standard_normal(x[..., labels].shape)
    x[..., -1] = rng.standard_normal(x.shape[:-1])
    return x.astype(dtype)


def exact(paths, x, from_logits):
    """(the loss, its gradient, the best path, its score), where a path is a list of places in `x`."""
    x = wide(x)
    peak = x.max(-1, keepdims=True)
    totals = np.exp(x - peak).sum(-1, keepdims=True)

    def log_prob(place):
        row = (*place[:-1], 0)
        return Fraction(x[place]) - (Fraction(peak[row]) + Fraction(math.log(totals[row]))) * from_logits

    def rounded(value):
        try:
            return float(value)
        except OverflowError:
            return -np.inf

    scores = {path: sum(map(log_prob, path)) for path in paths if all(x[place] > -np.inf for place in path)}
    if not scores:
        return np.inf, np.zeros(x.shape), None, -np.inf
    best, grad = max(scores, key=scores.get), np.zeros(x.shape)
    weights = {path: math.exp(rounded(score - scores[best])) for path, score in scores.items()}
    total = sum(weights.values())
    for path, weight in weights.items():
        grad[tuple(zip(*path, strict=True))] -= weight / total
    grad -= np.exp(x - peak) / totals * grad.sum(-1, keepdims=True) * from_logits
    return -rounded(scores[best]) - math.log(total), grad, best, rounded(scores[best])


@both_modules
@pytest.mark.parametrize("mask", [-1e9, -1e20, np.finfo("f4").min])
def test_two_frames_that_both_mask_the_label(module, mask):
    arguments = alone(np.float32([[0, mask], [-3, mask]]), [1])
    loss, grad = module.ctc_loss_and_grad(*arguments, from_logits=False)
    assert loss == pytest.approx(-mask, rel=1e-7)
    np.testing.assert_allclose(grad[0, :, 1], [-0.0474259, -0.9525741], rtol=1e-5)
    assert module.ctc_align(*arguments, from_logits=False).path.tolist() == [[0, 1]]


@both_modules
@either_input
@every_mask
@pytest.mark.parametrize("labels", [[2, 1], [1, 2, 1], [1, 1, 1]], ids=str)
def test_ctc(module, from_logits, dtype, needed, other, labels, rng):
    frames = 6
    paths = [tuple(enumerate(path)) for path in paths_that_spell(labels, frames, 3, 0)]
    for _ in range(3):
        x = masked(rng.standard_normal((frames, 4)), rng, dtype, needed, other, 1)
        loss, grad, path, score = exact(paths, x, from_logits)
        found = module.ctc_loss_and_grad(*alone(x, labels), from_logits=from_logits)
        assert_close(found[0], loss, "softmax")
        assert_same_bits(module.ctc_loss(*alone(x, labels), from_logits=from_logits), found[0])
        assert_close(found[1][0], grad, "rnnt", 1)
        found = module.ctc_align(*alone(x, labels), from_logits=from_logits)
        assert_close(found.log_prob[0], score, "softmax")
        if path is not None:
            # A run of the mask may be as good anywhere, so compare scores.
            own = tuple(enumerate(found.path[0].tolist()))
            assert own == path or exact([own, path], x, from_logits)[2] == own
            assert (found.scores[0][np.equal(labels, 1)] < 0.99 * needed).all()
            assert np.isfinite(found.scores).all()


@both_modules
@either_input
@every_mask
@pytest.mark.parametrize(("labels", "which"), [([2, 1], [1]), ([1, 2, 1, 1], [1]), ([2, 1], [0, 1])], ids=str)
def test_rnnt(module, from_logits, dtype, needed, other, labels, which, rng):
    frames, paths = 4, {}
    for emitted in itertools.combinations_with_replacement(range(frames), len(labels)):
        blanks = [(t, int(np.searchsorted(emitted, t, "right")), 0) for t in range(frames)]
        paths[(*blanks, *zip(emitted, range(len(labels)), labels, strict=True))] = list(emitted)
    for _ in range(3):
        x = masked(rng.standard_normal((frames, len(labels) + 1, 4)), rng, dtype, needed, other, which)
        loss, grad, path, score = exact(paths, x, from_logits)
        found = module.rnnt_loss_and_grad(*alone(x, labels), from_logits=from_logits)
        assert_close(found[0], loss, "softmax")
        assert_close(found[1][0], grad, "rnnt", 1)
        emitted, log_prob = module.rnnt_align(*alone(x, labels), from_logits=from_logits)
        assert_close(log_prob[0], score, "softmax")
        assert emitted[0].tolist() == paths.get(path, [-1] * len(labels))


@both_modules
@every_mask
def test_the_joiner_does_not_care_how_low_a_masking_bias_is(module, dtype, needed, other, rng):
    arguments = joiner_batch(rng, [6, 5, 9], [3, 2, 4], dtype=dtype)
    arguments[4][:, :4] = [[1, 2, 1, 0], [3, 4, 0, 0], [4, 1, 1, 1]]
    arguments[3][[1, 5]] = -800, other
    losses, grads = nk.reference.rnnt_joiner_loss_and_grad(*arguments, reduction="none")
    arguments[3][1] = needed
    found = module.rnnt_joiner_loss_and_grad(*arguments, reduction="none")
    with np.errstate(over="ignore"):
        losses -= (wide(arguments[3][1]) + 800) * np.array([2, 0, 3])
    assert_close(found[0], losses, "softmax", np.abs(losses).clip(1, -LOWEST))
    assert_as_promised(found[1], grads)


@both_modules
def test_masks_in_every_class_of_some_frames_overflow_only_the_loss(module, rng):
    x = rng.standard_normal((5, 3))
    x[1:3] = 0
    grad, path = (f(*alone(x, [1, 2]), from_logits=False)[1] for f in (nk.ctc_loss_and_grad, nk.ctc_align))
    x[1:3] = LOWEST
    found = module.ctc_loss_and_grad(*alone(x, [1, 2]), from_logits=False)
    assert found[0] == np.inf
    assert_close(found[1], grad, "softmax")
    assert_same_bits(module.ctc_align(*alone(x, [1, 2]), from_logits=False).spans, path)


@pytest.mark.parametrize("op", ["ctc_loss_and_grad", "ctc_align", "rnnt_loss_and_grad", "rnnt_align"])
@pytest.mark.parametrize(("dtype", "mask"), [("float32", -1e20), ("float64", LOWEST)])
def test_long_samples_beside_ordinary_ones(op, dtype, mask, rng, either_path):
    if op.startswith("ctc"):
        x, labels, *lengths = batch(rng, 1300, 12, 600, dtype)
    else:
        x, labels, *lengths = batch_of(rng, [40, 9, 30, 20], [25, 0, 7, 30], 12, dtype)
    options = {} if op.endswith("align") else {"reduction": "none"}
    x[[0, 3], ..., 5] = -2000
    expected = getattr(nk, op)(x, labels, *lengths, **options)
    x[[0, 3], ..., 5] = mask
    found = getattr(nk, op)(x, labels, *lengths, **options)
    for got, wanted in zip(found, expected, strict=True):
        assert_same_bits(got[1:3], wanted[1:3])
    if op.endswith("align"):
        assert_same_bits(found[0], expected[0])
    else:
        assert expected[0][[0, 3]].min() > 2000
        assert_close(found[1], expected[1], "softmax", expected[0].max() if dtype == "float64" else 1)


def test_no_transducer_kernel_leaves_its_arrays(guard_pages, rng, monkeypatch):
    x, *rest = batch_of(rng, [1, 9, 4], [3, 0, 7])
    x[..., :2] = -1e20
    assert_close(nk.rnnt_loss_and_grad(x, *rest)[1], nk.reference.rnnt_loss_and_grad(x, *rest)[1], "rnnt")
    assert_same_bits(nk.rnnt_align(x, *rest)[0], nk.reference.rnnt_align(x, *rest)[0])
    # Several groups of samples, of which one is too long for its logits to be kept.
    monkeypatch.setattr(passes, "KEPT_BYTES", 20 * 6 * 4)
    arguments = joiner_batch(rng, [2, 3, 7, 2], [0, 2, 4, 3])
    arguments[3][:2] = -1e20
    assert_as_promised(*(module.rnnt_joiner_loss_and_grad(*arguments)[1] for module in (nk, nk.reference)))


def test_only_a_mask_that_is_needed_costs_a_second_pass(rng, kernels_run):
    ctc, rnnt = batch(rng, dtype="float32"), batch_of(rng, [5], [3])
    ctc[0][:, 3, 1:] = rnnt[0][0, 2, 1, 1:] = -1e20
    ctc[0][3, 0] = -np.inf

    def counts():
        kernels_run.clear()
        nk.ctc_loss_and_grad(*ctc), nk.ctc_align(*ctc), nk.rnnt_loss_and_grad(*rnnt), nk.rnnt_align(*rnnt)
        return [kernels_run.count(name) for name in ("sum_alignments", "trace_tiles", "cancel_masks")]

    assert counts() == [1, 1, 0]
    ctc[0][0, :, 1:] = rnnt[0][..., 1:] = -1e20
    assert counts() == [2, 2, 2]
