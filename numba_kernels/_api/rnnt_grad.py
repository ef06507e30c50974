"""`rnnt_grad`."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from .._kernels.scale import multiply_walk
from .arguments import as_float_array, as_real_array
from .dtypes import Array, converted, native, working_dtype
from .layout import allocate_like, launch_elementwise
from .outputs import deliver, should_stream, writable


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
    saved, factors = as_float_array(saved_grad, "saved_grad"), as_real_array(loss_grad, "loss_grad")
    check_factors(saved, factors)
    dtype = native(saved.dtype)
    saved = converted(saved, dtype)
    factors = converted(factors, working_dtype(dtype)).reshape(-1, 1, 1, 1).copy()
    target = writable(out, saved.shape, dtype, in_place=(saved,))
    result = allocate_like(saved.shape, dtype, saved) if target is None else target
    launch_elementwise(multiply_walk, result, (saved, factors), should_stream(target, saved))
    return deliver(result, out)


def check_factors(saved: Any, factors: Any) -> None:
    if saved.ndim != 4:
        raise ValueError(f"saved_grad must have shape (B, T, U, D), got {saved.shape}")
    if factors.shape not in ((), saved.shape[:1]):
        raise ValueError(f"loss_grad must be a scalar or have shape {saved.shape[:1]}, got {factors.shape}")
