"""The annotations of a kernel's parameters, which are its signature.

A parameter is an `int`, `bool` or `float`, one of the names here, a record (a named tuple of those), or
`Records` of one. A plain `Pointer` has the dtype that the kernel is specialised for.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias, get_args, get_origin, get_type_hints

import numpy as np
from numba import types

from .._compiler import internals
from .._compiler.frames import PointerType, Records, RecordsType, words_in
from .._compiler.functions import traced
from .._simd.pointer import Pointer, as_bytes, words_at, working_type

Bytes: TypeAlias = Annotated[Pointer, "uint8"]
Int64s: TypeAlias = Annotated[Pointer, "int64"]
Float64s: TypeAlias = Annotated[Pointer, "float64"]
#: What the kernel's dtype becomes when it is loaded.
Working: TypeAlias = Annotated[Pointer, "working"]
#: The second dtype that a kernel is specialised for.
Other: TypeAlias = Annotated[Pointer, "other"]
#: An integer that a kernel is specialised for. Branches on it cost nothing.
Specialised: TypeAlias = Annotated[int, "constant"]
#: A kernel that is compiled when a planner first runs it. Its words follow.
Slot: TypeAlias = Int64s
ADDRESS, FINGERPRINT, SPECIALISATION = range(3)

#: An array's flags. A cold one is in no cache, and is best written past them.
WRITABLE, COLD, ZEROED = 1, 2, 4
#: The `length` of the `Integers`, and the `ndim` of the `Strided`, that stands for None.
ABSENT = -1


class Integers(NamedTuple):
    """An integer or a tuple of them, or None."""

    length: int
    values: Int64s


class Strided(NamedTuple):
    """An array of any dtype and rank, or None."""

    data: Bytes
    ndim: int
    shape: Int64s
    strides: Int64s
    itemsize: int
    flags: int
    #: What the host knows the dtype and the memory by.
    dtype: int
    owner: int

    @traced
    def exists(self) -> bool:
        return self.ndim >= 0

    @traced
    def lengths(self) -> Integers:
        return Integers(self.ndim, self.shape)

    @traced
    def in_memory(self, address: int, flags: int, owner: int) -> Strided:
        """For a host, which has found memory for an array like this one."""
        return self._replace(data=as_bytes(words_at(address)), flags=flags, owner=owner)


STRIDED_WORDS = len(Strided._fields)
#: These differ in what Python makes of an argument of another type.
Out: TypeAlias = Annotated[Strided, "out"]
Axes: TypeAlias = Annotated[Integers, "axes"]
Lengths: TypeAlias = Annotated[Integers, "lengths"]


@cache
def hints_of(owner: Any) -> dict[str, Any]:
    return get_type_hints(owner, include_extras=True)


def parts_of(hint: Any) -> tuple[Any, Any]:
    """(the class, what qualifies it or None)"""
    return (get_args(hint)[0], get_args(hint)[1]) if get_origin(hint) is Annotated else (hint, None)


def item_of(hint: Any) -> Any:
    """The annotation of each of some `Records`, and None for any other."""
    return get_args(hint)[0] if get_origin(hint) is Records else None


def pointer_to(dtype: np.dtype[Any], registers: int = 0) -> PointerType:
    return PointerType(dtype.name, registers, not dtype.isnative)


class Elements(NamedTuple):
    """What a kernel's pointers are specialised for."""

    dtype: np.dtype[Any] = np.dtype("u1")
    other: np.dtype[Any] = np.dtype("u1")
    registers: int = 0

    def dtype_of(self, qualifier: str | None) -> np.dtype[Any]:
        if qualifier == "working":
            return np.dtype(str(working_type(pointer_to(self.dtype))))
        if qualifier == "other":
            return self.other
        return self.dtype if qualifier is None else np.dtype(qualifier)


@cache
def numba_type(hint: Any, elements: Elements = Elements()) -> Any:  # noqa: B008
    kind, qualifier = parts_of(hint)
    if item := item_of(kind):
        return RecordsType(numba_type(item, elements))
    if kind is Pointer:
        return pointer_to(elements.dtype_of(qualifier), 0 if qualifier else elements.registers)
    if issubclass(kind, tuple):
        return internals.tuple_type([numba_type(field, elements) for field in hints_of(kind).values()], kind)
    return {int: types.int64, bool: types.int64, float: types.float64}[kind]


def width(hint: Any) -> int:
    """The words that a value takes."""
    return words_in(numba_type(hint))


def leaves(hints: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """(name, annotation) for each word of a frame."""
    for name, hint in hints.items():
        kind = parts_of(hint)[0]
        is_record = not item_of(kind) and issubclass(kind, tuple)
        if is_record:
            yield from leaves(hints_of(kind))
        else:
            yield name, hint
