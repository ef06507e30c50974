"""A term together with what NumPy would have in its place. NumPy itself says that, when given samples."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._core.dtypes import BOOL, INT64, DType, is_float, is_real, working_dtype
from .advice import USE_REAL_DTYPES
from .graph import Term
from .refusals import refuse


class TypedTerm(NamedTuple):
    """A term, and what NumPy would have in its place."""

    term: Term
    dtype: DType
    #: Whether it is a scalar, and not an array.
    is_scalar: bool = False
    #: For a Python number, which promotes weakly: one of its type.
    weak: Any = None

    @property
    def ndim(self) -> int:
        return len(self.term.axes)

    @property
    def array_sample(self) -> Any:
        """For a function that makes an array even of a Python number."""
        return np.ones(1, self.dtype)

    @property
    def sample(self) -> Any:
        return self.array_sample if self.weak is None else self.weak

    def to(self, dtype: DType) -> Term:
        is_python_number = type(self.weak) in (int, float)
        stays_int64 = dtype == INT64 and self.term.dtype == "int64"
        if is_python_number and dtype.kind in "iu" and not stays_int64:
            # NumPy's answer would depend on its value.
            refuse(f"arithmetic on {dtype} with a Python integer", "use int64 or floats")
        return self.term.cast(computed_in(dtype))

    def rounded_to(self, dtype: DType) -> Term:
        """`to`, with the very value that `dtype` holds. A float64 is not rounded to float32 on its way."""
        term = self.term if self.term.dtype == "float64" and is_float(dtype) else self.to(dtype)
        return rounded(term, dtype).cast(computed_in(dtype))


def computed_in(dtype: DType) -> str:
    return working_dtype(dtype).name if is_float(dtype) else dtype.name


def rounded(term: Term, dtype: DType) -> Term:
    """A 16-bit float is computed in float32. This rounds it, where its last bit decides something."""
    is_16_bit = is_float(dtype) and dtype.itemsize == 2
    return term.graph.apply(f"as_{dtype.name}", term) if is_16_bit else term


def check_dtype(dtype: DType, what: str) -> None:
    if not is_real(dtype):
        refuse(f"{what} of dtype {dtype}", USE_REAL_DTYPES)


def dtype_of(sample: Any) -> DType:
    dtype = np.asarray(sample).dtype
    check_dtype(dtype, "a result")
    return dtype


def like_sample(term: Term, sample: Any) -> TypedTerm:
    """The result of an element-wise operation, for which NumPy or Python gave `sample`."""
    weak = type(sample)(1) if type(sample) in (bool, int, float) else None
    return TypedTerm(term, dtype_of(sample), not term.axes, weak)


def check_mask(mask: TypedTerm, name: str) -> None:
    if mask.dtype != BOOL:
        refuse(f"{name} of dtype {mask.dtype}", "pass bools, such as mask != 0")
