import pickle

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import (
    BFLOAT16,
    FLOATS,
    HALVES,
    INTEGERS,
    LENGTHS,
    assert_close,
    assert_is_gradient,
    assert_same_bits,
    every_pattern,
    peak_bytes,
    random_values,
    wide,
)  # fmt: skip
from .support.processes import run_code

ALL = [np.dtype(bool), *INTEGERS, *FLOATS]
BROADCASTS = [
    ((7, 33), (33,)), ((33,), (7, 33)), ((7, 1), (1, 33)), ((), (5, 9)), ((5, 9), ()), ((4, 1, 6), (3, 1)),
    ((1, 5, 1), (3, 5, 70)), ((1, 1), (1,)), ((3,), (1, 3)), ((5000,), (2, 1)), ((3, 1), (3, 0)),
    ((0,), (2, 1)),
]  # fmt: skip


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_dtype_around_the_vector_width(dtype, rng, either_path):
    for n in [*LENGTHS, 9001]:
        x, y, g = random_values(rng, (3, n), dtype)
        x[::5] = 0
        expected = nk.reference.copysign(x, y).astype(dtype)
        assert_same_bits(nk.copysign(x, y), expected)
        assert_same_bits(nk.copysign(x, y, np.empty_like(x)), expected)
        assert_same_bits(nk.copysign_grad(x, y, g)[0], nk.reference.copysign_grad(x, y, g)[0].astype(dtype))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_16_bit_pattern(dtype, rng):
    x, (y, g) = every_pattern(dtype), (rng.permutation(every_pattern(dtype)) for _ in range(2))
    bits = (x.view(np.uint16) & 0x7FFF) | (y.view(np.uint16) & 0x8000)
    assert_same_bits(nk.copysign(x, y), bits.view(dtype))
    np.testing.assert_array_equal(wide(nk.copysign_grad(x, y, g)[0]), nk.reference.copysign_grad(x, y, g)[0])


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_signed_zeros_and_nan_payloads(dtype, rng):
    x = np.append(
        dtype.type([0.0, -0.0, np.inf]), (random_values(rng, 50, f"i{dtype.itemsize}") | -1 << 20).view(dtype)
    )
    y = dtype.type([[-0.0], [0.0], [np.nan], [-np.nan]])
    assert_same_bits(nk.copysign(x, y), np.copysign(x, y))


@pytest.mark.parametrize(
    "pair", ["f2 f4", "f8 f2", "i1 f2", "i2 f2", "f4 i8", "u1 f4", "? f4", "f4 u8", "f2 ?", "bfloat16 f4"]
)
def test_a_float_on_either_side_follows_numpy(pair, rng):
    x, y = (random_values(rng, 70, dtype) for dtype in pair.split())
    assert_same_bits(nk.copysign(x, y), np.copysign(x, y))


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("i1")], ids=str)
def test_python_floats_promote_as_in_numpy(dtype, rng):
    x = random_values(rng, 9, dtype)
    assert_same_bits(nk.copysign(x, -0.0), np.copysign(x, -0.0))
    assert_same_bits(nk.copysign(2.5, x), np.copysign(2.5, x))


def test_integers_keep_their_dtype_and_are_exact():
    assert_same_bits(nk.copysign(np.int8([3, -3, -128, -128]), [200, 0, 1, -1]), np.int8([3, 3, -128, -128]))
    assert_same_bits(nk.copysign(np.int64([2**53 + 1]), -(10**40)), np.int64([-(2**53) - 1]))
    assert_same_bits(nk.copysign(np.int8([-3]), np.uint8([200])), np.int8([3]))
    assert_same_bits(nk.copysign(np.uint8([200]), -1), np.uint8([200]))
    assert_same_bits(nk.copysign([True, False], -1), [True, False])


def test_scalars_give_numpy_scalars():
    for result, expected in [
        (nk.copysign(2, -1), np.int64(-2)),
        (nk.copysign(np.array(2.0), np.array(-1.0)), np.float64(-2)),
    ]:
        assert type(result) is type(expected)
        assert result == expected


