"""The elementary functions in formulas: their derivatives, and what they do at the ends of the floats."""

import numpy as np
import pytest
from scipy import special

import numba_kernels as nk
import numba_kernels.scipy

from .support.numerics import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")

# Each function, with the range in which it is differentiated.
RANGES = {
    **dict.fromkeys([np.radians, np.degrees, np.deg2rad, np.rad2deg, np.trunc, np.cbrt], (-30, 30)),
    **dict.fromkeys([np.tan, np.arctan, np.sinh, np.cosh, np.arcsinh], (-9, 9)),
    **dict.fromkeys([np.arcsin, np.arccos, np.arctanh], (-1, 1)),
    **dict.fromkeys([special.erfc, special.ndtr, special.log_ndtr, special.gammaln], (-4, 12)),
    np.arccosh: (1, 9),
    special.logit: (0, 1),
    special.log_expit: (-30, 30),
    **dict.fromkeys([np.arctan2, np.hypot, np.fmax, np.fmin, np.remainder, np.floor_divide], (-3, 3)),
    **dict.fromkeys([np.heaviside, special.xlog1py], (-0.9, 3)),
}


def each_on_its_own_arguments(functions):
    """One formula for all, so that one kernel is compiled."""

    def formula(*arguments):
        unused = iter(arguments)
        return tuple(function(*(next(unused) for _ in range(function.nin))) for function in functions)

    return nk.fuse(formula)


@pytest.mark.parametrize("group", range(4))
def test_values_and_derivatives_against_differences(group, rng):
    functions = list(RANGES)[group::4]
    operands = [rng.uniform(*RANGES[function], (function.nin, 200)) for function in functions]
    arguments = np.concatenate(operands)
    cotangent = rng.standard_normal(200)
    values, grads = each_on_its_own_arguments(functions).value_and_grad(
        *arguments, out_grad=(cotangent,) * len(functions), argnums=tuple(range(len(arguments)))
    )
    unchecked = iter(grads)
    for function, rows, value in zip(functions, operands, values, strict=True):
        np.testing.assert_allclose(value, function(*rows), 1e-12, err_msg=function.__name__)
        for step in 1e-7 * np.eye(function.nin)[..., None]:
            slope = (function(*(rows + step)) - function(*(rows - step))) / 2e-7
            allowed = 1e-6 * abs(slope) + 1e-8 * abs(value)
            error = abs(next(unchecked) / cotangent - slope)
            assert (error <= allowed).all(), function.__name__


def test_derivatives_far_out():
    x = np.float32([-1e30, -1e4, -30, 0, 30, 1e4, 1e30])
    formula = each_on_its_own_arguments([special.log_expit, special.log_ndtr, np.arcsinh, np.arctan2])
    grads = formula.grad(x, x, x, x, x + 1, out_grad=(1.0,) * 4, argnums=(0, 1, 2, 3))
    x = x.astype(np.float64)
    expected = [
        special.expit(-x),
        np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2)),
        1 / np.hypot(x, 1),
        (x + 1) / (x**2 + (x + 1) ** 2),
    ]
    np.testing.assert_allclose(grads, np.float32(expected), 2e-6)


def test_derivatives_at_corners():
    a, b = np.array([[0, 0, 2, np.nan, 1], [0, -1, 2, 1, np.nan]])
    formula = each_on_its_own_arguments([np.hypot, np.fmax, np.fmin, np.heaviside, special.xlog1py])
    grads = formula.grad(*(a, b) * 5, out_grad=(1.0,) * 5, argnums=tuple(range(10)))
    of_hypot, of_fmax, of_fmin, of_heaviside, of_xlog1py = np.reshape(grads, (5, 2, -1))
    assert of_hypot[:, :2].tolist() == [[0, 0], [0, -1]]
    assert of_fmax.tolist() == [[0.5, 1, 0.5, 0, 1], [0.5, 0, 0.5, 1, 0]]
    assert of_fmin.tolist() == [[0.5, 0, 0.5, 0, 1], [0.5, 1, 0.5, 1, 0]]
    assert of_heaviside.tolist() == [[0, 0, 0, 0, 0], [1, 1, 0, 0, 0]]
    assert of_xlog1py[1, :2].tolist() == [0, 0]


