"""The public functions, their checks, their plans by dtype, and their `@njit` overloads."""

from __future__ import annotations

from functools import cache
from typing import Any

from numpy.typing import ArrayLike

from ..._core import tables
from ..._core.arguments import as_array, check_float, check_real
from ..._core.destination import check_out
from ..._core.dtypes import Array, Described, Description, DType, native, working_dtype
from ..._core.jobs import Plan
from ..._core.overloads import FLOAT_KINDS, Argument, Invocation, Returned, overloads
from .kernel import plan_scaling, scaling_stage


def rnnt_grad(saved_grad: ArrayLike, loss_grad: ArrayLike, *, out: Array | None = None) -> Array:
    """Compute the RNN-T backward pass: ``saved_grad * loss_grad[:, None, None, None]``.

    Parameters
    ----------
    saved_grad : array_like of float, shape (B, T, U, D)
        Each sample's own gradient, from ``rnnt_loss_and_grad(..., reduction="none")``.
    loss_grad : array_like, shape (B,) or scalar
        The gradient with respect to each loss. It is first rounded to float32, or to float64 for a
        float64 `saved_grad`.
    out : ndarray, optional
        Receives the result. It may be `saved_grad`.

    Returns
    -------
    ndarray
        The plain IEEE product, so ``0 * inf`` is NaN, in the shape and dtype of `saved_grad`.

    Examples
    --------
    >>> nk.rnnt_grad(np.ones((2, 1, 1, 2)), [0.5, 3]).ravel()
    array([0.5, 0.5, 3. , 3. ])
    """
    saved, factors = as_array(saved_grad, "saved_grad"), as_array(loss_grad, "loss_grad")
    return scaling_plan_for(saved.dtype, factors.dtype).run(saved_grad=saved, loss_grad=factors, out=out)


def _result_dtype(saved: DType, factors: DType) -> DType:
    check_float(saved, "saved_grad")
    check_real(factors, "loss_grad")
    return native(saved)


def describe(saved: Described, factors: Described) -> Description:
    dtype = _result_dtype(saved.dtype, factors.dtype)
    if len(saved.shape) != 4:
        raise ValueError(f"saved_grad must have shape (B, T, U, D), got {saved.shape}")
    if factors.shape not in ((), saved.shape[:1]):
        raise ValueError(f"loss_grad must be a scalar or have shape {saved.shape[:1]}, got {factors.shape}")
    return Description(saved.shape, dtype)


def _explain(saved_grad: Array, loss_grad: Array, out: Any) -> None:
    check_out(out, describe(saved_grad, loss_grad))


@cache
def scaling_plan_for(saved: DType, factors: DType) -> Plan:
    dtype = _result_dtype(saved, factors)
    table = tables.stage_table(
        scaling_stage(dtype.name), [(saved, dtype), (factors, working_dtype(dtype))], [dtype]
    )
    return Plan(
        plan_scaling.of(),
        {"stage": table},
        {"saved_grad": saved, "loss_grad": factors, "out": dtype},
        _explain,
    )


@overloads(rnnt_grad)
def _(saved_grad: Argument, loss_grad: Argument, out: Argument) -> Invocation:
    plan = scaling_plan_for(saved_grad.dtype(FLOAT_KINDS), loss_grad.dtype())
    given = {"saved_grad": saved_grad, "loss_grad": loss_grad, "out": out}
    return Invocation(plan, Returned(saved_grad.dtype(), saved_grad.ndim, out), given)
