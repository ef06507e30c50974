"""index_select, its strided form, and their gradients."""

from dataclasses import replace

import numpy as np

from ..case import Case, featured, other_dtypes, small, with_options, with_out
from ..inputs import between, integers, large_matrix, normal, spelled, without_axis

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


def strided(shape, axis=0):
    axis %= len(shape)
    return Case("index_select_strided", spelled(shape, axis), lambda dtype: (normal(shape, dtype), 0, axis))


def strided_grad(shape, axis=0):
    axis %= len(shape)

    def build(dtype):
        return shape, min(1, shape[axis] - 1), normal(without_axis(shape, axis), dtype), axis

    return Case("index_select_strided_grad", spelled(shape, axis), build)


MAKERS = {
    "index_select": select,
    "index_select_grad": select_grad,
    "index_select_strided": strided,
    "index_select_strided_grad": strided_grad,
}


def cases():
    yield with_out(strided_grad((64, 512, 512), 1))
    yield featured(with_out(strided_grad((2**22, 4), 1)))
    for make in (select, select_grad):
        yield from (featured(with_out(make(EMBEDDINGS, 16384))), make((4096, 4096), 2048, axis=1))
    yield from (select_grad((100000, 64), 10**6), featured(select_grad((100000, 64), 10**6, zipf=True)))
    yield select_grad((10**6,), 4 * 10**6)
    yield from other_dtypes(select(EMBEDDINGS, 16384), select_grad(EMBEDDINGS, 16384))
    yield from other_dtypes(strided_grad((2**22, 4), 1))
    for make in (select, select_grad, strided_grad):
        yield from small(make((32, 10)), make((32, 10), axis=1))
        yield from small(make((32, 10)), out=True)
    yield from small(strided((32, 10)), accumulate((32, 10), 32))


def other_shapes(rng):
    for make in (select, select_grad):
        yield make(shape := large_matrix(rng, 200, 1500), between(rng, shape[0] / 3, shape[0]))
        yield make(shape := large_matrix(rng, 1000, 6000), between(rng, shape[1] / 3, shape[1]), axis=1)
    yield select_grad((between(rng, 3e4, 2e5), between(rng, 24, 100)), between(rng, 2e5, 5e5), zipf=True)
    yield select_grad((between(rng, 3e5, 3e6),), between(rng, 2e6, 6e6))
    yield strided_grad(large_matrix(rng, 3, 9), 1)


def smoke():
    yield from (featured(with_out(strided_grad((90, 4), 1))), select_grad((50, 7), 20), select((50, 7), 20))
    yield from small(select((32, 10)), out=True)
    yield from small(accumulate((32, 10), 32))
