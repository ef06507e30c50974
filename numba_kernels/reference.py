"""A plain NumPy twin of every op, with the same names and arguments.

The twins are written to be read and checked against, not to be fast, and they do not validate. They
compute in float64 and return it; those that only move data or signs, and sums of integers or complex
numbers, stay exact in their own kind. `out`, if given, receives the result rounded to its dtype.
"""

from __future__ import annotations

import decimal
import math
from collections.abc import Callable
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
    "segment_softmax",
    "segment_softmax_grad",
    "segment_sum",
    "segment_sum_grad",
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
    x = np.asarray(x)
    g = np.asarray(out_grad)
    g = g if _is_integral(g) else _float64(g)
    result_is_unsigned = x.dtype.kind in "bu" and _is_integral(y)
    if not result_is_unsigned and g.dtype != bool:
        g = np.where(_is_negative(x) != _is_negative(y), -g, g)
    g = np.where(x == 0, np.zeros_like(g), g)
    if not _is_integral(g):
        g = np.where(np.isfinite(_float64(x)), g, np.nan)
    padded = (1,) * (g.ndim - x.ndim) + x.shape
    axes = tuple(axis for axis in range(g.ndim) if padded[axis] != g.shape[axis])
    if axes:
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
    if not _is_integral(g):
        g = g.astype(np.complex128 if g.dtype.kind == "c" else np.float64)
    grad = np.array(out, g.dtype, order="C") if accumulate else np.zeros(x_shape, g.dtype)
    before = () if axis is None else (slice(None),) * (axis % grad.ndim)
    place: Any = (*before, np.asarray(index).astype(np.intp))
    np.add.at(grad.reshape(-1) if axis is None else grad, place, g)
    return _result(grad, out)


def _keep(values: _Array, where: ArrayLike | None, otherwise: float) -> _Array:
    return values if where is None else np.where(where, values, otherwise)


def _sum(values: _Array, axis: _Axes) -> Any:
    """Along a copy's last axis, since NumPy sums pairwise only along the contiguous one."""
    axes = range(values.ndim) if axis is None or not values.ndim else np.atleast_1d(axis).tolist()
    total = _float64(values)
    for summed in axes:
        total = np.expand_dims(np.moveaxis(total, summed, -1).copy().sum(-1), summed)
    return total


def _peak(x: _Array, axis: _Axes) -> Any:
    return x.max(axis if x.ndim else None, keepdims=True, initial=-np.inf)


def _log_total(shifted: _Array, axis: _Axes) -> Any:
    """``log(sum(exp(shifted)))`` for a peak of 0. Its own 1 is left out, so that a tiny rest still counts."""
    others = _sum(np.exp(shifted) * (shifted != 0), axis)
    peaks = _sum(shifted == 0, axis)
    return np.log1p(others + (peaks - 1))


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
    y = _float64(y)
    g = _float64(out_grad) * scale
    total = _sum(_keep(g * y, where, 0.0), axis)
    return _result(_keep(y * (g - total), where, 0.0), out)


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
    y = _float64(y)
    g = _float64(out_grad) * scale
    total = _sum(_keep(g, where, 0.0), axis)
    return _result(_keep(g - np.exp(y) * total, where, 0.0), out)


def _edge_terms(x: _Array, index: ArrayLike | None, weight: ArrayLike | None) -> tuple[_Array, _Array]:
    """(each edge's row of `x`, its weight with `x`'s rank)"""
    rows = np.arange(len(x)) if index is None else np.asarray(index).astype(np.intp)
    weights = np.ones(len(rows), bool) if weight is None else np.asarray(weight)
    return rows, weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim))


@_quiet
def segment_sum(
    x: ArrayLike,
    segments: ArrayLike,
    count: int | None = None,
    *,
    index: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    out: _Array | None = None,
) -> _Array:
    """``numpy.add.at(zeros, segments, weight * x[index])``."""
    x = np.asarray(x)
    segments = np.asarray(segments).astype(np.intp)
    rows, weights = _edge_terms(x, index, weight)
    if weight is None:
        terms = x[rows]
    elif _is_integral(x) and _is_integral(weights):
        terms = weights * x[rows]
    else:
        terms = _float64(weights) * _float64(x)[rows]
    count = int(segments.max(initial=-1)) + 1 if count is None else count
    return index_select_grad((count, *x.shape[1:]), segments, terms, out=out)


