"""The loops that a user of Numba would write without this package."""

import numba
import numpy as np

from .. import formulas

load = unload = np.asarray


def use_threads(count):
    """These loops run on one thread."""


@numba.njit(error_model="numpy")
def _softmax_rows(x, out):
    for row in range(len(x)):
        top, total = x[row].max(), x.dtype.type(0)
        for column in range(x.shape[1]):
            out[row, column] = weight = np.exp(x[row, column] - top)
            total += weight
        for column in range(x.shape[1]):
            out[row, column] /= total
    return out


def njit_softmax(x):
    out = np.empty_like(x)
    return lambda: _softmax_rows(x, out)


def njit_fuse(name, x):
    """As a ufunc, which makes one pass and no temporaries."""
    formula = numba.vectorize(["float32(float32)"], fastmath=True)(getattr(formulas.written_with(np), name))

    @numba.njit
    def rows(x, out):
        for row in range(len(x)):
            formula(x[row], out[row])
        return out

    out = np.empty_like(x)
    return lambda: rows(x, out)
