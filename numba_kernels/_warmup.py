"""Calls that between them reach every kernel that arrays of one float dtype can need."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import numba_kernels as nk

from ._core.dtypes import FLOAT32, DType, working_dtype
from ._core.operand import mover_for
from ._runtime import team
from ._runtime.memory import LARGE_BYTES

#: (shape, axis) for each strategy of a reduction.
_REDUCTIONS = (((2, 2), 1), ((2, 99), 1), ((99, 99), 0), ((1 << 18,), 0))


def _shared(dtype: DType) -> None:
    team.addresses()
    for size in (1, 2, 4, 8):
        mover_for(size)
    nk.copysign_ufunc(1.0, 1.0)


def _copysign(dtype: DType) -> None:
    _shared(dtype)
    x = np.ones((2, 2), dtype)
    for y in (x, 1.0):
        nk.copysign(x, y)
        nk.copysign_grad(x, y, x)
    nk.copysign_grad(x[0], x, x)


def _index_select(dtype: DType) -> None:
    x = np.ones((2, 512), dtype)
    for index in (np.arange(2, dtype=np.int64), np.arange(2, dtype=np.int32)):
        nk.index_select(x.T, index, None)
        nk.index_select_grad(2, index, x[0, :2])
        # Rows long enough, and a table large enough, to be sorted.
        nk.index_select_grad((LARGE_BYTES // x[0].nbytes, 512), index, nk.index_select(x, index))
    nk.index_select_strided_grad((2, *x.shape), 0, x)
    nk.index_select_strided_grad((*x.shape, 2), 0, x, -1)
    nk.index_select_strided_grad((2, 2, 256), 0, x[:, ::2])


def _softmax(forward: Callable[..., object], backward: Callable[..., object], dtype: DType) -> None:
    for shape, axis in _REDUCTIONS:
        for where in (None, True):
            forward(x := np.ones(shape, dtype), axis, where=where)
            backward(x, x, axis, where=where)


def _cross_entropy(dtype: DType) -> None:
    for shape, axis in _REDUCTIONS[:3]:
        x = np.ones(shape, dtype)
        nk.cross_entropy(x, np.zeros(shape[1 - axis], int), axis, weight=np.ones(shape[axis], FLOAT32))
        nk.cross_entropy(x, x.astype(working_dtype(dtype)), axis)


def _rnnt(dtype: DType) -> None:
    for n in (2, 4, 8, 16, 32, 64):
        batch = np.ones((1, 2, 2, n), dtype), [[1]], [2], [1]
        nk.rnnt_grad(nk.rnnt_loss_and_grad(*batch)[1], 1.0)
        nk.rnnt_align(*batch)
    batch = np.ones((1, 2, 2), dtype), [[1]], [2], [1]
    nk.ctc_loss_and_grad(*batch)
    nk.ctc_align(*batch)
    nk.ctc_align(np.ones((1, 99, 2), dtype), [[1] * 999], [99], [999], optional=[[1] * 999])
    nk.ctc_align(np.ones((1, 99, 2), dtype), [[1]], [99], [1])
    # A total that shows masks, in any dtype.
    nk.rnnt_align(np.full((1, 999, 1, 2), -6e4, dtype), [[]], [999], [0], from_logits=False)
    sides = np.ones((1, 2, 2), dtype)
    nk.rnnt_joiner_loss_and_grad(sides, sides, sides[0], None, [[1]], [2], [1])


def warm_ups(dtype: DType) -> dict[str, Callable[[], None]]:
    return {
        "copysign": partial(_copysign, dtype),
        "index_select": partial(_index_select, dtype),
        "softmax": partial(_softmax, nk.softmax, nk.softmax_grad, dtype),
        "log_softmax": partial(_softmax, nk.log_softmax, nk.log_softmax_grad, dtype),
        "cross_entropy": partial(_cross_entropy, dtype),
        "RNN-T": partial(_rnnt, dtype),
    }
