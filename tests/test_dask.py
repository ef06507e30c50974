import numpy as np
import pytest

import numba_kernels as nk

from .support.numerics import BFLOAT16, assert_close, assert_same_bits
from .support.ops import OPS, array_names, parts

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


def lazily(op, arguments, rng, scheduler):
    """Run `op` with every array chunked at random, and prove that nothing ran before it was asked to."""

    def refuse(*args, **options):
        raise AssertionError("computed too early")

    def chunked(array):
        return da.from_array(array, chunks=tuple(int(rng.integers(n // 3 + 1, n + 1)) for n in array.shape))

    with dask.config.set(scheduler=refuse):
        results = parts(
            op.call(arguments | {name: chunked(arguments[name]) for name in array_names(arguments)}, adapter)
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
def test_on_two_worker_processes(op, rng, client):
    arguments = op.arguments(rng)
    op.check(lazily(op, arguments, rng, client), arguments)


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
