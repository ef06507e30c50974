"""Sums and softmax over a graph's edges, a graph attention layer, and `maximum_at`."""

from dataclasses import replace

import numpy as np

from .. import graphs
from ..case import Case, Goal, featured, grouped
from ..inputs import normal, spelled

DEGREE = 10
# Each starts from the same edge list. PyTorch's is `embedding_bag`, and its unfused one `index_add_`.
PEERS = Goal("fastest peer", ("numpy", "torch", "torch/unfused", "paddle", "jax"), 1)


def _edges(edges, order):
    """(segments, index, nodes). A skewed graph's largest node has a sixth of the edges."""
    rng, nodes = np.random.default_rng(7), max(edges // DEGREE, 1)
    segments, index = rng.integers(0, nodes, (2, edges))
    if order == "skewed":
        segments = rng.permutation(nodes)[(rng.zipf(1.2, edges) - 1) % nodes]
    return np.sort(segments) if order == "sorted" else segments, index, nodes


def _case(op, shape, order, build, **more):
    label = f"{shape[0]:,} edges of {spelled(shape[1:] or (1,))}, {order}"
    return Case(op, label, build, memory=True, **{"goals": (PEERS,), "group": "segments"} | more)


def weighted_sum(shape, order="shuffled"):
    def build(dtype):
        segments, index, nodes = _edges(shape[0], order)
        return normal((nodes, *shape[1:]), dtype), segments, nodes, index, normal(shape[0], dtype, 1)

    return _case("weighted_segment_sum", shape, order, build, twin=graphs.weighted_sum)


def softmax(shape, order="shuffled"):
    def build(dtype):
        segments, _, nodes = _edges(shape[0], order)
        return normal(shape, dtype), segments, nodes

    return _case("segment_softmax", shape, order, build)


def attention(shape):
    def build(dtype):
        segments, index, nodes = _edges(shape[0], "shuffled")
        h, g = (normal((nodes, *shape[1:]), dtype, seed) for seed in range(2))
        return h, normal((2, nodes, shape[1]), dtype, 2), segments, index, g

    goal = Goal("our gather and scatter", ("ours/unfused",), 2)
    return _case("graph_attention", shape, "with backward", build, goals=(goal,), twin=graphs.attention)


def maximum(shape):
    def build(dtype):
        segments, _, nodes = _edges(shape[0], "shuffled")
        return normal(shape, dtype), segments, nodes

    goal = Goal("np.maximum.at", ("numpy",), 8)
    return _case("maximum_at", shape, "shuffled", build, goals=(goal,), twin=graphs.twin_of_peaks)


MAKERS = {"weighted_segment_sum": weighted_sum, "segment_softmax": softmax}


def cases():
    for make, width in (weighted_sum, 64), (softmax, 4):
        yield from (make((10**4, width)), make((10**5, width), "sorted"))
        yield from (
            featured(make((10**6, width))),
            make((10**6, width), "sorted"),
            make((10**6, width), "skewed"),
        )
    yield from (weighted_sum((10**4, 64), "sorted"), softmax((10**5,), "skewed"))
    yield from (softmax((430_000,)), weighted_sum((10**6, 4, 16), "sorted"))
    yield from grouped("programs", [featured(attention((10**6, 4, 16)))])
    yield from grouped("features", [featured(maximum((10**6, 4)))])


def other_shapes(rng):
    return ()


def smoke():
    yield from (
        weighted_sum((90, 7)),
        weighted_sum((90, 7), "sorted"),
        softmax((90, 3), "skewed"),
        maximum((300, 4)),
    )
    yield replace(attention((90, 2, 3)), group="programs")
