"""The vector elementary functions, against references with more bits."""

from __future__ import annotations

import decimal
import math
from functools import cache

import numpy as np
import pytest

from numba_kernels._compiler.functions import traced
from numba_kernels._core.jobs import job
from numba_kernels._fuse import vector_code
from numba_kernels._runtime.kernels import kernel
from numba_kernels._simd import elementary
from numba_kernels._simd.lanes import vectors
from numba_kernels._simd.memory import load, store
from numba_kernels._simd.pointer import Pointer
from numba_kernels._simd.system import flushing_bits, swap_float_mode
from numba_kernels._simd.vector import shuffle

from .support.numerics import HALVES, assert_close, assert_same_bits, every_pattern, wide

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


@cache
def compiled(function, dtype):
    """A traced function of one or two vectors, as a function of arrays. It alone knows about kernels."""
    binary = function if function.function.__code__.co_argcount == 2 else traced(lambda x, y: function(x))

    @kernel
    def apply(start: int, stop: int, x: Pointer, y: Pointer, out: Pointer, flush: bool) -> None:
        mode = swap_float_mode(-1, flushing_bits() if flush else 0)
        for lanes in vectors(x, stop):
            store(out, lanes, binary(load(x, lanes), load(y, lanes)))
        swap_float_mode(0, mode)

    def call(*operands, flush=False):
        x, y = (np.array(operands[at], dtype) for at in (0, -1))
        out = np.empty_like(x)
        job(apply, x.dtype)(tasks=x.size, work=0, x=x, y=y, out=out, flush=flush)
        return out

    return call


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


def wider(x):
    result = x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)
    if np.finfo(result.dtype).nmant < np.finfo(x.dtype).nmant + 10:
        pytest.skip("this platform has no float wider than float64")
    return result


def landmarks(dtype):
    """Special values and the ends of ranges, with their neighbours and both signs."""
    info = np.finfo(dtype)
    values = [0, 0.5, 1, 1.5, 2, 2.5, 3, 2**0.5, np.pi / 2, np.pi, 2.0**info.nmant, 2.0 ** (info.nmant + 1)]
    values += [info.tiny, 0.9 * info.tiny, info.max / 4, info.max / 2, info.max, np.inf, np.nan]
    values += [np.log(info.max), np.log(info.max) + np.log(2), np.log(info.tiny), info.maxexp, info.minexp]
    values += [info.smallest_subnormal, np.log(info.smallest_subnormal), np.sqrt(info.max), 8, 2.0**60]
    values = np.array(values, dtype)
    values = np.concatenate([values, *(np.nextafter(values, dtype.type(end)) for end in (0, np.inf))])
    return np.append(values, -values)


def samples(rng, dtype, count=10_000):
    """Every magnitude, and the places where some function cancels, saturates or leaves the floats."""
    info = np.finfo(dtype)
    small = rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant - 2, 0, count)
    parts = [rng.uniform(-top, top, count) for top in (2.0 * info.tiny, 1, 7, 40, 1.2 * info.maxexp)]
    parts += [small, 1 + small, small - 1, np.rint(2 ** rng.uniform(0, 32, count)) * (np.pi / 2)]
    patterns = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return np.concatenate([landmarks(dtype), patterns, *parts], dtype=dtype)


def with_landmark_pairs(x, y):
    grid = np.meshgrid(landmarks(x.dtype), landmarks(x.dtype))
    return np.append(x, grid[0]), np.append(y.astype(x.dtype), grid[1])


def assert_within(ulps, actual, exact, terms=None, *, flushed=False):
    """Signs, zeros, infinities and NaN must match. If `flushed`, a subnormal result may be 0.

    Given `terms` that may cancel, the ulp is theirs where that is larger, and the sign of 0 is open.
    """
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    is_special = ~np.isfinite(rounded) | ((exact == 0) & (terms is None))
    np.testing.assert_array_equal(actual[is_special], rounded[is_special])
    if terms is None:
        np.testing.assert_array_equal(*(np.signbit(v[~np.isnan(exact)]) for v in (actual, exact)))
    size = np.maximum(np.abs(exact), info.tiny if terms is None else np.maximum(terms, info.tiny))
    distance = np.where((actual == 0) & flushed, np.abs(exact) - info.tiny, np.abs(actual - exact))
    errors = np.ldexp(distance, info.nmant + 1 - np.frexp(size)[1])[~is_special]
    assert errors.max() <= ulps, f"{errors.max():.3g} ulp at {exact[~is_special][errors.argmax()]}"


