"""Memory order: finding it, allocating in it, and describing it to kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._kernels.walk import CHUNK, OPERANDS
from .._runtime.jit import Kernel
from .._runtime.launch import launch
from .dtypes import Array, DType
from .outputs import allocate

Shape = tuple[int, ...]


@lru_cache(maxsize=256)
def memory_order(strides: Shape) -> Shape:
    """The axes from the slowest to the fastest. Broadcast axes count as slowest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]) or -np.inf))


@lru_cache(maxsize=256)
def inverse(order: Shape) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def allocate_in_order(shape: Shape, dtype: DType, order: Shape, *, zeroed: bool = False) -> Array:
    """An array of `shape` that is C-contiguous once transposed by `order`."""
    if (back := inverse(order)) == tuple(range(len(order))):
        return allocate(shape, dtype, zeroed=zeroed)
    return allocate(tuple([shape[axis] for axis in order]), dtype, zeroed=zeroed).transpose(back)


def allocate_like(shape: Shape, dtype: DType, *arrays: Array) -> Array:
    """A result in the memory order of the first of `arrays` that is not broadcast, or else C order."""
    for array in arrays:
        if array.shape == shape and 0 not in array.strides:
            return allocate_in_order(shape, dtype, memory_order(array.strides))
    return allocate(shape, dtype)


def broadcast_strides(array: Array, shape: Shape) -> Shape:
    """The strides of `np.broadcast_to(array, shape)`."""
    if array.shape == shape:
        return array.strides
    own = [0 if n == 1 else stride for n, stride in zip(array.shape, array.strides, strict=True)]
    return (0,) * (len(shape) - array.ndim) + tuple(own)


@lru_cache(maxsize=256)
def walk(shape: Shape, strides: tuple[Shape, ...], axes: Shape) -> Array:
    """The table for visiting `axes`, the last one fastest, of operands with these strides.

    Axes that continue each other in every operand are merged. See `_kernels.walk` for the format.
    """
    entries: list[list[int]] = []
    for axis in reversed(axes):
        steps = [operand[axis] for operand in strides] + [0] * (OPERANDS - len(strides))
        if entries and steps == [entries[-1][0] * step for step in entries[-1][1:]]:
            entries[-1][0] *= shape[axis]
        elif shape[axis] != 1:
            entries.append([shape[axis], *steps])
    entries = entries or [[1] + [0] * OPERANDS]
    table = np.array([len(entries), *(value for entry in entries for value in entry)], np.int64)
    table.flags.writeable = False
    return table


def launch_elementwise(kernel: Kernel, out: Array, inputs: Sequence[Array], *scalars: Any) -> None:
    """Run a `(out, *inputs, walk, size, *scalars)` kernel, broadcasting the inputs to `out`."""
    if size := out.size:
        shape = out.shape
        strides = (out.strides, *[broadcast_strides(array, shape) for array in inputs])
        table = walk(shape, strides, memory_order(out.strides))
        work = out.nbytes * len(strides)
        launch(kernel, -(-size // CHUNK), work, out, *inputs, table, size, *scalars)
