"""What every function promises: the table of ops, crossed with awkward arrays."""

import inspect
import pickle

import numpy as np
import pytest

import numba_kernels as nk

from .support import awkward
from .support.numerics import FLOATS, assert_same_bits, peak_bytes
from .support.ops import OPS, OPS_WITH_OUT, SETTINGS, array_names, parts

every_op = pytest.mark.parametrize("op", OPS, ids=str)
every_op_with_out = pytest.mark.parametrize("op", OPS_WITH_OUT, ids=str)
every_in_place = pytest.mark.parametrize(
    ("op", "name"), [(op, name) for op in OPS for name in op.in_place], ids=str
)


def assert_all_same_bits(actual, expected):
    for got, wanted in zip(parts(actual), parts(expected), strict=True):
        assert_same_bits(got, wanted)


def test_every_export_has_a_row_in_the_table_and_a_twin():
    assert {op.name for op in OPS} == set(nk.__all__) - SETTINGS == set(nk.reference.__all__)
    for name in nk.reference.__all__:
        ours, twin = (inspect.signature(getattr(module, name)).parameters for module in (nk, nk.reference))
        assert [(p.name, p.kind, p.default) for p in ours.values()] == [
            (p.name, p.kind, p.default) for p in twin.values()
        ]
    assert all(op.has_out == ("out" in inspect.signature(getattr(nk, op.name)).parameters) for op in OPS)


@pytest.mark.parametrize("name", nk.__all__)
def test_functions_pickle_by_their_public_name(name):
    pickled = pickle.dumps(getattr(nk, name))
    assert pickle.loads(pickled) is getattr(nk, name)
    assert b"_ops" not in pickled


@every_op
@pytest.mark.parametrize("form", awkward.INPUT_FORMS, ids=lambda form: form.__name__)
def test_awkward_inputs(op, form, rng):
    clean = op.arguments(rng)
    names = array_names(clean)
    for changed in [names, *([name] for name in names)]:
        arguments = clean | {name: form(clean[name]) for name in changed}
        before = [arguments[name].tobytes() for name in names]
        results = op.call(arguments)
        op.check(results, arguments)
        assert all(type(part) is np.ndarray or isinstance(part, np.generic) for part in parts(results))
        assert [arguments[name].tobytes() for name in names] == before


@every_op
def test_lists(op, rng):
    arguments = op.arguments(rng, "float64")
    assert_all_same_bits(
        op.call(arguments | {name: arguments[name].tolist() for name in array_names(arguments)}),
        op.call(arguments),
    )


@every_op
def test_masked_arrays_are_refused_with_advice(op, rng):
    arguments = op.arguments(rng)
    for name in array_names(arguments):
        masked = arguments | {name: np.ma.array(arguments[name])}
        if op.name == "copysign":
            assert isinstance(op.call(masked), np.ma.MaskedArray)
        else:
            with pytest.raises(TypeError, match=rf"{name}\.filled"):
                op.call(masked)


@every_op
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_no_floating_point_warning(op, dtype, rng):
    arguments = op.arguments(rng, dtype)
    for name in array_names(arguments):
        if arguments[name].dtype == dtype:
            arguments[name].flat[::3] = [np.inf, -np.inf, np.nan, 6e4, 0, 1e-7]
    with np.errstate(all="raise"):
        assert parts(op.call(arguments))


@every_op_with_out
@pytest.mark.parametrize("form", [np.copy, *awkward.WRITABLE_FORMS], ids=lambda form: form.__name__)
def test_any_out_gets_the_same_bits(op, form, rng, either_path):
    arguments = op.arguments(rng, rows=40)
    expected = op.call(arguments)
    out = form(np.full_like(op.main(expected), np.nan))
    results = op.call(arguments, out=out)
    assert op.main(results) is out
    assert_all_same_bits(results, expected)


@every_op_with_out
@pytest.mark.parametrize("form", [np.copy, awkward.unaligned], ids=lambda form: form.__name__)
@pytest.mark.parametrize(("rows", "n"), [(5, 1031), (50, 101), (200, 3)])
def test_streaming_stores_get_the_same_bits(op, form, rows, n, rng, all_large, either_path):
    arguments = op.arguments(rng, rows=rows, n=n)
    expected = op.call(arguments)
    out = form(np.full_like(op.main(expected), np.nan))
    all_large()
    assert_all_same_bits(op.call(arguments, out=out), expected)


@every_in_place
@pytest.mark.parametrize(
    "form", [np.copy, awkward.every_other, awkward.fortran], ids=lambda form: form.__name__
)
def test_in_place_with_no_full_size_temporary(op, name, form, rng):
    arguments = op.arguments(rng, rows=700, n=1031)
    out = arguments[name] = form(arguments[name])
    expected = op.call(arguments)
    assert_all_same_bits(op.call(arguments, out=out[...]), expected)
    assert peak_bytes(lambda: op.call(arguments, out=out)) < 0.05 * out.nbytes


