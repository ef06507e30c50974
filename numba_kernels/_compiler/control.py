"""Branches, loops and variables in traced code. Python runs each body once, and so emits it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

from numba import types

from .values import as_scalar, as_value, current_builder, wrapped

_T = TypeVar("_T")


def _test(condition: Any) -> Any:
    return as_scalar(current_builder(), condition, types.boolean)


def when(condition: int, likely: bool | None = None) -> AbstractContextManager[Any]:
    """`with when(condition):` is an `if`."""
    return current_builder().if_then(_test(condition), likely)


def branch(
    condition: int, usual: Callable[[], _T], other: Callable[[], _T], likely: bool | None = True
) -> _T:
    """`usual() if condition else other()`. A condition that is a Python `bool` emits only its own arm."""
    if isinstance(condition, bool):
        return usual() if condition else other()
    builder = current_builder()
    outcomes = []
    with builder.if_else(_test(condition), likely) as arms:
        for arm, emit in zip(arms, (usual, other), strict=True):
            with arm:
                outcomes.append((as_value(builder, emit()), builder.block))
    first, _ = outcomes[0]
    merged = builder.phi(first.code.type)
    for value, block in outcomes:
        merged.add_incoming(value.code, block)
    return wrapped(builder, first.kind, merged)


def choose(condition: int, a: _T, b: _T) -> _T:
    """`a if condition else b`, with no branch."""
    builder = current_builder()
    first, second = as_value(builder, a), as_value(builder, b)
    return wrapped(builder, first.kind, builder.select(_test(condition), first.code, second.code))


def lesser(a: int, b: int) -> int:
    return choose(a < b, a, b)


def greater(a: int, b: int) -> int:
    return choose(a > b, a, b)


class Variable(Generic[_T]):
    """A value that a branch or a loop changes."""

    def __init__(self, initial: _T) -> None:
        self._builder = current_builder()
        first = as_value(self._builder, initial)
        self._kind = first.kind
        with self._builder.goto_entry_block():
            self._address = self._builder.alloca(first.code.type)
        self.value = initial

    @property
    def value(self) -> _T:
        return wrapped(self._builder, self._kind, self._builder.load(self._address))

    @value.setter
    def value(self, new: _T) -> None:
        self._builder.store(as_value(self._builder, new).code, self._address)


def as_long_as(condition: Callable[[], int]) -> Iterator[None]:
    """`for _ in as_long_as(lambda: condition):` is a `while`. Its body has no `break` or `continue`."""
    builder = current_builder()
    head, body, end = (builder.append_basic_block(name) for name in ("while", "do", "done"))
    builder.branch(head)
    builder.position_at_end(head)
    builder.cbranch(_test(condition()), body, end)
    builder.position_at_end(body)
    yield
    builder.branch(head)
    builder.position_at_end(end)


def each(start: int, stop: int, step: int = 1) -> Iterator[int]:
    """`range`, with a positive step."""
    counter = Variable(start)
    for _ in as_long_as(lambda: counter.value < stop):
        at = counter.value
        yield at
        counter.value = at + step


def each_batch(start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
    """(the first position, how many): `size` at a time, and then what is left singly.

    The body is emitted for both counts, which are known while tracing. `start` must not exceed `stop`.
    """
    whole = stop - (stop - start) % size
    yield from ((first, size) for first in each(start, whole, size))
    yield from ((first, 1) for first in each(whole, stop))
