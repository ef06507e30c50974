"""Python's half of `python_host.py`: what it is asked during a call, and the built-in that starts one."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import int64
from numpy.typing import NDArray

from .._compiler.compiled import Compiled, keep_for_ever
from .._simd.pointer import WORDS
from . import calls, memory, numpy_api, python_host, settings, team, threads
from .python_entry import enter, fill_and_run
from .python_host import Interpreter, host_in_python
from .signatures import COLD, ZEROED, Strided

_FASTCALL_WITH_KEYWORDS = 0x82
_team = (ctypes.c_int64 * 2)()


def _words(address: int, count: int) -> tuple[int, ...]:
    return tuple(ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))[:count])


def _object(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


def collides(array: NDArray[Any]) -> bool:
    """Whether two elements share a byte."""
    axes = sorted((abs(stride), n) for n, stride in zip(array.shape, array.strides, strict=True) if n > 1)
    spanned_bytes = array.itemsize
    is_nested = True
    for stride, n in axes:
        is_nested &= stride >= spanned_bytes
        spanned_bytes += stride * (n - 1)
    if is_nested or not array.size:
        return False
    if spanned_bytes < array.nbytes:
        return True
    # Only `as_strided` interleaves axes, and then only the offsets tell.
    offsets = np.zeros(1, np.int64)
    for stride, n in axes:
        offsets = np.add.outer(offsets, np.arange(n) * stride).ravel()
    return bool((np.diff(np.sort(offsets)) < array.itemsize).any())


def _allocate(address: int, how: int) -> tuple[NDArray[Any], int]:
    wanted = dict(zip(Strided._fields, _words(address, len(Strided._fields)), strict=True))
    shape, strides = (_words(wanted[name], wanted["ndim"]) for name in ("shape", "strides"))
    array, is_cold, is_zero = memory.obtain(
        shape,
        _object(wanted["dtype"]),
        strides,
        zeros=how != calls.UNFILLED,
        recycle=how != calls.UNTOUCHED_ZEROS,
    )
    return array, (COLD if is_cold else 0) | (ZEROED if is_zero else 0)


def _ready_threads(work: int) -> int:
    count = threads.threads_for(work)
    if count > 1:
        threads.hire(count)
        _team[python_host.TEAM_LEAD] = team.entries().lead
        _team[python_host.TEAM_WORDS] = team.entries().words
    return count


def _serve(request: int, a: int, b: int) -> Any:
    if request == calls.THREADS:
        return _ready_threads(a)
    if request == calls.ALLOCATE:
        return _allocate(a, b)
    if request == calls.RESOLVE:
        return _object(a).compiled.address
    if request == calls.COLLIDES:
        return int(collides(_object(a)))
    assert request == python_host.REPORT
    settings.reported.append(_object(a).kernel.name)
    return 0


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _started() -> tuple[NDArray[Any], _Method]:
    entry = Compiled(enter, (int64, WORDS, int64, int64))
    filling = Compiled(fill_and_run, (WORDS, int64, WORDS, WORDS))
    host = Compiled(host_in_python, (WORDS, *[int64] * 5))
    byte = np.dtype("u1")
    thresholds = settings.words()
    addresses: dict[str, Any] = {
        "none": id(None),
        "true": id(True),
        **{f"{kind.__name__}_type": id(kind) for kind in (bool, int, float, tuple)},
        "ndarray": id(np.ndarray),
        "byte_dtype": id(byte),
        "new_array": numpy_api.address_in(*numpy_api.NEW_FROM_DESCR),
        "to_scalar": numpy_api.address_in(*numpy_api.RETURN),
        "serve": id(_serve),
        "host": host.address,
        "fill_and_run": filling.address,
        "settings": thresholds.ctypes.data,
        "team": ctypes.addressof(_team),
    }
    words = np.array(Interpreter(**addresses), np.int64)
    method = _Method(b"job", entry.address, _FASTCALL_WITH_KEYWORDS)
    keep_for_ever((words, method, entry, filling, host, byte, thresholds, _serve, _team))
    return words, method


def interpreter() -> int:
    """The address of the `Interpreter`. Asking compiles the host."""
    words, _ = _started()
    return words.ctypes.data


def builtin(job: NDArray[Any], kept: object) -> Callable[..., Any]:
    """`enter`, for the words of a `Job` and the objects that they name."""
    _, method = _started()
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return new_function(ctypes.addressof(method), (job, kept), None)
