"""What `fuse` does not offer is an error, and the fused function is a good citizen."""

import contextlib
import gc
import math
import operator
import pickle
import threading
import traceback
import types

import numpy as np
import pytest
import scipy.special

import numba_kernels as nk
from numba_kernels._compiler.compiled import Compiled
from numba_kernels._core import tables
from numba_kernels._fuse import program

from .support.formulas import gelu
from .support.peers import import_peer

X = np.linspace(-1, 1, 12).reshape(3, 4)


def write(x):
    x[x > 0] = 1
    return x


def add_to(x):
    x += 1
    return x


def with_a_write(view, change):
    """A formula that changes a computed array or its view, as NumPy would both."""

    def formula(x):
        y = x * 2
        seen = view(y)
        change(y, seen)
        return y, seen

    return formula


def assigning(index, value):
    return lambda x: operator.setitem(x * 2, index(x), value(x))


REFUSED = [
    (lambda x: x @ x.T, "matrix product @ of two matrices: do that outside"),
    (lambda x: np.sort(x), "np.sort: do that outside the fused function, before or after"),
    (lambda x: np.cumsum(x), "np.cumsum"),
    (lambda x: np.stack([x, x]), "np.stack: return the arrays as a tuple"),
    (lambda x: np.linalg.det(x), "np.linalg.det"),
    (lambda x: np.fmod(x, 2), "np.fmod"),
    (lambda x: scipy.special.digamma(x), "scipy.special.digamma"),
    (lambda x: scipy.special.cbrt(x), "scipy.special.cbrt"),
    (lambda x: np.frompyfunc(abs, 1, 1)(x), "the ufunc abs"),
    (lambda x: np.add.reduce(x), "np.add.reduce: use sum"),
    (lambda x: scipy.special.softmax(x), "scipy.special.softmax: use nk.scipy's softmax"),
    (lambda x: nk.cross_entropy(x, [0, 1, 2]), "nk.cross_entropy: do that outside"),
    (lambda x: np.asarray(x), "np.asarray.*: leave a conversion out"),
    (lambda x: x.reshape(-1), "reshape"),
    (lambda x: x[[0, 1]], "an index that is an array"),
    (lambda x: x[x > 0], "np.where for a mask"),
    (lambda x: x if x.sum() > 0 else -x, "np.where"),
    (lambda x: math.exp(x), "not those of math"),
    (lambda x: x * 1j, "complex"),
    (lambda x: x.astype(int), "astype"),
    (lambda x: x.sum(where=x > 0), "np.where"),
    (lambda x: x.sum(where=None), "sum with where="),
    (lambda x: np.clip(x, 0, 1, where=None), "clip with where="),
    (lambda x: x.astype("f4", "K", "unsafe"), "other options"),
    (lambda x: x.sum().is_integer(), "is_integer"),
    (lambda x: math.trunc(x.sum()), "not those of math"),
    (lambda x: np.from_dlpack(x), "another library"),
    (lambda x: x.__array_interface__, "needs an array's values"),
    (lambda x: x.argmax() & 1, "& on int64: it takes only bools"),
    (lambda x: x.argmax() // 2, "// on int64: convert"),
    (lambda x: x.argmax(0).argmax(), "argmax of int64"),
    (lambda x: np.linalg.norm(x, 2), "np.linalg.norm of a matrix with ord=2"),
    (lambda x: np.linalg.norm(x, 3, 0), "np.linalg.norm of a vector with ord=3"),
    (lambda x: np.average(x, returned=True), "returned="),
    (lambda x: np.diff(x, prepend=0), "np.diff with prepend="),
    (lambda x: np.zeros_like(x, shape=3), "shape="),
    (lambda x: np.zeros_like(x, object), "dtype object"),
    (lambda x: np.full_like(x, x, int), "putting float64 into an array of int64"),
    (lambda x: list(np.broadcast_to(x, (40, 3, 4))), "iterating over more than 32"),
    (lambda x: np.exp(x, where=x > 0), "add out=np.zeros_like"),
    (lambda x: np.exp(x, out=np.empty(x.shape)), "start from np.zeros_like"),
    (lambda x: np.exp(x, out=x), "a write to an argument"),
    (lambda x: np.nan_to_num(x[1:], copy=False), "a write to an argument"),
    (write, "a write to an argument"),
    (add_to, "write y = y \\+ z"),
    (assigning(lambda x: 0, lambda x: 1), "a write to a part"),
    (assigning(lambda x: np.array([0, 1, 1]), lambda x: 1), "an array of indices"),
    (assigning(lambda x: x[:, 0] > 0, lambda x: x[0]), "y\\[mask\\] = an array"),
    *(
        (with_a_write(view, change), "a write to a view, or to an array that has one")
        for view in (
            np.transpose,
            lambda y: y[1:],
            lambda y: next(iter(y)),
            lambda y: np.broadcast_to(y, (3, 4)),
        )
        for change in (lambda y, _: operator.iadd(y, 1), lambda _, seen: operator.setitem(seen, seen > 0, 0))
    ),
]


@pytest.mark.parametrize(("function", "text"), REFUSED)
def test_a_refusal_shows_the_line_and_names_the_operation_and_the_way_out(function, text):
    with pytest.raises(TypeError, match=f"fuse does not offer .*{text}") as caught:
        nk.fuse(function)(X)
    assert len(str(caught.value)) < 200
    assert function.__code__ in [frame.f_code for frame, _ in traceback.walk_tb(caught.tb)]


def test_a_refusal_fails_the_call_even_if_it_is_caught():
    for function, text in REFUSED:

        @nk.fuse
        def forgiving(x, function=function):
            with contextlib.suppress(TypeError):
                function(x)
            return x

        for call in (forgiving, forgiving.grad):
            with pytest.raises(TypeError, match=text):
                call(X)


@pytest.mark.parametrize(
    "function", [lambda x: np.full_like(x, np.nan, int), lambda x: np.zeros_like(x, None, "K", True, None)]
)
def test_no_handler_runs_for_arguments_that_only_numpy_takes(function):
    def forgiving(x):
        with contextlib.suppress(TypeError, ValueError):
            return function(x)
        return x

    with pytest.raises((TypeError, ValueError)):
        nk.fuse(forgiving)(X)


def test_a_refusal_is_raised_in_place_of_an_error_that_it_led_to():
    def checked(x):
        try:
            return float(x.max())
        except TypeError:
            raise ValueError("not a number") from None

    with pytest.raises(TypeError, match="an array's value in Python"):
        nk.fuse(checked)(X)


def test_an_error_halfway_through_an_operation_leaves_no_stray_number():
    def forgiving(x):
        with contextlib.suppress(OverflowError):
            np.clip(x, 5.0, 10**400)
        return x * 2.0

    with pytest.raises(OverflowError):
        nk.fuse(forgiving)(X)


def test_a_result_that_could_hide_a_stand_in_is_refused():
    with pytest.raises(TypeError, match="SimpleNamespace: return the arrays in a tuple, a list or a dict"):
        nk.fuse(lambda x: [types.SimpleNamespace(x=x)])(X)


@pytest.mark.parametrize(
    ("module", "make", "advice"),
    [
        ("pandas", "Series", "to_numpy"),
        ("xarray", "DataArray", "xarray.apply_ufunc"),
        ("dask.array", "from_array", "map_blocks"),
    ],
)
def test_another_librarys_array_gets_that_librarys_advice(module, make, advice):
    foreign = getattr(import_peer(module), make)(X[0])
    for call in (nk.fuse(gelu), nk.fuse(gelu).grad, lambda y: nk.fuse(lambda x: x + y)(X)):
        with pytest.raises(TypeError, match=advice):
            call(foreign)


@pytest.mark.parametrize("x", [X + 0j, np.ma.array(X), X.astype(object)])
def test_arrays_that_would_lose_something_are_refused(x):
    with pytest.raises(TypeError, match="fuse does not offer"):
        nk.fuse(gelu)(x)


def test_a_stand_in_that_escapes_raises_when_used():
    escaped = []
    nk.fuse(lambda x: escaped.append(x) or gelu(x))(X)
    direct = lambda x: x + 1, lambda x: x.shape, np.exp, np.asarray, float, lambda x: x[0]
    for use in (*direct, nk.fuse(gelu), lambda x: nk.fuse(lambda y: y + x)(X)):
        with pytest.raises(TypeError, match="outlived its call: a formula must return its new state"):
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
    assert all((item == 1).all() for item in out)
    with pytest.raises(np.exceptions.AxisError):
        nk.fuse(lambda x: x.sum(2))(X)


def test_a_formula_that_leaves_the_bounded_caches_frees_its_machine_code():
    def kernels():
        for cached in (program.built, tables._strategies):
            assert cached.cache_info().maxsize <= 256
            cached.cache_clear()
        gc.collect()
        return sum(type(item) is Compiled for item in gc.get_objects())

    nk.fuse(gelu)(X)
    before = kernels()
    for exponent in (2, 3, 4):
        nk.fuse(lambda x, exponent: x**exponent - x)(X, exponent)
    assert sum(type(item) is Compiled for item in gc.get_objects()) == before + 3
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
    assert all(np.array_equal(item, (X - k) * X.max(0)) for k, found in results.items() for item in found)
