"""Machine code with a C entry, loaded from the cache or compiled now."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from llvmlite import binding, ir
from numba import types

from . import cache, internals, machine
from .frames import KERNEL_PROTOTYPE, RecordsType, from_words
from .functions import Jitted, Lowered, lower_inline, trace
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

    def words(self, builder: Any, start: Any, stop: Any, frame: Any) -> Iterator[Any]:
        """Those of the parameters, each loaded when it is asked for."""
        first_word = builder.inttoptr(frame, I64.as_pointer())
        yield from (start, stop)[: self.bounds]
        for at in itertools.count():
            if at in self.constants:
                yield I64(self.constants[at])
            else:
                yield builder.load(builder.gep(first_word, [I64(at)]))


def _return_negated(builder: Any, fault: Any) -> None:
    builder.ret(builder.neg(builder.zext(fault, I64)))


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
        self._is_traced = isinstance(function, Jitted)
        self._function = function.function if isinstance(function, Jitted) else function
        self._kinds = kinds
        self._framing = framing
        self._blueprint = blueprint
        with compiling():
            entry = self._cache_entry()
            self.name = entry.name
            object_code, self._bitcode = entry.load() or self._compile_into(entry)
            self.address, self._engine = machine.load(object_code, self.name)

    def _cache_entry(self) -> cache.Entry:
        home = self._function.__module__
        modules = {__name__, home, *(record.__module__ for record in _records_in(self._kinds))}
        if self._blueprint:
            modules |= self._blueprint.modules
        signature = home, str(self._kinds), self._framing, self._blueprint and self._blueprint.text
        return cache.Entry(self._function.__name__, modules, signature)

    def _compile_into(self, entry: cache.Entry) -> tuple[bytes, bytes]:
        with reporting(self._function, self._kinds):
            module = self._optimised()
            contents = machine.object_code(module), module.as_bitcode()
            entry.save(contents)
        return contents

    def _lowered(self) -> Lowered:
        internals.refresh()
        function = self._function
        blueprint = self._blueprint
        body = function if blueprint is None else lambda *args: function(*args, blueprint)
        return trace(body, self._kinds) if self._is_traced else lower_inline(body, self._kinds)

    def _optimised(self) -> Any:
        lowered = self._lowered()
        library = internals.Library(self.name)
        prototype = KERNEL_PROTOTYPE if self._framing else ir.FunctionType(I64, [I64] * len(self._kinds))
        entry = ir.Function(library.create_ir_module(self.name), prototype, self.name)
        entry.attributes.add("noinline")
        builder = ir.IRBuilder(entry.append_basic_block())
        words = self._framing.words(builder, *entry.args) if self._framing else iter(entry.args)
        arguments = [from_words(builder, kind, words) for kind in self._kinds]
        result = lowered.call(builder, arguments, _return_negated)
        builder.ret(I64(0) if lowered.result == types.none else result)
        library.add_ir_module(entry.module)
        library.add_linking_library(lowered.library)
        module = library.linked()
        machine.optimise(module, self.name, self._is_traced)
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
