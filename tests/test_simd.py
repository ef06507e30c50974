"""The vector layer on its own."""

from __future__ import annotations

import numpy as np
import pytest
from numba import TypingError

from numba_kernels._runtime.kernels import Constant, kernel
from numba_kernels._simd.elementary import LOG2_E, decay, exp, exp_nonpositive, log1p
from numba_kernels._simd.lanes import aligned_vectors, vectors
from numba_kernels._simd.memory import end_streaming, load, store, store_result
from numba_kernels._simd.pointer import Pointer

from .support.numerics import FLOATS, HALVES, assert_close, assert_same_bits, every_pattern, wide

COPY, EXP, EXP_NONPOSITIVE, LOG1P, DECAY = range(5)


@kernel
def apply(start: int, stop: int, which: Constant, x: Pointer, out: Pointer) -> None:
    for lanes in vectors(x, stop):
        value = load(x, lanes)
        if which == DECAY:
            value = decay(value, LOG2_E)
        elif which != COPY:
            value = log1p(value) if which == LOG1P else exp(value) if which == EXP else exp_nonpositive(value)
        store(out, lanes, value)


@kernel
def increment(start: int, stop: int, x: Pointer, streaming: bool) -> None:
    for lanes in aligned_vectors(x, stop):
        store_result(x, lanes, load(x, lanes) + 1, streaming)
    end_streaming(streaming)


def applied(which, x, dtype=None):
    out = np.empty(x.shape, dtype or x.dtype)
    apply.job(x.size, 0, which=which, x=x.dtype, out=out.dtype)(x, out)
    return out


def assert_same_numbers(actual, expected):
    is_nan = np.isnan(wide(expected))
    np.testing.assert_array_equal(np.isnan(wide(actual)), is_nan)
    assert_same_bits(actual[~is_nan], expected[~is_nan])


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_16_bit_pattern_widens_exactly(dtype):
    patterns = every_pattern(dtype)
    with np.errstate(invalid="ignore"):
        assert_same_numbers(applied(COPY, patterns, np.float32), patterns.astype(np.float32))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_narrowing_rounds_to_nearest_even(dtype, rng):
    with np.errstate(all="ignore"):
        exact = wide(every_pattern(dtype))
        ties = ((exact[:-1] + exact[1:]) / 2).astype(np.float32)
        edges = np.float32([65519.996, 65520, 3.4e38, 1e-45]).view(np.uint32)
        bits = [exact.astype(np.float32).view(np.uint32), edges, rng.integers(0, 1 << 32, 1 << 18, np.uint32)]
        bits += [
            ties.view(np.uint32) - np.uint32(1),
            ties.view(np.uint32),
            ties.view(np.uint32) + np.uint32(1),
        ]
        values = np.concatenate([*bits, np.uint32([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF])]).view(np.float32)
        assert_same_numbers(applied(COPY, values, dtype), values.astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
@pytest.mark.parametrize("which", [EXP, EXP_NONPOSITIVE])
def test_exp_over_its_whole_range(dtype, which):
    top = np.log(np.finfo(dtype).max) if which == EXP else 0
    x = np.linspace(-1.1 * np.log(np.finfo(dtype).max), 1.1 * top, 400_001).astype(dtype)
    x = np.append(x, dtype.type([-np.inf, -1e30, np.nan, np.inf if top else 0, 1e30 if top else 0]))
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(np.float64)
    assert_close(applied(which, x), expected, "elementary", expected)
    assert applied(which, dtype.type([0, -np.inf])).tolist() == [1, 0]


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_log1p_over_its_whole_range(dtype):
    info = np.finfo(dtype)
    x = np.append(np.geomspace(4.0 * info.tiny, info.max / 2.0, 200_001), np.linspace(0, 3, 200_001))
    x = np.append(x, [info.max, np.inf]).astype(dtype)
    expected = np.log1p(x.astype(np.longdouble)).astype(np.float64)
    assert_close(applied(LOG1P, x), expected, "elementary", np.abs(expected))
    assert np.isnan(applied(LOG1P, dtype.type([-1, -2, np.nan]))).all()


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_decay_over_its_whole_range(dtype):
    x = np.linspace(-1.1 * np.log(np.finfo(dtype).max), 0, 400_001).astype(dtype)
    expected = np.exp(x.astype(np.longdouble)).astype(np.float64)
    # 3 eps, and the half for each unit of x that rounding the rate and the product may cost.
    assert_close(applied(DECAY, x), expected, "elementary", expected * (1 + np.abs(x) / 5))
    np.testing.assert_array_equal(applied(DECAY, dtype.type([0, -np.inf, -1e30, np.nan])), [1, 0, 0, np.nan])


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
@pytest.mark.parametrize("streaming", [False, True])
def test_a_span_is_covered_once_from_any_address(dtype, streaming):
    size = np.dtype(dtype).itemsize
    values = (np.arange(1300) % 101).astype(dtype)
    for offset in range(64):
        for count in [*range(1, 35), *range(1024, 1160, 7)]:
            x = np.ndarray(values.shape, dtype, np.empty(values.nbytes + 64, "u1"), offset % size)
            x[:] = expected = values.copy()
            span = slice(offset // size, offset // size + count)
            increment.job(count, 0, x=x.dtype, streaming=streaming)(x[span])
            expected[span] += 1
            assert x.tobytes() == expected.tobytes(), (offset, count)


def test_a_kernel_refuses_anything_but_an_array():
    out = np.empty(1, np.float32)
    job = apply.job(1, 0, which=COPY, x=out.dtype, out=out.dtype)
    for arguments in [(np.float32(1), out), (out,), (out, out, out)]:
        with pytest.raises(TypeError, match="an array or None"):
            job(*arguments)


@kernel
def shift(start: int, stop: int, x: Pointer, out: Pointer) -> None:
    for lanes in vectors(x, stop):
        store(out, lanes, load(x, lanes) >> 1)


@kernel
def times_a_float(start: int, stop: int, x: Pointer, out: Pointer) -> None:
    for lanes in vectors(x, stop):
        store(out, lanes, load(x, lanes) * 1.5)


@kernel
def raises(start: int, stop: int, x: Pointer, out: Pointer) -> None:
    if x[0]:
        raise ValueError


def through(function, x, dtype):
    out = np.empty(x.shape, dtype)
    function.job(x.size, 0, x=x.dtype, out=out.dtype)(x, out)
    return out.tolist()


def test_integers_keep_their_values():
    assert through(shift, np.uint8([254, 2]), "u1") == [127, 1]
    assert through(shift, np.int8([-2, 2]), "i1") == [-1, 1]
    assert through(shift, np.int32([-6, 14]), "f4") == [-3.0, 7.0]
    assert through(shift, np.uint8([254]), "f2") == [127.0]


@pytest.mark.parametrize(
    ("function", "source", "message"),
    [
        (times_a_float, "i4", "does not mix"),
        (times_a_float, "f4", "does not convert"),
        (raises, "i4", "must not raise"),
    ],
)
def test_what_would_lose_something_does_not_compile(function, source, message):
    with pytest.raises(TypingError, match=message):
        through(function, np.ones(1, source), "i4")
