"""`numba_kernels.numpy` and `numba_kernels.scipy` against the originals."""

import doctest
import inspect
import itertools
import pickle
import tracemalloc
import warnings
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from numba_kernels import numpy as our_numpy
from numba_kernels import scipy as our_scipy

from .support import awkward
from .support.numerics import assert_close, assert_same_bits, random_values
from .support.processes import finish, run_code, start_python
from .support.upstream import serve_every_size

needs_scipy = pytest.mark.skipif(not find_spec("scipy"), reason="needs scipy")


def scipy_for(name):
    """`scipy.special`. Before 1.17 its `logsumexp` had other dtypes, memory orders and edge cases."""
    pytest.importorskip("scipy", minversion="1.17" if name == "logsumexp" else None)
    return pytest.importorskip("scipy.special")


SCIPY_NAMES = our_scipy.__all__
seeds = st.integers(0, 1 << 32).map(np.random.default_rng)
forms = st.sampled_from([np.copy, np.copy, awkward.fortran, awkward.every_other, awkward.byte_swapped])
shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4) | hnp.array_shapes(max_dims=3)


class Subclass(np.ndarray):
    pass


@pytest.fixture
def every_size(monkeypatch):
    serve_every_size(monkeypatch.setattr)


def outcome(function, *args, **keywords):
    """The result, or the type of the error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*args, **keywords)
        except Exception as error:
            return type(error)


def assert_same_outcome(ours, theirs, compare=assert_same_bits):
    assert type(ours) is type(theirs)
    if isinstance(theirs, type) or theirs is None:
        assert ours is theirs
    else:
        assert ours.dtype == theirs.dtype
        compare(ours, theirs)


def assert_same_array(ours, theirs):
    assert_same_bits(ours, theirs)
    assert (ours.flags.c_contiguous, ours.flags.f_contiguous) == (
        theirs.flags.c_contiguous,
        theirs.flags.f_contiguous,
    )


@given(st.data(), seeds, shapes, shapes, forms)
def test_take(every_size, data, rng, shape, index_shape, form):
    a = form(random_values(rng, shape, data.draw(st.sampled_from(["f4", "f8", "c16", "?"]))))
    axis, reach = data.draw(st.sampled_from([None, 0, -1, 1, 2, 1.0])), min(shape, default=1)
    index = np.asarray(rng.integers(-reach, reach + 1 + (rng.random() < 0.1), index_shape) // 2)
    index = index.astype(data.draw(st.sampled_from(["i8", "i8", "i4", "u1", "u8", "?", "f8"])))
    index = data.draw(st.sampled_from([index, index.tolist()]))
    mode = data.draw(st.sampled_from(["raise"] * 4 + ["clip"]))
    theirs = outcome(np.take, a, index, axis, mode=mode)
    assert_same_outcome(outcome(our_numpy.take, a, index, axis, mode=mode), theirs, assert_same_array)
    if isinstance(theirs, np.ndarray):
        dtype = data.draw(st.sampled_from([theirs.dtype, theirs.dtype, "f2"]))
        outs = [form(np.zeros(theirs.shape, dtype)) for _ in range(2)]
        results = [outcome(m.take, a, index, axis, out) for m, out in zip((our_numpy, np), outs, strict=True)]
        assert_same_outcome(*results)
        assert_same_bits(*outs)


@pytest.mark.parametrize("form", [*awkward.INPUT_FORMS, lambda a: awkward.memory_mapped(a.T).T])
@pytest.mark.parametrize("dtype", ["f4", "M8[s]"])
def test_taking_a_few_rows_does_not_copy_the_table(form, dtype):
    a = form(np.arange(400 * 200).reshape(400, 200).astype(dtype))
    calls = [([3, -1, 7], 0), (5, 0), ((1, 2), -1), ([[9], [70_000]], None), (np.int8(4), None), ([True], 0)]
    calls += [([-500, 3, 900], 0, None, mode) for mode in ("wrap", "clip")]
    for arguments in calls:
        theirs = np.take(a, *arguments)
        tracemalloc.start()
        try:
            ours, peak = our_numpy.take(a, *arguments), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert_same_outcome(ours, theirs, assert_same_array)
        assert peak < a.nbytes / 8
    for wrong in ([400], 0), ([0], 2), ([0.5], 0, None, "round"), ([0], True), ([0], 0, np.empty(3)):
        outcomes = [outcome(take, a, *wrong) for take in (our_numpy.take, np.take)]
        assert_same_outcome(*outcomes, assert_same_array)


@pytest.mark.parametrize("form", [np.copy, awkward.fortran, awkward.rotated_axes])
@pytest.mark.parametrize("shape", [(9000,), (100, 90)], ids=str)
def test_results_have_numpys_order_beside_an_axis_of_length_1(form, shape):
    for place in range(len(shape) + 1):
        for a in (
            form(np.ones(shape))[(slice(None),) * place + (None,)],
            form(np.expand_dims(np.ones(shape), place)),
        ):
            for axis in range(a.ndim):
                for index in [0, 0], np.zeros((50, 2), int, "F"):
                    assert_same_array(our_numpy.take(a, index, axis), np.take(a, index, axis))
            for signs in -1.0, a, np.ones([2 if n == 1 else 1 for n in a.shape]):
                assert_same_array(our_numpy.copysign(a, signs), np.copysign(a, signs))
                assert_same_array(our_numpy.copysign(signs, a), np.copysign(signs, a))


@given(st.data(), seeds, hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=4))
def test_copysign(every_size, data, rng, broadcastable):
    def operand(shape):
        dtype = np.dtype(data.draw(st.sampled_from(["f2", "f4", "f4", "f8", "i1", "u4", "?", "c8"])))
        patterns = rng.integers(0, 2 if dtype.kind == "b" else 256, (*shape, dtype.itemsize), np.uint8)
        array = data.draw(forms)(patterns.view(dtype)[..., 0])
        scalar = data.draw(st.sampled_from([-0.0, 2.5, -3, True, 1e300, -(10**400), np.float32(-1)]))
        return scalar if rng.random() < 0.2 else array

    operands = list(map(operand, broadcastable.input_shapes))
    theirs = outcome(np.copysign, *operands)
    assert_same_outcome(outcome(our_numpy.copysign, *operands), theirs, assert_same_array)
    if isinstance(theirs, np.ndarray):
        out = np.zeros(theirs.shape, data.draw(st.sampled_from([theirs.dtype, "f8", "i4"])))
        assert_same_outcome(
            outcome(our_numpy.copysign, *operands, out=out.copy()), outcome(np.copysign, *operands, out=out)
        )


@pytest.mark.parametrize("name", ["add", "maximum", "minimum"])
@given(st.data(), seeds, hnp.array_shapes(max_dims=3), hnp.array_shapes(max_dims=2, max_side=9), forms)
def test_at(every_size, name, data, rng, shape, index_shape, form):
    dtypes = st.sampled_from(["f4", "f4", "f8", "f2", "c8", "i8", "u8", "u1", "?"])
    a = random_values(rng, shape, data.draw(dtypes))
    index = rng.integers(-shape[0], shape[0] + (rng.random() < 0.1), index_shape)
    whole = index_shape + shape[1:]
    b_shape = data.draw(st.sampled_from([whole, whole, whole[1:], (), (1, *whole), (7,)]))
    b = random_values(rng, b_shape, data.draw(st.just(a.dtype) | dtypes))
    b = data.draw(st.just(b) | st.sampled_from([1, -1, 300, 0.5, 0.1, 1j, True, (1 << 24) + 1, None]))
    ours, theirs = form(a), form(a)
    arguments = (index,) if b is None else (index, b)
    found = outcome(getattr(our_numpy, f"{name}_at"), ours, *arguments)
    if np.shape(b) == whole[1:] != ():  # which NumPy itself may read past
        arguments = index, np.broadcast_to(b, whole)
    assert_same_outcome(found, outcome(getattr(np, name).at, theirs, *arguments))
    assert_same_bits(ours, theirs)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8", "i4", "u1", "u8"])
@pytest.mark.parametrize("b", [1, -1, 0.1, 0.5, 1 << 40, (1 << 24) + 1, np.float32(0.1)], ids=repr)
def test_add_at_of_a_scalar_rounds_as_numpy_does(dtype, b, rng):
    ours, index = random_values(rng, 5, dtype), rng.integers(0, 5, 20_000)
    theirs = ours.copy()
    assert_same_outcome(outcome(our_numpy.add_at, ours, index, b), outcome(np.add.at, theirs, index, b))
    assert_same_bits(ours, theirs)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "i8", "m8[s]"])
@pytest.mark.parametrize("repeats", [3, 3000])
@pytest.mark.parametrize("kind", [np.ndarray, Subclass])
def test_add_at_broadcasts_its_terms(dtype, repeats, kind):
    rows = [[0, 1]] * repeats
    b = np.array([1, 2, 99, 99, 99, 99], dtype)[:2]
    for index in rows, np.array(rows), np.array(rows, "u8"), (rows,), (..., np.array(rows)), [rows]:
        for terms in b, b.view(kind), list(b):
            a = np.zeros(2, dtype).view(kind)
            our_numpy.add_at(a, index, terms)
            # float16 stops counting at 2048
            count = min(repeats, 2048) if dtype == "f2" else repeats
            np.testing.assert_array_equal(a, np.array([count, 2 * count], dtype))


@pytest.mark.parametrize("name", ["maximum", "minimum"])
@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_extremes_of_every_width_keep_nan(name, dtype, rng, either_path, kernels_run):
    for row in (), (3,), (4,), (7,), (19,), (150,):
        ours, terms = random_values(rng, (900, *row), dtype), random_values(rng, (5000, *row), dtype)
        for values in (ours, terms) if dtype == "f4" else ():
            values.flat[::47] = [np.nan, np.inf, -np.inf]
        theirs, index = ours.copy(), rng.integers(-900, 900, 5000)
        getattr(our_numpy, f"{name}_at")(ours, index, terms)
        outcome(getattr(np, name).at, theirs, index, terms)
        assert_same_bits(ours, theirs)
    assert kernels_run.count("scatter_by_destination") == 6


def test_the_later_of_two_zeros_is_the_extreme():
    for function in our_numpy.maximum_at, our_numpy.minimum_at:
        function(a := np.array([0.0, -0.0], "f4"), np.arange(5000) % 2, np.tile(-a, 2500))
        assert np.signbit(a).tolist() == [True, False]


def test_add_at_reads_terms_that_it_also_writes(rng):
    ours, index = rng.standard_normal(10_000), rng.integers(0, 10_000, 10_000)
    theirs = ours.copy()
    our_numpy.add_at(ours, index, ours)
    np.add.at(theirs, index, theirs)
    assert_same_bits(ours, theirs)


@pytest.mark.parametrize("name", SCIPY_NAMES)
@given(st.data(), seeds, shapes, forms)
def test_scipy_functions(name, data, rng, shape, form):
    special = scipy_for(name)
    dtype = np.dtype(data.draw(st.sampled_from(["f4", "f4", "f8", "f8", "i1", "i8", "c16", "?"])))
    x = np.asarray(3 * rng.standard_normal(shape)).astype(dtype)
    if dtype.kind == "f":
        x[rng.random(shape) < 0.2] = data.draw(st.sampled_from([0, -np.inf, np.inf, np.nan]))
    options = {"axis": data.draw(st.sampled_from([None, None, 0, -1, 1, (0, -1), (), [0], 1.0]))}
    if name == "logsumexp":
        options |= data.draw(st.sampled_from([{}, {}, {"keepdims": True}, {"b": 2.0}]))
    x = data.draw(st.sampled_from([form(x), form(x), x.tolist(), x.view(Subclass)]))

    def compare(ours, theirs):
        if theirs.dtype.kind == "c":
            assert_same_bits(ours, theirs)
        else:
            assert_close(ours, theirs, "softmax", np.abs(theirs[np.isfinite(theirs)]).max(initial=1))

    results = [outcome(getattr(module, name), x, **options) for module in (our_scipy, special)]
    assert_same_outcome(*results, compare)


@pytest.mark.parametrize("name", SCIPY_NAMES)
@pytest.mark.parametrize("repeated", range(3))
def test_a_broadcast_input_gives_scipys_order(name, repeated):
    special = scipy_for(name)
    x = np.broadcast_to(np.expand_dims(np.eye(4), repeated), (4, 4, 4))
    for axis in range(3):
        ours, theirs = (getattr(module, name)(x, axis) for module in (our_scipy, special))
        assert ours.strides == theirs.strides
        assert_close(ours, theirs, "softmax")


@needs_scipy
@pytest.mark.parametrize("name", SCIPY_NAMES[:2])
def test_several_axes_give_scipys_order(name):
    import scipy.special

    for x in np.ones((3, 4, 5)), np.ones((3, 4, 5)).transpose(1, 2, 0):
        assert getattr(our_scipy, name)(x, (0, 2)).strides == getattr(scipy.special, name)(x, (0, 2)).strides


@pytest.mark.parametrize("return_sign", [False, True])
def test_weighted_logsumexp_on_every_pair_of_awkward_terms(return_sign):
    special = scipy_for("logsumexp")
    terms = itertools.product([-np.inf, -800, -40, 0, 1, 800, np.inf, np.nan], [0, 1, -1, 0.25, -3])
    a, b = np.array(list(itertools.product(terms, repeat=2))).transpose(2, 0, 1)
    # With no finite result, SciPy lets an infinite term of weight 0 through, and overflows or underflows.
    with np.errstate(all="ignore"):
        expected = special.logsumexp(np.where(b == 0, -np.inf, a), 1, b, return_sign=return_sign)
    actual = our_scipy.logsumexp(a, 1, b, return_sign=return_sign)
    is_sound = ~(abs(a) == 800).any(1) | np.isfinite(np.reshape(expected, (-1, len(a)))[0])
    np.testing.assert_allclose(np.array(actual)[..., is_sound], np.array(expected)[..., is_sound], 1e-14)
    assert our_scipy.logsumexp([800.0, 800.0], b=[1, -1], return_sign=True) == (-np.inf, 0)
    assert our_scipy.logsumexp([800.0, np.inf], b=[-1, 1]) == np.inf


@needs_scipy
@pytest.mark.parametrize(
    ("dtype", "a", "b"), [("f4", [0, -91], [1e-30, 1e16]), ("f8", [0, -720], [1e-200, 1e120])]
)
def test_weighted_logsumexp_keeps_a_term_whose_power_is_subnormal(dtype, a, b):
    import scipy.special

    a, b = np.array([a, b], dtype)
    expected = scipy.special.logsumexp(a, b=b)
    assert expected > np.log(b[0]) + 10
    assert_close(our_scipy.logsumexp(a, b=b), expected, "peer")


X = np.random.default_rng(0).standard_normal((300, 200)).astype("f4")
INDEX = np.arange(-100, 100)
LARGE_CALLS = {
    "take flat": lambda: our_numpy.take(X, np.arange(20_000)),
    "take rows": lambda: our_numpy.take(X, INDEX.tolist(), 0),
    "take from a transposed array": lambda: our_numpy.take(X.T, INDEX, axis=-1),
    "take into out": lambda: our_numpy.take(X, INDEX, 1, np.empty_like(X)),
    "copysign": lambda: our_numpy.copysign(X, X[::-1]),
    "copysign of a scalar": lambda: our_numpy.copysign(1.0, X.T),
    "copysign of an outer product": lambda: our_numpy.copysign(X[:, :1], X[0]),
    "copysign into out": lambda: our_numpy.copysign(X, -1, out=np.empty_like(X)),
    "add_at": lambda: our_numpy.add_at(X.copy(), INDEX, X[:200]),
    "add_at of a row": lambda: our_numpy.add_at(X.copy(), INDEX, X[0]),
    "add_at of a scalar": lambda: our_numpy.add_at(X[0].copy(), np.tile(INDEX, 50), 1.0),
    "add_at of a count": lambda: our_numpy.add_at(np.zeros(200, int), np.tile(INDEX, 50), 1),
    "maximum_at": lambda: our_numpy.maximum_at(X.copy(), INDEX, X[:200]),
    "minimum_at of a scalar": lambda: our_numpy.minimum_at(X[0].copy(), np.tile(INDEX, 50), 1.0),
    "softmax": lambda: our_scipy.softmax(X),
    "log_softmax": lambda: our_scipy.log_softmax(X, axis=1),
    "logsumexp": lambda: our_scipy.logsumexp(X, axis=-1, keepdims=True),
    "logsumexp with weights and signs": lambda: our_scipy.logsumexp(X, 1, X[0], return_sign=True),
    "logsumexp of tuples": lambda: our_scipy.logsumexp((1.0, 2.0), b=(3, 4)),
}


@pytest.mark.parametrize("name", LARGE_CALLS)
def test_large_ordinary_calls_reach_the_kernels_alone(name, kernels_run, monkeypatch):
    def refuse(*args, **keywords):
        pytest.fail("the original ran")

    for original in (
        "_numpy_take",
        "_numpy_copysign",
        "_numpy_add_at",
        "_numpy_maximum_at",
        "_numpy_minimum_at",
    ):
        monkeypatch.setattr(our_numpy, original, refuse)
    monkeypatch.setattr(our_scipy, "_special", refuse)
    LARGE_CALLS[name]()
    assert kernels_run


def test_small_calls_and_subclasses_go_to_numpy(kernels_run):
    for x, index in (X[:3, :9], INDEX[99:102]), (X.view(Subclass), INDEX):
        assert_same_outcome(our_numpy.take(x, index, 0), np.take(x, index, 0))
        assert_same_outcome(our_numpy.copysign(x, x[0]), np.copysign(x, x[0]))
        our_numpy.add_at(x.copy(), index, 1)
    assert not kernels_run


def test_copysign_has_the_options_and_methods_of_a_ufunc():
    assert_same_bits(our_numpy.copysign(X, -1, dtype="f8"), np.copysign(X, -1, dtype="f8"))
    assert_same_bits(our_numpy.copysign.outer(X[0], X[1]), np.copysign.outer(X[0], X[1]))
    assert (our_numpy.copysign.nin, our_numpy.copysign.types) == (2, np.copysign.types)
    assert pickle.loads(pickle.dumps(our_numpy.copysign)) is our_numpy.copysign


@needs_scipy
def test_signatures_are_the_originals():
    import scipy.special

    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    pairs = [(getattr(our_scipy, name), getattr(scipy.special, name)) for name in SCIPY_NAMES]
    for ours, theirs in [*pairs, (our_numpy.take, np.take), (our_numpy.copysign, np.copysign)]:
        assert outcome(parameters, ours) == outcome(parameters, theirs)


def test_scipy_is_imported_only_for_a_call_that_needs_it():
    run_code("""
        import sys, numpy as np, pytest
        from numba_kernels.scipy import logsumexp, softmax
        assert softmax(np.zeros(2, "f4"))[0] == 0.5 and "scipy.special" not in sys.modules
        sys.modules["scipy.special"] = None
        with pytest.raises(ImportError, match=r"\\[scipy\\]"):
            logsumexp([1.0], b=2j)
    """)


@needs_scipy
@pytest.mark.parametrize("first", ["patch", "call"])
def test_ours_can_take_the_originals_names(first):
    run_code(f"""
        import numpy as np
        from numba_kernels import numpy as our_numpy, scipy as our_scipy
        from tests.support.upstream import patch

        def call(numpy, special):
            for n in 2, 10_000:  # handed off, and served
                x = np.zeros(n, "f4")
                assert not numpy.take(x, np.arange(n)).any() and np.signbit(numpy.copysign(x, -1)).all()
            for x in np.zeros(2, "c8"), np.zeros(2, "f4"):
                assert np.allclose(special.softmax(x), 0.5)
                assert np.allclose([-special.log_softmax(x)[0], special.logsumexp(x)], np.log(2))

        if {first == "call"}:
            call(our_numpy, our_scipy)
        patch("scipy")
        import scipy.special
        assert (np.take, scipy.special.softmax) == (our_numpy.take, our_scipy.softmax)
        call(np, scipy.special)
    """)


@pytest.mark.parametrize("module", [our_numpy, our_scipy], ids=["numpy", "scipy"])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert (failed, attempted >= 2 * len(module.__all__)) == (0, True)


@pytest.mark.parametrize("project", ["numpy", pytest.param("scipy", marks=needs_scipy)])
def test_the_originals_own_tests_pass(project):
    assert "reached the kernels" in finish(start_python("-m", "tests.support.upstream", project))
