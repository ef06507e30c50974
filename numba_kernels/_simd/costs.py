"""What a function of vectors costs, roughly in instructions. It decides what is kept and what is redone."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

SIMPLE = 1
DIVISION = 4
ROOT = 5
POLYNOMIAL = 14

_stated: dict[Callable[..., Any], int] = {operator.truediv: DIVISION}


def costs(instructions: int) -> Callable[[_Function], _Function]:
    """State the cost of a function that is not `SIMPLE`. This goes below `@traced`."""

    def state(function: _Function) -> _Function:
        _stated[function] = instructions
        return function

    return state


def cost_of(function: Callable[..., Any]) -> int:
    undecorated = getattr(function, "function", function)
    return _stated.get(undecorated, SIMPLE)
