"""Small programs around the ops, written once for any contender's functions."""

import os
import subprocess
import sys
from contextlib import contextmanager

from .inputs import normal

BUSY = "beside a busy process"
# Large enough that a BLAS uses its threads, and small enough that the op's time still shows.
FACTORS = (256, 128), (128, 512)


def attention(softmax, q, k, v):
    return softmax(q @ k, -1) @ v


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


PRODUCTS = {"between NumPy's products": _numpy_factors, "between PyTorch's products": _torch_factors}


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
