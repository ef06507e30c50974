"""NumPy's matrix product, made safe from a fork on another thread.

OpenBLAS ends its threads before a fork, and a product that is using them then waits for ever. So a fork
waits for the products in progress, and holds back new ones. Products never wait for each other.
"""

from __future__ import annotations

import os
import threading

import numpy as np

from ..._core.dtypes import Array

# The locks are reentrant, since a signal handler may fork on the thread that holds them.
_gate = threading.RLock()
#: A held lock for each product in progress.
_running: set[threading.RLock] = set()


def multiply(a: Array, b: Array, out: Array) -> None:
    in_progress = threading.RLock()
    with in_progress:
        try:
            with _gate:
                _running.add(in_progress)
            np.matmul(a, b, out=out)
        finally:
            _running.discard(in_progress)


def _wait_for_products() -> None:
    _gate.acquire()
    for lock in _running.copy():
        with lock:
            pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_products, after_in_parent=_gate.release, after_in_child=_gate.release
    )
