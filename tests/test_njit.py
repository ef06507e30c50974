"""Calls from `@njit` code: other types, defaults, refusals, `prange`, caching, and what a call costs."""

import doctest
import itertools
import textwrap
import warnings

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import numba_kernels as nk
from numba_kernels import index_select_strided

from .support.jitted import call_jitted
from .support.numerics import assert_same_bits, random_values
from .support.processes import ROOT, finish, run_code, start_python


def assert_as_in_python(function, *arguments):
    """Numba returns scalars as Python's, which have no dtype to compare."""
    for actual, expected in zip(numba.njit(function)(*arguments), function(*arguments), strict=True):
        assert isinstance(actual, np.ndarray) == isinstance(expected, np.ndarray)
        assert_same_bits(actual if isinstance(actual, np.ndarray) else expected.dtype.type(actual), expected)


def test_float64_with_defaults_and_scalars(rng):
    def calls(x, counts):
        return (
            nk.log_softmax(x),
            nk.log_softmax(counts),
            nk.logsumexp(x[0]),
            nk.logsumexp(x, keepdims=True),
            nk.cross_entropy(x[0], 3),
            nk.cross_entropy(x, counts[:, 0], weight=None, reduction="none"),
        )

    assert_as_in_python(calls, rng.standard_normal((4, 50)), rng.integers(0, 9, (4, 5)))


def test_a_weighted_mean_and_a_gradient_scale(rng):
    def calls(x, labels, weight):
        return nk.cross_entropy_and_grad(x, labels, weight=weight, grad_scale=8, ignore_index=2)

    assert_as_in_python(calls, random_values(rng, (9, 40), "f4"), np.arange(9, dtype="u1"), rng.random(40))


def test_copysign_promotes_as_in_python(rng):
    def calls(x, small, unsigned):
        return (
            nk.copysign(x, -0.0),
            nk.copysign(2, x),
            nk.copysign(small, -200),
            nk.copysign(small, unsigned),
            nk.copysign(unsigned, small),
            nk.copysign(x[0], x[1]),
        )

    assert_as_in_python(calls, *(random_values(rng, 70, dtype) for dtype in ("f4", "i1", "u1")))


def test_selection_of_other_dtypes(rng):
    def calls(z, index):
        picked = nk.index_select(z, index)
        return (
            picked,
            nk.index_select(z, -1, 1),
            nk.index_select_grad(z.shape, index, picked),
            nk.index_select_strided(z[0], 2),
            nk.index_select_strided_grad(4, -1, z[0, 0]),
        )

    assert_as_in_python(calls, random_values(rng, (6, 9), "c16"), np.int32([5, -1, 0, 5]))


def test_accumulating_into_any_out(rng):
    index, g = rng.integers(0, 4, 50), random_values(rng, (50, 9), "f4")
    for out in np.ones((4, 9), "f4"), np.ones((9, 4), "f4").T:
        np.add.at(expected := out.copy(), index, g)
        call_jitted("index_select_grad", x_shape=(4, 9), index=index, out_grad=g, out=out, accumulate=True)
        assert_same_bits(out, expected)


def test_a_mask_of_integers_holds_only_0_and_1(rng):
    x, mask = random_values(rng, (3, 40), "f4"), rng.integers(0, 2, (3, 1))
    assert_same_bits(call_jitted("softmax", x=x, where=mask), nk.softmax(x, where=mask))
    with pytest.raises(ValueError, match="only 0 and 1"):
        call_jitted("softmax", x=x, where=mask - 2)


