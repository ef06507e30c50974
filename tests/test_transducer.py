import itertools
import math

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
    wide,
    working,
)  # fmt: skip


def batch_of(rng, frames, counts, classes=6, dtype="float32", blank=0):
    """A ragged batch with NaN and junk labels in its padding, which goes beyond the longest sample."""
    logits = random_values(rng, (len(frames), max(frames) + 1, max(counts) + 2, classes), dtype)
    labels = (rng.integers(1, classes, (len(frames), max(counts) + 2)) + blank) % classes
    for sample, (length, count) in enumerate(zip(frames, counts, strict=True)):
        logits[sample, length:] = logits[sample, :, count + 1 :] = np.nan
        labels[sample, count:] = -(10**9)
    return logits, labels, np.array(frames), np.array(counts)


def check(batch, **options):
    (loss, grad) = nk.rnnt_loss_and_grad(*batch, **options)
    expected = nk.reference.rnnt_loss_and_grad(*batch, **options)
    assert (loss.dtype, grad.dtype) == (working(batch[0].dtype), batch[0].dtype)
    assert_close(loss, expected[0], "softmax", np.maximum(1, np.abs(expected[0])))
    # The twin exponentiates differences of numbers as large as the loss, and is no better than that.
    is_double = grad.dtype == np.float64
    assert_close(grad, expected[1], "rnnt", np.nanmax(np.abs(expected[0]), initial=1) if is_double else None)
    forward_options = {key: options[key] for key in options.keys() - {"fastemit_lambda", "clamp"}}
    assert_same_bits(nk.rnnt_loss(*batch, **forward_options), loss)
    return loss, grad


def all_paths(log_probs, labels):
    """{the frame of each label: log-probability}, earliest frames first. The blank is class 0."""
    paths = {}
    for frames in itertools.combinations_with_replacement(range(len(log_probs)), len(labels)):
        blanks = sum(log_probs[t, np.searchsorted(frames, t, "right"), 0] for t in range(len(log_probs)))
        paths[frames] = blanks + sum(log_probs[t, u, labels[u]] for u, t in enumerate(frames))
    return paths


@pytest.mark.parametrize("module", [nk, nk.reference], ids=["kernel", "twin"])
@pytest.mark.parametrize(("frames", "count"), [(1, 0), (1, 3), (4, 0), (2, 5), (5, 3), (4, 4)])
def test_against_enumerated_paths(module, frames, count, rng):
    logits, labels = rng.standard_normal((frames, count + 1, 4)), rng.integers(1, 4, count)
    paths = all_paths(nk.reference.log_softmax(logits), labels)
    batch = logits[None], labels[None], [frames], [count]
    assert_close(module.rnnt_loss(*batch), -np.logaddexp.reduce(list(paths.values())), "softmax")
    best_frames, log_prob = module.rnnt_align(*batch)
    assert tuple(best_frames[0]) == max(paths, key=paths.get)
    assert_close(log_prob, [max(paths.values())], "softmax")


@pytest.mark.parametrize("module", [nk, nk.reference], ids=["kernel", "twin"])
@pytest.mark.parametrize("from_logits", [True, False])
def test_against_finite_differences(module, from_logits, rng):
    logits, *rest = batch_of(rng, [3, 2], [2, 1], 3, "float64")
    grad = module.rnnt_loss_and_grad(logits, *rest, from_logits=from_logits)[1]
    assert_is_gradient(grad, lambda x: module.rnnt_loss(x, *rest, from_logits=from_logits), logits)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "none", "blank": -1, "fastemit_lambda": 0.1},
        {"reduction": "sum", "blank": 2, "from_logits": False, "fastemit_lambda": 0.5},
        {"clamp": 0.05},
        {"clamp": 0.05, "from_logits": False},
    ],
    ids=str,
)
def test_ragged_batches(dtype, options, rng, either_path):
    batch = batch_of(rng, [1, 9, 3, 20, 7], [4, 0, 19, 9, 7], 6, dtype, options.get("blank", 0))
    _, grad = check(batch, **options)
    assert not grad[np.isnan(batch[0])].any()


@pytest.mark.parametrize("n", LENGTHS[1:-2])
def test_classes_and_diagonals_around_the_vector_width(n, rng):
    check(batch_of(rng, [4], [3], n))
    batch = batch_of(rng, [min(n, 33) + 1], [n - 1])
    check(batch)
    assert_same_bits(nk.rnnt_align(*batch)[0], nk.reference.rnnt_align(*batch)[0])


