"""Sums and softmax over segments. The table of ops covers layouts, `out` and `@njit`."""

import importlib.util
from pathlib import Path

import numba
import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels import reference
from numba_kernels._runtime import settings

from .support import awkward
from .support.numerics import (
    FLOATS,
    assert_close,
    assert_is_gradient,
    assert_same_bits,
    peak_bytes,
    random_values,
    wide,
)
from .support.ops import SERIAL, THREADED
from .support.segment_sums import added_by_numpy

#: Each fills a tile exactly, overlaps its vectors, repeats one, or is too long, on some processor.
ROWS = [(), (2,), (3,), (4,), (7,), (8,), (16,), (19,), (32,), (50,), (64,), (100,), (128,), (129,), (4200,)]
ROWS += [(4, 16), (8, 8), (3, 5), (3, 1), (2, 3), (2, 40), (9, 17), (70, 33), (2, 300), (2, 3, 4)]
ROWS += [(2, 16), (2, 32), (4, 32), (4, 8)]
every_order = pytest.mark.parametrize("order", ["shuffled", "sorted", "skewed"])


def graph(rng, order, edges=150, count=23, nodes=31):
    """(segments, index). The first and the last segment are empty, and a skewed one has half of the edges."""
    segments, index = rng.integers(1, count - 1, edges), rng.integers(-nodes, nodes, edges)
    if order == "skewed":
        segments[rng.random(edges) < 0.5] = count // 2
    return (np.sort(segments), np.sort(index % nodes)) if order == "sorted" else (segments, index)


def weight_shapes(edges, row):
    """(E,), and all that broadcast."""
    full = (edges, *row)
    return {(edges,), *(tuple(np.where(kept, full, 1)) for kept in np.ndindex((2,) * len(full)))}


def check_softmax(x, segments, g):
    y = nk.segment_softmax(x, segments)
    expected = reference.segment_softmax(x, segments)
    assert_close(y, expected, "softmax", np.where(np.isfinite(expected), expected, 0))
    assert_close(
        nk.segment_softmax_grad(y, segments, g), reference.segment_softmax_grad(y, segments, g), "softmax", 1
    )
    return y


@every_order
def test_sums_have_numpys_bits_and_gradients_the_twins_values(order, rng, either_path):
    segments, index = graph(rng, order)
    for row in ROWS:
        x, g = random_values(rng, (31, *row), "f4"), random_values(rng, (23, *row), "f4")
        for shape in weight_shapes(150, row):
            weight = random_values(rng, shape, "f4")
            sums = nk.segment_sum(x, segments, 23, index=index, weight=weight)
            assert_same_bits(sums, added_by_numpy(x, segments, 23, index, weight))
            x_grad, weight_grad = nk.segment_sum_grad(x, segments, g, index=index, weight=weight)
            assert_same_bits(x_grad, added_by_numpy(g, index, 31, segments, weight))
            expected = reference.segment_sum_grad(x, segments, g, index=index, weight=weight)[1]
            scale = reference.segment_sum_grad(abs(x), segments, abs(g), index=index, weight=weight)[1]
            assert_close(weight_grad, expected, "elementary", scale)


@every_order
@pytest.mark.parametrize(("gathers", "weighs"), [(False, False), (False, True), (True, False)])
def test_without_an_index_or_a_weight(order, gathers, weighs, rng, either_path):
    segments, index = graph(rng, order)
    index, weight = index if gathers else None, random_values(rng, 150, "f4") if weighs else None
    for row in (), (5,), (64,), (300,):
        x, g = random_values(rng, (31 if gathers else 150, *row), "f4"), random_values(rng, (23, *row), "f4")
        sums = nk.segment_sum(x, segments, index=index, weight=weight)
        assert_same_bits(sums, added_by_numpy(x, segments, segments.max() + 1, index, weight))
        x_grad, weight_grad = nk.segment_sum_grad(x, segments, g, index=index, weight=weight)
        expected = reference.segment_sum_grad(x, segments, g, index=index, weight=weight)
        assert_close(x_grad, expected[0], "sum")
        if weighs:
            assert_close(weight_grad, expected[1], "sum")
        else:
            assert weight_grad is expected[1] is None


@pytest.mark.parametrize("dtype", ["f2", "f4", "u1", "c8"])
def test_a_plain_sum_has_the_bits_of_index_select_grad(dtype, rng):
    for order, row in ("shuffled", ()), ("shuffled", (70,)), ("sorted", (3, 5)):
        x, segments = random_values(rng, (150, *row), dtype), graph(rng, order)[0]
        assert_same_bits(nk.segment_sum(x, segments, 23), nk.index_select_grad((23, *row), segments, x))


