"""What a user of Numba would write without the tuned kernels: `numba_kernels.plain`, and some loops."""

import numba
import numpy as np

from numba_kernels import plain

from .. import formulas

load = unload = np.asarray


def use_threads(count):
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))


def copysign(x, y):
    return lambda: plain.copysign(x, y)


def copysign_grad(x, y, out_grad):
    return lambda: plain.copysign_grad(x, y, out_grad)


def index_select_strided_grad(shape, index, out_grad, axis):
    return lambda: plain.index_select_strided_grad(shape, index, out_grad, axis)


def softmax_grad(y, out_grad, axis):
    return lambda: plain.softmax_grad(y, out_grad, axis)


def rnnt_grad(saved_grad, loss_grad):
    return lambda: plain.rnnt_grad(saved_grad, loss_grad)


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