def test_a_large_out_is_streamed_to_the_same_bits(rng):
    x = np.tile(random_values(rng, (1, 3, 1031), "f4"), (2800, 1, 1))
    assert_same_bits(
        call_jitted("copysign", x=x, y=x[:1, ::-1], out=np.empty_like(x)), np.copysign(x, x[:1, ::-1])
    )


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: nk.index_select(x, np.uint64(0xFFFF_FFFF_FFFF_FFFF)), IndexError),
        (lambda x: nk.index_select(x, 0, out=x), ValueError),
        (lambda x: nk.index_select_grad(x.shape, 0, x[0], accumulate=True), ValueError),
        (lambda x: nk.index_select_strided(x[0, 0], 0), np.exceptions.AxisError),
        (lambda x: nk.rnnt_grad(x, 1.0), ValueError),
        (lambda x: nk.softmax(x[0], where=x > 0), ValueError),
        (lambda x: nk.softmax(x, scale=x[0, 0] * np.nan), ValueError),
    ],
)
def test_wrong_ranks_and_values_raise_as_in_python_even_with_fastmath(call, error):
    for function in call, numba.njit(call, fastmath=True):
        with pytest.raises(error):
            function(np.ones((2, 3), "f4"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nk.softmax(x, (0, 1)), "axis must be one integer"),
        (lambda x: nk.index_select(x, 0, None), "axis must be one integer"),
        (lambda x: nk.softmax([1.0, 2.0]), "x must be an array of float32, float64"),
        (lambda x: nk.softmax(x, where=x), "where must be an array of bool"),
        (lambda x: nk.softmax(x, out=np.empty(x.shape)), "writable array of the result's dtype float32"),
        (lambda x: nk.copysign(x, x, where=x > 0), r"copysign takes \(x, y, out\)"),
        (lambda x: nk.index_select(x, x), "index must be an array of integers"),
        (lambda x: nk.logsumexp(x, keepdims=x.size > 1), "keepdims must be a constant"),
        (lambda x: nk.cross_entropy(x, x, reduction="all"), "reduction must be a constant, one of"),
        (lambda x: nk.rnnt_loss(x, x, x, x, blank=0), "These of numba_kernels can: copysign, "),
    ],
)
def test_what_is_not_offered_says_what_is(call, message):
    with pytest.raises(TypingError, match=message):
        numba.njit(call)(np.ones((2, 3), "f4"))


USER_MODULE = """
    import numba, numpy as np, numba_kernels as nk
    from numba.core import event, runtime
    from numba_kernels._compiler.waiting import COMPILE_EVENT

    @numba.njit(cache=True, parallel=True)
    def in_parallel(x, mask):
        result = np.empty_like(x)
        for head in numba.prange(len(x)):
            nk.softmax(x[head], where=mask, out=result[head])
        return result

    @numba.njit(cache=True)
    def in_place(x, mask):
        nk.softmax(x, where=mask, out=x)

    @numba.njit(cache=True)
    def allocating(x):
        return nk.softmax(x)[0]

    def allocations(function, *arrays):
        function(*arrays)
        before = runtime.rtsys.get_allocation_stats().alloc
        function(*arrays)
        return runtime.rtsys.get_allocation_stats().alloc - before - len(arrays)  # one wraps each argument

    x = np.random.default_rng(0).standard_normal((16, 5, 300)).astype("f4")
    mask = x[0, 0] > 0
    with event.install_recorder("numba:compile") as theirs, event.install_recorder(COMPILE_EVENT) as ours:
        result = in_parallel(x, mask)
        counts = allocations(in_place, x[0].copy(), mask), allocations(allocating, x[0, 0])
    assert result.tobytes() == nk.softmax(x, where=mask).tobytes()
    assert counts == (0, 1), counts
    names = {record.data["dispatcher"].py_func.__name__ for _, record in theirs.buffer}
    names |= {record.data["function"].__name__ for _, record in ours.buffer}
    print(sorted(names & {"in_parallel", "reduce_direct_rows", "reduce_panels"}))
"""


def test_prange_and_the_users_cache_in_a_fresh_process_with_no_allocation_but_the_result(tmp_path):
    (script := tmp_path / "user.py").write_text(textwrap.dedent(USER_MODULE))
    for axis, where in itertools.product((0, 1), (None, True)):
        nk.softmax(np.ones((300, 300), "f4"), axis, where=where)
    printed = [finish(start_python(script, NUMBA_NRT_STATS=1)) for _ in range(2)]
    assert printed == ["['in_parallel']", "[]"]


def test_importing_compiles_nothing():
    run_code("""
        from numba.core import event
        with event.install_recorder("numba:compiler_lock") as locks:
            import numba_kernels, numba_kernels.numpy, numba_kernels.scipy
        assert not locks.buffer
    """)


