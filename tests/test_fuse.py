"""A fused function returns what the undecorated one does."""

import collections
import math
import operator

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import numba_kernels as nk
import numba_kernels.numpy
import numba_kernels.scipy

from .support.awkward import protected_view
from .support.formulas import (
    adam,
    assert_agrees,
    assert_same,
    check_values,
    gelu,
    layer_norm,
    parts,
    random_arguments,
    random_formula,
)
from .support.ops import SERIAL, THREADED

AWKWARD = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-40, 80.0, -1e30, np.inf, -np.inf, np.nan]
UNARY = [
    *(getattr(np, name) for name in "abs sign square reciprocal negative positive floor ceil rint".split()),
    *(getattr(np, name) for name in "isnan isinf isfinite exp exp2 expm1 log log2 log10 log1p".split()),
    *(np.sqrt, np.tanh, np.sin, np.cos, scipy.special.erf, scipy.special.expit),
    *(np.deg2rad, np.rad2deg, np.trunc, np.signbit, scipy.special.log1p, scipy.special.expm1),
]
BINARY = [
    *(getattr(operator, name) for name in "add sub mul truediv pow mod floordiv lt le gt ge eq ne".split()),
    *(np.copysign, np.maximum, np.minimum, np.logaddexp, scipy.special.xlogy),
]


def normal(rng, *shape, dtype="f4"):
    return rng.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_function_on_awkward_values(dtype):
    def everything(x, y):
        return (*(function(x) for function in UNARY), *(function(x, y) for function in BINARY))

    x, y = np.array(AWKWARD, dtype)[:, None], np.array(AWKWARD, dtype)
    with np.errstate(all="ignore"):
        expected = everything(x, y)
    assert_same(actual := nk.fuse(everything)(x, y), expected)
    for function, part, other in zip(UNARY + BINARY, actual, expected, strict=True):
        # NumPy's choice between two zeros depends on the processor.
        if function not in (np.maximum, np.minimum):
            assert np.array_equal(np.signbit(part[other == 0]), np.signbit(other[other == 0])), function


def test_simple_powers_keep_the_edge_cases_of_power():
    exponents = [-4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 8, 9, -1.5, -0.5, 0.5, 1.5, 2.0]
    assert_agrees(lambda x: tuple(x**exponent for exponent in exponents), np.array(AWKWARD))


def test_masks(rng):
    def masks(a, b, x):
        logical = np.logical_and(a, x), np.logical_or(a, b), np.logical_xor(a, b), np.logical_not(x)
        return a & b, a | (x > 0), a ^ b, ~a, *logical, a * x, a.sum(), a.mean(), np.where(a, x, 0)

    assert_agrees(masks, rng.random(50) < 0.5, rng.random(50) < 0.5, normal(rng, 50).round())


def test_dtypes_promote_as_in_numpy(rng):
    def mixed(x, wide, counts, small):
        scalars = x * 2, x * 2.5, x * np.sqrt(2.0), x * np.float32(3), x + True
        return (
            *scalars,
            x + wide,
            x * counts,
            x + small,
            counts / 2,
            counts > 1,
            np.exp(counts),
            x.astype("f8"),
        )

    assert_agrees(mixed, normal(rng, 9), normal(rng, 9, dtype="f8"), np.arange(9), np.arange(9, dtype="i1"))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_are_rounded_once(rng, dtype):
    x = normal(rng, 3, 5000, dtype=dtype)
    for function in (lambda x: x * x + np.tanh(x), lambda x: (x * x).sum(1)):
        result = nk.fuse(function)(x)
        assert result.dtype == dtype
        np.testing.assert_allclose(
            result.astype("f8"), function(x.astype("f8")), 0.51 * float(ml_dtypes.finfo(dtype).eps), 1e-6
        )


def test_scalars_and_arrays_come_back_as_numpy_returns_them():
    assert_agrees(
        lambda x, y: (x + 1, x.sum(), y.sum(), np.where(x > 0, x, 1), y[0] * 2), np.array(2.0), np.ones(3)
    )
    pair = collections.namedtuple("pair", "a b")
    assert_agrees(lambda x: pair(x + 1, x * 2), np.ones(3))
    assert nk.fuse(lambda x, y: x * y)(2.0, 3) == 6.0


@pytest.mark.parametrize(
    ("shape", "axis", "kernel"),
    [
        ((40, 300), -1, "reduce_direct_rows"),
        ((500, 10), -1, "reduce_tiles"),
        ((300, 40), 0, "reduce_panels"),
        ((300_000,), 0, "merge_sections"),
    ],
)
def test_a_layer_norm_on_every_strategy_has_the_same_bits_with_threads(
    rng, shape, axis, kernel, kernels_run, change_settings
):
    arguments, results = (normal(rng, *shape) + 3, normal(rng, shape[-1]), normal(rng, shape[-1])), []
    for path in (SERIAL, THREADED):
        change_settings(**path)
        results.append(nk.fuse(layer_norm)(*arguments, axis=axis))
    assert kernel in kernels_run
    assert np.array_equal(*results)
    assert_same(results[0], layer_norm(*(part.astype("f8") for part in arguments), axis=axis).astype("f4"))


