"""A first call of every op and strategy, through the released public functions.

`startup.py` runs this file on each checkout. For the step named on each line of its input, it prints the
seconds that passed and the processor's.
"""

import sys
import time
from functools import partial

import ml_dtypes
import numpy as np

import numba_kernels as nk

DTYPES = {"float32": np.float32, "float64": np.float64, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
ROWS = 1 << 14  # enough for threads
WIDTHS = (3, 10, 30, 200)


def copysign(dtype):
    x = np.ones((ROWS, 64), dtype)
    nk.copysign(x[0], x[0])
    for y in (x, x[0], 1.0):
        nk.copysign(x, y)
        nk.copysign_grad(x, y, x)
    nk.copysign_grad(x[0], x, x)
    nk.copysign_grad(x[:, :1], x, x)


def index_select(dtype):
    x = np.ones((ROWS, 64), dtype)
    for table, axis in ((x, 0), (x, 1), (x.ravel(), 0)):
        for index_dtype in (np.int64, np.int32):
            index = np.arange(table.shape[axis], dtype=index_dtype)
            nk.index_select_grad(table.shape, index, nk.index_select(table, index, axis), axis)
    nk.index_select_strided_grad((2, *x.shape), 0, x)
    nk.index_select_strided_grad((*x.shape, 2), 0, x, -1)
    nk.index_select_strided_grad((2, ROWS, 32), 0, x[:, ::2])


def softmax(forward, backward, dtype):
    for shape, axis in [((ROWS, width), -1) for width in WIDTHS] + [((64, ROWS), 0), ((1 << 20,), 0)]:
        x = np.ones(shape, dtype)
        for where in (None, np.ones(shape[-1], bool)):
            backward(forward(x, axis, where=where), x, axis, where=where)


def cross_entropy(dtype):
    for shape in [(ROWS, width) for width in WIDTHS] + [(4, 4, ROWS)]:
        for label_dtype in (np.int64, np.int32):
            arguments = np.ones(shape, dtype), np.zeros(shape[:1] + shape[2:], label_dtype), 1
            nk.cross_entropy(*arguments)
            nk.cross_entropy_and_grad(*arguments)


def transducer(dtype):
    for width in WIDTHS:
        batch = np.ones((2, 1024, 8, width), dtype), [[1] * 7] * 2, [1024] * 2, [7] * 2
        nk.rnnt_loss(*batch)
        nk.rnnt_grad(nk.rnnt_loss_and_grad(*batch)[1], 1.0)
        nk.rnnt_align(*batch)


def formula(name, dtype):
    from bench import formulas
    from bench.cases.fuse import OPERANDS

    fused = getattr(formulas.written_with(np, nk.logsumexp, nk.fuse), name)
    return partial(fused, *(make((256, 1024), dtype, 0) for make in OPERANDS[name]))


def shared_by_formulas(dtype):
    """Compile what every fused function runs, with a formula that is not among those timed."""
    nk.fuse(lambda x: x - x.sum(-1, keepdims=True))(np.ones((256, 1024), dtype))


STEPS = {
    "copysign": copysign,
    "index_select": index_select,
    "softmax": partial(softmax, nk.softmax, nk.softmax_grad),
    "log_softmax": partial(softmax, nk.log_softmax, nk.log_softmax_grad),
    "cross_entropy": cross_entropy,
    "transducer": transducer,
}

if __name__ == "__main__":
    for line in sys.stdin:
        step, dtype = line.split()
        known = {**STEPS, "fuse": shared_by_formulas}
        call = partial(known[step], DTYPES[dtype]) if step in known else formula(step, DTYPES[dtype])
        started = time.perf_counter(), time.process_time()
        call()
        print(time.perf_counter() - started[0], time.process_time() - started[1], flush=True)
