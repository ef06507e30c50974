"""`copysign_ufunc`: the same vector loop as `copysign`, registered as a real `numpy.ufunc`."""

from __future__ import annotations

import contextlib
from functools import cache

import numpy as np

from .._kernels.copysign import ufunc_loop
from .._runtime import internals
from .._runtime.jit import Compiled, cached_dispatcher
from .._runtime.pointers import PointerType
from .._runtime.ufuncs import binary_ufunc

_DOC = """Give the magnitude of x1 the sign of x2, element by element.

The ufunc behind `numba_kernels.copysign`, with same-type loops for bool, the integers, float16,
float32 and float64. Unlike `copysign`, it promotes two different integer dtypes as NumPy does."""

# NumPy takes the first loop that both inputs cast to safely.
_TYPE_CODES = "?bBhHiIlLqQefd"
# The loops' machine code lives as long as these do.
_loops: list[Compiled] = []


@cache
def _build() -> np.ufunc:
    dispatcher = cached_dispatcher(ufunc_loop, no_cfunc_wrapper=False)
    addresses = []
    for dtype in map(np.dtype, _TYPE_CODES):
        signature = (*[PointerType("int64")] * 3, PointerType(dtype.name))
        _loops.append(Compiled(dispatcher, signature))
        addresses.append((dtype, internals.native_address(dispatcher, signature, c_abi=True)))
    ufunc = binary_ufunc("copysign_ufunc", _DOC, addresses)
    # Pickle finds a ufunc by name. Before NumPy 2.2 it searches the imported modules for it.
    with contextlib.suppress(AttributeError):
        ufunc.__module__ = "numba_kernels"
    return ufunc


def build_ufunc() -> np.ufunc:
    """The one ufunc object, built on first use."""
    with internals.compiler_lock:
        return _build()
