"""A loss with the kinds of input that a fused layer has, for testing the adapters' machinery."""

import numpy as np

from numba_kernels._adapters.loss import Loss


def _errors(x, y, weight, bias):
    return (x + y) @ weight + (0 if bias is None else bias)


def _losses(x, y, weight, bias, factor):
    return factor * np.square(_errors(x, y, weight, bias)).sum(1)


def _gradients(out, upstream, x, y, weight, bias, factor):
    slopes = 2 * factor * upstream[:, None] * _errors(x, y, weight, bias)
    grads = (slopes @ weight.T, slopes @ weight.T, (x + y).T @ slopes, slopes.sum(0))
    for destination, grad in zip(out, grads, strict=True):
        if destination is not None:
            destination[...] = grad


LAYERED = Loss("layered_loss", _losses, _gradients, per_sample=2, shared=2)


def layered_inputs(rng):
    return [rng.standard_normal(shape) for shape in ((4, 3), (4, 3), (3, 2), (2,))]
