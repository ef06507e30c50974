"""Kernels and planners, their specialisations, and how a planner runs one."""

from __future__ import annotations

import ctypes
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.extending import lower_builtin

from .._compiler import internals
from .._compiler.compiled import Blueprint, Compiled, Framing
from .._compiler.frames import check_fit, stack_words, to_words
from .._compiler.functions import inline
from .._compiler.values import I64
from .._simd.pointer import address_of
from .calls import RUN, Call
from .faults import MISFIT, require
from .signatures import ADDRESS, FINGERPRINT, Elements, Slot, Specialised, hints_of, leaves, numba_type


class Specialisation:
    """A kernel for some dtypes and constants. It is compiled when it first runs."""

    def __init__(
        self, kernel: Kernel, elements: Elements, constants: dict[str, int], blueprint: Blueprint | None
    ) -> None:
        self.kernel = kernel
        self.elements = elements
        self._constants = constants
        self._blueprint = blueprint
        self.slot = (ctypes.c_int64 * 3)(0, kernel.fingerprint, id(self))
        self._compiled: list[Compiled] = []

    @property
    def text(self) -> str:
        """All that its code depends on, besides the package's sources."""
        blueprint = self._blueprint and self._blueprint.text
        return repr((self.kernel.name, self.elements, self._constants, blueprint))

    def _compile(self) -> Compiled:
        kernel = self.kernel
        words = enumerate(leaves(kernel.parameters))
        fixed = {at: int(self._constants[name]) for at, (name, hint) in words if hint == Specialised}
        kinds = [types.int64] * kernel.bounds
        kinds += [numba_type(hint, self.elements) for hint in kernel.parameters.values()]
        return Compiled(kernel.function, tuple(kinds), Framing(kernel.bounds, fixed), self._blueprint)

    @property
    def compiled(self) -> Compiled:
        if not self._compiled:
            # Threads may race to here. The first one's code is kept, and is the only one that runs.
            self._compiled.append(self._compile())
        self.slot[ADDRESS] = self._compiled[0].address
        return self._compiled[0]


def _is_blueprint(hint: Any) -> bool:
    return hasattr(hint, "modules")


@inline
def _launch(call: Call, kernel: Slot, fingerprint: int, tasks: int, work: int, frame: int) -> int:
    require(kernel[FINGERPRINT] == fingerprint, MISFIT)
    return call.ask(RUN, address_of(kernel), tasks, work, frame)


class Kernel(internals.SelfTyped):
    """A serial function `(start, stop, ...)` that does tasks `start` to `stop`, and returns a count or None.

    Its annotations are its signature, and its arguments go by keyword and are checked against them. A planner
    runs it as `kernel(call, slot, tasks, work, name=...)`, and gets the sum of its results. `work` is roughly
    the bytes moved, and decides on threads. A traced kernel may take a blueprint last.
    """

    #: How many of `start` and `stop` it takes.
    bounds = 2
    _LEADING: tuple[str, ...] = ("call", "slot", "tasks", "work")

    def __init__(self, function: Callable[..., int | None]) -> None:
        self.function = function
        self._plain = getattr(function, "function", function)
        self.name: str = self._plain.__name__
        self.fingerprint = zlib.crc32(self.name.encode())
        lower_builtin(self, types.VarArg(types.Any))(self._emit)

    def __call__(self, call: Call, slot: Slot, *tasks_and_work: int, **arguments: Any) -> int:
        raise TypeError(f"only a planner can call {self.name}: Python runs it through a job")

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """Those in the frame, so neither the bounds nor a blueprint."""
        return {
            name: hint
            for name, hint in hints_of(self._plain).items()
            if name not in ("start", "stop", "return") and not _is_blueprint(hint)
        }

    @cache  # noqa: B019
    def of(self, *elements: Any, **constants: int) -> Specialisation:
        """For these `Elements` and a value for each `Specialised` parameter."""
        return Specialisation(self, Elements(*elements), constants, None)

    def built_from(self, blueprint: Blueprint) -> Specialisation:
        return Specialisation(self, Elements(), {}, blueprint)

    def _resolve(self, args: Any, keywords: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        named = [name for name in self.parameters if name not in self._LEADING]
        if len(args) != len(self._LEADING) or set(keywords) != set(named):
            raise TypingError(f"{self.name} takes {self._LEADING}, and by keyword {named}")
        given = dict(zip(self._LEADING, args, strict=True)) | {name: keywords[name] for name in named}
        kinds = {name: types.unliteral(kind) for name, kind in given.items()}
        for name, hint in self.parameters.items():
            check_fit(kinds[name], numba_type(hint), f"{self.name}'s {name}")
        return types.int64, kinds, {}

    def numba_type(self) -> Any:
        return internals.keyword_callable_type(self, self._resolve)

    def _emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = internals.named_arguments(signature, args)

        def words_of(*names: str) -> list[Any]:
            return [word for name in names for word in to_words(builder, *given[name])]

        frame = stack_words(builder, words_of(*self.parameters))
        tasks, work = words_of("tasks", "work") if self.bounds else (I64(1), I64(1))
        call_kind, call = given["call"]
        slot_kind, slot = given["slot"]
        launch: Any = _launch
        launch_signature = types.int64(call_kind, slot_kind, *[types.int64] * 4)
        arguments = [call, slot, I64(self.fingerprint), tasks, work, frame]
        return launch.emit(context, builder, launch_signature, arguments)


class Planner(Kernel):
    """A kernel of one task, `(call, ...)`, which checks its arguments, finds memory and runs other kernels.

    It serves every dtype and rank. Another planner runs it as `planner(call, slot, name=...)`.
    """

    bounds = 0
    _LEADING = ("call", "slot")


kernel = Kernel
planner = Planner
