"""Machine code with a C entry, loaded from the cache or compiled now."""

from __future__ import annotations

import ctypes
import itertools
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import event

from . import cache, internals
from .frames import from_words
from .functions import INT, lower_inline

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=internals.compiler_lock.acquire,
        after_in_parent=internals.compiler_lock.release,
        after_in_child=internals.compiler_lock.release,
    )


@contextmanager
def compiling() -> Iterator[None]:
    """Take Numba's lock, and hold Ctrl-C back: raised inside LLVM's callbacks, it corrupts the compiler."""
    held: list[tuple[int, FrameType | None]] = []
    handler = None
    with suppress(ValueError):  # only the main thread may set a handler, and only it runs one
        if callable(signal.getsignal(signal.SIGINT)):
            handler = signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        with internals.compiler_lock:
            yield
    finally:
        if callable(handler):
            signal.signal(signal.SIGINT, handler)
            if held:
                handler(*held[0])  # raising it again would tell an event loop twice


def keep_for_ever(value: object) -> None:
    """Have `value` outlive the interpreter, as helper threads may."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _records_in(kinds: Any) -> Iterator[type]:
    for kind in kinds:
        if isinstance(kind, types.BaseNamedTuple):
            yield kind.instance_class
            yield from _records_in(kind)


class Compiled:
    """`function` on parameters of types `kinds`, as a C function of 64-bit words that returns one.

    Given `constants`, it is a kernel: all but two words come from a frame, whose words at the places
    in `constants` are fixed now.
    """

    def __init__(
        self, function: Callable[..., Any], kinds: tuple[Any, ...], constants: dict[int, int] | None = None
    ) -> None:
        if numba.config.DISABLE_JIT:
            raise RuntimeError(
                "numba_kernels cannot run with NUMBA_DISABLE_JIT=1: its kernels are vector code with "
                "no Python form. Unset the variable, or call the twin in numba_kernels.reference."
            )
        self._recipe = function, kinds, constants
        modules = {__name__, function.__module__, *(record.__module__ for record in _records_in(kinds))}
        with compiling():
            entry = cache.Entry(function.__name__, modules, (function.__module__, str(kinds), constants))
            self.name, self.library = entry.name, entry.load()
            if self.library is None:
                with event.trigger_event("numba:compile", {"dispatcher": function, "args": kinds}):
                    self.library = self._compile(self.name)
                entry.save(self.library)
            self.address = int(self.library.get_pointer_to_function(self.name))
            keep_for_ever(self.library)

    def _compile(self, name: str) -> Any:
        function, kinds, constants = self._recipe
        lowered, library = lower_inline(function, kinds), internals.new_library(name, is_entry=True)
        prototype = ir.FunctionType(INT, [INT] * (len(kinds) if constants is None else 3))
        entry = ir.Function(library.create_ir_module(name), prototype, name)
        entry.attributes.add("noinline")
        builder, words = ir.IRBuilder(entry.append_basic_block()), iter(entry.args)
        if constants is not None:
            frame = builder.inttoptr(entry.args[2], INT.as_pointer())
            rest = (
                INT(constants[at]) if at in constants else builder.load(builder.gep(frame, [INT(at)]))
                for at in itertools.count()
            )
            words = itertools.chain(entry.args[:2], rest)
        result = lowered.call(builder, [from_words(builder, kind, words) for kind in kinds])
        builder.ret(INT(0) if lowered.result == types.none else result)
        library.add_ir_module(entry.module)
        library.add_linking_library(lowered.library)
        library.finalize()
        return library

    def inspect_asm(self) -> str:
        """The assembly, compiled afresh since the cache does not hold it."""
        with compiling():
            return str(self._compile(f"{self.name}_listing").get_asm_str())
