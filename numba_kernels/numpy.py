"""NumPy's own `take`, `copysign`, `add.at`, `maximum.at` and `minimum.at`, with their errors and bits.

Large calls on plain arrays run on the kernels, and raise no floating-point warning. All others go to NumPy.
`take` and `copysign` may also be assigned to their names in `numpy`.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

import numba_kernels as nk

from ._core.dtypes import Array, DType, is_plain_data
from ._ops.index_select.plan import scatter_for

__all__ = ["add_at", "copysign", "maximum_at", "minimum_at", "take"]

# Bound now, since a program may put ours in their place.
_numpy_take, _numpy_copysign, _numpy_add_at = np.take, np.copysign, np.add.at
_numpy_maximum_at, _numpy_minimum_at = np.maximum.at, np.minimum.at

# The elements from which a call is worth the few microseconds that it takes to reach a kernel.
_LEAST_TAKEN = 8192
_LEAST_COPYSIGNED = 8192
_LEAST_ADDED = 4096
# The elements from which a table takes longer to copy than to pick from first.
_LEAST_COPIED = 8192
# NumPy's quick loop for `add.at` serves only one axis.
_LEAST_ADDED_IN_ROWS = 512

# The kernels refuse a call before they write. NumPy then serves it, or raises its own error.
_REFUSALS = (TypeError, ValueError, IndexError)
_INTEGERS, _FLOATS = "bBhHiIlLqQ", "efd"
# The kernels sum float16 in float32, where NumPy rounds after each term.
_ADDED_ALIKE = _INTEGERS + "fdFD"
_COMPARED_ALIKE = _INTEGERS + "fd"
# NumPy warns or raises when a Python scalar does not fit the result, which may be float16.
_LARGEST_SCALAR = 65504


def _as_indices(indices: Any) -> Array | None:
    """None unless they are an array or a list of integers that NumPy reads as they are."""
    if type(indices) is list:
        with suppress(*_REFUSALS):
            indices = np.asarray(indices)
    is_plain = type(indices) is np.ndarray and indices.ndim and indices.dtype.char in _INTEGERS
    return indices if is_plain and (indices.itemsize < 8 or indices.dtype.kind == "i") else None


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
                if (result := _take(a, index, axis, out)) is not None:
                    return result
            except _REFUSALS:
                pass
    is_table = type(a) in (np.ndarray, np.memmap) and a.size >= _LEAST_COPIED
    if is_table and not (a.flags.c_contiguous and a.flags.aligned):  # NumPy would copy it whole
        with suppress(*_REFUSALS):
            a, indices = _narrowed(a, indices, axis, mode)
    return _numpy_take(a, indices, axis, out, mode)


def _narrowed(a: Array, indices: Any, axis: Any, mode: Any) -> tuple[Array, Any]:
    """A table of only the entries that are picked, and the indices that give the same result from it."""
    index, n = np.asarray(indices).astype(np.intp, casting="safe"), a.size if axis is None else a.shape[axis]
    if not 0 < index.size < n or mode not in ("raise", "wrap", "clip"):
        return a, indices
    picks = (index % n if mode == "wrap" else index.clip(0, n - 1) if mode == "clip" else index).reshape(-1)
    picked = a.flat[picks] if axis is None else a[(slice(None),) * (axis % a.ndim) + (picks,)]
    return picked.view(type(a)), np.arange(index.size).reshape(index.shape)


def _take(a: Array, index: Array, axis: Any, out: Any) -> Array | None:
    if index.size * (1 if axis is None else a.size // a.shape[axis]) < _LEAST_TAKEN:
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
    is_large = (type(x1) is np.ndarray and x1.size >= _LEAST_COPYSIGNED) or (
        type(x2) is np.ndarray and x2.size * (x1.size if type(x1) is np.ndarray else 1) >= _LEAST_COPYSIGNED
    )
    if is_large and len(args) + len(kwargs) <= 1 and kwargs.keys() <= {"out"}:
        out = args[0] if args else kwargs.get("out")
        with suppress(*_REFUSALS):
            if _serves_copysign(x1, x2, out):
                return nk.copysign(x1, x2, out)
    return _numpy_copysign(x1, x2, *args, **kwargs)


def _type_code(operand: Any) -> str:
    """NumPy's, or "O" for an operand that the kernels might treat otherwise."""
    if type(operand) in (bool, int, float):
        return "O" if abs(operand) > _LARGEST_SCALAR else "d" if type(operand) is float else "q"
    return operand.dtype.char if type(operand) is np.ndarray or isinstance(operand, np.generic) else "O"


