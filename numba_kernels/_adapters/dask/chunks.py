"""Making Dask arrays, and chunking them as the ops need."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from ..._core.arguments import as_array, as_integer_array, check_integers, without_empty_chunks
from ..._core.dtypes import Array, DType, converted, is_float, native, working_dtype


def lazy(value: Any, name: str) -> Any:
    array = value if isinstance(value, da.Array) else da.from_array(as_array(value, name))
    as_array(array._meta, name)  # refuses masked chunks
    if math.isnan(array.size):
        raise ValueError(f"{name} must have known chunk sizes: call {name}.compute_chunk_sizes()")
    return without_empty_chunks(array)


def lazy_integers(value: Any, name: str) -> Any:
    array = lazy(value if isinstance(value, da.Array) else as_integer_array(value, name), name)
    check_integers(array, name)
    return array


def with_whole(array: Any, axes: Sequence[int]) -> Any:
    if all(array.numblocks[axis] == 1 for axis in axes):
        return array
    chunks = [-1 if axis in axes else "auto" for axis in range(array.ndim)]
    limit = math.prod(array.chunksize) * array.itemsize
    return array.rechunk(tuple(chunks) if array.size else -1, block_size_limit=limit)


def chunked_like(array: Any, other: Any) -> Any:
    """`array`, with `other`'s dimensions and, where it is not broadcast, its chunks."""
    array = array[(None,) * (other.ndim - array.ndim)]
    triples = zip(array.shape, other.shape, other.chunks, strict=True)
    return array.rechunk(tuple(chunks if own == full else -1 for own, full, chunks in triples))


def map_chunks(function: Callable[..., Any], *arrays: Any, dtype: Any, chunks: Any) -> Any:
    return da.map_blocks(function, *arrays, chunks=chunks, meta=np.empty((0,) * len(chunks), dtype))


def summed_dtype(dtype: Any) -> Any:
    """What partial sums travel as, so that a 16-bit result is still rounded only once."""
    return working_dtype(dtype) if is_float(dtype) else native(dtype)


def _quiet_sum(block: Array, axis: Any, keepdims: bool, dtype: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.sum(block, axis, dtype, keepdims=keepdims)


def summed(array: Any, axis: Any, dtype: DType, *, keepdims: bool = False) -> Any:
    """`sum`, with no floating-point warning."""
    return da.reduction(array, _quiet_sum, _quiet_sum, axis, keepdims, dtype)


def rounded(array: Any, dtype: DType) -> Any:
    """`astype`, with no overflow warning."""
    return map_chunks(partial(converted, dtype=dtype), array, dtype=dtype, chunks=array.chunks)
