"""Each op's checks are written twice: in its planner, and in Python for messages and for lazy arrays.

These tests spoil one argument of a good call at a time, and hold the two to the same outcome.
"""

import inspect
from functools import cache, partial

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels._core.jobs import Plan

from .support.peers import import_peer


def floats(*shape):
    return np.zeros(shape, "f4")


def integers(*shape):
    return np.zeros(shape, "i8")


def softmax_call(a, b, c):
    return {"x": floats(a, b, c), "axis": 1, "where": np.ones((b, 1), bool), "scale": 2.0}


def softmax_grad_call(a, b, c):
    arrays = {"y": floats(a, b, c), "out_grad": floats(a, b, c)}
    return arrays | {"axis": (0, -1), "where": integers(c), "scale": 2.0}


def cross_entropy_call(a, b, c):
    arrays = {"logits": floats(a, b, c), "labels": integers(a, c), "weight": floats(b)}
    return arrays | {"axis": 1, "ignore_index": -100, "label_smoothing": 0.0, "reduction": "none"}


def probabilities_call(a, b, c):
    arrays = {"logits": floats(a, b), "labels": floats(a, b)}
    return arrays | {"axis": -1, "label_smoothing": 0.1, "reduction": "sum"}


def segment_sum_call(a, b, c):
    return {"x": floats(a, c), "segments": integers(b), "index": integers(b), "weight": floats(b, 1)}


def samples(batch):
    return {
        "labels": integers(batch, 1) + 1,
        "input_lengths": integers(batch) + 1,
        "label_lengths": integers(batch),
        "blank": 0,
        "reduction": "none",
    }


def joiner_call(a, b, c):
    layer = {
        "encoder": floats(a, b, c),
        "predictor": floats(a, 2, c),
        "weight": floats(b, c),
        "bias": floats(b),
    }
    return layer | samples(a) | {"activation": "tanh"}


#: (an op, its good arguments for three lengths)
CALLS = [
    ("copysign", lambda a, b, c: {"x": floats(a, 1, c), "y": floats(b, 1)}),
    ("copysign_grad", lambda a, b, c: {"x": floats(a, 1, c), "y": floats(b, 1), "out_grad": floats(a, b, c)}),
    ("copysign_grad", lambda a, b, c: {"x": floats(a), "y": floats(), "out_grad": integers(a)}),
    ("softmax", softmax_call),
    ("log_softmax", softmax_call),
    ("logsumexp", lambda a, b, c: {"x": floats(a, b, c), "axis": 1, "where": np.ones(c, bool)}),
    ("softmax_grad", softmax_grad_call),
    ("log_softmax_grad", softmax_grad_call),
    ("cross_entropy", cross_entropy_call),
    ("cross_entropy", probabilities_call),
    ("cross_entropy_and_grad", cross_entropy_call),
    ("rnnt_grad", lambda a, b, c: {"saved_grad": floats(a, b, 2, c), "loss_grad": floats(a)}),
    ("index_select", lambda a, b, c: {"x": floats(a, b), "index": integers(c, 2), "axis": 1}),
    (
        "index_select_grad",
        lambda a, b, c: {"x_shape": (a, b), "index": integers(c), "out_grad": floats(a, c), "axis": 1},
    ),
    (
        "index_select_strided_grad",
        lambda a, b, c: {"x_shape": (a, b, c), "index": 0, "out_grad": floats(a, c), "axis": 1},
    ),
    ("segment_sum", lambda a, b, c: segment_sum_call(a, b, c) | {"count": 2}),
    ("segment_sum", lambda a, b, c: {"x": floats(a, b), "segments": integers(a)}),
    ("segment_sum_grad", lambda a, b, c: segment_sum_call(a, b, c) | {"out_grad": floats(2, c)}),
    ("segment_softmax", lambda a, b, c: {"x": floats(a, b), "segments": integers(a), "count": c}),
    (
        "segment_softmax_grad",
        lambda a, b, c: {"y": floats(a, b), "segments": integers(a), "out_grad": floats(a, b), "count": c},
    ),
]
#: These plan in Python.
SEQUENCE_CALLS = [
    ("rnnt_loss", lambda a, b, c: {"logits": floats(a, b, 2, c)} | samples(a)),
    ("rnnt_loss_and_grad", lambda a, b, c: {"logits": floats(a, b, 2, c), "clamp": 1.0} | samples(a)),
    ("ctc_loss", lambda a, b, c: {"logits": floats(a, b, c)} | samples(a)),
    ("ctc_loss_and_grad", lambda a, b, c: {"logits": floats(a, b, c), "grad_scale": 1.0} | samples(a)),
    ("rnnt_joiner_loss", joiner_call),
]
OTHER_OPTIONS = {
    "axis": [-4, -3, -1, 0, 2, 3, None, (), (0, 0), (0, 1), 1.0],
    "index": [-4, -3, 2, 3, 1.0],
    "x_shape": [(), (2,), (3, 2), (2, -3), (2, 3, 1), (2, 3, 4, 1), (2.0, 3)],
    "count": [None, -1, 0, 1, 1.0],
    "scale": [0.0, -1.0, np.inf, np.nan, "1"],
    "ignore_index": [0, 9, 1.0],
    "label_smoothing": [-0.1, 1.0, 1.1, np.nan, "0"],
    "reduction": ["mean", "max"],
    "blank": [-9, -1, 9, 0.0],
    "clamp": [None, 0.0, "1"],
    "grad_scale": [np.inf, "1"],
    "activation": [None, "gelu"],
}


