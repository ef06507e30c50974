"""The one way to run a kernel: on this thread, or on Numba's threads where that pays and is safe."""

from __future__ import annotations

import os
import threading
from typing import Any

import numba

from . import internals, team, threading_layer
from .jit import Compiled, Kernel

#: Work is counted in bytes streamed from cache, or their equal in time. Less than this takes
#: about 10 microseconds, and threads would cost more than they save.
THREADED_WORK = 1 << 20

# The workqueue layer aborts the process if two threads launch at once, and on any layer a second
# team would only compete for the same cores. Whoever finds the lock taken runs serially.
_team_lock = threading.Lock()
# GNU OpenMP hangs or dies in a forked child whose parent used it, through any library.
_forked = threading_layer.is_forked_child()


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def threads_for(work: int) -> int:
    """How many threads a launch of this much work may use."""
    if work < THREADED_WORK or _forked or numba.config.NUMBA_NUM_THREADS == 1:
        return 1
    if not internals.threading_layer_started():
        with internals.compiler_lock:
            threading_layer.start()
    # Every further thread has to be woken, so it needs enough work of its own.
    return min(internals.thread_count(), 1 + work // THREADED_WORK)


def launch(kernel: Kernel, tasks: int, work: int, *args: Any) -> None:
    """Run `kernel(start, stop, *args)` over stretches that cover tasks 0 to `tasks` once each."""
    compiled = kernel[tuple([getattr(arg, "dtype", arg) for arg in args[: kernel.specialised]])]
    launch_compiled(compiled, tasks, work, args)


def launch_compiled(compiled: Compiled, tasks: int, work: int, args: tuple[Any, ...]) -> None:
    """`launch`, for a caller that keeps the specialisation that fits `args`."""
    if work >= THREADED_WORK and (threads := min(tasks, threads_for(work))) > 1:
        start, loop = team.starter_for(compiled), team.team_loop()
        if _team_lock.acquire(blocking=False):
            try:
                start(loop.address, compiled.address, threads, tasks, args)
            finally:
                _team_lock.release()
            return
    compiled.call(0, tasks, *args)
