"""Reductions, shapes and writes under `fuse`, against NumPy's values and against differences."""

import ml_dtypes
import numpy as np
import pytest

import numba_kernels as nk

from .support.formulas import assert_agrees, assert_same, check_gradients

NAN, INF = np.nan, np.inf
AWKWARD_ROWS = np.array(
    [[2, 1, 1, 2], [0, NAN, -1, NAN], [NAN] * 4, [INF, -INF, INF, -INF], [-INF] * 4, [0, -0.0, 0, 0]]
)


def assert_identical(function, *args):
    with np.errstate(all="ignore"):
        expected = function(*args)
    for result, reference in zip(nk.fuse(function)(*args), expected, strict=True):
        assert (type(result), result.dtype, result.shape) == (
            type(reference),
            reference.dtype,
            reference.shape,
        )
        assert repr(result.tolist()) == repr(reference.tolist())


@pytest.mark.filterwarnings("ignore:All-NaN", "ignore:Mean of empty")
@pytest.mark.parametrize("repeats", [1, 50])
def test_reductions_on_ties_nan_and_infinities(repeats):
    def reductions(x):
        plain = np.argmin, np.argmax, np.any, np.all, np.ptp, np.nansum, np.nanmean, np.nanmax, np.nanmin
        norms = [np.linalg.norm(x, order, 1) for order in (None, 1, np.inf)]
        return *(function(x, 1) for function in plain), *norms

    assert_agrees(reductions, AWKWARD_ROWS.repeat(repeats, 1).astype("f4"))


def test_positions_count_in_c_order_whatever_the_layout(rng):
    def positions(x, small):
        return x.argmin(), x.argmax(0, keepdims=True), (x > 1).argmax(), small.argmin(), x.sum().argmax()

    assert_agrees(positions, rng.integers(0, 3, (40, 7, 3)).astype("f8").T, np.int32([2**30 + 1, 2**30]))


def test_a_position_beyond_what_float32_counts():
    rows = np.zeros((4097, 1), "f4")
    columns = np.zeros(4097, "f4")
    rows[-1] = columns[-2] = 1
    assert nk.fuse(lambda a, b: (a + b).argmax())(rows, columns) == 4097**2 - 2


@pytest.mark.filterwarnings("ignore:Mean of empty")
def test_reductions_of_nothing():
    empty = np.ones((0, 3))
    assert_agrees(
        lambda x: (x.any(0), x.all(0), np.nanmean(x, 0), np.linalg.norm(x, axis=0), x[:, 0] @ x), empty
    )
    for function in (np.argmin, np.nanmax, np.ptp):
        with pytest.raises(ValueError, match="empty axis"):
            nk.fuse(function)(empty)


def weighted(x, w):
    by_rows = np.average(x, 1, w), x @ w, np.dot(w, x.T), np.linalg.norm(x * w, axis=-1)
    return *by_rows, np.average(x, weights=x * x), w.dot(w), np.linalg.norm(x, "fro", keepdims=True)


def test_averages_norms_and_products(rng):
    x = rng.standard_normal((5, 7))
    w = rng.random(7)
    assert_agrees(weighted, x, w)
    check_gradients(rng, lambda x, w: sum(part.sum() for part in weighted(x, w)), [x, w])
    closed_over = rng.random((4, 7))
    cube = rng.random((4, 5, 7))
    assert_agrees(lambda w, cube: (closed_over @ w, np.average(cube, (2, 0), closed_over.T)), w, cube)


def test_the_dtypes_of_reductions_of_integers():
    def reductions(n, x):
        return (
            n @ n,
            n @ x,
            np.average(n, weights=n),
            np.average(x, weights=n),
            np.linalg.norm(n),
            np.nansum(n),
        )

    assert_agrees(reductions, np.int8([100, -3, 90]), np.float32([1, 2, 3]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ x[0, :1],
        lambda x: x @ x[:, 0],
        lambda x: np.average(x, 1, x[0, :1]),
        lambda x: np.average(x, 1, x[:1]),
        lambda x: np.broadcast_to(x, (1, 3)),
        lambda x: np.squeeze(x, 0),
        lambda x: np.add(x, 1, out=np.zeros_like(x[:1])),
        lambda x: (x + 1).__setitem__(x[:1] > 0, 0),
        lambda x: (x + 1)[2],
        lambda x: (x + 1)[0, 0, 0],
    ],
)
def test_lengths_that_numpy_does_not_broadcast(function):
    for call in (function, nk.fuse(function)):
        with pytest.raises((ValueError, IndexError, TypeError)) as caught:
            call(np.ones((2, 3)))
        assert "does not offer" not in str(caught.value)


def test_the_gradients_of_the_other_reductions(rng):
    def reductions(x):
        gaps = np.where(x > 1, np.nan, x)
        norms = np.linalg.norm(x, 1, 1) + np.linalg.norm(x, np.inf, 1) + np.ptp(x, 1) + x.argmin(1)
        return norms + sum(function(gaps, 1) for function in (np.nansum, np.nanmean, np.nanmax, np.nanmin))

    check_gradients(rng, reductions, [rng.standard_normal((4, 9))])


