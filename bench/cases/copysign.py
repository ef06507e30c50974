"""copysign and its gradient."""

from dataclasses import replace

from ..case import Case, core, featured, other_dtypes, small, sweep, with_options, with_out
from ..inputs import large_matrix, normal, spelled


def copysign(shape, y_shape=None):
    """A `y_shape` of () stands for a Python scalar."""

    def build(dtype):
        return normal(shape, dtype), -1.0 if y_shape == () else normal(y_shape or shape, dtype, 1)

    operand = "" if y_shape is None else f" with {y_shape or 'a scalar'}"
    return Case("copysign", spelled(shape) + operand, build)


def copysign_grad(shape, x_shape=None, y_shape=None):
    def build(dtype):
        y = copysign(shape, y_shape).build(dtype)[1]
        return normal(x_shape or shape, dtype), y, normal(shape, dtype, 2)

    label = copysign(shape, y_shape).label + (f" summed to {x_shape}" if x_shape else "")
    return Case("copysign_grad", label, build, checked=0)


MAKERS = {"copysign": copysign, "copysign_grad": copysign_grad}


def cases():
    yield from core(*(copysign((size,)) for size in (10_000, 2**18, 2**24)))
    for make in MAKERS.values():
        yield featured(with_out(make((2**24,))))
        yield replace(make((2**24,)), dtype="float16")
        yield from other_dtypes(make((2**23,)))
        yield from small(*(make((32, 10), y_shape=y_shape) for y_shape in (None, (10,), ())))
        yield from small(make((32, 10)), out=True)
    yield from (copysign((2**18,)), with_out(copysign((4096, 4096), (4096,))))
    yield copysign_grad((4096, 4096), (4096,))
    yield from small(copysign_grad((32, 10), (10,)))
    yield from small(_masked(copysign((32, 10)), normal((32, 10), "f4", 3) > 0))
    yield from sweep(copysign)


def _masked(case, where):
    """Entries that `where` leaves out keep what the destination held."""
    case = with_options(case, "where=", where=where)
    return replace(case, destination=lambda dtype: normal(where.shape, dtype, 4))


def other_shapes(rng):
    yield copysign(large_matrix(rng, 100, 10_000))
    yield copysign(shape := large_matrix(rng, 100, 10_000), shape[1:])
    yield copysign_grad(large_matrix(rng, 100, 10_000))


def smoke():
    yield from core(copysign((100,)), copysign((1000,)))
    yield from (featured(with_out(copysign((1000,)))), copysign_grad((1000,)))
    yield from sweep(copysign)[:2]
