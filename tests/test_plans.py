"""The plan cache: a repeated call is quicker, and otherwise just like a first one."""

import gc
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba_kernels._core.layout import APART, OVERLAPPING, SAME_START

import numba_kernels as nk
from numba_kernels._core import plans

from .support import awkward
from .support.numerics import assert_same_bits
from .support.ops import OPS, OPS_WITH_OUT, array_names, forget_plans, parts, rnnt_batch


class Echo:
    """A planner of one array, whose plans are what they were made from."""

    def __init__(self):
        self.made = 0
        self.find = plans.planner(arrays=1)(self._make)
        self.cache = plans.caches.pop()

    def _make(self, *arguments):
        self.made += 1
        return arguments


@pytest.fixture
def echo():
    return Echo()


def test_arrays_of_one_layout_share_a_plan(echo):
    dtypes = [np.dtype("f4"), np.dtype("f4", copy=True)]
    assert len({id(echo.find(None, np.ones((2, 3), dtype), 1, (2, 3), "sum")) for dtype in dtypes}) == 1
    assert echo.find(None, np.ones((2, 3), "f4"), np.int8(1), (2, 3), "sum")[2:] == (1, (2, 3), "sum")
    assert echo.made == 1


def test_equal_strings_share_a_plan(echo):
    spellings = ["sum", "".join("sum"), "SUM".lower(), np.str_("sum")]
    assert [echo.find(None, None, text)[2] for text in spellings] == spellings
    assert echo.made == 1


def test_python_scalars_are_planned_for_once():
    x = np.ones(3, "f4")

    def plans_after_calls():
        for scalar in (True, -2, -2.0):
            nk.copysign(x, scalar), nk.copysign(scalar, x), nk.copysign_grad(x, scalar, x)
        return sum(map(len, plans.caches))

    forget_plans()
    assert plans_after_calls() == plans_after_calls()


def test_options_that_compare_equal_or_share_bits_are_told_apart(echo):
    options = [
        1,
        1.0,
        True,
        0,
        0.0,
        -0.0,
        False,
        None,
        5e-324,
        -1,
        (1 << 64) - 1,
        1 << 64,
        1 << 65,
        "1",
        "sum",
    ]
    options += [(), (1,), (True,), (1.0,), (1, 0), (-1, 1), (1 << 64, 1), (1, 1 << 64), (1, -1), ((1,),), [1]]
    options += [(0,) * 64, (0,) * 65, (0,) * 64 + (1,), np.array(1), np.array(2), 1j]
    for option in options * 2:
        assert repr(echo.find(None, None, option)[2]) == repr(option)


def test_equal_options_of_the_wrong_type_are_refused_after_a_good_call():
    x = np.ones((2, 3), "f4")
    for wrong in (1.0, True, np.True_, np.float32(1), (True,), (1.0,)):
        assert nk.softmax(x, 1).shape == nk.softmax(x, (1,)).shape
        with pytest.raises(TypeError, match="axis must be an integer"):
            nk.softmax(x, wrong)


def test_every_layout_has_its_own_plan(echo):
    dtypes = ["f4", ">f4", "i4", "u4", "U1", "S4", "V4", "i2,i2", "M8[s]", "M8[ns]", "m8[s]", "f8", "c8", "O"]
    square = np.ones((4, 4), "f4")
    arrays = [np.zeros(4, dtype) for dtype in dtypes] + [np.ones((1,) * ndim) for ndim in (0, 1, 2, 63, 64)]
    arrays += [square, square.T, square[::-1], square[:2], square[::2], np.broadcast_to(square[0], (4, 4))]
    for array in arrays * 2:
        assert echo.find(None, array)[1][:3] == (array.shape, array.strides, array.dtype)
    assert echo.made == len(arrays)


def test_a_key_too_long_to_hold_is_not_cut_short(echo):
    for last in (1, 2):
        assert echo.find(None, None, *[(0,) * 64] * 20, last)[-1] == last


def test_a_key_never_names_a_dead_object(echo):
    """Each dtype and string is dropped at once, so the next would take its address."""
    for n in range(1, 100):
        _, layout, text = echo.find(None, np.zeros(0, f"M8[{n}s]"), f"option {n}")
        assert (layout.dtype, text) == (np.dtype(f"M8[{n}s]"), f"option {n}")
        del layout, text


def test_how_an_array_lies_to_out_is_read_on_every_call(echo, rng):
    line, places = np.zeros(12, "f4"), set()
    views = [line[start::step][:n] for start in range(12) for step in (1, 2, -1) for n in (0, 1, 3)]
    for first, second in rng.integers(0, len(views), (3000, 2)):
        out, array = views[first], views[second]
        expected = SAME_START if out.ctypes.data == array.ctypes.data else OVERLAPPING
        places.add(place := echo.find(out, array)[1].place)
        assert place == (expected if np.may_share_memory(out, array) else APART)
    assert len(places) == 3
    assert echo.made < 1500


def test_the_cache_is_bounded(echo):
    for option in range(3 * plans._MOST_PLANS):
        echo.find(None, None, option)
        assert 0 < len(echo.cache) <= plans._MOST_PLANS


def test_threads_get_their_own_plans_while_the_cache_turns_over(monkeypatch):
    monkeypatch.setattr(plans, "_MOST_PLANS", 4)
    inputs = [np.arange(40 * n, dtype="f4").reshape(-1, n) % 7 for n in range(100, 112)]
    expected = [nk.softmax(x) for x in inputs]
    forget_plans()

    def work(seed):
        for at in np.random.default_rng(seed).integers(0, len(inputs), 200):
            assert np.array_equal(nk.softmax(inputs[at]), expected[at])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
    finally:
        sys.setswitchinterval(interval)
    assert max(map(len, plans.caches)) <= 4 + 6  # each thread may add one after the same look at the size


