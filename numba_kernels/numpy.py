"""NumPy's own `take`, `copysign`, `add.at`, `maximum.at` and `minimum.at`, with their errors and bits.

Large calls on plain arrays run on the kernels, and raise no floating-point warning. All others go to NumPy.
`take` and `copysign` may also be assigned to their names in `numpy`.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

import numba_kernels as nk

from ._core.dtypes import FLOAT_CODES, INTEGER_CODES, Array, DType, is_plain_data
from ._ops.index_select.plan import scatter_for

__all__ = ["add_at", "copysign", "maximum_at", "minimum_at", "take"]

# Bound now, since a program may put ours in their place.
_numpy_take = np.take
_numpy_copysign = np.copysign
_numpy_add_at = np.add.at
_numpy_maximum_at = np.maximum.at
_numpy_minimum_at = np.minimum.at

# The elements from which a call is worth the few microseconds that it takes to reach a kernel.
_LEAST_TAKEN = 8192
_LEAST_COPYSIGNED = 8192
_LEAST_ADDED = 4096
# The elements from which a table takes longer to copy than to pick from first.
_LEAST_COPIED = 8192
# NumPy's quick loop for `add.at` serves only one axis.
_LEAST_ADDED_IN_ROWS = 512

# The kernels refuse a call before they write. NumPy then serves it, or raises its own error.
_ARGUMENT_ERRORS = (TypeError, ValueError, IndexError)
# The kernels sum float16 in float32, where NumPy rounds after each term.
_ADDED_ALIKE = INTEGER_CODES + "fdFD"
_COMPARED_ALIKE = INTEGER_CODES + "fd"
# NumPy warns or raises when a Python scalar does not fit the result, which may be float16.
_LARGEST_SCALAR = 65504


def _as_indices(indices: Any) -> Array | None:
    """None unless they are an array or a list of integers that NumPy reads as they are."""
    if type(indices) is list:
        with suppress(*_ARGUMENT_ERRORS):
            indices = np.asarray(indices)
    is_plain = type(indices) is np.ndarray and indices.ndim and indices.dtype.char in INTEGER_CODES
    fits_int64 = is_plain and (indices.itemsize < 8 or indices.dtype.kind == "i")
    return indices if fits_int64 else None


def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    """Take elements along an axis, or from the flattened array, as `numpy.take` does.

    NumPy serves other modes, subclasses, scalar and bool indices, and arrays that do not hold numbers.

    Examples
    --------
    >>> from numba_kernels.numpy import take
    >>> take([[1, 2], [3, 4]], [3, 0])
    array([4, 1])
    """
    if type(a) is np.ndarray and a.size and type(mode) is str and mode == "raise":
        index = _as_indices(indices)
        # No axis is shorter than 1, so this bounds the result's size.
        if index is not None and a.size * index.size >= _LEAST_TAKEN:
            try:
                result = _take(a, index, axis, out)
                if result is not None:
                    return result
            except _ARGUMENT_ERRORS:
                pass
    is_table = type(a) in (np.ndarray, np.memmap) and a.size >= _LEAST_COPIED
    if is_table and not (a.flags.c_contiguous and a.flags.aligned):  # NumPy would copy it whole
        with suppress(*_ARGUMENT_ERRORS):
            a, indices = _narrowed(a, indices, axis, mode)
    return _numpy_take(a, indices, axis, out, mode)


def _narrowed(a: Array, indices: Any, axis: Any, mode: Any) -> tuple[Array, Any]:
    """A table of only the entries that are picked, and the indices that give the same result from it."""
    index = np.asarray(indices).astype(np.intp, casting="safe")
    n = a.size if axis is None else a.shape[axis]
    if not 0 < index.size < n or mode not in ("raise", "wrap", "clip"):
        return a, indices
    positions = index.reshape(-1)
    if mode == "wrap":
        positions = positions % n
    elif mode == "clip":
        positions = positions.clip(0, n - 1)
    if axis is None:
        taken = a.flat[positions]
    else:
        earlier_axes = (slice(None),) * (axis % a.ndim)
        taken = a[(*earlier_axes, positions)]
    return taken.view(type(a)), np.arange(index.size).reshape(index.shape)


def _take(a: Array, index: Array, axis: Any, out: Any) -> Array | None:
    elements_per_index = 1 if axis is None else a.size // a.shape[axis]
    if index.size * elements_per_index < _LEAST_TAKEN:
        return None
    if not (is_plain_data(a.dtype) and a.dtype.isnative and (out is None or type(out) is np.ndarray)):
        return None
    # NumPy's result is always in C order. Ours follows `a`, where an axis of length 1 has no place.
    if out is None and axis is not None and not (a.flags.c_contiguous and a.shape[axis] > 1):
        out = np.empty((*a.shape[:axis], *index.shape, *a.shape[axis:][1:]), a.dtype)
    return nk.index_select(a, index, axis, out=out)


def copysign(x1: Any, x2: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Give the magnitude of `x1` the sign of `x2`, as `numpy.copysign` does, so integers become floats.

    NumPy serves every option but `out`, subclasses, calls without a float, and the ufunc's methods, such
    as ``copysign.outer``.

    Examples
    --------
    >>> from numba_kernels.numpy import copysign
    >>> copysign([1, 2], -1)
    array([-1., -2.])
    """
    size = x1.size if type(x1) is np.ndarray else 1
    may_be_large = size >= _LEAST_COPYSIGNED or (
        type(x2) is np.ndarray and size * x2.size >= _LEAST_COPYSIGNED
    )
    if may_be_large and len(args) + len(kwargs) <= 1 and kwargs.keys() <= {"out"}:
        out = args[0] if args else kwargs.get("out")
        with suppress(*_ARGUMENT_ERRORS):
            if _serves_copysign(x1, x2, out):
                return nk.copysign(x1, x2, out)
    return _numpy_copysign(x1, x2, *args, **kwargs)