@every_order
def test_softmax_of_every_width(order, rng, either_path):
    for row in [*ROWS[:14], (300,), (3, 50)]:
        x, g = random_values(rng, (2, 150, *row), "f4")
        check_softmax(x, graph(rng, order)[0], g)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_four_floats_with_one_segment_of_half_the_edges(dtype, rng):
    """Sums in 16 bits would stall at 256 or 2048, and a plain float32 total would be a thousand eps off."""
    segments, index = graph(rng, "skewed", 20_000)
    x, g = np.abs(random_values(rng, (31, 2, 9), dtype)), random_values(rng, (23, 2, 9), dtype)
    options = {"index": index, "weight": np.abs(random_values(rng, (20_000, 2, 1), dtype))}
    sums = nk.segment_sum(x, segments, **options)
    assert sums.dtype == dtype
    assert wide(sums).max() > 4096
    assert_close(sums, reference.segment_sum(x, segments, **options), "peer")
    grads, expected = (module.segment_sum_grad(x, segments, g, **options) for module in (nk, reference))
    assert_close(grads[0], expected[0], "peer")
    assert_close(grads[1], expected[1], "sum")
    for row in (), (3,), (18,):
        scores = np.where(rng.random((20_000, *row)) < 0.01, 0.375, 0).astype(dtype)
        assert check_softmax(scores, segments, random_values(rng, scores.shape, dtype)).dtype == dtype


def test_operands_promote(rng):
    segments, index = graph(rng, "shuffled")
    x, weight = random_values(rng, (31, 20), "f2"), random_values(rng, 150, "f4")
    sums = nk.segment_sum(x, segments.astype("u1"), 23, index=index.astype("i4"), weight=weight)
    assert_same_bits(sums, added_by_numpy(x.astype("f4"), segments, 23, index, weight))
    assert_same_bits(nk.segment_softmax([1, 1, 7], [0, 0, 1]), [0.5, 0.5, 1.0])


@pytest.mark.parametrize("row", [(), (3,), (20,)])
def test_each_segment_has_its_own_maximum_and_keeps_its_nan(row, rng):
    inf, nan = np.inf, np.nan
    groups = [
        [3e38, 3e38],
        [-3e38, -3e38],
        [-1e4, -inf, -1e4],
        [-inf, -inf],
        [0, nan, 1],
        [nan],
        [inf, 0],
        [3e38, -3e38],
    ]
    answers = [[0.5, 0.5], [0.5, 0.5], [0.5, 0, 0.5], [nan, nan], [nan] * 3, [nan], [nan, nan], [1, 0]]
    segments = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    order = rng.permutation(len(segments))
    x, expected = (
        np.multiply.outer(np.concatenate(lists)[order], np.ones(row)).astype("f4")
        for lists in (groups, answers)
    )
    np.testing.assert_array_equal(y := check_softmax(x, segments[order], np.ones_like(x)), expected)
    np.testing.assert_array_equal(
        np.isnan(nk.segment_sum(y, segments[order])).T,
        np.broadcast_to(np.isin(range(8), [3, 4, 5, 6]), (*row, 8)),
    )


def test_no_edges_and_no_columns():
    x, none, weight = np.ones((3, 2), "f4"), np.zeros(0, int), np.ones(0, "f4")
    assert nk.segment_sum(x[:0], none).shape == nk.segment_softmax(x[:0], []).shape == (0, 2)
    assert nk.segment_softmax_grad(x[:0], none, x[:0], 4).shape == (0, 2)
    assert_same_bits(nk.segment_sum(x, none, 3, index=none, weight=weight, out=x.copy()), 0 * x)
    assert_same_bits(nk.segment_sum(x[:0], none, 3), 0 * x)
    for weights in weight, x[:1]:
        x_grad, weight_grad = nk.segment_sum_grad(x, none, x, index=none, weight=weights)
        assert_same_bits(x_grad, 0 * x)
        assert_same_bits(weight_grad, 0 * weights)
    assert_same_bits(nk.segment_sum_grad(x[:, :0], [0, 1, 1], x[:, :0], weight=x[:, 0])[1], 0 * x[:, 0])


def test_values_and_gradients_are_those_of_autograd(rng):
    torch = pytest.importorskip("torch")
    segments, index = graph(rng, "skewed")
    x, scores, g = (rng.standard_normal(shape) for shape in [(31, 2, 9), (150, 2), (23, 2, 9)])
    leaves = [torch.tensor(array, requires_grad=True) for array in (x, scores)]
    attention = torch.zeros(150, 2, dtype=torch.float64)
    for segment in np.unique(segments):
        attention[segments == segment] = leaves[1][segments == segment].softmax(0)
    sums = torch.zeros(g.shape, dtype=torch.float64).index_add(
        0, torch.tensor(segments), attention[..., None] * leaves[0][index]
    )
    expected = sums.detach(), *torch.autograd.grad(sums, leaves, torch.tensor(g))
    for module in nk, reference:
        y = module.segment_softmax(scores, segments)
        options = {"index": index, "weight": y[..., None]}
        x_grad, y_grad = module.segment_sum_grad(x, segments, g, **options)
        found = (
            module.segment_sum(x, segments, 23, **options),
            x_grad,
            module.segment_softmax_grad(y, segments, y_grad[..., 0]),
        )
        for ours, theirs in zip(found, expected, strict=True):
            assert_close(ours, theirs.numpy(), "peer")


