"""This package, or another checkout of it, through public calls. What a checkout lacks is not offered."""

from functools import cache, wraps

import numba
import numpy as np
from scipy import special

import numba_kernels as nk

from .. import everyday, formulas, graphs, programs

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


def decode(*arrays):
    return lambda: programs.decode(nk.softmax, *arrays)


def scipy_logsumexp(a, b):
    from numba_kernels.scipy import logsumexp

    return lambda: logsumexp(a, -1, b)


def _with_formulas(prepare):
    """Give `prepare` the fused formulas as its first argument."""
    return lambda *args: prepare(_fused_formulas(), *args) if hasattr(nk, "fuse") else None


@cache
def _fused_formulas():
    return formulas.written_with(np, nk.logsumexp, nk.fuse)


@_with_formulas
def gpt2_block(fused, *arrays):
    return lambda: programs.gpt2_block(fused, *arrays)


@_with_formulas
def sinkhorn(fused, cost):
    return lambda: programs.sinkhorn(fused, cost)


@_with_formulas
def fuse(fused, name, *arrays):
    formula = getattr(fused, name)
    return lambda: formula(*arrays)


@_with_formulas
def fuse_unfused(fused, name, *arrays):
    formula = getattr(fused, name).__wrapped__
    return lambda: formula(*arrays)


@_with_formulas
def fuse_grad(fused, name, out_grad, *arrays):
    formula, every = getattr(fused, name), tuple(range(len(arrays)))
    return lambda: formula.grad(*arrays, out_grad=out_grad, argnums=every)


def fuse_everyday(name, *arrays):
    formula = getattr(everyday.written_with(np, special, nk.fuse), name)
    return lambda: formula(*arrays)


def fuse_poisson(*arrays):
    formula = everyday.written_with(np, special, nk.fuse).poisson
    return lambda: formula.value_and_grad(*arrays)


def fuse_function(name, *arrays):
    fused = nk.fuse(everyday.ufunc_named(name))
    return lambda: fused(*arrays)


def fuse_closed_over(x, w):
    fused = nk.fuse(lambda x: x * w + 1)
    return lambda: fused(x)


@_with_formulas
def softmax_fused(fused, x, axis):
    return lambda: fused.softmax(x)


@_with_formulas
def njit_fuse(fused, name, x):
    formula = getattr(fused, name)

    @numba.njit
    def rows(x, out):
        for row in range(len(x)):
            formula(x[row], out=out[row])
        return out

    out = np.empty_like(x)
    return lambda: rows(x, out)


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
