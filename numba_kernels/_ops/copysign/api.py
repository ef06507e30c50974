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
    CopysignGradTable,
    Encoding,
    bits_of,
    copysign_stage,
    gradient_stage,
    plan_copysign,
    plan_copysign_grad,
    summed_stage,
)
from .ufunc import PYTHON_SCALARS, keeps_its_kind, through_ufunc

_NEED_NO_UFUNC = frozenset([np.ndarray, type(None), *PYTHON_SCALARS])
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
        Dask and masked arrays, which come back as their argument kind.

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
    if ufunc_options or not (
        type(x) is np.ndarray and type(y) in _NEED_NO_UFUNC and type(out) in _NEED_NO_UFUNC
    ):
        if not ufunc_options and (stand_in := stand_in_among(x, y)) is not None:
            return stand_in.noted("copysign", x, y, out)
        if isinstance(out, tuple) and len(out) == 1:
            (out,) = out
        if ufunc_options or any(map(keeps_its_kind, (x, y, out))):
            return through_ufunc(x, y, out, ufunc_options)
        x = as_magnitudes(x, y)
    y, y_scalar = (y, None) if type(y) is np.ndarray else as_signs(y)
    plan = plan_for(x.dtype, y.dtype, y_scalar)
    if x.dtype.char == "e" and (dtype := plan.arrays["out"]).itemsize > 2:
        # NumPy's conversion keeps a signalling NaN as it is, where a kernel's would make it quiet.
        with np.errstate(all="ignore"):
            x = x.astype(dtype)
        plan = plan_for(dtype, y.dtype, y_scalar)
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
    x = as_array(x, "x")
    y, y_scalar = as_signs(y)
    out_grad = as_array(out_grad, "out_grad")
    plan = gradient_plan_for(x.dtype, y.dtype, out_grad.dtype, y_scalar)
    x_grad = plan.run(x=x, y=y, out_grad=out_grad, out=out)
    return x_grad, np.ndarray(y.shape, x_grad.dtype, _ZERO, 0, (0,) * y.ndim)


def as_signs(y: Any) -> tuple[Array, str | None]:
    """(y or its sign, the name of its type if it is a Python scalar)"""
    return (sign_of(y), PYTHON_SCALARS[type(y)]) if type(y) in PYTHON_SCALARS else (as_array(y, "y"), None)


def as_magnitudes(x: Any, y: Any) -> Array:
    """A Python scalar x promotes weakly, and so takes the result's dtype."""
    if type(x) not in PYTHON_SCALARS:
        return as_array(x, "x")
    y, y_scalar = as_signs(y)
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


@cache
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


def describe(x: Described, y: Described, y_scalar: str | None = None) -> Description:
    _check_reals(x=x.dtype, y=y.dtype)
    return Description(_broadcast(x, y), result_dtype(x.dtype, y_scalar or y.dtype))


def describe_grad(x: Described, y: Described, out_grad: Described) -> Description:
    _check_reals(x=x.dtype, y=y.dtype, out_grad=out_grad.dtype)
    check_shape(out_grad, _broadcast(x, y), "out_grad", "the broadcast shape of x and y")
    return Description(x.shape, native(out_grad.dtype))


def _explain(dtype: DType, x: Array, y: Array, out: Any) -> None:
    check_out(out, Description(_broadcast(x, y), dtype))


def check_grad(x: Array, y: Array, out_grad: Array, out: Any = None) -> Description:
    """`describe_grad`, and the checks that need values."""
    result = describe_grad(x, y, out_grad)
    check_out(out, result)
    if is_float(x.dtype) and not is_float(out_grad.dtype) and not np.isfinite(x).all():
        raise TypeError(
            f"out_grad must be a float, to hold the NaN for x's inf or NaN, got dtype {out_grad.dtype}"
        )
    return result


def changes_signs(x: DType, y: DType, out_grad: DType, y_scalar: str | None) -> bool:
    """No sign changes if the forward result has none. Minus True is True."""
    result_has_signs = x.kind not in "bu" or is_float(y) or y_scalar == "float"
    return result_has_signs and out_grad.kind != "b"


def _encoding(dtype: DType, has_sign: bool = True) -> Encoding:
    bits = bits_of(dtype.name)
    least, largest = int(np.iinfo(bits).min), int(np.iinfo(bits).max)
    sign_limit = 0 if has_sign and dtype.kind not in "bu" else least
    if is_float(dtype):
        return Encoding(bits, sign_limit, magnitude_mask=largest, largest=_infinity_bits(dtype) - 1)
    return Encoding(bits, sign_limit, magnitude_mask=-1, largest=largest)


def _infinity_bits(dtype: DType) -> int:
    return int(np.array(math.inf, native(dtype)).view(bits_of(dtype.name)))


def _nan_bits(dtype: DType) -> int:
    """Those of a quiet NaN, which has the first bit after the exponent. An integer has none."""
    return _infinity_bits(dtype) | (_infinity_bits(dtype) >> 1) if is_float(dtype) else 0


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
def gradient_plan_for(x: DType, y: DType, out_grad: DType, y_scalar: str | None = None) -> Plan:
    _check_reals(x=x, y=y, out_grad=out_grad)
    dtype = native(out_grad)
    signs = _signs(y, x, y_scalar is not None)
    has_sign = changes_signs(x, y, out_grad, y_scalar)
    x_encoding, y_encoding = _encoding(x, has_sign), _encoding(signs[1], has_sign)
    inputs = [(x, native(x)), signs, (out_grad, dtype)]
    elementwise = gradient_stage(x_encoding, y_encoding, dtype.name, _nan_bits(dtype))
    needs_scan = is_float(x) and not is_float(out_grad)
    table = tables.table(
        CopysignGradTable,
        elementwise=tables.stage_table(elementwise, inputs, [dtype]),
        summed=tables.stage_table(summed_stage(x_encoding, y_encoding, dtype.name), inputs, [dtype]),
        x_scan=tables.scan(x, native(x), np.dtype(x_encoding.bits_dtype)) if needs_scan else tables.NO_SCAN,
        finite=Range(low=0, high=x_encoding.largest, mask=x_encoding.magnitude_mask, ignored=0),
        zeros=[0] * MOST_AXES,
    )
    return Plan(
        plan_copysign_grad.of(),
        {"table": table},
        {"x": x, "y": y, "out_grad": out_grad, "out": dtype},
        check_grad,
    )


def _promoted_as(argument: Argument) -> DType | str:
    return argument.python_type.__name__ if argument.python_type else argument.dtype()


@overloads(copysign)
def _(x: Argument, y: Argument, out: Argument) -> Invocation:
    dtype = result_dtype(_promoted_as(x), _promoted_as(y))
    result = Returned(dtype, max(x.ndim, y.ndim), out, is_scalar=True)
    return Invocation(plan_for(x.dtype(), y.dtype(), None, dtype), result, {"x": x, "y": y, "out": out})


@overloads(copysign_grad)
def _(x: Argument, y: Argument, out_grad: Argument, out: Argument) -> Invocation:
    plan, dtype = gradient_plan_for(x.dtype(), y.dtype(), out_grad.dtype()), out_grad.dtype()
    results = Returned(dtype, x.ndim, out), Returned(dtype, y.ndim, is_view=True, is_fixed=True)
    return Invocation(plan, results, {"x": x, "y": y, "out_grad": out_grad, "out": out})
