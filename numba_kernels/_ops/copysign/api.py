"""The public functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.arguments import as_array, check_real, stand_in_among
from ..._core.dtypes import Array, converted, is_float
from .plan import gradient_plan_for, plan_for, result_dtype, sign_of
from .ufunc import PYTHON_SCALARS, keeps_its_kind, through_ufunc

_PLAIN = frozenset([np.ndarray, type(None), *PYTHON_SCALARS])
_ZERO = bytes(8)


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
    if ufunc_options or not (type(x) is np.ndarray and type(y) in _PLAIN and type(out) in _PLAIN):
        if not ufunc_options and (stand_in := stand_in_among(x, y)) is not None:
            return stand_in.noted("copysign", x, y, out)
        if isinstance(out, tuple) and len(out) == 1:
            (out,) = out
        if ufunc_options or any(map(keeps_its_kind, (x, y, out))):
            return through_ufunc(x, y, out, ufunc_options)
        x = _promoted(x, y) if type(x) in PYTHON_SCALARS else as_array(x, "x")
    y, y_scalar = (y, None) if type(y) is np.ndarray else _as_signs(y)
    plan = plan_for(x.dtype, y.dtype, y_scalar)
    if x.dtype.char == "e" and (dtype := plan.arrays["out"]).itemsize > 2:
        # NumPy's conversion keeps a signalling NaN as it is, where a kernel's would make it quiet.
        with np.errstate(all="ignore"):
            x, plan = x.astype(dtype), plan_for(dtype, y.dtype, y_scalar)
    return plan.run(x=x, y=y, out=out)


def copysign_grad(
    x: ArrayLike, y: ArrayLike, out_grad: ArrayLike, *, out: Array | None = None
) -> tuple[Array, Array]:
    """Compute the gradients of `copysign`.

    Parameters
    ----------
    x, y : array_like
        The inputs of the forward call.
    out_grad : array_like
        The gradient with respect to its result, in their broadcast shape.
    out : ndarray, optional
        Receives `x_grad`. It may be one of the inputs.

    Returns
    -------
    x_grad : ndarray
        `out_grad` where the signs of `x` and `y` agree and ``-out_grad`` where they differ, summed to
        `x`'s shape, in `out_grad`'s dtype. It is 0 where `x` is 0, and NaN where `x` is inf or NaN.
        For a bool or unsigned result no sign changes.
    y_grad : ndarray
        A read-only broadcast zero of `y`'s shape.

    Examples
    --------
    >>> nk.copysign_grad([2.0, -2.0, 0.0], -1.0, [10.0, 20.0, 30.0])
    (array([-10.,  20.,   0.]), array(0.))
    """
    x, (y, y_scalar), g = as_array(x, "x"), _as_signs(y), as_array(out_grad, "out_grad")
    x_grad = gradient_plan_for(x.dtype, y.dtype, g.dtype, y_scalar).run(x=x, y=y, out_grad=g, out=out)
    return x_grad, np.ndarray(y.shape, x_grad.dtype, _ZERO, 0, (0,) * y.ndim)


def _as_signs(y: Any) -> tuple[Array, str | None]:
    return (sign_of(y), PYTHON_SCALARS[type(y)]) if type(y) in PYTHON_SCALARS else (as_array(y, "y"), None)


def _promoted(x: Any, y: Any) -> Array:
    """A Python scalar x, which promotes weakly, in the result's dtype."""
    y, y_scalar = _as_signs(y)
    check_real(y.dtype, "y")
    dtype = result_dtype(type(x).__name__, y_scalar or y.dtype)
    try:
        return converted(np.asarray(float(x) if is_float(dtype) else dtype.type(x)), dtype)
    except OverflowError:
        raise ValueError(
            f"x must fit the result's dtype {dtype}, got an integer of {x.bit_length()} bits"
        ) from None
