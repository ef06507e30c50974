"""What `fuse` does not offer is an error, and the fused function is a good citizen."""

import gc
import math
import pickle
import threading

import numpy as np
import pytest
import scipy.special

import numba_kernels as nk
from numba_kernels._compiler.compiled import Compiled
from numba_kernels._core import tables
from numba_kernels._fuse import program

from .support.formulas import gelu

X = np.linspace(-1, 1, 12).reshape(3, 4)


def write(x):
    x[0] = 1
    return x


def add_to(x):
    x += 1
    return x


def add_to_a_view(x):
    y = x * 2
    view = y.T
    y += 1
    return view


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: x @ x.T, "matrix product @: do that outside"),
        (np.sort, "np.sort: call it outside"),
        (np.arctan, "np.arctan"),
        (scipy.special.gammaln, "gammaln"),
        (lambda x: x.reshape(-1), "reshape"),
        (lambda x: x[[0, 1]], "an index that is an array"),
        (lambda x: x[x > 0], "np.where for a mask"),
        (lambda x: (x + 1)[0], "slice the arrays"),
        (np.asarray, "np.asarray"),
        (lambda x: x if x.sum() > 0 else -x, "np.where"),
        (math.exp, "not those of math"),
        (write, "a write"),
        (add_to, "write y = y \\+ z"),
        (add_to_a_view, "write y = y \\+ z"),
        (lambda x: x * 1j, "complex"),
        (lambda x: x.astype(int), "astype"),
        (lambda x: x.sum(where=x > 0), "np.where"),
        (lambda x: {"x": x}, "tuple"),
        (lambda x: [own * 2 for own in x], "iterating"),
    ],
)
def test_an_error_names_the_operation_and_the_way_out(function, text):
    with pytest.raises(TypeError, match=text) as caught:
        nk.fuse(function)(X)
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize("x", [X + 0j, np.ma.array(X), X.astype(object)])
def test_arrays_that_would_lose_something_are_refused(x):
    with pytest.raises(TypeError, match="fuse does not offer"):
        nk.fuse(gelu)(x)


def test_a_stand_in_that_escapes_raises_when_used():
    escaped = []
    nk.fuse(lambda x: escaped.append(x) or gelu(x))(X)
    for use in (lambda x: x + 1, lambda x: x.shape, np.exp, lambda x: nk.fuse(lambda y: y + x)(X)):
        with pytest.raises(TypeError, match="outlived its call"):
            use(escaped[0])


def test_a_long_loop_is_refused_before_it_ends():
    steps = []

    def loop(x):
        for step in range(100_000):
            steps.append(step)
            x = x + 1
        return x

    with pytest.raises(TypeError, match="more than 1000 operations"):
        nk.fuse(loop)(X)
    assert len(steps) <= 1000


@pytest.mark.parametrize(
    ("out", "error"),
    [
        (np.ones((3, 5)), ValueError),
        (np.ones((3, 4), "f4"), TypeError),
        (np.broadcast_to(1.0, (3, 4)), ValueError),
        ((np.ones((3, 4)), np.ones((3, 4))), ValueError),
    ],
)
def test_a_bad_out_is_left_as_it_was(out, error):
    with pytest.raises(error, match="out"):
        nk.fuse(gelu)(X, out=out)
    assert np.all(np.array(out) == 1)


def test_shapes_and_axes_fail_as_in_numpy_and_before_any_write():
    out = np.ones(4), np.ones((3, 4))
    with pytest.raises(ValueError, match=r"shapes \(3, 4\) \(5,\)"):
        nk.fuse(lambda x, y: (x.sum(0), x + y))(X, np.ones(5), out=out)
    assert all((own == 1).all() for own in out)
    with pytest.raises(np.exceptions.AxisError):
        nk.fuse(lambda x: x.sum(2))(X)


def test_a_formula_that_leaves_the_bounded_caches_frees_its_machine_code():
    def kernels():
        for cached in (program.built, tables._strategies):
            assert cached.cache_info().maxsize <= 256
            cached.cache_clear()
        gc.collect()
        return sum(type(own) is Compiled for own in gc.get_objects())

    nk.fuse(gelu)(X)
    before = kernels()
    for exponent in (2, 3, 4):
        nk.fuse(lambda x, exponent: x**exponent - x)(X, exponent)
    assert sum(type(own) is Compiled for own in gc.get_objects()) == before + 3
    assert kernels() == before


@nk.fuse
def doubled(x):
    """Twice x."""
    return 2 * x


def test_it_keeps_its_name_and_travels():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    for fused in (doubled, nk.fuse(gelu)):
        assert np.array_equal(pickle.loads(pickle.dumps(fused))(X), fused(X))


def test_a_lambda_travels_to_dask_workers():
    dask, cloudpickle = pytest.importorskip("dask.array"), pytest.importorskip("cloudpickle")
    factor = 3
    fused = cloudpickle.loads(cloudpickle.dumps(nk.fuse(lambda x: factor * x)))
    assert np.array_equal(dask.from_array(X, 2).map_blocks(fused).compute(), 3 * X)


def test_many_threads_may_make_the_first_call():
    fused, results, barrier = nk.fuse(lambda x, k: (x - k) * x.max(0)), {}, threading.Barrier(6)

    def call(k):
        barrier.wait()
        results[k] = [fused(X, k) for _ in range(50)]

    threads = [threading.Thread(target=call, args=(float(k),)) for k in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(results) == 6
    assert all(np.array_equal(own, (X - k) * X.max(0)) for k, found in results.items() for own in found)
