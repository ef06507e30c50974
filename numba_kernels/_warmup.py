"""Public calls that between them reach every kernel that arrays of one float dtype can need."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numba
import numpy as np
from numpy.typing import ArrayLike

import numba_kernels as nk

from . import numpy as nk_numpy
from . import scipy as nk_scipy
from ._core.dtypes import Array, DType, working_dtype
from ._runtime import settings


def _strategy_cases(dtype: DType) -> Iterator[tuple[Array, int]]:
    """(an array, an axis) for tiles of rows and of columns, direct rows, panels, sections, and other rows."""
    for shape, axis in ((64, 2), 1), ((2, 2), 0), ((2, 99), 1), ((99, 99), 0), ((1 << 18,), 0):
        yield np.ones(shape, dtype), axis
    yield np.ones((2, 2 * 99), dtype)[:, ::2], 1


def _with_short_runs(dtype: DType) -> Array:
    return np.ones((2, 100), dtype)[:, 1:]


def _shared(dtype: DType) -> None:
    """The movers of strided arrays, and the way in from `@njit` code."""
    for moved in (dtype, working_dtype(dtype), np.int32, np.int64, np.bool_):
        nk.index_select_strided_grad((2, 2, 2), 0, np.ones((2, 4), moved)[:, ::2])
    nk.index_select_strided_grad((2, 2, 99), 0, _with_short_runs(dtype))
    numba.njit(lambda x: nk.index_select_strided(x, 0))(np.ones((1, 1)))


def _fuse(dtype: DType) -> None:
    """What all formulas share: their planner, and each reduction's way in and out of tiles."""
    reductions = nk.fuse(lambda x, **how: x * (x.sum(**how) + x.max(**how) + x.min(**how)))
    for shape, axis in ((2, 2), 0), ((64, 2), 1):
        reductions(np.ones(shape, dtype), axis=axis, keepdims=True)


def _copysign(dtype: DType) -> None:
    nk.copysign_ufunc(1.0, 1.0)
    for x in (np.ones((2, 2), dtype), _with_short_runs(dtype)):
        for y in (x, 1.0):
            nk.copysign(x, y)
            nk.copysign_grad(x, y, x)
    for y, axis in _strategy_cases(dtype):
        nk.copysign_grad(y.take([0], axis), y, y)


def _index_select(dtype: DType) -> None:
    x = np.ones((2, 512), dtype)
    for index in (np.arange(2, dtype=np.int64), np.arange(2, dtype=np.int32)):
        nk.index_select(x.T, index, None)
        nk.index_select_grad(2, index, x[0, :2])
        # Rows long enough, and a table large enough, to be sorted and cut for threads.
        rows = settings.current().large_bytes // x[0].nbytes
        nk.index_select_grad((rows, 512), index, nk.index_select(x, index))
        for combine_at in (nk_numpy.maximum_at, nk_numpy.minimum_at):
            combine_at(x[0], index.repeat(4096), dtype.type(1))
        nk.index_select(np.ones((99, 2), dtype), index, 1)  # tiny slabs are shuffled
    nk.index_select_strided_grad((2, *x.shape), 0, x)
    nk.index_select_strided_grad((*x.shape, 2), 0, x, -1)


def _softmax(dtype: DType) -> None:
    for (x, axis), mask_dtype in product(_strategy_cases(dtype), (None, bool, int)):
        where = None if mask_dtype is None else np.ones(x.shape, mask_dtype)
        for forward in (nk.softmax, nk.log_softmax, nk.logsumexp):
            forward(x, axis, where=where)
        for backward in (nk.softmax_grad, nk.log_softmax_grad):
            backward(x, x, axis, where=where)
        if dtype.kind == "f" and dtype.isbuiltin == 1:  # SciPy serves bfloat16
            nk_scipy.log_softmax(x, axis)


def _segments(dtype: DType) -> None:
    x = np.ones((2, 2), dtype)
    for index_dtype, ends in product((np.int64, np.int32), ([0, 1], [1, 0])):
        segments = np.array(ends, index_dtype)
        nk.segment_softmax_grad(nk.segment_softmax(x, segments), segments, x)
        nk.segment_softmax(x[0], segments)  # a column has kernels of its own
        nk.segment_softmax(x, 8192 * segments)  # sparse segments are renumbered
        _segment_sums(x, segments, 2)
        # So many long rows have their edges sorted: by counts, and if they are sparse by keys.
        for count in (4096, 8192):
            _segment_sums(np.ones((2, 512), dtype), segments, count)
        _segment_sums(x.repeat(4096, 0), segments.repeat(4096), 2)  # long segments carry their errors


def _segment_sums(x: Array, segments: Array, count: int) -> None:
    for index, weight in product((None, segments), (None, x[:, 0].copy())):
        sums = nk.segment_sum(x, segments, count, index=index, weight=weight)
        nk.segment_sum_grad(x, segments, sums, index=index, weight=weight)


def _cross_entropy(dtype: DType) -> None:
    for (x, axis), op in product(_strategy_cases(dtype), (nk.cross_entropy, nk.cross_entropy_and_grad)):
        shape = x.shape
        classes = np.zeros(shape[:axis] + shape[axis + 1 :], np.int64)
        weights = None, np.ones(shape[axis], dtype)
        for labels, weight, smoothing in product((classes, classes.astype(np.int32), x), weights, (0.0, 0.1)):
            op(x, labels, axis, weight=weight, label_smoothing=smoothing)


def _rnnt(dtype: DType) -> None:
    for n in (2, 4, 8, 16, 32, 64):
        batch = np.ones((1, 2, 2, n), dtype), [[1]], [2], [1]
        grad = nk.rnnt_loss_and_grad(*batch)[1]
        nk.rnnt_align(*batch)
    factors: list[ArrayLike] = [1.0, np.ones(1, dtype), np.ones(1, working_dtype(dtype))]
    for saved_grad, factor in product((grad, _with_short_runs(dtype)[None, None]), factors):
        nk.rnnt_grad(saved_grad, factor)
    nk.rnnt_loss(np.ones((1, 2, 2, 4), dtype)[..., ::2], [[1]], [2], [1])
    # A total that shows masks, in any dtype.
    nk.rnnt_align(np.full((1, 999, 1, 2), -6e4, dtype), [[]], [999], [0], from_logits=False)
    encoder = predictor = np.ones((1, 2, 2), dtype)
    nk.rnnt_joiner_loss_and_grad(encoder, predictor, np.ones((2, 2), dtype), None, [[1]], [2], [1])


def _ctc(dtype: DType) -> None:
    nk.ctc_loss_and_grad(np.ones((1, 2, 2), dtype), [[1]], [2], [1])
    # Enough frames to need the way forward.
    nk.ctc_align(np.ones((1, 99, 2), dtype), [[1]], [99], [1])


def _with_threads(warm_up: Callable[[DType], None], dtype: DType) -> None:
    """The machine that runs the kernels may have more cores than this one."""
    threads = nk.get_num_threads()
    nk.set_num_threads(max(threads, 2))
    try:
        warm_up(dtype)
    finally:
        nk.set_num_threads(threads)


def warm_ups(dtype: DType) -> dict[str, Callable[[], None]]:
    families = {
        "shared kernels": _shared,
        "copysign": _copysign,
        "index_select": _index_select,
        "softmax": _softmax,
        "cross_entropy": _cross_entropy,
        "segments": _segments,
        "fuse": _fuse,
        "RNN-T": _rnnt,
        "CTC": _ctc,
    }
    return {name: partial(_with_threads, warm_up, dtype) for name, warm_up in families.items()}
