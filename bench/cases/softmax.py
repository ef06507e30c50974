"""softmax, log_softmax, their gradients, and logsumexp."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..case import (
    Case,
    Goal,
    cost_of_option,
    featured,
    grouped,
    other_dtypes,
    small,
    sweep,
    with_limit,
    with_options,
    with_out,
)
from ..inputs import between, large_matrix, normal, spelled

ATTENTION, IMAGE, VOCABULARY = (8, 12, 512, 512), (8, 21, 256, 256), (512, 32000)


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


def cases():
    for make, with_extras in ((softmax, with_out), (softmax_grad, with_limit)):
        yield from (featured(with_extras(make(ATTENTION))), replace(make(ATTENTION), dtype="float16"))
        yield from (featured(make((256, 1024))), with_extras(make(VOCABULARY)))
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
    yield from (make((32, 10)) for make in MAKERS.values())
    yield from (causal(softmax, (2, 9, 9)), in_njit((4, 100)))
    yield cost_of_option(softmax((32, 10)), "scale=", scale=0.125)
