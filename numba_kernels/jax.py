"""The RNN-T loss as a JAX function, for use under `jit`, `grad` and JAX's other transforms."""

from __future__ import annotations

from typing import Any

from ._adapters.ctc import CTC
from ._adapters.joiner import JOINER, NO_ACTIVATION
from ._adapters.loss import reduced
from ._adapters.rnnt import RNNT
from ._core.arguments import as_flag, check_integers, check_reduction
from ._core.samples import SAMPLE_NAMES
from ._extras import needs_extra
from ._ops.ctc.plan import describe as describe_ctc
from ._ops.joiner.plan import describe as describe_joiner
from ._ops.transducer.plan import as_fastemit
from ._ops.transducer.plan import describe as describe_rnnt

with needs_extra("jax"):
    import jax.numpy as jnp

    from ._adapters.jax.loss import sample_losses

__all__ = ["ctc_loss", "rnnt_joiner_loss", "rnnt_loss"]


def _as_integers(value: Any, name: str) -> Any:
    array = jnp.asarray(value)
    if not array.size:  # an empty list becomes floats
        array = array.astype("int32")
    check_integers(array, name)
    return array


def _as_samples(*values: Any) -> tuple[Any, Any, Any]:
    labels, frames, counts = map(_as_integers, values, SAMPLE_NAMES)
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
    _, _, blank = describe_rnnt(*arrays, blank)
    fastemit = as_fastemit(fastemit_lambda)
    no_clamp = 0.0
    options = (blank, no_clamp, as_flag(from_logits, "from_logits"), fastemit)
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
    _, _, blank = describe_ctc(*arrays, blank)
    options = (blank, as_flag(from_logits, "from_logits"))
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
    bias = None if bias is None else jnp.asarray(bias)
    layer = jnp.asarray(encoder), jnp.asarray(predictor), jnp.asarray(weight), bias
    arrays: Any = *layer, *_as_samples(labels, input_lengths, label_lengths)
    check_reduction(reduction)
    blank = describe_joiner(*arrays, activation=activation, blank=blank)
    options = (activation or NO_ACTIVATION, blank, as_fastemit(fastemit_lambda))
    return reduced(sample_losses(JOINER, arrays, options), reduction)
