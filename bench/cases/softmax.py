"""softmax, log_softmax, their gradients, and logsumexp."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..case import (
    Case,
    Goal,
    against_plain,
    core,
    cost_of_option,
    featured,
    grouped,
    other_dtypes,
    small,
    sweep,
    with_options,
    with_out,
)
from ..inputs import between, large_matrix, normal, spelled

ATTENTION, IMAGE, VOCABULARY = (8, 12, 512, 512), (8, 21, 256, 256), (512, 32000)
IN_CACHES = (600, 100), (60, 1000), (1500, 197), (256, 1024), (2500, 400), (20_000, 100), (2000, 1000)
IN_CACHES += (12_000, 512), (25_000, 1000)
STREAMED = (25000, 10), (2**20, 10), (200_000, 33), (113_472, 197)
STREAMED += (250, 1000), (2000, 1000), (24000, 1024), (300, 50257)


def _case(op, shape, axis=-1):
    def build(dtype):
        if not op.endswith("grad"):
            return normal(shape, dtype), axis
        y = np.exp(normal(shape, np.float32))
        y /= y.sum(axis, keepdims=True)
        if op.startswith("log"):
            np.log(y, y)
        return y.astype(dtype, copy=False), normal(shape, dtype, 1), axis

    return Case(op, spelled(shape, axis), build)


MAKERS = {
    op: partial(_case, op)
    for op in ("softmax", "log_softmax", "softmax_grad", "log_softmax_grad", "logsumexp")
}
softmax, log_softmax, softmax_grad, log_softmax_grad, logsumexp = MAKERS.values()


def causal(make, shape):
    return with_options(make(shape), "causal", where=np.tri(*shape[-2:], dtype=bool))


def in_njit(shape):
    return Case(
        "njit_softmax",
        f"{spelled(shape)}, row by row",
        lambda dtype: (normal(shape, dtype),),
        group="features",
        goals=(Goal("plain Numba", ("numba",), 4),),
        twin=lambda reference, x: reference.softmax(x),
    )


def weighted_logsumexp(shape):
    return Case(
        "scipy_logsumexp",
        f"{spelled(shape)} with weights",
        lambda dtype: (normal(shape, dtype), abs(normal(shape, dtype, 1))),
        group="features",
        goals=(Goal("SciPy", ("numpy",), 5),),
        twin=lambda reference, a, b: reference.logsumexp(a + np.log(np.float64(b)), -1),
        featured=True,
    )


def against_streaming(shape):
    goal = Goal("streaming limit", ("ours/limit",), ours="ours/out")
    return replace(softmax_grad(shape), group="limits", goals=(goal,))


def against_rows(shape, group):
    goal = Goal("the same along rows", ("ours/transposed",), 0.8)
    return replace(logsumexp(shape, 0), dtype="float64", group=group, goals=(goal,))


def cases():
    yield from core(*map(softmax_grad, [(100, 100), (256, 1024), ATTENTION]))
    yield from against_plain(*map(softmax_grad, IN_CACHES))
    for make in (softmax, softmax_grad):
        yield from (featured(with_out(make(ATTENTION))), replace(make(ATTENTION), dtype="float16"))
        yield from (featured(make((256, 1024))), with_out(make(VOCABULARY)))
        yield from (featured(make(IMAGE, 1)), make((2**20, 10)))
        yield from other_dtypes(make((256, 32000)))
    yield from (softmax((2**24,)), featured(causal(softmax, ATTENTION)))
    for make in (log_softmax, log_softmax_grad):
        yield from (featured(with_out(make(VOCABULARY))), make((256, 1024)), make((2**20, 10)))
    for op, make in MAKERS.items():
        yield from small(make((32, 10)), make((32, 10), 0), causal(make, (32, 10)))
        if op != "logsumexp":
            yield from small(make((32, 10)), out=True)
            yield cost_of_option(make((2048, 1024)), "scale=", scale=0.125)
    sums = featured(logsumexp(VOCABULARY)), logsumexp((256, 1024)), logsumexp((2**20, 10))
    yield from grouped("features", sums, goals=(Goal("fastest peer", ("numpy", "torch", "jax"), 2.5),))
    yield replace(in_njit((256, 1000)), featured=True)
    yield from sweep(softmax)
    yield from small(
        *(with_options(make((32, 10)), "scale=", scale=0.125) for make in (softmax, log_softmax))
    )
    yield weighted_logsumexp((1000, 1000))
    yield from map(against_streaming, STREAMED)
    yield from (against_rows((2000, 2000), group) for group in ("limits", "features"))


def other_shapes(rng):
    for make in (softmax, softmax_grad):
        n, side = between(rng, 150, 600), between(rng, 100, 300)
        yield make((between(rng, 4e6, 24e6) // (12 * n * n) + 1, 12, n, n))
        yield make((between(rng, 4, 10), between(rng, 10, 30), side, side), 1)
        yield make((between(rng, 200, 400), between(rng, 700, 1400)))
        yield from (make(large_matrix(rng, 20_000, 60_000)), make(large_matrix(rng, 3, 15)))
    yield softmax(large_matrix(rng, 1000, 6000), 0)
    yield from (log_softmax(large_matrix(rng, 20_000, 60_000)), log_softmax(large_matrix(rng, 20, 300)))
    yield log_softmax_grad(large_matrix(rng, 20_000, 60_000))


def smoke():
    yield from core(softmax_grad((3, 10)), softmax_grad((32, 10)))
    yield from (replace(make((32, 10)), featured=True) for make in MAKERS.values())
    yield from (causal(softmax, (2, 9, 9)), in_njit((4, 100)))
    yield cost_of_option(softmax((32, 10)), "scale=", scale=0.125)
    yield from (weighted_logsumexp((8, 20)), against_streaming((32, 10)), against_rows((32, 10), "limits"))
