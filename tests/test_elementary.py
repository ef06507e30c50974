"""The vector elementary functions, against references with more bits."""

from __future__ import annotations

import decimal
import math
from functools import cache

import numpy as np
import pytest

from numba_kernels._compiler.functions import traced
from numba_kernels._core.jobs import job
from numba_kernels._runtime.kernels import kernel
from numba_kernels._simd import elementary
from numba_kernels._simd.lanes import vectors
from numba_kernels._simd.memory import load, store
from numba_kernels._simd.pointer import Pointer
from numba_kernels._simd.system import flushing_bits, swap_float_mode
from numba_kernels._simd.vector import shuffle

from .support.numerics import assert_close, assert_same_bits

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

    def call(*operands, flush=True):
        x, y = (np.array(operands[at], dtype) for at in (0, -1))
        job(apply, x.dtype)(tasks=x.size, work=0, x=x, y=y, out=(out := np.empty_like(x)), flush=flush)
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
    values = np.array([*values, np.log(info.max), np.log(info.tiny), info.maxexp, info.minexp], dtype)
    values = np.concatenate([values, *(np.nextafter(values, dtype.type(end)) for end in (0, np.inf))])
    return np.append(values, -values)


def samples(rng, dtype, count=10_000):
    """Every magnitude, and the places where some function cancels, saturates or leaves the floats."""
    info = np.finfo(dtype)
    small = rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant - 2, 0, count)
    parts = [rng.uniform(-top, top, count) for top in (2.0 * info.tiny, 1, 7, 40, 1.1 * info.maxexp)]
    parts += [small, 1 + small, small - 1, np.rint(2 ** rng.uniform(0, 32, count)) * (np.pi / 2)]
    patterns = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return np.concatenate([landmarks(dtype), patterns, *parts], dtype=dtype)


def with_landmark_pairs(x, y):
    grid = np.meshgrid(landmarks(x.dtype), landmarks(x.dtype))
    return np.append(x, grid[0]), np.append(y.astype(x.dtype), grid[1])


def assert_within(ulps, actual, exact, terms=None):
    """Signs, zeros, infinities and NaN must match, and only an underflow may be flushed.

    Given `terms` that may cancel, the ulp is theirs where that is larger, and the sign of 0 is open.
    """
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    is_special = ~np.isfinite(rounded) | ((exact == 0) & (terms is None))
    np.testing.assert_array_equal(actual[is_special], rounded[is_special])
    if terms is None:
        np.testing.assert_array_equal(*(np.signbit(v[~np.isnan(exact)]) for v in (actual, exact)))
    size = np.maximum(np.abs(exact), info.tiny if terms is None else np.maximum(terms, info.tiny))
    distance = np.where(actual == 0, np.abs(exact) - info.tiny, np.abs(actual - exact))
    errors = np.ldexp(distance, info.nmant + 1 - np.frexp(size)[1])[~is_special]
    assert errors.max() <= ulps, f"{errors.max():.3g} ulp at {exact[~is_special][errors.argmax()]}"


REFERENCES = {
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "log1p_nonnegative": lambda x: np.log1p(np.where(x < 0, np.nan, x)),
}
BOUNDS = {
    **dict.fromkeys(["exp2", "expm1", "expit", "log", "log2", "log10", "log1p", "sin", "cos"], 4),
    **dict.fromkeys(["exp", "tanh", "log1p_nonnegative"], 3),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_on_all_floats(name, dtype, rng):
    x, function = samples(rng, dtype), compiled(getattr(elementary, name), dtype)
    exact = (REFERENCES.get(name) or getattr(np, name))(wider(x))
    for flush in (False, True):
        assert_within(BOUNDS[name], function(x, flush=flush), exact)


@pytest.mark.parametrize("name", ["absolute", "ceil", "floor", "rint", "sqrt", "copysign"])
def test_exact_functions(name, dtype, rng):
    twin = getattr(np, name)
    operands = with_landmark_pairs(x := samples(rng, dtype), rng.permutation(x))[: twin.nin]
    actual, expected = compiled(getattr(elementary, name), dtype)(*operands), twin(*operands)
    np.testing.assert_array_equal(actual, expected)
    assert_same_bits(actual[~np.isnan(actual)], expected[~np.isnan(actual)])


def test_exponentials_of_nonpositive_numbers(dtype, rng):
    x, tiny = -np.abs(samples(rng, dtype)), np.finfo(dtype).tiny
    exact = np.exp(wider(x))
    for function in (elementary.exp, elementary.exp_nonpositive):
        actual = compiled(function, dtype)(x, flush=False)
        assert_within(3, actual, exact)
        assert not actual[exact < 0.9999 * tiny].any()


def test_decay_over_its_whole_range(dtype):
    decay = compiled(traced(lambda x: elementary.decay(x, elementary.LOG2_E)), dtype)
    x = np.linspace(-1.1 * np.log(np.finfo(dtype).max), 0, 400_001).astype(dtype)
    np.testing.assert_array_equal(decay([0, -np.inf, -1e30, np.nan]), [1, 0, 0, np.nan])
    expected = np.exp(wider(x)).astype(np.float64)
    # 3 eps, and the half for each unit of x that rounding the rate and the product may cost.
    assert_close(decay(x, flush=False), expected, "elementary", expected * (1 + np.abs(x) / 5))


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
    whole = list(range(np.finfo(dtype).minexp, np.finfo(dtype).maxexp))
    powers = [2.0**n for n in whole]
    assert at("exp2", whole) == at("power", [2] * len(whole), whole) == powers
    assert at("log2", powers) == whole
    whole = list(range(math.ceil(np.log10(np.finfo(dtype).tiny)), math.ceil(np.log10(np.finfo(dtype).max))))
    assert at("log10", [float(f"1e{n}") for n in whole]) == whole


def test_power(dtype, rng):
    x = samples(rng, dtype)
    # Exponents that spread the results over all floats, where an error in log(x) counts most.
    y = rng.uniform(-1.02, 1.02, x.size) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
    x, y = with_landmark_pairs(np.tile(x, 3), np.concatenate([y, np.rint(y), rng.permutation(x)]))
    assert_within(2, compiled(elementary.power, dtype)(x, y), np.power(wider(x), wider(y)))


def test_xlogy(dtype, rng):
    x, y = with_landmark_pairs(x := samples(rng, dtype), rng.permutation(x))
    exact = np.where((x == 0) & ~np.isnan(y), 0, wider(x) * np.log(wider(y)))
    assert_within(4, compiled(elementary.xlogy, dtype)(x, y), exact)


def test_logaddexp(dtype, rng):
    a = samples(rng, dtype)
    # The second lot has sums near 0, and the third has subnormal terms.
    b = [rng.permutation(a), np.log(-np.expm1(a)), np.log(np.finfo(dtype).tiny) + rng.uniform(-20, 2, a.size)]
    a, b = with_landmark_pairs(np.tile(a, 3), np.concatenate(b))
    larger, term = wider(np.maximum(a, b)), np.log1p(np.exp(-np.abs(wider(np.where(a == b, 0, a - b)))))
    actual = compiled(elementary.logaddexp, dtype)(a, b)
    assert_within(4, actual, larger + term, np.maximum(np.abs(larger), term))


@pytest.mark.parametrize("name", ["log", "log2", "log10", "log1p", "sin", "cos", "power"])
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
