"""The dtypes that kernels understand."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._runtime.memory import filled

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BOOL, FLOAT32, FLOAT64, INT64 = map(np.dtype, ("?", "f4", "f8", "i8"))
#: For messages.
FLOAT_NAMES = "float16, bfloat16, float32 or float64"
#: Values of `dtype.char`. bfloat16 is not among them, as it is not NumPy's.
FLOAT_CODES = "efd"
INTEGER_CODES = "bBhHiIlLqQ"


class Described(Protocol):
    """All that describing an op needs of an operand, so a lazy or a traced array will do."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


class Description(NamedTuple):
    shape: Shape
    dtype: DType


def is_bfloat16(dtype: DType) -> bool:
    """Recognised by name, so that `ml_dtypes` need not be installed."""
    return dtype.type.__name__ == "bfloat16" and dtype.itemsize == 2


def is_float(dtype: DType) -> bool:
    return dtype.type in (np.float32, np.float64, np.float16) or is_bfloat16(dtype)


def is_real(dtype: DType) -> bool:
    return dtype.kind in "biu" or is_float(dtype)


def is_plain_data(dtype: DType) -> bool:
    """Whether a kernel may move values of this dtype as bytes, with all-zero bytes for zero."""
    is_timedelta = dtype.kind == "m"  # which NumPy counts among the integers
    is_number = issubclass(dtype.type, np.bool_ | np.integer | np.inexact) and not is_timedelta
    return is_number or is_bfloat16(dtype)


def is_movable(dtype: DType) -> bool:
    """Plain data in this machine's byte order. The usual cases come first."""
    return dtype.isnative and (dtype.kind in "fiubc" or is_plain_data(dtype))


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def working_dtype(dtype: DType) -> DType:
    """What kernels compute in, and what losses come back as, for a float dtype."""
    return FLOAT64 if dtype.itemsize == 8 else FLOAT32


def float_dtype(dtype: DType) -> DType:
    """A float keeps its dtype, and integers and bools become float64."""
    return native(dtype) if is_float(dtype) else FLOAT64


def _rounded_to_odd(array: Array) -> Array:
    """float32 values that round to 16 bits as the float64 ones would: an inexact one is never a tie."""
    narrow = filled(array.shape, FLOAT32, array)
    is_inexact = narrow != array
    went_away_from_zero = np.abs(narrow) > np.abs(array)
    bits = narrow.view(np.uint32)
    bits -= went_away_from_zero
    bits |= is_inexact
    return narrow


def converted(array: Array, dtype: DType) -> Array:
    """`array` itself if it has `dtype`, and otherwise a C-order copy that raises no overflow warning.

    Floats are rounded once.
    """
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        if array.dtype.type is np.float64 and is_bfloat16(dtype):
            array = _rounded_to_odd(array)  # ml_dtypes 0.5 would go through the nearest float32
        return filled(array.shape, dtype, array)
