import math

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._compiler import target

from .support.numerics import (
    BFLOAT16,
    FLOATS,
    HALVES,
    LENGTHS,
    assert_close,
    assert_is_gradient,
    assert_same_bits,
    every_pattern,
    peak_bytes,
    random_values,
    wide,
)  # fmt: skip
from .support.peers import import_peer
from .support.softmax_bounds import BACKWARD, FORWARD, check_all_four, check_softmax_family

ROWS, PANELS, BLOCKS = {"reduce_direct_rows"}, {"reduce_panels"}, {"reduce_panels", "merge_sections"}
#: (shape, axis, the kernels that must run)
STRATEGIES = [
    ((4000, 3), -1, {"reduce_tiles"}),
    ((700, 3, 5), 1, {"reduce_tiles"}),
    ((20, 3001), -1, ROWS),
    ((3, 21, 2100), 1, PANELS),
    ((5, 1001, 3), 1, PANELS),
    ((300_001,), 0, BLOCKS),
    ((2, 70_001, 3), 1, BLOCKS),
    ((300, 1100), 0, BLOCKS),
]
each_strategy = pytest.mark.parametrize(
    ("shape", "axis", "kernels"), STRATEGIES, ids=[str(s[0]) for s in STRATEGIES]
)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_lengths_around_the_vector_width(dtype, axis, rng):
    for n in LENGTHS:
        x, g = random_values(rng, (2, 19, n), dtype)
        check_all_four(x * dtype.type(4), g, axis)


@pytest.mark.parametrize("inner", [1, 2, 5])
def test_several_whole_tiles_of_every_short_row(inner, rng):
    for n in range(1, 34):
        check_all_four(*random_values(rng, (2, 600, n, inner), np.dtype("f4")), 1)


@each_strategy
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_strategy(shape, axis, kernels, dtype, rng, kernels_run, either_path):
    x, g = random_values(rng, (2, *shape), dtype)
    check_all_four(x, g, axis)
    assert set(kernels_run) == kernels


@each_strategy
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("name", FORWARD + BACKWARD)
def test_a_16_bit_result_is_the_float32_one_rounded_once(shape, axis, kernels, dtype, name, rng):
    inputs = random_values(rng, (2 if name in BACKWARD else 1, *shape), dtype)
    with np.errstate(over="ignore"):
        expected = getattr(nk, name)(*inputs.astype(np.float32), axis).astype(dtype)
    assert_same_bits(getattr(nk, name)(*inputs, axis), expected)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_16_bit_pattern(dtype):
    x = np.stack([every_pattern(dtype), np.ones(1 << 16, dtype)], -1)
    for name in FORWARD:
        check_softmax_family(name, (x,))
    check_softmax_family("softmax_grad", (np.full_like(x, 0.5), x))


@pytest.mark.parametrize("axis", [None, (), (0, 1), (2, 1), (0, 2), (-1,), np.int8(1)], ids=repr)
def test_several_axes(axis, rng):
    check_all_four(*rng.standard_normal((2, 4, 5, 6)), axis)


