from __future__ import annotations

import doctest
import math
import os

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._ops.joiner import passes
from numba_kernels._runtime import settings

from .support import awkward
from .support.joiner import PROMISED, assert_as_promised, joiner_batch
from .support.numerics import (
    FLOATS,
    HALVES,
    assert_close,
    assert_is_gradient,
    peak_bytes,
    wide,
    working,
)
from .support.processes import ROOT, run_code

ACTIVATIONS = ["tanh", "relu", None]
RAGGED = [1, 9, 3, 20, 7], [4, 0, 19, 9, 7]


def check(batch, **options):
    loss, grads = nk.rnnt_joiner_loss_and_grad(*batch, **options)
    expected = nk.reference.rnnt_joiner_loss_and_grad(*batch, **options)
    assert loss.dtype == working(batch[0].dtype)
    assert all(x is None or grad.dtype == x.dtype for grad, x in zip(grads, batch, strict=False))
    forward_options = {key: options[key] for key in options.keys() - {"fastemit_lambda", "grad_scale"}}
    for actual in (loss, nk.rnnt_joiner_loss(*batch, **forward_options)):
        assert_close(actual, expected[0], "softmax", np.maximum(1, np.abs(expected[0])))
    assert_as_promised(grads, expected[1])
    return loss, grads


@pytest.fixture
def resize(monkeypatch):
    """Call this with new values for the constants in `passes`."""

    def change(**constants):
        for name, value in constants.items():
            monkeypatch.setattr(passes, name, value)

    return change


@pytest.fixture
def visited(monkeypatch, kernels_run):
    """The sizes of the backward pass's tiles: with kept logits, with recomputed ones, and added later.

    They show in the order of NumPy's products and our kernels.
    """
    sizes = {"kept": [], "recomputed": [], "added": []}
    kernels = settings.reported
    kernels_before_product = [0]
    plain = np.matmul

    def matmul(a, b, out):
        if kernels[-1:] == ["spread_tile_gradient"]:
            followed_a_product = kernels_before_product[-1] == len(kernels) - 1
            kind = "recomputed" if followed_a_product else "kept"
            sizes["added" if "lower_floor" in kernels else kind].append(len(b))
        kernels_before_product.append(len(kernels))
        return plain(a, b, out=out)

    monkeypatch.setattr(np, "matmul", matmul)
    return sizes


@pytest.mark.parametrize("module", [nk, nk.reference], ids=["kernel", "twin"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_against_finite_differences(module, activation, rng):
    batch = joiner_batch(rng, [3, 2], [2, 1], 2, 3, "float64")
    grads = module.rnnt_joiner_loss_and_grad(*batch, activation=activation)[1]
    for i, grad in enumerate(grads):

        def loss(x, i=i):
            return module.rnnt_joiner_loss(*batch[:i], x, *batch[i + 1 :], activation=activation)

        assert_is_gradient(grad, loss, batch[i])


def test_it_is_the_rnnt_loss_of_the_joiners_logits(rng):
    encoder, predictor, weight, bias, *rest = batch = joiner_batch(rng, *RAGGED, dtype="float64")
    logits = np.tanh(encoder[:, :, None] + predictor[:, None]) @ weight.T + bias
    assert_close(nk.rnnt_joiner_loss(*batch), nk.rnnt_loss(logits, *rest), "softmax")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "relu", "reduction": "none", "blank": -1, "fastemit_lambda": 0.1},
        {"activation": None, "reduction": "sum", "blank": 2, "grad_scale": -3.0},
    ],
    ids=str,
)
def test_ragged_batches(dtype, options, rng, either_path):
    batch = joiner_batch(rng, *RAGGED, dtype=dtype, blank=options.get("blank", 0))
    _, grads = check(batch, **options)
    assert not any(grads[i][np.isnan(batch[i])].any() for i in (0, 1))
    check([*batch[:3], None, *batch[4:]], **options)


@pytest.mark.parametrize(
    ("width", "classes"), [(0, 3), (1, 2), (15, 31), (16, 32), (33, 65), (257, 513), (600, 2050)]
)
def test_widths_around_a_vector_and_a_stripe(width, classes, rng, either_path):
    check(joiner_batch(rng, [4, 2], [3, 5], width, classes))


@pytest.mark.parametrize("rows", [1, 7, 64])
@pytest.mark.parametrize(("kept_cells", "paths"), [(0, "recomputed"), (70, "kept recomputed"), (200, "kept")])
def test_tiles_and_kept_logits_cut_anywhere(rows, kept_cells, paths, rng, resize, visited):
    resize(MOST_ROWS=rows, KEPT_BYTES=kept_cells * 6 * 8)
    check(joiner_batch(rng, *RAGGED, dtype="float64"), reduction="none", fastemit_lambda=0.5)
    assert [kind for kind in ("kept", "recomputed") if visited[kind]] == paths.split()
    assert max(visited["kept"] + visited["recomputed"]) == rows


