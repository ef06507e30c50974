"""Whether a fused formula still gives the code that a user's cached function holds.

A formula depends on whatever it calls or closes over, in any file, so only tracing it again can tell. A later
process finds it by the globals that held it, which serves lambdas, closures and `__main__` alike. One that no
global holds cannot be found, and counts as changed.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numba import typeof

from .._runtime.kernels import Specialisation

#: The Numba types of a call's positional arguments, and (name, type) for its keywords.
CallTypes: TypeAlias = tuple[tuple[Any, ...], tuple[tuple[str, Any], ...]]
#: For each callable that Numba has typed, the function from a call's types to all that decides its code.
describers: dict[object, Callable[[CallTypes], object]] = {}


def _plain(value: object) -> object:
    """The value in terms whose `repr` is complete, and the same in every process."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return _plain(list(value.items()))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    return value.text if isinstance(value, Specialisation) else value


def _digest(function: object, calls: Iterable[CallTypes]) -> str:
    typeof(function)  # which gives it a describer
    descriptions = [describers[function](call) for call in calls]
    return hashlib.sha256(repr(_plain(descriptions)).encode()).hexdigest()


def _namespace(module: object) -> dict[str, Any]:
    """Unlike `vars`, this does not make a lazy module load."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _globals_holding(function: object) -> list[tuple[str, str]]:
    return [
        (module_name, name)
        for module_name, module in sys.modules.copy().items()
        for name, value in _namespace(module).copy().items()
        if value is function
    ]


def _is_unchanged(holders: list[tuple[str, str]], calls: list[CallTypes], digest: str) -> bool:
    """The cached function may have used any of the holders, but not one whose module is not imported."""
    try:
        found = {_namespace(sys.modules[module])[name] for module, name in holders if module in sys.modules}
        return bool(found) and all(_digest(function, calls) == digest for function in found)
    except Exception:  # the compile that follows reports it, if it matters
        return False


def _never() -> bool:
    return False


def freshness_test(function: object, calls: list[CallTypes]) -> Callable[[], bool]:
    """A test, to be pickled, of whether these calls of a fused function would compile as they do now."""
    try:
        pickle.dumps(calls)
    except Exception:  # the type of an argument that the caller left out holds its default, of any class
        return _never
    return partial(_is_unchanged, _globals_holding(function), calls, _digest(function, calls))
