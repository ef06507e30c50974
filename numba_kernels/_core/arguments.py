"""Checks on single arguments. Each error names the argument, the rule and what arrived."""

from __future__ import annotations

import math
import numbers
import operator
import reprlib
import sys
from typing import Any

import numpy as np

from .dtypes import FLOAT_NAMES, INT64, Array, Described, DType, Shape, is_float, is_real

LOSS_REDUCTIONS = ("none", "sum", "mean")


class StandIn:
    """What a fused function has in place of an array. An op that a formula may use hands its call over."""

    __slots__ = ()

    def noted(self, name: str, *operands: Any, options: tuple[Any, ...] = ()) -> Any:
        raise NotImplementedError


def stand_in_among(*values: Any) -> StandIn | None:
    return next((value for value in values if isinstance(value, StandIn)), None)


def is_masked(value: object) -> bool:
    # NumPy imports `numpy.ma` on demand; until it has, no masked array exists.
    masked_array = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    return masked_array is not None and isinstance(value, masked_array)


def as_array(value: Any, name: str) -> Array:
    if type(value) is np.ndarray:
        return value
    if is_masked(value):
        raise TypeError(
            f"{name} must not be a masked array, whose mask would be ignored: pass "
            f"{name}.filled(value), or for the softmax family {name}.data with where=~{name}.mask"
        )
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None


def without_empty_chunks(array: Any) -> Any:
    """A filter leaves them in a Dask array, and Dask then broadcasts an axis of length 1 over them."""
    for axis, sizes in enumerate(array.chunks):
        kept = [block for block, size in enumerate(sizes) if size] or [0]
        if len(kept) < len(sizes):
            array = array.blocks[(slice(None),) * axis + (kept,)]
    return array


def as_out(value: Any, name: str = "out") -> Array:
    if not isinstance(value, np.ndarray) or is_masked(value):
        raise TypeError(f"{name} must be a NumPy array without a mask, got {type(value).__name__}")
    return value


def check_real(dtype: DType, name: str) -> None:
    if not is_real(dtype):
        raise TypeError(f"{name} must be bool, integer, {FLOAT_NAMES}, got dtype {dtype}")


def check_float(dtype: DType, name: str) -> None:
    if not is_float(dtype):
        raise TypeError(f"{name} must be {FLOAT_NAMES}, got dtype {dtype}")


def check_integers(array: Described, name: str) -> None:
    """For a lazy array; `as_integer_array` checks any other."""
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, got dtype {array.dtype}")


def as_integer_array(value: Any, name: str) -> Array:
    """An integer array. A list of Python integers too large for 64 bits stays an object array."""
    array = value if type(value) is np.ndarray else as_array(value, name)
    if array.dtype.kind in "iu":
        return array
    if not hasattr(value, "dtype"):
        if array.size == 0:  # NumPy takes an empty list for floats
            return array.astype(INT64)
        exact = np.asarray(value, dtype=object)
        if all(type(item) is int for item in exact.flat):
            return exact
    raise TypeError(f"{name} must hold integers, got dtype {array.dtype}")


def as_integer(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    # A tensor of one element would pass for an index, whatever its axes or dtype.
    is_bool = isinstance(value, bool) or "bool" in str(getattr(value, "dtype", ""))
    if not is_bool and getattr(value, "ndim", 0) == 0:
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, got {reprlib.repr(value)}")


def as_number(value: Any, name: str) -> float:
    if type(value) is float:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 and is_real(value.dtype):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {reprlib.repr(value)}")
    try:
        return float(value)
    except OverflowError:
        return -math.inf if value < 0 else math.inf


def as_finite(value: Any, name: str) -> float:
    number = as_number(value, name)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {number}")
    return number


def as_flag(value: Any, name: str) -> bool:
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, got {reprlib.repr(value)}")


def as_axis(value: Any, ndim: int) -> int:
    axis = as_integer(value, "axis")
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim


def as_any_axes(value: Any, name: str = "axis") -> Shape | None:
    if isinstance(value, list):
        raise TypeError(f"{name} must be an integer, a tuple of integers or None, got {reprlib.repr(value)}")
    if value is None:
        return None
    axes = value if isinstance(value, tuple) else (value,)
    return tuple([as_integer(axis, name) for axis in axes])


def as_axes(value: Any, ndim: int) -> Shape:
    """The sorted axes for an integer, a tuple or None. A 0-d array accepts 0 and -1."""
    given = as_any_axes(value)
    if given is None:
        return tuple(range(ndim))
    if ndim == 0 and set(given) <= {0, -1}:
        return ()
    axes = sorted([as_axis(axis, ndim) for axis in given])
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis must not repeat an axis, got {value}")
    return tuple(axes)


def as_shape(value: Any, name: str) -> Shape:
    if isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be a shape, got an array: pass x.shape")
    lengths = value if isinstance(value, tuple | list) else (value,)
    shape = tuple([as_integer(length, f"each length in {name}") for length in lengths])
    if any(not 0 <= length <= sys.maxsize for length in shape):
        raise ValueError(f"{name} must hold lengths from 0 to {sys.maxsize}, got {shape}")
    return shape


def check_shape(array: Described, shape: Shape, name: str, because: str) -> None:
    if tuple(array.shape) != tuple(shape):
        raise ValueError(f"{name} must have shape {shape}, {because}, got {array.shape}")


def broadcast_shape(a: Shape, b: Shape) -> Shape | None:
    """None if there is none. NumPy's own function refuses many axes and huge sizes."""
    padded_a = (1,) * (len(b) - len(a)) + a
    padded_b = (1,) * (len(a) - len(b)) + b
    pairs = list(zip(padded_a, padded_b, strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        return None
    return tuple([n if m == 1 else m for m, n in pairs])


def check_reduction(reduction: Any) -> None:
    if not isinstance(reduction, str) or reduction not in LOSS_REDUCTIONS:
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', got {reprlib.repr(reduction)}")
