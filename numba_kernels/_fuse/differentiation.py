"""A call of `grad` or `value_and_grad`: which arguments vary, and how their gradients come back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._core.arguments import as_integer
from .._core.dtypes import Array, is_float
from . import containers
from .indexing import is_stand_in
from .notes import Note
from .results import checked_leaves, computed, has_value, place_of, with_computed
from .tape import PLAIN_ARRAYS, ArraySlice, Tape


def _position(argnum: Any, count: int) -> int:
    if not -count <= (number := as_integer(argnum, "argnums")) < count:
        raise TypeError(f"argnums must name some of the {count} positional arguments, got {number}")
    return number % count


def _variable(tape: Tape, position: int, value: Any) -> Any:
    """What the formula gets for an argument that varies. Each leaf has its own stand-in, and None stays."""
    if type(value) in PLAIN_ARRAYS and is_float(value.dtype):
        return tape.array(value)
    if containers.is_container(value):
        return tape.container(value, partial(_variable, tape, position))
    given = tape.argument(value)
    if value is None or tape.outer is not None:
        return given
    if type(value) is float or (isinstance(value, np.generic) and is_float(value.dtype)):
        return tape.stand_in(value)
    kind = getattr(value, "dtype", type(value).__name__)
    raise TypeError(f"argnums must name floats or arrays of them, got {kind} for argument {position}")


def _check_outermost(tape: Tape) -> None:
    if tape.outer is not None:
        tape.outer.refuse("grad within a formula", "call it outside, and pass the gradient in")


def _with_cotangents(tape: Tape, result: Any, out_grad: Any) -> list[tuple[int, int]]:
    """The places of each result and of its cotangent."""
    cotangents = containers.for_each_leaf(result, out_grad, "out_grad", may_share=True)
    places = []
    for leaf, cotangent in zip(checked_leaves(tape, result), cotangents, strict=True):
        if has_value(leaf):
            # The result is no container, so a list here holds an array's values.
            given = cotangent if isinstance(cotangent, list | tuple) else tape.argument(cotangent)
            _check_outermost(tape)
            places.append((place_of(tape, leaf), place_of(tape, given)))
    return places


def _add_to_whole(whole: Array, part: ArraySlice, gradient: Any) -> None:
    goal = whole
    for index in part.indices:
        goal = goal[index]
    tape = Tape()
    total = tape.array(goal) + tape.array(np.asarray(gradient))
    tape.compute(((total.note.place,),), (goal,))


def _values_and_gradients(
    tape: Tape, values: Sequence[int], cotangents: Sequence[tuple[int, int]], variables: Sequence[Note]
) -> tuple[Sequence[Any], Sequence[Any]]:
    """A slice of a variable is an array of its own on the tape, so its gradient is added afterwards."""
    arguments = [variable.place for variable in variables]
    slices = []
    if all_slices := tape.slices():
        numbers = [variable.array_number for variable in variables]
        slices = [part for part in all_slices if part.whole_number in numbers]
        arguments += [part.place for part in slices]
    wanted = tuple(values), tuple(cotangents), tuple(arguments)
    arrays = computed(tape, wanted, (None,) * (len(values) + len(arguments)))
    first_slice = len(values) + len(variables)
    gradients = arrays[len(values) : first_slice]
    for part, gradient_of_part in zip(slices, arrays[first_slice:], strict=True):
        for variable, gradient in zip(variables, gradients, strict=True):
            if variable.array_number == part.whole_number:
                _add_to_whole(gradient, part, gradient_of_part)
    return arrays[: len(values)], gradients


def differentiate(
    formula: Callable[..., Any],
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    out_grad: Any,
    argnums: Any,
    wants_value: bool,
) -> tuple[Any, Any]:
    """(the value or None, the gradient)"""
    is_several = isinstance(argnums, tuple)
    positions = [_position(argnum, len(args)) for argnum in (argnums if is_several else (argnums,))]
    tape = Tape()
    try:
        given = [
            _variable(tape, position, value) if position in positions else tape.argument(value)
            for position, value in enumerate(args)
        ]
        named = keywords and tape.named_arguments(keywords)
        _check_outermost(tape)
        varying = tuple([given[position] for position in positions]) if is_several else given[positions[0]]
        variables = [leaf.note for leaf in containers.leaves_of(varying) if leaf is not None]
        if not variables:
            raise TypeError(f"argnums must name floats or arrays of them, got none with {argnums}")
        result = tape.follow(formula, given, named)
        cotangents = _with_cotangents(tape, result, out_grad)
        places = [place for place, _ in cotangents] if wants_value else []
        values, gradients = _values_and_gradients(tape, places, cotangents, variables)
    finally:
        tape.close()
    value = with_computed(result, has_value, values) if wants_value else None
    return value, with_computed(varying, is_stand_in, gradients)
