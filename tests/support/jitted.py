"""The table's ops, called from `@njit` functions."""

from functools import cache

import numba
import numpy as np

import numba_kernels as nk
from numba_kernels._core.overloads import offered

from .ops import OPS

JITTED_OPS = [op for op in OPS if getattr(nk, op.name) in offered]


@cache
def _compiled(name, parameters, constants):
    """Numba takes no `**keywords`, so the caller is written out."""
    given = [key if name == "copysign" else f"{key}={key}" for key, _ in parameters]
    given += [f"{key}={value!r}" for key, value in constants]
    function = eval(f"lambda {', '.join(dict(parameters))}: nk.{name}({', '.join(given)})", {"nk": nk})
    return numba.njit([tuple(kind for _, kind in parameters)])(function)


def _widest_type(name, value):
    if not isinstance(value, np.ndarray):
        return numba.typeof(value)
    return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, "A", readonly=name != "out")


def call_jitted(name, /, **arguments):
    """Call an op from compiled code. Arrays are typed as of any layout, so that all share one compile."""
    constants = tuple((key, value) for key, value in arguments.items() if isinstance(value, str))
    values = {key: value for key, value in arguments.items() if not isinstance(value, str)}
    parameters = tuple((key, _widest_type(key, value)) for key, value in values.items())
    return _compiled(name, parameters, constants)(*values.values())
