"""`out`, for code that plans in Python. `planning/destination.py` decides for planners."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._runtime.services import collides
from .arguments import as_out, check_shape
from .dtypes import Array, Description


def check_out(out: Any, result: Description) -> None:
    if out is None:
        return
    if not as_out(out).flags.writeable:
        raise ValueError("out must be writable, got a read-only array")
    if not out.flags.c_contiguous and collides(out):
        raise ValueError(f"out must not be a broadcast view or overlap itself, got strides {out.strides}")
    if out.dtype != result.dtype:
        raise TypeError(f"out must have the result's dtype {result.dtype}, got {out.dtype}")
    check_shape(out, result.shape, "out", "that of the result")


def deliver(result: Array, out: Array | None) -> Array:
    """What a public function returns: `out`, holding the result, if there is one."""
    if out is None:
        return result
    if result is not out:
        np.copyto(out, result)
    return out
