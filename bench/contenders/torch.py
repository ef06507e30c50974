"""PyTorch and torchaudio, through the operators that their autograd calls."""

import numpy as np
import torch

use_threads = torch.set_num_threads


def load(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def unload(tensor):
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


def _calling(function, *args, out=None):
    return (lambda: function(*args)) if out is None else lambda: function(*args, out=out)


def copysign(x, y, out=None, where=None):
    if where is not None:
        return lambda: torch.where(where, torch.copysign(x, y), out, out=out)
    return _calling(torch.copysign, x, y, out=out)


def copysign_grad(x, y, g):
    result = torch.copysign(x.requires_grad_(), y)
    return lambda: torch.autograd.grad(result, x, g, retain_graph=True)[0]


def index_select_strided(x, index, axis):
    return _calling(torch.select, x, axis, index)


def index_select_strided_grad(shape, index, g, axis, out=None):
    def into_out():
        out.zero_().select(axis, index).copy_(g)
        return out

    return (
        _calling(torch.ops.aten.select_backward.default, g, shape, axis, index) if out is None else into_out
    )


def index_select(x, index, axis, out=None):
    if axis is None:
        return _calling(torch.take, x, index, out=out)
    return _calling(torch.index_select, x, axis, index, out=out)


def index_select_grad(shape, index, g, axis, out=None, accumulate=False):
    if accumulate:
        return lambda: out.index_add_(axis, index, g)
    return lambda: (torch.zeros(shape, dtype=g.dtype) if out is None else out.zero_()).index_add_(
        axis, index, g
    )


def _bias(where):
    return torch.zeros(where.shape).masked_fill(~where, -torch.inf)


def _scaling(function, x, axis, scale, *others):
    return None if any(other is not None for other in others) else lambda: function(x * scale, axis)


def softmax(x, axis, where=None, out=None, scale=None):
    if scale is not None:
        return _scaling(torch.softmax, x, axis, scale, where, out)
    if where is None:
        return _calling(torch.softmax, x, axis, out=out)
    bias = _bias(where)
    if out is None:
        return lambda: torch.softmax(scores := x + bias, axis, out=scores)
    return lambda: torch.softmax(torch.add(x, bias, out=out), axis, out=out)


def _masking(function, x, axis, where, out=None):
    if where is None:
        return _calling(function, x, axis, out=out)
    bias = _bias(where)
    return lambda: function(x + bias, axis, out=out)


def log_softmax(x, axis, where=None, out=None, scale=None):
    if scale is not None:
        return _scaling(torch.log_softmax, x, axis, scale, where, out)
    return _masking(torch.log_softmax, x, axis, where, out)


def logsumexp(x, axis, where=None):
    return _masking(torch.logsumexp, x, axis, where)


def softmax_grad(y, g, axis, where=None, out=None):
    if where is not None:
        return lambda: torch._softmax_backward_data(g, y * where, axis, y.dtype)
    if out is None:
        return _calling(torch._softmax_backward_data, g, y, axis, y.dtype)
    return lambda: torch._softmax_backward_data(g, y, axis, y.dtype, grad_input=out)


def log_softmax_grad(y, g, axis, where=None, out=None):
    if where is not None:
        return lambda: torch._log_softmax_backward_data(g * where, y, axis, y.dtype).mul_(where)
    return _calling(torch._log_softmax_backward_data, g, y, axis, y.dtype, out=out)


def cross_entropy(x, labels, axis, **options):
    classes_second = x if x.ndim == 1 or axis % x.ndim == 1 else x.movedim(axis, 1)
    return lambda: torch.nn.functional.cross_entropy(classes_second, labels, **options)


def cross_entropy_and_grad(x, labels, axis, **options):
    if "out" in options:
        return None
    loss = cross_entropy(x.requires_grad_(), labels, axis, **options)
    return lambda: torch.autograd.grad(loss(), x)[0]


def rnnt_grad(saved, factors, out=None):
    return _calling(torch.mul, saved, factors.view(-1, 1, 1, 1), out=out)


def rnnt_loss(*tensors):
    from torchaudio import functional

    return lambda: functional.rnnt_loss(*tensors, blank=0)


def rnnt_loss_and_grad(logits, *rest):
    # torchaudio refuses any other layout.
    if not logits.requires_grad_().is_contiguous():
        return lambda: torch.autograd.grad(rnnt_loss(logits.contiguous(), *rest)(), logits)[0]
    loss = rnnt_loss(logits, *rest)
    return lambda: torch.autograd.grad(loss(), logits)[0]


def ctc_loss_and_grad(logits, *rest):
    def loss():
        log_probs = logits.log_softmax(-1).transpose(0, 1)
        return torch.nn.functional.ctc_loss(log_probs, *rest, reduction="sum") / len(logits)

    logits.requires_grad_()
    return lambda: torch.autograd.grad(loss(), logits)[0]


def ctc_align(*tensors, from_logits):
    from torchaudio import functional

    return None if from_logits else _calling(functional.forced_align, *tensors)


torch_ctc_loss = ctc_loss_and_grad


def _joiner_step(loss, encoder, predictor, weight, bias, *rest):
    layer = [x.requires_grad_() for x in (encoder, predictor, weight, bias)]

    def step():
        logits = torch.nn.functional.linear((encoder[:, :, None] + predictor[:, None]).tanh_(), weight, bias)
        total = loss(logits, *rest, blank=0)
        del logits
        return total, torch.autograd.grad(total, layer)

    return step


def rnnt_joiner_loss_and_grad(*tensors):
    from torchaudio import functional

    return _joiner_step(functional.rnnt_loss, *tensors)


def rnnt_joiner_loss_and_grad_unfused(*tensors):
    import numba_kernels.torch

    return _joiner_step(numba_kernels.torch.rnnt_loss, *tensors)


torch_joiner, torch_joiner_unfused = rnnt_joiner_loss_and_grad, rnnt_joiner_loss_and_grad_unfused
torch_adapter = rnnt_loss_and_grad
torch_cross_entropy = cross_entropy_and_grad


def weighted_segment_sum(x, segments, count, index, weight):
    """`embedding_bag`, which needs the edges sorted."""
    is_sorted = bool((segments.diff() >= 0).all())

    def call():
        bags, order = (segments, slice(None)) if is_sorted else segments.sort()
        offsets = torch.searchsorted(bags, torch.arange(count))
        return torch.nn.functional.embedding_bag(
            index[order], x, offsets, mode="sum", per_sample_weights=weight[order]
        )

    return call


def weighted_segment_sum_unfused(x, segments, count, index, weight):
    weight = weight.view(-1, *[1] * (x.ndim - 1))
    return lambda: x.new_zeros(count, *x.shape[1:]).index_add_(
        0, segments, x.index_select(0, index).mul_(weight)
    )


def segment_softmax(x, segments, count):
    shape, spread = (count, *x.shape[1:]), segments.view(-1, *[1] * (x.ndim - 1)).expand_as(x)

    def call():
        peaks = x.new_full(shape, -torch.inf).scatter_reduce_(0, spread, x, "amax")
        terms = (x - peaks.index_select(0, segments)).exp_()
        return terms.div_(x.new_zeros(shape).index_add_(0, segments, terms).index_select(0, segments))

    return call