@_quiet
def segment_sum_grad(
    x: ArrayLike,
    segments: ArrayLike,
    out_grad: ArrayLike,
    *,
    index: ArrayLike | None = None,
    weight: ArrayLike | None = None,
) -> tuple[_Array, _Array | None]:
    """The sum along the edges reversed; and ``x[index] * out_grad[segments]``, summed to `weight`'s shape."""
    x = _float64(x)
    arriving = index_select(_float64(out_grad), segments)
    rows, weights = _edge_terms(x, index, weight)
    x_grad = index_select_grad(x.shape, rows, _float64(weights) * arriving)
    if weight is None:
        return x_grad, None
    shared = tuple(axis for axis in range(x.ndim) if weights.shape[axis] == 1)
    return x_grad, _sum(x[rows] * arriving, shared).reshape(np.shape(weight))


def _by_segment(function: Callable[..., _Array], segments: ArrayLike, *arrays: ArrayLike) -> _Array:
    """`function` along the rows of each segment. Segments of one length go together."""
    segments = np.asarray(segments).astype(np.intp)
    values = list(map(_float64, arrays))
    order = np.argsort(segments, kind="stable")
    result = np.empty(values[0].shape)
    _, starts, lengths = np.unique(segments[order], return_index=True, return_counts=True)
    for length in np.unique(lengths):
        rows = order[starts[lengths == length, None] + np.arange(length)]
        result[rows] = function(*(array[rows] for array in values), axis=1)
    return result


def segment_softmax(
    x: ArrayLike, segments: ArrayLike, count: int | None = None, *, out: _Array | None = None
) -> _Array:
    """`softmax` among the rows of each segment."""
    return _result(_by_segment(softmax, segments, x), out)


def segment_softmax_grad(
    y: ArrayLike,
    segments: ArrayLike,
    out_grad: ArrayLike,
    count: int | None = None,
    *,
    out: _Array | None = None,
) -> _Array:
    """`softmax_grad` among the rows of each segment."""
    return _result(_by_segment(softmax_grad, segments, y, out_grad), out)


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
        logits,
        labels,
        axis,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        reduction=reduction,
        weight=weight,
    )[0]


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
    x = np.moveaxis(_float64(logits), axis, -1)
    labels = np.asarray(labels)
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
    log_p = log_softmax(x)
    mass = target.sum(-1, keepdims=True)
    # A class of probability 0 costs nothing unless it is a target, but NaN always shows.
    matters = counted & ((target != 0) | np.isnan(log_p))
    losses = -np.where(matters, target * log_p, 0.0).sum(-1)
    # Near 1, a probability is best known as its distance from 1.
    grad = np.where(log_p > -0.5, mass * np.expm1(log_p) + (mass - target), mass * softmax(x) - target)
    grad = np.where(counted, grad * grad_scale / (count if reduction == "mean" else 1), 0.0)
    return _reduced(np.asarray(losses), reduction, count), _result(np.moveaxis(grad, -1, axis), out)


@_quiet
def rnnt_grad(saved_grad: ArrayLike, loss_grad: ArrayLike, *, out: _Array | None = None) -> _Array:
    """``saved_grad * loss_grad[:, None, None, None]``."""
    factors = np.asarray(loss_grad).astype("f8" if np.asarray(saved_grad).itemsize == 8 else "f4")
    return _result(_float64(saved_grad) * _float64(factors).reshape(-1, 1, 1, 1), out)


# A lattice's scores are float64, or Decimals if a mask such as -1e20 would round the others away in a sum.
# These have digits for any sum of floats.
_EXACT = decimal.Context(prec=400, traps=[])
_MASKED_BELOW = -1e4
_to_decimal: Callable[[_Array], Any] = np.frompyfunc(_EXACT.create_decimal_from_float, 1, 1)


def _like(scores: _Array, values: ArrayLike) -> Any:
    """Floats as the kind of number that `scores` holds."""
    return _to_decimal(_float64(values)) if scores.dtype == object else _float64(values)


def _log_probs(x: _Array, from_logits: bool, bias: ArrayLike = 0.0) -> tuple[_Array, list[_Array]]:
    """Those of `x + bias`: (rounded, as terms that add up to them). A row of -inf stays so."""
    bias = np.broadcast_to(_float64(bias), x.shape)
    terms = [x, bias]
    x = x + bias
    if not from_logits:
        return x, terms
    lp = np.where((x == -np.inf).all(-1, keepdims=True), -np.inf, log_softmax(x))
    less_peak = np.broadcast_to(-_peak(x, -1), x.shape)
    less_log_total = np.broadcast_to(_peak(lp, -1), x.shape)
    return lp, [*terms, less_peak, less_log_total]