@pytest.mark.parametrize(
    ("dtype", "offset"), [("f4", 0), ("f4", -1e7), ("f8", -1e7), ("f2", 0), ("f2", -6e4)]
)
@pytest.mark.parametrize("frames", [1, 300, 20000])
def test_the_closed_form_for_equal_logits(dtype, offset, frames):
    count, classes = 30, 5
    logits = np.full((1, frames, count + 1, classes), offset, dtype)
    loss, grad = nk.rnnt_loss_and_grad(logits, [[1] * count], [frames], [count])
    exact = (frames + count) * math.log(classes) - math.log(math.comb(frames + count - 1, count))
    assert loss == pytest.approx(exact, rel=1e-6)
    if dtype != "f2":  # every path visits frames + count cells, and an unused class has 1 / classes of each
        assert wide(grad[..., 2]).sum() == pytest.approx((frames + count) / classes, rel=1e-6)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_logits_in_the_hundreds(dtype, rng):
    logits, *rest = batch_of(rng, [30, 12], [10, 14], 20, dtype)
    check((logits * dtype.type(300), *rest))


@pytest.mark.parametrize("from_logits", [True, False])
def test_impassable_cells_impossible_targets_and_nan(from_logits, rng):
    batch = logits, labels, *_ = batch_of(rng, [5] * 4, [3] * 4)
    logits[0, 2, 1] = logits[0, 0, 0, 0] = -np.inf
    logits[1, :, 1, labels[1, 1]] = -np.inf
    logits[2, 1, 1] = np.nan
    loss, grad = nk.rnnt_loss_and_grad(*batch, from_logits=from_logits, reduction="none")
    np.testing.assert_array_equal(loss[1:3], [np.inf, np.nan])
    assert not grad[0, 2, 1].any()
    assert not grad[1].any()
    assert np.isnan(grad[2, :5, :4, 0]).all()
    assert not grad[2, 5:].any()
    others = check([array[[0, 1, 3]] for array in batch], from_logits=from_logits, reduction="none")
    assert_same_bits(grad[[0, 1, 3]], others[1])
    frames, log_prob = nk.rnnt_align(*batch, from_logits=from_logits)
    assert_same_bits(frames, nk.reference.rnnt_align(*batch, from_logits=from_logits)[0])
    assert (frames[1:3] == -1).all()
    np.testing.assert_array_equal(log_prob[1:3], [-np.inf, np.nan])


def test_alignment_ties_go_to_the_earliest_frame():
    logits = np.broadcast_to([0.3, -1.1, 0.7], (1, 60, 21, 3))
    assert nk.rnnt_align(logits, [[1, 2] * 10 + [9]], [60], [20])[0].tolist() == [[0] * 20 + [-1]]


def test_an_empty_batch():
    batch = np.empty((0, 3, 2, 4), "f4"), np.empty((0, 1), int), [], []
    assert nk.rnnt_loss(*batch, reduction="sum") == 0
    assert np.isnan(nk.rnnt_loss(*batch))
    assert nk.rnnt_loss_and_grad(*batch)[1].shape == (0, 3, 2, 4)
    assert nk.rnnt_align(*batch)[0].shape == (0, 1)


def test_narrow_integer_dtypes(rng):
    logits, labels, frames, counts = batch_of(rng, [127], [3], 300)
    narrow = np.uint8(labels % 255 + 1), np.int8(frames), np.uint64(counts)
    assert nk.rnnt_loss(logits, *narrow) == nk.rnnt_loss(logits, labels % 255 + 1, frames, counts)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_scratch_is_a_small_part_of_the_logits(dtype):
    batch = np.zeros((2, 60, 31, 500), dtype), [[1] * 30] * 2, [60] * 2, [30] * 2
    assert peak_bytes(lambda: nk.rnnt_loss(*batch)) < 0.05 * batch[0].nbytes
    assert peak_bytes(lambda: nk.rnnt_loss_and_grad(*batch, out=batch[0])) < 0.05 * batch[0].nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_lengths": [3, 0]}, "input_lengths .* got 0 for sample 1"),
        ({"input_lengths": [4, 3]}, "input_lengths .* got 4 for sample 0"),
        ({"input_lengths": np.uint64([3, 2**64 - 1])}, "input_lengths .* sample 1"),
        ({"label_lengths": [2, -1]}, "label_lengths .* sample 1"),
        ({"label_lengths": [2, 3]}, "label_lengths .* sample 1"),
        ({"labels": [[1], [1]]}, "label_lengths .* sample 0"),
        ({"labels": [[1, 1], [1, 4]]}, "labels .* got 4 at position 1 of sample 1"),
        ({"labels": [[1, 1], [-1, 1]]}, "labels .* sample 1"),
        ({"labels": [[1, 3], [1, 1]], "blank": -1}, r"blank \(3\).* sample 0"),
        ({"labels": [1, 1]}, "labels must have shape"),
        ({"labels": [[1, 1]] * 3}, r"\(B, T, U, D\) = \(2, 3, 3, 4\).* swapaxes"),
        ({"blank": 4}, "blank"),
        ({"clamp": 0}, "clamp"),
        ({"clamp": np.nan}, "clamp"),
        ({"fastemit_lambda": -1}, "fastemit_lambda"),
        ({"fastemit_lambda": np.inf}, "fastemit_lambda"),
        ({"reduction": "avg"}, "reduction"),
    ],
    ids=str,
)
def test_errors_leave_out_intact(change, message):
    logits = np.full((2, 3, 3, 4), 7.0)
    good = {"labels": [[1, 1], [1, 1]], "input_lengths": [3, 3], "label_lengths": [2, 2]}
    with pytest.raises(ValueError, match=message):
        nk.rnnt_loss_and_grad(logits, **good | change, out=logits)
    assert (logits == 7).all()


