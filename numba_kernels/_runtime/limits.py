"""The cores and the memory that this process may use."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numba

_OPENMP_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_OPENMP_LIBRARY = r"/.*/lib[gi]?omp[^/\s]*\.so\S*"
# The files of cgroup v2 and then of v1. A group has those of one version.
_QUOTA_AND_PERIOD_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
_ASSUMED_MEMORY = 16 << 30


def _system_text(file: Path) -> str:
    """Empty if it cannot be read. The names in it may be any bytes."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's group and of each one above it.

    A container may see its group at the top of the mount, whatever the group's path.
    """
    memberships = re.findall(r"^\d+:([^:\n]*):/(.*)", _system_text(root / "proc/self/cgroup"), re.MULTILINE)
    for controllers, path in memberships:
        # Version 2 names no controller, and has one mount. Version 1 has a mount for each list of them.
        if controllers and controller not in controllers.split(","):
            continue
        mounts = {controllers, controller} if controllers else {""}
        for mount in mounts:
            for group in (Path(path), *Path(path).parents):
                yield root / "sys/fs/cgroup" / mount / group


def _limit(group: Path, *files: str) -> list[int]:
    """The numbers in a group's files. There are none if it sets no limit, which is written "max" or -1."""
    words = [word for file in files for word in _system_text(group / file).split()]
    return list(map(int, words)) if all(word.isdecimal() for word in words) else []


def openmp_cpus() -> set[int]:
    """Those of an OpenMP that binds threads. It narrows the main thread to one, which helpers inherit."""
    cpus: set[int] = set()
    if not any(map(os.environ.get, _OPENMP_BINDING)):
        return cpus
    for file in set(re.findall(_OPENMP_LIBRARY, _system_text(Path("/proc/self/maps")))):
        # ctypes decodes the loader's complaints, which hold the file's name, as UTF-8.
        with suppress(OSError, AttributeError, UnicodeDecodeError):
            openmp = ctypes.CDLL(file)
            for place in range(openmp.omp_get_num_places()):
                found = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
                openmp.omp_get_place_proc_ids(place, found)
                cpus.update(found)
    return cpus


def cores(root: Path = Path("/")) -> int:
    if not hasattr(os, "sched_getaffinity"):
        return int(numba.config.NUMBA_DEFAULT_NUM_THREADS)
    count = len(os.sched_getaffinity(os.getpid()) | openmp_cpus())
    for group in _control_groups("cpu", root):
        for files in _QUOTA_AND_PERIOD_FILES:
            match _limit(group, *files):
                case [quota, period]:
                    count = min(count, math.ceil(quota / period))
    return count


def memory(root: Path = Path("/")) -> int:
    """In bytes."""
    size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE if hasattr(os, "sysconf") else _ASSUMED_MEMORY
    for group in _control_groups("memory", root):
        for file in _MEMORY_FILES:
            size = min([size, *_limit(group, file)])
    return size
