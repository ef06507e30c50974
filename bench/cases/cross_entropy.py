"""The cross-entropy loss, alone, with its gradient, and through the PyTorch adapter."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..case import Case, Goal, cost_of_option, featured, other_dtypes, small, with_options, with_out
from ..inputs import between, integers, large_matrix, normal, spelled, without_axis


def _case(op, shape, axis=-1):
    def build(dtype):
        return normal(shape, dtype), integers(0, shape[axis], without_axis(shape, axis)), axis

    return Case(op, spelled(shape, axis), build)


MAKERS = {op: partial(_case, op) for op in ("cross_entropy", "cross_entropy_and_grad")}
loss, loss_and_grad = MAKERS.values()


def through_torch(shape):
    return replace(
        _case("torch_cross_entropy", shape),
        group="features",
        goals=(Goal("PyTorch", ("torch",), 2.5),),
        twin=lambda reference, *arguments: reference.cross_entropy_and_grad(*arguments),
    )


def with_weights(make, shape):
    return with_options(make(shape), "weight=", weight=np.linspace(0.5, 2, shape[-1], dtype="f4"))


def weighted(shape):
    return cost_of_option(loss_and_grad(shape), "weight=", **with_weights(loss_and_grad, shape).options)


def cases():
    yield from (featured(with_out(loss_and_grad((2048, 32000)))), loss((512, 32000)))
    yield loss_and_grad((8, 21, 256, 256), 1)
    yield from other_dtypes(loss_and_grad((256, 32000)))
    yield from small(*(make((32, 10), axis) for make in MAKERS.values() for axis in (-1, 0)))
    yield from small(loss_and_grad((32, 10)), out=True)
    for make in MAKERS.values():
        yield from small(with_weights(make, (32, 10)))
        for option, value in (("label_smoothing", 0.1), ("ignore_index", 3), ("reduction", "sum")):
            yield from small(with_options(make((32, 10)), f"{option}=", **{option: value}))
    yield from (weighted((512, 32000)), featured(through_torch((2048, 32000))))
    yield cost_of_option(loss_and_grad((512, 32000)), "grad_scale=", grad_scale=1024.0)


def other_shapes(rng):
    yield loss_and_grad(large_matrix(rng, 20_000, 60_000))
    yield loss_and_grad((between(rng, 4, 10), between(rng, 10, 30), *[between(rng, 100, 300)] * 2), 1)


def smoke():
    yield from (loss_and_grad((8, 30)), weighted((8, 30)), through_torch((8, 30)))
