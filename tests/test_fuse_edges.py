"""Corners in which a fused function could differ from the undecorated one."""

import threading

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import numba_kernels as nk
import numba_kernels.scipy
from numba_kernels._fuse.reading import Reader

from .support.formulas import assert_agrees, assert_same

LARGE = 5000  # too many float64 for a formula to copy them


def test_a_power_of_a_half_is_a_square_root_only_where_numpy_takes_one():
    def roots(x, half, brain):
        return x**0.5, np.power(x, 0.5), x[0] ** 0.5, x[1] ** 0.5, half**0.5, np.power(half, 0.5), brain**0.5

    arrays = [np.array([-np.inf, -0.0, 4], dtype) for dtype in ("f4", "f2", ml_dtypes.bfloat16)]
    with np.errstate(all="ignore"):
        expected = roots(*arrays)
    for own, other in zip(nk.fuse(roots)(*arrays), expected, strict=True):
        assert repr(own) == repr(other)


def test_bools_promote_as_in_numpy():
    def promoted(x, mask):
        return mask[0] ** 2, mask**2, np.clip(True, x, x), np.clip(np.array([True, False]), 0.25, x)

    assert_agrees(promoted, np.float32([0.5, 2]), np.array([True, False]))


def test_other_spellings_of_what_is_offered():
    assert_agrees(lambda x: (np.sum(a=x) / np.size(x), np.clip(a=x, a_min=0, a_max=1, out=None)), np.ones(3))


def test_gradients_at_the_ends_of_a_domain():
    power = nk.fuse(lambda x: x**1.5)
    assert power.grad(np.array([0, 4, np.inf])).tolist() == [0, 3, np.inf]
    # Two impossible paths beside a possible one.
    paths = nk.fuse(lambda a, b: np.logaddexp(np.logaddexp(a, a), b))
    assert paths.grad(-np.inf, 1.0, argnums=(0, 1)) == (0, 1)


@pytest.mark.parametrize("view", [np.transpose, lambda own: np.broadcast_to(own, (2, LARGE))])
def test_a_held_array_cannot_change_under_a_view_of_it(view):
    held = np.ones(LARGE)

    def refilled(x):
        y = x + view(held)
        held[:] = 2
        return y

    with pytest.raises(ValueError, match="read-only"):
        nk.fuse(refilled)(np.ones(LARGE))
    assert held.flags.writeable


@pytest.mark.parametrize("part", [lambda own: own[:LARGE], lambda own: np.lib.stride_tricks.as_strided(own)])
def test_a_held_array_that_cannot_be_locked_counts_as_it_was(part):
    held = part(np.ones(2 * LARGE))

    def refilled(x):
        y = x + held
        held[:] = 2
        return y

    assert (nk.fuse(refilled)(np.ones(len(held))) == 2).all()


def test_a_held_array_and_its_view_are_both_unlocked():
    held = np.ones(LARGE)
    view = held[:]
    assert_agrees(lambda x: x + view + held, np.ones(LARGE))
    assert held.flags.writeable
    assert view.flags.writeable


def test_a_held_array_is_locked_until_the_last_thread_is_done():
    held, seen = np.ones(LARGE), []
    other = threading.Thread(target=nk.fuse(lambda x: x + held), args=(np.ones(LARGE),))

    def waiting(x):
        y = x + held
        other.start()
        other.join()
        seen.append(held.flags.writeable)
        return y

    nk.fuse(waiting)(np.ones(LARGE))
    assert (seen, held.flags.writeable) == ([False], True)


def test_a_loop_of_work_in_place_reads_each_operation_once(monkeypatch):
    counts, read = [], Reader.read
    monkeypatch.setattr(Reader, "read", lambda self, own: counts.append(len(own)) or read(self, own))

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
        return (*kinds, np.isscalar(x), np.isscalar(total), np.iterable(x), np.iterable(total))

    x = np.ones(3, "f4")
    assert nk.fuse(asking)(x) == asking(x)
    assert nk.fuse(lambda k: k * (2.0 if isinstance(k, float) else 3.0)).grad(1.0) == 2


@pytest.mark.parametrize(
    "function", [lambda x: f"{x.sum():.2f}", lambda x: x.copy("F"), lambda x: x.astype("f4", order="C")]
)
def test_options_of_methods_are_refused_with_a_way_out(function):
    with pytest.raises(TypeError, match=r"fuse does not offer .*: (return|pass)"):
        nk.fuse(function)(np.ones(3))