def test_kept_logits_save_a_product(rng, resize, monkeypatch):
    batch, products, plain = joiner_batch(rng, [3], [2]), [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *arrays, out: products.append(plain(*arrays, out=out)))
    nk.rnnt_joiner_loss_and_grad(*batch)
    assert len(products) == 3
    resize(KEPT_BYTES=0)
    nk.rnnt_joiner_loss_and_grad(*batch)
    assert len(products) == 3 + 4


def unfused_gradients(encoder, predictor, weight, bias, *samples, activation="tanh", **options):
    """In float64. The twin is slow on long samples, and its flows are less accurate than the promise."""
    hidden, slope = np.nan_to_num(wide(encoder)[:, :, None] + wide(predictor)[:, None]), 1
    if activation == "tanh":
        hidden, slope = np.tanh(hidden), np.cosh(hidden) ** -2
    elif activation == "relu":
        hidden, slope = np.maximum(hidden, 0), hidden > 0
    grad = nk.rnnt_loss_and_grad(hidden @ wide(weight).T + wide(bias), *samples, **options)[1]
    inner = grad @ wide(weight) * slope
    return inner.sum(2), inner.sum(1), np.tensordot(grad, hidden, [range(3)] * 2), grad.sum((0, 1, 2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("frames", "counts", "gain", "options"),
    [
        ([150], [50], 0.0, {}),
        ([200, 90, 5], [60, 75, 40], 0.5, {"activation": "relu"}),
        ([100, 80], [40, 20], 5.0, {}),
        ([120], [40], 1.0, {"fastemit_lambda": 100.0, "activation": None}),
        ([1500], [200], 1.0, {}),
    ],
    ids=["flat", "ragged", "sharp", "FastEmit", "long"],
)
def test_skipping_keeps_the_promise(dtype, frames, counts, gain, options, rng, visited):
    batch = joiner_batch(rng, frames, counts, 8, 6, dtype, gain=gain)
    assert_as_promised(
        nk.rnnt_joiner_loss_and_grad(*batch, **options)[1], unfused_gradients(*batch, **options)
    )
    assert sum(map(sum, visited.values())) < 0.9 * np.dot(frames, np.add(counts, 1))


@pytest.mark.parametrize(("frames", "count"), [(20000, 0), (20000, 2), (1, 20000)])
def test_long_sums_of_equal_terms(frames, count, rng):
    """As in a long silence, where every addition rounds the same way."""
    encoder, predictor, *rest = joiner_batch(rng, [frames], [count])
    batch = *(np.broadcast_to(x[:, :1], x.shape) for x in (encoder, predictor)), *rest
    batch[4][:] = 1
    assert_as_promised(nk.rnnt_joiner_loss_and_grad(*batch)[1], unfused_gradients(*batch))


def confident_batch(margin, dtype):
    """A model that emits label t + 1 at frame t. Its logits are exact, and lead by `margin` on that path."""
    frames, count = 6, 5
    encoder, predictor = np.zeros((1, frames, count + 1)), np.zeros((1, count + 1, count + 1))
    encoder[0, :, 1:] = np.tril(np.ones((frames, count)))
    predictor[0, :count, 1:] = np.eye(count)
    weight, bias = 2 * margin * np.eye(count + 1), np.full(count + 1, -3.0 * margin)
    bias[0] = 0
    layer = [array.astype(dtype) for array in (encoder, predictor, weight, bias)]
    return [*layer, np.arange(1, count + 1)[None], [frames], [count]]


def test_a_confident_model_keeps_relative_accuracy(visited):
    """Its gradients are below the first floor, so the cells off its path matter too."""
    batch = confident_batch(17, "float32")
    loss, grads = nk.rnnt_joiner_loss_and_grad(*batch, activation=None)
    expected = nk.reference.rnnt_joiner_loss_and_grad(*batch, activation=None)
    assert 0 < expected[0] < 1e-5
    assert loss == pytest.approx(expected[0], rel=1e-5, abs=0)
    assert_as_promised(grads, expected[1])
    assert visited["added"]


@pytest.mark.parametrize("leader", [0, 1], ids=["blank", "label"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_cell_far_beyond_rounding(leader, dtype):
    """One path, through two cells with the logits 60 apart."""
    predictor = np.array([[[0, 60], [60, 0]]], dtype)[:, 1 - leader :]
    batch = np.zeros((1, 1, 2), dtype), predictor, np.eye(2, dtype=dtype), None, [[1]], [1], [leader]
    loss, grads = nk.rnnt_joiner_loss_and_grad(*batch, activation=None)
    assert loss == pytest.approx((1 + leader) * math.exp(-60), rel=PROMISED[np.dtype(dtype)], abs=0)
    assert_as_promised([grads[1]], [math.exp(-60) * (1 - wide(predictor) / 30)])


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("with_bias", [False, True])
def test_the_bounds_mend_any_first_floor(activation, with_bias, rng, resize, visited):
    resize(FIRST_FLOOR=0.3 / 1e-5)
    batch = joiner_batch(rng, [40, 25], [12, 20])
    check([*batch[:3], batch[3] if with_bias else None, *batch[4:]], activation=activation)
    assert sum(visited["added"]) > sum(visited["kept"])


def test_an_unlikely_cell_with_a_huge_hidden_value(rng, visited):
    """The weight ignores this feature, so it reaches nothing but the weight's gradient."""
    encoder, predictor, weight, *_ = batch = joiner_batch(rng, [30], [20], 3, gain=0.3)
    weight[:, 0], encoder[0, :, 0], predictor[0, :, 0] = 0, -1e12, -1e12
    encoder[0, 0, 0], predictor[0, 20, 0] = 5e11, 5e11
    check(batch, activation="relu")
    assert visited["added"]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_stays_in_its_sample(activation, rng):
    batch = joiner_batch(rng, [5] * 3, [3] * 3)
    options = {"activation": activation, "reduction": "none"}
    clean = nk.reference.rnnt_joiner_loss_and_grad(*batch, **options)
    batch[0][1, 2, 0] = np.nan
    loss, grads = nk.rnnt_joiner_loss_and_grad(*batch, **options)
    assert np.isnan(loss[1])
    assert_close(loss[::2], clean[0][::2], "softmax")
    assert_as_promised([grad[::2] for grad in grads[:2]], [grad[::2] for grad in clean[1][:2]])
    expected = nk.reference.rnnt_joiner_loss_and_grad(*batch, **options)[1]
    for grad, right in zip(grads, expected, strict=True):
        np.testing.assert_array_equal(np.isnan(grad), np.isnan(right))
    assert not grads[0][1, 5:].any()


def test_a_sample_with_no_path(rng):
    batch = joiner_batch(rng, [5, 4], [2, 2])
    batch[3][5], batch[4][:, :2] = -np.inf, [[1, 2], [3, 5]]
    loss, grads = nk.rnnt_joiner_loss_and_grad(*batch, reduction="none")
    assert loss[1] == np.inf
    assert not grads[0][1].any()
    assert not grads[1][1].any()
    assert_as_promised(grads, nk.reference.rnnt_joiner_loss_and_grad(*batch, reduction="none")[1])


def test_gradients_of_exactly_zero(rng):
    batch = joiner_batch(rng, [40], [20])
    assert not any(grad.any() for grad in check(batch, grad_scale=0.0)[1])
    batch[0] -= 100
    assert not check(batch, activation="relu")[1][0].any()


def test_an_empty_batch():
    batch = np.empty((0, 3, 4), "f4"), np.empty((0, 2, 4), "f4"), np.ones((5, 4), "f4"), np.ones(5, "f4")
    batch += np.empty((0, 1), int), [], []
    assert nk.rnnt_joiner_loss(*batch, reduction="sum") == 0
    loss, grads = nk.rnnt_joiner_loss_and_grad(*batch)
    assert np.isnan(loss)
    assert [(grad.shape, grad.any()) for grad in grads] == [(x.shape, False) for x in batch[:4]]


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_mixed_precision_is_scaled_before_it_is_rounded(dtype, rng):
    batch = joiner_batch(rng, [4], [2], gain=1e-7)
    batch[:2] = (x.astype(dtype) for x in batch[:2])
    assert check(batch, grad_scale=65536.0)[1][0].any()


def test_the_same_bits_for_any_thread_count(rng, resize, kernels_run):
    resize(MOST_ROWS=300, KEPT_BYTES=1 << 19)
    batch, outcomes = joiner_batch(rng, [40, 30], [12, 20], 800, 300), set()
    try:
        for threads in (1, 2, 5):
            nk.set_num_threads(threads)
            loss, grads = nk.rnnt_joiner_loss_and_grad(*batch)
            outcomes.add(b"".join(part.tobytes() for part in (loss, *grads)))
    finally:
        nk.set_num_threads(None)
    assert len(outcomes) == 1
    assert kernels_run.count("add_input_gradients") > 6


def test_no_kernel_reads_past_its_arrays(guard_pages, rng, resize):
    resize(MOST_ROWS=16, KEPT_BYTES=20 * 37 * 4, FIRST_FLOOR=1e4)
    encoder, predictor, weight, bias, labels, *lengths = joiner_batch(rng, [2, 3, 7], [0, 2, 4], 33, 37)
    check([encoder[:, :7], predictor[:, :5], weight, bias, labels[:, :4], *lengths], activation="relu")


def test_memory_grows_only_by_the_lattice(rng, resize):
    resize(KEPT_BYTES=1 << 20, MOST_ROWS=256)

    def extra(batch_size):
        batch = joiner_batch(rng, [60] * batch_size, [30] * batch_size, 128, 200)
        # As a recurrent layer leaves them, and a layer that keeps (H, D).
        batch[0], batch[2] = batch[0].swapaxes(0, 1).copy().swapaxes(0, 1), awkward.fortran(batch[2])
        return peak_bytes(lambda: nk.rnnt_joiner_loss_and_grad(*batch)) - sum(x.nbytes for x in batch[:4])

    small, large = extra(4), extra(22)  # both long enough to carry their sums' errors
    assert small < 2 << 20
    assert large - small < 18 * 60 * 31 * 18


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"encoder": np.ones((2, 3))}, ValueError, r"encoder must have shape \(B, T, H\)"),
        ({"encoder": np.ones((2, 3, 5), int)}, TypeError, "encoder must be float16"),
        ({"predictor": np.ones((1, 3, 5))}, ValueError, r"predictor must have shape \(2, U, 5\)"),
        ({"predictor": np.ones((2, 3, 4))}, ValueError, r"predictor must have shape \(2, U, 5\)"),
        ({"predictor": np.ones((2, 2, 5))}, ValueError, "label_lengths must be from 0 to 1"),
        ({"predictor": np.ones((2, 0, 5))}, ValueError, "label_lengths must"),
        ({"weight": np.ones((5, 4))}, ValueError, r"weight must have shape \(D, 5\)"),
        ({"weight": None}, TypeError, "weight must be float16"),
        ({"bias": np.ones(5)}, ValueError, r"bias must have shape \(4,\)"),
        ({"activation": "gelu"}, ValueError, "activation must be 'tanh', 'relu' or None"),
        ({"activation": np.ones(2)}, ValueError, "activation must"),
        ({"input_lengths": [4, 3]}, ValueError, "input_lengths .* got 4 for sample 0"),
        ({"input_lengths": [3, 0]}, ValueError, "input_lengths .* got 0 for sample 1"),
        ({"labels": [[1, 1], [1, 4]]}, ValueError, "labels .* got 4 at position 1 of sample 1"),
        ({"labels": [[1, 3], [1, 1]], "blank": -1}, ValueError, r"blank \(3\).* sample 0"),
        ({"blank": 4}, ValueError, "blank must"),
        ({"fastemit_lambda": -1}, ValueError, "fastemit_lambda must"),
        ({"grad_scale": np.inf}, ValueError, "grad_scale must"),
        ({"reduction": "avg"}, ValueError, "reduction must"),
    ],
)
def test_errors(change, error, message):
    good = {"encoder": np.ones((2, 3, 5)), "predictor": np.ones((2, 3, 5)), "weight": np.ones((4, 5))}
    good |= {"bias": np.ones(4), "labels": [[1, 1], [1, 1]], "input_lengths": [3, 3], "label_lengths": [2, 2]}
    with pytest.raises(error, match=message):
        nk.rnnt_joiner_loss_and_grad(**good | change)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_fork_while_other_threads_multiply():
    output = run_code(
        """
        import faulthandler, os, threading, time
        import numpy as np, numba_kernels as nk
        from tests.support.joiner import joiner_batch
        batch = joiner_batch(np.random.default_rng(0), [40], [24], 512, 512)
        def loss():
            return nk.rnnt_joiner_loss_and_grad(*batch)[0]
        def keep_calling():
            while not done.is_set():
                losses.append(loss())
        losses, done = [loss()], threading.Event()
        faulthandler.dump_traceback_later(120, exit=True)
        threads = [threading.Thread(target=keep_calling) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(8):
            time.sleep(0.02)
            if not (child := os.fork()):
                os._exit(0 if np.isclose(loss(), losses[0]) else 1)
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        for thread in threads:
            thread.join()
        print(len(losses) > 2, np.allclose(losses, losses[0]))
        """,
        OPENBLAS_NUM_THREADS=2,
    )
    assert output == "True True"


def test_the_example_in_the_docs():
    results = doctest.testfile(str(ROOT / "docs" / "joiner.md"), module_relative=False, encoding="utf-8")
    assert results.attempted
    assert not results.failed


def test_sums_over_many_tiles(rng, resize):
    """With a cell in each tile, this sample has as many tiles as one of millions of cells."""
    resize(MOST_ROWS=1)
    encoder, *rest = joiner_batch(rng, [6000], [0])
    batch = np.broadcast_to(encoder[:, :1], encoder.shape), *rest
    assert_as_promised(nk.rnnt_joiner_loss_and_grad(*batch)[1], unfused_gradients(*batch))
