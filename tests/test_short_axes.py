"""Points, pixels and stencils: the ways in which element-wise work gets through short runs."""

import ctypes
import sys

import numba
import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._core.mover import move_window
from numba_kernels._core.strategies.elementwise import ALIGNED_FROM
from numba_kernels._core.windows import Operand
from numba_kernels._runtime.signatures import ADDRESS

from .support.awkward import protected_view
from .support.numerics import assert_same_bits, random_values
from .support.ops import SERIAL

at_either_end = pytest.mark.parametrize("at_end", [False, True])


@pytest.fixture
def windows_moved(change_settings):
    """The (start, stop) of each window of 4-byte words that went through a buffer."""
    change_settings(**SERIAL)
    mover = move_window.of(np.dtype("u4"), np.dtype("u4"))
    entry = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
    address, calls = mover.compiled.address, []

    @entry
    def noting(start, stop, frame):
        buffer = ctypes.c_int64.from_address(frame + 8 * len(Operand._fields)).value
        window = entry(address)(start, stop, frame)
        if window in (buffer, 0):
            calls.append((start, stop))
        return window

    mover.slot[ADDRESS] = ctypes.cast(noting, ctypes.c_void_p).value
    yield calls
    mover.slot[ADDRESS] = address


@at_either_end
@pytest.mark.parametrize("shape", [(70, 40), (9, 7, 35), (3, 2, 5, 140), (5, 3000)])
def test_shifted_slices_are_stepped_where_they_lie(shape, at_end, rng, windows_moved, kernels_run):
    whole, room = (protected_view(random_values(rng, shape, "f4"), at_end) for _ in range(2))
    x, y, out = whole[1:, ..., 1:], whole[:-1, ..., :-1], room[1:, ..., 1:]
    expected = room.copy()
    expected[1:, ..., 1:] = np.copysign(x, y)
    nk.copysign(x, y, out)
    assert_same_bits(room, expected)
    assert_same_bits(nk.copysign(y, x), np.copysign(y, x))
    assert not windows_moved
    assert set(kernels_run) == {"apply_to_short_runs" if shape[-1] < ALIGNED_FROM else "apply_elementwise"}


@at_either_end
@pytest.mark.parametrize("row", [(3,), (6,), (100,), (5, 1)])
def test_every_window_of_a_broadcast_row_starts_at_one_place_in_it(row, at_end, rng, windows_moved):
    x = random_values(rng, (1500, *(7 if length == 1 else length for length in row)), "f4")
    y = protected_view(random_values(rng, row, "f4"), at_end)
    assert_same_bits(nk.copysign(x, y), np.copysign(x, y))
    assert len(windows_moved) > 1
    assert {start % x[0].size for start, _ in windows_moved} == {0}


@at_either_end
def test_a_small_strided_row_is_gathered_once(at_end, rng, windows_moved):
    x = random_values(rng, (9, 2, 2500), "f4")
    y = protected_view(random_values(rng, (2, 2500, 4), "f4"), at_end)[..., 3 * at_end]
    assert_same_bits(nk.copysign(x, y), np.copysign(x, y))
    assert windows_moved == [(0, y.size)]


@at_either_end
@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8"])
def test_columns_are_read_no_further_than_their_ends(dtype, at_end, rng):
    for step in range(2, 6):
        for rows in (*range(1, 20), 2049, 5000):
            column = protected_view(random_values(rng, ((rows - 1) * step + 1,), dtype), at_end)[::step]
            assert_same_bits(
                nk.copysign(column, column[::-1]), nk.copysign(column.copy(), column[::-1].copy())
            )


def test_mixed_operands_agree_in_place_and_past_the_cache(rng, either_path, all_large):
    formula = nk.fuse(lambda a, b, c, d: np.maximum(a - b, c) - d)
    for streams in (False, True):
        if streams:
            all_large()
        for n in (3, 17, 33, 100, 257, 2100):
            a = random_values(rng, (4, 31, n + 2), "f4")[:, 1:, 1:-1]
            choices = [a.copy(), a[:, :, :1].copy(), a[0, 0].copy(), a[:, :1].copy(), a[::-1], a[0, :, ::-1]]
            for _ in range(6):
                others = [choices[number] for number in rng.integers(len(choices), size=3)]
                expected = formula.__wrapped__(a, *others)
                assert_same_bits(formula(a, *others), expected)
                assert_same_bits(formula(a, *others, out=a), expected)


def test_a_slice_that_is_written_twice_is_read_once(rng, windows_moved):
    once = nk.fuse(lambda p: np.square(p[:, 0]) + p[:, 1])
    twice = nk.fuse(lambda p: p[:, 0] * p[:, 0] + p[:, 1])
    points = random_values(rng, (5000, 3), "f4")
    expected = once(points)
    moves = len(windows_moved)
    assert_same_bits(twice(points), expected)
    assert len(windows_moved) == 2 * moves > 0


def test_the_gradients_of_equal_slices_add_up():
    formula = nk.fuse(lambda u: (u[1:] * u[1:] + u[:-1] * u[-3:] + u[1:4]).sum())
    np.testing.assert_array_equal(formula.grad(np.array([1.0, 2, 3, 4])), [2, 9, 13, 12])


def test_slices_of_one_shape_with_far_bounds_stay_apart():
    formula = nk.fuse(lambda u: u[-2::-2] - u[sys.maxsize - 2 :: -2])
    assert formula(np.arange(6.0)).tolist() == [-1, -1, -1]
    assert formula.grad(np.arange(6.0)).tolist() == [1, -1, 1, -1, 1, -1]


def test_a_bound_counts_as_it_was_when_used():
    @nk.fuse
    def first_two(u):
        start = np.array(0)
        part = u[start:2]
        start += 1
        return 3 * part

    assert first_two.grad(np.arange(4.0)).tolist() == [3, 3, 0, 0]


def test_njit_code_takes_the_same_ways(rng):
    @numba.njit
    def signs(u, row):
        return nk.copysign(u[1:, 1:], u[:-1, :-1]), nk.copysign(u, row), nk.copysign(u[:, :1], u[:, 3])

    u, row = random_values(rng, (300, 40), "f4"), random_values(rng, (40,), "f4")
    expected = np.copysign(u[1:, 1:], u[:-1, :-1]), np.copysign(u, row), np.copysign(u[:, :1], u[:, 3])
    for found, wanted in zip(signs(u, row), expected, strict=True):
        assert_same_bits(found, wanted)
