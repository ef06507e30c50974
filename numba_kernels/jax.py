"""The RNN-T loss as a JAX function, for use under `jit`, `grad` and JAX's other transforms."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._adapters.loss import reduced
from ._adapters.rnnt import RNNT
from ._api.arguments import as_flag, check_reduction
from ._api.dtypes import FLOATS, is_float
from ._api.rnnt_batch import check_shapes, gradient_options
from ._extras import needs_extra

with needs_extra("jax"):
    import jax.numpy as jnp

    from ._adapters.jax_loss import sample_losses

__all__ = ["rnnt_loss"]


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
    """Compute `numba_kernels.rnnt_loss` on JAX arrays, with first derivatives in both modes.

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
    options = (blank, 0.0, as_flag(from_logits, "from_logits"), fastemit)
    return reduced(sample_losses(RNNT, tuple(arrays), options), reduction)
