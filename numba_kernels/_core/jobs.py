"""Kernels and planners as functions that Python calls. Each is made once for its dtypes, for any size."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, NoReturn

import numpy as np

from .._runtime import faults, python_entry, services
from .._runtime.kernels import Kernel, Specialisation
from .._runtime.python_entry import Step
from .._runtime.signatures import Integers, Strided, hints_of, item_of, parts_of, width
from .._simd.pointer import Pointer
from . import arguments
from .dtypes import DType

_SCALARS = {
    int: (python_entry.INTEGER, arguments.as_integer),
    bool: (python_entry.FLAG, arguments.as_flag),
    float: (python_entry.FLOAT, arguments.as_number),
}
_CONVERSIONS = {None: arguments.as_array, "out": arguments.as_out, "axes": arguments.as_any_axes}


def words_of(value: Any, pointer: Callable[[Any], Any]) -> Iterator[Any]:
    """The words of a fixed argument. `pointer` gives that of a list, a specialisation or a dtype."""
    if isinstance(value, tuple):
        for field in value:
            yield from words_of(field, pointer)
    else:
        yield pointer(value) if isinstance(value, list | Specialisation | np.dtype) else int(value or 0)


class Plan:
    """A kernel or a planner, with those arguments that follow from the dtypes.

    `run` takes the rest by keyword, in order, and a kernel's `tasks` and `work` first. `arrays` has the dtype
    of each `Strided`: None if it is absent, and a list for `Records` of them. On a fault, `explain` gets the
    same keywords, and may raise a fuller error.
    """

    def __init__(
        self,
        kernel: Specialisation,
        fixed: Mapping[str, Any],
        arrays: Mapping[str, Any],
        explain: Callable[..., object] | None = None,
    ) -> None:
        self.kernel, self.fixed, self.arrays, self.explain = kernel, fixed, arrays, explain
        leading = {"tasks": int, "work": int} if kernel.kernel.bounds else {}
        self.parameters: dict[str, Any] = leading | kernel.kernel.parameters

    @cached_property
    def run(self) -> Callable[..., Any]:
        return _Layout(self).builtin()


class _Layout:
    """The words of a `Job`."""

    def __init__(self, plan: Plan) -> None:
        self.kernel, self.explain = plan.kernel, plan.explain
        self.kept: list[Any] = [plan.kernel]
        self.steps: list[tuple[Step, str]] = []
        self.names: list[str] = []
        self.template, place = [0] * sum(map(width, plan.parameters.values())), 0
        for name, hint in plan.parameters.items():
            if name in plan.fixed:
                self.template[place : place + width(hint)] = words_of(plan.fixed[name], self._address)
            elif name != "call":
                self.names.append(sys.intern(name))
                self._add(name, hint, place, plan.arrays.get(name))
            place += width(hint)

    def _address(self, value: Any) -> int:
        self.kept.append(value)
        if isinstance(value, list):
            self.kept.append(words := np.array(list(words_of(tuple(value), self._address)), np.int64))
            return words.ctypes.data
        return ctypes.addressof(value.slot) if isinstance(value, Specialisation) else id(value)

    def _add(self, name: str, hint: Any, place: int, dtype: Any) -> None:
        def step(
            kind: int, detail: int = 0, items: int = 0, convert: Callable[..., Any] | None = None
        ) -> None:
            converter = self._address(partial(convert, name=name)) if convert else 0
            self.steps.append((Step(kind, place, detail, items, converter), name))

        kind, qualifier = parts_of(hint)
        if item := item_of(kind):
            step(python_entry.LIST, first := len(self.template), len(dtype))
            self.template += [0] * (width(item) * len(dtype))
            for number, own in enumerate(dtype):
                self._add(name, item, first + number * width(item), own)
        elif kind is Pointer:
            step(python_entry.POINTER, self._address(self.kernel.elements.dtype_of(qualifier)))
        elif kind is Strided:
            step(
                python_entry.STRIDED, 0 if dtype is None else self._address(dtype), 0, _CONVERSIONS[qualifier]
            )
        elif kind is Integers:
            step(
                python_entry.INTEGERS,
                convert=_CONVERSIONS["axes"] if qualifier == "axes" else arguments.as_shape,
            )
        elif kind in _SCALARS:
            step(_SCALARS[kind][0], convert=_SCALARS[kind][1])
        else:
            step(python_entry.RECORD, id(kind), len(hints_of(kind)))
            for field, own in hints_of(kind).items():
                self._add(f"{name}.{field}", own, place, None)
                place += width(own)

    def builtin(self) -> Callable[..., Any]:
        refuse = partial(
            _refuse, self.kernel.kernel.name, self.names, [name for _, name in self.steps], self.explain
        )
        fields: dict[str, Any] = {
            "python": services.interpreter(),
            "kernel": self.kernel,
            "is_planner": not self.kernel.kernel.bounds,
            "parameters": len(self.names),
            "names": list(map(id, self.names)),
            "step_count": len(self.steps),
            "steps": [step for step, _ in self.steps],
            "words": len(self.template),
            "template": self.template,
            "refuse": id(refuse),
        }
        words = np.array(list(words_of(python_entry.Job(**fields), self._address)), np.int64)
        return services.builtin(words, (self.kept, refuse))


def _refuse(
    kernel: str, names: Sequence[str], steps: Sequence[str], explain: Any, fault: int, step: int, *values: Any
) -> NoReturn:
    if step < -1:
        raise TypeError(f"{kernel} takes these keywords, in this order: {', '.join(names)}")
    if explain:
        explain(**dict(zip(names, values, strict=True)))
    error, text = faults.EXCEPTIONS[fault]
    raise error(
        f"{steps[step]} does not have the type that {kernel} takes" if fault == faults.MISFIT else text
    )


@cache
def job(kernel: Kernel, *elements: DType | int, **constants: int) -> Callable[..., int]:
    """The function `(tasks=, work=, ...)` that runs a kernel and returns the sum of its results.

    A pointer takes an array of its dtype, or None for null. Whoever calls proves every access in bounds.
    """
    return Plan(kernel.of(*elements, **constants), {}, {}).run
