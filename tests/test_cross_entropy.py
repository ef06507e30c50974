import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import (
    FLOATS,
    LENGTHS,
    assert_close,
    assert_is_gradient,
    assert_same_bits,
    peak_bytes,
    random_values,
    working,
)  # fmt: skip


def check(logits, labels, axis=-1, **options):
    loss, grad = nk.cross_entropy_and_grad(logits, labels, axis, **options)
    expected_loss, expected_grad = nk.reference.cross_entropy_and_grad(logits, labels, axis, **options)
    assert (loss.dtype, grad.dtype) == (working(logits.dtype), logits.dtype)
    assert_close(loss, expected_loss, "softmax", np.maximum(1, np.abs(expected_loss)))
    mean_over = max(np.sum(labels != -100), 1) if options.get("reduction", "mean") == "mean" else 1
    assert_close(grad, expected_grad, "softmax", 1 / mean_over)
    assert_same_bits(nk.cross_entropy(logits, labels, axis, **options), loss)
    return loss, grad


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("reduction", "smoothing"), [("mean", 0.0), ("sum", 1.0), ("none", 0.2)])
def test_against_the_twin(dtype, axis, reduction, smoothing, rng, either_path):
    for n in LENGTHS:
        logits = random_values(rng, (5, 70, n) if n < 200 else (2, 3, n), dtype)
        labels = rng.integers(0, logits.shape[axis], np.delete(logits.shape, axis))
        labels.flat[1::3] = -100
        np.moveaxis(logits, axis, -1)[labels == -100] = np.nan
        _, grad = check(logits, labels, axis, reduction=reduction, label_smoothing=smoothing)
        assert not np.moveaxis(grad, axis, -1)[labels == -100].any()


@pytest.mark.parametrize("axis", [0, 1])
def test_special_values(axis):
    logits = np.float32([[0, -np.inf, 1], [0, -np.inf, 1], [np.nan, 0, 0], [-np.inf] * 3, [-1e7] * 3])
    loss, _ = check(logits if axis else logits.T.copy(), np.array([0, 1, 1, 1, 1]), axis, reduction="none")
    np.testing.assert_array_equal(loss[1:4], [np.inf, np.nan, np.nan])


def test_a_mean_over_no_rows_is_nan():
    loss, grad = nk.cross_entropy_and_grad(np.ones((2, 3)), [1, 1], ignore_index=1)
    assert np.isnan(loss)
    assert not grad.any()
    assert np.isnan(nk.cross_entropy(np.ones((0, 3)), []))
    assert nk.cross_entropy(np.ones((0, 3)), [], reduction="sum") == 0


@pytest.mark.parametrize(
    ("dtype", "ignored"), [("u1", 255), (">i2", -1), ("u8", 2**64 - 1), ("i8", -(2**63))]
)
def test_label_dtypes(dtype, ignored):
    losses = nk.cross_entropy(
        np.zeros((2, 4)), np.array([3, ignored], dtype), ignore_index=ignored, reduction="none"
    )
    assert_close(losses, [np.log(4), 0], "softmax")


def test_one_row_gives_a_scalar():
    assert type(nk.cross_entropy([1, 2, 3], 0)) is np.float64


def test_the_twin_matches_finite_differences(rng):
    logits, labels, options = rng.standard_normal((4, 3)), [0, -100, 3], {"axis": 0, "label_smoothing": 0.3}
    grad = nk.reference.cross_entropy_and_grad(logits, labels, **options)[1]
    assert_is_gradient(grad, lambda x: nk.reference.cross_entropy(x, labels, **options), logits)


def test_the_loss_allocates_nothing_of_the_logits_size():
    logits = np.zeros((256, 2000), np.float16)
    assert peak_bytes(lambda: nk.cross_entropy(logits, np.zeros(256, int))) < 0.05 * logits.nbytes


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        ([0, 3], {}, IndexError, r"labels must be in \[0, 3\).* got 3 at \(1,\)"),
        ([-1, 0], {}, IndexError, "got -1"),
        ([0, 2**70], {}, IndexError, "labels must be in"),
        ([0.0, 1.0], {}, TypeError, "labels must hold integers"),
        ([0], {}, ValueError, r"labels must have shape \(2,\)"),
        ([0, 0], {"label_smoothing": 1.5}, ValueError, "label_smoothing"),
        ([0, 0], {"reduction": "max"}, ValueError, "reduction"),
        (np.uint64([0, 2**64 - 100]), {}, IndexError, "labels must be in"),
        (np.ones((2, 3), bool), {}, TypeError, "labels must hold integers, or probabilities"),
        ([[0, 1, 0], [1, 0, 0]], {}, ValueError, r"one-hot labels to floats, with labels\.astype"),
        ([0, 0], {"weight": [1, 1]}, ValueError, r"weight must have shape \(3,\)"),
        ([0, 0], {"weight": [1j] * 3}, TypeError, "weight must be"),
        ([0, 0], {"grad_scale": np.inf}, ValueError, "grad_scale must be finite"),
        ([0, 0], {"axis": None}, TypeError, "axis"),
    ],
)
def test_errors_leave_out_intact(labels, options, error, message):
    logits = np.full((2, 3), 7.0)
    with pytest.raises(error, match=message):
        nk.cross_entropy_and_grad(logits, labels, out=logits, **options)
    assert (logits == 7).all()


