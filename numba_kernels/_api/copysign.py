"""`copysign`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy import empty, ndarray

from .._kernels.copysign import copysign_contiguous, copysign_walk
from .._runtime.launch import THREADED_WORK, launch
from .arguments import as_real_array, is_masked
from .copysign_ufunc import build_ufunc
from .dtypes import Array, DType, converted, is_bfloat16, is_float, is_real, native
from .layout import allocate_like, launch_elementwise
from .outputs import LARGE_BYTES, deliver, is_plain_out, should_stream, writable

_PYTHON_SCALARS = (bool, int, float)
# `copysign_contiguous` by dtype, which is quicker to look up here than through `launch`.
_plain_calls: dict[DType, Callable[..., None]] = {}


def copysign(x: Any, y: Any, /, out: Any = None, **ufunc_options: Any) -> Any:
    """Give the magnitude of `x` the sign of `y`, element by element.

    Parameters
    ----------
    x, y : array_like
        bool, integers or floats, which broadcast against each other. For floats the sign bit is
        copied, so -0.0 and -NaN are negative and NaN payloads survive. Integers are exact: 0 is
        positive, and the minimum value stays itself.
    out : ndarray, optional
        Receives the result. It may be `x` or `y`.
    **ufunc_options
        ``where=``, ``dtype=`` and the like. Such calls go to `copysign_ufunc`, as do pandas, xarray,
        Dask and masked arrays, which come back as their own kind.

    Returns
    -------
    ndarray or scalar
        With a float on either side, what `numpy.copysign` gives. Otherwise of `x`'s dtype, so a
        bool or unsigned `x` is unchanged.

    Examples
    --------
    >>> nk.copysign([1.5, -2.0], [-0.0, 3.0])
    array([-1.5,  2. ])
    >>> nk.copysign(np.int8([3, -4]), -200)
    array([-3, -4], dtype=int8)
    """
    # Arrays that are alike and fit in cache: the general path could take longer to plan than to run.
    if type(x) is ndarray is type(y) and not ufunc_options:
        dtype, shape, work = x.dtype, x.shape, 3 * x.nbytes
        if y.dtype is dtype and y.shape == shape and shape and work < LARGE_BYTES:
            if x.flags.c_contiguous and y.flags.c_contiguous and (out is None or is_plain_out(out, x, y)):
                if (call := _plain_calls.get(dtype) or _plain_call(dtype)) is not None:
                    result = empty(shape, dtype) if out is None else out
                    if work < THREADED_WORK:
                        call(0, x.size, x, y, result)
                    else:
                        launch(copysign_contiguous, x.size, work, x, y, result)
                    return result
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if ufunc_options or _keeps_its_kind(x) or _keeps_its_kind(y) or _keeps_its_kind(out):
        return _through_ufunc(x, y, out, ufunc_options)
    x, y = _as_operand(x, "x"), _as_operand(y, "y")
    dtype = result_dtype(_promotes_as(x), _promotes_as(y))
    x, y = _in_dtype(x, dtype), as_signs(y)
    shape = broadcast_shape(x, y)
    target = writable(out, shape, dtype, in_place=(x, y))
    result = allocate_like(shape, dtype, x, y) if target is None else target
    launch_elementwise(copysign_walk, result, (x, y), should_stream(target, x, y))
    return result[()] if out is None and not shape else deliver(result, out)


def _plain_call(dtype: DType) -> Callable[..., None] | None:
    if not (is_real(dtype) and dtype.isnative):
        return None
    return _plain_calls.setdefault(dtype, copysign_contiguous[dtype, dtype, dtype].call)


def _as_operand(value: Any, name: str) -> Any:
    """A Python scalar, which promotes weakly, or an array."""
    return value if type(value) in _PYTHON_SCALARS else as_real_array(value, name)


def _promotes_as(operand: Any) -> Any:
    return type(operand).__name__ if type(operand) in _PYTHON_SCALARS else native(operand.dtype)


@cache
def result_dtype(x: DType | str, y: DType | str) -> DType:
    """The result's dtype, for operands given as dtypes or as the names of Python scalar types."""
    scalars = {"bool": True, "int": 1, "float": 1.0}
    samples: list[Any] = [scalars[k] if isinstance(k, str) else np.empty(0, k) for k in (x, y)]
    dtypes = [np.asarray(sample).dtype for sample in samples]
    return np.copysign(*samples).dtype if any(map(is_float, dtypes)) else dtypes[0]