@each_strategy
def test_special_values_stay_in_their_rows(shape, axis, kernels):
    for special in (np.nan, np.inf, -np.inf):
        x = np.zeros(shape, np.float32)
        x.flat[x.size // 3] = special
        for name in FORWARD:
            check_softmax_family(name, (x,), axis)
        check_softmax_family("log_softmax_grad", (np.zeros_like(x), x), axis)
    x[...] = -np.inf
    assert np.isnan(nk.softmax(x, axis)).all()
    assert np.isnan(nk.log_softmax(x, axis)).all()
    np.moveaxis(x, axis, 0)[-1] = 0  # now all other blocks hold only -inf
    assert_same_bits(nk.softmax(x, axis), np.exp(x))


def test_nothing_is_clipped_and_an_offset_changes_nothing():
    assert nk.log_softmax(np.float32([0, -1000])).tolist() == [0, -1000]
    assert_close(nk.log_softmax(np.float32([-1e7] * 3)), [-np.log(3)] * 3, "softmax")
    lowest = np.finfo(np.float32).min
    assert nk.softmax(np.float32([[lowest, lowest], [lowest, -lowest]])).tolist() == [[0.5, 0.5], [0, 1]]


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
@pytest.mark.parametrize("shape", [(10**7, 1), (100_000, 1), (40_000, 130)], ids=str)
def test_long_sums_do_not_drift(dtype, shape):
    x = np.full(shape, -0.1, dtype)
    x[0] = 0
    y = nk.softmax(x, 0)
    assert_close(y[0], np.full(shape[1], 1 / (1 + (shape[0] - 1) * np.exp(float(x[1, 0])))), "softmax")
    assert abs(np.ascontiguousarray(y[:, 0]).sum(dtype=np.float64) - 1) < 1e-6


def test_dtypes_and_degenerate_shapes():
    assert_same_bits(nk.softmax([1, 1]), [0.5, 0.5])
    assert_same_bits(nk.softmax([True, True]), [0.5, 0.5])
    assert nk.softmax_grad(np.ones(2, "f2"), np.ones(2, "f4")).dtype == np.float32
    assert nk.softmax_grad(np.ones(2, "f4"), np.ones(2, "i1")).dtype == np.float32
    assert_same_bits(nk.softmax(np.float32(3)), np.float32(1))
    assert nk.log_softmax(3.0) == 0
    for shape in [(0,), (0, 3), (3, 0)]:
        assert nk.log_softmax(np.empty(shape)).shape == shape


@pytest.mark.parametrize("name", FORWARD)
@pytest.mark.parametrize("masked", [False, True])
def test_the_twins_match_finite_differences(name, masked, rng):
    x, g = rng.standard_normal((2, 3, 4))
    where = np.tri(3, 4, dtype=bool) | (not masked)
    forward, backward = getattr(nk.reference, name), getattr(nk.reference, f"{name}_grad")
    grad = backward(forward(x, where=where), g, where=where)
    assert_is_gradient(grad, lambda x: forward(x, where=where)[where] @ g[where], x)


@pytest.mark.parametrize("name", FORWARD + BACKWARD)
def test_a_strided_array_that_is_one_row_is_copied_once(name, rng):
    x = rng.standard_normal(1 << 20, np.float32)[::2]
    others = [np.ones(x.shape, np.float32)] * (name in BACKWARD)
    expected, out = getattr(nk, name)(*others, x.copy()), np.repeat(x, 2)[::2]
    assert_same_bits(getattr(nk, name)(*others, out, out=out), expected)
    assert peak_bytes(lambda: getattr(nk, name)(*others, x, out=x)) < 1.05 * x.nbytes


class TestWhere:
    @pytest.mark.parametrize(
        "mask_shape", [(), (37,), (37, 37), (2, 1, 1, 37), (3, 37, 1), (2, 3, 37, 37)], ids=str
    )
    @pytest.mark.parametrize("axis", [-1, 1, 2, (2, 3), None], ids=str)
    def test_any_broadcast_with_nan_under_the_mask(self, mask_shape, axis, rng, either_path):
        where = np.asarray(rng.random(mask_shape) < 0.7)
        x, g = np.where(where, rng.standard_normal((2, 2, 3, 37, 37), np.float32), np.nan)
        check_all_four(x, g, axis, where)
        check_all_four(x, g, axis, where.copy("F"))

    @each_strategy
    def test_each_strategy(self, shape, axis, kernels, rng):
        x, g = random_values(rng, (2, *shape), BFLOAT16)
        check_all_four(x, g, axis, rng.random(shape) < 0.5)

    @pytest.mark.parametrize(("mask_shape", "kernels"), [((20_000,), ROWS), ((20, 1), PANELS)])
    def test_rows_longer_than_the_mask_buffer(self, mask_shape, kernels, rng, kernels_run):
        check_all_four(*rng.standard_normal((2, 20, 20_000), np.float32), -1, rng.random(mask_shape) < 0.7)
        assert set(kernels_run) == kernels

    @pytest.mark.parametrize("n", [65, 128, 197, 700, 4200])
    def test_rows_that_end_masked(self, n, rng):
        lengths = np.unique(np.r_[: min(n, 140), rng.integers(0, n, 30), n - 1, n])
        where = np.arange(n) < lengths[:, None]
        x, g = np.where(where, rng.standard_normal((2, *where.shape), np.float32), np.nan)
        check_all_four(x, g, -1, where)
        # Rows of a block are read as far as its longest, so other neighbours must give the same bits.
        order = rng.permutation(len(lengths))
        for name in FORWARD + BACKWARD:
            op, inputs = getattr(nk, name), (x, g)[: 1 + (name in BACKWARD)]
            shuffled = op(*(array[order] for array in inputs), where=where[order])
            assert_same_bits(shuffled, op(*inputs, where=where)[order])

    def test_fully_masked_and_nan_rows(self):
        x, where = np.float32([[1, 2], [np.nan, 2]]), np.array([[False, False], [True, False]])
        np.testing.assert_array_equal(nk.softmax(x, where=where), [[0, 0], [np.nan, 0]])
        np.testing.assert_array_equal(nk.log_softmax(x, where=where), [[-np.inf] * 2, [np.nan, -np.inf]])
        for name in BACKWARD:
            np.testing.assert_array_equal(getattr(nk, name)(x, x, where=where), [[0, 0], [np.nan, 0]])

    @pytest.mark.parametrize("mask_shape", [(256, 256), (4, 1, 1, 256), (256, 1)], ids=str)
    @pytest.mark.parametrize("axis", [-1, 1, None])
    def test_the_mask_is_never_expanded(self, mask_shape, axis):
        x, where = np.ones((4, 4, 256, 256), np.float32), np.ones(mask_shape, bool)
        assert peak_bytes(lambda: nk.softmax(x, axis, where=where, out=x)) < 0.01 * x.nbytes


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axis": 2}, np.exceptions.AxisError, "axis 2"),
        ({"axis": (0, -2)}, ValueError, "repeat"),
        ({"axis": 1.0}, TypeError, "axis must be an integer"),
        ({"where": [1.0, 0.0, 1.0]}, TypeError, "where must be bool"),
        ({"where": [0, -10000, 0]}, ValueError, "only 0 and 1.* got -10000"),
        ({"axis": [0, 1]}, TypeError, "a tuple of integers"),
        *(({"scale": scale}, ValueError, "scale must be positive") for scale in (0, -1.0, np.inf, np.nan)),
        ({"scale": "1"}, TypeError, "scale must be a real number"),
        ({"where": [True, False]}, ValueError, r"where must broadcast to shape \(2, 3\), got \(2,\)"),
        ({"where": np.ones((1, 2, 3), bool)}, ValueError, "where must broadcast"),
    ],
)
def test_errors_leave_out_intact(options, error, message):
    out = np.full((2, 3), 7.0)
    with pytest.raises(error, match=message):
        nk.softmax(np.ones((2, 3)), out=out, **options)
    assert (out == 7).all()


