"""This package, through its public calls."""

import numba
import numpy as np

import numba_kernels as nk

load = unload = np.asarray
use_threads = numba.set_num_threads


def _contender(function, pick=None):
    def prepare(*args, out=None, **options):
        if out is not None:
            options["out"] = out
        if pick is not None:
            return lambda: function(*args, **options)[pick]
        return (lambda: function(*args, **options)) if options else lambda: function(*args)

    return prepare


copysign = _contender(nk.copysign)
copysign_grad = _contender(nk.copysign_grad, 0)
index_select = _contender(nk.index_select)
index_select_grad = _contender(nk.index_select_grad)
index_select_strided_grad = _contender(nk.index_select_strided_grad)
softmax = _contender(nk.softmax)
log_softmax = _contender(nk.log_softmax)
softmax_grad = _contender(nk.softmax_grad)
log_softmax_grad = _contender(nk.log_softmax_grad)
cross_entropy_and_grad = _contender(nk.cross_entropy_and_grad, 1)
rnnt_grad = _contender(nk.rnnt_grad)
rnnt_loss_and_grad = _contender(nk.rnnt_loss_and_grad, 1)


def torch_adapter(*arrays):
    import torch

    from numba_kernels.torch import rnnt_loss

    logits, *rest = map(torch.from_numpy, arrays)
    logits.requires_grad_()
    return lambda: torch.autograd.grad(rnnt_loss(logits, *rest, blank=0), logits)[0]