#: (shape, axis, the kernel that must run)
each_strategy = pytest.mark.parametrize(
    ("shape", "axis", "kernel"),
    [((300, 3), 1, "tiles"), ((40, 4, 3), 1, "tiles"), ((9, 70), 1, "direct_rows"),
     ((3, 5000), 1, "direct_rows"), ((2, 70, 3), 1, "panels"), ((7, 1100), 0, "panels")],
    ids=str,
)  # fmt: skip


def labels_for(shape, axis, rng):
    return rng.integers(0, shape[axis], np.delete(shape, axis))


@each_strategy
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("smoothing", [0.0, 0.3])
def test_weights_and_probabilities(shape, axis, kernel, dtype, smoothing, rng, kernels_run):
    logits = random_values(rng, shape, dtype)
    weight = rng.random(shape[axis])
    labels = labels_for(shape, axis, rng)
    labels.flat[1::3] = -100
    probabilities = nk.reference.softmax(rng.standard_normal(shape), axis).astype(working(dtype))
    weight = weight.astype(working(dtype))
    for targets, options in [
        (labels, {"weight": weight}),
        (probabilities, {}),
        (probabilities, {"weight": weight}),
    ]:
        for reduction in ("none", "mean"):
            arguments = {**options, "label_smoothing": smoothing, "reduction": reduction}
            loss, grad = nk.cross_entropy_and_grad(logits, targets, axis, **arguments)
            expected = nk.reference.cross_entropy_and_grad(logits, targets, axis, **arguments)
            assert_close(loss, expected[0], "softmax")
            assert_close(grad, expected[1], "softmax", None if reduction == "mean" else 1)
            assert_same_bits(nk.cross_entropy(logits, targets, axis, **arguments), loss)
    assert set(kernels_run) - {"weigh_labels"} == {f"reduce_{kernel}"}


@pytest.mark.parametrize("soft", [False, True])
def test_the_weighted_twin_matches_finite_differences(soft, rng):
    logits, options = rng.standard_normal((3, 4)), {"weight": rng.random(4), "label_smoothing": 0.3}
    labels = rng.random((3, 4)) if soft else [0, -100, 3]
    grad = nk.reference.cross_entropy_and_grad(logits, labels, **options)[1]
    assert_is_gradient(grad, lambda x: nk.reference.cross_entropy(x, labels, **options), logits)


@each_strategy
@pytest.mark.parametrize(("dtype", "gap"), [("f4", 24), ("f8", 48)])
@pytest.mark.parametrize("one_hot", [False, True])
def test_a_confident_row_keeps_its_relative_accuracy(shape, axis, kernel, dtype, gap, one_hot, rng):
    labels, logits = labels_for(shape, axis, rng), np.zeros(shape, dtype)
    np.put_along_axis(logits, np.expand_dims(labels, axis), gap, axis)
    losses, grad = nk.cross_entropy_and_grad(
        logits, logits / gap if one_hot else labels, axis, reduction="none"
    )
    rest = (shape[axis] - 1) * np.exp(-float(gap))
    assert_close(losses, np.full(labels.shape, np.log1p(rest)), "softmax", rest * (1 + gap / 16))
    assert_close(grad[logits > 0], np.full(labels.size, -rest / (1 + rest)), "softmax", rest * (1 + gap / 16))


@each_strategy
def test_smoothing_at_the_ends_of_the_range(shape, axis, kernel):
    logits, n, lowest = np.zeros(shape, "f4"), shape[axis], float(np.finfo("f4").min)
    labels = np.full(np.delete(shape, axis), 2)
    np.moveaxis(logits, axis, 0)[:2] = lowest
    assert nk.cross_entropy(logits, labels, axis, label_smoothing=0.1) == pytest.approx(
        -0.2 * lowest / n, rel=1e-5
    )
    np.moveaxis(logits, axis, 0)[0] = -np.inf
    assert nk.cross_entropy(logits, 0 * labels, axis, label_smoothing=1.0) == np.inf


def test_grad_scale_comes_before_the_rounding():
    logits = np.float16([[18] + [0] * 999])
    (loss, grad) = nk.cross_entropy_and_grad(logits, [0], grad_scale=65536)
    plain = nk.cross_entropy(logits, [0])
    assert loss == plain
    np.testing.assert_allclose(grad[0], [-0.9971] + [9.98e-4] * 999, rtol=1e-3)


def test_weights_that_sum_to_zero_have_no_mean():
    loss, grad = nk.cross_entropy_and_grad(np.zeros((2, 2)), [0, -100], weight=[0, 1])
    assert np.isnan([loss, *grad[0]]).all()
    assert not grad[1].any()


@pytest.mark.parametrize("dtype", ["i1", ">f8"])
@pytest.mark.parametrize(("shape", "axis"), [((40, 5), 1), ((40, 100), 1), ((3, 3000), 1), ((70, 90), 0)])
def test_logits_that_are_converted_give_the_result_of_a_copy(dtype, shape, axis, rng):
    logits = rng.integers(-20, 20, shape).astype(dtype)
    labels = rng.integers(shape[axis], size=shape[1 - axis])
    expected = nk.reference.cross_entropy_and_grad(logits, labels, axis, reduction="none")
    found = nk.cross_entropy_and_grad(logits, labels, axis, reduction="none")
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual, wanted, "softmax")
