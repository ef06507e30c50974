"""Making Dask arrays, and chunking them as the ops need."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import dask.array as da
import numpy as np

from ..._core.arguments import as_array, as_integer_array, check_integers, without_empty_chunks
from ..._core.dtypes import Array, DType, converted, is_float, native, working_dtype

#: Dask's chunk size for an axis in one piece.
ONE_CHUNK = -1


def lazy(value: Any, name: str) -> Any:
    array = value if isinstance(value, da.Array) else da.from_array(as_array(value, name))
    as_array(array._meta, name)  # refuses masked chunks
    if math.isnan(array.size):
        raise ValueError(f"{name} must have known chunk sizes: call {name}.compute_chunk_sizes()")
    return without_empty_chunks(array)


def lazy_integers(value: Any, name: str) -> Any:
    if not isinstance(value, da.Array):
        value = as_integer_array(value, name)
    array = lazy(value, name)
    check_integers(array, name)
    return array


def with_whole(array: Any, axes: Sequence[int]) -> Any:
    if all(array.numblocks[axis] == 1 for axis in axes):
        return array
    chunks = [ONE_CHUNK if axis in axes else "auto" for axis in range(array.ndim)]
    limit = math.prod(array.chunksize) * array.itemsize
    return array.rechunk(tuple(chunks) if array.size else ONE_CHUNK, block_size_limit=limit)


def chunked_like(array: Any, other: Any) -> Any:
    """`array`, with `other`'s dimensions and, where it is not broadcast, its chunks."""
    array = array[(None,) * (other.ndim - array.ndim)]
    triples = zip(array.shape, other.shape, other.chunks, strict=True)
    return array.rechunk(tuple(chunks if length == full else ONE_CHUNK for length, full, chunks in triples))


def meta_for(ndim: int, dtype: Any) -> Array:
    """What tells Dask a result's type, so that it does not try the function to find out."""
    return np.empty((0,) * ndim, dtype)


def map_chunks(function: Callable[..., Any], *arrays: Any, dtype: Any, chunks: Any) -> Any:
    return da.map_blocks(function, *arrays, chunks=chunks, meta=meta_for(len(chunks), dtype))


def blockwise(
    function: Callable[..., Any], axes: Any, operands: Iterable[tuple[Any, Any]], **options: Any
) -> Any:
    """`dask.array.blockwise`, with each operand beside the names of its axes."""
    return da.blockwise(function, axes, *chain.from_iterable(operands), **options)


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