REFERENCES = {
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "logit": lambda p: np.where(abs(p - 0.5) < 0.25, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p))),
    "log1p_nonnegative": lambda x: np.log1p(np.where(x < 0, np.nan, x)),
}
BOUNDS = {
    **dict.fromkeys(["exp2", "expm1", "expit", "log", "log2", "log10", "log1p", "sin", "cos"], 4),
    **dict.fromkeys(["tan", "arcsin", "arctan", "sinh", "arcsinh", "arccosh", "arctanh"], 4),
    **dict.fromkeys(["logit", "log_expit"], 4),
    **dict.fromkeys(["exp", "tanh", "log1p_nonnegative"], 3),
    **dict.fromkeys(["arccos", "cosh", "cbrt"], 2),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_on_all_floats(name, dtype, rng):
    x, function = samples(rng, dtype), compiled(getattr(elementary, name), dtype)
    exact = (REFERENCES.get(name) or getattr(np, name))(wider(x))
    for flush in (False, True):
        assert_within(BOUNDS[name], function(x, flush=flush), exact, flushed=flush)


@pytest.mark.parametrize(("name", "ulps"), [("arctan2", 4), ("hypot", 2)])
def test_on_all_pairs_of_floats(name, ulps, dtype, rng):
    x = samples(rng, dtype)
    y = np.append(rng.permutation(x), x * rng.uniform(-3, 3, x.size))
    x, y = with_landmark_pairs(np.tile(x, 2), y)
    assert_within(
        ulps, compiled(getattr(elementary, name), dtype)(x, y), getattr(np, name)(wider(x), wider(y))
    )


def assert_same_but_for_nan_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    assert_same_bits(actual[~np.isnan(actual)], expected[~np.isnan(actual)])


@pytest.mark.parametrize("name", ["remainder", "floor_divide"])
def test_division_has_the_bits_of_numpy(name, dtype, rng):
    b = samples(rng, dtype)
    # Quotients of every size, and those that are within a rounding of a whole number.
    quotients = rng.choice([-1, 1], b.size) * 2 ** rng.uniform(-2, np.finfo(dtype).nmant + 4, b.size)
    a = np.concatenate([rng.permutation(b), b * quotients, b * np.rint(quotients)])
    b, a = with_landmark_pairs(np.tile(b, 3), a)
    assert_same_but_for_nan_bits(compiled(getattr(elementary, name), dtype)(a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize(
    "name",
    ["absolute", "ceil", "floor", "rint", "trunc", "sqrt", "copysign", "heaviside", "radians", "degrees"],
)
def test_exact_functions(name, dtype, rng):
    twin = getattr(np, name)
    operands = with_landmark_pairs(x := samples(rng, dtype), rng.permutation(x))[: twin.nin]
    function = compiled(getattr(elementary, name), dtype)
    assert_same_but_for_nan_bits(function(*operands), twin(*operands))


@pytest.mark.parametrize("name", ["fmax", "fmin"])
def test_extremes_that_pass_over_nan(name, dtype):
    a, b = np.reshape(np.meshgrid(landmarks(dtype), landmarks(dtype)), (2, -1))
    np.testing.assert_array_equal(compiled(getattr(elementary, name), dtype)(a, b), getattr(np, name)(a, b))


def test_signbit(dtype, rng):
    x = samples(rng, dtype)
    as_float = traced(lambda x: elementary.signbit(x).converted(x.kind.element))
    np.testing.assert_array_equal(compiled(as_float, dtype)(x), np.signbit(x))


def test_exponentials_of_nonpositive_numbers(dtype, rng):
    x, tiny = -np.abs(samples(rng, dtype)), np.finfo(dtype).tiny
    exact = np.exp(wider(x))
    for function in (elementary.flushing_exp, elementary.exp_nonpositive):
        actual = compiled(function, dtype)(x)
        assert_within(3, actual, exact, flushed=True)
        assert not actual[exact < 0.9999 * tiny].any()


def test_the_flushing_exponential_of_positive_numbers(dtype, rng):
    x = np.abs(samples(rng, dtype))
    assert_within(3, compiled(elementary.flushing_exp, dtype)(x), np.exp(wider(x)))


def test_decay_over_its_whole_range(dtype):
    decay = compiled(traced(lambda x: elementary.decay(x, elementary.LOG2_E)), dtype)
    x = np.linspace(-1.1 * np.log(np.finfo(dtype).max), 0, 400_001).astype(dtype)
    np.testing.assert_array_equal(decay([0, -np.inf, -1e30, np.nan]), [1, 0, 0, np.nan])
    expected = np.exp(wider(x)).astype(np.float64)
    # 3 eps, and the half for each unit of x that rounding the rate and the product may cost.
    assert_close(decay(x), expected, "elementary", expected * (1 + np.abs(x) / 5))
    info = np.finfo(dtype)
    low = np.linspace(np.log(info.smallest_subnormal) - 3, np.log(info.tiny) - 8, 1000, dtype=dtype)
    assert_within(1, decay(low), np.exp(wider(low)))


def test_erf(dtype, rng):
    x = np.append(landmarks(dtype), rng.choice(samples(rng, dtype), 1000))
    x = np.append(x, rng.uniform(0, 6, 1000).astype(dtype))
    actual, rough = compiled(elementary.erf, dtype)(x), np.array([math.erf(value) for value in x])
    is_inner = (np.abs(x) >= np.finfo(dtype).tiny) & (np.abs(x) < 7)
    assert_within(4, actual[~is_inner], rough[~is_inner])
    with decimal.localcontext() as context:
        context.prec = 50  # Taylor's series cancels 20 digits at 7
        root_pi = decimal.Decimal("3.14159265358979323846264338327950288").sqrt()
        for value, result in zip(x[is_inner].tolist(), actual[is_inner].tolist(), strict=True):
            total, term, n = 0, 2 * decimal.Decimal(value) / root_pi, 0
            while total + term != total:
                total += term / (2 * n + 1)
                n += 1
                term *= -(decimal.Decimal(value) ** 2) / n
            ulp = decimal.Decimal(2) ** (math.frexp(total)[1] - 1 - np.finfo(dtype).nmant)
            assert abs(decimal.Decimal(result) - total) <= 4 * ulp, value


def precisely(function, x):
    """An mpmath function of each float, as the sum of two parts that a wider float holds."""
    mpmath = pytest.importorskip("mpmath")
    result = wider(x)
    with mpmath.workprec(100):
        for at, value in enumerate(x.tolist()):
            fraction, exponent = mpmath.frexp(function(mpmath, mpmath.mpf(value)))
            whole = result.dtype.type(float(fraction)) + float(fraction - float(fraction))
            result[at] = np.ldexp(whole, max(exponent, -1200 if x.dtype == np.float64 else -200))
    return result


TAILS = {
    "erfc": lambda mp, x: mp.erfc(x),
    "ndtr": lambda mp, x: mp.ncdf(x),
    "log_ndtr": lambda mp, x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
    "log_ndtr_slope": lambda mp, x: mp.npdf(x) / mp.ncdf(x),
}


@pytest.mark.parametrize("name", TAILS)
def test_the_normal_distribution_far_into_its_tails(name, dtype, rng):
    far = np.sqrt(-2.1 * np.log(np.finfo(dtype).smallest_subnormal))
    parts = [rng.uniform(-far, far, 400), rng.uniform(-3, 3, 200), -(2 ** rng.uniform(-60, 20, 100))]
    x = np.concatenate(parts, dtype=dtype)
    assert_within(12, compiled(getattr(elementary, name), dtype)(x), precisely(TAILS[name], x))


def test_the_slope_of_log_ndtr_at_its_ends(dtype):
    x = np.array([-np.inf, -1e30, 1e30, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(compiled(elementary.log_ndtr_slope, dtype)(x), np.maximum(-x, 0))


@pytest.mark.parametrize(
    ("name", "reference"),
    [("gammaln", lambda mp, x: mp.loggamma(x).real), ("digamma", lambda mp, x: mp.digamma(x))],
    ids=["gammaln", "digamma"],
)
def test_gamma_functions(name, reference, dtype, rng):
    function = compiled(getattr(elementary, name), dtype)
    near_zeros = rng.choice([1, 1.4616321449683622, 2], 100) + rng.normal(0, 1, 100) * 1e-4
    parts = [rng.uniform(0, 12, 400), 2 ** rng.uniform(-100, 100, 100), near_zeros]
    x = np.concatenate(parts, dtype=dtype)
    exact = precisely(reference, x)
    assert_within(12, function(x), exact)
    is_no_pole = (x != np.rint(x)) & (x < 1000)
    x, terms = -x[is_no_pole], np.maximum(np.abs(exact[is_no_pole]), 1)
    assert_within(12, function(x), precisely(reference, x), terms)


@pytest.mark.parametrize("name", ["erfc", "ndtr", "log_ndtr", "gammaln"])
def test_special_functions_agree_with_scipy_on_all_floats(name, dtype, rng):
    special = pytest.importorskip("scipy.special")
    x = samples(rng, dtype)
    actual = compiled(getattr(elementary, name), dtype)(x)
    expected = getattr(special, name)(x.astype(np.float64))
    if name == "gammaln":
        # SciPy's overflows early at both ends, and is less accurate beside the negative poles.
        is_sound = ~((abs(x) > 1e305) & np.isfinite(x)) & ~((abs(x) < 1e-300) & (x != 0))
        x, actual, expected = x[is_sound], actual[is_sound], expected[is_sound]
    if dtype == np.float32:
        is_difference = (x < 0) & (name == "gammaln")
        assert_within(12, actual[~is_difference], expected[~is_difference])
        terms = np.fmax(np.abs(special.gammaln(np.abs(x).astype(np.float64))), 1)
        assert_within(12, actual, expected, np.where(is_difference, terms, 0))
    else:  # SciPy rounds the square in the exponent
        np.testing.assert_allclose(actual, expected, 1e-12, 1e-14 if name == "gammaln" else 1e-307)


@pytest.mark.parametrize("name", ["tanh", "erf", "sin"])
def test_odd_to_the_bit_and_never_beyond_one(name, dtype, rng):
    function, x = compiled(getattr(elementary, name), dtype), samples(rng, dtype)
    x = np.append(x[np.isfinite(x)], np.linspace(3, 20, 100_001, dtype=dtype))
    assert_same_bits(function(-x), -function(x))
    assert function(x).max() == 1


def test_values_that_are_exact(dtype):
    def at(name, *operands):
        return compiled(getattr(elementary, name), dtype)(*operands).tolist()

    for name in ("exp", "exp_nonpositive"):
        assert at(name, [0, -np.inf]) == [1, 0]
    for name in ("tanh", "erf"):
        assert at(name, [np.inf, -np.inf, np.finfo(dtype).max]) == [1, -1, 1]
    assert at("expit", [-np.inf, 0, np.inf]) == [0, 0.5, 1]
    assert at("expm1", [-np.inf]) == [-1]
    assert at("cos", [0, -0.0, 1e-30, np.pi]) == [1, 1, 1, -1]
    assert at("gammaln", [1, 2]) == [0, 0]
    assert at("erfc", [-np.inf, 0, np.inf]) == [2, 1, 0]
    assert at("ndtr", [-np.inf, 0, np.inf]) == [0, 0.5, 1]
    assert at("cosh", [0]) == [1]
    assert at("hypot", [3, 5], [4, 12]) == [5, 13]
    assert at("cbrt", np.arange(-200, 200) ** 3) == list(range(-200, 200))
    whole = list(range(np.finfo(dtype).minexp - np.finfo(dtype).nmant, np.finfo(dtype).maxexp))
    powers = [2.0**n for n in whole]
    assert at("exp2", whole) == at("power", [2] * len(whole), whole) == powers
    assert at("log2", powers) == whole
    whole = list(range(math.ceil(np.log10(np.finfo(dtype).tiny)), math.ceil(np.log10(np.finfo(dtype).max))))
    assert at("log10", [float(f"1e{n}") for n in whole]) == whole


def test_power(dtype, rng):
    x = samples(rng, dtype)
    # Exponents that spread the results over all floats, where an error in log(x) counts most.
    y = rng.uniform(-1.2, 1.02, x.size) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
    x, y = with_landmark_pairs(np.tile(x, 3), np.concatenate([y, np.rint(y), rng.permutation(x)]))
    assert_within(2, compiled(elementary.power, dtype)(x, y), np.power(wider(x), wider(y)))


@pytest.mark.parametrize(("name", "logarithm"), [("xlogy", np.log), ("xlog1py", np.log1p)])
def test_products_with_a_logarithm(name, logarithm, dtype, rng):
    x, y = with_landmark_pairs(x := samples(rng, dtype), rng.permutation(x))
    exact = np.where((x == 0) & ~np.isnan(y), 0, wider(x) * logarithm(wider(y)))
    assert_within(4, compiled(getattr(elementary, name), dtype)(x, y), exact)


def test_logaddexp(dtype, rng):
    a = samples(rng, dtype)
    # The second lot has sums near 0, and the third has subnormal terms.
    b = [rng.permutation(a), np.log(-np.expm1(a)), np.log(np.finfo(dtype).tiny) + rng.uniform(-20, 2, a.size)]
    a, b = with_landmark_pairs(np.tile(a, 3), np.concatenate(b))
    larger, term = wider(np.maximum(a, b)), np.log1p(np.exp(-np.abs(wider(np.where(a == b, 0, a - b)))))
    actual = compiled(elementary.logaddexp, dtype)(a, b)
    assert_within(4, actual, larger + term, np.maximum(np.abs(larger), term))


WITH_A_RARE_PATH = (
    "log log2 log10 log1p logit sin cos tan power hypot remainder sinh cosh arcsinh arccosh gammaln".split()
)


@pytest.mark.parametrize("name", WITH_A_RARE_PATH)
def test_a_rare_lane_leaves_its_neighbours_alone(name, dtype, rng):
    function, x = compiled(getattr(elementary, name), dtype), rng.uniform(0.1, 9, 4096).astype(dtype)
    mixed = x.copy()
    mixed[::2] = np.inf
    assert_same_bits(function(mixed)[1::2], function(x)[1::2])


def test_a_vector_may_have_one_lane(dtype, rng):
    @traced
    def first_lane_alone(x):
        alone = elementary.log(x.holding(shuffle(x.builder, x.code, [0])))
        return x.holding(shuffle(x.builder, alone.code, [0] * x.kind.width))

    x = np.repeat(rng.choice(samples(rng, dtype), 1000), 64)
    np.testing.assert_array_equal(compiled(first_lane_alone, dtype)(x), compiled(elementary.log, dtype)(x))


def test_a_cotangent_of_0_cancels_an_infinity_but_not_nan(dtype):
    product = compiled(traced(vector_code.times_overflowed), dtype)
    actual = product([0, 0, 0, 2, 2], [np.inf, -np.inf, np.nan, np.inf, 3])
    np.testing.assert_array_equal(actual, [0, 0, np.nan, np.inf, 6])


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_float64_is_rounded_to_16_bits_once(half):
    grid = np.unique(np.abs(wide(every_pattern(half))))[:-1]  # NaN comes last, after infinity
    lower, upper = grid[:-1], grid[1:]
    ties = lower + np.append(np.diff(lower), lower[-1] - lower[-2]) / 2
    even = np.where(np.arange(lower.size) % 2, upper, lower)
    x = np.concatenate(
        [np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), grid, [1e-300, 1e300, np.nan]]
    )
    expected = np.concatenate([lower, even, upper, grid, [0, np.inf, np.nan]])
    rounded = compiled(traced(getattr(vector_code, f"as_{half.name}")), np.dtype("float64"))
    assert_same_but_for_nan_bits(rounded(np.append(x, -x)), np.append(expected, -expected))