def test_a_norm_and_a_deviation_have_the_gradient_0_at_0():
    assert (
        nk.fuse(lambda x: np.linalg.norm(x, axis=1) + x.std(1)).grad(np.zeros((2, 2))).tolist()
        == [[0, 0]] * 2
    )

    @nk.fuse
    def normalised(weight, x):
        x = x * weight
        return (x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + 0.5)

    padded = np.array([[1.0, 2, 4], [0, 0, 0]])
    out_grad = np.array([1.0, 0, 0])
    assert_same(*(normalised.grad(np.ones(3), x, out_grad=out_grad) for x in (padded, padded[:1])))


def slices(x, w):
    y = np.tanh(x) * w - x.mean(0)
    outer = w[:, None] - w
    inner = y[1:-1, ::-2], nk.softmax(y)[:, 0], (outer + outer.T * 2)[1:, 2], np.ones_like(y)[1:] * w
    return *inner, np.diff(y, 2), y[1:][-1, None], y.sum(1, keepdims=True)[2, 0], y[None][1:], y[0, 0, ...]


def test_slices_of_computed_values(rng):
    arguments = [rng.standard_normal((4, 5)), rng.standard_normal(5)]
    assert_agrees(slices, *arguments)
    check_gradients(rng, lambda x, w: slices(x, w)[:3], arguments)


def test_unpacking(rng):
    def likelihood(p, points):
        mu, sigma = p
        x, y, _ = (points * 2).T
        return ((x - mu) / sigma) ** 2 + y

    arguments = [np.array([0.5, 2.0]), rng.random((6, 3))]
    assert_agrees(likelihood, *arguments)
    check_gradients(rng, likelihood, arguments)
    with pytest.raises(ValueError, match="too many values"):
        nk.fuse(likelihood)(np.ones(3), arguments[1])


def test_views(rng):
    def views(x):
        y = x * 2
        total = x.sum()
        moved = y.transpose(1, 2, 0), np.swapaxes(y, 0, -1), np.moveaxis(y, (0, 1), (2, 0))
        resized = (
            np.expand_dims(y, (0, -1)),
            y.squeeze(),
            np.broadcast_to(y, (2, 5, 3)),
            *np.atleast_1d(total, y),
        )
        return *moved, *resized, total.T, np.squeeze(total), np.squeeze(total[None]), np.diff(x > 0.5)

    assert_agrees(views, rng.random((2, 1, 3)))


def filled(x, w):
    y = np.zeros_like(x)
    alias = np.divide(x, w, out=y, where=w > 0.3)
    before = y + np.full_like(x, w[0])
    y[x < -0.5] = 2
    y[x[:, 0] > 0] = w.sum()
    np.diff(y)
    np.clip(y, -1, 3, out=y)
    y %= 1.7
    chosen = np.select([x > 1, x > 0], [w, np.nan_to_num(x)], -1)
    return before, alias, chosen


def test_writes_to_what_the_formula_computes(rng):
    arguments = [rng.standard_normal((6, 5)), rng.random(5)]
    assert_agrees(filled, *arguments)
    check_gradients(rng, filled, arguments)


def test_fills_convert_as_in_numpy():
    def fills(n, x):
        counts = np.ones_like(n)
        counts[x > 1] = -2.7
        flags = np.zeros_like(x, bool)
        flags[...] = 3
        like = np.full_like(n, 2.9), np.ones_like(x.sum()), np.exp(1.0, out=np.zeros_like(x))
        return (
            counts,
            flags,
            *like,
            np.select([x > 1], [x]),
            np.floor(n),
            np.round(n),
            np.nan_to_num(n),
            np.signbit(n),
        )

    assert_agrees(fills, np.int32([1, -2, 3]), np.float32([1, 2, 3]))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_steps_have_the_bits_of_numpys(rng, dtype):
    def steps(x):
        rounded = [np.round(x, decimals) for decimals in (0, 1, 3, -1)]
        return (
            *rounded,
            x % 0.1,
            x // 0.1,
            np.nan_to_num(x * 2),
            np.nan_to_num(x, nan=1, posinf=2, neginf=0.1),
        )

    edges = [NAN, INF, -INF, -0.0, -0.04, np.finfo(dtype).max]
    assert_identical(steps, np.array([*edges, *np.arange(-30, 30) / 20, *rng.normal(0, 30, 200)], dtype))


@pytest.mark.parametrize("function", [np.nansum, np.nan_to_num, np.round])
def test_what_numpy_treats_as_no_float_is_refused(function):
    with pytest.raises(TypeError, match="bfloat16"):
        nk.fuse(function)(np.ones(3, ml_dtypes.bfloat16))


def test_round_of_an_integer_with_no_axes():
    assert_identical(lambda n: (np.round(n), n.round(2), np.round(n[()])), np.array(3))
