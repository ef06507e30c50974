"""The cores and the memory that this process may use."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

import numba

_OPENMP_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def _container_limits(name: str, root: Path = Path("/")) -> list[list[int]]:
    """The numbers in a cgroup v2 file, for this process's group and each one above it that sets a limit."""
    limits = []
    with suppress(OSError):
        for own in re.findall(r"^0::/(.*)", (root / "proc/self/cgroup").read_text(), re.MULTILINE):
            for group in (Path(own), *Path(own).parents):
                with suppress(OSError, ValueError):  # "max" is no limit
                    limits.append(list(map(int, (root / "sys/fs/cgroup" / group / name).read_text().split())))
    return limits


def openmp_cpus() -> set[int]:
    """Those of an OpenMP that binds threads. It narrows the main thread to one, which helpers inherit."""
    cpus: set[int] = set()
    with suppress(OSError):
        if any(map(os.environ.get, _OPENMP_BINDING)):
            for file in set(
                re.findall(r"/.*/lib[gi]?omp[^/\s]*\.so\S*", Path("/proc/self/maps").read_text())
            ):
                with suppress(OSError, AttributeError):
                    openmp = ctypes.CDLL(file)
                    for place in range(openmp.omp_get_num_places()):
                        found = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
                        openmp.omp_get_place_proc_ids(place, found)
                        cpus.update(found)
    return cpus


def cores(root: Path = Path("/")) -> int:
    if not hasattr(os, "sched_getaffinity"):
        return int(numba.config.NUMBA_DEFAULT_NUM_THREADS)
    quotas = [math.ceil(quota / period) for quota, period in _container_limits("cpu.max", root)]
    return min([len(os.sched_getaffinity(os.getpid()) | openmp_cpus()), *quotas])


def memory(root: Path = Path("/")) -> int:
    """In bytes."""
    machine = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE if hasattr(os, "sysconf") else 1 << 34
    limits = _container_limits("memory.max", root) + _container_limits("memory.high", root)
    return min([machine, *(limit for (limit,) in limits)])
