"""The RNN-T loss as a JAX function, for use under `jit`, `grad` and JAX's other transforms."""

from __future__ import annotations

from typing import Any

from ._adapters.ctc import CTC
from ._adapters.joiner import JOINER
from ._adapters.loss import reduced
from ._adapters.rnnt import RNNT
from ._core.arguments import as_flag, check_integers, check_reduction
from ._core.samples import SAMPLE_NAMES
from ._extras import needs_extra
from ._ops.ctc.plan import describe as describe_ctc
from ._ops.joiner.plan import describe as describe_joiner
from ._ops.transducer.plan import describe, gradient_options

with needs_extra("jax"):
    import jax.numpy as jnp

    from ._adapters.jax.loss import sample_losses

__all__ = ["ctc_loss", "rnnt_joiner_loss", "rnnt_loss"]


def _as_samples(*values: Any) -> tuple[Any, Any, Any]:
    # An empty list becomes floats.
    labels, frames, counts = (
        array if array.size else array.astype("int32") for array in map(jnp.asarray, values)
    )
    for name, array in zip(SAMPLE_NAMES, (labels, frames, counts), strict=True):
        check_integers(array, name)
    return labels, frames, counts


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
    arrays = jnp.asarray(logits), *_as_samples(labels, input_lengths, label_lengths)
    check_reduction(reduction)
    blank = describe(*arrays, blank)[2]
    fastemit, _ = gradient_options(fastemit_lambda, None)
    options = (blank, 0.0, as_flag(from_logits, "from_logits"), fastemit)
    return reduced(sample_losses(RNNT, arrays, options), reduction)


def ctc_loss(
    logits: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
) -> Any:
    """Compute `numba_kernels.ctc_loss` on JAX arrays, with the derivatives and rules of `rnnt_loss`."""
    arrays = jnp.asarray(logits), *_as_samples(labels, input_lengths, label_lengths)
    check_reduction(reduction)
    options = (describe_ctc(*arrays, blank)[2], as_flag(from_logits, "from_logits"))
    return reduced(sample_losses(CTC, arrays, options), reduction)


def rnnt_joiner_loss(
    encoder: Any,
    predictor: Any,
    weight: Any,
    bias: Any,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    *,
    activation: str | None = "tanh",
    blank: int = 0,
    reduction: str = "mean",
    fastemit_lambda: float = 0.0,
) -> Any:
    """Compute `numba_kernels.rnnt_joiner_loss` on JAX arrays, with first derivatives for the first four.

    `weight` is (D, H), so pass the transpose of a Flax kernel. Keywords and errors are as for `rnnt_loss`.
    """
    layer = *map(jnp.asarray, (encoder, predictor, weight)), None if bias is None else jnp.asarray(bias)
    arrays: Any = *layer, *_as_samples(labels, input_lengths, label_lengths)
    check_reduction(reduction)
    blank = describe_joiner(*arrays, activation=activation, blank=blank)
    options = (activation or "identity", blank, gradient_options(fastemit_lambda, None)[0])
    return reduced(sample_losses(JOINER, arrays, options), reduction)
