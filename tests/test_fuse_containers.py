"""Tuples, lists and dicts of arrays, as a fused function's arguments and results."""

import collections

import numpy as np
import pytest

import numba_kernels as nk

Layer = collections.namedtuple("Layer", "weight bias")
X = np.array([1.0, 2.0])


def parameters():
    return {"layers": [Layer(np.array([2.0, 3.0]), 0.5)], "gain": (np.array(4.0), None)}


@nk.fuse
def model(p, x):
    [layer] = p["layers"]
    return (x * layer.weight + layer.bias) * p["gain"][0]


def test_arrays_in_containers_are_fused(kernels_run):
    assert model(parameters(), X).tolist() == model(x=X, p=parameters()).tolist() == [10, 26]
    kernels_run.clear()
    assert nk.fuse(lambda p: p["a"][0] + p["b"])({"a": [X], "b": X}).tolist() == [2, 4]
    assert len(kernels_run) == 1


def test_results_keep_their_structure_and_types():
    def summary(x):
        return collections.OrderedDict(layer=Layer(x + 1, 3), rest=[(x * 2,), None, "name"])

    result = nk.fuse(summary)(X)
    assert repr(result) == repr(summary(X))


def test_a_gradient_has_the_structure_of_its_argument():
    expected = {"layers": [Layer(np.array([4.0, 8.0]), np.float64(8))], "gain": (np.array(9.0), None)}
    assert repr(model.grad(parameters(), X)) == repr(expected)
    assert repr(model.grad(parameters(), X, argnums=(1, 0))) == repr((np.array([8.0, 12.0]), expected))
    with pytest.raises(TypeError, match="argnums must name floats"):
        model.grad({**parameters(), "steps": 3}, X)


def test_each_leaf_has_its_own_gradient_even_if_they_are_one_array():
    first, second = nk.fuse(lambda p: p[0] * 2 + p[1][::-1] * X).grad([X, X])
    assert (first.tolist(), second.tolist()) == ([2, 2], [2, 1])


def test_out_grad_has_an_item_for_each_result():
    pair = nk.fuse(lambda x: [x * 2, x * 3])
    for out_grad in ([1.0, 0.0], (1.0, 0.0), [[1.0, 1.0], np.zeros(2)]):
        assert pair.grad(X, out_grad=out_grad).tolist() == [2, 2]
    named = nk.fuse(lambda x: {"a": x * 2, "b": (x * 3, None)})
    assert named.grad(X, out_grad={"b": 1.0, "a": 0.0}).tolist() == [3, 3]
    assert nk.fuse(lambda x: x * 2).grad(X, out_grad=[1.0, 0.0]).tolist() == [2, 0]
    for function, out_grad in [
        (pair, [1.0] * 3),
        (pair, {0: 1.0, 1: 0.0}),
        (named, {"a": 1.0}),
        (named, [1, 0]),
    ]:
        with pytest.raises(ValueError, match="out_grad must"):
            function.grad(X, out_grad=out_grad)


def test_out_has_the_structure_of_the_result():
    step = nk.fuse(lambda p: {"a": p["b"][0] + 1, "b": [p["a"] * 2, p["a"] * 3]})
    p = {"b": [X * 10, X * 0], "a": X.copy()}
    assert step(p, out=p)["a"] is p["a"]
    assert (p["a"].tolist(), p["b"][0].tolist(), p["b"][1].tolist()) == ([11, 21], [2, 4], [3, 6])
    with pytest.raises(ValueError, match="out must have an array for each of the 2 results"):
        step(p, out={"a": p["a"], "b": p["b"][0]})


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.update(gain=1.0),
        lambda p: p.update(other=p.pop("gain")),
        lambda p: p["layers"].append(1),
        lambda p: p["layers"].clear(),
    ],
)
def test_a_formula_that_changes_a_container_is_refused(change):
    p = parameters()
    changing = nk.fuse(lambda p, x: change(p) or x)
    for call in (changing, changing.grad):
        with pytest.raises(TypeError, match=r"changing a (dict|list) of arrays"):
            call(p, X)
    assert repr(p) == repr(parameters())


def test_a_container_without_arrays_is_passed_as_it_is():
    log = []
    nk.fuse(lambda x, log: log.append(x.shape) or x * 2)(X, log)
    assert log == [(2,)]


class OwnAttributes(dict):
    def __init__(self, weight, bias):
        super().__init__(weight=weight, bias=bias)
        self.__dict__ = self


class CopiedAttributes(dict):
    def __init__(self, weight, bias):
        super().__init__(weight=weight, bias=bias)
        vars(self).update(self)


class NamedList(list):
    def __init__(self, weight, bias):
        super().__init__([weight, bias])
        self.weight = weight
        self.bias = bias


@pytest.mark.parametrize(
    ("kind", "bias"), [(OwnAttributes, 3.0), (CopiedAttributes, 3.0), (NamedList, np.array(3.0))]
)
def test_an_attribute_that_is_an_item_stays_that_item(kind, bias):
    gradient = nk.fuse(lambda p: p.weight * p.bias).grad(kind(X, bias))
    assert (gradient.weight.tolist(), gradient.bias) == ([3, 3], 3)
    assert nk.fuse(lambda x: kind(x + 1, bias))(X).weight.tolist() == [2, 3]
