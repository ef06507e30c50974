"""The softmax family's promised accuracy, as a check."""

import numpy as np

import numba_kernels as nk

from .numerics import TOLERANCE, assert_close, wide

FORWARD, BACKWARD = ("softmax", "log_softmax"), ("softmax_grad", "log_softmax_grad")


def check_softmax_family(name, inputs, axis=-1, where=None):
    """Run an op, compare it with its twin, and return its result."""
    actual = getattr(nk, name)(*inputs, axis, where=where)
    expected = getattr(nk.reference, name)(*inputs, axis, where=where)
    a, b = (np.where(True if where is None else where, wide(inputs[i]), 0) for i in (0, -1))
    axis = axis if a.ndim else None
    with np.errstate(all="ignore"):
        if name == "softmax":
            peak = a.max(axis, keepdims=True, initial=-np.inf, where=True if where is None else where)
            scale = expected * (1 + np.abs(a - peak) / TOLERANCE["softmax"])
        elif name == "log_softmax":
            scale = np.maximum(1, np.abs(expected))
        elif name == "softmax_grad":
            scale = np.abs(a) * (np.abs(b) + np.abs(a * b).sum(axis, keepdims=True))
        else:
            scale = np.abs(b) + np.exp(a) * np.abs(b).sum(axis, keepdims=True)
    assert actual.dtype == inputs[0].dtype
    assert_close(actual, expected, "softmax", np.nan_to_num(scale))
    return actual


def check_all_four(x, g, axis=-1, where=None):
    for forward, backward in zip(FORWARD, BACKWARD, strict=True):
        check_softmax_family(backward, (check_softmax_family(forward, (x,), axis, where), g), axis, where)
