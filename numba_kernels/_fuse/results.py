"""From what a formula returns, with stand-ins in it, to the same with arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import containers, elementwise
from .indexing import is_stand_in
from .stand_ins import STAND_IN_TYPES
from .tape import Tape


def has_value(leaf: Any) -> bool:
    return leaf is not None and type(leaf) is not str


def checked_leaves(tape: Tape, result: Any) -> list[Any]:
    """Any other object might hide a stand-in."""
    if type(result) in STAND_IN_TYPES:
        return [result]
    leaves = containers.leaves_of(result)
    for leaf in leaves:
        if (
            not is_stand_in(leaf)
            and has_value(leaf)
            and not isinstance(leaf, np.ndarray | np.generic | int | float)
        ):
            tape.refuse(
                f"a result of type {type(leaf).__name__}", "return the arrays in a tuple, a list or a dict"
            )
    return leaves


def place_of(tape: Tape, value: Any) -> int:
    operand = tape.operand(value)
    return operand if type(operand) is int else tape.record(((elementwise.unchanged,), operand)).note.place


def computed(tape: Tape, wanted: tuple[Any, ...], out: tuple[Any, ...]) -> Sequence[Any]:
    arrays = tape.compute(wanted, out)
    return arrays if len(out) > 1 else (arrays,)


def with_computed(result: Any, is_computed: Callable[[Any], bool], arrays: Sequence[Any]) -> Any:
    if type(result) in STAND_IN_TYPES:
        return arrays[0]
    remaining = iter(arrays)
    return containers.mapped(result, lambda leaf: next(remaining) if is_computed(leaf) else leaf)


def _goals(result: Any, out: Any) -> Sequence[Any]:
    """The `out` of each leaf. As for a ufunc, that of a single result may come in a tuple."""
    if type(out) is tuple and not containers.is_container(result):
        result = (result,)
    return containers.for_each_leaf(result, out, "out", may_share=False)


def compute_results(tape: Tape, result: Any, out: Any) -> Any:
    is_flat = type(result) is tuple and len(result) > 1 and STAND_IN_TYPES.issuperset(map(type, result))
    if is_flat and (out is None or type(out) is tuple):
        flat_out = (None,) * len(result) if out is None else out
        return tape.compute((tuple(map(tape.operand, result)),), flat_out)
    return _compute_nested(tape, result, out)


def _compute_nested(tape: Tape, result: Any, out: Any) -> Any:
    """Without `out`, only the stand-ins need computing."""
    is_computed = is_stand_in if out is None else has_value
    places = []
    goals = []
    for leaf, goal in zip(checked_leaves(tape, result), _goals(result, out), strict=True):
        if is_computed(leaf):
            places.append(place_of(tape, leaf))
            goals.append(goal)
        elif goal is not None:
            raise ValueError(f"out must have None for the result {leaf!r}")
    if not places:
        return result
    return with_computed(result, is_computed, computed(tape, (tuple(places),), tuple(goals)))
