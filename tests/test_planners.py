"""Compiled planning: what it checks on every call, at any rank and size, and how it hands over to kernels."""

from __future__ import annotations

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from numba.core import event
from numba.core.errors import TypingError

import numba_kernels as nk
from numba_kernels._core.jobs import Plan, job
from numba_kernels._runtime.calls import Call
from numba_kernels._runtime.kernels import kernel, planner
from numba_kernels._runtime.signatures import Float64s, Int64s, Slot
from numba_kernels._simd.pointer import as_float64

from .support import awkward
from .support.numerics import assert_close, assert_same_bits
from .support.ops import OPS, OPS_WITH_OUT, array_names, parts, rnnt_batch


class Pair(NamedTuple):
    counts: Int64s
    factor: float


class Lookalike(NamedTuple):
    counts: Int64s
    factor: float


@kernel
def scaled(start: int, stop: int, out: Float64s, pair: Pair, others: Int64s) -> None:
    for at in range(start, stop):
        out[at] = pair.counts[at] * pair.factor + others[at]


def test_a_kernels_arguments_are_checked_against_its_parameters():
    out, counts = np.zeros(2), np.arange(2)
    good = {"tasks": 2, "work": 0, "out": out, "pair": Pair(counts, 2.0), "others": counts}
    wrong = [
        (good | {"out": counts, "others": out}, "out does not have the type"),
        (good | {"pair": Pair(out, 2.0)}, "pair.counts does not have the type"),
        (good | {"pair": Lookalike(counts, 2.0)}, "pair does not have the type"),
        (good | {"pair": (counts, 2.0)}, "pair does not have the type"),
        (good | {"pair": Pair(counts, "2")}, "pair.factor must be a real number"),
        (good | {"others": [0, 1]}, "others does not have the type"),
        (good | {"tasks": 2.0}, "tasks must be an integer"),
        (dict(reversed(good.items())), "in this order: tasks, work, out, pair, others"),
        (dict(list(good.items())[:-1]), "in this order"),
    ]
    for arguments, message in wrong:
        with pytest.raises(TypeError, match=message):
            job(scaled)(**arguments)
    with pytest.raises(TypeError, match="these keywords"):
        job(scaled)(*good.values())
    assert not out.any()
    job(scaled)(**good)
    assert out.tolist() == [0, 3]


@planner
def plan_well(call: Call, slot: Slot, out: Float64s, counts: Int64s) -> None:
    scaled(call, slot, 1, 0, others=counts, pair=Pair(counts, 2.0), out=out)


@planner
def plan_swapped(call: Call, slot: Slot, out: Float64s, counts: Int64s) -> None:
    scaled(call, slot, 1, 0, out=out, pair=Pair(as_float64(counts), 2.0), others=counts)


def test_a_planners_call_is_checked_too():
    arguments = {"out": np.zeros(1), "counts": np.ones(1, np.int64)}
    with pytest.raises(TypingError, match=r"scaled's pair\.counts must be pointer\(int64"):
        Plan(plan_swapped.of(), {"slot": scaled.of()}, {}).run(**arguments)
    with pytest.raises(TypeError):  # the slot of another kernel
        Plan(plan_well.of(), {"slot": plan_well.of()}, {}).run(**arguments)
    assert not arguments["out"].any()
    Plan(plan_well.of(), {"slot": scaled.of()}, {}).run(**arguments)
    assert arguments["out"].tolist() == [3]