def layer(x, segments, index, scores, count):
    """Every op once."""
    y = nk.segment_softmax(scores, segments, count)
    sums = nk.segment_sum(x, segments, count, index=index, weight=y)
    x_grad, y_grad = nk.segment_sum_grad(x, segments, sums, index=index, weight=y)
    return y, sums, x_grad, y_grad, nk.segment_softmax_grad(y, segments, y_grad, count)


@every_order
@pytest.mark.parametrize("row", [(1, 1), (2, 2), (4, 16), (3, 100)])
def test_the_same_bits_at_any_thread_count(order, row, rng):
    segments, index = graph(rng, order, 40_000, 5000, 5000)
    x, scores = random_values(rng, (5000, *row), "f4"), random_values(rng, (40_000, row[0], 1), "f4")
    with settings.changed(**SERIAL):
        expected = layer(x, segments, index, scores, 5000)
    assert_same_bits(expected[1], added_by_numpy(x, segments, 5000, index, expected[0]))
    before = nk.get_num_threads()
    try:
        for threads in 2, 7:
            nk.set_num_threads(threads)
            with settings.changed(**THREADED):
                for found, wanted in zip(layer(x, segments, index, scores, 5000), expected, strict=True):
                    assert_same_bits(found, wanted)
    finally:
        nk.set_num_threads(before)


@pytest.mark.parametrize(
    ("order", "count", "width", "kernels"),
    [
        ("sorted", 23, 64, ["find_runs", "scatter_sorted"]),
        ("shuffled", 23, 64, ["scatter_by_destination"]),
        ("shuffled", 5000, 4, ["scatter_by_destination"]),
        ("shuffled", 5000, 64, ["sort_edges"] * 3 + ["scatter_sorted"]),
    ],
)
def test_each_path_runs_and_clears_out(
    order, count, width, kernels, rng, kernels_run, change_settings, all_large
):
    change_settings(**SERIAL)
    all_large()
    segments, index = graph(rng, order, 20_000, count)
    x, weight = random_values(rng, (31, width), "f4"), random_values(rng, 20_000, "f4")
    out = awkward.against_protected_page(np.full((count, width), np.nan, "f4"), False)
    nk.segment_sum(x, segments, count, index=index, weight=weight, out=out)
    assert list(kernels_run) == kernels
    assert_same_bits(out, added_by_numpy(x, segments, count, index, weight))


@pytest.mark.parametrize("place", [0, 15, 16, 32767, 32768, 39_998])
def test_one_edge_out_of_order_or_of_range_is_noticed(place):
    x, segments = np.ones(40_000, "f4"), np.arange(40_000)
    segments[place] += 1
    segments[place + 1] -= 1
    assert_same_bits(nk.segment_sum(np.arange(40_000, dtype="f4"), segments), segments.astype("f4"))
    for at, wrong in (place, -1), (place + 1, 40_000):
        with pytest.raises(IndexError, match=rf"segments must be in \[0, 40000\), got {wrong}"):
            nk.segment_softmax(x, np.where(np.arange(40_000) == at, wrong, segments), 40_000, out=x)
    assert (x == 1).all()


@every_order
def test_nothing_beyond_an_array_is_touched(order, rng, guard_pages, either_path):
    for edges, count, row in (
        (1, 3, (1, 1)),
        (37, 9, (3, 5)),
        (1030, 4, (1, 3)),
        (50, 9, (5, 37)),
        (9000, 4500, (4, 16)),
    ):
        arrays = random_values(rng, (31, *row), "f4"), *graph(rng, order, edges, count)
        arrays += (random_values(rng, (edges, row[0], 1), "f4"),)
        y, sums, *_ = layer(*(awkward.against_protected_page(array, guard_pages) for array in arrays), count)
        assert_close(y, reference.segment_softmax(arrays[3], arrays[1]), "softmax")
        assert_same_bits(sums, added_by_numpy(arrays[0], arrays[1], count, arrays[2], y))


@every_order
def test_no_row_is_kept_for_each_edge(order, rng):
    segments, index = graph(rng, order, 100_000, 5000, 5000)
    x, scores = random_values(rng, (5000, 1, 128), "f4"), random_values(rng, (100_000, 1, 1), "f4")
    assert peak_bytes(lambda: layer(x, segments, index, scores, 5000)) < 2 * x.nbytes + 6 * scores.nbytes