@pytest.mark.parametrize("shapes", BROADCASTS, ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int16"])
def test_broadcasting_and_its_reduction(shapes, dtype, rng, either_path):
    x, y = (random_values(rng, shape, dtype) for shape in shapes)
    g = random_values(rng, np.broadcast_shapes(*shapes), dtype)
    assert_same_bits(nk.copysign(x, y), nk.reference.copysign(x, y).astype(dtype))
    (x_grad, y_grad), expected = nk.copysign_grad(x, y, g), nk.reference.copysign_grad(x, y, g)[0]
    if dtype == "int16":
        assert_same_bits(x_grad, expected)
    else:
        assert_close(x_grad, expected, "sum")
    assert_same_bits(y_grad, np.zeros(y.shape, dtype))
    assert not y_grad.flags.writeable
    assert not any(y_grad.strides)


@pytest.mark.parametrize("x_shape", [(), (3,), (400_000, 1)], ids=str)
def test_long_sums_are_cut_into_blocks_and_stay_accurate(x_shape, rng, kernels_run):
    x, y, g = np.ones(x_shape, "f4"), np.ones(3, "f4"), rng.random((400_000, 3), "f4")
    assert_close(
        nk.copysign_grad(x, np.broadcast_to(y, g.shape), g)[0], nk.reference.copysign_grad(x, y, g)[0], "sum"
    )
    assert ("merge_sections" in kernels_run) == (x.size < 10)


def test_the_reduction_makes_no_broadcast_size_temporary():
    x, y = np.ones(1024, "f4"), np.ones((2048, 1024), "f4")
    assert peak_bytes(lambda: nk.copysign_grad(x, y, y)) < 0.05 * y.nbytes


@pytest.mark.parametrize("rows", [1, 3])
def test_gradient_at_zero_infinity_and_nan(rows):
    x, g = np.float32([0, -0.0, np.inf, np.nan, -2]), np.float32([[np.nan, np.inf, 1, 1, 1]] * rows)
    np.testing.assert_array_equal(nk.copysign_grad(x, np.ones_like(g), g)[0], [0, 0, np.nan, np.nan, -rows])


def test_gradient_of_unsigned_and_bool_results():
    x, g = np.uint8([0, 200]), np.float32([5, 7])
    assert nk.copysign_grad(x, -1, g)[0].tolist() == [0, 7]
    assert nk.copysign_grad(x, -1.0, g)[0].tolist() == [0, -7]  # the result is a float here
    assert nk.copysign_grad([2, 0], [[-1], [1]], np.ones((2, 2), bool))[0].tolist() == [True, False]
    assert_same_bits(nk.copysign_grad([2, 0], -1, [True, True])[0], [True, False])


def test_an_integer_gradient_cannot_hold_nan():
    assert nk.copysign_grad([2.0], [-1.0], [3])[0].tolist() == [-3]
    with pytest.raises(TypeError, match="out_grad must be a float"):
        nk.copysign_grad([np.inf], [1.0], [3])


def test_the_twin_matches_finite_differences(rng):
    x, y, g = rng.standard_normal((3, 1)), rng.standard_normal((2, 1, 4)), rng.standard_normal((2, 3, 4))
    assert_is_gradient(
        nk.reference.copysign_grad(x, y, g)[0], lambda x: (nk.reference.copysign(x, y) * g).sum(), x
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nk.copysign([1j], [1]), TypeError, "x must be .* got dtype complex128"),
        (lambda: nk.copysign([1.0], ["a"]), TypeError, "y must be"),
        (lambda: nk.copysign(10**30, [1]), ValueError, "x must fit"),
        (
            lambda: nk.copysign(np.ones(2), np.ones(3)),
            ValueError,
            r"x and y must broadcast.*\(2,\) and \(3,\)",
        ),
        (
            lambda: nk.copysign(np.broadcast_to(1.0, (1 << 40, 1)), np.broadcast_to(1.0, (1 << 40,))),
            MemoryError,
            "cannot allocate",
        ),
        (lambda: nk.copysign_grad(np.ones(2), 1, np.ones(3)), ValueError, r"out_grad must have shape \(2,\)"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


class TestUfunc:
    def test_it_is_a_real_ufunc(self):
        ufunc = nk.copysign_ufunc
        assert type(ufunc) is np.ufunc
        assert {f"{code}{code}->{code}" for code in "?bBhHiIlLefd"} <= set(ufunc.types)
        assert pickle.loads(pickle.dumps(ufunc)) is ufunc
        assert ufunc.outer([1, 2], [-1, 1]).tolist() == [[-1, 1], [-2, 2]]
        values = np.float16([1, 2, 3])
        ufunc.at(values, [0, 2], np.float16(-1))
        assert values.tolist() == [-1, 2, -3]

    @pytest.mark.parametrize("dtype", [dtype for dtype in ALL if dtype != BFLOAT16], ids=str)
    def test_its_loops_agree_with_the_function(self, dtype, rng):
        x, y = random_values(rng, (2, 1031), dtype)
        for a, b in [(x, y), (x[::-2], y[::2]), (x, y[0]), (x[:0], y[:0])]:
            assert_same_bits(nk.copysign_ufunc(a, b), nk.reference.copysign(a, b).astype(dtype))

    @pytest.mark.parametrize("dtype", [dtype for dtype in ALL if dtype != BFLOAT16], ids=str)
    def test_where_writes_runs_of_any_length_and_nothing_between(self, dtype, rng):
        where = np.concatenate([[True] * length + [False] for length in range(1, 40)])
        x, y, out = random_values(rng, (3, len(where)), dtype)
        expected = np.where(where, nk.reference.copysign(x, y).astype(dtype), out)
        assert_same_bits(nk.copysign(x, y, out, where=where), expected)

    def test_reduce_and_accumulate_see_earlier_results(self, rng):
        x = rng.standard_normal(200)
        assert_same_bits(nk.copysign_ufunc.accumulate(x), np.copysign.accumulate(x))
        assert nk.copysign_ufunc.reduce(x) == np.copysign.reduce(x)

    def test_options_go_to_the_ufunc_with_the_same_rules(self):
        x, where = np.int8([3, -4]), np.array([True, False])
        for y, first in [(200, 3), (-200, -3), (np.array([-256, 5]), -3)]:
            assert_same_bits(nk.copysign(x, y, out=np.int8([9, 9]), where=where), np.int8([first, 9]))
        assert nk.copysign(np.float16([1]), -1e300, dtype=np.float32).dtype == np.float32
        assert_same_bits(nk.copysign(np.uint8([200]), -1, order="C"), np.uint8([200]))
        assert_same_bits(nk.copysign(np.ones(1, BFLOAT16), -1, order="C"), -np.ones(1, BFLOAT16))

    def test_a_masked_array_keeps_its_mask(self):
        result = nk.copysign(np.ma.array(np.int8([1, 2]), mask=[False, True]), -300)
        assert (result.dtype, result.tolist()) == (np.int8, [-1, None])

    def test_it_is_built_on_first_use_and_unpickles_in_a_new_process(self):
        run_code(f"""
            import pickle, numba_kernels as nk
            from numba_kernels import *
            from numba_kernels._ops.copysign.ufunc import _build
            [getattr(nk, name) for name in dir(nk)]
            assert not _build.cache_info().currsize
            assert pickle.loads({pickle.dumps(nk.copysign_ufunc)!r})(2, -1) == -2
        """)


@pytest.mark.parametrize("stored", ["<f2", ">f2"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_promoting_float16_keeps_every_nan_as_numpy_does(stored, dtype):
    x, y = np.arange(1 << 16, dtype="u2").view(stored), np.full(1, -1, dtype)
    with np.errstate(invalid="ignore"):
        expected = np.copysign(x, y)
    assert_same_bits(nk.copysign(x, y), expected)
