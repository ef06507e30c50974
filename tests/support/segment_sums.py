"""The bits of a segment sum, in plain NumPy."""

import numpy as np

PLAIN_EDGES, BLOCK_EDGES = 1024, 32


def _added_in_blocks(terms):
    """Each block starts from what adding the one before to the total rounded away."""
    total = remainder = np.zeros_like(terms[0])
    for block in np.split(terms, range(PLAIN_EDGES, len(terms), BLOCK_EDGES)):
        block_sum = np.cumsum(np.concatenate([[remainder], block]), 0)[-1]
        rounded = total + block_sum
        taken = rounded - total
        remainder = (total - (rounded - taken)) + (block_sum - taken)
        total = rounded
    return total


def added_by_numpy(x, segments, count, index, weight):
    """`np.add.at`, and for long segments of finite floats the order that the manual gives."""
    terms = x if index is None else x[index]
    if weight is not None:
        terms = terms * weight.reshape(weight.shape + (1,) * (x.ndim - weight.ndim))
    sums = np.zeros((count, *x.shape[1:]), x.dtype)
    np.add.at(sums, segments, terms)
    segments = np.asarray(segments) % count
    for segment in np.flatnonzero(np.bincount(segments) > PLAIN_EDGES):
        sums[segment] = _added_in_blocks(terms[segments == segment])
    return sums
