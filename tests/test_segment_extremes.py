"""Very long segments, and very many empty ones."""

import numpy as np
import pytest

import numba_kernels as nk

from .support import awkward
from .support.numerics import assert_close, assert_same_bits, peak_bytes, random_values, wide
from .support.segment_sums import added_by_numpy

both_orders = pytest.mark.parametrize("is_sorted", [False, True], ids=["shuffled", "sorted"])


def with_lengths(rng, lengths, is_sorted):
    segments = np.repeat(np.arange(len(lengths)), lengths)
    return segments if is_sorted else rng.permutation(segments)


def test_ten_million_small_terms():
    x = np.broadcast_to(np.float32(3e-7), 10**7)
    assert nk.segment_sum(x, np.zeros(10**7, int))[0] == pytest.approx(3, rel=3e-7)


@pytest.mark.parametrize("period", [2, 32, 33, 89, 256])
def test_a_long_segment_is_noticed_at_any_period(period):
    """Among short ones. Complex numbers are summed as pairs of floats."""
    edges = np.arange(3000 * period)
    x = np.full(len(edges), 0.1 - 0.3j, "c8")
    for phase in 0, period - 1:
        total = nk.segment_sum(x, np.where(edges % period == phase, 0, 1 + edges // 8))[0]
        assert_same_bits(total, added_by_numpy(x[:3000], np.zeros(3000, int), 1, None, None)[0])
        assert total != np.cumsum(x[:3000])[-1]


@both_orders
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_error_of_sums_and_gradients_does_not_grow(dtype, is_sorted, rng):
    """Equal terms all round the same way, so a plain sum of these is thousands of eps off."""
    length = 1 << 19
    segments = with_lengths(rng, [length, length], is_sorted)
    for row in (1,), (11,):
        x = np.full((2, *row), 0.1, dtype)
        weight = np.broadcast_to(np.array(0.7, dtype), (2 * length, 1))
        expected = length * wide(x) * wide(weight[0])
        assert_close(nk.segment_sum(x, segments, index=segments, weight=weight), expected, "sum")
        for shared in weight[:1], np.full((1, *row), 0.7, dtype):
            x_grad, weight_grad = nk.segment_sum_grad(x, segments, x / 8, index=segments, weight=shared)
            assert_close(x_grad, length * wide(x / 8) * wide(weight[0]), "sum")
            products = 2 * length * x[0].size // shared.size
            assert_close(
                weight_grad, np.full(shared.shape, products * wide(x)[0, 0] * wide(x / 8)[0, 0]), "sum"
            )


@both_orders
def test_every_path_adds_in_the_same_blocks(is_sorted, rng, guard_pages, either_path):
    segments = with_lengths(rng, [1023, 0, 1024, 1025, 7, 1055, 1056, 1057, 3001], is_sorted)
    index = rng.integers(-31, 31, len(segments))
    for row, count, order in [
        ((1, 1), 9, "C"),
        ((1, 3), 9, "C"),
        ((3, 5), 9, "C"),
        ((3, 5), 9, "F"),
        ((4, 16), 9, "C"),
        ((4, 16), 5000, "C"),
        ((3, 47), 9, "C"),
        ((1, 3), 200_000, "C"),
    ]:
        x = random_values(rng, (31, *row), "f4").copy(order)
        weight = random_values(rng, (len(segments), row[0], 1), "f4")
        guarded = awkward.against_protected_page(segments, guard_pages)
        sums = nk.segment_sum(x, guarded, count, index=index, weight=weight)
        assert_same_bits(sums, added_by_numpy(x, segments, count, index, weight))


@both_orders
@pytest.mark.parametrize("width", [1, 8, 150])
def test_long_sums_keep_infinities_and_nan(width, is_sorted, rng):
    segments = with_lengths(rng, [2000] * 4, is_sorted)
    weight = np.ones(8000, "f4")
    for segment, place, value in (0, 5, np.inf), (1, 1500, -np.inf), (2, 9, np.inf), (2, 1999, -np.inf):
        weight[np.flatnonzero(segments == segment)[place]] = value
    sums = nk.segment_sum(np.ones((4, width), "f4"), segments, index=segments, weight=weight)
    np.testing.assert_array_equal(sums.T, np.broadcast_to([np.inf, -np.inf, np.nan, 2000], (width, 4)))


@both_orders
@pytest.mark.parametrize("row", [(), (8,), (130,)])
def test_softmax_takes_memory_for_edges_and_not_for_ids(row, is_sorted, rng, kernels_run):
    dense = with_lengths(rng, [1, 2, 3, 4] * 100, is_sorted)
    x, g = random_values(rng, (2, 1000, *row), "f4")
    y = nk.segment_softmax(x, dense)
    assert "renumber" not in kernels_run
    for ids in np.sort(rng.choice(10**7, 400, replace=False)), np.arange(400) << 54:
        segments = ids[dense]
        assert_same_bits(nk.segment_softmax(x, segments), y)
        assert_same_bits(nk.segment_softmax_grad(y, segments, g), nk.segment_softmax_grad(y, dense, g))
    assert kernels_run.count("renumber") == 4
    allowed = 4 * x.nbytes + 64 * len(x)
    assert peak_bytes(lambda: nk.segment_softmax(x, segments)) < allowed
    assert peak_bytes(lambda: nk.segment_softmax_grad(y, segments, g)) < allowed


@pytest.mark.parametrize("edges", [1, 2, 16, 17, 1000])
def test_renumbering_stays_within_its_arrays(edges, rng, guard_pages):
    segments = awkward.against_protected_page(10**9 * (1 + rng.permutation(edges)), guard_pages)
    assert_same_bits(nk.segment_softmax(np.zeros(edges, "f4"), segments), np.ones(edges, "f4"))


@both_orders
@pytest.mark.parametrize(("dtype", "width"), [("f4", 1), ("f4", 48), ("f2", 1)])
def test_a_sum_takes_memory_for_edges_and_not_for_ids(dtype, width, is_sorted, rng, either_path):
    count = 100_000
    segments = 249 * with_lengths(rng, [1, 2, 3, 4] * 100, is_sorted)
    index = rng.integers(0, 31, 1000)
    x, weight = random_values(rng, (31, width), dtype), random_values(rng, 1000, dtype)
    out = np.full((count, width), np.nan, dtype)
    assert (
        peak_bytes(lambda: nk.segment_sum(x, segments, count, index=index, weight=weight, out=out)) < 50_000
    )
    assert_same_bits(out, added_by_numpy(x.astype("f4"), segments, count, index, weight).astype(dtype))
