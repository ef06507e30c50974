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
from .kernel import plan_rnnt_grad, rnnt_grad_stage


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
    saved_grad = as_array(saved_grad, "saved_grad")
    loss_grad = as_array(loss_grad, "loss_grad")
    return plan_for(saved_grad.dtype, loss_grad.dtype).run(
        saved_grad=saved_grad, loss_grad=loss_grad, out=out
    )


def result_dtype(saved_grad: DType, loss_grad: DType) -> DType:
    check_float(saved_grad, "saved_grad")
    check_real(loss_grad, "loss_grad")
    return native(saved_grad)


def describe(saved_grad: Described, loss_grad: Described) -> Description:
    dtype = result_dtype(saved_grad.dtype, loss_grad.dtype)
    if len(saved_grad.shape) != 4:
        raise ValueError(f"saved_grad must have shape (B, T, U, D), got {saved_grad.shape}")
    if loss_grad.shape not in ((), saved_grad.shape[:1]):
        raise ValueError(
            f"loss_grad must be a scalar or have shape {saved_grad.shape[:1]}, got {loss_grad.shape}"
        )
    return Description(saved_grad.shape, dtype)


def _explain(saved_grad: Array, loss_grad: Array, out: Any) -> None:
    check_out(out, describe(saved_grad, loss_grad))


@cache
def plan_for(saved_grad: DType, loss_grad: DType) -> Plan:
    dtype = result_dtype(saved_grad, loss_grad)
    table = tables.stage_table(
        rnnt_grad_stage(dtype.name), [(saved_grad, dtype), (loss_grad, working_dtype(dtype))], [dtype]
    )
    return Plan(
        plan_rnnt_grad.of(),
        {"stage": table},
        {"saved_grad": saved_grad, "loss_grad": loss_grad, "out": dtype},
        _explain,
    )


@overloads(rnnt_grad)
def _(saved_grad: Argument, loss_grad: Argument, out: Argument) -> Invocation:
    plan = plan_for(saved_grad.dtype(FLOAT_KINDS), loss_grad.dtype())
    given = {"saved_grad": saved_grad, "loss_grad": loss_grad, "out": out}
    return Invocation(plan, Returned(saved_grad.dtype(), saved_grad.ndim, out), given)
