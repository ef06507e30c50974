"""Programs on a graph, written once for the package and for its twins."""

import numpy as np

SLOPE = 0.2


def weighted_sum(ops, x, segments, count, index, weight):
    return ops.segment_sum(x, segments, count, index=index, weight=weight)


def peaks(maximum_at, x, segments, count):
    maximum_at(result := np.full((count, *x.shape[1:]), -np.inf, x.dtype), segments, x)
    return result


def twin_of_peaks(reference, x, segments, count):
    return peaks(np.maximum.at, x, segments, count)


def _scores(ops, halves, segments, index):
    """(each edge's score after a leaky ReLU, its slope)"""
    scores = ops.index_select(halves[0], index) + ops.index_select(halves[1], segments)
    slopes = np.maximum((scores > 0).astype(scores.dtype), SLOPE)
    return scores * slopes, slopes


def attention(ops, h, halves, segments, index, g):
    """(the result, the gradient of `halves`, that of `h`). A score has one of its `halves` at each node."""
    nodes, (scores, slopes) = len(h), _scores(ops, halves, segments, index)
    shares = ops.segment_softmax(scores, segments, nodes)
    result = ops.segment_sum(h, segments, nodes, index=index, weight=shares[..., None])
    h_grad, shares_grad = ops.segment_sum_grad(h, segments, g, index=index, weight=shares[..., None])
    scores_grad = ops.segment_softmax_grad(shares, segments, shares_grad[..., 0], nodes) * slopes
    return result, np.stack([ops.segment_sum(scores_grad, end, nodes) for end in (index, segments)]), h_grad


def attention_by_gather_and_scatter(ops, h, halves, segments, index, g):
    def added(rows, end):
        return ops.index_select_grad((len(h), *rows.shape[1:]), end, rows)

    scores, slopes = _scores(ops, halves, segments, index)
    shares = np.exp(scores - ops.index_select(peaks(np.maximum.at, scores, segments, len(h)), segments))
    shares /= ops.index_select(added(shares, segments), segments)
    sent, arriving = ops.index_select(h, index), ops.index_select(g, segments)
    shares_grad = np.einsum("ehw,ehw->eh", sent, arriving)
    sent *= shares[..., None]
    arriving *= shares[..., None]
    scores_grad = (
        shares * (shares_grad - ops.index_select(added(shares * shares_grad, segments), segments)) * slopes
    )
    return (
        added(sent, segments),
        np.stack([added(scores_grad, end) for end in (index, segments)]),
        added(arriving, index),
    )
