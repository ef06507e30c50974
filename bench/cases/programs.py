"""Ops inside a program, where threads share the cores with a BLAS or with another process."""

from dataclasses import replace

import numpy as np

from .. import formulas, programs
from ..case import Case, Goal, grouped
from ..inputs import integers, normal
from . import fuse
from .copysign import copysign
from .cross_entropy import loss_and_grad
from .index_select import select_grad
from .softmax import softmax

ONE_THREAD = Goal("our one thread", ("ours/one thread",), 0.9)


def attention(queries, keys, width=64):
    def build(dtype):
        q = normal((queries, width), dtype) / width**0.5
        return q, normal((width, keys), dtype, 1), normal((keys, width), dtype, 2)

    return Case(
        "attention",
        f"in NumPy, scores ({queries}, {keys})",
        build,
        goals=(Goal("NumPy/SciPy", ("numpy",), 1.3), ONE_THREAD),
        twin=lambda reference, *arrays: programs.attention(reference.softmax, *arrays),
    )


def training_step(tokens, words, width):
    def build(dtype):
        table, weights = normal((words, width), dtype), normal((width, words), dtype, 1) / width**0.5
        return table, weights, *integers(0, words, (2, tokens))

    return Case(
        "training_step",
        f"in NumPy, {tokens} tokens of {words} words, width {width}",
        build,
        goals=(Goal("NumPy/SciPy", ("numpy",), 1), ONE_THREAD),
        twin=programs.training_step,
    )


def decode(steps, heads=12, width=64):
    def build(dtype):
        q = normal((heads, 1, width), dtype) / width**0.5
        return q, normal((heads, width, steps), dtype, 1), normal((heads, steps, width), dtype, 2)

    return Case(
        "decode",
        f"in NumPy, {steps} steps of {heads} heads",
        build,
        goals=(Goal("NumPy/SciPy", ("numpy",), 1.2),),
        twin=lambda reference, *arrays: programs.decode(reference.softmax, *arrays),
    )


def _fused_program(op, label, build):
    def twin(reference, *arrays):
        return getattr(programs, op)(formulas.written_with(np), *map(np.float64, arrays))

    return Case(op, label, build, goals=(Goal("NumPy/SciPy", ("numpy",), 1), ONE_THREAD), twin=twin)


def gpt2_block(tokens, width):
    def build(dtype):
        shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
        matrices = (normal(shape, dtype, seed) / shape[0] ** 0.5 for seed, shape in enumerate(shapes, 1))
        return (
            normal((tokens, width), dtype),
            normal((4, width), dtype, 5),
            normal(4 * width, dtype, 6),
            *matrices,
        )

    return _fused_program("gpt2_block", f"in NumPy with fuse, {tokens} tokens, width {width}", build)


def sinkhorn(points):
    label = f"in NumPy with fuse, {points} points"
    return _fused_program("sinkhorn", label, lambda dtype: (abs(normal((points, points), dtype)),))


def within(setting, case, peers=()):
    return replace(case, label=f"{case.label} {setting}", setting=setting, goals=(*peers, ONE_THREAD))


def idle_after(case):
    return replace(case, label=f"{case.label} alone, then idle", idle=True, goals=(ONE_THREAD,))


def cases():
    whole = attention(1024, 1024), attention(256, 512), attention(300, 450), attention(2048, 4096)
    whole += decode(400), training_step(512, 2000, 128), gpt2_block(256, 768), sinkhorn(1000)
    yield from grouped("programs", whole, featured=True)
    ops = softmax((256, 512)), softmax((1024, 1024)), copysign((2**20,))
    ops += select_grad((8000, 128), 8000), loss_and_grad((512, 4000))
    for setting in (*programs.PRODUCTS, programs.BUSY):
        yield from grouped("programs", (within(setting, case) for case in ops))
    yield from grouped("programs", [idle_after(softmax((1024, 1024)))])
    fused = (fuse.fused(name, fuse.IN_CACHE) for name in ("gelu", "layer_norm", "sinkhorn"))
    yield from grouped("programs", (within(programs.NUMPY_PRODUCTS, case, fuse.PEERS) for case in fused))


def smoke():
    whole = attention(8, 10), decode(5), training_step(8, 30, 7), gpt2_block(20, 64), sinkhorn(20)
    yield from grouped("programs", whole, featured=True)
    settings = [within(setting, softmax((32, 10))) for setting in (*programs.PRODUCTS, programs.BUSY)]
    yield from grouped("programs", (*settings, idle_after(softmax((32, 10)))))
