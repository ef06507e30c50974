"""What surrounds a compile: Numba's lock, Ctrl-C, and a word to whoever waits."""

from __future__ import annotations

import ctypes
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

import numba
from numba.core import event

from . import internals

#: Not "numba:compile", whose listeners may expect a dispatcher.
COMPILE_EVENT = "numba_kernels:compile"
_NOTICE = "numba_kernels: compiling kernels, which are kept for next time."
#: The seconds of compiling that are left before the notice.
_patience = 1.0

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=internals.compiler_lock.acquire,
        after_in_parent=internals.compiler_lock.release,
        after_in_child=internals.compiler_lock.release,
    )


def _swap_handler(handler: Any) -> Any:
    """Set Python's handler of Ctrl-C, and put back the system's, which may have been installed from C."""
    if os.name == "nt":
        get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
        system = get_handler(signal.SIGINT)
        before = signal.signal(signal.SIGINT, handler)
        ctypes.pythonapi.PyOS_setsig(signal.SIGINT, ctypes.c_void_p(system))
        return before
    sigaction = ctypes.CDLL(None).sigaction
    action = (ctypes.c_int64 * 64)()  # room for any system's `struct sigaction`
    sigaction(signal.SIGINT, None, action)
    before = signal.signal(signal.SIGINT, handler)
    sigaction(signal.SIGINT, action, None)
    return before


@contextmanager
def compiling() -> Iterator[None]:
    """Take Numba's lock, and hold Ctrl-C back: raised inside LLVM's callbacks, it corrupts the compiler."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "numba_kernels cannot run with NUMBA_DISABLE_JIT=1: its kernels are vector code with "
            "no Python form. Unset the variable, or call the twin in numba_kernels.reference."
        )
    held: list[tuple[int, FrameType | None]] = []
    handler = None
    with suppress(ValueError):  # only the main thread may set a handler, and only it runs one
        if callable(signal.getsignal(signal.SIGINT)):
            handler = _swap_handler(lambda *arguments: held.append(arguments))
    try:
        with internals.compiler_lock:
            yield
    finally:
        if callable(handler):
            _swap_handler(handler)
            if held:
                handler(*held[0])  # raising it again would tell an event loop twice


@cache
def _give_notice() -> None:
    print(_NOTICE, file=sys.stderr, flush=True)


@contextmanager
def reporting(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Iterator[None]:
    """Around a compile. One call may need several, so the notice goes by their sum."""
    global _patience
    started = time.perf_counter()
    timer = threading.Timer(_patience, _give_notice)
    if hasattr(sys, "ps1") and _patience > 0:  # a prompt has that, and so has IPython
        timer.start()
    try:
        with event.trigger_event(COMPILE_EVENT, {"function": function, "args": kinds}):
            yield
    finally:
        timer.cancel()
        seconds = time.perf_counter() - started
        _patience -= seconds
    logging.getLogger("numba_kernels").debug("compiled %s in %.2f s", function.__name__, seconds)
