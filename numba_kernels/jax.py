"""The RNN-T loss as a JAX function, for use under `jit` and `grad`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import numba_kernels as nk

from ._api.arguments import as_flag, check_reduction
from ._api.dtypes import FLOATS, is_float, working_dtype
from ._api.rnnt_batch import check_shapes, gradient_options
from ._extras import needs_extra

with needs_extra("jax"):
    import jax
    import jax.numpy as jnp

__all__ = ["rnnt_loss"]


def _on_host(function: Any, results: Any, *arrays: Any) -> Any:
    return jax.pure_callback(function, results, *arrays, vmap_method="sequential")


def _losses_like(logits: Any) -> Any:
    return jax.ShapeDtypeStruct(logits.shape[:1], working_dtype(logits.dtype))


def _plain_losses(blank: int, from_logits: bool, fastemit: float, logits: Any, *rest: Any) -> Any:
    function = partial(nk.rnnt_loss, blank=blank, from_logits=from_logits, reduction="none")
    return _on_host(function, _losses_like(logits), logits, *rest)


def _forward(blank: int, from_logits: bool, fastemit: float, logits: Any, *rest: Any) -> Any:
    function = partial(
        nk.rnnt_loss_and_grad,
        blank=blank,
        from_logits=from_logits,
        reduction="none",
        fastemit_lambda=fastemit,
    )
    grads = jax.ShapeDtypeStruct(logits.shape, logits.dtype)
    return _on_host(function, (_losses_like(logits), grads), logits, *rest)


def _backward(blank: int, from_logits: bool, fastemit: float, grads: Any, loss_grad: Any) -> Any:
    like = jax.ShapeDtypeStruct(grads.shape, grads.dtype)
    return _on_host(nk.rnnt_grad, like, grads, loss_grad), None, None, None


_losses = jax.custom_vjp(_plain_losses, nondiff_argnums=(0, 1, 2))
_losses.defvjp(_forward, _backward)


def rnnt_loss(
    logits: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
    fastemit_lambda: float = 0.0,
) -> Any:
    """Compute `numba_kernels.rnnt_loss` on JAX arrays, with first derivatives in reverse mode.

    The keyword arguments must be static under `jit`. Shapes and dtypes are checked when tracing. Bad
    lengths or labels are found when the computation runs, and JAX wraps that error in its own.
    """
    arrays = [jnp.asarray(array) for array in (logits, labels, input_lengths, label_lengths)]
    if not is_float(np.dtype(arrays[0].dtype)):
        raise TypeError(f"logits must be {FLOATS}, got dtype {arrays[0].dtype}")
    for name, array in zip(("labels", "input_lengths", "label_lengths"), arrays[1:], strict=True):
        if array.size and array.dtype.kind not in "iu":
            raise TypeError(f"{name} must hold integers, got dtype {array.dtype}")
    arrays[1:] = [array if array.size else array.astype(np.int32) for array in arrays[1:]]
    check_reduction(reduction)
    blank = check_shapes(arrays[0], arrays[1], arrays[2], arrays[3], blank)
    fastemit, _ = gradient_options(fastemit_lambda, None)
    losses = _losses(blank, as_flag(from_logits, "from_logits"), fastemit, *arrays)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()
