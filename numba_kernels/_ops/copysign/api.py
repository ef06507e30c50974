"""The public functions, their checks, their plans by dtype, and their `@njit` overloads."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core import tables
from ..._core.arguments import as_array, broadcast_shape, check_real, check_shape, stand_in_among
from ..._core.destination import check_out
from ..._core.dtypes import INT64, Array, Described, Description, DType, Shape, converted, is_float, native
from ..._core.jobs import Plan
from ..._core.overloads import Argument, Invocation, Returned, overloads
from ..._core.planning.strided import MOST_AXES
from ..._core.scans import Range
from .kernel import (
    Encoding,
    Gradient,
    bits_of,
    copysign_stage,
    gradient_stage,
    plan_copysign,
    plan_copysign_grad,
    summed_stage,
)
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


#: What stands for a Python scalar y. Their first bytes have the same sign at any size.
POSITIVE, NEGATIVE = np.array(0, INT64), np.array(-1, INT64)


def sign_of(scalar: float) -> Array:
    """No Python scalar can overflow."""
    return NEGATIVE if (math.copysign(1.0, scalar) if type(scalar) is float else scalar) < 0 else POSITIVE


def result_dtype(x: DType | str, y: DType | str) -> DType:
    """The result's dtype, for operands given as dtypes or as the names of Python scalar types."""
    scalars = {"bool": True, "int": 1, "float": 1.0}
    samples: list[Any] = [scalars[k] if isinstance(k, str) else np.empty(0, native(k)) for k in (x, y)]
    dtypes = [np.asarray(sample).dtype for sample in samples]
    return np.copysign(*samples).dtype if any(map(is_float, dtypes)) else dtypes[0]


def _broadcast(x: Described, y: Described) -> Shape:
    if (shape := broadcast_shape(x.shape, y.shape)) is None:
        raise ValueError(f"x and y must broadcast together, got shapes {x.shape} and {y.shape}")
    return shape


def _check_reals(**dtypes: DType) -> None:
    for name, dtype in dtypes.items():
        check_real(dtype, name)


def describe_grad(x: Described, y: Described, g: Described) -> Description:
    _check_reals(x=x.dtype, y=y.dtype, out_grad=g.dtype)
    check_shape(g, _broadcast(x, y), "out_grad", "the broadcast shape of x and y")
    return Description(x.shape, native(g.dtype))


def _explain(dtype: DType, x: Array, y: Array, out: Any) -> None:
    check_out(out, Description(_broadcast(x, y), dtype))


def _explain_grad(x: Array, y: Array, out_grad: Array, out: Any) -> None:
    check_out(out, describe_grad(x, y, out_grad))
    if is_float(x.dtype) and not is_float(out_grad.dtype) and not np.isfinite(x).all():
        raise TypeError(
            f"out_grad must be a float, to hold the NaN for x's inf or NaN, got dtype {out_grad.dtype}"
        )


def _encoding(dtype: DType, has_sign: bool = True) -> Encoding:
    largest, bits = (1 << 8 * dtype.itemsize - 1) - 1, bits_of(dtype.name)
    if is_float(dtype):
        infinity = int(np.array(math.inf, native(dtype)).view(bits))
        return Encoding(bits, 0 if has_sign else ~largest, largest, infinity - 1)
    return Encoding(bits, 0 if has_sign and dtype.kind == "i" else ~largest, -1, largest)


def _signs(y: DType, like: DType, is_sign: bool) -> tuple[DType, DType]:
    """(y as it is stored, as it is wanted). A `sign_of` is read at another's size, to share a kernel."""
    return (np.dtype(bits_of(like.name)),) * 2 if is_sign else (y, native(y))


@cache
def plan_for(x: DType, y: DType, y_scalar: str | None = None, dtype: DType | None = None) -> Plan:
    """`y_scalar` names the type of the Python scalar whose sign `y` is. `dtype` is the result's, if known."""
    _check_reals(x=x, y=y)
    dtype = result_dtype(x, y_scalar or y) if dtype is None else dtype
    signs = _signs(y, dtype, y_scalar is not None)
    stage = copysign_stage(dtype.name, None if y.kind in "bu" else bits_of(signs[1].name))
    table = tables.stage_table(stage, [(x, dtype), signs], [dtype])
    return Plan(
        plan_copysign.of(), {"stage": table}, {"x": x, "y": y, "out": dtype}, partial(_explain, dtype)
    )


@cache
def gradient_plan_for(x: DType, y: DType, g: DType, y_scalar: str | None = None) -> Plan:
    _check_reals(x=x, y=y, out_grad=g)
    dtype, signs = native(g), _signs(y, x, y_scalar is not None)
    # No sign changes if the forward result has none. Minus True is True.
    has_sign = g.kind != "b" and (x.kind not in "bu" or is_float(y) or y_scalar == "float")
    x_is, y_is = _encoding(x, has_sign), _encoding(signs[1], has_sign)
    infinity, inputs = _encoding(g).largest + 1 if is_float(g) else 0, [(x, native(x)), signs, (g, dtype)]
    needs_scan = is_float(x) and not is_float(g)
    table = tables.table(
        Gradient,
        plain=tables.stage_table(
            gradient_stage(x_is, y_is, dtype.name, infinity | infinity >> 1), inputs, [dtype]
        ),
        summed=tables.stage_table(summed_stage(x_is, y_is, dtype.name), inputs, [dtype]),
        values=tables.scan(x, native(x), np.dtype(x_is.bits)) if needs_scan else tables.NO_SCAN,
        finite=Range(0, x_is.largest, x_is.magnitude_mask, 0),
        zeros=[0] * MOST_AXES,
    )
    return Plan(
        plan_copysign_grad.of(),
        {"table": table},
        {"x": x, "y": y, "out_grad": g, "out": dtype},
        _explain_grad,
    )


# Numba types a Python scalar as one of these, so these promote as Python's do.
_WEAK = {"bool": "bool", "int64": "int", "float64": "float"}


@overloads(copysign)
def _(x: Argument, y: Argument, out: Argument) -> Invocation:
    dtype = result_dtype(
        *(own.dtype() if own.is_array else _WEAK.get(own.dtype().name, own.dtype()) for own in (x, y))
    )
    result = Returned(dtype, max(x.ndim, y.ndim), out, is_scalar=True)
    return Invocation(plan_for(x.dtype(), y.dtype(), None, dtype), result, {"x": x, "y": y, "out": out})


@overloads(copysign_grad)
def _(x: Argument, y: Argument, out_grad: Argument, out: Argument) -> Invocation:
    plan, dtype = gradient_plan_for(x.dtype(), y.dtype(), out_grad.dtype()), out_grad.dtype()
    results = Returned(dtype, x.ndim, out), Returned(dtype, y.ndim, is_view=True, is_fixed=True)
    return Invocation(plan, results, {"x": x, "y": y, "out_grad": out_grad, "out": out})