def test_new_shapes_and_layouts_compile_nothing_and_leave_nothing_behind():
    x, index = np.ones((40, 40, 60), "f4"), np.arange(2)

    def calls(n):
        for view in (x[:2, :n], x[:n, :2, : n + 9], x[:2, :n].copy()):
            (
                nk.softmax(view),
                nk.copysign(view, view),
                nk.index_select_grad(view.shape, index, nk.index_select(view, index)),
            )

    calls(2), calls(39)
    tracemalloc.start()
    try:
        with event.install_recorder("numba_kernels:compile") as compiles:
            for n in range(3, 39):
                calls(n)
        assert not compiles.buffer
        assert tracemalloc.get_traced_memory()[0] < 4096
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ndim", [5, 12, 33, 63, 64])
def test_any_rank_against_protected_pages(ndim, rng, guard_pages, either_path):
    for _ in range(6):
        shape = np.ones(ndim, int)
        shape[long := rng.permutation(ndim)[:5]] = 2, 3, 2, 5, 3
        order, axis = rng.permutation(ndim), int(long[rng.integers(5)])
        x, g = (rng.standard_normal(shape[order], "f4").transpose(np.argsort(order)) for _ in range(2))
        x, g = (awkward.protected_view(array, guard_pages) for array in (x, np.flip(g, long[0])))
        small_axis, index = int((shape[:axis] > 1).sum()), np.array([1, 0, -1])

        def check(actual, expected):
            assert_close(np.squeeze(actual), np.squeeze(expected), "softmax", 10)

        small_x, small_g = x.squeeze(), g.squeeze()
        check(nk.softmax_grad(x, g, axis), nk.reference.softmax_grad(small_x, small_g, small_axis))
        check(nk.logsumexp(x, axis), nk.reference.logsumexp(small_x, small_axis))
        check(nk.copysign(x, g), np.copysign(small_x, small_g))
        labels = np.ones(np.delete(shape, axis), int)
        check(
            nk.cross_entropy_and_grad(x, labels, axis)[1],
            nk.reference.cross_entropy_and_grad(small_x, labels.squeeze(), small_axis)[1],
        )
        check(picked := nk.index_select(x, index, axis), small_x.take(index, small_axis))
        check(
            nk.index_select_grad(x.shape, index, picked, axis),
            nk.reference.index_select_grad(small_x.shape, index, picked.squeeze(), small_axis),
        )
        part = nk.index_select_strided(g, 1, axis)
        check(
            nk.index_select_strided_grad(x.shape, 0, part, axis),
            nk.reference.index_select_strided_grad(small_x.shape, 0, part.squeeze(), small_axis),
        )


def test_sizes_whose_products_overflow_are_refused():
    def huge(*shape, dtype="f4"):
        return np.broadcast_to(np.ones((), dtype), shape)

    row = np.ones(3, "f4")
    calls = [lambda n=n: nk.copysign(huge(n, 1), huge(n)) for n in (1 << 31, 1 << 32, (1 << 32) + 1, 1 << 60)]
    calls += [
        lambda: nk.copysign(huge(1 << 32, 1, 0), huge(1 << 32, 1)),
        lambda: nk.logsumexp(huge(1 << 60)),
        lambda: nk.softmax(huge(1 << 58, dtype="?")),
        lambda: nk.index_select(huge(2, 1 << 32), huge(1 << 32, dtype="i8")),
        lambda: nk.index_select_grad((1 << 32, 1 << 32, 3), [0, 1, 2], row, None),
        lambda: nk.index_select_grad((1 << 61, 3), 0, row),
        lambda: nk.index_select_strided_grad((1 << 63, 3), 0, row),
        lambda: nk.cross_entropy(huge(1 << 57, 2), huge(1 << 57, dtype="i8")),
    ]
    for call in calls:
        with pytest.raises((MemoryError, ValueError)):
            call()


def test_strides_that_no_element_uses_may_be_anything():
    x = np.arange(6, dtype="f4").reshape(1, 2, 1, 3)
    for stride in (1 << 62, -(1 << 63), (1 << 63) - 1, 3):
        odd, out = (
            np.lib.stride_tricks.as_strided(array, strides=(stride, 12, stride, 4))
            for array in (x, np.empty_like(x))
        )
        assert_same_bits(nk.softmax(odd, out=out), nk.softmax(x))
        assert_same_bits(nk.index_select(odd, [0, -1], 2), x.take([0, -1], 2))
        assert_same_bits(nk.index_select_grad(x.shape, [0], odd, 0, out=out), x)
        empty = np.lib.stride_tricks.as_strided(x, (0, 1 << 20), (stride, stride))
        assert nk.copysign(empty, empty, empty).shape == (0, 1 << 20)
        assert (nk.logsumexp(empty, 0) == -np.inf).all()


def test_equal_options_of_the_wrong_type_are_refused_after_a_good_call():
    x = np.ones((2, 3), "f4")
    for wrong in (1.0, True, np.True_, np.float32(1), (True,), (1.0,)):
        assert nk.softmax(x, 1).shape == nk.softmax(x, (1,)).shape
        with pytest.raises(TypeError, match="axis must be an integer"):
            nk.softmax(x, wrong)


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
