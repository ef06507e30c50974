from functools import partial

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._core.jobs import job
from numba_kernels._ops.index_select import gather
from numba_kernels._ops.index_select.cuts import balance
from numba_kernels._ops.index_select.selection import Selection

from .support.numerics import (
    BFLOAT16,
    COMPLEX,
    FLOATS,
    HALVES,
    INTEGERS,
    LENGTHS,
    MOVED,
    OTHER_DTYPES,
    assert_is_gradient,
    assert_same_bits,
    every_pattern,
    peak_bytes,
    random_values,
)  # fmt: skip


def added_in_order(shape, index, g, axis=0, start=None):
    """`np.add.at`, through float32 for 16-bit floats."""
    dtype = np.float32 if g.dtype in HALVES else g.dtype
    sums = np.zeros(shape, dtype) if start is None else start.astype(dtype)
    np.add.at(sums, (slice(None),) * axis + (index,), g.astype(dtype))
    return sums.astype(g.dtype)


@pytest.mark.parametrize("dtype", MOVED, ids=str)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_data_moves_bit_for_bit(dtype, axis, rng, either_path):
    for n in LENGTHS:
        x = random_values(rng, (3, 4, n), dtype)
        index = rng.integers(-x.shape[axis], x.shape[axis], 6)
        assert_same_bits(nk.index_select(x, index, axis), np.take(x, index, axis))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_16_bit_pattern_moves_unchanged(dtype):
    x = every_pattern(dtype)
    assert_same_bits(nk.index_select(x, np.arange(x.size)[::-1]), x[::-1])


@pytest.mark.parametrize("dtype", [BFLOAT16, np.dtype("float32")], ids=str)
def test_large_fresh_gradients_rely_on_zeroed_pages(dtype, rng):
    shape, index, g = (1 << 15, 512), np.array([5, -1, 5]), random_values(rng, (3, 512), dtype)
    assert_same_bits(nk.index_select_grad(shape, index, g), added_in_order(shape, index, g))


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS, *COMPLEX], ids=str)
def test_duplicates_are_added_in_index_order(dtype, rng, either_path):
    layouts = [
        ((50,), 0, 3000),
        ((40, 17), 0, 1500),
        ((9, 30), 1, 100),
        ((3, 11, 33), 1, 50),
        ((2, 9001), 0, 5),
    ]
    for shape, axis, picks in layouts:
        index = (rng.zipf(1.5, picks) - 1) % shape[axis] - shape[axis] * rng.integers(0, 2, picks)
        g = random_values(rng, (*shape[:axis], picks, *shape[axis + 1 :]), dtype)
        out = random_values(rng, shape, dtype)
        expected = added_in_order(shape, index, g, axis, start=out)
        assert_same_bits(nk.index_select_grad(shape, index, g, axis, out=out, accumulate=True), expected)
        assert_same_bits(
            nk.index_select_grad(shape, index, g, axis, out=out), added_in_order(shape, index, g, axis)
        )


def test_16_bit_sums_are_rounded_once():
    assert nk.index_select_grad(2, np.ones(4096, int), np.ones(4096, BFLOAT16)).tolist() == [0, 4096]


def test_accumulating_into_a_strided_or_overlapping_out(rng):
    out = rng.random((6, 8))[:, ::2]
    expected = added_in_order(out.shape, [1, 1], out[:2], start=out)
    assert_same_bits(nk.index_select_grad(out.shape, [1, 1], out[:2], out=out, accumulate=True), expected)


@pytest.mark.parametrize("index", [3, [], [[]], [[1, -1], [0, 0]], np.uint64([2]), np.int8([-4])], ids=repr)
@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("order", "CF")
def test_any_index_shape_and_axis(index, axis, order, rng):
    x = rng.random((4, 2, 5)).copy(order)
    expected = nk.reference.index_select(x, index, axis)
    assert_same_bits(nk.index_select(x, index, axis), expected)
    grad = nk.reference.index_select_grad(x.shape, index, expected, axis)
    assert_same_bits(nk.index_select_grad(list(x.shape), index, expected, axis), grad)
    assert_same_bits(nk.index_select_grad(x.shape, index, expected, axis, out=x), grad)


@pytest.mark.parametrize("dtype", OTHER_DTYPES, ids=str)
def test_other_dtypes(dtype):
    x = np.arange(6).reshape(3, 2).astype(dtype)
    assert nk.index_select(x, [2, 0]).tolist() == x[[2, 0]].tolist()
    assert (
        nk.index_select(x, [2, 0, 1], out=x).tolist()
        == np.arange(6).reshape(3, 2).astype(dtype)[[2, 0, 1]].tolist()
    )
    assert nk.index_select(x[0], 1).tolist() == x[0, 1, ...].tolist()


def test_the_twin_matches_finite_differences(rng):
    x, g, twin = rng.random((3, 4)), rng.random((3, 3)), nk.reference
    grad = twin.index_select_grad(x.shape, [1, -1, 1], g, 1)
    assert_is_gradient(grad, lambda x: (twin.index_select(x, [1, -1, 1], 1) * g).sum(), x)


@pytest.mark.parametrize("bad", [3, -4, 2**32, np.uint64(2**64 - 1), 2**64, -(10**30)], ids=repr)
def test_an_index_out_of_range_is_judged_before_any_cast(bad):
    out = np.ones(3)
    for call in (
        lambda: nk.index_select(np.zeros(3), [bad] * 3, out=out),
        lambda: nk.index_select_grad(3, [bad], [1.0], out=out),
    ):
        with pytest.raises(IndexError, match=rf"index must be in \[-3, 3\).* got {bad}"):
            call()
    assert out.tolist() == [1, 1, 1]


