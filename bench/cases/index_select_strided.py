"""index_select_strided and its gradient."""

from ..case import Case, core, featured, other_dtypes, small, with_out
from ..inputs import large_matrix, normal, spelled, without_axis


def strided(shape, axis=0):
    axis %= len(shape)
    return Case("index_select_strided", spelled(shape, axis), lambda dtype: (normal(shape, dtype), 0, axis))


def strided_grad(shape, axis=0):
    axis %= len(shape)

    def build(dtype):
        return shape, min(1, shape[axis] - 1), normal(without_axis(shape, axis), dtype), axis

    return Case("index_select_strided_grad", spelled(shape, axis), build)


MAKERS = {"index_select_strided": strided, "index_select_strided_grad": strided_grad}


def cases():
    yield from core(*(strided_grad((rows, 4), 1) for rows in (2500, 2**16, 2**22)))
    yield with_out(strided_grad((64, 512, 512), 1))
    yield featured(with_out(strided_grad((2**22, 4), 1)))
    yield from other_dtypes(strided_grad((2**22, 4), 1))
    yield from small(strided((32, 10)), strided_grad((32, 10)), strided_grad((32, 10), axis=1))
    yield from small(strided_grad((32, 10)), out=True)


def other_shapes(rng):
    yield strided_grad(large_matrix(rng, 3, 9), 1)


def smoke():
    yield featured(with_out(strided_grad((90, 4), 1)))
    yield from core(strided_grad((9, 4), 1), strided_grad((90, 4), 1))
