"""Operands of any strides, which kernels see through windows, at sizes that take several windows."""

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._core.sequences import as_operand
from numba_kernels._core.windows import ENDLESS

from .support.awkward import protected_view
from .support.numerics import assert_close, assert_same_bits, peak_bytes, random_values

LENGTHS = [1, 2, 2, 3, 3, 5, 17, 40, 130, 700, 2300]
seeds = pytest.mark.parametrize("seed", range(12))


def some_shape(rng, ndim=None):
    while True:
        shape = tuple(rng.choice(LENGTHS, ndim or rng.integers(1, 6)).tolist())
        if np.prod(shape) <= 30_000:
            return shape


def some_view(rng, shape, dtype, *, broadcasts=True):
    """Random values, with each axis padded, stepped, reversed or broadcast, and the axes in any order."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    kinds = rng.choice(5 if broadcasts else 4, len(shape), p=None if broadcasts else [0.55, 0.15, 0.15, 0.15])
    room = [(n, n + 1, 2 * n, n, 1)[kind] for n, kind in zip(shape, kinds, strict=True)]
    whole = random_values(rng, [room[axis] for axis in order], dtype).transpose(np.argsort(order))
    cuts = (slice(None), slice(1, None), slice(None, None, 2), slice(None, None, -1), slice(None))
    view = whole[tuple(cuts[kind] for kind in kinds)]
    return np.broadcast_to(view, shape) if broadcasts else view


def cases(seed, count=20, ndim=None):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        yield rng, some_shape(rng, ndim), rng.choice(["f2", "f4", "f8"])


@pytest.mark.parametrize(
    ("view", "run", "axes"),
    [
        (lambda x: x[:, 1:], 299, [299, 4, 200, 1200]),
        (lambda x: x[:, ::2], 1, [30_000, 8]),
        (lambda x: x[:, :3], 3, [3, 4, 200, 1200]),
        (lambda x: np.broadcast_to(x[:, :1], (200, 5)), 1, [5, 0, 200, 1200]),
    ],
)
def test_axes_that_continue_each_other_are_one(view, run, axes):
    seen = as_operand(view(np.empty((200, 300), "f4")))
    assert (bool(seen.mover), seen.run, seen.axes[: len(axes) + 1].tolist()) == (True, run, [*axes, ENDLESS])


@seeds
def test_element_wise_ops(seed, either_path):
    for rng, shape, dtype in cases(seed):
        x, y, g = (some_view(rng, shape, dtype) for _ in range(3))
        out = some_view(rng, shape, dtype, broadcasts=False)
        assert_same_bits(nk.copysign(x, y, out), np.copysign(x, y))
        expected = nk.reference.copysign_grad(x, y, g)[0].astype(dtype)
        assert_same_bits(nk.copysign_grad(x, y, g, out=out)[0], expected)
        small = x[tuple(slice(1 if rng.random() < 0.5 else None) for _ in shape)]
        assert_close(nk.copysign_grad(small, y, g)[0], nk.reference.copysign_grad(small, y, g)[0], "sum")


@seeds
def test_reductions(seed, either_path):
    for rng, shape, dtype in cases(seed):
        x, g, mask = some_view(rng, shape, dtype), some_view(rng, shape, dtype), some_view(rng, shape, bool)
        axes = tuple(np.flatnonzero(rng.random(len(shape)) < 0.5))
        out = some_view(rng, shape, dtype, broadcasts=False)
        where = mask if rng.random() < 0.5 else None
        y = nk.log_softmax(x, axes, where=where)
        assert_close(y, nk.reference.log_softmax(x, axes, where=where), "softmax")
        assert_same_bits(nk.log_softmax(x, axes, where=where, out=out), y)
        expected = nk.reference.logsumexp(x, axes, where=where)
        assert_close(nk.logsumexp(x, axes, where=where), expected, "softmax", np.maximum(1, np.abs(expected)))
        size = np.abs(x) * (np.abs(g) + np.abs(x.astype("f8") * g).sum(axes, keepdims=True))
        assert_close(
            nk.softmax_grad(x, g, axes, out=out), nk.reference.softmax_grad(x, g, axes), "softmax", size
        )

        axis = rng.integers(len(shape))
        labels = rng.integers(-1, shape[axis], np.delete(shape, axis))
        options = {
            "ignore_index": -1,
            "reduction": "none",
            "weight": np.linspace(0, 1, shape[axis], dtype="f2"),
        }
        options["label_smoothing"] = rng.choice([0, 0.25])
        losses, grad = nk.cross_entropy_and_grad(x, labels, axis, **options, out=out)
        expected = nk.reference.cross_entropy_and_grad(x, labels, axis, **options)
        assert_close(losses, expected[0], "softmax", np.maximum(1, expected[0]))
        assert_close(grad, expected[1], "softmax", 1)


@seeds
def test_gathers_and_scatters(seed, either_path):
    for rng, shape, dtype in cases(seed):
        axis = rng.integers(-1, len(shape))
        axis, n = (None, np.prod(shape)) if axis < 0 else (axis, shape[axis])
        x = some_view(rng, shape, dtype)
        index = rng.integers(-n, n, [(), (3,), (2, 2), (19,)][rng.integers(4)])
        expected = x.take(index, axis)
        assert_same_bits(nk.index_select(x, index, axis), expected)
        g = some_view(rng, expected.shape, dtype) if expected.ndim else expected
        for accumulate in (False, True):
            out = some_view(rng, shape, dtype, broadcasts=False)
            sums = (out * accumulate + 0).astype("f4" if dtype == "f2" else dtype, "C")
            np.add.at(sums.reshape(-1) if axis is None else sums, (slice(None),) * (axis or 0) + (index,), g)
            nk.index_select_grad(shape, index, g, axis, out=out, accumulate=accumulate)
            np.testing.assert_array_equal(out, sums.astype(dtype))


@seeds
def test_the_transducer(seed, either_path):
    for rng, shape, dtype in cases(seed, 6, 4):
        batch, frames, cells, classes = shape = (*shape[:3], max(shape[3], 2))
        logits, out = some_view(rng, shape, dtype), some_view(rng, shape, dtype, broadcasts=False)
        rest = np.ones((batch, cells), int), rng.integers(1, frames + 1, batch), rng.integers(0, cells, batch)
        expected = nk.rnnt_loss_and_grad(logits.copy(), *rest)
        assert logits.shape[3] == classes
        for actual, wanted in zip(nk.rnnt_loss_and_grad(logits, *rest, out=out), expected, strict=True):
            assert_same_bits(actual, wanted)


@pytest.mark.parametrize("axis", [0, 1])
def test_views_are_not_copied(axis, rng):
    x, g = rng.standard_normal((2, 700, 900), np.float32)
    y, g, out = x[:, 1:], np.asfortranarray(g[:, 1:]), np.empty((700, 899), "f4")
    for call in (lambda: nk.softmax_grad(y, g, axis, out=out), lambda: nk.copysign(y, g, out)):
        assert peak_bytes(call) < 0.02 * out.nbytes


@pytest.mark.parametrize("inner", [63, 64, 65])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_strided_panel_has_the_bits_of_a_copy(inner, dtype, rng, either_path):
    x = random_values(rng, (17, 64, inner + 1), dtype)[..., 1:]
    labels = rng.integers(0, 64, (17, inner))
    assert_same_bits(
        nk.cross_entropy_and_grad(x, labels, 1)[1], nk.cross_entropy_and_grad(x.copy(), labels, 1)[1]
    )
    expected = nk.softmax(x.copy(), 1)
    assert_same_bits(nk.softmax(x, 1, out=x), expected)


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8"])
def test_vector_moves_stay_within_reversed_stepped_and_transposed_arrays(dtype, at_end, rng):
    for shape in [(3, 7), (4, 8), (8, 8), (9, 17), (33, 15), (19, 300), (300, 19)]:
        for room, view in [
            (shape, lambda a: a[:, ::-1]),
            ((shape[0], 2 * shape[1] - 1), lambda a: a[:, ::2]),
            (shape[::-1], lambda a: a.T),
        ]:
            x = random_values(rng, shape, dtype)
            y, out = (view(protected_view(random_values(rng, room, dtype), at_end)) for _ in range(2))
            expected = nk.copysign(x, y.copy())
            assert_same_bits(nk.copysign(x, y), expected)
            assert_same_bits(nk.copysign(x, y, out), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_transposed_input_that_is_gathered_into_the_result_has_the_bits_of_a_copy(axis, rng, either_path):
    y, g = rng.standard_normal((2, 301, 530), np.float32)
    transposed = np.asfortranarray(g)
    assert_same_bits(nk.softmax_grad(y, transposed, axis), nk.softmax_grad(y, g, axis))
    assert_same_bits(transposed, g)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "c16"])
def test_short_rows_of_every_size_are_gathered_whole(dtype, rng):
    for width in range(1, 35):
        x = protected_view(rng.integers(0, 200, (5, width)).astype(dtype), True)
        assert_same_bits(nk.index_select(x, [4, 0, -1, 2]), x[[4, 0, -1, 2]])


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("n", [65, 96, 197, 1000])
def test_direct_rows_have_the_bits_of_rows_in_windows(n, at_end, rng, either_path, kernels_run):
    y, g, out = (protected_view(random_values(rng, (5, 8, n + 1), "f4"), at_end)[:, 1:, 1:] for _ in range(3))
    stepped = np.empty((5, 7, 2 * n), "f4")[..., ::2]
    mask = rng.random((7, n)) < np.linspace(2, -1, n)
    labels = rng.integers(n, size=(5, 7))
    for call in (
        lambda out: nk.softmax_grad(y, g, out=out),
        lambda out: nk.softmax_grad(y, np.broadcast_to(g[0, 0], y.shape), out=out),
        lambda out: nk.softmax(y, where=mask, out=out),
        lambda out: nk.cross_entropy_and_grad(y, labels, out=out)[1],
    ):
        kernels_run.clear()
        assert_same_bits(call(out), call(stepped))
        assert list(kernels_run) == ["reduce_direct_rows", "reduce_rows"]