def test_a_loss_from_logits_is_never_negative(rng):
    cells = [[[[0, 3], [40, 0]], [[0, 40], [40, 0]]]]
    for dtype in ("f4", "f8"):
        logits = np.repeat(np.array(cells, dtype), 500, 0)
        logits[1:, 0, 0, 1] = rng.uniform(-9, 9, 499)
        losses = nk.rnnt_loss(logits, [[1]] * 500, [2] * 500, [1] * 500, reduction="none")
        assert 0 <= losses.min() <= losses.max() < 4 * np.finfo(dtype).eps


@pytest.mark.parametrize(("dtype", "gap"), [("f4", 24), ("f8", 48)])
@pytest.mark.parametrize("classes", [2, 29, 700])
def test_confident_edges_keep_their_relative_accuracy(dtype, gap, classes):
    logits = np.zeros((1, 3, 1, classes), dtype)
    logits[..., 0] = gap
    expected = 3 * np.log1p((classes - 1) * np.exp(-float(gap)))
    assert_close(nk.rnnt_loss(logits, [[]], [3], [0]), expected, "softmax", expected * (1 + gap / 16))


@pytest.mark.parametrize("module", [nk, nk.reference], ids=["kernel", "twin"])
@pytest.mark.parametrize(("dtype", "gap"), [("bfloat16", 60), ("f4", 20), ("f4", 60), ("f8", 60)])
@pytest.mark.parametrize("classes", [2, 29, 700])
def test_a_confident_cells_gradient_keeps_its_relative_accuracy(module, dtype, gap, classes):
    """One path, through a cell that the label leads and one that the blank leads."""
    leads = np.eye(classes)[[[[1, 0]]]]
    logits, small = (gap * leads).astype(dtype), 1 / (math.exp(gap) + classes - 1)
    expected = np.where(leads, (1 - classes) * small, small)
    grad = module.rnnt_loss_and_grad(logits, [[1]], [1], [1], out=logits)[1]
    assert_close(grad, expected, "softmax", np.abs(expected) * (1 + gap / 16))


@pytest.mark.parametrize("scale", [65536, -3, 0])
@pytest.mark.parametrize("from_logits", [True, False])
def test_grad_scale_comes_after_the_clamp_and_before_the_rounding(scale, from_logits, rng):
    logits, *rest = batch_of(rng, [4, 2], [2, 3], 40, "float16")
    batch, options = (logits * np.float16(5), *rest), {"clamp": 0.25, "from_logits": from_logits}
    loss, grad = nk.rnnt_loss_and_grad(*batch, **options, grad_scale=scale)
    expected = scale * nk.reference.rnnt_loss_and_grad(*batch, **options)[1]
    assert_same_bits(loss, nk.rnnt_loss(*batch, from_logits=from_logits))
    assert_close(grad, expected, "rnnt")
    tiny = (np.abs(expected) < 2.0**-26 * abs(scale)) & (np.abs(expected) > 1e-6)
    assert grad[tiny].all()
    assert tiny.any() == (scale == 65536)


@pytest.mark.parametrize("classes", [300, 2100])
def test_a_long_class_axis_that_is_strided(classes, rng):
    logits, *rest = batch_of(rng, [3], [2], classes)
    expected, strided = check((logits, *rest))[1], logits.copy("F")
    assert_same_bits(nk.rnnt_loss_and_grad(strided, *rest, out=strided)[1], expected)
