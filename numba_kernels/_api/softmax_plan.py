"""Which softmax kernel runs, and how it is cut into tasks.

The choice fixes the order of every sum, so it depends on shapes and input strides alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._kernels.masks import WINDOW
from .._kernels.panels import LINE
from .._kernels.softmax_panels import FINISH, REDUCE, merge_blocks, softmax_panels
from .._kernels.softmax_rows import softmax_rows
from .._kernels.softmax_short_rows import softmax_short_rows
from .._runtime.jit import Compiled, Kernel
from .._runtime.launch import THREADED_WORK, launch, launch_compiled
from .dtypes import Array, DType, is_float, working_dtype
from .layout import Shape, walk
from .outputs import is_plain_out
from .slabs import panel_fold, row_registers

Extents = tuple[int, int, int]

# With fewer independent rows or panels than this, threads need the axis itself cut into blocks.
_ENOUGH_TASKS = 16
# The elements in such a block, which stay in the second-level cache between its passes.
_BLOCK = 1 << 17
# A longer row would leave the cache between passes.
_LONGEST_ROW = 1 << 20
# From this size rows come from afar, and are worth asking for early.
_BEYOND_CACHE = 4 << 20


def _work(size: int, dtype: DType, rows: int) -> int:
    return 6 * max(dtype.itemsize, 4) * size + 256 * rows


def _mask_walk(mask: Array | None) -> Array | None:
    return None if mask is None else walk(mask.shape, (mask.strides,), tuple(range(mask.ndim)))


class Rows(NamedTuple):
    """Lanes along each contiguous row."""

    registers: int

    def kernel(self, op: int) -> tuple[Kernel, tuple[int, ...]]:
        """The kernel, and the constants that its arguments start with."""
        return (softmax_short_rows, (op, self.registers)) if self.registers else (softmax_rows, (op,))

    def run(
        self, op: int, extents: Extents, out: Array, inputs: Sequence[Array], mask: Array | None,
        streaming: bool,
    ) -> None:  # fmt: skip
        rows, n, _ = extents
        arrays = (out, inputs[0], inputs[-1], mask, _mask_walk(mask))
        options = (n, out.nbytes >= _BEYOND_CACHE, streaming)
        kernel, constants = self.kernel(op)
        launch(kernel, rows, _work(out.size, out.dtype, rows), *constants, *arrays, *options)


class Panels(NamedTuple):
    """Lanes across `inner`, with `fold` rows in a line and `block` rows in a task."""

    fold: int
    block: int

    def run(
        self, op: int, extents: Extents, out: Array, inputs: Sequence[Array], mask: Array | None,
        streaming: bool,
    ) -> None:  # fmt: skip
        outer, n, inner = extents
        blocks = -(-n // self.block)
        partials = np.empty((outer, blocks, 2, inner) if blocks > 1 else 0, working_dtype(out.dtype))
        tasks, work = outer * blocks * -(-inner // LINE), _work(out.size, out.dtype, outer)
        args = (op, out, inputs[0], inputs[-1], mask, _mask_walk(mask), partials, n, inner, *self)
        if blocks == 1:
            launch(softmax_panels, tasks, work, *args, REDUCE | FINISH, streaming)
            return
        launch(softmax_panels, tasks, work, *args, REDUCE, False)
        launch(merge_blocks, outer, partials.nbytes, partials, blocks, inner)
        launch(softmax_panels, tasks, work, *args, FINISH, streaming)


def choose_strategy(extents: Extents, dtype: DType, mask: Array | None) -> Rows | Panels:
    outer, n, inner = extents
    is_few = outer * -(-inner // LINE) < _ENOUGH_TASKS
    if inner == 1 and n <= (_BLOCK if is_few else _LONGEST_ROW):
        table = _mask_walk(mask)
        # A row's mask is read in place, or else has to fit the buffer that it is assembled in.
        if table is None or n <= WINDOW or (table[2] == 1 and table[1] % n == 0):
            return Rows(row_registers(n, dtype))
    block = min(n, _BLOCK // min(inner, LINE)) if is_few or inner == 1 else n
    return Panels(panel_fold(block, inner), block)


@lru_cache(maxsize=256)
def _plain_call(op: int, shape: Shape, dtype: DType) -> tuple[Compiled, int, int, int, int] | None:
    """(the compiled kernel, rows, registers, n, work)"""
    size = math.prod(shape)
    if not (shape and 0 < size * dtype.itemsize < _BEYOND_CACHE and is_float(dtype) and dtype.isnative):
        return None
    rows, n = size // shape[-1], shape[-1]
    if not isinstance(strategy := choose_strategy((rows, n, 1), dtype, None), Rows):
        return None
    kernel, constants = strategy.kernel(op)
    compiled = kernel[(*constants, dtype, dtype, dtype, None, None)]
    return compiled, rows, strategy.registers, n, _work(size, dtype, rows)


def run_plain(op: int, a: Any, b: Any, axis: Any, out: Any) -> Array | None:
    """The result for C-contiguous float arrays that fit in cache, along their last axis; None for all else.

    This is what `Rows` would run, without the planning that could take longer than the kernel.
    """
    if not (type(a) is np.ndarray is type(b) and type(axis) is int and a.flags.c_contiguous):
        return None
    shape, dtype = a.shape, a.dtype
    if axis != -1 and axis != len(shape) - 1:
        return None
    if b is not a and not (b.dtype is dtype and b.shape == shape and b.flags.c_contiguous):
        return None
    if (planned := _plain_call(op, shape, dtype)) is None:
        return None
    if out is not None and not is_plain_out(out, a, b):
        return None
    compiled, rows, registers, n, work = planned
    result: Array = np.empty(shape, dtype) if out is None else out
    if work >= THREADED_WORK:
        constants = (op, registers) if registers else (op,)
        launch_compiled(compiled, rows, work, (*constants, result, a, b, None, None, n, 0, 0))
    elif registers:
        compiled.call(0, rows, op, registers, result, a, b, None, None, n, 0, 0)
    else:
        compiled.call(0, rows, op, result, a, b, None, None, n, 0, 0)
    return result