def _scores(index: Any, lp: _Array, terms: list[_Array], least: float = 0.0) -> _Array:
    """`lp[index]`, for a lattice whose penalties go down to `least`."""
    lp = np.asarray(lp[index])
    masked = (lp < _MASKED_BELOW) & (lp > -np.inf)
    has_mask = masked.any() or least < _MASKED_BELOW
    is_valid = (lp < np.inf).all()
    if not (has_mask and is_valid):
        return lp
    return np.where(masked, sum(_to_decimal(term[index]) for term in terms), _to_decimal(lp))


def _add_exact_logs(a: Any, b: Any) -> Any:
    low, high = sorted((a, b))
    return high if low.is_infinite() else high + decimal.Decimal(math.log1p(math.exp(low - high)))


def _logaddexp(a: Any, b: Any) -> Any:
    is_exact = np.asarray(a).dtype == object
    return (np.frompyfunc(_add_exact_logs, 2, 1) if is_exact else np.logaddexp)(a, b)


def _is_tie(score: Any, best: Any, rounding: float) -> Any:
    """Whether `score` is below `best` only by `rounding`, which is relative to floats' size."""
    size = 1.0 if isinstance(best, decimal.Decimal) else abs(best)
    return float(best - score) <= min(size * rounding, 1.0)


def _through_softmax(grad: _Array, lp: _Array) -> _Array:
    """``grad - exp(lp) * sum(grad)``. Near 1, a probability is best known as its distance from 1."""
    leads = lp > -0.5
    total = grad.sum(-1, keepdims=True)
    others = np.where(leads, 0.0, grad).sum(-1, keepdims=True)
    return _float64(np.where(leads, -grad * np.expm1(lp) - np.exp(lp) * others, grad - np.exp(lp) * total))


def _edges(
    x: _Array, y: _Array, blank: int, from_logits: bool, bias: ArrayLike = 0.0
) -> tuple[_Array, _Array, _Array]:
    """For an unpadded sample: (log-probabilities, blank edges, label edges)."""
    lp, terms = _log_probs(x, from_logits, bias)
    cells = np.arange(2 * len(y) + 1) // 2
    edges = _scores(np.s_[:, cells, _interleaved(y, blank)], lp, terms)
    return lp, edges[:, ::2], edges[:, 1::2]


def _interleaved(y: _Array, blank: int) -> _Array:
    """blank, label, ..., blank"""
    classes = np.full(2 * len(y) + 1, int(blank))
    classes[1::2] = y
    return classes


def _samples(logits: Any, labels: Any, input_lengths: Any, label_lengths: Any) -> list[tuple[_Array, _Array]]:
    """For each sample: (its frames, its labels)."""
    samples = zip(logits, labels, input_lengths, label_lengths, strict=True)
    return [(_float64(x)[:frames], np.asarray(y)[:count].astype(np.int64)) for x, y, frames, count in samples]


def _alpha(stay: _Array, move: _Array, combine: Callable[[Any, Any], Any]) -> _Array:
    alpha = _like(stay, np.zeros(stay.shape))
    never = _like(stay, -np.inf)
    for t, u in list(np.ndindex(stay.shape))[1:]:
        by_blank = alpha[t - 1, u] + stay[t - 1, u] if t else never
        by_label = alpha[t, u - 1] + move[t, u - 1] if u else never
        alpha[t, u] = combine(by_blank, by_label)
    return np.asarray(alpha)


def _beta(stay: _Array, move: _Array) -> _Array:
    """With one more row than the lattice, which is 0 after the final blank."""
    frames, cells = stay.shape
    beta = _like(stay, np.full((frames + 1, cells), -np.inf))
    never = _like(stay, -np.inf)
    beta[frames, -1] = _like(stay, 0.0)
    for t, u in reversed(list(np.ndindex(stay.shape))):
        by_blank = stay[t, u] + beta[t + 1, u] if t + 1 < frames or u + 1 == cells else never
        by_label = move[t, u] + beta[t, u + 1] if u + 1 < cells else never
        beta[t, u] = _logaddexp(by_blank, by_label)
    return np.asarray(beta)


