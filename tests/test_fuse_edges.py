"""Corners in which a fused function could differ from the undecorated one."""

import gc
import weakref
from collections.abc import Hashable, Iterable, Sized

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import numba_kernels as nk
import numba_kernels.scipy
from numba_kernels._fuse.reading import Reader

from .support.formulas import assert_agrees, assert_same


def test_a_power_of_a_half_is_a_square_root_only_where_numpy_takes_one():
    def roots(x, half, brain):
        return x**0.5, np.power(x, 0.5), x[0] ** 0.5, x[1] ** 0.5, half**0.5, np.power(half, 0.5), brain**0.5

    arrays = [np.array([-np.inf, -0.0, 4], dtype) for dtype in ("f4", "f2", ml_dtypes.bfloat16)]
    with np.errstate(all="ignore"):
        expected = roots(*arrays)
    for part, other in zip(nk.fuse(roots)(*arrays), expected, strict=True):
        assert repr(part) == repr(other)


def test_bools_promote_as_in_numpy():
    def promoted(x, mask):
        return mask[0] ** 2, mask**2, np.clip(True, x, x), np.clip(np.array([True, False]), 0.25, x)

    assert_agrees(promoted, np.float32([0.5, 2]), np.array([True, False]))


def test_a_float64_is_rounded_to_16_bits_once():
    def narrowed(x):
        total = np.zeros_like(x, np.float16)
        total += x
        return x.astype(np.float16), total

    results = nk.fuse(narrowed)(np.array([65519.999, 1 + 2.0**-11 + 2.0**-40]))
    assert [result.tolist() for result in results] == [[65504, 1 + 2.0**-10]] * 2


def test_one_array_has_one_stand_in_unless_argnums_tells_them_apart():
    function = nk.fuse(lambda x, y: x * y * (2.0 if x is y else 3.0))
    x = np.ones(2)
    assert function(x, x).tolist() == function(x, y=x).tolist() == [2, 2]
    assert function(x, x.copy()).tolist() == [3, 3]
    assert function.grad(x, x).tolist() == [3, 3]
    pair = [x]
    assert nk.fuse(lambda a, b, c: (a is b, a[0] is c))(pair, pair, x) == (True, True)


def test_a_call_keeps_no_array_alive():
    x = np.ones(3)
    alive = weakref.ref(x)
    gc.disable()
    try:
        nk.fuse(lambda p, x: p["x"][1:] * 2)({"x": x}, x)
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_other_spellings_of_what_is_offered():
    assert_agrees(lambda x: (np.sum(a=x) / np.size(x), np.clip(a=x, a_min=0, a_max=1, out=None)), np.ones(3))


def test_gradients_at_the_ends_of_a_domain():
    power = nk.fuse(lambda x: x**1.5)
    assert power.grad(np.array([0, 4, np.inf])).tolist() == [0, 3, np.inf]
    # Two impossible paths beside a possible one.
    paths = nk.fuse(lambda a, b: np.logaddexp(np.logaddexp(a, a), b))
    assert paths.grad(-np.inf, 1.0, argnums=(0, 1)) == (0, 1)


def test_a_loop_of_work_in_place_reads_each_operation_once(monkeypatch):
    counts, read = [], Reader.read
    monkeypatch.setattr(Reader, "read", lambda self, part: counts.append(len(part)) or read(self, part))

    @nk.fuse
    def loop(x):
        y = -x
        for _ in range(300):
            y += x
        return y.ndim

    assert loop(np.ones(3)) == 1
    assert 600 <= sum(counts) < 1000


def test_the_most_axes():
    x = np.ones((1,) * 64)
    with pytest.raises(IndexError, match="at most 64 axes"):
        nk.fuse(lambda x: x[None].sum(0))(x)
    with pytest.raises(TypeError, match="leave out some axes"):
        nk.fuse(lambda x: x.sum(()))(x)


def test_only_what_would_take_an_instance_gets_one():
    class Layer:
        ufunc, static = nk.fuse(np.negative), nk.fuse(staticmethod(lambda x: -x))

    assert Layer().ufunc(np.ones(2)).tolist() == Layer().static(np.ones(2)).tolist() == [-1, -1]


def test_an_inner_fused_function_may_get_its_arrays_in_a_container():
    inner = nk.fuse(lambda pair: pair[0] + pair[1])
    assert_agrees(lambda x, y: inner((x, y)), np.ones(3), np.ones(3))


def test_infinite_weights():
    a, b = np.array([[800, 0], [np.inf, 0], [0, -np.inf]]), np.array([[1, np.inf]] * 3)
    assert_same(nk.scipy.logsumexp(a, 1, b), np.array([np.inf, np.inf, np.nan]))


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: nk.scipy.softmax(x.sum()), "one axis or more"),
        (lambda x: nk.scipy.logsumexp(x > 0), "pass float32 or float64"),
        (lambda x: nk.scipy.log_softmax(x, "rows"), "axis"),
        (scipy.special.logsumexp, "use nk.scipy's"),
    ],
)
def test_scipys_functions_say_what_a_formula_can_do(function, text):
    with pytest.raises(TypeError, match=text):
        nk.fuse(function)(np.ones(3))


def test_a_formula_may_ask_what_it_has():
    def asking(x):
        total = x.sum()
        kinds = isinstance(x, np.ndarray), isinstance(total, np.ndarray), isinstance(total, np.float32)
        for value in (x, total, x[0], x[0, ...], total * x):
            kinds += (
                np.isscalar(value),
                np.iterable(value),
                hasattr(value, "__len__"),
                hasattr(value, "__iter__"),
            )
            kinds += tuple(isinstance(value, kind) for kind in (Iterable, Sized, Hashable))
        return kinds

    x = np.ones(3, "f4")
    assert nk.fuse(asking)(x) == asking(x)
    assert nk.fuse(lambda k: k * (2.0 if isinstance(k, float) else 3.0)).grad(1.0) == 2


@pytest.mark.parametrize(
    "function", [lambda x: f"{x.sum():.2f}", lambda x: x.copy("F"), lambda x: x.astype("f4", order="C")]
)
def test_options_of_methods_are_refused_with_a_way_out(function):
    with pytest.raises(TypeError, match=r"fuse does not offer .*: (return|pass)"):
        nk.fuse(function)(np.ones(3))
