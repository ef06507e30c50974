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
from .._runtime.python_entry import WRONG_KEYWORDS, Job, Reading
from .._runtime.signatures import Integers, Strided, hints_of, item_of, parts_of, width
from .._simd.pointer import Pointer
from . import arguments
from .dtypes import DType

_SCALARS = {
    int: (python_entry.AS_INTEGER, arguments.as_integer),
    bool: (python_entry.AS_FLAG, arguments.as_flag),
    float: (python_entry.AS_FLOAT, arguments.as_number),
}
# These are by what qualifies the annotation.
_TO_ARRAY = {None: arguments.as_array, "out": arguments.as_out}
_TO_INTEGERS = {None: arguments.as_shape, "lengths": arguments.as_shape, "axes": arguments.as_any_axes}


def words_of(value: Any, pointer: Callable[[Any], Any]) -> Iterator[Any]:
    """The words of a fixed argument. `pointer` gives that of a list, a specialisation or a dtype."""
    if isinstance(value, tuple):
        for field in value:
            yield from words_of(field, pointer)
    elif isinstance(value, list | Specialisation | np.dtype):
        yield pointer(value)
    else:
        yield int(value or 0)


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
        self.kernel = kernel
        self.fixed = fixed
        self.arrays = arrays
        self.explain = explain
        leading = {"tasks": int, "work": int} if kernel.kernel.bounds else {}
        self.parameters: dict[str, Any] = leading | kernel.kernel.parameters

    @cached_property
    def run(self) -> Callable[..., Any]:
        return _JobMaker(self).builtin()


class _JobMaker:
    """Lays out the words of a plan's `Job`."""

    def __init__(self, plan: Plan) -> None:
        self._kernel = plan.kernel
        self._explain = plan.explain
        #: The objects whose addresses are in the words.
        self._kept: list[Any] = [plan.kernel]
        self._keywords: list[str] = []
        self._readings: list[Reading] = []
        self._reading_names: list[str] = []
        self._template = [0] * sum(map(width, plan.parameters.values()))
        place = 0
        for name, hint in plan.parameters.items():
            if name in plan.fixed:
                self._template[place : place + width(hint)] = words_of(plan.fixed[name], self._address)
            elif name != "call":
                self._keywords.append(sys.intern(name))
                self._add(name, hint, place, plan.arrays.get(name))
            place += width(hint)

    def _address(self, value: Any) -> int:
        self._kept.append(value)
        if isinstance(value, list):
            words = np.array(list(words_of(tuple(value), self._address)), np.int64)
            self._kept.append(words)
            return words.ctypes.data
        return ctypes.addressof(value.slot) if isinstance(value, Specialisation) else id(value)

    def _add(self, name: str, hint: Any, place: int, dtype: Any) -> None:
        """The readings of one value, whose words start at `place` in the frame."""

        def read(how: int, *, detail: int = 0, items: int = 0, convert: Any = None) -> None:
            converter = self._address(partial(convert, name=name)) if convert else 0
            self._readings.append(Reading(how, place, detail, items, converter))
            self._reading_names.append(name)

        kind, qualifier = parts_of(hint)
        if item := item_of(kind):
            first_item = len(self._template)
            read(python_entry.AS_LIST, detail=first_item, items=len(dtype))
            self._template += [0] * (width(item) * len(dtype))
            for number, item_dtype in enumerate(dtype):
                self._add(name, item, first_item + number * width(item), item_dtype)
        elif kind is Pointer:
            read(python_entry.AS_POINTER, detail=self._address(self._kernel.elements.dtype_of(qualifier)))
        elif kind is Strided:
            dtype_address = 0 if dtype is None else self._address(dtype)
            read(python_entry.AS_STRIDED, detail=dtype_address, convert=_TO_ARRAY[qualifier])
        elif kind is Integers:
            read(python_entry.AS_INTEGERS, convert=_TO_INTEGERS[qualifier])
        elif kind in _SCALARS:
            how, convert = _SCALARS[kind]
            read(how, convert=convert)
        else:
            read(python_entry.AS_RECORD, detail=id(kind), items=len(hints_of(kind)))
            for field, field_hint in hints_of(kind).items():
                self._add(f"{name}.{field}", field_hint, place, None)
                place += width(field_hint)

    def builtin(self) -> Callable[..., Any]:
        refuse = partial(
            _refuse, self._kernel.kernel.name, self._keywords, self._reading_names, self._explain
        )
        fields: dict[str, Any] = {
            "python": services.interpreter(),
            "kernel": self._kernel,
            "is_planner": not self._kernel.kernel.bounds,
            "keyword_count": len(self._keywords),
            "keywords": list(map(id, self._keywords)),
            "reading_count": len(self._readings),
            "readings": self._readings,
            "frame_words": len(self._template),
            "template": self._template,
            "refuse": id(refuse),
        }
        words = np.array(list(words_of(Job(**fields), self._address)), np.int64)
        return services.builtin(words, (self._kept, refuse))


def _refuse(
    kernel: str,
    keywords: Sequence[str],
    reading_names: Sequence[str],
    explain: Any,
    fault: int,
    progress: int,
    *values: Any,
) -> NoReturn:
    if progress == WRONG_KEYWORDS:
        raise TypeError(f"{kernel} takes these keywords, in this order: {', '.join(keywords)}")
    if explain:
        explain(**dict(zip(keywords, values, strict=True)))
    error, text = faults.EXCEPTIONS[fault]
    if fault == faults.MISFIT and progress >= 0:
        text = f"{reading_names[progress]} does not have the type that {kernel} takes"
    raise error(text)


@cache
def job(kernel: Kernel, *elements: DType | int, **constants: int) -> Callable[..., int]:
    """The function `(tasks=, work=, ...)` that runs a kernel and returns the sum of its results.

    A pointer takes an array of its dtype, or None for null. Whoever calls proves every access in bounds.
    """
    return Plan(kernel.of(*elements, **constants), {}, {}).run
