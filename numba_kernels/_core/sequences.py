"""Logits and their gradient, for the sequence losses, which plan in Python and count in C order."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from .._runtime import memory, settings
from . import tables
from .dtypes import INT64, Array, DType, Shape, native
from .jobs import Plan
from .planning.operand import plan_operand
from .strategies.rows import BLOCK_ROWS
from .windows import ENDLESS, WINDOW, Operand

#: Kernels count in 64 bits, and a broadcast array can describe more than that.
MOST_ELEMENTS = 1 << 58


def rows_per_block(n: int) -> int:
    return max(1, min(BLOCK_ROWS, WINDOW // n))


def fits_windows(array: Array) -> bool:
    """Whether one window can show a whole row."""
    return array.shape[-1] <= WINDOW or array.strides[-1] == array.itemsize


def readable(logits: Array) -> Array:
    is_fit = logits.dtype.isnative and fits_windows(logits)
    return logits if is_fit else memory.filled(logits.shape, native(logits.dtype), logits)


@cache
def _operand_plan(dtype: DType) -> Plan:
    fixed = {"mover": tables.mover(dtype), "words": tables.item(INT64)}
    return Plan(plan_operand.of(), fixed, {"array": dtype})


def as_operand(array: Array) -> Any:
    if array.flags.c_contiguous:
        no_mover = 0
        return tables.table(Operand, array, no_mover, ENDLESS, None)
    words = _operand_plan(array.dtype).run(array=array)
    return tables.table(Operand, data=array, mover=words.item(0), run=words.item(1), axes=words[2:])


def _strides_like(logits: Array) -> Shape | None:
    """Dense strides that keep the order of the logits' axes in memory. None for C order."""
    if logits.flags.c_contiguous or 0 in logits.strides:
        return None
    inner_first = sorted(range(logits.ndim), key=lambda axis: (abs(logits.strides[axis]), -axis))
    strides = [0] * logits.ndim
    stride = logits.itemsize
    for axis in inner_first:
        strides[axis] = stride
        stride *= logits.shape[axis]
    rows_fit_windows = logits.shape[-1] <= WINDOW or strides[-1] == logits.itemsize
    return tuple(strides) if rows_fit_windows else None


def gradient_for(logits: Array, out: Any, is_usable: bool = True) -> tuple[Array, bool]:
    """(where to write it: a checked `out` if that is safe, whether stores should bypass the caches)"""
    if out is not None and is_usable:
        if not np.may_share_memory(out, logits):
            return out, settings.is_large(out.nbytes) and settings.bypasses()
        is_in_place = out.strides == logits.strides and out.ctypes.data == logits.ctypes.data
        if is_in_place:
            return out, False
    grad, is_cold, _ = memory.obtain(logits.shape, logits.dtype, _strides_like(logits))
    return grad, is_cold and settings.bypasses()
