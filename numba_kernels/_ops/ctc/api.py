"""The public functions."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from ..._core.arguments import as_finite, as_integer, check_reduction
from ..._core.dtypes import FLOAT64, Array, converted
from ..._core.losses import gradient_scale, reduce_losses
from ..._runtime.memory import filled
from .alignment import Aligner, Alignment
from .plan import Batch


def ctc_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
) -> Any:
    """Compute the CTC loss: minus the log of the summed probability of all alignments.

    An alignment has a class for each frame, and gives the labels once runs are merged and blanks dropped.

    Parameters
    ----------
    logits : array_like of float, shape (B, T, D)
        For a (T, B, D) array pass its ``swapaxes(0, 1)``, which is not copied. Padding is never read.
    labels : array_like of int, shape (B, at least the longest label length)
        In ``[0, D)`` and not `blank`. Padding may hold anything.
    input_lengths : array_like of int, shape (B,)
        Each sample's frames, from 0 to T.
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
        float32, or float64 for float64 logits. A sample with no possible path, as with too few frames
        for its labels and their repeats, has loss ``+inf``. NaN stays in its own sample.

    Examples
    --------
    Three of the four paths through two frames give the label:

    >>> loss = nk.ctc_loss(np.zeros((1, 2, 2)), [[1]], [2], [1])
    >>> print(np.exp(-loss).round(12))
    0.75
    """
    check_reduction(reduction)
    batch = Batch(logits, (labels, input_lengths, label_lengths), blank, from_logits)
    return reduce_losses(batch.losses(), reduction, batch.size, batch.dtype)


def ctc_loss_and_grad(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    blank: int = 0,
    from_logits: bool = True,
    reduction: str = "mean",
    grad_scale: float = 1.0,
    out: Array | None = None,
) -> tuple[Any, Array]:
    """Compute `ctc_loss` and its gradient.

    The arguments are those of `ctc_loss`, and two more.

    Parameters
    ----------
    grad_scale : float
        Multiplies the gradient before it is rounded to 16 bits. The loss is unchanged.
    out : ndarray, optional
        Receives the gradient. It may be `logits`.

    Returns
    -------
    loss : scalar or ndarray
    grad : ndarray
        The gradient of `loss` with respect to what was passed as `logits`, in its shape and dtype. With
        ``reduction="none"`` it is each sample's own. Padding and samples with no possible path get
        exactly 0.

    Examples
    --------
    >>> loss, grad = nk.ctc_loss_and_grad(np.zeros((1, 2, 2)), [[1]], [2], [1], from_logits=False)
    >>> grad[0].round(3)  # each frame emits the label on two of the three paths
    array([[-0.333, -0.667],
           [-0.333, -0.667]])
    """
    check_reduction(reduction)
    scale = as_finite(grad_scale, "grad_scale")
    batch = Batch(logits, (labels, input_lengths, label_lengths), blank, from_logits, out)
    losses, grad = batch.losses_and_gradient(None, scale * gradient_scale(reduction, batch.size))
    return reduce_losses(losses, reduction, batch.size, batch.dtype), grad


def weighted_gradient(
    logits: Array,
    samples: tuple[Array, ...],
    weights: ArrayLike,
    out: Array,
    *,
    blank: int,
    from_logits: bool,
) -> Array:
    """For the adapters: the losses. `out` gets the gradient of ``sum(weights * losses)``, rounded once."""
    batch = Batch(logits, samples, blank, from_logits, out)
    losses, _ = batch.losses_and_gradient(filled((batch.size,), FLOAT64, weights), scale=1.0)
    return converted(losses, batch.dtype)


def ctc_align(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    blank: int = 0,
    from_logits: bool = True,
    wildcard: int | None = None,
    wildcard_penalty: float = 0.5,
    optional: ArrayLike | None = None,
    skip_penalty: float = 5.0,
) -> Alignment:
    """Find each sample's most likely alignment, also for a transcript that is not exact.

    It is exact at any length, in memory that grows as ``(T * L) ** (2 / 3)`` for L labels. Among equal
    paths, labels start and end as early as they can. The result is a named tuple. The arguments are those
    of `ctc_loss`, and four more.

    Parameters
    ----------
    wildcard : int, optional
        A label value that is no class and not -1, such as D. That label matches any frames, each at the
        frame's best log-probability less `wildcard_penalty`. Otherwise it is a label like any other.
    wildcard_penalty : float
        Finite and not negative. At 0, a wildcard can take frames from its neighbours.
    optional : array_like of int, in the shape of `labels`, optional
        Consecutive labels with the same positive number are a group, which is aligned whole or skipped
        whole. A label with 0 is required. A skip goes from the blank before the group, in one frame, to
        the blank after it, in the next.
    skip_penalty : float
        The cost of each skip. Finite and not negative.

    Returns
    -------
    path : ndarray of int64, shape (B, T)
        Each frame's class or `wildcard`, and -1 in padding.
    spans : ndarray of int64, shape (B, L, 2)
        Each label's first frame and the one after its last, and -1 in padding and for a skipped label.
        L is the width of `labels`.
    scores : ndarray, shape (B, L)
        The mean log-probability over each span, in the loss's dtype, and NaN where `spans` is -1.
    log_prob : ndarray, shape (B,)
        The path's log-probability less its penalties, in the loss's dtype. It is ``-inf`` where there is
        no path and NaN for a sample with NaN; the other three are then padding throughout.

    Examples
    --------
    >>> logits = 5.0 * np.eye(3)[[[0, 1, 1, 0, 2]]]
    >>> alignment = nk.ctc_align(logits, [[1, 2]], [5], [2])
    >>> alignment.path
    array([[0, 1, 1, 0, 2]])
    >>> alignment.spans[0].tolist()
    [[1, 3], [4, 5]]

    Here the transcript has a wildcard for the start, and a label that nobody said:

    >>> logits = 9.0 * np.eye(4)[[[1, 2, 0, 0, 2]]]
    >>> nk.ctc_align(logits, [[4, 3, 2]], [5], [3], wildcard=4, optional=[[0, 1, 0]]).spans[0].tolist()
    [[0, 2], [-1, -1], [4, 5]]
    """
    wildcard = None if wildcard is None else as_integer(wildcard, "wildcard")
    batch = Batch(logits, (labels, input_lengths, label_lengths), blank, from_logits, wildcard=wildcard)
    return Aligner(batch, wildcard_penalty, skip_penalty, optional).run()
