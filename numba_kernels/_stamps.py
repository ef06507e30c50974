"""Stamps, which make Numba compile a user's `cache=True` function again once our part of it has changed.

Numba pickles a stamp with the function, and takes an `OSError` while it unpickles one for a missing entry.

Users' cache files name this module and `check`, with its two parameters. None of those may ever change.
"""

from __future__ import annotations

import hashlib
import os
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from ._compiler import internals
from ._compiler.cache import SOURCES

_TOP_LEVEL_SOURCES = [file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("[!.]*.py"))]


@cache
def _package_digest() -> str:
    """Of every source, since Python-only code chooses the plans. With none to read, nothing will match it."""
    if not SOURCES:
        return os.urandom(32).hex()
    return hashlib.sha256(repr((sorted(SOURCES.items()), _TOP_LEVEL_SOURCES)).encode()).hexdigest()


class _Stamp:
    def __init__(self, package_digest: str, pickled_test: bytes) -> None:
        self._fields = package_digest, pickled_test

    def __reduce__(self) -> tuple[Any, ...]:
        return check, self._fields


def _holds(package_digest: str, pickled_test: bytes) -> bool:
    """The test is unpickled only by the sources that pickled it, so what it names is free to move."""
    if package_digest != _package_digest():
        return False
    is_fresh = pickle.loads(pickled_test)
    return is_fresh is None or bool(is_fresh())


def check(package_digest: str, pickled_test: bytes) -> object:
    """The stamp again, for the cache entries of functions that call the one being loaded."""
    if not _holds(package_digest, pickled_test):
        internals.drop_gufunc_loops()
        raise OSError("numba_kernels or a fused formula has changed since this function was cached")
    return _Stamp(package_digest, pickled_test)


def stamp(context: Any, builder: Any, is_fresh: Callable[[], bool] | None = None) -> None:
    """Have the function being lowered, and its callers, load only with these sources and if `is_fresh()`."""
    pickled_test = pickle.dumps(is_fresh)
    label = hashlib.sha256(_package_digest().encode() + pickled_test).hexdigest()
    internals.pickle_with_function(context, builder, label, _Stamp(_package_digest(), pickled_test))
