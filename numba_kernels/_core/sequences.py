"""Logits and their gradient, for the sequence losses, which plan in Python and count in C order."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from .._runtime import memory, settings
from . import tables
from .dtypes import INT64, Array, DType, native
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
    return Plan(
        plan_operand.of(), {"mover": tables.mover(dtype), "words": tables.item(INT64)}, {"array": dtype}
    )


def as_operand(array: Array) -> Any:
    if array.flags.c_contiguous:
        return tables.table(Operand, array, 0, ENDLESS, None)
    words = _operand_plan(array.dtype).run(array=array)
    return tables.table(Operand, data=array, mover=words.item(0), run=words.item(1), axes=words[2:])


def gradient_for(logits: Array, out: Any, is_usable: bool = True) -> tuple[Array, bool]:
    """(where to write it: a checked `out` if that is safe, whether stores should bypass the caches)"""
    if out is not None and is_usable:
        if not np.may_share_memory(out, logits):
            return out, settings.is_large(out.nbytes) and settings.bypasses()
        if out.strides == logits.strides and out.ctypes.data == logits.ctypes.data:
            return out, False
    strides = None
    if not logits.flags.c_contiguous and 0 not in logits.strides:
        steps, step = [0] * logits.ndim, logits.itemsize
        for axis in sorted(range(logits.ndim), key=lambda axis: (abs(logits.strides[axis]), -axis)):
            steps[axis], step = step, step * logits.shape[axis]
        strides = tuple(steps) if logits.shape[-1] <= WINDOW or steps[-1] == logits.itemsize else None
    grad, is_cold, _ = memory.obtain(logits.shape, logits.dtype, strides)
    return grad, is_cold and settings.bypasses()
