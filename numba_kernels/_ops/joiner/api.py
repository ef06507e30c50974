"""The public functions."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from ..._core.arguments import as_array, as_finite, check_reduction
from ..._core.dtypes import FLOAT64, Array, working_dtype
from ..._core.losses import gradient_scale, reduce_losses
from ..._runtime.memory import filled
from ..transducer.plan import as_fastemit
from .gradients import rounded, zeroed_sums
from .plan import passes_for


def _as_layer(encoder: Any, predictor: Any, weight: Any, bias: Any) -> tuple[Any, ...]:
    arrays = as_array(encoder, "encoder"), as_array(predictor, "predictor"), as_array(weight, "weight")
    return *arrays, None if bias is None else as_array(bias, "bias")


def rnnt_joiner_loss(
    encoder: ArrayLike,
    predictor: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    activation: str | None = "tanh",
    blank: int = 0,
    reduction: str = "mean",
) -> Any:
    """Compute `rnnt_loss` of a joiner's logits, a tile at a time, so that they never all exist.

    ``logits[b, t, u] = weight @ activation(encoder[b, t] + predictor[b, u]) + bias``. NumPy's `matmul` does
    the products, so the last bits may depend on its BLAS.

    Parameters
    ----------
    encoder : array_like of float, shape (B, T, H)
        Everything is computed in float64 if this is float64, and otherwise in float32.
    predictor : array_like of float, shape (B, U, H)
        U is at least the longest label length plus one. Padding, here and in `encoder`, may hold anything.
    weight : array_like of float, shape (D, H)
    bias : array_like of float, shape (D,), or None
    labels : array_like of int, shape (B, at least the longest label length)
        In ``[0, D)`` and not `blank`. Padding may hold anything.
    input_lengths : array_like of int, shape (B,)
        Each sample's frames, from 1 to T.
    label_lengths : array_like of int, shape (B,)
        Each sample's labels, from 0.
    activation : {"tanh", "relu", None}
    blank : int
        The blank class, in ``[-D, D)``.
    reduction : {"mean", "sum", "none"}
        The mean is the sum over B.

    Returns
    -------
    scalar or ndarray
        float32, or float64 for a float64 `encoder`. A sample with no possible path has loss ``+inf``, and
        NaN in `encoder` or `predictor` stays in its own sample.

    Examples
    --------
    Two equally likely classes, and two paths of three steps each:

    >>> encoder, predictor, weight = np.ones((1, 2, 8)), np.ones((1, 2, 8)), np.zeros((2, 8))
    >>> loss = nk.rnnt_joiner_loss(encoder, predictor, weight, None, [[1]], [2], [1])
    >>> print(np.exp(-loss).round(12))
    0.25
    """
    layer = _as_layer(encoder, predictor, weight, bias)
    check_reduction(reduction)
    passes = passes_for(layer, (labels, input_lengths, label_lengths), activation, blank)
    losses = passes.losses(leave_flows=False)
    return reduce_losses(losses, reduction, losses.size, working_dtype(layer[0].dtype))


def rnnt_joiner_loss_and_grad(
    encoder: ArrayLike,
    predictor: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    activation: str | None = "tanh",
    blank: int = 0,
    reduction: str = "mean",
    fastemit_lambda: float = 0.0,
    grad_scale: float = 1.0,
) -> tuple[Any, tuple[Array, Array, Array, Array | None]]:
    """Compute `rnnt_joiner_loss` and its four gradients, in 16 bytes a cell and about 45 MiB of tiles.

    Cells that almost no path visits are skipped, as long as each gradient provably stays within 1e-5
    (float64: 1e-12) of its largest entry. The arguments are those of `rnnt_joiner_loss`, and two more.

    Parameters
    ----------
    fastemit_lambda : float
        Scales the gradient through label edges by ``1 + fastemit_lambda``. The loss is unchanged.
    grad_scale : float
        Multiplies the gradients before they are rounded to 16 bits. The loss is unchanged.

    Returns
    -------
    loss : scalar or ndarray
    grads : tuple
        The gradients for `encoder`, `predictor`, `weight` and `bias`, each in its array's shape and dtype.
        The last is None if `bias` is. With ``reduction="none"`` they are those of the losses' sum. Padding
        and samples with no possible path get exactly 0. A NaN sample makes the last two NaN.

    Examples
    --------
    >>> encoder, predictor, weight = np.ones((1, 2, 8)), np.ones((1, 2, 8)), np.zeros((2, 8))
    >>> loss, grads = nk.rnnt_joiner_loss_and_grad(encoder, predictor, weight, [0.0, 0.0], [[1]], [2], [1])
    >>> grads[3]  # every path has two blanks and one label, where the model expects 1.5 of each
    array([-0.5,  0.5])
    """
    layer = _as_layer(encoder, predictor, weight, bias)
    check_reduction(reduction)
    fastemit = as_fastemit(fastemit_lambda)
    scale = as_finite(grad_scale, "grad_scale")
    passes = passes_for(layer, (labels, input_lengths, label_lengths), activation, blank)
    batch = len(layer[0])
    sums = zeroed_sums(layer)
    scales = filled((batch,), FLOAT64, scale * gradient_scale(reduction, batch))
    losses = passes.losses_and_gradients(sums, scales, 1.0 + fastemit)
    return reduce_losses(losses, reduction, batch, sums[0].dtype), rounded(sums, layer)