def test_integers_and_masks_get_the_values_and_dtypes_of_numpy():
    def formula(large, small, mask):
        steps = [step(x) for step in (np.floor, np.ceil, np.trunc, np.rint) for x in (large, small, mask)]
        return (*steps, np.fmax(small, small[::-1]), np.fmin(large, 0), np.fmax(mask, ~mask))

    arguments = np.array([2**62 + 1, -3]), np.uint8([255, 0]), np.array([True, False])
    for actual, expected in zip(nk.fuse(formula)(*arguments), formula(*arguments), strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize(("dtype", "low", "high"), [("f4", -100, -88), ("f8", -740, -709)])
def test_a_subnormal_exponential_has_a_logarithm(dtype, low, high):
    def formula(x):
        powers = np.exp(x), np.exp2(x * 1.442695), 2.718282**x, special.expit(x), np.exp(x / 2) ** 2
        return tuple(map(np.log, powers))

    x = np.linspace(low, high, 100, dtype=dtype)
    # The lowest powers have only 5 or 6 bits.
    np.testing.assert_allclose(nk.fuse(formula)(x), np.tile(x, (5, 1)), 0, 0.03)


@pytest.mark.parametrize(("dtype", "low"), [("f4", -92), ("f8", -720)])
def test_sums_of_subnormal_exponentials(dtype, low):
    def formula(x, rows):
        shares = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
        softmax = nk.scipy.softmax(rows, -1)
        return shares[..., None], np.log(softmax), np.log(nk.scipy.logsumexp(rows, -1))

    shares, log_softmax, log_total = nk.fuse(formula)(*np.array([[[low, low - 1]], [[0, low]]], dtype))
    np.testing.assert_allclose(shares.ravel(), special.expit([1, -1]), 1e-4)
    np.testing.assert_allclose(log_softmax, [[0, low]], 1e-6)
    np.testing.assert_allclose(log_total, [low], 1e-6)


# Each is flat, or has the slope 1, where an exponential in it has overflowed.
OVERFLOWING = {
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), [0, 0]),
    "silu": (lambda x: x / (1 + np.exp(-x)), [0, 1]),
    "mish": (lambda x: x * np.tanh(np.log1p(np.exp(x))), [0, 1]),
    "exp2": (lambda x: 1 / (1 + np.exp2(2 * x)), [0, 0]),
    "planck": (lambda x: x**3 / np.expm1(abs(x)), [0, 0]),
    "sinh": (lambda x: x / np.sinh(x), [0, 0]),
    "squared sech": (lambda x: 1 / np.cosh(x) ** 2, [0, 0]),
    "exponent": (lambda x: 1 / (1 + 10.0**x), [0, 0]),
    "base": (lambda x: 1 / (1 + abs(x) ** 150.5), [0, 0]),
    "factor": (lambda x: 1 / (1 + x * x * np.exp(x * x)), [0, 0]),
    "quotient": (lambda x: 1 / (1 + np.exp(x * x) / x), [0, 0]),
    "root": (lambda x: 1 / (1 + np.exp(x * x)) ** 1.5, [0, 0]),
}


@pytest.mark.parametrize(("dtype", "far"), [("f4", 95), ("f8", 750)])
def test_an_overflow_passes_on_a_cotangent_of_0(dtype, far):
    functions, slopes = zip(*OVERFLOWING.values(), strict=True)
    formula = nk.fuse(lambda *arguments: tuple(f(x) for f, x in zip(functions, arguments, strict=True)))
    arguments = np.tile(np.array([-far, far, np.nan], dtype), (len(functions), 1))
    grads = formula.grad(*arguments, out_grad=(1.0,) * len(functions), argnums=tuple(range(len(functions))))
    for name, grad, slope in zip(OVERFLOWING, grads, slopes, strict=True):
        np.testing.assert_allclose(grad, [*slope, np.nan], 0, 1e-30, err_msg=name)


def test_a_pole_does_not_pass_for_an_overflow():
    formula = nk.fuse(lambda x, y, z: np.sqrt(x) ** 2 + (y**0.25) ** 4 + 0 * np.exp(z))
    assert np.isnan(formula.grad(*np.array([[0.0], [0.0], [np.nan]]), argnums=(0, 1, 2))).all()