# The joiner's tiles outweigh these inputs, so its own tests watch its memory.
@pytest.mark.parametrize("op", [op for op in OPS if "joiner" not in op.name], ids=str)
@pytest.mark.parametrize("form", [awkward.read_only, awkward.fortran], ids=lambda form: form.__name__)
def test_dense_inputs_are_not_copied(op, form, rng):
    arguments = op.arguments(rng, rows=700, n=1031)
    name = max(array_names(arguments), key=lambda name: arguments[name].nbytes)
    arguments[name] = form(arguments[name])
    if op.name == "index_select_grad":  # the index's own axes have to stay in C order
        arguments["index"] = arguments["index"][0]
        arguments[name] = form(arguments[name].take(0, arguments["axis"]))
    result = max(
        np.asarray(part).nbytes for part in parts(op.call(arguments)) if all(np.asarray(part).strides)
    )
    assert peak_bytes(lambda: op.call(arguments)) < result + 0.05 * max(result, arguments[name].nbytes)


@every_op_with_out
@pytest.mark.parametrize("shift", [-8, 8])
def test_any_other_overlap_changes_nothing(op, shift, rng):
    arguments = op.arguments(rng)
    expected = op.call(arguments)
    like = op.main(expected)
    for name in array_names(arguments):
        memory = bytearray(max(like.nbytes, arguments[name].nbytes) + 16)
        shared = np.ndarray(arguments[name].shape, arguments[name].dtype, memory, 8)
        shared[...] = arguments[name]
        out = np.ndarray(like.shape, like.dtype, memory, 8 + shift)
        assert_all_same_bits(op.call(arguments | {name: shared}, out=out), expected)


@every_op_with_out
def test_a_bad_out_is_refused(op, rng):
    arguments = op.arguments(rng)
    like = np.full_like(op.main(op.call(arguments)), 7)
    repeated = np.lib.stride_tricks.as_strided(like, strides=(0,) * like.ndim)
    cases = [
        (like.astype("f8"), TypeError),
        (awkward.byte_swapped(like), TypeError),
        (like.tolist(), TypeError),
        (like[None], ValueError),
        (like[1:], ValueError),
        (awkward.read_only(like), ValueError),
        (repeated, ValueError),
    ]
    for out, error in cases:
        with pytest.raises(error, match="out must"):
            op.call(arguments, out=out)
        assert (np.asarray(out) == 7).all()


@every_op_with_out
def test_an_out_that_overlaps_itself_is_refused(op, rng):
    arguments = op.arguments(rng)
    like = np.full_like(op.main(op.call(arguments)), 7, order="C")
    sliding = np.lib.stride_tricks.as_strided(like, strides=(like.itemsize,) * like.ndim)
    if like.size > max(like.shape):
        with pytest.raises(ValueError, match="overlap itself"):
            op.call(arguments, out=sliding)
    assert (like == 7).all()


def test_interleaved_axes_are_refused_only_if_they_collide():
    x = np.arange(1.0, 7.0).reshape(3, 2)
    apart, colliding = (
        np.ndarray((3, 2), "f8", bytearray(99), 0, strides) for strides in [(16, 24), (16, 32)]
    )
    assert_same_bits(nk.copysign(x, -1.0, apart), -x)
    with pytest.raises(ValueError, match="overlap itself"):
        nk.copysign(x, -1.0, colliding)


def test_as_many_axes_as_numpy_allows(rng):
    x = rng.standard_normal((2, 3, 4)).reshape(2, *[1] * 30, 3, *[1] * 31, 4)
    flat, labels = x.reshape(6, 4), np.ones(x.shape[:-1], int)
    assert_same_bits(nk.copysign(x, -1.0), -np.abs(x))
    assert_same_bits(nk.copysign_grad(x[0], 1.0 + 0 * x, x)[0], np.sign(x[0]) * (x[0] + x[1]))
    assert_same_bits(nk.index_select(x.T, [1], None), flat[3, :1])
    assert_same_bits(nk.index_select_grad(x.shape, [0, 1], 1j * x), 0 + 1j * x)
    for g in (1j * x[0], (1j * x)[0, ..., ::-1]):
        assert_same_bits(nk.index_select_strided_grad(x.shape, 1, g)[1].squeeze(), g.squeeze())
    assert_same_bits(nk.softmax(x, where=x == x).reshape(6, 4), nk.softmax(flat))
    assert_same_bits(
        nk.cross_entropy(x, labels, weight=flat[0]), nk.cross_entropy(flat, [1] * 6, weight=flat[0])
    )
