"""The public functions."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from ..._core.arguments import as_finite, check_reduction
from ..._core.dtypes import FLOAT64, Array, converted
from ..._core.losses import gradient_scale, reduce_losses
from ..._runtime.memory import filled
from .plan import Edges, as_fastemit, as_limit


def rnnt_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
) -> Any:
    """Compute the RNN-T loss: minus the log of the summed probability of all alignments.

    Parameters
    ----------
    logits : array_like of float, shape (B, T, U, D)
        The joiner's output. U is at least the longest label length plus one. Padding is never read.
    labels : array_like of int, shape (B, at least the longest label length)
        In ``[0, D)`` and not `blank`. Padding may hold anything.
    input_lengths : array_like of int, shape (B,)
        Each sample's frames, from 1 to T.
    label_lengths : array_like of int, shape (B,)
        Each sample's labels, from 0.
    blank : int
        The blank class, in ``[-D, D)``.
    from_logits : bool
        True applies a fused log-softmax over D. False takes log-probabilities as given.
    reduction : {"mean", "sum", "none"}
        The mean is the sum over B.

    Returns
    -------
    scalar or ndarray
        float32, or float64 for float64 logits. A sample with no possible path has loss ``+inf``, and
        NaN stays in its own sample.

    Examples
    --------
    Two equally likely classes, and two paths of three steps each:

    >>> loss = nk.rnnt_loss(np.zeros((1, 2, 2, 2)), [[1]], [2], [1])
    >>> print(np.exp(-loss).round(12))
    0.25
    """
    check_reduction(reduction)
    edges = Edges(logits, (labels, input_lengths, label_lengths), blank, from_logits)
    losses = edges.solver().losses(is_normalised=edges.from_logits, differentiate=False)
    return reduce_losses(losses, reduction, edges.batch, edges.dtype)


def rnnt_loss_and_grad(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
    fastemit_lambda: float = 0.0,
    clamp: float | None = None,
    grad_scale: float = 1.0,
    out: Array | None = None,
) -> tuple[Any, Array]:
    """Compute `rnnt_loss` and its gradient, with O(B * T * U) memory beyond the result.

    The arguments are those of `rnnt_loss`, and four more.

    Parameters
    ----------
    fastemit_lambda : float
        Scales the gradient through label edges by ``1 + fastemit_lambda``. The loss is unchanged.
    clamp : float, optional
        Clips each sample's gradient to ``[-clamp, clamp]`` before the reduction.
    grad_scale : float
        Multiplies the gradient after that, and before it is rounded to 16 bits. The loss is unchanged.
    out : ndarray, optional
        Receives the gradient. It may be `logits`.

    Returns
    -------
    loss : scalar or ndarray
    grad : ndarray
        The gradient of `loss` with respect to `logits`, in its shape and dtype. With
        ``reduction="none"`` it is each sample's own, which `rnnt_grad` scales. Padding and samples
        with no possible path get exactly 0.

    Examples
    --------
    >>> loss, grad = nk.rnnt_loss_and_grad(np.zeros((1, 2, 2, 2)), [[1]], [2], [1], from_logits=False)
    >>> grad[0, :, 0]  # each frame emits the label on half of the paths
    array([[-0.5, -0.5],
           [ 0. , -0.5]])
    """
    check_reduction(reduction)
    fastemit = as_fastemit(fastemit_lambda)
    limit = as_limit(clamp)
    scale = as_finite(grad_scale, "grad_scale")
    edges = Edges(logits, (labels, input_lengths, label_lengths), blank, from_logits, out)
    scale *= gradient_scale(reduction, edges.batch)
    losses, grad = edges.losses_and_gradient(None, scale, fastemit, limit)
    return reduce_losses(losses, reduction, edges.batch, edges.dtype), grad


def weighted_gradient(
    logits: Array,
    samples: tuple[Array, ...],
    weights: ArrayLike,
    out: Array,
    *,
    blank: int,
    from_logits: bool,
    fastemit_lambda: float,
    clamp: float | None,
) -> Array:
    """For the adapters: the losses. `out` gets the gradient of ``sum(weights * losses)``, rounded once."""
    fastemit = as_fastemit(fastemit_lambda)
    limit = as_limit(clamp)
    edges = Edges(logits, samples, blank, from_logits, out)
    losses, _ = edges.losses_and_gradient(filled((edges.batch,), FLOAT64, weights), 1.0, fastemit, limit)
    return converted(losses, edges.dtype)


def rnnt_align(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    blank: int = 0,
    from_logits: bool = True,
) -> tuple[Array, Array]:
    """Find each sample's most likely alignment. The arguments are those of `rnnt_loss`.

    Returns
    -------
    frames : ndarray of int64, in the shape of `labels`
        The frame that emits each label, and -1 in padding. Ties go to the earliest frame.
    log_prob : ndarray, shape (B,)
        That path's log-probability, in the loss's dtype. It is ``-inf`` where there is no path and
        NaN for a sample with NaN; `frames` is then -1 throughout.

    Examples
    --------
    >>> logits = np.zeros((1, 3, 2, 2))
    >>> logits[0, 2, 0, 1] = 5.0  # the last frame favours the label
    >>> nk.rnnt_align(logits, [[1]], [3], [1])[0]
    array([[2]])
    """
    edges = Edges(logits, (labels, input_lengths, label_lengths), blank, from_logits)
    frames, log_prob = edges.solver().align(edges.label_width)
    return frames, converted(log_prob, edges.dtype)