def other_arrays(array, with_values):
    """Of another rank, shape or dtype. `with_values` adds those whose fault may lie in their elements."""
    shape = array.shape
    shapes = {(), shape[1:], shape[:-1], (1, *shape), (*shape, 1), (*shape, 2)}
    for axis, length in enumerate(shape):
        for other in (1, length + 1, 0) if with_values else (1, length + 1):
            shapes.add((*shape[:axis], other, *shape[axis + 1 :]))
    for other in sorted(shapes - {shape}):
        yield np.resize(array, other)
    yield array.astype("c8")
    yield array.astype("f4" if array.dtype.kind in "bi" else "m8[s]")
    if with_values and array.size:
        for value in (np.inf,) if array.dtype.kind == "f" else (-9, -1, 1, 2, 9):
            changed = array.copy()
            changed.flat[-1] = value
            yield changed


def spoiled(good, with_values):
    """The good arguments, and then each change to one of them."""
    yield good
    for name, value in good.items():
        is_array = isinstance(value, np.ndarray)
        for other in other_arrays(value, with_values) if is_array else OTHER_OPTIONS[name]:
            yield good | {name: other}


def other_outs(result):
    read_only = result.copy()
    read_only.flags.writeable = False
    overlapping = np.lib.stride_tricks.as_strided(result.copy(), strides=(0,) * result.ndim)
    return [result.copy(), read_only, overlapping, result.tolist(), *other_arrays(result, with_values=False)]


def run(op, arguments):
    """`copysign`'s operands go by position."""
    if op is nk.copysign:
        return op(*arguments.values())
    return op(**arguments)


def attempt(call):
    """(its result, the class of its error), of which one is None."""
    try:
        return call(), None
    except (TypeError, ValueError, IndexError) as error:
        return None, type(error)


def arrays_in(result):
    return [part for part in (result if isinstance(result, tuple) else [result]) if part is not None]


def summary(arguments):
    return {
        name: (value.shape, value.dtype.name, *value.flat[-1:].tolist())
        if isinstance(value, np.ndarray)
        else value
        for name, value in arguments.items()
    }


@pytest.fixture
def verdicts(monkeypatch):
    """For each call of a planner: (its error, its explanation's), each found without the other.

    A refusal is otherwise explained at once, which would hide the class that `@njit` code raises.
    """
    found, plain_run = [], Plan.run.func

    @cache
    def unexplained(plan):
        return plain_run(Plan(plan.kernel, plan.fixed, plan.arrays))

    def run_apart(plan, **arguments):
        if plan.explain is None:
            return unexplained(plan)(**arguments)
        _, explained = attempt(partial(plan.explain, **arguments))
        result, planned = attempt(partial(unexplained(plan), **arguments))
        found.append((planned, explained))
        if planned:
            raise ValueError("refused")
        return result

    monkeypatch.setattr(Plan, "run", property(lambda plan: partial(run_apart, plan)))
    return found


