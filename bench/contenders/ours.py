"""This package, or another checkout of it, through public calls. What a checkout lacks is not offered."""

from functools import wraps

import numba
import numpy as np

import numba_kernels as nk

from .. import graphs, programs

load = unload = np.asarray


def use_threads(count):
    if hasattr(nk, "set_num_threads"):
        nk.set_num_threads(count)
    else:
        numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))


def __getattr__(op):
    """Every public function, with its own signature."""
    function = getattr(nk, op)

    @wraps(function)
    def prepare(*args, **options):
        return (lambda: function(*args, **options)) if options else lambda: function(*args)

    prepare.function = function
    return prepare


def attention(*arrays):
    return lambda: programs.attention(nk.softmax, *arrays)


def training_step(*arrays):
    return lambda: programs.training_step(nk, *arrays)


def njit_softmax(x):
    @numba.njit
    def rows(x, out):
        for row in range(len(x)):
            nk.softmax(x[row], out=out[row])
        return out

    out = np.empty_like(x)
    try:
        rows(x, out)
    except numba.TypingError as error:
        if "Unknown attribute 'softmax'" in str(error):
            return None
        raise
    return lambda: rows(x, out)


def _with_backward(name, arrays, **options):
    import torch

    import numba_kernels.torch

    if (loss := getattr(numba_kernels.torch, name, None)) is None:
        return None
    logits, *rest = map(torch.from_numpy, arrays)
    logits.requires_grad_()
    return lambda: torch.autograd.grad(loss(logits, *rest, **options), logits)[0]


def torch_adapter(*arrays):
    return _with_backward("rnnt_loss", arrays, blank=0)


def torch_joiner(*arrays):
    import torch

    import numba_kernels.torch

    if (loss := getattr(numba_kernels.torch, "rnnt_joiner_loss", None)) is None:
        return None
    layer = [torch.from_numpy(array).requires_grad_() for array in arrays[:4]]
    rest = list(map(torch.from_numpy, arrays[4:]))
    return lambda: (total := loss(*layer, *rest), torch.autograd.grad(total, layer))


def torch_cross_entropy(logits, labels, axis):
    return _with_backward("cross_entropy", (logits, labels))


def torch_ctc_loss(*arrays):
    import torch

    import numba_kernels.torch

    if (ctc_loss := getattr(numba_kernels.torch, "ctc_loss", None)) is None:
        return None
    logits, *rest = map(torch.from_numpy, arrays)

    def loss():
        return ctc_loss(logits.log_softmax(-1).transpose(0, 1), *rest, reduction="sum") / len(logits)

    logits.requires_grad_()
    return lambda: torch.autograd.grad(loss(), logits)[0]


def weighted_segment_sum(*arguments):
    return (lambda: graphs.weighted_sum(nk, *arguments)) if hasattr(nk, "segment_sum") else None


def graph_attention(*arrays):
    return (lambda: graphs.attention(nk, *arrays)) if hasattr(nk, "segment_sum") else None


def graph_attention_unfused(*arrays):
    return lambda: graphs.attention_by_gather_and_scatter(nk, *arrays)


def maximum_at(*arguments):
    import numba_kernels.numpy

    function = getattr(numba_kernels.numpy, "maximum_at", None)
    return function and (lambda: graphs.peaks(function, *arguments))