def _rnnt_sample(
    x: _Array, y: _Array, blank: int, from_logits: bool, fastemit_lambda: float, bias: ArrayLike = 0.0
) -> tuple[float, _Array]:
    """(the loss, its gradient) for an unpadded sample whose logits are `x + bias`."""
    with decimal.localcontext(_EXACT):
        lp, stay, move = _edges(x, y, blank, from_logits, bias)
        alpha = _alpha(stay, move, _logaddexp)
        beta = _beta(stay, move)
        grad = np.zeros(x.shape)
        log_likelihood = beta[0, 0]
        if log_likelihood == -np.inf:
            return np.inf, grad
        grad[:, :, blank] = -np.exp(_float64(alpha + stay + beta[1:] - log_likelihood))
        by_label = np.exp(_float64(alpha[:, :-1] + move + beta[:-1, 1:] - log_likelihood))
    grad[:, np.arange(len(y)), y] = -(1 + fastemit_lambda) * by_label
    if from_logits:
        grad = _through_softmax(grad, lp)
    return -float(log_likelihood), grad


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
        logits,
        labels,
        input_lengths,
        label_lengths,
        blank=blank,
        from_logits=from_logits,
        reduction=reduction,
    )[0]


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
    samples = _samples(logits, labels, input_lengths, label_lengths)
    losses = np.zeros(len(samples))
    grads = np.zeros(np.shape(logits))
    for b, (x, y) in enumerate(samples):
        valid = np.s_[: len(x), : len(y) + 1]
        losses[b], grads[b][valid] = _rnnt_sample(x[valid], y, blank, from_logits, fastemit_lambda)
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
        encoder,
        predictor,
        weight,
        bias,
        labels,
        input_lengths,
        label_lengths,
        activation=activation,
        blank=blank,
        reduction=reduction,
    )[0]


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
    bias_grad = np.zeros(len(weight))
    losses = np.zeros(len(encoder))
    for b, (heard, y) in enumerate(_samples(encoder, labels, input_lengths, label_lengths)):
        hidden = heard[:, None] + predictor[b, : len(y) + 1]
        if activation is not None:
            hidden = np.tanh(hidden) if activation == "tanh" else np.maximum(hidden, 0)
        offsets = 0.0 if bias is None else bias
        losses[b], grad = _rnnt_sample(hidden @ weight.T, y, blank, True, fastemit_lambda, offsets)
        grad = grad * grad_scale / (len(losses) if reduction == "mean" else 1)
        inner = grad @ weight
        if activation is not None:
            inner = inner * (1 - hidden**2) if activation == "tanh" else np.where(hidden <= 0, 0, inner)
        encoder_grad[b, : len(heard)] = inner.sum(1)
        predictor_grad[b, : len(y) + 1] = inner.sum(0)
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
    samples = _samples(logits, labels, input_lengths, label_lengths)
    frames = np.full(np.shape(labels), -1, np.int64)
    log_prob = np.zeros(len(samples))
    for sample, (x, y) in enumerate(samples):
        with decimal.localcontext(_EXACT):
            _, stay, move = _edges(x[:, : len(y) + 1], y, blank, from_logits)
            best = _alpha(stay, move, np.maximum)
            t, u = len(x) - 1, len(y)
            log_prob[sample] = total = best[-1, -1] + stay[-1, -1]
            while u and total > -np.inf:
                if t and _is_tie(best[t - 1, u] + stay[t - 1, u], best[t, u], (t + u) * 2.0**-52):
                    t -= 1
                else:
                    u -= 1
                    frames[sample, u] = t
    return frames, log_prob


def _ctc_arrivals(
    emitted: _Array, states: _Array, combine: Callable[[Any, Any], Any], skips: Any = ((), ()), cost: Any = 0
) -> _Array:
    """The score of reaching each state at each frame, before it emits, and at one frame more.

    `states` holds their classes, and `skips` the states that skips leave and those that they reach.
    """
    never = _like(emitted, -np.inf)
    arrivals = _like(emitted, np.full((len(emitted) + 1, len(states)), -np.inf))
    arrivals[0, :2] = _like(emitted, 0.0)
    starts, ends = np.array(skips, np.intp)
    may_hop_a_blank = states[2:] != states[:-2]
    for t, row in enumerate(emitted, 1):
        scores = arrivals[t] = arrivals[t - 1] + row
        arrivals[t, 1:] = combine(scores[1:], scores[:-1])
        arrivals[t, 2:] = combine(arrivals[t, 2:], np.where(may_hop_a_blank, scores[:-2], never))
        if t < len(emitted):
            arrivals[t, ends] = combine(arrivals[t, ends], scores[starts] - cost)
    return np.asarray(arrivals if (emitted < np.inf).all() else arrivals * np.nan)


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
        logits,
        labels,
        input_lengths,
        label_lengths,
        blank=blank,
        from_logits=from_logits,
        reduction=reduction,
    )[0]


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
    samples = _samples(logits, labels, input_lengths, label_lengths)
    losses = np.zeros(len(samples))
    grads = np.zeros(np.shape(logits))
    for sample, (x, y) in enumerate(samples):
        states = _interleaved(y, int(blank) % x.shape[1])
        grad = grads[sample, : len(x)]
        with decimal.localcontext(_EXACT):
            lp, terms = _log_probs(x, from_logits)
            emitted = _scores(np.s_[:, states], lp, terms)
            alpha = _ctc_arrivals(emitted, states, _logaddexp)
            reversed_alpha = _ctc_arrivals(np.flip(emitted), np.flip(states), _logaddexp)
            beta = np.flip(reversed_alpha[:-1])
            log_likelihood = alpha[-1, -1]
            losses[sample] = 0 - log_likelihood
            if log_likelihood == -np.inf:
                continue
            flows = np.exp(_float64(alpha[:-1] + emitted + beta - log_likelihood))
            np.subtract.at(grad.T, states, flows.T)
        if from_logits:
            grad[...] = _through_softmax(grad, lp)
    grads = grads * grad_scale / (len(samples) if reduction == "mean" else 1)
    return _reduced(losses, reduction, len(samples)), _result(grads, out)


