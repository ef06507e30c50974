"""The core kernels in plain Numba, against the twins and the tuned functions."""

import inspect
import itertools

import ml_dtypes
import numba
import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels import plain

from .support.numerics import assert_close, assert_same_bits, every_pattern, random_values, wide
from .support.processes import run_code

FLOATS = [np.dtype(dtype) for dtype in ("f2", ml_dtypes.bfloat16, "f4", "f8")]
REALS = [*map(np.dtype, "? i1 u1 i2 u2 i4 u4 i8 u8".split()), *FLOATS]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]


def values(rng, shape, dtype, special=SPECIAL):
    array = random_values(rng, shape, dtype)
    edges = special if dtype in FLOATS else [0] if dtype.kind != "i" else [0, np.iinfo(dtype).min]
    array.flat[: len(edges)] = edges
    return rng.permuted(array)


@pytest.mark.parametrize("x_dtype", REALS, ids=str)
def test_copysign_in_every_pair_of_dtypes(x_dtype, rng):
    for y_dtype in REALS:
        x, y = values(rng, (5, 9), x_dtype), values(rng, (9,), y_dtype)
        found, expected = plain.copysign(x, y), nk.reference.copysign(x, y)
        assert found.dtype == (np.copysign(x[:0], y).dtype if {x_dtype, y_dtype} & {*FLOATS} else x_dtype)
        assert_same_bits(found.astype(expected.dtype), expected)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_copysign_keeps_every_16_bit_pattern(dtype):
    x = every_pattern(dtype)
    expected = (x.view("u2") & 0x7FFF) | (x[::-1].view("u2") & 0x8000)
    assert_same_bits(plain.copysign(x, x[::-1]), expected.view(dtype))


@pytest.mark.parametrize(
    ("x", "y"), [(2, -1), (2.5, np.float32(-0.0)), (np.int8([3, -4]), -200), (True, -1), ([1.5], -(2**70))]
)
def test_copysign_takes_numbers_as_the_tuned_one_does(x, y):
    found, expected = plain.copysign(x, y), nk.copysign(x, y)
    assert type(found) is type(expected)
    assert_same_bits(found, expected)


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_copysign_grad_in_every_dtype(dtype, rng):
    special = SPECIAL if dtype in FLOATS else SPECIAL[:2]
    for x_dtype, y_dtype in itertools.product(REALS, [dtype, np.dtype("i1"), np.dtype("f8")]):
        y, out_grad = values(rng, (4, 9), y_dtype), values(rng, (4, 9), dtype, ())
        for x in values(rng, (4, 9), x_dtype, special), values(rng, (9,), x_dtype, special):
            x_grad, y_grad = plain.copysign_grad(x, y, out_grad)
            expected = nk.reference.copysign_grad(x, y, out_grad)[0]
            assert (x_grad.dtype, y_grad.dtype, y_grad.shape, y_grad.any()) == (dtype, dtype, y.shape, False)
            if dtype in FLOATS:
                assert_close(x_grad, expected, "sum")
            else:
                assert_same_bits(x_grad, expected.astype(dtype))


@pytest.mark.parametrize("dtype", [*REALS, "c16", ">f4", "U2", object], ids=str)
def test_index_select_strided_grad_in_every_dtype(dtype, rng):
    for shape, axis in [((3, 4, 5), 0), ((3, 4, 5), 1), ((3, 4, 5), -1), ((4,), 0), ((0, 4), 1)]:
        out_grad = rng.integers(1, 99, shape).astype(dtype).take([0], axis).squeeze(axis)
        found = plain.index_select_strided_grad(shape, -2, out_grad, axis)
        expected = np.zeros(shape, np.dtype(dtype).newbyteorder("="))
        nk.reference.index_select_strided(expected, -2, axis)[...] = out_grad
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("i1")], ids=str)
@pytest.mark.parametrize("axis", [-1, 0, (0, 2), None])
def test_softmax_grad_in_every_dtype(dtype, axis, rng):
    y, out_grad = (random_values(rng, (3, 5, 40), dtype)[..., 1:] for _ in range(2))
    found = plain.softmax_grad(y, out_grad, axis)
    assert found.dtype == (dtype if dtype in FLOATS else np.float64)
    assert_close(found, nk.reference.softmax_grad(y, out_grad, axis), "softmax")


