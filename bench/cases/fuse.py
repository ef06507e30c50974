"""Fused formulas and their gradients. A case's first argument is a name in `formulas.py`."""

from dataclasses import replace

import numpy as np

from .. import formulas
from ..case import Case, Goal, grouped
from ..inputs import normal, spelled
from .softmax import softmax

SIZES = IN_CACHE, IN_MEMORY = (256, 1024), (4096, 3072)
PEERS = Goal("NumPy", ("numpy",), 1), Goal("jax.jit", ("jax",), 1), Goal("torch.compile", ("inductor",), 1)


def _row(shape, dtype, seed):
    return normal(shape[-1:], dtype, seed)


def _positive(shape, dtype, seed):
    return abs(normal(shape, dtype, seed)) + 0.01


def _tiny(shape, dtype, seed):
    """Weights that Adam's step changes by enough for the check to see."""
    return normal(shape, dtype, seed) / 1024


OPERANDS = {
    "gelu": (normal,),
    "swiglu": (normal, normal),
    "mish": (normal,),
    "huber": (normal, normal),
    "layer_norm": (normal, _row, _row),
    "rms_norm": (normal, _row),
    "batch_norm": (normal, _row, _row),
    "sinkhorn": (_positive, _row),
    "kl": (_positive, _positive),
    "adam": (_tiny, normal, normal, _positive),
}
ONE_FOR_EACH_ROW = ("huber", "sinkhorn", "kl")


def _value(reference, name, *arrays):
    return getattr(formulas.written_with(np), name)(*map(np.float64, arrays))


def _gradients(reference, name, out_grad, *arrays):
    import torch

    inputs = [torch.from_numpy(np.float64(array)).requires_grad_() for array in arrays]
    values = getattr(formulas.written_with(torch, torch.logsumexp), name)(*inputs)
    values = values if isinstance(values, tuple) else (values,)
    grads = torch.autograd.grad(values, inputs, [torch.from_numpy(np.float64(out_grad))] * len(values))
    return tuple(grad.numpy() for grad in grads)


def fused(name, shape):
    def build(dtype):
        return name, *(make(shape, dtype, seed) for seed, make in enumerate(OPERANDS[name]))

    return Case("fuse", f"{name} {spelled(shape)}", build, group="fuse", goals=PEERS, twin=_value, checked=0)


def gradient(name, shape):
    """For every operand. The second argument is the gradient of each result."""
    forward = fused(name, shape)

    def build(dtype):
        return (
            name,
            normal(shape[:-1] if name in ONE_FOR_EACH_ROW else shape, dtype, 9),
            *forward.build(dtype)[1:],
        )

    # Adam passes the gradient of its first operand straight through.
    changes = {"goals": PEERS[1:2], "twin": _gradients, "checked": int(name == "adam")}
    return replace(forward, op="fuse_grad", group="gradients", build=build, **changes)


def small(name):
    return replace(fused(name, (32, 10)), group="small", goals=(Goal("undecorated", ("ours/unfused",), 0.8),))


def written_out_softmax(shape):
    goal = Goal("nk.softmax", ("ours",), 0.7, "ours/fused")
    return replace(softmax(shape), label=f"{spelled(shape)} fused", group="features", goals=(goal,))


def in_njit(name, shape):
    case, goal = fused(name, shape), Goal("plain Numba", ("numba",), 4)
    return replace(case, op="njit_fuse", label=f"{case.label}, row by row", group="features", goals=(goal,))


MAKERS = {}


def cases():
    for name in OPERANDS:
        for make in (fused, gradient):
            yield make(name, IN_CACHE)
            yield replace(make(name, IN_MEMORY), featured=name in ("gelu", "layer_norm"))
    yield from map(small, OPERANDS)
    yield from map(written_out_softmax, ((100_000, 10), (1000, 1000), (32, 32_000)))
    yield from (replace(in_njit("gelu", (256, 1000)), featured=True), in_njit("mish", (256, 1000)))


def other_shapes(rng):
    return ()


def smoke():
    """`torch.compile` takes seconds for each formula, so it gets one."""
    yield replace(fused("gelu", (8, 20)), featured=True)
    yield from grouped("fuse", (fused(name, (8, 20)) for name in ("sinkhorn", "adam")), goals=PEERS[:2])
    yield from (gradient("layer_norm", (8, 20)), small("gelu"))
    yield from (written_out_softmax((8, 20)), in_njit("gelu", (8, 20)))
