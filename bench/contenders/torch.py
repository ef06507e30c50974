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


def copysign(x, y, out=None):
    return _calling(torch.copysign, x, y, out=out)


def copysign_grad(x, y, g):
    result = torch.copysign(x.requires_grad_(), y)
    return lambda: torch.autograd.grad(result, x, g, retain_graph=True)[0]


def index_select_strided_grad(shape, index, g, axis, out=None):
    def into_out():
        out.zero_().select(axis, index).copy_(g)
        return out

    return (
        _calling(torch.ops.aten.select_backward.default, g, shape, axis, index) if out is None else into_out
    )


def index_select(x, index, axis, out=None):
    return _calling(torch.index_select, x, axis, index, out=out)


def index_select_grad(shape, index, g, axis, out=None):
    return lambda: (torch.zeros(shape, dtype=g.dtype) if out is None else out.zero_()).index_add_(
        axis, index, g
    )


def softmax(x, axis, where=None, out=None):
    if where is None:
        return _calling(torch.softmax, x, axis, out=out)
    bias = torch.zeros(where.shape).masked_fill(~where, -torch.inf)
    if out is None:
        return lambda: torch.softmax(scores := x + bias, axis, out=scores)
    return lambda: torch.softmax(torch.add(x, bias, out=out), axis, out=out)


def log_softmax(x, axis, out=None):
    return _calling(torch.log_softmax, x, axis, out=out)


def softmax_grad(y, g, axis, out=None):
    if out is None:
        return _calling(torch._softmax_backward_data, g, y, axis, y.dtype)
    return lambda: torch._softmax_backward_data(g, y, axis, y.dtype, grad_input=out)


def log_softmax_grad(y, g, axis, out=None):
    return _calling(torch._log_softmax_backward_data, g, y, axis, y.dtype, out=out)


def cross_entropy_and_grad(x, labels, axis):
    x.requires_grad_()
    return lambda: torch.autograd.grad(torch.nn.functional.cross_entropy(x, labels), x)[0]


def rnnt_grad(saved, factors, out=None):
    return _calling(torch.mul, saved, factors.view(-1, 1, 1, 1), out=out)


def rnnt_loss_and_grad(logits, *rest):
    from torchaudio.functional import rnnt_loss

    logits.requires_grad_()
    return lambda: torch.autograd.grad(rnnt_loss(logits, *rest, blank=0), logits)[0]


torch_adapter = rnnt_loss_and_grad