@pytest.mark.parametrize("op", OPS, ids=str)
def test_callers_of_one_plan_share_no_scratch(op, either_path):
    calls = [op.arguments(np.random.default_rng(seed), rows=40, n=300) for seed in range(3)]

    def outcome(arguments):
        return [np.asarray(part).tobytes() for part in parts(op.call(arguments))]

    expected = list(map(outcome, calls))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(outcome, calls * 4)) == expected * 4


@pytest.mark.parametrize("op", OPS, ids=str)
def test_no_array_outlives_its_call(op, rng):
    forget_plans()
    gc.disable()  # a cycle would hold gigabytes until the next collection
    try:
        for _ in range(2):
            arguments = {
                name: value.copy() if isinstance(value, np.ndarray) else value
                for name, value in op.arguments(rng).items()
            }
            results = op.call(arguments)
            if op.has_out:
                op.call(arguments, out=op.main(results))
            arrays = [*arguments.values(), *parts(results)]
            watched = [weakref.ref(array) for array in arrays if isinstance(array, np.ndarray)]
            del arguments, results, arrays
            assert [reference() is None for reference in watched] == [True] * len(watched)
    finally:
        gc.enable()


def test_the_text_of_a_string_array_does_not_outlive_it():
    nk.index_select(np.array(["a"], "T"), [0])
    tracemalloc.start()
    try:
        assert nk.index_select(np.array(["a" * 1000] * 4000, "T"), [0]).tolist() == ["a" * 1000]
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
    finally:
        tracemalloc.stop()


def _value_checks():
    x, index, ones = np.ones((4, 5), "f4"), np.array([0, 1, 2, 3]), np.ones(5, int)
    batch = rnnt_batch(lambda *shape: np.ones(shape, "f4"), np.random.default_rng(0), 5, 37)
    yield "index", lambda a: nk.index_select(x, a), index, 4, IndexError
    yield "unsigned index", lambda a: nk.index_select(x, a), index.astype("u8"), (1 << 64) - 1, IndexError
    yield "gradient's index", lambda a: nk.index_select_grad((4, 5), a, x), index, -5, IndexError
    yield "position", lambda a: nk.index_select_strided_grad((4, 5), a[-1], x[0]), index, 4, IndexError
    yield "label", lambda a: nk.cross_entropy(x, a), index, 5, IndexError
    yield "gradient's label", lambda a: nk.cross_entropy_and_grad(x, a), index, -1, IndexError
    yield "mask", lambda a: nk.softmax(x, where=a), ones, 2, ValueError
    yield "scale", lambda a: nk.softmax(x, scale=float(a[-1])), ones, 0, ValueError
    yield "axis array", lambda a: nk.softmax(x, a), np.array(1), 2, np.exceptions.AxisError
    for op in (nk.rnnt_loss, nk.rnnt_loss_and_grad, nk.rnnt_align):
        for name, wrong in (("labels", 37), ("input_lengths", 6), ("label_lengths", 4)):
            call = lambda a, op=op, name=name: op(**batch | {name: a})  # noqa: E731
            yield f"{op.__name__} {name}", call, batch[name], wrong, ValueError


@pytest.mark.parametrize(
    ("call", "good", "wrong", "error"), [pytest.param(*case, id=name) for name, *case in _value_checks()]
)
def test_values_are_checked_on_every_call(call, good, wrong, error):
    values = good.copy()
    for _ in range(2):
        call(values)
    values.flat[-1] = wrong
    with pytest.raises(error):
        call(values)


@pytest.mark.parametrize("op", OPS_WITH_OUT, ids=str)
def test_out_is_checked_on_every_call(op, rng):
    arguments = op.arguments(rng)
    out = op.main(op.call(arguments))
    op.call(arguments, out=out)
    if op.name != "copysign":  # which hands a subclass to the ufunc
        with pytest.raises(TypeError, match="without a mask"):
            op.call(arguments, out=np.ma.array(out))
    out.fill(7)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="writable"):
        op.call(arguments, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("op", OPS_WITH_OUT, ids=str)
def test_overlap_is_noticed_on_every_call(op, rng):
    """Only the distance between `out` and an input changes."""
    arguments = op.arguments(rng)
    expected = op.main(op.call(arguments))
    for name in array_names(arguments):
        given = arguments[name]
        room = 8 * (given.size + expected.size)
        for distance in (room, 0, 8, -8, room, given.nbytes - given.itemsize):
            arena = np.zeros(3 * room, "u1")
            moved = np.ndarray(given.shape, given.dtype, arena, room)
            moved[...] = given
            out = np.ndarray(expected.shape, expected.dtype, arena, room + distance)
            op.call(arguments | {name: moved}, out=out)
            assert_same_bits(out, op.main(op.call(arguments | {name: given.copy()})))


@pytest.mark.parametrize("op", OPS_WITH_OUT, ids=str)
def test_no_plan_rests_on_alignment(op, rng, all_large):
    all_large()  # stores that bypass the cache are the ones that need alignment
    arguments = op.arguments(rng, n=300)
    arguments |= {name: arguments[name].copy() for name in array_names(arguments)}
    expected = op.main(op.call(arguments)).copy()
    op.call(arguments, out=np.empty_like(expected))
    arguments |= {name: awkward.unaligned(arguments[name]) for name in array_names(arguments)}
    op.call(arguments, out=(out := awkward.unaligned(np.zeros_like(expected))))
    assert_same_bits(out, expected)
