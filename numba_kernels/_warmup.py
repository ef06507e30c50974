"""Calls that between them reach every kernel that contiguous arrays of one float dtype can need."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import numba_kernels as nk

from ._api.dtypes import DType
from ._api.slabs import row_registers

# Enough for threads, whose launcher is compiled too.
_ROWS = 1 << 14


def _lengths(dtype: DType) -> list[int]:
    """One row length for each width of vector that rows are compiled for."""
    return list({row_registers(n, dtype): n for n in (2, 4, 8, 16, 32, 64)}.values())


def _copysign(dtype: DType) -> None:
    x = np.ones((_ROWS, 64), dtype)
    nk.copysign(x[0], x[0])
    for y in (x, 1.0):
        nk.copysign(x, y)
        nk.copysign_grad(x, y, x)
        nk.copysign_grad(x[0], y, x if y is x else x[0])
    nk.copysign_grad(x[:, :1], x, x)


def _index_select(dtype: DType) -> None:
    x = np.ones((_ROWS, 64), dtype)
    for index in (np.arange(_ROWS, dtype=np.int64), np.arange(_ROWS, dtype=np.int32)):
        nk.index_select_grad(x.shape, index, nk.index_select(x, index))
    nk.index_select(x, np.zeros(1 << 19, np.int32), None)
    nk.index_select_strided_grad((2, *x.shape), 0, x)
    nk.index_select_strided_grad((*x.shape, 2), 0, x, -1)
    nk.index_select_strided_grad((2, _ROWS, 32), 0, x[:, ::2])


def _softmax(forward: Callable[..., object], backward: Callable[..., object], dtype: DType) -> None:
    for n, axis in [(n, -1) for n in _lengths(dtype)] + [(64, 0)]:
        x = np.ones((_ROWS, n), dtype)
        for where in (None, np.ones(n, bool)):
            forward(x, axis, where=where)
            backward(x, x, axis, where=where)


def _cross_entropy(dtype: DType) -> None:
    for shape in [(_ROWS, n) for n in _lengths(dtype)] + [(4, 4, _ROWS)]:
        for labels in (np.int64, np.int32):
            nk.cross_entropy(np.ones(shape, dtype), np.zeros(shape[:1] + shape[2:], labels), 1)


def _rnnt(dtype: DType) -> None:
    for n in _lengths(dtype):
        batch = np.ones((2, 1024, 8, n), dtype), [[1] * 7] * 2, [1024] * 2, [7] * 2
        nk.rnnt_grad(nk.rnnt_loss_and_grad(*batch)[1], 1.0)
        nk.rnnt_align(*batch)


def warm_ups(dtype: DType) -> dict[str, Callable[[], None]]:
    return {
        "copysign": partial(_copysign, dtype),
        "index_select": partial(_index_select, dtype),
        "softmax": partial(_softmax, nk.softmax, nk.softmax_grad, dtype),
        "log_softmax": partial(_softmax, nk.log_softmax, nk.log_softmax_grad, dtype),
        "cross_entropy": partial(_cross_entropy, dtype),
        "RNN-T": partial(_rnnt, dtype),
    }