@pytest.mark.parametrize("place", [0, 31, 32768, 70000])
def test_one_bad_index_among_many_is_found(place, either_path):
    index = np.zeros(70001, np.int32)
    index[place] = 3
    with pytest.raises(IndexError):
        nk.index_select(np.zeros(3), index)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nk.index_select([1, 2], [True]), TypeError, "index must hold integers"),
        (lambda: nk.index_select([1, 2], [1.0]), TypeError, "index must hold integers"),
        (lambda: nk.index_select([], [0]), IndexError, "axis of length 0"),
        (lambda: nk.index_select([1, 2], [0], 1), np.exceptions.AxisError, "axis 1"),
        (lambda: nk.index_select_grad(np.array([2]), [0], [1.0]), TypeError, r"pass x\.shape"),
        (lambda: nk.index_select_grad((-1,), [0], [1.0]), ValueError, "x_shape"),
        (lambda: nk.index_select_grad(2, [0], [True]), TypeError, "out_grad must be"),
        (lambda: nk.index_select_grad(2, [0], [1.0], accumulate=True), ValueError, "needs an out"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_pytorchs_argument_order_is_explained():
    for axis in (np.array([1]), np.array([0, 1])):
        with pytest.raises(TypeError, match=r"the order is \(x, index, axis\)"):
            nk.index_select(np.ones((2, 2)), 0, axis)


def test_one_row_of_a_huge_broadcast_table():
    assert nk.index_select(np.broadcast_to(np.float32([1, 2, 3, 4]), (1 << 40, 4)), [5]).tolist() == [
        [1, 2, 3, 4]
    ]


VIEWS = {
    "columns": lambda t: t[:, :100],
    "rows": lambda t: t[::2],
    "reversed": lambda t: t[::-1, ::-3],
    "transposed": lambda t: t.T,
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["f4", "f2", "c16", ">f4"])
@pytest.mark.parametrize("axis", [0, None])
def test_a_few_rows_never_cost_the_table(view, dtype, axis, rng):
    table = VIEWS[view](random_values(rng, (2000, 300), dtype.lstrip(">")).astype(dtype))
    index = np.array([7, -1, 7, 0])
    rows = nk.index_select(table, index, axis)
    assert_same_bits(rows, table.take(index, axis).astype(rows.dtype))
    assert peak_bytes(lambda: nk.index_select(table, index, axis)) < 0.05 * table.nbytes
    if table.dtype.isnative:
        start = table.copy() if axis == 0 else table.flatten()
        expected = added_in_order(start.shape, index, rows, start=start).reshape(table.shape)
        add = partial(nk.index_select_grad, table.shape, index, rows, axis, out=table, accumulate=True)
        assert_same_bits(add(), expected)
        assert peak_bytes(add) < 0.05 * table.nbytes


def test_a_transposed_out_grad_is_not_copied(rng):
    g, index, out = rng.random((300, 2000), "f4").T, rng.integers(0, 50, 2000), np.empty((50, 300), "f4")
    assert peak_bytes(lambda: nk.index_select_grad(out.shape, index, g, out=out)) < 0.05 * g.nbytes
    assert_same_bits(out, added_in_order(out.shape, index, g))


@pytest.mark.parametrize(
    ("shape", "picks", "dtype", "kernel"),
    [
        ((300, 5), 200, "f4", "scatter_by_destination"),
        ((300, 5), 200, "f2", "scatter_by_destination"),
        ((9000, 5), 200, "f2", "scatter_sorted"),
        ((300, 130), 200, "f4", "scatter_sorted"),
        ((7, 4500), 30, "f2", "scatter_sorted"),
        ((7, 4500), 0, "f8", "scatter_by_destination"),
    ],
    ids=str,
)
def test_each_scatter_path_clears_out(shape, picks, dtype, kernel, rng, kernels_run, all_large, either_path):
    all_large()
    index, g = (rng.zipf(1.3, picks) + 2) % shape[0] - shape[0], random_values(rng, (picks, shape[1]), dtype)
    out = nk.index_select_grad(shape, index, g, out=np.full(shape, np.nan, dtype))
    assert_same_bits(out, added_in_order(shape, index, g))
    assert set(kernels_run) - {"sort_picks", "balance"} == {kernel}


@pytest.mark.parametrize("picks", [0, 1, 511, 512, 513, 99_999])
@pytest.mark.parametrize("ranges", [2, 7])
def test_a_scatter_is_cut_where_the_picks_lie(picks, ranges, rng):
    n, bounds = 10**6, np.full(ranges + 1, -1)
    index = (n * rng.random(picks) ** 3).astype(np.int64)
    selection = Selection(n, picks, 1, 1, 1, 1, 1)
    cut = partial(
        job(balance, index.dtype, index.dtype), tasks=1, work=0, bounds=bounds, index=index - n, ranges=ranges
    )
    cut(clear=False, selection=selection)
    assert (bounds[0], bounds[-1]) == (0, n)
    assert np.histogram(index, bounds)[0].max() <= 1.3 * picks / ranges + 1
    cut(clear=True, selection=selection)
    costs = 2 * np.histogram(index, bounds)[0] + np.diff(bounds)
    assert costs.max() <= 1.1 * costs.mean()


@pytest.mark.parametrize("width", [2, 3, 7, 16, 31, 32, 33])
@pytest.mark.parametrize("rows", [100, gather.CACHED_TABLE_BYTES // 64 + 1])
def test_short_rows_of_a_small_and_a_large_table(rows, width, rng, either_path):
    table, index = rng.integers(0, 256, (rows, 64), "u1")[:, :width], rng.integers(-rows, rows, 1001)
    assert_same_bits(nk.index_select(table, index, 0), table[index])