def test_nan_stays_in_its_row_and_empty_arrays_pass():
    found = plain.softmax_grad([[0.5, 0.5], [0.5, 0.5]], [[np.nan, 0.0], [1.0, 0.0]])
    np.testing.assert_array_equal(found, [[np.nan, np.nan], [0.25, -0.25]])
    assert plain.softmax_grad(np.ones((3, 0)), np.ones((3, 0))).shape == (3, 0)
    assert_same_bits(plain.softmax_grad(1.0, 2.0), nk.softmax_grad(1.0, 2.0))
    assert plain.rnnt_grad(np.ones((2, 0, 3, 4)), 1.0).shape == (2, 0, 3, 4)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_rnnt_grad_in_every_dtype(dtype, rng):
    saved_grad = random_values(rng, (3, 4, 5, 14), dtype)[..., ::2]
    for loss_grad in (np.float32([0.5, -3, 7]), 2):
        found = plain.rnnt_grad(saved_grad, loss_grad)
        assert_same_bits(found, wide(nk.reference.rnnt_grad(saved_grad, loss_grad)).astype(dtype))


ONES = np.ones((2, 3), "f4")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("copysign", (ONES, np.ones(2))),
        ("copysign", (ONES, 1j * ONES)),
        ("copysign", (["a"], 1)),
        ("copysign", (2**70, np.int8(1))),
        ("copysign_grad", (ONES, ONES, ONES[0])),
        ("copysign_grad", (ONES, ONES, 1j * ONES)),
        ("copysign_grad", (ONES * np.inf, ONES, ONES.astype("i4"))),
        ("index_select_strided_grad", ((4, 3), 4, ONES[0])),
        ("index_select_strided_grad", ((4, 3), 1.0, ONES[0])),
        ("index_select_strided_grad", ((4, 3), 0, ONES)),
        ("index_select_strided_grad", ((4, -3), 0, ONES[0])),
        ("index_select_strided_grad", ((4, 3), 0, ONES[0], 2)),
        ("softmax_grad", (ONES, ONES[0])),
        ("softmax_grad", (ONES, ONES, 2)),
        ("softmax_grad", (ONES, ONES, (1, -1))),
        ("softmax_grad", (ONES, np.ma.array(ONES))),
        ("softmax_grad", (1j * ONES, ONES)),
        ("rnnt_grad", (ONES, 1.0)),
        ("rnnt_grad", (ONES[None, None], [1.0, 2.0])),
        ("rnnt_grad", (ONES[None, None].astype("i4"), 1.0)),
    ],
)
def test_bad_input_gets_the_tuned_function_s_error(name, arguments):
    errors = []
    for module in (nk, plain):
        with pytest.raises((ValueError, TypeError, IndexError)) as caught:
            getattr(module, name)(*arguments)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_a_kernel_runs_when_it_is_pasted_elsewhere(rng):
    source = inspect.getsource(plain)
    kernels = source[source.index("@vectorize") : source.index("def copysign(")]
    cell = {"np": np, "njit": numba.njit, "prange": numba.prange, "vectorize": lambda _: numba.vectorize}
    exec(f"from __future__ import annotations\n{kernels}", cell)
    y, out_grad, x_grad = rng.random((3, 4, 9))
    cell["softmax_grad_kernel"](y, out_grad, x_grad)
    assert_close(x_grad, nk.reference.softmax_grad(y, out_grad), "softmax")
    assert cell["softmax_grad_kernel"].inspect_asm()
    assert cell["copysign_kernel"](2.0, -0.0) == -2.0
    assert cell["copysign_grad_kernel"](2.0, -0.0, 3.0) == -3.0
    saved_grad, scaled = np.ones((2, 2, 1, 1))
    cell["rnnt_grad_kernel"].py_func(saved_grad, np.array([2.0, 3.0]), scaled)
    assert scaled.ravel().tolist() == [2, 3]


def test_the_package_does_not_import_it():
    assert run_code("import sys, numba_kernels; print('numba_kernels.plain' in sys.modules)") == "False"