def _serves_copysign(x1: Any, x2: Any, out: Any) -> bool:
    codes = {_type_code(x1), _type_code(x2)}
    if codes.isdisjoint(_FLOATS) or not codes.issubset("?" + _INTEGERS + _FLOATS):
        return False
    arrays = [x for x in (x1, x2) if type(x) is np.ndarray and x.ndim]
    if not arrays or (
        all(x.size < _LEAST_COPYSIGNED for x in arrays) and np.broadcast(*arrays).size < _LEAST_COPYSIGNED
    ):
        return False
    if out is not None:
        return type(out) is np.ndarray
    # Where the operands disagree on an order in memory, NumPy has its own rule for the result's.
    is_alike = arrays[0].shape == arrays[-1].shape and all(
        x.flags.f_contiguous and all(x.strides) for x in arrays
    )
    return is_alike or all(map(_is_in_c_order, arrays))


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
    if type(a) is np.ndarray and a.ndim and a.size and (index := _as_indices(indices)) is not None:
        indices = index
        is_large = index.size * (a.size // len(a)) >= (_LEAST_ADDED if a.ndim == 1 else _LEAST_ADDED_IN_ROWS)
        if is_large and a.dtype.char in served and a.dtype.isnative:
            with suppress(*_REFUSALS):
                if (terms := _as_terms(b, a.dtype)) is not None:
                    shape = index.shape + a.shape[1:]
                    terms = terms if terms.shape == shape else np.broadcast_to(terms, shape)
                    scatter_for(a.dtype, index.dtype, combiner=combiner).run(
                        x_shape=a.shape,
                        index=index,
                        out_grad=terms,
                        axis=0,
                        flattens=False,
                        accumulate=True,
                        out=a,
                    )
                    return
    numpy_at(a, indices, *([] if b is None else [_spread(a, indices, b)]))


def _spread(a: Any, indices: Any, b: Any) -> Any:
    """`b`, broadcast if NumPy would not: with one axis in `a` and in `b`, its quick loop reads past `b`."""
    if getattr(a, "ndim", 0) != 1 or getattr(indices, "ndim", 2) < 2 or isinstance(b, int | float):
        return b
    with suppress(*_REFUSALS):
        if np.ndim(b) == 1:
            return np.broadcast_to(b, np.asarray(a)[indices].shape, subok=True)
    return b


def _as_terms(b: Any, dtype: DType) -> Array | None:
    """`b` in `dtype`, if combining it there gives NumPy's bits."""
    if type(b) not in (np.ndarray, list, bool, int, float, complex) and not isinstance(b, np.generic):
        return None
    terms = np.asarray(b)
    if terms.dtype.char not in "?e" + _ADDED_ALIKE:
        return None
    if (common := np.promote_types(dtype, terms.dtype)) == dtype:
        return terms.astype(dtype, copy=False)
    # NumPy computes in the wider dtype and rounds back. That changes nothing for a term that `dtype` holds.
    if terms.size == 1 and (common.kind == dtype.kind or {common.kind, dtype.kind} == {"i", "u"}):
        with np.errstate(all="ignore"):
            narrow = terms.astype(dtype)
        return narrow if narrow.item() == terms.item() else None
    return None
