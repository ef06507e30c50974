"""The public functions."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from ..._core.arguments import as_array, as_integer, as_integer_array
from ..._core.dtypes import INT64, Array
from . import plan


def segment_sum(
    x: ArrayLike,
    segments: ArrayLike,
    count: int | None = None,
    *,
    index: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """Add ``weight[e] * x[index[e]]`` to row ``segments[e]`` of zeros, in the order of e.

    No array with a row for each e is made. A segment of up to 1,024 edges has the bits of `numpy.add.at`, in
    float32 and float64. A longer one carries its rounding error, which therefore does not grow with its
    length. 16-bit floats are multiplied and summed in float32, and rounded once.

    Parameters
    ----------
    x : array_like
        Floats or integers, or without `weight` complex numbers. Its rows lie along axis 0.
    segments : array_like of int
        E values in ``[0, count)``, in any order. Sorted ones are quicker.
    count : int, optional
        The rows of the result. By default, one more than the largest segment.
    index : array_like of int, optional
        E values in ``[-len(x), len(x))``. By default, row e is ``x[e]``.
    weight : array_like, optional
        Of shape (E,), or of `x`'s rank and broadcast to ``x[index]``, such as (E, heads, 1).
    out : ndarray, optional
        Receives the result.

    Returns
    -------
    ndarray
        Of shape ``(count, *x.shape[1:])``, in the dtype that `x` and `weight` promote to. An empty segment
        is 0. NaN stays in its own entry.

    Examples
    --------
    >>> nk.segment_sum([1.0, 2.0, 4.0], [2, 0, 2])
    array([2., 0., 5.])
    >>> nk.segment_sum([[1.0, 2.0], [3.0, 4.0]], [0, 0, 1], index=[0, 1, 1], weight=[1.0, 10.0, -1.0])
    array([[31., 42.],
           [-3., -4.]])
    """
    x = as_array(x, "x")
    segments = _as_rows(segments, "segments")
    index, index_dtype = _as_index(index)
    weight, weight_dtype = _as_weight(weight)
    return plan.sum_for(x.dtype, segments.dtype, index_dtype, weight_dtype).run(
        x=x, segments=segments, count=_as_count(count), index=index, weight=weight, out=out
    )


def segment_sum_grad(
    x: ArrayLike,
    segments: ArrayLike,
    out_grad: ArrayLike,
    *,
    index: ArrayLike | None = None,
    weight: ArrayLike | None = None,
) -> tuple[Array, Array | None]:
    """Compute the gradients of `segment_sum` with respect to `x` and `weight`.

    Parameters
    ----------
    x, segments, index, weight
        As in the forward call, with real numbers.
    out_grad : array_like
        The gradient with respect to the sums. Its length is `count`.

    Returns
    -------
    x_grad : ndarray
        Of `x`'s shape: the `segment_sum` of ``weight[e] * out_grad[segments[e]]`` into rows ``index[e]``.
    weight_grad : ndarray or None
        Of `weight`'s shape: ``x[index[e]] * out_grad[segments[e]]``, summed over the axes that `weight` is
        broadcast along. Both have the dtype that `x`, `out_grad` and `weight` promote to, or float64 for
        integers.

    Examples
    --------
    >>> nk.segment_sum_grad([1.0, 2.0], [0, 0, 1], [1.0, 100.0], index=[0, 1, 1], weight=[3.0, 4.0, 5.0])
    (array([  3., 504.]), array([  1.,   2., 200.]))
    """
    x = as_array(x, "x")
    segments = _as_rows(segments, "segments")
    g = as_array(out_grad, "out_grad")
    index, index_dtype = _as_index(index)
    weight, weight_dtype = _as_weight(weight)
    grads = plan.sum_grad_for(x.dtype, segments.dtype, g.dtype, index_dtype, weight_dtype).run(
        x=x, segments=segments, out_grad=g, index=index, weight=weight
    )
    return (grads, None) if weight is None else grads


def segment_softmax(
    x: ArrayLike, segments: ArrayLike, count: int | None = None, *, out: Array | None = None
) -> Array:
    """Compute `softmax` along axis 0 among the rows that share a segment, each with its own maximum.

    Parameters
    ----------
    x : array_like
        E rows, such as (E, heads). The four floats keep their dtype; integers and bools become float64.
    segments : array_like of int
        E values in ``[0, count)``, in any order. Sorted ones are quicker.
    count : int, optional
        The number of segments. By default, one more than the largest.
    out : ndarray, optional
        Receives the result. It may be `x`.

    Returns
    -------
    ndarray
        Of `x`'s shape. ``-inf`` gives exactly 0. A segment's column with NaN or ``+inf``, or only ``-inf``,
        is all NaN.

    Examples
    --------
    >>> nk.segment_softmax([5.0, -1000.0, 5.0], [0, 1, 0])
    array([0.5, 1. , 0.5])
    """
    x = as_array(x, "x")
    segments = _as_rows(segments, "segments")
    return plan.softmax_for(x.dtype, segments.dtype, None).run(
        x=x, segments=segments, out_grad=None, count=_as_count(count), out=out
    )


def segment_softmax_grad(
    y: ArrayLike,
    segments: ArrayLike,
    out_grad: ArrayLike,
    count: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `segment_softmax`: ``y * (out_grad - sum(out_grad * y))`` in each segment.

    Parameters
    ----------
    y : array_like
        The *output* of `segment_softmax`.
    segments, count
        As in the forward call.
    out_grad : array_like
        The gradient with respect to `y`, of the same shape. The two promote as in NumPy.
    out : ndarray, optional
        Receives the result. It may be `y` or `out_grad`.

    Returns
    -------
    ndarray
        The gradient with respect to the input of `segment_softmax`. NaN stays in its segment's column.

    Examples
    --------
    >>> nk.segment_softmax_grad([0.5, 1.0, 0.5], [0, 1, 0], [1.0, 7.0, 0.0])
    array([ 0.25,  0.  , -0.25])
    """
    y = as_array(y, "y")
    segments = _as_rows(segments, "segments")
    g = as_array(out_grad, "out_grad")
    return plan.softmax_for(y.dtype, segments.dtype, g.dtype).run(
        x=y, segments=segments, out_grad=g, count=_as_count(count), out=out
    )


def _as_rows(values: ArrayLike, name: str) -> Array:
    array = as_integer_array(values, name)
    try:
        return array.astype(INT64) if array.dtype.kind == "O" else array
    except OverflowError:
        raise IndexError(f"{name} must be in range, got {max(array.flat, key=abs)}") from None


def _as_index(index: Any) -> tuple[Any, Any]:
    """(the array, its dtype), or None for both"""
    if index is None:
        return None, None
    array = _as_rows(index, "index")
    return array, array.dtype


def _as_weight(weight: Any) -> tuple[Any, Any]:
    """(the array, its dtype), or None for both"""
    if weight is None:
        return None, None
    array = as_array(weight, "weight")
    return array, array.dtype


def _as_count(count: Any) -> int | None:
    return count if count is None else as_integer(count, "count")