@pytest.mark.parametrize(("name", "arguments_for"), CALLS, ids=[name for name, _ in CALLS])
def test_a_planner_agrees_with_its_explanation(name, arguments_for, verdicts):
    op, disagreements = getattr(nk, name), []
    has_out = "out" in inspect.signature(op).parameters

    def check(arguments):
        before = len(verdicts)
        result, _ = attempt(partial(run, op, arguments))
        for planned, explained in verdicts[before:]:
            if planned != explained:
                disagreements.append((planned, explained, summary(arguments)))
        return result

    def written(result):
        return arrays_in(result)[-1 if name == "cross_entropy_and_grad" else 0]

    for lengths in [(2, 3, 4), (1, 1, 1), (0, 3, 4), (2, 0, 4), (2, 3, 0)]:
        good = arguments_for(*lengths)
        for arguments in spoiled(good, with_values=True):
            result = check(arguments)
            if result is not None and has_out:
                # The explanation takes this `out` only if it has the described shape and dtype.
                assert check(arguments | {"out": np.empty_like(written(result))}) is not None
                for out in other_outs(written(result)) if arguments is good else []:
                    check(arguments | {"out": out})
    assert not disagreements, "\n".join(map(str, disagreements))
    assert {(None, None), (ValueError, ValueError)} <= set(verdicts)
    if has_out:
        assert (TypeError, TypeError) in verdicts
    if name.startswith(("index_select", "segment")) or arguments_for is cross_entropy_call:
        assert (IndexError, IndexError) in verdicts


def test_the_strided_view_refuses_what_its_gradient_does():
    x = floats(2, 3, 4)
    errors = set()
    for axis in OTHER_OPTIONS["axis"]:
        for index in OTHER_OPTIONS["index"][: None if axis in (-1, 0) else -1]:
            view, error = attempt(partial(nk.index_select_strided, x, index, axis))
            first, _ = attempt(partial(nk.index_select_strided, x, 0, axis))
            out_grad = floats() if first is None else first
            assert attempt(partial(nk.index_select_strided_grad, x.shape, index, out_grad, axis))[1] == error
            assert error or view.shape == out_grad.shape
            errors.add(error)
    assert errors == {None, TypeError, IndexError, np.exceptions.AxisError}


def check_description(op, describe, good):
    """`describe` computes nothing, so every value in the arguments is a valid one."""

    def outcome(function, arguments):
        result, error = attempt(partial(function, **arguments))
        return error or [(part.shape, part.dtype) for part in arrays_in(result)]

    errors, disagreements = set(), []
    for arguments in spoiled(good, with_values=False):
        expected, described = outcome(op, arguments), outcome(describe, arguments)
        if described != expected:
            disagreements.append((expected, described, summary(arguments)))
        errors.add(expected if isinstance(expected, type) else None)
    assert not disagreements, "\n".join(map(str, disagreements))
    assert {None, TypeError, ValueError} <= errors


NOT_IN_DASK = ("copysign", "index_select", "index_select_strided_grad", "rnnt_joiner_loss")
DASK_CALLS = [
    (name, arguments_for)
    for name, arguments_for in CALLS + SEQUENCE_CALLS
    if name not in NOT_IN_DASK and not name.startswith("segment")
]
JAX_CALLS = [call for call in SEQUENCE_CALLS if not call[0].endswith("_and_grad")]


@pytest.mark.parametrize(("name", "arguments_for"), DASK_CALLS, ids=[name for name, _ in DASK_CALLS])
def test_dask_describes_what_the_op_does(name, arguments_for):
    lazy_op = getattr(import_peer("numba_kernels.dask"), name)
    check_description(getattr(nk, name), lazy_op, arguments_for(2, 3, 4))


@pytest.mark.parametrize(("name", "arguments_for"), JAX_CALLS, ids=[name for name, _ in JAX_CALLS])
def test_jax_describes_what_the_op_does(name, arguments_for):
    jax, traced_op = import_peer("jax"), getattr(import_peer("numba_kernels.jax"), name)

    def describe(**arguments):
        return jax.eval_shape(partial(traced_op, **arguments))

    check_description(getattr(nk, name), describe, arguments_for(2, 3, 4))