def test_the_example_in_the_docs():
    text = (ROOT / "docs" / "njit.md").read_text("utf-8").replace("```", "")
    test = doctest.DocTestParser().get_doctest(text, {}, "njit.md", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, len(test.examples))
    assert test.examples


def test_the_training_example_learns():
    from examples import train_in_njit

    losses = train_in_njit.train()
    assert losses[-1] < losses[0] / 10


def writes(x, labels):
    """Each write reaches the results only through an alias that we return."""
    row = nk.index_select_strided(x, 1)
    row[:] = 9
    last = index_select_strided(index=-1, x=x)
    last[0] = 8
    returned = nk.softmax(x[0], out=x[0])
    returned[0] = 7
    _, grad = nk.cross_entropy_and_grad(x[2:4], labels, out=x[2:4])
    grad[0, 0] = 6
    whole = np.zeros((2, 3), np.float32)
    part = nk.softmax(x[4], out=whole[1])
    whole[1, 0] = 5
    own = np.zeros((2, 3), np.float32)
    view = nk.index_select_strided(own, 0)
    own[0, 1] = 4
    return part, view, [at for at in range(2)]  # noqa: C416


@pytest.mark.parametrize("parallel", [False, True], ids=["comprehension", "parallel"])
def test_no_write_through_a_view_or_a_returned_out_is_dead_code(parallel):
    x, expected = np.ones((2, 6, 3), "f4")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
        part, view, _ = numba.njit(writes, parallel=parallel)(x, np.arange(2))
    writes(expected, np.arange(2))
    assert [x[1, 2], x[-1, 0], x[0, 0], x[2, 0], part[0], view[1]] == [9, 8, 7, 6, 5, 4]
    assert_same_bits(x, expected)


def test_no_such_write_is_dead_code_in_a_prange_loop():
    @numba.njit(parallel=True)
    def in_a_loop(x):
        for at in numba.prange(len(x)):
            returned = nk.softmax(x[at], out=x[at])
            returned[0, 0] = 7
            row = nk.index_select_strided(x[at], 1)
            row[:] = 9

    in_a_loop(x := np.ones((4, 2, 2), "f4"))
    assert x.tolist() == [[[7, 0.5], [9, 9]]] * 4


def test_a_scale_beyond_float32s_stage_is_refused():
    for scale, x in ((1e-30, 3e30), (1e30, 3e-30)):
        result = call_jitted("softmax", x=np.float32([x, 0]), scale=scale)
        np.testing.assert_allclose(result, [0.95257413, 0.04742587], 2e-6)
    for scale in (1e-31, 1e-38, 1e31, 1e39):
        with pytest.raises(ValueError, match="in @njit code from 1e-30 to 1e30"):
            call_jitted("softmax", x=np.float32([3, 0]), scale=scale)


def test_a_call_that_fails_frees_what_it_allocated():
    code = """
        import numba, numpy as np, numba_kernels as nk, pytest
        from numba.core.runtime import rtsys
        x, index = np.ones((3, 2), "f4"), np.arange(10_000)  # the indices are copied, then checked
        fail, counts = numba.njit(lambda: nk.index_select(x, index[::2])), []
        for _ in range(2):
            pytest.raises(IndexError, fail)
            counts.append(rtsys.get_allocation_stats())
        assert counts[1].alloc - counts[0].alloc == counts[1].free - counts[0].free > 0
    """
    run_code(code, NUMBA_NRT_STATS=1)


def test_numbas_settings_change_no_value(tmp_path):
    code = """
        import numba, numpy as np, numba_kernels as nk
        x, labels = np.float32([[1, -2, 3], [0, 5, -4]]), np.array([2, 0])

        def calls(module):
            return lambda x, at: (module.softmax(x), module.copysign(x, -x), module.cross_entropy(x, at))

        for actual, expected in zip(numba.njit(calls(nk))(x, labels), calls(nk.reference)(x, labels)):
            np.testing.assert_allclose(actual, expected, 3e-6)
    """
    changed = {
        "NUMBA_DEBUGINFO": 1,
        "NUMBA_OPT": 0,
        "NUMBA_BOUNDSCHECK": 1,
        "NUMBA_EXTEND_VARIABLE_LIFETIMES": 1,
    }
    run_code(code, NUMBA_CACHE_DIR=tmp_path, **changed)
