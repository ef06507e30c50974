"""Checks on single arguments. Each error names the argument, the rule and what arrived."""

from __future__ import annotations

import math
import numbers
import operator
import reprlib
import sys
from typing import Any

import numpy as np

from .dtypes import FLOATS, INT64, Array, is_float, is_real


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


def as_real_array(value: Any, name: str) -> Array:
    array = as_array(value, name)
    if not is_real(array.dtype):
        raise TypeError(f"{name} must be bool, integer, {FLOATS}, got dtype {array.dtype}")
    return array


def as_float_array(value: Any, name: str) -> Array:
    array = as_array(value, name)
    if not is_float(array.dtype):
        raise TypeError(f"{name} must be {FLOATS}, got dtype {array.dtype}")
    return array


def as_integer_array(value: Any, name: str) -> Array:
    """An integer array. A list of Python integers too large for 64 bits stays an object array."""
    array = as_array(value, name)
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
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, got {reprlib.repr(value)}")


def as_number(value: Any, name: str) -> float:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 and is_real(value.dtype):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {reprlib.repr(value)}")
    try:
        return float(value)
    except OverflowError:
        return -math.inf if value < 0 else math.inf


def as_flag(value: Any, name: str) -> bool:
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, got {reprlib.repr(value)}")


def as_axis(value: Any, ndim: int) -> int:
    axis = as_integer(value, "axis")
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim


def as_axes(value: Any, ndim: int) -> tuple[int, ...]:
    """The sorted axes for an integer, a tuple or None. A 0-d array accepts 0 and -1."""
    if value is None:
        return tuple(range(ndim))
    given = value if isinstance(value, tuple) else (value,)
    if ndim == 0 and all(as_integer(axis, "axis") in (0, -1) for axis in given):
        return ()
    axes = sorted([as_axis(axis, ndim) for axis in given])
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis must not repeat an axis, got {value}")
    return tuple(axes)


def as_shape(value: Any, name: str) -> tuple[int, ...]:
    if isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be a shape, got an array: pass x.shape")
    lengths = value if isinstance(value, tuple | list) else (value,)
    shape = tuple([as_integer(length, f"each length in {name}") for length in lengths])
    if any(not 0 <= length <= sys.maxsize for length in shape):
        raise ValueError(f"{name} must hold lengths from 0 to {sys.maxsize}, got {shape}")
    return shape


def check_shape(array: Any, shape: tuple[int, ...], name: str, because: str) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, {because}, got {array.shape}")


def check_reduction(reduction: Any) -> None:
    if not isinstance(reduction, str) or reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', got {reprlib.repr(reduction)}")
