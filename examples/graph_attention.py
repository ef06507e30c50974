"""Train a two-layer graph attention network in plain NumPy, to label the communities of a generated graph.

Run it with `python examples/graph_attention.py`.
"""

from typing import NamedTuple

import numpy as np

import numba_kernels as nk

CLASSES, FEATURES, DEGREE = 4, 8, 12
#: Of the leaky ReLU on the scores.
SLOPE = 0.2


class Graph(NamedTuple):
    features: np.ndarray
    #: Edge e carries a message from node `sources[e]` to node `targets[e]`.
    sources: np.ndarray
    targets: np.ndarray
    labels: np.ndarray
    is_known: np.ndarray


class Layer(NamedTuple):
    #: (inputs, heads, width)
    weights: np.ndarray
    #: (2, heads, width): what a node adds to an edge's score as its source, and as its target.
    attention: np.ndarray


def make_graph(rng, nodes, dtype=np.float32):
    """A node's features say little about its class, but three in four of its neighbours share it."""
    labels = np.arange(nodes) % CLASSES
    targets = np.repeat(np.arange(nodes), DEGREE)
    alike = rng.integers(0, nodes // CLASSES, len(targets)) * CLASSES + labels[targets]
    sources = np.where(rng.random(len(targets)) < 2 / 3, alike, rng.integers(0, nodes, len(targets)))
    sources[::DEGREE] = targets[::DEGREE]
    features = np.eye(CLASSES, FEATURES)[labels] + rng.standard_normal((nodes, FEATURES))
    return Graph(features.astype(dtype), sources, targets, labels, rng.random(nodes) < 0.3)


def make_layers(rng, dtype=np.float32, heads=4, width=8):
    def normal(*shape):
        return (rng.standard_normal(shape) / FEATURES**0.5).astype(dtype)

    shapes = (FEATURES, heads, width), (heads * width, 1, CLASSES)
    return [Layer(normal(*shape), normal(2, *shape[1:])) for shape in shapes]


def attend(layer, x, graph):
    """(each node's heads side by side, the function from their gradient to those of `x` and of the layer)"""
    nodes, ends = len(x), (graph.sources, graph.targets)
    h = np.tensordot(x, layer.weights, 1)
    halves = np.einsum("nhw,ehw->enh", h, layer.attention)
    scores = nk.index_select(halves[0], graph.sources) + nk.index_select(halves[1], graph.targets)
    slopes = np.where(scores > 0, 1, SLOPE).astype(x.dtype)
    shares = nk.segment_softmax(scores * slopes, graph.targets, nodes)
    messages = {"index": graph.sources, "weight": shares[..., None]}

    def backward(g):
        h_grad, shares_grad = nk.segment_sum_grad(h, graph.targets, g.reshape(h.shape), **messages)
        scores_grad = nk.segment_softmax_grad(shares, graph.targets, shares_grad[..., 0], nodes) * slopes
        halves_grad = np.stack([nk.segment_sum(scores_grad, end, nodes) for end in ends])
        h_grad += np.einsum("enh,ehw->nhw", halves_grad, layer.attention)
        grads = Layer(np.tensordot(x, h_grad, (0, 0)), np.einsum("enh,nhw->ehw", halves_grad, h))
        return np.tensordot(h_grad, layer.weights, ((1, 2), (1, 2))), grads

    return nk.segment_sum(h, graph.targets, nodes, **messages).reshape(nodes, -1), backward


def loss_and_grads(layers, graph):
    """(the loss on the known labels, each layer's gradients, every node's logits)"""
    hidden, first_backward = attend(layers[0], graph.features, graph)
    hidden = np.tanh(hidden)
    logits, second_backward = attend(layers[1], hidden, graph)
    loss, g = nk.cross_entropy_and_grad(logits, np.where(graph.is_known, graph.labels, -100))
    g, second = second_backward(g)
    return loss, [first_backward(g * (1 - hidden**2))[1], second], logits


def main(nodes=20_000, steps=60, rate=1.0):
    rng = np.random.default_rng(0)
    graph, layers = make_graph(rng, nodes), make_layers(rng)

    def accuracy(logits):
        return np.mean((logits.argmax(1) == graph.labels)[~graph.is_known])

    alone = accuracy(graph.features[:, :CLASSES])
    print(f"{nodes} nodes, {len(graph.targets)} edges. A node's own features label {alone:.0%} right.")
    for step in range(1, steps + 1):
        loss, grads, logits = loss_and_grads(layers, graph)
        for layer, own in zip(layers, grads, strict=True):
            for array, grad in zip(layer, own, strict=True):
                array -= rate * grad
        if step % 10 == 0:
            print(f"step {step}: loss {loss:.3f}, {accuracy(logits):.0%} of the unknown labels right")
    return alone, accuracy(logits)


if __name__ == "__main__":
    main()
