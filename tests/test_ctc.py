"""The CTC loss and its gradient."""

import itertools
import math

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._core.windows import WINDOW
from numba_kernels._ops.ctc import plan

from .support import awkward
from .support.numerics import (
    FLOATS,
    assert_close,
    assert_is_gradient,
    assert_same_bits,
    peak_bytes,
    wide,
    working,
)

every_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
both_precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])
either_input = pytest.mark.parametrize("from_logits", [True, False])


def batch(rng, frames=40, classes=7, count=13, dtype="float64", sharpness=1, blank=0):
    """Four ragged samples with poisoned padding. One has no labels, and one repeats a single label."""
    x = (sharpness * rng.standard_normal((4, frames, classes))).astype(dtype)
    labels = (blank + rng.integers(1, classes, (4, count))) % classes
    labels[2] = labels[2, 0]
    lengths = np.array([frames, frames // 3 + 1, frames - 1, frames // 2 + 1])
    counts = np.array([count, 0, count // 2, count // 3])
    x[np.arange(frames) >= lengths[:, None]] = np.nan
    labels[np.arange(count) >= counts[:, None]] = -7
    return x, labels, lengths, counts


def alone(x, labels):
    return np.asarray(x)[None], [labels], [len(x)], [len(labels)]


def paths_that_spell(labels, frames, classes, blank):
    paths = itertools.product(range(classes), repeat=frames)
    return [path for path in paths if [c for c, _ in itertools.groupby(path) if c != blank] == list(labels)]


def tiny_cases(rng, count):
    """(the scores, the labels, the blank, every path). Scores are few and whole, so that paths tie."""
    for _ in range(count):
        frames, blank = int(rng.integers(1, 7)), int(rng.integers(3))
        labels = ((blank + rng.integers(1, 3, rng.integers(5))) % 3).tolist()
        x = rng.choice([0.0, -1.0, -2.0, -np.inf], (frames, 3), p=[0.5, 0.3, 0.12, 0.08])
        yield x, labels, blank, paths_that_spell(labels, frames, 3, blank)


def check_with_twin(*arguments, **options):
    options["reduction"] = "none"
    loss, grad = nk.ctc_loss_and_grad(*arguments, **options)
    expected = nk.reference.ctc_loss_and_grad(*arguments, **options)
    assert_close(loss, expected[0], "rnnt")
    # The twin's gradient carries the rounding of float64 logarithms as large as the loss.
    largest = np.abs(expected[0]).max(initial=1, where=np.isfinite(expected[0]))
    assert_close(grad, expected[1], "softmax", largest if grad.itemsize == 8 else 1)
    assert_same_bits(nk.ctc_loss(*arguments, **options), loss)
    return loss, grad


@pytest.mark.parametrize("module", [nk, nk.reference], ids=["kernels", "twin"])
def test_against_every_path(module, rng):
    for x, labels, blank, paths in tiny_cases(rng, 150):
        total, flows = 0.0, np.zeros(x.shape)
        for path in paths:
            total += (weight := np.exp(x[range(len(x)), path].sum()))
            flows[range(len(x)), path] += weight
        loss, grad = module.ctc_loss_and_grad(*alone(x, labels), blank=blank, from_logits=False)
        assert_close(loss, -math.log(total) if total else np.inf, "softmax", 10)
        assert_close(grad[0], -flows / (total or 1), "softmax", 10)
        assert (grad[0][flows == 0] == 0).all()


@either_input
def test_the_gradient_is_that_of_what_was_passed(from_logits, rng):
    x, *rest = batch(rng, 7, 4, 3)
    grad = nk.ctc_loss_and_grad(x, *rest, from_logits=from_logits)[1]
    assert_is_gradient(grad, lambda x: nk.ctc_loss(x, *rest, from_logits=from_logits), x)


@every_float
@either_input
@pytest.mark.parametrize(("classes", "blank"), [(2, 0), (7, -1), (70, 33), (2 * WINDOW + 5, WINDOW)])
def test_ragged_batches(dtype, from_logits, classes, blank, rng):
    arguments = batch(rng, classes=classes, dtype=dtype, blank=blank)
    loss, grad = check_with_twin(*arguments, blank=blank, from_logits=from_logits)
    assert (loss.dtype, grad.dtype) == (working(dtype), dtype)
    assert np.isfinite(loss).all()
    assert (grad[np.isnan(wide(arguments[0]))] == 0).all()


def test_bands_of_every_width(rng):
    for count in range(1, 20):
        for spare in (1, 2, 5, 34):
            check_with_twin(*batch(rng, count + spare, 30, count))


@both_precisions
@pytest.mark.parametrize(("frames", "count", "sharpness"), [(2000, 500, 1), (300, 90, 30), (100, 30, 1e4)])
def test_long_and_sharp_samples(dtype, frames, count, sharpness, rng):
    assert np.isfinite(check_with_twin(*batch(rng, frames, 9, count, dtype, sharpness))[0]).all()


def test_the_only_path_may_be_far_below_its_frames_best_state():
    x = np.array([[0, -5000.0], [0, -np.inf], [0, -np.inf], [-np.inf, 0]])
    loss, grad = nk.ctc_loss_and_grad(*alone(x, [1, 1]), from_logits=False)
    assert_close(loss, 5000, "softmax")
    assert_same_bits(-grad[0] + 0.0, np.eye(2)[[1, 0, 0, 1]])


@both_precisions
def test_masks_of_the_lowest_finite_value(dtype, rng):
    lowest, x = np.finfo(dtype).min, rng.standard_normal((6, 4)).astype(dtype)
    masked, removed = (np.where(np.eye(6, 4, dtype=bool), value, x) for value in (lowest, -np.inf))
    for got, wanted in zip(
        *(nk.ctc_loss_and_grad(*alone(x, [1, 2])) for x in (masked, removed)), strict=True
    ):
        assert_close(got, wanted, "softmax")
    loss, grad = nk.ctc_loss_and_grad(*alone(np.array([[0, lowest]], dtype), [1]))
    assert_close(loss, -lowest, "softmax")
    assert grad.tolist() == [[[1, -1]]]


@both_precisions
@pytest.mark.parametrize("margin", [18, 40, 80])
def test_confident_samples_keep_relative_accuracy(dtype, margin):
    # Each frame has one class that keeps the labels, or none, and the others lose them.
    x, small = (margin * np.eye(4)[[1, 0, 2]]).astype(dtype), math.exp(-margin)
    loss, grad = nk.ctc_loss_and_grad(*alone(x, [1, 2]))
    assert_close(loss, 3 * math.log1p(3 * small) - math.log1p(2 * small + 2 * small**2), "rnnt")
    assert_close(grad[0, 0, 1], -3 * small / (1 + 3 * small) + small**2, "rnnt")


def test_only_a_confident_sample_is_summed_again(monkeypatch, rng):
    confident, usual = alone(40 * np.eye(4)[[1, 0, 2]], [1, 2]), batch(rng)
    losses = [nk.ctc_loss(*arguments) for arguments in (confident, usual)]
    monkeypatch.setitem(plan._CONFIDENT, 8, 0.0)
    assert abs(nk.ctc_loss(*confident) / losses[0] - 1) > 0.1
    assert_same_bits(nk.ctc_loss(*usual), losses[1])
    monkeypatch.setitem(plan._CONFIDENT, 8, np.inf)
    check_with_twin(*usual)


@both_precisions
def test_a_loss_from_logits_is_never_negative(dtype, rng):
    x = np.zeros((200, 3, 2), dtype)
    x[:, 1, 1], x[:, ::2] = 200, rng.standard_normal((200, 2, 2))
    losses = nk.ctc_loss(x, [[1]] * 200, [3] * 200, [1] * 200, reduction="none")
    assert not np.signbit(losses).any()
    assert losses.max() < 1e-14
    shared = nk.ctc_loss(*alone(np.array([[0, 17], [0, 17]], dtype), [1]))
    assert shared == pytest.approx((1 + math.exp(17)) ** -2, rel=1e-6, abs=0)


@either_input
def test_samples_without_a_path_or_with_nan_leave_the_others_alone(from_logits, rng):
    x = rng.standard_normal((7, 4, 5))
    labels, counts = np.array([[1, 2, 2, 3, 4]] * 7), [2, 4, 5, 2, 2, 2, 5]
    x[3, 2], x[4, :, 2], x[5, 3, 1], x[6, 0, 0] = -np.inf, -np.inf, np.nan, np.nan
    loss, grad = check_with_twin(x, labels, [4] * 7, counts, from_logits=from_logits)
    assert np.isfinite(loss[0])
    np.testing.assert_array_equal(loss[1:], [np.inf] * 4 + [np.nan] * 2)
    assert (grad[1:5] == 0).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_unused_class_counts_only_in_the_softmax(value):
    arguments = alone([[0, 0, value]], [1])
    assert np.isnan(nk.ctc_loss(*arguments))
    assert nk.ctc_loss(*arguments, from_logits=False) == 0


@every_float
@either_input
@pytest.mark.parametrize("frames", [0, 4])
def test_samples_of_no_frames(dtype, from_logits, frames, rng):
    x = rng.standard_normal((3, frames, 5)).astype(dtype)
    x[:2] = np.nan
    loss, grad = check_with_twin(x, [[1]] * 3, [0, 0, frames], [0, 1, 1], from_logits=from_logits)
    assert_same_bits(loss[:2], np.array([0, np.inf], loss.dtype))
    assert not grad[:2].any()


def test_reductions_and_empty_batches(rng):
    arguments = batch(rng)
    losses, grad = nk.ctc_loss_and_grad(*arguments, reduction="none")
    for reduction, count in (("sum", 1), ("mean", 4)):
        results = nk.ctc_loss_and_grad(*arguments, reduction=reduction, grad_scale=-8)
        assert_close(results[0], losses.sum() / count, "sum")
        assert_close(results[1], -8 * grad / count, "sum")
    empty = [array[:0] for array in arguments]
    assert nk.ctc_loss_and_grad(*empty)[1].shape == (0, 40, 7)
    assert nk.ctc_loss(*empty, reduction="sum") == 0
    assert np.isnan(nk.ctc_loss(*empty))


def test_the_scale_comes_before_rounding_to_16_bits():
    grad = nk.ctc_loss_and_grad(*alone(np.float16([[18] + [0] * 999]), []), grad_scale=65536)[1]
    assert_close(grad[0, 0, 1:], np.full(999, 65536 / (math.exp(18) + 999)), "softmax")


@pytest.mark.parametrize("form", awkward.WRITABLE_FORMS, ids=lambda form: form.__name__)
def test_rows_wider_than_a_window_in_any_layout(form, rng):
    x, *rest = batch(rng, 6, WINDOW + 9, 3, "float32")
    expected, out = nk.ctc_loss_and_grad(x, *rest)[1], form(x.copy())
    assert_same_bits(nk.ctc_loss_and_grad(out, *rest, out=out)[1], expected)


def test_time_major_logits_are_not_copied(rng):
    x, *rest = batch(rng, 100, 3000, 5, "float32")
    view = np.ascontiguousarray(x.transpose(1, 0, 2)).transpose(1, 0, 2)
    grad = nk.ctc_loss_and_grad(view, *rest)[1]
    assert_same_bits(grad, nk.ctc_loss_and_grad(x, *rest)[1])
    assert grad.strides == view.strides
    assert peak_bytes(lambda: nk.ctc_loss(view, *rest)) < 0.05 * x.nbytes


def test_the_same_bits_at_any_thread_count(rng, monkeypatch):
    arguments, results = batch(rng, 900, 40, 400, "float32", 5), []
    try:
        for threads in (1, 2, 5):
            nk.set_num_threads(threads)
            results.append([*nk.ctc_loss_and_grad(*arguments, reduction="none"), *nk.ctc_align(*arguments)])
        monkeypatch.setattr(plan, "threads_for", lambda work: 1)  # fewer workspaces than threads
        results.append([*nk.ctc_loss_and_grad(*arguments, reduction="none"), *nk.ctc_align(*arguments)])
    finally:
        nk.set_num_threads(None)
    for other in results[1:]:
        for got, wanted in zip(other, results[0], strict=True):
            assert_same_bits(got, wanted)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"logits": np.zeros((1, 3, 2, 4))}, ValueError, r"shape \(B, T, D\)"),
        ({"logits": np.zeros((3, 1, 4))}, ValueError, r"\(B, T, D\) = \(3, 1, 4\).* swapaxes\(0, 1\)"),
        ({"logits": np.zeros((1, 3, 4), int)}, TypeError, "logits must be float"),
        ({"labels": [[1, 0]]}, ValueError, "differ from blank"),
        ({"labels": [[1, 4]]}, ValueError, "got 4 at position 1"),
        ({"input_lengths": [-1]}, ValueError, "input_lengths must be from 0 to 3"),
        ({"input_lengths": [4]}, ValueError, "input_lengths must be from 0 to 3"),
        ({"label_lengths": [3]}, ValueError, "label_lengths must be from 0 to 2"),
        ({"blank": 4}, ValueError, "blank must be in"),
    ],
)
def test_errors_come_before_the_first_write(change, error, message):
    good = {"logits": np.zeros((1, 3, 4)), "labels": [[1, 2]], "input_lengths": [3], "label_lengths": [2]}
    out = np.full((1, 3, 4), 7.0)
    with pytest.raises(error, match=message):
        nk.ctc_loss_and_grad(**good | change, out=out)
    assert (out == 7).all()
    with pytest.raises(error, match=message):
        nk.ctc_align(**good | change)
