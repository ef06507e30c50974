"""The one record of settings, which planners read on every call."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._compiler import target
from .calls import Settings
from .limits import cores

#: The names of the kernels that have run, while `reports` is set.
reported: list[str] = []
_THREADED_WORK = Settings._fields.index("threaded_work")
_LARGE_BYTES = Settings._fields.index("large_bytes")
_BYPASSES = Settings._fields.index("bypasses")


def defaults() -> Settings:
    return Settings(bypasses=target.current().bypass_pays, cores=cores())


@cache
def words() -> NDArray[Any]:
    return np.array(defaults(), np.int64)


@cache
def _numbers() -> memoryview:
    """The quickest way for Python to read one."""
    return words().data


def current() -> Settings:
    return Settings(*words().tolist())


def threaded_work() -> int:
    return _numbers()[_THREADED_WORK]


def bypasses() -> bool:
    return bool(_numbers()[_BYPASSES])


def is_large(size: int) -> bool:
    return size >= _numbers()[_LARGE_BYTES]


@contextmanager
def changed(**fields: Any) -> Iterator[None]:
    """For tests, which reach every path with small arrays. It holds for the whole process."""
    before = current()
    words()[:] = before._replace(**fields)
    try:
        yield
    finally:
        words()[:] = before
