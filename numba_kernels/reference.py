"""A plain NumPy twin of every op, with the same names and arguments.

The twins are written to be read and checked against, not to be fast, and they do not validate. They
compute in float64 and return it; those that only move data or signs, and sums of integers or complex
numbers, stay exact in their own kind. `out`, if given, receives the result rounded to its dtype.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "copysign",
    "copysign_grad",
    "cross_entropy",
    "cross_entropy_and_grad",
    "ctc_align",
    "ctc_loss",
    "ctc_loss_and_grad",
    "index_select",
    "index_select_grad",
    "index_select_strided",
    "index_select_strided_grad",
    "log_softmax",
    "log_softmax_grad",
    "logsumexp",
    "rnnt_align",
    "rnnt_grad",
    "rnnt_joiner_loss",
    "rnnt_joiner_loss_and_grad",
    "rnnt_loss",
    "rnnt_loss_and_grad",
    "softmax",
    "softmax_grad",
]

_Array = NDArray[Any]
_Axes = int | tuple[int, ...] | None
_Shape = int | tuple[int, ...] | list[int]
_quiet = np.errstate(all="ignore")


def _float64(values: ArrayLike) -> _Array:
    return np.asarray(values).astype(np.float64)


def _is_integral(values: Any) -> bool:
    return isinstance(values, int) or np.asarray(values).dtype.kind in "biu"


def _is_negative(values: Any) -> Any:
    return np.less(values, 0) if _is_integral(values) else np.signbit(_float64(values))


def _result(values: Any, out: _Array | None) -> _Array:
    if out is None:
        return np.asarray(values)
    out[...] = values
    return out


def _reduced(losses: _Array, reduction: str, count: float) -> Any:
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / np.float64(count)}[reduction]


@_quiet
def copysign(x: Any, y: Any, /, out: _Array | None = None, **ufunc_options: Any) -> Any:
    """The magnitude of `x` with the sign of `y`. Of the ufunc options, only `where` has an effect."""
    if _is_integral(x) and _is_integral(y):
        x = np.asarray(x)
        flipped = -x if x.dtype.kind == "i" else x
        values = np.where((x < 0) != _is_negative(y), flipped, x)
    else:
        values = np.copysign(_float64(x), np.where(_is_negative(y), -1.0, 1.0))
    if out is None:
        return values[()]
    return _result(np.where(ufunc_options.get("where", True), values, out), out)


@_quiet
def copysign_grad(
    x: ArrayLike, y: ArrayLike, out_grad: ArrayLike, *, out: _Array | None = None
) -> tuple[_Array, _Array]:
    """`out_grad`, negated where the signs differ and summed to `x`'s shape; and zeros for `y`."""
    x, given = np.asarray(x), np.asarray(out_grad)
    g = given if _is_integral(given) else _float64(given)
    if not (x.dtype.kind in "bu" and _is_integral(y)) and g.dtype != bool:
        g = np.where(_is_negative(x) != _is_negative(y), -g, g)
    g = np.where(x == 0, np.zeros_like(g), g)
    if not _is_integral(g):
        g = np.where(np.isfinite(_float64(x)), g, np.nan)
    padded = (1,) * (g.ndim - x.ndim) + x.shape
    if axes := tuple(axis for axis in range(g.ndim) if padded[axis] != g.shape[axis]):
        g = g.sum(axes, g.dtype)
    return _result(g.reshape(x.shape), out), np.zeros(np.shape(y), g.dtype)


def index_select_strided(x: ArrayLike, index: int, axis: int = 0) -> _Array:
    """The view of `x` at `index` along `axis`."""
    return np.moveaxis(np.asarray(x), axis, 0)[index, ...]


def index_select_strided_grad(
    x_shape: _Shape, index: int, out_grad: ArrayLike, axis: int = 0, *, out: _Array | None = None
) -> _Array:
    """Zeros, with `out_grad` at `index` along `axis`."""
    grad = np.zeros(x_shape, np.asarray(out_grad).dtype.newbyteorder("="))
    index_select_strided(grad, index, axis)[...] = out_grad
    return _result(grad, out)


def index_select(
    x: ArrayLike, index: ArrayLike, axis: int | None = 0, *, out: _Array | None = None
) -> _Array:
    """`numpy.take`."""
    return _result(np.take(x, np.asarray(index).astype(np.intp), axis), out)