def test_reductions_over_different_axes(rng):
    def standardised(x):
        rows = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True, ddof=1)
        return rows / abs(rows).max(0), np.var(rows), np.min(x, (0, 1), keepdims=True)

    assert_agrees(standardised, normal(rng, 7, 90, dtype="f8"))


def test_reductions_keep_nan_and_infinities():
    x = np.array([[1, np.nan, 2], [np.inf, 1, 2], [np.inf, -np.inf, 0], [-np.inf] * 3]).repeat(40, 1)
    assert_agrees(
        lambda x: (x.sum(1), x.max(1), x.min(1), nk.logsumexp(x, 1), nk.softmax(x), nk.log_softmax(x)), x
    )


def test_empty_arrays():
    assert_agrees(lambda x: (x + 1, x.sum(0), x.sum(1), nk.logsumexp(x, 0)), np.ones((0, 3)))
    with pytest.raises(ValueError, match="empty axis"):
        nk.fuse(lambda x: x.max(0))(np.ones((0, 3)))


def test_our_own_functions_by_all_their_names(rng):
    inner = nk.fuse(gelu)

    def ours(x, keep):
        softmaxes = nk.softmax(x, where=keep, scale=0.5), nk.scipy.softmax(x, 1), nk.scipy.log_softmax(x, 1)
        sums = nk.logsumexp(x, where=keep), nk.scipy.logsumexp(x, 1), nk.scipy.logsumexp(x, 1, b=x * x)
        return *softmaxes, *sums, nk.copysign(x, -1.0), nk.numpy.copysign(2, x), inner(x)

    assert_agrees(ours, normal(rng, 5, 9), rng.random(9) < 0.7)


def test_views_slices_and_sizes(rng):
    def rotated(x, lengths):
        half, is_live = x.shape[-1] // 2, np.arange(x.shape[1]) < lengths[:, None]
        return (
            x[..., :half] * x[..., half:] / math.sqrt(x.size),
            np.where(is_live, x, 0).T,
            (x[0] + 1)[None, :],
        )

    assert_agrees(rotated, normal(rng, 3, 8), np.array([8, 2, 0]))


def test_a_broadcast_that_is_reduced_takes_no_memory(rng):
    import tracemalloc

    a, b = normal(rng, 200, 200), normal(rng, 200, 200)
    product = nk.fuse(lambda a, b: nk.logsumexp(a[:, :, None] + b, 1))
    assert_same(product(a, b), product.__wrapped__(a, b))
    nk.release_memory()
    tracemalloc.start()
    product(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert a.nbytes <= peak < 4 * a.nbytes


def test_nothing_is_frozen_and_no_size_or_number_compiles_again(rng, caplog):
    class Layer:
        rate, weight = 0.1, normal(rng, 4)

        @nk.fuse
        def apply(self, x, step):
            return x * self.weight * self.rate / math.sqrt(x.shape[0]) + (1.0 if step > 10 else 2.0)

    layer = Layer()
    layer.apply(np.ones((2, 4), "f4"), 0)
    caplog.set_level("DEBUG", "numba_kernels")
    for step in range(5, 15):
        layer.rate, layer.weight, x = step / 7, normal(rng, 4), normal(rng, step, 4)
        assert_same(layer.apply(x, step), layer.apply.__wrapped__(x, step))
    assert not caplog.records


def test_work_in_place_on_an_intermediate_means_what_it_does_in_numpy(rng):
    def accumulated(x, wide):
        y = alias = x * 2
        before = y + 0
        y += wide
        y **= 2
        return before, y, alias + 1

    assert_agrees(accumulated, normal(rng, 2, 5), normal(rng, 5, dtype="f8"))


def test_out_may_overlap_the_inputs(rng):
    x = normal(rng, 6, 6)
    for function, out in [
        (gelu, x),
        (gelu, x.T),
        (lambda x: x - x.mean(0) - x.mean(1)[:, None], x),
        (lambda x: (x - x.sum(0), x.sum(1)), (x, np.empty(6, "f4"))),
    ]:
        expected, result = function(x), nk.fuse(function)(x, out=out)
        assert all(part is goal for part, goal in zip(parts(result), parts(out), strict=True))
        assert_same(result, expected)


def test_a_step_of_adam_in_place(rng):
    p, g, m, v = normal(rng, 4, 3000)
    expected = adam(p, g, m, v := v * v, 3)
    nk.fuse(adam)(p, g, m, v, 3, out=(p, m, v))
    assert_same((p, m, v), expected)


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas(seed):
    rng = np.random.default_rng(seed)
    arguments = random_arguments(rng, ["f4", "f4", "f8"])
    check_values(random_formula(rng, arguments), arguments)


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_against_protected_pages(seed, guard_pages):
    rng = np.random.default_rng(seed)
    arguments = [protected_view(part, guard_pages) for part in random_arguments(rng, ["f4", "f4", "f8"])]
    check_values(random_formula(rng, arguments), arguments)