def _in_dtype(x: Any, dtype: DType) -> Array:
    if type(x) not in _PYTHON_SCALARS:
        return converted(x, dtype)
    try:
        return converted(np.asarray(float(x) if is_float(dtype) else dtype.type(x)), dtype)
    except OverflowError:
        raise ValueError(
            f"x must fit the result's dtype {dtype}, got an integer of {x.bit_length()} bits"
        ) from None


def _is_negative(scalar: float) -> bool:
    return math.copysign(1.0, scalar) < 0 if type(scalar) is float else scalar < 0


def as_signs(y: Any) -> Array:
    """`y` for a kernel, which reads its sign alone, in any dtype. No Python scalar can overflow."""
    if type(y) in _PYTHON_SCALARS:
        return np.array(-1 if _is_negative(y) else 1, np.float32)
    y = as_real_array(y, "y")
    return converted(y, native(y.dtype))


def broadcast_shape(x: Any, y: Any) -> tuple[int, ...]:
    if x.shape == y.shape:
        return tuple(x.shape)
    try:
        return np.broadcast_shapes(x.shape, y.shape)
    except ValueError:
        raise ValueError(f"x and y must broadcast together, got shapes {x.shape} and {y.shape}") from None


def _keeps_its_kind(value: Any) -> bool:
    if isinstance(value, ndarray):
        return is_masked(value)
    return hasattr(type(value), "__array_ufunc__")


def _dtypes_in(operand: Any) -> list[Any]:
    """The dtype of an array, or those of a table's columns, as NumPy dtypes where they have one."""
    if type(operand) in _PYTHON_SCALARS:
        return [np.asarray(type(operand)(1)).dtype]
    found = [operand.dtype] if hasattr(operand, "dtype") else dict(getattr(operand, "dtypes", {})).values()
    return [getattr(dtype, "numpy_dtype", dtype) for dtype in found]


def _through_ufunc(x: Any, y: Any, out: Any, options: dict[str, Any]) -> Any:
    """Call the ufunc, with a `y` that makes its same-type loops give `copysign`'s result."""
    x = x if _keeps_its_kind(x) else _as_operand(x, "x")
    y = y if _keeps_its_kind(y) else _as_operand(y, "y")
    x_dtypes, y_dtypes = _dtypes_in(x), _dtypes_in(y)
    x_kinds, y_kinds = ({getattr(d, "kind", "O") for d in dtypes} for dtypes in (x_dtypes, y_dtypes))
    if (
        type(y) in _PYTHON_SCALARS
        and len(set(x_dtypes)) == 1
        and _keeps_its_kind(x)
        and x_kinds <= set("bif")
    ):
        # A typed scalar, because some libraries would turn a Python one into a 64-bit array.
        y = result_dtype(native(x_dtypes[0]), type(y).__name__).type(-1 if _is_negative(y) else 1)
    elif type(y) is float:
        y = math.copysign(1.0, y)
    elif type(y) is int:
        # True is positive and promotes nothing.
        y = -1 if y < 0 and not x_kinds <= set("bu") else True
        if y < 0 and x_kinds & set("bu"):
            raise TypeError(f"x must not mix unsigned and signed columns for a negative y, got {x_dtypes}")
    elif x_kinds | y_kinds <= set("biu") and len(set(x_dtypes)) == 1 and set(y_dtypes) != set(x_dtypes):
        y = (1 - 2 * (y < 0)).astype(getattr(x, "dtype", x_dtypes[0]))
    if out is not None:
        options = {**options, "out": out}
    # `ml_dtypes` registers its bfloat16 loop with NumPy's own ufunc only.
    has_bfloat16 = any(isinstance(d, np.dtype) and is_bfloat16(d) for d in x_dtypes + y_dtypes)
    with np.errstate(all="ignore"):
        return (np.copysign if has_bfloat16 else build_ufunc())(x, y, **options)