@_quiet
def index_select_grad(
    x_shape: _Shape,
    index: ArrayLike,
    out_grad: ArrayLike,
    axis: int | None = 0,
    *,
    out: _Array | None = None,
    accumulate: bool = False,
) -> _Array:
    """`numpy.add.at`."""
    g = np.asarray(out_grad)
    g = g if _is_integral(g) else g.astype(np.complex128 if g.dtype.kind == "c" else np.float64)
    grad = np.array(out, g.dtype, order="C") if accumulate else np.zeros(x_shape, g.dtype)
    before = () if axis is None else (slice(None),) * (axis % grad.ndim)
    place: Any = (*before, np.asarray(index).astype(np.intp))
    np.add.at(grad.reshape(-1) if axis is None else grad, place, g)
    return _result(grad, out)


def _keep(values: _Array, where: ArrayLike | None, otherwise: float) -> _Array:
    return values if where is None else np.where(where, values, otherwise)


def _sum(values: _Array, axis: _Axes) -> Any:
    """In extended precision, since NumPy sums plainly along all but the contiguous axis."""
    return _float64(values.sum(axis if values.ndim else None, np.longdouble, keepdims=True))


def _peak(x: _Array, axis: _Axes) -> Any:
    return x.max(axis if x.ndim else None, keepdims=True, initial=-np.inf)


def _log_total(shifted: _Array, axis: _Axes) -> Any:
    """``log(sum(exp(shifted)))`` for a peak of 0. Its own 1 is left out, so that a tiny rest still counts."""
    return np.log1p(_sum(np.exp(shifted) * (shifted != 0), axis) + (_sum(shifted == 0, axis) - 1))


@_quiet
def logsumexp(
    x: ArrayLike, axis: _Axes = -1, *, where: ArrayLike | None = None, keepdims: bool = False
) -> Any:
    """``log(sum(exp(x)))``."""
    x = _keep(_float64(x), where, -np.inf)
    peak = _peak(x, axis)
    result = np.where(np.isfinite(peak), peak + _log_total(x - peak, axis), peak)
    return (result if keepdims else result.squeeze(axis if x.ndim else None))[()]


@_quiet
def log_softmax(
    x: ArrayLike,
    axis: _Axes = -1,
    *,
    where: ArrayLike | None = None,
    scale: float = 1.0,
    out: _Array | None = None,
) -> _Array:
    """``x - log(sum(exp(x)))``."""
    x = _keep(_float64(x), where, -np.inf)
    shifted = (x - _peak(x, axis)) * scale
    return _result(_keep(shifted - _log_total(shifted, axis), where, -np.inf), out)


@_quiet
def softmax(
    x: ArrayLike,
    axis: _Axes = -1,
    *,
    where: ArrayLike | None = None,
    scale: float = 1.0,
    out: _Array | None = None,
) -> _Array:
    """``exp(x) / sum(exp(x))``."""
    x = _keep(_float64(x), where, -np.inf)
    weights = np.exp((x - _peak(x, axis)) * scale)
    return _result(_keep(weights / _sum(weights, axis), where, 0.0), out)


@_quiet
def softmax_grad(
    y: ArrayLike,
    out_grad: ArrayLike,
    axis: _Axes = -1,
    *,
    where: ArrayLike | None = None,
    scale: float = 1.0,
    out: _Array | None = None,
) -> _Array:
    """``y * (g - sum(g * y))``."""
    y, g = _float64(y), _float64(out_grad) * scale
    return _result(_keep(y * (g - _sum(_keep(g * y, where, 0.0), axis)), where, 0.0), out)


@_quiet
def log_softmax_grad(
    y: ArrayLike,
    out_grad: ArrayLike,
    axis: _Axes = -1,
    *,
    where: ArrayLike | None = None,
    scale: float = 1.0,
    out: _Array | None = None,
) -> _Array:
    """``g - exp(y) * sum(g)``."""
    y, g = _float64(y), _float64(out_grad) * scale
    return _result(_keep(g - np.exp(y) * _sum(_keep(g, where, 0.0), axis), where, 0.0), out)


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
) -> Any:
    """The loss of `cross_entropy_and_grad`."""
    return cross_entropy_and_grad(
        logits, labels, axis,
        ignore_index=ignore_index, label_smoothing=label_smoothing, reduction=reduction, weight=weight,
    )[0]  # fmt: skip


