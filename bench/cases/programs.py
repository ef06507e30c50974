"""Ops inside a program, where threads share the cores with a BLAS or with another process."""

from dataclasses import replace

from .. import programs
from ..case import Case, Goal, grouped
from ..inputs import integers, normal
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


def within(setting, case):
    return replace(case, label=f"{case.label} {setting}", setting=setting, goals=(ONE_THREAD,))


def idle_after(case):
    return replace(case, label=f"{case.label} alone, then idle", idle=True, goals=(ONE_THREAD,))


def cases():
    whole = attention(256, 512), attention(1024, 1024), attention(2048, 4096), training_step(512, 2000, 128)
    yield from grouped("programs", whole, featured=True)
    ops = softmax((256, 512)), softmax((1024, 1024)), copysign((2**20,))
    ops += select_grad((8000, 128), 8000), loss_and_grad((512, 4000))
    for setting in (*programs.PRODUCTS, programs.BUSY):
        yield from grouped("programs", (within(setting, case) for case in ops))
    yield from grouped("programs", [idle_after(softmax((1024, 1024)))])


def smoke():
    yield from grouped("programs", (attention(8, 10), training_step(8, 30, 7)), featured=True)
    settings = [within(setting, softmax((32, 10))) for setting in (*programs.PRODUCTS, programs.BUSY)]
    yield from grouped("programs", (*settings, idle_after(softmax((32, 10)))))
