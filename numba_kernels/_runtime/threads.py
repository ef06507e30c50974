"""How many threads a job may use."""

from __future__ import annotations

import operator
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._compiler import internals
from . import limits, settings, team
from .team import MOST_THREADS


def _default() -> int:
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP takes a list, with a count for each level of nesting.
        count = os.environ.get(name, "").partition(",")[0].strip()
        if count.isdecimal() and int(count):
            return min(int(count), MOST_THREADS)
    return min(limits.cores(), MOST_THREADS)


class _Cap(threading.local):
    threads = MOST_THREADS


_threads = _default()
_cap = _Cap()


def set_num_threads(n: int | None) -> None:
    """Set the most threads that one call may use, for the whole process and from any thread.

    Parameters
    ----------
    n : int or None
        From 1 to 1024; the calling thread counts. None restores the default: ``NUMBA_NUM_THREADS`` if that
        is set, else ``OMP_NUM_THREADS``, else the cores that the process may use, within its container's
        quota. Results never depend on it.

    Examples
    --------
    >>> nk.set_num_threads(1)
    >>> nk.get_num_threads()
    1
    >>> nk.set_num_threads(None)
    """
    global _threads
    if isinstance(n, bool) or not (n is None or hasattr(n, "__index__")):
        raise TypeError(f"n must be an integer or None, got {n!r}")
    if n is not None and not 1 <= n <= MOST_THREADS:
        raise ValueError(f"n must be from 1 to {MOST_THREADS}, got {n}")
    _threads = _default() if n is None else operator.index(n)


def get_num_threads() -> int:
    """Return the count that `set_num_threads` set, or its default.

    ``numba.set_num_threads`` can hold the calls of its own thread below that.

    Examples
    --------
    >>> nk.get_num_threads() >= 1
    True
    """
    return _threads


@contextmanager
def capped_threads(n: int) -> Iterator[None]:
    """Hold this thread's calls to `n` threads."""
    before = _cap.threads
    try:
        _cap.threads = n
        yield
    finally:
        _cap.threads = before


def threads_for(work: int) -> int:
    """The threads for this much work, now and on this thread. Each needs enough to pay for waking it."""
    enough = 1 + work // settings.threaded_work()
    if enough == 1:
        return 1
    return min(_threads, _cap.threads, internals.numba_thread_limit() or _threads, enough)


def hire(count: int) -> None:
    """Have `count` threads in the team, if the system allows. They inherit what this thread has meanwhile."""
    if team.helpers() + 1 >= count:
        return
    start = team.entries().hire
    cpus = limits.openmp_cpus()
    affinity = os.sched_getaffinity(0) if cpus else None
    try:
        with suppress(OSError):
            if affinity:
                os.sched_setaffinity(0, affinity | cpus)
        with without_signals():
            start(count)
    finally:
        if affinity:
            os.sched_setaffinity(0, affinity)


@contextmanager
def without_signals() -> Iterator[None]:
    """A thread that starts here leaves to the program's own threads all signals but those that it causes."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    caused = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGPROF}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - caused)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
