"""Starting Numba's threading layer without disturbing the program around it."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import multiprocessing
import platform
import sys
from collections.abc import Iterator

import numba

from . import internals

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC


def is_forked_child() -> bool:
    """Whether Linux says this process is a fork, which also covers forks before our import."""
    try:
        with open("/proc/self/stat", "rb") as stat:
            # The command name, in parentheses, may hold spaces. The flags are the 7th field after it.
            flags = int(stat.read().rpartition(b")")[2].split()[6])
    except (OSError, IndexError, ValueError):
        return False
    return bool(flags & _FORKED_WITHOUT_EXEC)


def _openmp_runtimes() -> Iterator[ctypes.CDLL]:
    """The process-wide OpenMP runtime, if any, and the one that Numba links to."""
    paths: list[str | None] = [None]
    with contextlib.suppress(ImportError):
        paths.append(importlib.import_module("numba.np.ufunc.omppool").__file__)
    for path in paths:
        with contextlib.suppress(OSError, TypeError):
            if hasattr(library := ctypes.CDLL(path), "omp_set_num_threads"):
                yield library


def start() -> None:
    """Start the layer, and undo what Numba changes for everyone else as it does."""
    if internals.threading_layer_started():
        return
    with contextlib.ExitStack() as undo:
        if multiprocessing.get_start_method(allow_none=True) is None:
            # Numba fixes the start method, after which `set_start_method` would raise.
            undo.callback(multiprocessing.set_start_method, None, force=True)
        if sys.platform == "darwin" and platform.machine() == "arm64":
            # Numba's and PyTorch's OpenMP runtimes are reported to crash together here.
            priority = numba.config.THREADING_LAYER_PRIORITY
            undo.callback(setattr, numba.config, "THREADING_LAYER_PRIORITY", priority)
            numba.config.THREADING_LAYER_PRIORITY = sorted(priority, key="omp".__eq__)
        else:
            # Numba sets OpenMP's thread count, which is also PyTorch's.
            for runtime in _openmp_runtimes():
                undo.callback(runtime.omp_set_num_threads, runtime.omp_get_max_threads())
        numba.get_num_threads()
