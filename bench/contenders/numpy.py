"""The NumPy and SciPy idioms that the kernels replace."""

import numpy as np
from scipy import special

load = unload = np.asarray


def use_threads(count):
    """These calls run on one thread."""


def copysign(x, y, out=None):
    return (lambda: np.copysign(x, y)) if out is None else lambda: np.copysign(x, y, out)


def copysign_grad(x, y, g):
    def call():
        grad = np.copysign(x, y)
        grad /= x
        grad *= g
        return grad if x.shape == g.shape else grad.sum(0)

    return call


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


def index_select_grad(shape, index, g, axis):
    def call():
        grad = np.zeros(shape, g.dtype)
        np.add.at(grad, (slice(None),) * axis + (index,) if axis else index, g)
        return grad

    return call


def softmax(x, axis, where=None):
    return lambda: special.softmax(x if where is None else np.where(where, x, -np.inf), axis)


def log_softmax(x, axis):
    return lambda: special.log_softmax(x, axis)


def softmax_grad(y, g, axis):
    def call():
        grad = g - np.vecdot(y, g, axis=axis, keepdims=True)
        grad *= y
        return grad

    return call


def log_softmax_grad(y, g, axis):
    return lambda: g - np.exp(y) * g.sum(axis, keepdims=True)


def cross_entropy_and_grad(x, labels, axis):
    def call():
        grad, place = special.softmax(x, axis), np.expand_dims(labels, axis)
        picked = np.take_along_axis(grad, place, axis)
        np.log(picked).mean()
        np.put_along_axis(grad, place, picked - 1, axis)
        grad /= labels.size
        return grad

    return call


def rnnt_grad(saved, factors, out=None):
    factors = factors[:, None, None, None]
    return lambda: np.multiply(saved, factors, out=out)
