"""index_select and its gradient."""

from dataclasses import replace

import numpy as np

from ..case import Case, featured, other_dtypes, small, with_options, with_out
from ..inputs import between, integers, large_matrix, normal, spelled

EMBEDDINGS = (50257, 768)


def _picks(shape, count, axis):
    unit = "indices" if len(shape) == 1 else ("rows", "columns")[axis] if axis < 2 else f"along axis {axis}"
    return f"{spelled(shape)}, {count:,} {unit}"


def select(shape, count=None, axis=0):
    axis, count = axis % len(shape), count or shape[axis]

    def build(dtype):
        return normal(shape, dtype), integers(0, shape[axis], count), axis

    return Case("index_select", _picks(shape, count, axis), build)


def select_grad(shape, count=None, axis=0, zipf=False):
    axis, count = axis % len(shape), count or shape[axis]

    def build(dtype):
        n = shape[axis]
        index = (np.random.default_rng(7).zipf(1.2, count) - 1) % n if zipf else integers(0, n, count)
        return shape, index, normal((*shape[:axis], count, *shape[axis + 1 :]), dtype), axis

    return Case("index_select_grad", _picks(shape, count, axis) + ", Zipf" * zipf, build)


def accumulate(shape, count):
    case = with_options(select_grad(shape, count), "accumulated", accumulate=True)
    return replace(case, destination=lambda dtype: np.zeros(shape, dtype))


MAKERS = {"index_select": select, "index_select_grad": select_grad}


def cases():
    for make in (select, select_grad):
        yield from (featured(with_out(make(EMBEDDINGS, 16384))), make((4096, 4096), 2048, axis=1))
    yield from (select_grad((100000, 64), 10**6), featured(select_grad((100000, 64), 10**6, zipf=True)))
    yield select_grad((10**6,), 4 * 10**6)
    yield from other_dtypes(select(EMBEDDINGS, 16384), select_grad(EMBEDDINGS, 16384))
    for make in (select, select_grad):
        yield from small(make((32, 10)), make((32, 10), axis=1))
        yield from small(make((32, 10)), out=True)
    yield from small(accumulate((32, 10), 32))


def other_shapes(rng):
    for make in (select, select_grad):
        yield make(shape := large_matrix(rng, 200, 1500), between(rng, shape[0] / 3, shape[0]))
        yield make(shape := large_matrix(rng, 1000, 6000), between(rng, shape[1] / 3, shape[1]), axis=1)
    yield select_grad((between(rng, 3e4, 2e5), between(rng, 24, 100)), between(rng, 2e5, 5e5), zipf=True)
    yield select_grad((between(rng, 3e5, 3e6),), between(rng, 2e6, 6e6))


def smoke():
    yield from (select_grad((50, 7), 20), select((50, 7), 20))
    yield from small(select((32, 10)), out=True)
    yield from small(accumulate((32, 10), 32))
