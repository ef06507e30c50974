"""Tells Numba about every public function: how to call it in `@njit` code, or that it cannot be."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from numba.core.errors import TypingError
from numba.extending import overload

from .._core.overloads import offered
from .index_select import overloads as _index_select  # noqa: F401
from .segments import overloads as _segments  # noqa: F401


def _refusal(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **keywords: Any) -> Any:
        names = ", ".join(sorted({function.__name__ for function in offered}))
        raise TypingError(f"{name} cannot be called in @njit code. These of numba_kernels can: {names}")

    return refuse


def refuse_the_rest(functions: Iterable[Callable[..., Any]]) -> None:
    """Give those without an overload an error that lists the others."""
    for function in functions:
        if function not in offered:
            overload(function)(_refusal(function.__name__))