@_quiet
def cross_entropy_and_grad(
    logits: ArrayLike,
    labels: ArrayLike,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
    grad_scale: float = 1.0,
    out: _Array | None = None,
) -> tuple[Any, _Array]:
    """``-sum(target * log_softmax(logits))`` and ``sum(target) * softmax(logits) - target``."""
    x, labels = np.moveaxis(_float64(logits), axis, -1), np.asarray(labels)
    classes = x.shape[-1]
    weights = np.ones(classes) if weight is None else _float64(weight)
    if labels.ndim == x.ndim:
        target = np.moveaxis(_float64(labels), axis, -1)
        counted = np.True_
        count = float(np.prod(x.shape[:-1]))
    else:
        counted = labels[..., None] != ignore_index
        target = counted & (np.arange(classes) == labels[..., None])
        count = (target * weights).sum()
    target = weights * (target * (1 - label_smoothing) + label_smoothing / max(classes, 1))
    log_p, mass = log_softmax(x), target.sum(-1, keepdims=True)
    losses = -np.where(counted & ((target != 0) | np.isnan(log_p)), target * log_p, 0.0).sum(-1)
    # Near 1, a probability is best known as its distance from 1.
    grad = np.where(log_p > -0.5, mass * np.expm1(log_p) + (mass - target), mass * softmax(x) - target)
    grad = np.where(counted, grad * grad_scale / (count if reduction == "mean" else 1), 0.0)
    return _reduced(np.asarray(losses), reduction, count), _result(np.moveaxis(grad, -1, axis), out)


@_quiet
def rnnt_grad(saved_grad: ArrayLike, loss_grad: ArrayLike, *, out: _Array | None = None) -> _Array:
    """``saved_grad * loss_grad[:, None, None, None]``."""
    factors = np.asarray(loss_grad).astype("f8" if np.asarray(saved_grad).itemsize == 8 else "f4")
    return _result(_float64(saved_grad) * _float64(factors).reshape(-1, 1, 1, 1), out)


def _samples(
    logits: Any, labels: Any, input_lengths: Any, label_lengths: Any, blank: int, from_logits: bool
) -> list[tuple[_Array, _Array, _Array, _Array]]:
    """For each sample, unpadded: (log-probabilities, labels, blank edges, label edges)."""
    samples = []
    for x, y, frames, count in zip(logits, labels, input_lengths, label_lengths, strict=True):
        lp, y = _float64(x)[:frames, : int(count) + 1], np.asarray(y)[:count].astype(np.intp)
        if from_logits:
            lp = np.where((lp == -np.inf).all(-1, keepdims=True), -np.inf, log_softmax(lp))
        samples.append((lp, y, lp[:, :, blank], lp[:, np.arange(len(y)), y]))
    return samples


def _alpha(stay: _Array, move: _Array, combine: np.ufunc) -> _Array:
    alpha = np.zeros(stay.shape)
    for t, u in list(np.ndindex(stay.shape))[1:]:
        by_blank = alpha[t - 1, u] + stay[t - 1, u] if t else -np.inf
        alpha[t, u] = combine(by_blank, alpha[t, u - 1] + move[t, u - 1] if u else -np.inf)
    return alpha


def _beta(stay: _Array, move: _Array) -> _Array:
    """With one more row than the lattice, which is 0 after the final blank."""
    frames, cells = stay.shape
    beta = np.full((frames + 1, cells), -np.inf)
    beta[frames, -1] = 0.0
    for t, u in reversed(list(np.ndindex(stay.shape))):
        by_blank = stay[t, u] + beta[t + 1, u] if t + 1 < frames or u + 1 == cells else -np.inf
        beta[t, u] = np.logaddexp(by_blank, move[t, u] + beta[t, u + 1] if u + 1 < cells else -np.inf)
    return beta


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
    """The loss of `rnnt_loss_and_grad`."""
    return rnnt_loss_and_grad(
        logits, labels, input_lengths, label_lengths,
        blank=blank, from_logits=from_logits, reduction=reduction,
    )[0]  # fmt: skip


