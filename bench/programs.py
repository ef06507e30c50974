"""Small programs around the ops, written once for any contender's functions."""

import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np

from .inputs import normal

BUSY = "beside a busy process"
# Large enough that a BLAS uses its threads, and small enough that the op's time still shows.
FACTORS = (256, 128), (128, 512)


def attention(softmax, q, k, v):
    return softmax(q @ k, -1) @ v


def decode(softmax, q, k, v):
    """One query for each head, over a cache that grows by a key at each step."""
    for n in range(1, k.shape[-1] + 1):
        mixed = softmax(q @ k[..., :n], -1) @ v[:, :n]
    return mixed


def gpt2_block(f, x, norms, bias, to_heads, from_heads, up, down):
    """Causal attention in heads of 64 and a perceptron, each after a layer norm. `f` has the formulas."""
    tokens = len(x)
    q, k, v = (f.layer_norm(x, *norms[:2]) @ to_heads).reshape(tokens, 3, -1, 64).transpose(1, 2, 0, 3)
    weights = f.causal_softmax(q @ k.swapaxes(1, 2), np.tri(tokens, dtype=bool), 64**-0.5)
    x = x + (weights @ v).swapaxes(0, 1).reshape(x.shape) @ from_heads
    return x + f.biased_gelu(f.layer_norm(x, *norms[2:]) @ up, bias) @ down


def sinkhorn(f, cost):
    """The columns' potential after ten iterations in the log domain, with every marginal 1."""
    columns = np.zeros(cost.shape[1], cost.dtype)
    for _ in range(10):
        columns = f.sinkhorn(cost, f.sinkhorn(cost, columns)[:, None], 0)
    return columns


def training_step(ops, table, weights, tokens, labels):
    """The loss's gradients for an embedding table and a linear layer."""
    hidden = ops.index_select(table, tokens, 0)
    _, logits_grad = ops.cross_entropy_and_grad(hidden @ weights, labels, -1)
    return hidden.T @ logits_grad, ops.index_select_grad(table.shape, tokens, logits_grad @ weights.T, 0)


def _numpy_factors():
    return [normal(shape, "f4") for shape in FACTORS]


def _torch_factors():
    import torch

    return map(torch.from_numpy, _numpy_factors())


NUMPY_PRODUCTS = "between NumPy's products"
PRODUCTS = {NUMPY_PRODUCTS: _numpy_factors, "between PyTorch's products": _torch_factors}


def after_a_product(call, setting):
    a, b = PRODUCTS[setting]()

    def both():
        a @ b
        return call()

    return both


@contextmanager
def busy_process():
    """Keep one core busy. The loop ends by itself if this process is killed."""
    loop = f"import os\nprint(flush=True)\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"
    with subprocess.Popen([sys.executable, "-c", loop], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()