@each_strategy
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_a_confident_row_keeps_its_relative_accuracy(shape, axis, kernels, dtype, rng):
    gap = 30 if dtype.itemsize == 4 else 60
    x = rng.integers(-2, 1, shape).astype(dtype) - gap
    top = np.moveaxis(x, axis, 0)[shape[axis] // 3, ...]
    top[...] = 0
    rest = np.apply_along_axis(math.fsum, axis, np.exp(np.where(x < 0, x, -np.inf), dtype="f8"))
    assert (0 < rest).all()
    assert (rest < 1e-7).all()
    # The exponentials themselves are good to (16 + gap) eps.
    scale, expected = rest * (1 + gap / 16), np.log1p(rest)
    assert_close(np.moveaxis(nk.log_softmax(x, axis), axis, 0)[shape[axis] // 3], -expected, "softmax", scale)
    assert_close(nk.logsumexp(x, axis), expected, "softmax", scale)


def test_the_confident_pair():
    assert nk.log_softmax(np.float32([18, 0]))[0] == pytest.approx(-1.523e-8, rel=1e-4)


@each_strategy
def test_no_result_is_subnormal_where_that_is_slow(shape, axis, kernels, rng):
    x, g = 40 * rng.standard_normal((2, *shape), np.float32)
    y = nk.softmax(x, axis)
    labels = np.zeros(np.delete(shape, axis), int)
    results = [y, nk.softmax_grad(y, g / 400, axis), nk.cross_entropy_and_grad(x, labels, axis)[1]]
    subnormal = [(result != 0) & (np.abs(result) < np.finfo("f4").tiny) for result in results]
    assert not (target.current().is_x86 and np.any(subnormal))
    assert np.float32(2e-38) * np.float32(0.25) > 0  # and the caller's mode is back


@each_strategy
@pytest.mark.parametrize("scale", [0.125, 1 / 3, 7])
@pytest.mark.parametrize("name", FORWARD)
def test_scale_is_the_op_on_scaled_logits(shape, axis, kernels, scale, name, rng):
    x, g = rng.standard_normal((2, *shape), np.float32)
    y, expected = getattr(nk, name)(x, axis, scale=scale), getattr(nk.reference, name)(wide(x) * scale, axis)
    assert_close(y, expected, "softmax", np.maximum(np.abs(expected), name != "softmax") * (1 + scale))
    expected = scale * getattr(nk.reference, f"{name}_grad")(y, g, axis)
    size = scale * (np.abs(g) + np.abs(g).sum(axis, keepdims=True)) * (y if name == "softmax" else 1)
    assert_close(getattr(nk, f"{name}_grad")(y, g, axis, scale=scale), expected, "softmax", size)


@pytest.mark.parametrize(("scale", "expected"), [(1e300, [0, 1, 0]), (1e-300, [0.5, 0.5, 0])])
def test_a_scale_beyond_float32(scale, expected):
    x = np.float32([1, 2, -np.inf])
    assert nk.softmax(x, scale=scale).tolist() == expected
    np.testing.assert_allclose(np.exp(nk.log_softmax(x, scale=scale)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "top", "scale"),
    [("f4", 3e38, 1e-38), ("f4", 3e-39, 1e39), ("f8", 3e305, 1e-305), ("f8", 3e-305, 1e305)],
)
def test_an_extreme_scale_is_not_clamped(dtype, top, scale):
    x, expected = np.array([top, 0], dtype), np.array([0.95257413, 0.04742587])
    np.testing.assert_allclose(y := nk.softmax(x, scale=scale), expected, 1e-5)
    np.testing.assert_allclose(nk.log_softmax(x, scale=scale), np.log(expected), 1e-5)
    grad = nk.softmax_grad(y, x, scale=scale)
    np.testing.assert_allclose(grad, np.array([3, -3]) * expected.prod(), 1e-5)
    assert y.dtype == grad.dtype == dtype


@pytest.mark.parametrize("scale", [1e-306, 1e306, 5e-324])
def test_a_scale_that_float64_cannot_serve_is_refused(scale):
    with pytest.raises(ValueError, match=r"from 1e-305 to 1e\+305"):
        nk.softmax(np.ones(2, "f4"), scale=scale)


def test_a_float_mask_is_told_what_to_cast_to():
    with pytest.raises(TypeError, match=r"where\.astype\(bool\)"):
        nk.softmax(np.ones(2, "f4"), where=np.float32([0, 1]))


@pytest.mark.parametrize("dtype", ["i8", "u1", ">i4"])
def test_a_mask_of_zeros_and_ones(dtype, rng):
    x, keep = rng.standard_normal((2, 3, 40), np.float32), rng.random((2, 1, 40)) < 0.5
    for mask in (keep.astype(dtype), np.broadcast_to(keep.astype(dtype), x.shape)):
        assert_same_bits(nk.softmax(x, where=mask), nk.softmax(x, where=keep))
        assert_same_bits(nk.softmax_grad(x, x, 1, where=mask), nk.softmax_grad(x, x, 1, where=keep))
        assert_same_bits(nk.logsumexp(x, where=mask), nk.logsumexp(x, where=keep))


class TestLogsumexp:
    @each_strategy
    @pytest.mark.parametrize("dtype", FLOATS, ids=str)
    def test_each_strategy(self, shape, axis, kernels, dtype, rng, kernels_run, either_path):
        x = random_values(rng, shape, dtype)
        assert_close(nk.logsumexp(x, axis), nk.reference.logsumexp(x, axis), "softmax")
        assert set(kernels_run) == kernels

    @each_strategy
    @pytest.mark.parametrize(
        ("first", "last", "rest", "expected"),
        [
            (np.inf, 0, 0, np.inf),
            (np.inf, np.nan, 0, np.nan),
            (0, np.nan, 0, np.nan),
            (-np.inf, -np.inf, -np.inf, -np.inf),
            (-np.inf, 3, -np.inf, 3),
        ],
    )
    def test_special_values(self, shape, axis, kernels, first, last, rest, expected):
        x = np.full(shape, rest, np.float32)
        np.moveaxis(x, axis, 0)[0], np.moveaxis(x, axis, 0)[-1] = first, last
        np.testing.assert_array_equal(nk.logsumexp(x, axis), expected)

    def test_masks_and_empty_rows(self):
        x = np.float32([[np.nan, np.inf], [1, 2]])
        assert nk.logsumexp(x, where=[[False, True], [False, False]]).tolist() == [np.inf, -np.inf]
        assert nk.logsumexp(np.empty((2, 0))).tolist() == [-np.inf] * 2
        assert nk.logsumexp(np.empty((0, 2))).shape == (0,)

    @pytest.mark.parametrize("axis", [None, (), 1, (0, 2)], ids=repr)
    @pytest.mark.parametrize("keepdims", [False, True])
    def test_it_agrees_with_scipy(self, axis, keepdims, rng):
        special, x = import_peer("scipy.special"), rng.standard_normal((5, 4, 3)).T
        expected = x if axis == () else special.logsumexp(x, axis, keepdims=keepdims)
        for module in (nk, nk.reference):
            result = module.logsumexp(x, axis, keepdims=keepdims)
            assert type(result) is type(expected)
            assert_close(result, expected, "softmax")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_logsumexp_of_nothing_but_minus_infinity_at_every_length(dtype):
    for n in range(1, 140):
        x = np.full((20, n), -np.inf, dtype)
        for rows in (
            nk.logsumexp(x),
            nk.logsumexp(x.T.copy(), 0),
            nk.logsumexp(np.ones_like(x), where=x > 0),
        ):
            assert (rows == -np.inf).all(), n