def _type_code(operand: Any) -> str:
    """NumPy's, or "O" for an operand that the kernels might treat otherwise."""
    if type(operand) in (bool, int, float):
        if abs(operand) > _LARGEST_SCALAR:
            return "O"
        return "d" if type(operand) is float else "q"
    is_numpys = type(operand) is np.ndarray or isinstance(operand, np.generic)
    return operand.dtype.char if is_numpys else "O"


def _serves_copysign(x1: Any, x2: Any, out: Any) -> bool:
    codes = {_type_code(x1), _type_code(x2)}
    if codes.isdisjoint(FLOAT_CODES) or not codes.issubset("?" + INTEGER_CODES + FLOAT_CODES):
        return False
    arrays = [x for x in (x1, x2) if type(x) is np.ndarray and x.ndim]
    if not arrays:
        return False
    has_large_operand = any(x.size >= _LEAST_COPYSIGNED for x in arrays)
    if not has_large_operand and np.broadcast(*arrays).size < _LEAST_COPYSIGNED:
        return False
    if out is not None:
        return type(out) is np.ndarray
    # Where the operands disagree on an order in memory, NumPy has its own rule for the result's.
    have_one_shape = arrays[0].shape == arrays[-1].shape
    if have_one_shape and all(x.flags.f_contiguous and all(x.strides) for x in arrays):
        return True
    return all(map(_is_in_c_order, arrays))


def _is_in_c_order(array: Array) -> bool:
    if array.flags.c_contiguous:
        return True
    steps = [abs(stride) for n, stride in zip(array.shape, array.strides, strict=True) if n > 1 and stride]
    return steps == sorted(steps, reverse=True)


vars(copysign).update(
    {name: getattr(_numpy_copysign, name) for name in dir(_numpy_copysign) if not name.startswith("_")},
    __wrapped__=_numpy_copysign,  # for `inspect.signature`
)


def add_at(a: Any, indices: Any, b: Any = None, /) -> None:
    """Add `b` to ``a[indices]`` in place, once for each repeat of an index, as `numpy.add.at` does.

    `b` may be a scalar, or broadcast. NumPy serves tuples, slices and masks as indices, float16, and a `b`
    that it would add in a wider dtype than `a`'s with another result.

    Examples
    --------
    >>> from numba_kernels.numpy import add_at
    >>> counts = np.zeros(3)
    >>> add_at(counts, [0, 2, 2], 1)
    >>> counts
    array([1., 0., 2.])
    """
    _combine_at("add", _numpy_add_at, _ADDED_ALIKE, a, indices, b)


