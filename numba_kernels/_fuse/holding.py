"""Arrays that a formula closes over are read only when it has returned, so it must not change them before."""

from __future__ import annotations

import threading
from collections.abc import Iterable

import numpy as np

from .._core.dtypes import Array

_mutex = threading.Lock()
# By the id of the array that owns the memory: how many hold it, and the arrays to unlock, owners first.
_locks: dict[int, tuple[int, list[Array]]] = {}


def lock(array: Array) -> int | None:
    """Make it and its bases read-only, and return what `unlock` takes. With None, it must be copied."""
    chain = [array]
    while isinstance(chain[0].base, np.ndarray):
        chain.insert(0, chain[0].base)
    key = id(chain[0])
    with _mutex:
        count, locked = _locks.get(key, (0, []))
        writeable = [own for own in chain if own.flags.writeable]
        if (writeable or locked) and array.nbytes < chain[0].nbytes:
            return None  # another thread may be at work on the rest
        try:
            if writeable and not locked:
                writeable[0].flags.writeable = True
        except ValueError:
            return None  # NumPy would not undo the lock
        for own in writeable:
            own.flags.writeable = False
        _locks[key] = count + 1, locked + writeable
    return key


def unlock(keys: Iterable[int]) -> None:
    with _mutex:
        for key in keys:
            count, locked = _locks.pop(key)
            if count > 1:
                _locks[key] = count - 1, locked
                continue
            for own in locked:
                own.flags.writeable = True
