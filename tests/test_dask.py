import sys

import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import BFLOAT16, assert_close, assert_same_bits
from .support.ops import OPS, array_names, parts
from .support.scenarios import resident_bytes
from .support.teams import PATIENCE, wait_for

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
adapter = pytest.importorskip("numba_kernels.dask")
every_lazy_op = pytest.mark.parametrize("op", [op for op in OPS if op.name in adapter.__all__], ids=str)


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def at_random(array, rng):
    return da.from_array(array, chunks=tuple(int(rng.integers(n // 3 + 1, n + 1)) for n in array.shape))


def with_empty_chunks(array, rng):
    """As a filter leaves them."""
    return da.from_array(array, chunks=tuple(tuple(rng.permutation([n, 0, 0]).tolist()) for n in array.shape))


def lazily(op, arguments, rng, scheduler, chunked=at_random):
    """Run `op` with every array chunked at random, and prove that nothing ran before it was asked to."""

    def refuse(*args, **options):
        raise AssertionError("computed too early")

    with dask.config.set(scheduler=refuse):
        results = parts(
            op.call(
                arguments | {name: chunked(arguments[name], rng) for name in array_names(arguments)}, adapter
            )
        )
    computed = dask.compute(*results, scheduler=scheduler)
    for lazy, value, eager in zip(results, computed, parts(op.call(arguments)), strict=True):
        assert (lazy.dtype, lazy.shape) == (value.dtype, value.shape) == (eager.dtype, eager.shape)
    return computed


@every_lazy_op
def test_any_chunking(op, rng):
    for _ in range(4):
        arguments = op.arguments(rng)
        op.check(lazily(op, arguments, rng, "threads"), arguments)


@every_lazy_op
def test_empty_chunks_along_every_axis(op, rng):
    arguments = op.arguments(rng)
    op.check(lazily(op, arguments, rng, "sync", with_empty_chunks), arguments)


@every_lazy_op
def test_on_two_worker_processes(op, rng, client):
    arguments = op.arguments(rng)
    op.check(lazily(op, arguments, rng, client), arguments)


def ramp(*shape):
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


#: Calls with axes of length 1, which Dask would broadcast over empty chunks, and with none at all.
SHORT_CALLS = [
    *((name, (ramp(1, 3),)) for name in ("softmax", "log_softmax", "logsumexp")),
    *((name, (ramp(3, 1), ramp(3, 1), 0)) for name in ("softmax_grad", "log_softmax_grad")),
    ("logsumexp", (ramp(3, 1),)),
    ("logsumexp", (ramp(3, 0),)),
    ("softmax", (ramp(0, 3),)),
    ("copysign_grad", (ramp(1), -ramp(1, 1), ramp(1, 1))),
    ("copysign_grad", (ramp(1, 1), -ramp(3, 1), ramp(3, 1))),
    ("index_select_grad", ((3, 1), np.array([2]), ramp(1, 1))),
    ("index_select_grad", ((1, 2), np.array([[0], [0]]), ramp(2, 1, 2))),
    ("rnnt_grad", (ramp(1, 2, 1, 3), ramp(1))),
    *(
        (name + ending, (ramp(batch, *shape), *(np.ones((batch, *rest), int) for rest in shapes)))
        for name, shape, shapes in [
            ("cross_entropy", (3,), [()]),
            ("ctc_loss", (1, 3), [(1,), (), ()]),
            ("rnnt_loss", (1, 2, 3), [(1,), (), ()]),
        ]
        for ending in ("", "_and_grad")
        for batch in (0, 1, 2)
    ),
    ("cross_entropy_and_grad", (ramp(1, 3), ramp(1, 3) / 6)),
]


@pytest.mark.parametrize(("name", "arguments"), SHORT_CALLS, ids=[call[0] for call in SHORT_CALLS])
def test_empty_chunks_count_for_nothing(name, arguments, rng):
    is_loss = "loss" in name or "entropy" in name
    for options in [{"reduction": kind} for kind in ("none", "sum", "mean")] if is_loss else [{}, {}]:
        chunked = [with_empty_chunks(x, rng) if isinstance(x, np.ndarray) else x for x in arguments]
        results = parts(getattr(adapter, name)(*chunked, **options))
        expected = parts(getattr(nk, name)(*arguments, **options))
        for lazy, value, eager in zip(results, dask.compute(*results), expected, strict=True):
            assert lazy.shape == value.shape == eager.shape
            assert_close(value, eager, "softmax")


@pytest.mark.parametrize("frames", [0, 2])
def test_ctc_samples_without_frames(frames):
    logits = da.ones((2, frames, 3), chunks=1)
    losses, grad = dask.compute(
        *adapter.ctc_loss_and_grad(logits, [[1], [1]], [0, 0], [0, 1], reduction="none")
    )
    assert (losses.tolist(), grad.shape, grad.any()) == ([0, np.inf], logits.shape, False)


def test_a_filter_that_leaves_one_row():
    logits, labels = da.from_array(ramp(6, 3), chunks=(2, 3)), da.from_array(np.arange(6), chunks=2)
    kept = [array[labels == 1].compute_chunk_sizes() for array in (logits, labels)]
    assert kept[1].chunks == ((1, 0, 0),)
    loss = adapter.cross_entropy(*kept, reduction="sum")
    assert_close(loss.compute(), np.log(np.exp([-1, 0, 1]).sum()), "softmax")


@pytest.mark.parametrize("shapes", [[(1,), (1,)], [(1, 3), (2, 1)], [(0, 3), (1, 3)]], ids=str)
def test_copysign_of_empty_chunks(shapes, rng):
    x, y = ramp(*shapes[0]), -ramp(*shapes[1])
    lazy = nk.copysign(with_empty_chunks(x, rng), with_empty_chunks(y, rng))
    assert lazy.shape == np.broadcast_shapes(*shapes)
    assert_same_bits(lazy.compute(), np.copysign(x, y))


@pytest.mark.skipif(sys.platform != "linux", reason="counts resident pages")
def test_a_worker_gets_back_the_memory_of_dropped_results():
    """Its limit leaves room for either array, but not for the second beside the first one's idle buffers."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"NUMBA_KERNELS_RECYCLE_MB": "1024"}}
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, memory_limit="1.2GB", **options
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        for rows in (1 << 14, 1 << 15):  # chunks of 64 MiB, then of 128
            x = da.broadcast_to(da.ones(1024, dtype="f4"), (1 << 17, 1024), chunks=(rows, 1024))
            y = client.persist(adapter.softmax(x))
            assert client.compute(y.max()).result(PATIENCE) == 1 / 1024
            full = client.submit(resident_bytes, pure=False).result(PATIENCE)
            del y
            wait_for(lambda full=full: max(client.run(resident_bytes).values()) < full - (480 << 20))


def test_copysign_on_two_worker_processes(client):
    result = nk.copysign(da.from_array(np.int8([1, 2, 3]), chunks=2), -300)
    assert_same_bits(result.compute(scheduler=client), np.int8([-1, -2, -3]))


def test_16_bit_partial_sums_are_rounded_once():
    g = da.from_array(np.ones(257 * 16, BFLOAT16), chunks=257)
    assert adapter.index_select_grad(1, np.zeros(g.size, int), g).compute().tolist() == [4096]
    assert adapter.copysign_grad(1.0, g, g)[0].compute() == 4096


def test_a_16_bit_mean_gradient_is_the_eager_one(rng):
    batch = rng.standard_normal((3, 4, 3, 9)).astype("f2"), [[1, 2]] * 3, [4] * 3, [2] * 3
    grad = adapter.rnnt_loss_and_grad(
        da.from_array(batch[0], chunks=(1, -1, -1, -1)), *batch[1:], grad_scale=7
    )[1]
    assert_same_bits(grad.compute(), nk.rnnt_loss_and_grad(*batch, grad_scale=7)[1])


def test_overflow_raises_no_warning():
    g = da.from_array(np.float16([6e4, 6e4, np.inf, -np.inf]), chunks=1)
    with np.errstate(all="raise"):
        sums = adapter.index_select_grad(2, [0, 0, 1, 1], g).compute(scheduler="sync")
        np.testing.assert_array_equal(sums, [np.inf, np.nan])
        assert adapter.copysign_grad(1.0, np.ones(2), g[:2])[0].compute(scheduler="sync") == np.inf


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("weighted", [False, True])
def test_cross_entropy_divides_by_all_chunks_labels(reduction, weighted, rng):
    logits, labels = rng.standard_normal((4, 5, 6)), rng.integers(0, 5, (4, 6))
    options = {"ignore_index": 2, "reduction": reduction, "weight": rng.random(5) if weighted else None}
    lazy = adapter.cross_entropy_and_grad(da.from_array(logits, chunks=2), labels, 1, **options, grad_scale=3)
    eager = nk.cross_entropy_and_grad(logits, labels, 1, **options, grad_scale=3)
    for actual, expected in zip(dask.compute(*lazy), eager, strict=True):
        assert_close(actual, expected, "softmax")


def test_a_scattered_result_may_have_many_chunks(rng):
    index, g = rng.integers(-90, 90, 50), rng.integers(0, 9, (50, 2))
    with dask.config.set({"array.chunk-size": 256}):
        grad = adapter.index_select_grad((90, 2), index, da.from_array(g, chunks=(20, 2)))
    assert grad.numblocks[0] > 1
    assert_same_bits(grad.compute(), nk.index_select_grad((90, 2), index, g))


def test_errors():
    x = da.ones((4, 3), chunks=2)
    with pytest.raises(TypeError, match="where must be bool"):
        adapter.softmax(x, where=x)
    with pytest.raises(ValueError, match="out_grad must have shape"):
        adapter.softmax_grad(x, x.T)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        adapter.softmax(x[x > 0])
    with pytest.raises(IndexError, match="got 9"):
        adapter.index_select_grad((5, 3), [0, 0, 0, 9], x).compute()
    with pytest.raises(ValueError, match="sample 1 of the chunk that starts at sample 2"):
        adapter.rnnt_loss(da.ones((4, 2, 2, 2), chunks=2), [[1]] * 4, [2, 2, 2, 3], [1] * 4).compute()
