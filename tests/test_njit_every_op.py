"""The table of ops in `@njit` code, crossed with awkward arrays."""

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._core.overloads import offered

from .support import awkward
from .support.jitted import JITTED_OPS, call_jitted
from .support.numerics import assert_same_bits
from .support.ops import array_names, parts

every_op = pytest.mark.parametrize("op", JITTED_OPS, ids=str)
every_op_with_out = pytest.mark.parametrize("op", [op for op in JITTED_OPS if op.has_out], ids=str)
# Numba has no type for a byte-swapped array.
FORMS = [form for form in awkward.INPUT_FORMS if form is not awkward.byte_swapped]
#: (rows, n) that reach tiles, rows, panels, and rows longer than a window.
SIZES = [(1, 1), (70, 3), (5, 37), (40, 300), (2, 4099)]


def run(op, arguments, place=lambda out: out):
    """With an `out` wherever there is one, which shares the compile with the tests of `out`."""
    if op.has_out:
        arguments = arguments | {"out": place(np.full(op.main(op.call(arguments)).shape, np.nan, "f4"))}
    return call_jitted(op.name, **arguments)


def assert_all_same_bits(actual, expected):
    for got, wanted in zip(parts(actual), parts(expected), strict=True):
        assert_same_bits(np.float32(got) if type(got) is float else got, wanted)


def check(op, results, arguments):
    """Numba returns a float32 scalar as a Python float."""
    op.check(tuple(np.float32(part) if type(part) is float else part for part in parts(results)), arguments)


def test_the_offered_ops():
    families = ("copysign", "index_select", "segment", "softmax", "logsumexp", "cross_entropy", "rnnt_grad")
    expected = {name for name in nk.__all__ if any(family in name for family in families)}
    assert {function.__name__ for function in offered} == expected == {op.name for op in JITTED_OPS}


@every_op
def test_the_bits_of_a_call_from_python(op, rng):
    for rows, n in SIZES:
        arguments = op.arguments(rng, rows=rows, n=n)
        assert_all_same_bits(run(op, arguments), op.call(arguments))


@every_op
def test_awkward_inputs(op, rng):
    for rows, n in (5, 37), (2, 2500):
        clean = op.arguments(rng, rows=rows, n=n)
        names = array_names(clean)
        for form in FORMS:
            for changed in [names, *([name] for name in names if n < 100)]:
                arguments = clean | {name: form(clean[name]) for name in changed}
                before = [arguments[name].tobytes() for name in names]
                check(op, run(op, arguments), arguments)
                assert [arguments[name].tobytes() for name in names] == before


@every_op
@pytest.mark.parametrize("at_end", [False, True])
def test_nothing_beyond_an_array_is_touched(op, at_end, rng):
    for rows, n in SIZES:
        clean = op.arguments(rng, rows=rows, n=n)
        for form in np.copy, awkward.reversed_strides, awkward.padded_rows:

            def guarded(array, form=form):
                return awkward.protected_view(form(array), at_end)

            arguments = clean | {name: guarded(clean[name]) for name in array_names(clean)}
            check(op, run(op, arguments, guarded), clean)


@every_op
def test_empty_arrays(op, rng):
    clean = op.arguments(rng, rows=5, n=37)
    for length in 5, 37:

        def emptied(shape, length=length):
            return tuple(0 if n == length else n for n in shape)

        arguments = clean | {
            name: np.zeros(emptied(clean[name].shape), clean[name].dtype) for name in array_names(clean)
        }
        if "x_shape" in clean:
            arguments["x_shape"] = emptied(clean["x_shape"])
        if np.ndim(clean.get("labels")) == 2:
            arguments["labels"][...] = -100
        assert_all_same_bits(run(op, arguments), op.call(arguments))


@every_op
def test_a_wrong_length_or_value_raises_as_in_python_before_any_write(op, rng):
    clean = op.arguments(rng)
    out = {"out": np.full_like(op.main(op.call(clean)), 7)} if op.has_out else {}
    faults = [
        {name: np.delete(clean[name], 0, axis)}
        for name in array_names(clean)
        for axis in range(clean[name].ndim)
    ]
    wrong = {"axis": [3, -4], "scale": [0.0, np.nan, np.inf], "label_smoothing": [1.5, np.nan]}
    wrong["x_shape"] = [(5, -3, 37), (5, 4, 38)]
    for name in "index", "labels", "segments":
        if np.asarray(clean.get(name)).dtype.kind == "i":
            wrong[name] = [clean[name] * 0 + value for value in (37, -38, -(1 << 63))]
    faults += [{name: value} for name, values in wrong.items() if name in clean for value in values]
    refused = 0
    for fault in faults:
        try:
            op.call(clean | fault, **{key: value.copy() for key, value in out.items()})
        except (TypeError, ValueError, IndexError) as error:
            with pytest.raises(type(error)):
                call_jitted(op.name, **clean | fault, **out)
            assert all((value == 7).all() for value in out.values())
            refused += 1
    assert refused


@every_op_with_out
def test_any_out_gets_the_same_bits(op, rng):
    arguments = op.arguments(rng)
    expected = op.call(arguments)
    for form in awkward.WRITABLE_FORMS:
        out = np.asarray(form(np.full_like(op.main(expected), np.nan)))
        results = call_jitted(op.name, **arguments, out=out)
        assert op.main(results) is out
        assert_all_same_bits(results, expected)


@every_op_with_out
@pytest.mark.parametrize("shift", [-8, 0, 8])
def test_any_overlap_changes_nothing(op, shift, rng):
    arguments = op.arguments(rng)
    expected = op.call(arguments)
    like = op.main(expected)
    for name in array_names(arguments):
        memory = bytearray(max(like.nbytes, arguments[name].nbytes) + 16)
        shared = np.ndarray(arguments[name].shape, arguments[name].dtype, memory, 8)
        shared[...] = arguments[name]
        out = np.ndarray(like.shape, like.dtype, memory, 8 + shift)
        assert_all_same_bits(call_jitted(op.name, **arguments | {name: shared}, out=out), expected)


@every_op_with_out
def test_a_bad_out_is_refused(op, rng):
    arguments = op.arguments(rng)
    like = np.full_like(op.main(op.call(arguments)), 7)
    views = [np.lib.stride_tricks.as_strided(like, strides=(step,) * like.ndim) for step in (0, 4)]
    for out in like[1:], *views[: 1 + (np.count_nonzero(np.array(like.shape) > 1) > 1)]:
        with pytest.raises(ValueError, match="out must"):
            call_jitted(op.name, **arguments, out=out)
    assert (like == 7).all()
