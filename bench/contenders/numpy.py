"""The NumPy and SciPy idioms that the kernels replace."""

from types import SimpleNamespace

import numpy as np
from scipy import sparse, special

from .. import everyday, formulas, graphs, programs

load = unload = np.asarray
_FORMULAS = formulas.written_with(np)


def use_threads(count):
    """These calls run on one thread."""


def copysign(x, y, out=None, where=None):
    if where is not None:
        return lambda: np.copysign(x, y, out, where=where)
    return (lambda: np.copysign(x, y)) if out is None else lambda: np.copysign(x, y, out)


def copysign_grad(x, y, g):
    def call():
        grad = np.copysign(x, y)
        grad /= x
        grad *= g
        return grad if x.shape == g.shape else grad.sum(0)

    return call


def index_select_strided(x, index, axis):
    place = (slice(None),) * axis + (index,)
    return lambda: x[place]


def index_select_strided_grad(shape, index, g, axis, out=None):
    def call():
        if out is not None:
            out.fill(0)
        grad = np.zeros(shape, g.dtype) if out is None else out
        grad[(slice(None),) * axis + (index,)] = g
        return grad

    return call


def index_select(x, index, axis, out=None):
    # The default mode buffers `out`.
    return lambda: np.take(x, index, axis, out, "raise" if out is None else "wrap")


def index_select_fancy(x, index, axis):
    if axis is None:
        return lambda: x.flat[index]
    place = (slice(None),) * axis + (index,)
    return lambda: x[place]


def _scatter(shape, index, g, axis, grad=None):
    grad = np.zeros(shape, g.dtype) if grad is None else grad
    np.add.at(grad, (slice(None),) * axis + (index,) if axis else index, g)
    return grad


def index_select_grad(shape, index, g, axis, out=None, accumulate=False):
    if out is not None and not accumulate:
        return None
    return lambda: _scatter(shape, index, g, axis, out)


def _masking(function, x, axis, where, scale=None):
    if scale is not None:
        return None if where is not None else lambda: function(x * scale, axis)
    return lambda: function(x if where is None else np.where(where, x, -np.inf), axis)


def softmax(x, axis, where=None, scale=None):
    return _masking(special.softmax, x, axis, where, scale)


def log_softmax(x, axis, where=None, scale=None):
    return _masking(special.log_softmax, x, axis, where, scale)


def logsumexp(x, axis, where=None):
    return _masking(special.logsumexp, x, axis, where)


def softmax_grad(y, g, axis, where=None):
    def call():
        kept = y if where is None else np.where(where, y, 0)
        grad = g - np.vecdot(kept, g, axis=axis, keepdims=True)
        grad *= kept
        return grad

    return call


def log_softmax_grad(y, g, axis, where=None):
    if where is None:
        return lambda: g - np.exp(y) * g.sum(axis, keepdims=True)
    return lambda: np.where(where, g - np.exp(y) * g.sum(axis, keepdims=True, where=where), 0)


def cross_entropy(x, labels, axis):
    place = np.expand_dims(labels, axis)
    return lambda: -np.take_along_axis(special.log_softmax(x, axis), place, axis).mean()


def _loss_and_grad(x, labels, axis):
    grad, place = special.softmax(x, axis), np.expand_dims(labels, axis)
    picked = np.take_along_axis(grad, place, axis)
    loss = -np.log(picked).mean()
    np.put_along_axis(grad, place, picked - 1, axis)
    grad /= labels.size
    return loss, grad


def cross_entropy_and_grad(x, labels, axis):
    return lambda: _loss_and_grad(x, labels, axis)


def attention(*arrays):
    return lambda: programs.attention(special.softmax, *arrays)


def decode(*arrays):
    return lambda: programs.decode(special.softmax, *arrays)


def gpt2_block(*arrays):
    return lambda: programs.gpt2_block(_FORMULAS, *arrays)


def sinkhorn(cost):
    return lambda: programs.sinkhorn(_FORMULAS, cost)


def fuse(name, *arrays):
    formula = getattr(_FORMULAS, name)
    return lambda: formula(*arrays)


def fuse_everyday(name, *arrays):
    formula = getattr(everyday.written_with(np, special), name)
    return lambda: formula(*arrays)


def fuse_poisson(*arrays):
    return lambda: everyday.poisson_by_hand(*arrays)


def fuse_function(name, *arrays):
    ufunc = everyday.ufunc_named(name)
    return lambda: ufunc(*arrays)


def fuse_closed_over(x, w):
    return lambda: x * w + 1


def scipy_logsumexp(a, b):
    return lambda: special.logsumexp(a, -1, b)


def training_step(*arrays):
    ops = SimpleNamespace(
        index_select=np.take, cross_entropy_and_grad=_loss_and_grad, index_select_grad=_scatter
    )
    return lambda: programs.training_step(ops, *arrays)


def rnnt_grad(saved, factors, out=None):
    factors = factors[:, None, None, None]
    return lambda: np.multiply(saved, factors, out=out)


def weighted_segment_sum(x, segments, count, index, weight):
    """A sparse product. Sorted edges are its compressed rows already."""
    shape = count, len(x)
    if (np.diff(segments) < 0).any():
        return lambda: sparse.coo_array((weight, (segments, index)), shape) @ x
    return lambda: sparse.csr_array((weight, index, segments.searchsorted(np.arange(count + 1))), shape) @ x


def segment_softmax(x, segments, count):
    def call():
        terms = np.exp(x - graphs.peaks(np.maximum.at, x, segments, count).take(segments, 0))
        np.add.at(totals := np.zeros((count, *x.shape[1:]), x.dtype), segments, terms)
        return terms / totals.take(segments, 0)

    return call


def maximum_at(*arguments):
    return lambda: graphs.peaks(np.maximum.at, *arguments)
