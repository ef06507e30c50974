"""Kernels, and the jobs that run them: a kernel with all that a plan knows already in its frame."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numba import types

from .._compiler.compiled import Compiled
from .._compiler.frames import PointerType
from .._compiler.functions import inline
from .._simd.pointer import Pointer, address_of, as_float64, pointer_like, stack_like
from .._simd.system import c_function, call_address
from . import team, threads
from .objects import DATA, builtin, contents, is_instance, release_gil, take_gil, tuple_item

#: Annotates an integer parameter or field that a kernel is compiled for. Branches on it cost nothing.
Constant: TypeAlias = int
#: Takes what its plan left open, runs the kernel over all tasks, and returns the sum of its results.
Job: TypeAlias = Callable[..., int]

# A job's words: this header, the frame, and for each open word of the frame its place * 4 + its kind.
_ENTRY, _TASKS, _THREADS, _LEAD, _TEAM, _WORDS, _OPEN, _NDARRAY, _NONE, _TYPE_ERROR, _MESSAGE, _FRAME = range(
    12
)
_ARRAY, _INTEGER, _FLOAT = range(3)
_MOST_WORDS = 128
# Less work takes about a microsecond. Giving up the GIL for it could cost the wait to get it back.
_BRIEF_WORK = 1 << 16
_MISFIT = "a job takes an array or None for each open pointer, and a number for each open scalar"

_to_integer, _to_float = c_function("PyLong_AsLongLong"), c_function("PyFloat_AsDouble", "double")
_from_integer = c_function("PyLong_FromLongLong")
_set_error, _has_error = c_function("PyErr_SetObject"), c_function("PyErr_Occurred")


@inline
def _fill(frame: Pointer, job: Pointer, arguments: Pointer) -> bool:
    for place in range(job[_OPEN]):
        value, slot = pointer_like(job, arguments[place]), job[_FRAME + job[_WORDS] + place]
        if slot & 3 == _INTEGER:
            frame[slot >> 2] = _to_integer(value)
        elif slot & 3 == _FLOAT:
            as_float64(frame)[slot >> 2] = _to_float(value)
        elif is_instance(value, job[_NDARRAY]):
            frame[slot >> 2] = value[DATA]
        elif address_of(value) != job[_NONE]:
            return False
    return not _has_error(0)


def run_job(owner: Pointer, arguments: Pointer, count: Pointer) -> int:
    job = contents(pointer_like(owner, tuple_item(owner, 0)))
    frame = stack_like(job, _MOST_WORDS)
    for place in range(job[_WORDS]):
        frame[place] = job[_FRAME + place]
    if address_of(count) != job[_OPEN] or not _fill(frame, job, arguments):
        _set_error(job[_TYPE_ERROR], job[_MESSAGE])
        return 0
    if job[_THREADS] > 1:
        return _from_integer(
            call_address(job[_LEAD], job[_TEAM], job[_ENTRY], frame, job[_TASKS], job[_THREADS])
        )
    python = release_gil(0) if job[_THREADS] else 0
    total = call_address(job[_ENTRY], 0, job[_TASKS], frame) if job[_TASKS] else 0
    if python:
        take_gil(python)
    return _from_integer(total)


@cache
def pointer_to(dtype: np.dtype[Any], registers: int = 0) -> PointerType:
    return PointerType(dtype.name, registers)


@cache
def _annotations(owner: Any) -> dict[str, str]:
    """A named tuple wraps the text of its annotations."""
    texts = {name: getattr(hint, "__forward_arg__", hint) for name, hint in owner.__annotations__.items()}
    if not all(isinstance(text, str) for text in texts.values()):
        raise TypeError(f"{owner.__name__}'s module needs `from __future__ import annotations`")
    return texts


class Frame:
    """A kernel's arguments, laid out in words."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self.open: list[int] = []
        self.constants: dict[int, int] = {}
        self.tables: list[Any] = []

    def add(self, annotations: Iterable[str], values: Iterable[Any]) -> tuple[Any, ...]:
        """Append `values`, and return what their Numba types are made from."""
        return tuple([self._add(*pair) for pair in zip(annotations, values, strict=True)])

    def _add(self, annotation: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return type(value), self.add(_annotations(type(value)).values(), value)
        kind, word, place = types.float64 if annotation == "float" else types.int64, 0, len(self.words)
        if isinstance(value, np.ndarray):
            kind, word = pointer_to(value.dtype), value.ctypes.data
            self.tables.append(value)
        elif annotation == "Pointer":
            kind = pointer_to(value) if isinstance(value, np.dtype) else getattr(value, "pointer", value)
            self.open += [] if isinstance(value, Null) else [4 * place + _ARRAY]
        elif value is ...:
            self.open.append(4 * place + (_FLOAT if annotation == "float" else _INTEGER))
        else:
            word = struct.unpack("q", struct.pack("d", value))[0] if annotation == "float" else int(value)
            if annotation == "Constant":
                self.constants[place] = word
        self.words.append(word)
        return kind


class Null:
    """Stands in a plan for a pointer to `dtype` that is always null."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.pointer = pointer_to(dtype)


def _numba_type(kind: Any) -> Any:
    if not isinstance(kind, tuple):
        return kind
    return types.BaseTuple.from_types([_numba_type(field) for field in kind[1]], kind[0])


class Kernel:
    """A serial function `(start, stop, ...)` that does tasks `start` to `stop`, and returns an int or None.

    Its parameters are annotated `Pointer`, `int`, `bool`, `float`, `Constant`, or with a record: a named
    tuple of those. A plan gives them by keyword. For a pointer it gives an array to keep, a `Null`, or a
    dtype, which leaves the pointer open; `...` leaves a scalar open. The job takes the open ones, in order.
    """

    def __init__(self, function: Callable[..., int | None]) -> None:
        self.function = function
        self._parameters = dict(list(_annotations(function).items())[2:-1])
        self._compiled: dict[Any, Compiled] = {}

    def prepare(self, **arguments: Any) -> tuple[Compiled, Frame]:
        """The specialisation for these arguments, compiled on first use, and their frame."""
        if arguments.keys() != self._parameters.keys():
            raise TypeError(f"{self.function.__name__} takes {list(self._parameters)}, got {list(arguments)}")
        frame = Frame()
        kinds = frame.add(self._parameters.values(), map(arguments.get, self._parameters))
        if len(frame.words) > _MOST_WORDS:
            raise TypeError(f"{self.function.__name__} must take at most {_MOST_WORDS} words")
        if (key := (kinds, *frame.constants.values())) not in self._compiled:
            signature = (types.int64, types.int64, *map(_numba_type, kinds))
            self._compiled[key] = Compiled(self.function, signature, frame.constants)
        return self._compiled[key], frame

    def job(self, tasks: int, work: int, **arguments: Any) -> Job:
        """`work` is roughly the bytes moved, and decides on threads."""
        compiled, frame = self.prepare(**arguments)

        def on(count: int) -> Job:
            shared = team.addresses() if count > 1 else (0, 0)
            objects = map(id, (np.ndarray, None, TypeError, _MISFIT))
            header = compiled.address, tasks, count, *shared, len(frame.words), len(frame.open), *objects
            return builtin(run_job, (np.array([*header, *frame.words, *frame.open], np.int64), frame.tables))

        if work < threads.THREADED_WORK or tasks < 2:
            return on(int(work >= _BRIEF_WORK))
        cached = cache(on)
        return lambda *values: cached(min(tasks, threads.threads_for(work)))(*values)


kernel = Kernel
