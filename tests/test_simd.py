"""The vector layer on its own."""

from __future__ import annotations

import re

import numpy as np
import pytest
from numba import TypingError

from numba_kernels._compiler import target
from numba_kernels._core.jobs import job
from numba_kernels._runtime.kernels import kernel
from numba_kernels._runtime.signatures import Other
from numba_kernels._simd.lanes import aligned_vectors, vectors
from numba_kernels._simd.memory import end_streaming, load, load_whole, store, store_result, store_whole
from numba_kernels._simd.pointer import Pointer
from numba_kernels._simd.vector import maximum

from .support.numerics import HALVES, assert_same_bits, every_pattern, wide


@kernel
def copy(start: int, stop: int, x: Pointer, out: Other) -> None:
    for lanes in vectors(x, stop):
        store(out, lanes, load(x, lanes))


@kernel
def increment(start: int, stop: int, x: Pointer, streaming: bool) -> None:
    for lanes in aligned_vectors(x, stop):
        store_result(x, lanes, load(x, lanes) + 1, streaming)
    end_streaming(streaming)


def converted(x, dtype):
    out = np.empty(x.shape, dtype)
    job(copy, x.dtype, out.dtype)(tasks=x.size, work=0, x=x, out=out)
    return out


def assert_same_numbers(actual, expected):
    is_nan = np.isnan(wide(expected))
    np.testing.assert_array_equal(np.isnan(wide(actual)), is_nan)
    assert_same_bits(actual[~is_nan], expected[~is_nan])


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_16_bit_pattern_widens_exactly(dtype):
    patterns = every_pattern(dtype)
    with np.errstate(invalid="ignore"):
        assert_same_numbers(converted(patterns, np.float32), patterns.astype(np.float32))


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
        assert_same_numbers(converted(values, dtype), values.astype(dtype))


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
            job(increment, x.dtype)(tasks=count, work=0, x=x[span], streaming=streaming)
            expected[span] += 1
            assert x.tobytes() == expected.tobytes(), (offset, count)


@kernel
def shift(start: int, stop: int, x: Pointer, out: Other) -> None:
    for lanes in vectors(x, stop):
        store(out, lanes, load(x, lanes) >> 1)


@kernel
def times_a_float(start: int, stop: int, x: Pointer, out: Other) -> None:
    for lanes in vectors(x, stop):
        store(out, lanes, load(x, lanes) * 1.5)


@kernel
def raises(start: int, stop: int, x: Pointer, out: Other) -> None:
    if x[0]:
        raise ValueError


def through(function, x, dtype):
    out = np.empty(x.shape, dtype)
    job(function, x.dtype, out.dtype)(tasks=x.size, work=0, x=x, out=out)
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


@kernel
def keep_peaks(start: int, stop: int, peaks: Pointer, x: Pointer) -> None:
    for lanes in vectors(peaks, stop):
        store_whole(peaks, lanes, maximum(load_whole(x, lanes), load_whole(peaks, lanes)))


@pytest.mark.skipif(not target.current().name.startswith("AVX"), reason="reads x86 assembly")
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", "u8"])
def test_a_maximum_in_place_is_no_masked_store_of_avx(dtype):
    assembly = keep_peaks.of(np.dtype(dtype)).compiled.inspect_asm()
    assert re.search(r"%[yz]mm", assembly)
    assert not re.search(r"maskmov\w+\s+%[xy]mm", assembly)