def maximum_at(a: Any, indices: Any, b: Any = None, /) -> None:
    """Raise ``a[indices]`` to `b` in place, once for each repeat of an index, as `numpy.maximum.at` does.

    NaN in either stays. Between 0.0 and -0.0 the later wins, where NumPy's choice depends on the processor.
    NumPy serves what it does for `add_at`, and complex numbers.

    Examples
    --------
    >>> from numba_kernels.numpy import maximum_at
    >>> peaks = np.zeros(3)
    >>> maximum_at(peaks, [0, 2, 2], [-1.0, 5.0, 4.0])
    >>> peaks
    array([0., 0., 5.])
    """
    _combine_at("maximum", _numpy_maximum_at, _COMPARED_ALIKE, a, indices, b)


def minimum_at(a: Any, indices: Any, b: Any = None, /) -> None:
    """Lower ``a[indices]`` to `b` in place, as `numpy.minimum.at` does. The rest is as in `maximum_at`.

    Examples
    --------
    >>> from numba_kernels.numpy import minimum_at
    >>> firsts = np.full(3, 9)
    >>> minimum_at(firsts, [2, 0, 2], [0, 1, 2])
    >>> firsts
    array([1, 9, 0])
    """
    _combine_at("minimum", _numpy_minimum_at, _COMPARED_ALIKE, a, indices, b)


def _combine_at(combiner: str, numpy_at: Any, served: str, a: Any, indices: Any, b: Any) -> None:
    is_plain = type(a) is np.ndarray and a.ndim and a.size
    index = _as_indices(indices) if is_plain else None
    if index is not None:
        indices = index
        least = _LEAST_ADDED if a.ndim == 1 else _LEAST_ADDED_IN_ROWS
        is_large = index.size * (a.size // len(a)) >= least
        if is_large and a.dtype.char in served and a.dtype.isnative:
            with suppress(*_ARGUMENT_ERRORS):
                values = _as_values(b, a.dtype)
                if values is not None:
                    _scatter(combiner, a, index, values)
                    return
    if b is None:
        numpy_at(a, indices)
    else:
        numpy_at(a, indices, _spread(a, indices, b))


def _scatter(combiner: str, a: Array, index: Array, values: Array) -> None:
    shape = index.shape + a.shape[1:]
    scatter_for(a.dtype, index.dtype, combiner=combiner).run(
        x_shape=a.shape,
        index=index,
        out_grad=values if values.shape == shape else np.broadcast_to(values, shape),
        axis=0,
        flattens=False,
        accumulate=True,
        out=a,
    )


def _spread(a: Any, indices: Any, b: Any) -> Any:
    """`b`, broadcast if NumPy would not: with one axis in `a` and in `b`, its quick loop reads past `b`."""
    if getattr(a, "ndim", 0) != 1 or getattr(indices, "ndim", 2) < 2 or isinstance(b, int | float):
        return b
    with suppress(*_ARGUMENT_ERRORS):
        if np.ndim(b) == 1:
            return np.broadcast_to(b, np.asarray(a)[indices].shape, subok=True)
    return b


def _as_values(b: Any, dtype: DType) -> Array | None:
    """`b` in `dtype`, if combining it there gives NumPy's bits."""
    if type(b) not in (np.ndarray, list, bool, int, float, complex) and not isinstance(b, np.generic):
        return None
    values = np.asarray(b)
    if values.dtype.char not in "?e" + _ADDED_ALIKE:
        return None
    common = np.promote_types(dtype, values.dtype)
    if common == dtype:
        return values.astype(dtype, copy=False)
    # NumPy computes in the wider dtype and rounds back. That changes nothing for a value that `dtype` holds.
    is_same_kind = common.kind == dtype.kind or {common.kind, dtype.kind} == {"i", "u"}
    if values.size == 1 and is_same_kind:
        with np.errstate(all="ignore"):
            narrow = values.astype(dtype)
        return narrow if narrow.item() == values.item() else None
    return None