def test_softmax_keeps_nothing_for_segments_beyond_the_largest():
    assert_same_bits(nk.segment_softmax([3.0, 3.0], [1, 1], 1 << 60), [0.5, 0.5])


def test_few_edges_into_a_large_table(rng, all_large):
    all_large()
    x, segments = random_values(rng, (3, 64), "f4"), np.array([70_000, 5, 70_000])
    for order in [0, 1, 2], [1, 0, 2]:
        assert_same_bits(
            nk.segment_sum(x, segments[order], 10**5), added_by_numpy(x, segments[order], 10**5, None, None)
        )


X = np.ones((3, 2), "f4")


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"segments": [0, 1, 3]}, IndexError, r"segments must be in \[0, 3\), got 3"),
        ({"segments": [0, -1, 1], "count": None}, IndexError, r"segments must be in \[0, count\), got -1"),
        ({"segments": [0, 1, 10**30]}, IndexError, "segments must be in range"),
        ({"segments": np.array([0, 1, 2**64 - 1], "u8"), "count": None}, IndexError, "segments must be in"),
        ({"segments": [0.0, 1.0, 2.0]}, TypeError, "segments must hold integers"),
        ({"segments": [[0, 1, 2]]}, ValueError, r"segments must have shape \(3,\)"),
        ({"index": [0, 1, 3]}, IndexError, r"index must be in \[-3, 3\)"),
        ({"index": [0, 1, -4]}, IndexError, r"index must be in \[-3, 3\)"),
        ({"index": [0, 1]}, ValueError, "that of index"),
        ({"index": [[0, 1, 2]]}, ValueError, "index must have one axis"),
        ({"weight": X[0]}, ValueError, "weight must have shape"),
        ({"weight": X[:2]}, ValueError, "weight must have shape"),
        ({"weight": 1j * X}, TypeError, "weight must be bool"),
        ({"count": -1}, ValueError, "count must be from 0"),
        ({"count": 10**30}, ValueError, "count must be from 0"),
        ({"count": 3.0}, TypeError, "count must be an integer"),
        ({"x": X[0, 0]}, ValueError, "x must have at least one axis"),
        ({"x": X > 0, "weight": None}, TypeError, "x must be integer"),
    ],
)
def test_errors_come_before_any_write(change, error, text):
    out = np.full((3, 2), 7, "f4")
    with pytest.raises(error, match=text):
        nk.segment_sum(
            **{"x": X, "segments": [0, 1, 2], "count": 3, "index": [0, 1, 2], "weight": X, "out": out}
            | change
        )
    assert (out == 7).all()


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(IndexError, match=r"segments must be in \[0, 2\)"):
        nk.segment_sum_grad(X, [0, 1, 2], X[:2])
    for call in nk.segment_sum_grad, nk.segment_softmax_grad:
        with pytest.raises(ValueError, match=r"out_grad must have shape \(3, 2\)"):
            call(X, [0, 1, 2], X[:, :1])


def test_defaults_in_njit(rng):
    def sum_and_grad(x, segments):
        sums = nk.segment_sum(x, segments)
        return sums, nk.segment_sum_grad(x, segments, sums)

    x, segments = random_values(rng, (150, 5), "f4"), graph(rng, "shuffled")[0]
    (sums, (x_grad, nothing)), expected = numba.njit(sum_and_grad)(x, segments), sum_and_grad(x, segments)
    assert nothing is None
    assert_same_bits(sums, expected[0])
    assert_same_bits(x_grad, expected[1][0])


def test_the_twin_sums_a_long_outer_axis_without_extended_precision(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    x = np.zeros((2, 70001, 3))
    x[:, 0] = 0.375
    assert_close(
        reference.softmax(x, 1)[:, 0], np.full((2, 3), 1 / (1 + 70000 * np.exp(-0.375))), "elementary"
    )


def test_the_example_learns_and_its_gradient_is_right(rng):
    path = Path(__file__).parents[1] / "examples" / "graph_attention.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    small = example.make_graph(rng, 12, np.float64)
    layers = example.make_layers(rng, np.float64, heads=2, width=2)
    grads = example.loss_and_grads(layers, small)[1]
    for arrays, layer_grads in zip(layers, grads, strict=True):
        for array, grad in zip(arrays, layer_grads, strict=True):

            def loss(values, array=array):
                array[...] = values
                return example.loss_and_grads(layers, small)[0]

            assert_is_gradient(grad, loss, start := array.copy())
            array[...] = start
    alone, with_edges = example.main(nodes=1500, steps=40)
    assert alone < 0.7
    assert with_edges > 0.85