@_quiet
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
    out: _Array | None = None,
) -> tuple[Any, _Array]:
    """The forward-backward algorithm, one cell at a time."""
    samples = _samples(logits, labels, input_lengths, label_lengths, blank, from_logits)
    losses, grads = np.zeros(len(samples)), np.zeros(np.shape(logits))
    for sample, (lp, y, stay, move) in enumerate(samples):
        alpha, beta = _alpha(stay, move, np.logaddexp), _beta(stay, move)
        losses[sample] = -(log_likelihood := beta[0, 0])
        if log_likelihood == -np.inf:
            continue
        grad = grads[sample, : lp.shape[0], : lp.shape[1]]
        grad[:, :, blank] = -np.exp(alpha + stay + beta[1:] - log_likelihood)
        by_label = np.exp(alpha[:, :-1] + move + beta[:-1, 1:] - log_likelihood)
        grad[:, np.arange(len(y)), y] = -(1 + fastemit_lambda) * by_label
        if from_logits:
            grad -= np.exp(lp) * grad.sum(-1, keepdims=True)
    if clamp is not None:
        grads = grads.clip(-clamp, clamp)
    grads = grads * grad_scale / (len(samples) if reduction == "mean" else 1)
    return _reduced(losses, reduction, len(samples)), _result(grads, out)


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
    """The loss of `rnnt_joiner_loss_and_grad`."""
    return rnnt_joiner_loss_and_grad(
        encoder, predictor, weight, bias, labels, input_lengths, label_lengths,
        activation=activation, blank=blank, reduction=reduction,
    )[0]  # fmt: skip


@_quiet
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
) -> tuple[Any, tuple[_Array, _Array, _Array, _Array | None]]:
    """Each sample's whole joiner, `rnnt_loss_and_grad`, and the chain rule."""
    encoder, predictor, weight = _float64(encoder), _float64(predictor), _float64(weight)
    encoder_grad, predictor_grad, weight_grad = (np.zeros(x.shape) for x in (encoder, predictor, weight))
    losses, bias_grad = np.zeros(len(encoder)), np.zeros(len(weight))
    samples = zip(*map(np.asarray, (labels, input_lengths, label_lengths)), strict=True)
    for b, (y, frames, count) in enumerate(samples):
        hidden = encoder[b, :frames, None] + predictor[b, : int(count) + 1]
        if activation is not None:
            hidden = np.tanh(hidden) if activation == "tanh" else np.maximum(hidden, 0)
        logits = hidden @ weight.T + (0 if bias is None else _float64(bias))
        losses[b], (grad,) = rnnt_loss_and_grad(
            logits[None], [y], [frames], [count], blank=blank, fastemit_lambda=fastemit_lambda,
            grad_scale=grad_scale / (len(losses) if reduction == "mean" else 1),
        )  # fmt: skip
        inner = grad @ weight
        if activation is not None:
            inner = inner * (1 - hidden**2) if activation == "tanh" else np.where(hidden <= 0, 0, inner)
        encoder_grad[b, :frames], predictor_grad[b, : int(count) + 1] = inner.sum(1), inner.sum(0)
        weight_grad += np.tensordot(grad, hidden, ((0, 1), (0, 1)))
        bias_grad += grad.sum((0, 1))
    grads = encoder_grad, predictor_grad, weight_grad, None if bias is None else bias_grad
    return _reduced(losses, reduction, len(losses)), grads


@_quiet
def rnnt_align(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    blank: int = 0,
    from_logits: bool = True,
) -> tuple[_Array, _Array]:
    """The Viterbi algorithm. Scores that differ only by their rounding tie."""
    samples = _samples(logits, labels, input_lengths, label_lengths, blank, from_logits)
    frames, log_prob = np.full(np.shape(labels), -1, np.int64), np.zeros(len(samples))
    for sample, (_, y, stay, move) in enumerate(samples):
        best = _alpha(stay, move, np.maximum)
        log_prob[sample] = best[-1, -1] + stay[-1, -1]
        t, u = len(stay) - 1, len(y)
        while u and log_prob[sample] > -np.inf:
            slack = min(abs(best[t, u]) * (t + u) * np.finfo(float).eps, 1.0)
            if t and best[t - 1, u] + stay[t - 1, u] >= best[t, u] - slack:
                t -= 1
            else:
                u -= 1
                frames[sample, u] = t
    return frames, log_prob


