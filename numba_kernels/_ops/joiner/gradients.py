"""Where the four gradients are summed, and how they reach their own dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.dtypes import Array, converted, native, working_dtype
from ..._runtime.memory import allocate


def zeroed_sums(arrays: Sequence[Any], out: Sequence[Any] = (None,) * 4) -> list[Any]:
    """For each array that is not None, C-order zeros in the working dtype: its `out`, if that will do."""
    dtype = working_dtype(arrays[0].dtype)

    def zeros(like: Array, given: Array | None) -> Array:
        if given is None or given.shape != like.shape or given.dtype != dtype or not given.flags.c_contiguous:
            given = allocate(like.shape, dtype)
        given.fill(0)
        return given

    return [None if like is None else zeros(like, given) for like, given in zip(arrays, out, strict=True)]


def rounded(sums: Sequence[Any], arrays: Sequence[Any]) -> tuple[Any, ...]:
    pairs = zip(sums, arrays, strict=True)
    return tuple(None if like is None else converted(total, native(like.dtype)) for total, like in pairs)


def deliver_sums(sums: Sequence[Any], out: Sequence[Any]) -> None:
    for total, given in zip(sums, out, strict=True):
        if total is not given:
            np.copyto(given, converted(total, given.dtype))