class _TwinAlignment(NamedTuple):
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
    wildcard: int | None = None,
    wildcard_penalty: float = 0.5,
    optional: ArrayLike | None = None,
    skip_penalty: float = 5.0,
) -> _TwinAlignment:
    """The Viterbi algorithm, with every score kept. Scores that differ only by their rounding tie."""
    samples = _samples(logits, labels, input_lengths, label_lengths)
    path = np.full(np.shape(logits)[:2], -1, np.int64)
    spans = np.full((*np.shape(labels), 2), -1, np.int64)
    scores = np.full(np.shape(labels), np.nan)
    log_prob = np.zeros(len(samples))
    for sample, (x, y) in enumerate(samples):
        states = _interleaved(y, int(blank) % x.shape[1])
        groups = np.zeros(0) if optional is None else np.asarray(optional)[sample, : len(y)]
        skips = skip_starts, skip_ends = _skips(np.array(groups, np.int64))
        # A wildcard takes each frame's best class.
        is_wild = np.asarray(states == wildcard)
        index = np.arange(len(x))[:, None], np.where(is_wild, x.argmax(-1)[:, None], states)
        penalties = wildcard_penalty * is_wild
        with decimal.localcontext(_EXACT):
            lp, terms = _log_probs(x, from_logits)
            largest_penalty = max(penalties.max(), skip_penalty * len(skip_starts))
            emitted = _scores(index, lp, terms, -largest_penalty)
            emitted = emitted - _like(emitted, penalties)
            cost = _like(emitted, skip_penalty)
            best = _ctc_arrivals(emitted, states, np.maximum, skips, cost)
            log_prob[sample] = best[-1, -1]
            if not best[-1, -1] > -np.inf:
                continue
            skips_to = dict(zip(skip_ends, skip_starts, strict=True))
            visited = _way_back(best, emitted, states, skips_to, cost)
            path[sample, : len(x)] = states[visited]
            for u in np.unique(visited[visited % 2 == 1] // 2):
                start, stop = spans[sample, u] = np.searchsorted(visited, [2 * u + 1, 2 * u + 2])
                scores[sample, u] = emitted[start:stop, 2 * u + 1].sum() / int(stop - start)
    return _TwinAlignment(path, spans, scores, log_prob)


def _skips(groups: _Array) -> tuple[_Array, _Array]:
    """(the blank's state before each group, that after it)"""
    cuts = np.flatnonzero(np.diff(groups, prepend=-1, append=-1))
    is_optional = groups[cuts[:-1]] > 0
    return 2 * cuts[:-1][is_optional], 2 * cuts[1:][is_optional]


def _way_back(best: _Array, emitted: _Array, states: _Array, skips_to: dict[int, int], cost: Any) -> _Array:
    """The state at each frame. Among equal ways into a state, that from the latest one wins."""
    visited = np.zeros(len(emitted), np.intp)
    state = len(states) - 1
    for t in reversed(range(len(emitted))):
        scores = best[t] + emitted[t]
        may_hop_a_blank = state % 2 and states[state] != states[state - 2]
        earliest = max(state - (2 if may_hop_a_blank else 1), 0)
        ways = {source: scores[source] for source in range(state, earliest - 1, -1)}
        if state in skips_to and t + 1 < len(emitted):
            ways[skips_to[state]] = scores[skips_to[state]] - cost
        ties = [source for source, score in ways.items() if _is_tie(score, best[t + 1, state], 2.0**-48)]
        visited[t] = state = ties[0]
    return visited