def _ctc_samples(
    logits: Any, labels: Any, input_lengths: Any, label_lengths: Any, blank: int, from_logits: bool
) -> list[tuple[_Array, _Array]]:
    """For each sample, unpadded: (log-probabilities, the class of each state: blank, label, ..., blank)."""
    samples = []
    for x, y, frames, count in zip(logits, labels, input_lengths, label_lengths, strict=True):
        lp, states = _float64(x)[:frames], np.full(2 * int(count) + 1, int(blank) % np.shape(x)[1])
        states[1::2] = np.asarray(y)[:count]
        if from_logits:
            lp = np.where((lp == -np.inf).all(-1, keepdims=True), -np.inf, log_softmax(lp))
        samples.append((lp, states))
    return samples


def _ctc_arrivals(lp: _Array, states: _Array, combine: np.ufunc) -> _Array:
    """The score of reaching each state at each frame, before it emits, and at one frame more."""
    arrivals = np.full((len(lp) + 1, len(states)), -np.inf)
    arrivals[0, :2] = 0.0
    for t, row in enumerate(lp):
        scores = arrivals[t + 1] = arrivals[t] + row[states]
        arrivals[t + 1, 1:] = combine(scores[1:], scores[:-1])
        skipping = np.where(states[2:] != states[:-2], scores[:-2], -np.inf)
        arrivals[t + 1, 2:] = combine(arrivals[t + 1, 2:], skipping)
    return arrivals if (lp[:, states] < np.inf).all() else arrivals * np.nan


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
    """The loss of `ctc_loss_and_grad`."""
    return ctc_loss_and_grad(
        logits, labels, input_lengths, label_lengths,
        blank=blank, from_logits=from_logits, reduction=reduction,
    )[0]  # fmt: skip


@_quiet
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
    out: _Array | None = None,
) -> tuple[Any, _Array]:
    """The forward-backward algorithm, where backward is forward on the reversed sample."""
    samples = _ctc_samples(logits, labels, input_lengths, label_lengths, blank, from_logits)
    losses, grads = np.zeros(len(samples)), np.zeros(np.shape(logits))
    for sample, (lp, states) in enumerate(samples):
        alpha = _ctc_arrivals(lp, states, np.logaddexp)
        beta = _ctc_arrivals(lp[::-1], states[::-1], np.logaddexp)[-2::-1, ::-1]
        losses[sample] = -(log_likelihood := alpha[-1, -1])
        if log_likelihood == -np.inf:
            continue
        grad = grads[sample, : len(lp)]
        np.subtract.at(grad.T, states, np.exp(alpha[:-1] + lp[:, states] + beta - log_likelihood).T)
        if from_logits:
            grad -= np.exp(lp) * grad.sum(-1, keepdims=True)
    grads = grads * grad_scale / (len(samples) if reduction == "mean" else 1)
    return _reduced(losses, reduction, len(samples)), _result(grads, out)


class _Alignment(NamedTuple):
    path: _Array
    spans: _Array
    scores: _Array
    log_prob: _Array


@_quiet
def ctc_align(
    logits: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    *,
    blank: int = 0,
    from_logits: bool = True,
) -> _Alignment:
    """The Viterbi algorithm, with every score kept. Scores that differ only by their rounding tie."""
    samples = _ctc_samples(logits, labels, input_lengths, label_lengths, blank, from_logits)
    path, spans = np.full(np.shape(logits)[:2], -1, np.int64), np.full((*np.shape(labels), 2), -1, np.int64)
    scores, log_prob = np.full(np.shape(labels), np.nan), np.zeros(len(samples))
    for sample, (lp, states) in enumerate(samples):
        best = _ctc_arrivals(lp, states, np.maximum)
        log_prob[sample] = best[-1, -1]
        if not log_prob[sample] > -np.inf:
            continue
        visited, state = np.zeros(len(lp), np.intp), len(states) - 1
        for t in reversed(range(len(lp))):
            enough = best[t + 1, state] - min(abs(best[t + 1, state]) * 2.0**-48, 1.0)
            while best[t, state] + lp[t, states[state]] < enough:
                state -= 1
            visited[t] = state
        path[sample, : len(lp)] = states[visited]
        for u, label in enumerate(states[1::2]):
            start, stop = spans[sample, u] = np.searchsorted(visited, [2 * u + 1, 2 * u + 2])
            scores[sample, u] = lp[start:stop, label].mean()
    return _Alignment(path, spans, scores, log_prob)
