"""Machine code with a C entry, loaded from the cache or compiled now."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

from llvmlite import binding, ir
from numba import types

from . import cache, internals, machine
from .frames import RecordsType, from_words
from .functions import Jitted, lower_inline, trace
from .values import I64
from .waiting import compiling, reporting


def keep_for_ever(value: object) -> None:
    """Have `value` outlive the interpreter, as helper threads may."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


class Blueprint(Protocol):
    """A Python object that a traced kernel is built from."""

    @property
    def text(self) -> str:
        """All that the kernel's code depends on, besides `modules`."""

    @property
    def modules(self) -> set[str]:
        """Those whose functions the text names."""


class Framing(NamedTuple):
    """How a kernel's parameters come from (start, stop, frame)."""

    #: How many of start and stop it takes.
    bounds: int
    #: Words of the frame that are fixed now, by their place.
    constants: Mapping[int, int]


def _records_in(kinds: Any) -> Iterator[type]:
    for kind in kinds:
        if isinstance(kind, RecordsType):
            yield from _records_in([kind.record])
        elif isinstance(kind, types.BaseNamedTuple):
            yield kind.instance_class
            yield from _records_in(kind)


class Compiled:
    """`function` on parameters of types `kinds`, as a C function of 64-bit words that returns one.

    With a `framing` it is a kernel. A traced function takes any `blueprint` last. On a fault it returns minus
    the fault's code. The machine code lives as long as this object.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        kinds: tuple[Any, ...],
        framing: Framing | None = None,
        blueprint: Blueprint | None = None,
    ) -> None:
        plain = function.function if isinstance(function, Jitted) else function
        body = plain if blueprint is None else lambda *args: plain(*args, blueprint)
        self._lower = partial(lower_inline if plain is function else trace, body, kinds)
        self._kinds, self._framing, self._is_traced = kinds, framing, plain is not function
        modules = {__name__, plain.__module__, *(record.__module__ for record in _records_in(kinds))}
        signature = plain.__module__, str(kinds), framing, blueprint and blueprint.text
        with compiling():
            entry = cache.Entry(
                plain.__name__, modules | (blueprint.modules if blueprint else set()), signature
            )
            self.name = entry.name
            if (saved := entry.load()) is None:
                with reporting(plain, kinds):
                    module = self._optimised()
                    entry.save(saved := (machine.object_code(module), module.as_bitcode()))
            self.address, self._engine = machine.load(saved[0], self.name)
            self._bitcode = saved[1]

    def _optimised(self) -> Any:
        internals.refresh()
        lowered, library, framing = self._lower(), internals.Library(self.name), self._framing
        prototype = ir.FunctionType(I64, [I64] * (3 if framing else len(self._kinds)))
        entry = ir.Function(library.create_ir_module(self.name), prototype, self.name)
        entry.attributes.add("noinline")
        builder, words = ir.IRBuilder(entry.append_basic_block()), iter(entry.args)
        if framing:
            frame, fixed = builder.inttoptr(entry.args[2], I64.as_pointer()), framing.constants
            rest = (
                I64(fixed[at]) if at in fixed else builder.load(builder.gep(frame, [I64(at)]))
                for at in itertools.count()
            )
            words = itertools.chain(entry.args[: framing.bounds], rest)
        arguments = [from_words(builder, kind, words) for kind in self._kinds]
        result = lowered.call(
            builder, arguments, lambda _, code: builder.ret(builder.neg(builder.zext(code, I64)))
        )
        builder.ret(I64(0) if lowered.result == types.none else result)
        library.add_ir_module(entry.module)
        library.add_linking_library(lowered.library)
        machine.optimise(module := library.linked(), self.name, self._is_traced)
        return module

    @cached_property
    def library(self) -> Any:
        """For a user's function to link, so that it works in any process that loads it from a cache."""
        module = binding.parse_bitcode(self._bitcode)
        module.get_function(self.name).linkage = "linkonce_odr"
        return internals.Library(self.name, module)

    def inspect_asm(self) -> str:
        with compiling():
            return machine.assembly(binding.parse_bitcode(self._bitcode))
