"""`fuse` on short axes, on formulas from science, and on each elementary function alone."""

from dataclasses import replace

import numpy as np
from scipy import special

from .. import everyday
from ..case import Case, Goal
from ..inputs import integers, normal, spelled

NUMPY, JAX = Goal("NumPy", ("numpy",), 1), Goal("jax.jit", ("jax",), 0.6)
#: Each function's usual range, for each of its operands.
RANGES = {
    **dict.fromkeys(["radians", "degrees", "tan", "arctan", "sinh", "cosh", "arcsinh", "cbrt"], ((-5, 5),)),
    **dict.fromkeys(["trunc", "signbit", "erfc", "ndtr", "log_ndtr", "log_expit"], ((-5, 5),)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], ((-0.99, 0.99),)),
    **dict.fromkeys(
        ["arctan2", "hypot", "fmax", "fmin", "heaviside"],
        (
            (-5, 5),
            (-5, 5),
        ),
    ),
    **dict.fromkeys(
        ["remainder", "floor_divide", "xlog1py"],
        (
            (-50, 50),
            (0.5, 5),
        ),
    ),
    "arccosh": ((1, 10),),
    "logit": ((0.01, 0.99),),
    "gammaln": ((0.5, 50),),
}


def _uniform(shape, dtype, bounds, seed):
    return np.random.default_rng(seed).uniform(*bounds, shape).astype(dtype)


def _value(reference, name, *arrays):
    return getattr(everyday.written_with(np, special), name)(*map(np.float64, arrays))


def _formula(name, shapes, group, bounds=None):
    def build(dtype):
        if bounds:
            return name, *(_uniform(shape, dtype, bounds, seed) for seed, shape in enumerate(shapes))
        return name, *(normal(shape, dtype, seed) for seed, shape in enumerate(shapes))

    label = f"{name} {spelled(shapes[0])}"
    return Case("fuse_everyday", label, build, group=group, goals=(NUMPY, JAX), twin=_value)


def on_short_axes(name, *shapes):
    return _formula(name, shapes, "stencils")


def per_channel(*shape):
    return on_short_axes("per_channel", shape, shape[-1:], shape[-1:])


def poisson(rows, columns):
    def build(dtype):
        counts = integers(0, 9, rows).astype(dtype)
        return normal(columns, dtype, 1), normal((rows, columns), dtype), counts

    def twin(reference, *arrays):
        return everyday.poisson_by_hand(*map(np.float64, arrays))

    return Case(
        "fuse_poisson", spelled((rows, columns)), build, group="science", goals=(NUMPY, JAX), twin=twin
    )


def from_science(size):
    yield replace(_formula("haversine", [(size,)] * 4, "science", (-80, 80)), featured=True)
    yield _formula("black_scholes", [(size,)] * 3, "science", (0.5, 2))
    yield _formula("nearest_centre", [(size // 10, 8), (16, 8)], "science")
    yield poisson(size // 4, 16)


def function(name, size, dtype):
    def build(dtype):
        return name, *(_uniform(size, dtype, bounds, seed) for seed, bounds in enumerate(RANGES[name]))

    def twin(reference, name, *arrays):
        return everyday.ufunc_named(name)(*arrays)

    return Case("fuse_function", name, build, dtype=dtype, group="functions", goals=(NUMPY,), twin=twin)


def closed_over(size):
    return Case(
        "fuse_closed_over",
        f"x * w + 1, {spelled((size,))}",
        lambda dtype: (normal(size, dtype), normal(size, dtype, 1)),
        group="features",
        goals=(replace(NUMPY, target=2),),
        twin=lambda reference, x, w: np.float64(x) * w + 1,
    )


MAKERS = {}


def cases():
    yield from (per_channel(1000, 1000, 3), per_channel(300_000, 6), per_channel(20_000, 100))
    yield from (on_short_axes("sum_of_squares", (10**6, 3)), on_short_axes("box_areas", (700_000, 4)))
    yield from (on_short_axes("laplacian_2d", shape) for shape in [(2000, 32, 32), (15_000, 100)])
    yield replace(on_short_axes("laplacian_3d", (140, 140, 140)), featured=True)
    yield on_short_axes("laplacian_3d", (600, 50, 50))
    yield on_short_axes("overlaps", (1400, 4), (1400, 4))
    yield from from_science(10**6)
    yield from (function(name, 10**6, dtype) for name in RANGES for dtype in ("float32", "float64"))
    yield closed_over(2**21)


def other_shapes(rng):
    return ()


def smoke():
    yield from (per_channel(90, 3), on_short_axes("laplacian_2d", (9, 40)))
    yield from (poisson(90, 4), function("arctan2", 90, "float32"), closed_over(90))
