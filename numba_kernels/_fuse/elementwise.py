"""The rules of element-wise operations. A rule takes an entry's options and then its operands' values."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.dtypes import BOOL, FLOAT64, INT64, DType, is_float
from .._core.strategies.nodes import MASK
from .._ops.copysign.api import result_dtype as copysign_dtype
from . import composites
from .advice import CONVERT_TO_FLOAT, DO_IT_OUTSIDE, OPERATORS, spelled
from .graph import COMPARISONS, FLOAT_TESTS, Term, where
from .primitives import ON_MASKS, PRIMITIVES, SCIPY_NAMES, SYNONYMS
from .refusals import refuse
from .values import TypedTerm, check_dtype, check_mask, dtype_of, like_sample, rounded

#: The exponents that become products and roots.
SIMPLE_EXPONENTS = frozenset([*range(-4, 0), *range(1, 9), -1.5, -0.5, 0.5, 1.5])
#: The ufuncs that are powers: (the exponent, the kinds of dtype)
_POWERS = {"square": (2, "fiu"), "reciprocal": (-1, "f")}
#: `scipy.special` has ufuncs of its own under these names of NumPy's.
_ALSO_IN_SCIPY = ("log1p", "expm1")
#: These jump, so they must see 16-bit operands as NumPy has rounded them.
_DIVISIONS_WITH_REMAINDER = ("remainder", "floor_divide")


def _is_genuine(ufunc: Any, name: str) -> bool:
    """Any library may give a ufunc any name."""
    if getattr(np, name, None) is ufunc or name == "copysign":
        return True
    is_scipys_name = name in SCIPY_NAMES or name in _ALSO_IN_SCIPY
    return is_scipys_name and getattr(sys.modules.get("scipy.special"), name, None) is ufunc


def _name_of(function: Any) -> str:
    """The name under which an operator or a ufunc is offered."""
    given = OPERATORS[function][1] if function in OPERATORS else function.__name__
    name = SYNONYMS.get(given, given)
    is_offered = name in PRIMITIVES or name in ON_MASKS or name in _POWERS
    if not is_offered or not (function in OPERATORS or _is_genuine(function, given)):
        refuse(spelled(function), DO_IT_OUTSIDE)
    return name


def _kind_of(dtype: DType) -> str:
    return "f" if is_float(dtype) else dtype.kind


def _primitive(function: Any, dtype: DType, terms: Sequence[Term]) -> Term:
    name = _name_of(function)
    if dtype == BOOL:
        name = ON_MASKS.get(name, name)
    kinds = _POWERS[name][1] if name in _POWERS else PRIMITIVES[name].kinds
    if _kind_of(dtype) not in kinds:
        advice = f"it takes only bools, so {DO_IT_OUTSIDE}" if kinds == "b" else CONVERT_TO_FLOAT
        refuse(f"{spelled(function)} on {dtype}", advice)
    if name in _POWERS:
        return composites.simple_power(terms[0], _POWERS[name][0])
    return terms[0].graph.apply(name, *terms)


def _compared(operands: Sequence[TypedTerm]) -> tuple[DType, list[Term]]:
    if not any(is_float(operand.dtype) for operand in operands):
        if any(operand.dtype == np.uint64 for operand in operands):
            refuse("comparing uint64 with integers", "convert it first, with astype(np.int64) outside")
        return INT64, [operand.to(INT64) for operand in operands]
    dtype = dtype_of(operator.add(*(operand.sample for operand in operands)))
    # NumPy rounds a Python number to a 16-bit array's dtype, which decides whether they are equal.
    return dtype, [x.to(dtype) if x.weak is None else x.rounded_to(dtype) for x in operands]


def _inputs(name: str, result_dtype: DType, operands: Sequence[TypedTerm]) -> tuple[DType, list[Term]]:
    """(the dtype that an operation computes in, its operands in that)"""
    if name in COMPARISONS:
        return _compared(operands)
    dtype = result_dtype
    if name in FLOAT_TESTS:
        dtype = operands[0].dtype if is_float(operands[0].dtype) else FLOAT64
    if name in _DIVISIONS_WITH_REMAINDER:
        return dtype, [operand.rounded_to(dtype) for operand in operands]
    return dtype, [operand.to(dtype) for operand in operands]


def apply(function: Any, *operands: TypedTerm) -> TypedTerm:
    """An operator or a ufunc."""
    name = _name_of(function)
    sample = function(*(operand.sample for operand in operands))
    dtype, terms = _inputs(name, dtype_of(sample), operands)
    return like_sample(_primitive(function, dtype, terms), sample)


def unchanged(x: TypedTerm) -> TypedTerm:
    return x


def simple_power(function: Any, exponent_type: type, exponent: float, base: TypedTerm) -> TypedTerm:
    def power_of(number: float) -> Any:
        """NumPy has short cuts for some exponents, which depend on whether the base is a scalar."""
        sample: Any = np.full((1,) if base.ndim else (), number, base.dtype)
        if base.weak is not None:
            sample = sample.item()
        elif base.is_scalar:
            sample = sample[()]
        return function(sample, exponent_type(exponent))

    sample = power_of(1)
    dtype = dtype_of(sample)
    if dtype == BOOL:
        refuse("a power of bools", CONVERT_TO_FLOAT)
    is_square_root = exponent == 0.5 and is_float(base.dtype) and np.isnan(power_of(-math.inf))
    term = base.to(dtype)
    return like_sample(np.sqrt(term) if is_square_root else composites.simple_power(term, exponent), sample)


def copysign(*operands: TypedTerm) -> TypedTerm:
    """This package's, which has its own promotion."""
    dtype = copysign_dtype(*(x.dtype if x.weak is None else type(x.weak).__name__ for x in operands))
    if not is_float(dtype):
        refuse(f"nk.copysign on {dtype}", CONVERT_TO_FLOAT)
    term = _primitive(np.copysign, dtype, [operand.to(dtype) for operand in operands])
    return TypedTerm(term, dtype, not term.axes)


def choose(condition: TypedTerm, chosen: TypedTerm, otherwise: TypedTerm) -> TypedTerm:
    """`np.where`"""
    dtype = np.where(True, chosen.sample, otherwise.sample).dtype
    return TypedTerm(where(condition.term.cast(MASK), chosen.to(dtype), otherwise.to(dtype)), dtype)


def select(default: TypedTerm, *conditions_and_choices: TypedTerm) -> TypedTerm:
    conditions = conditions_and_choices[::2]
    choices = conditions_and_choices[1::2]
    dtype = np.select([x.sample for x in conditions], [x.sample for x in choices], default.sample).dtype
    term = default.to(dtype)
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        term = where(condition.term, choice.to(dtype), term)
    return TypedTerm(term, dtype)


def clip(x: TypedTerm, lowest: TypedTerm | None, highest: TypedTerm | None) -> TypedTerm:
    sample = np.clip(x.sample, *(None if bound is None else bound.sample for bound in (lowest, highest)))
    dtype = dtype_of(sample)
    term = x.to(dtype)
    for function, bound in ((np.maximum, lowest), (np.minimum, highest)):
        if bound is not None:
            term = _primitive(function, dtype, [bound.to(dtype), term])
    return like_sample(term, sample)


def astype(dtype: DType, x: TypedTerm) -> TypedTerm:
    if not dtype.isnative or not (is_float(dtype) or dtype in (x.dtype, BOOL)):
        refuse(f"astype({dtype})", "keep it a float, rounded with np.trunc, and convert the result outside")
    return TypedTerm(x.term if dtype == x.dtype else x.rounded_to(dtype), dtype, x.is_scalar)


def round_to(is_after_point: bool, x: TypedTerm, power_of_ten: TypedTerm) -> TypedTerm:
    """In NumPy's steps, each rounded to the dtype, since they decide which way a near tie goes."""
    dtype = x.dtype
    scale, unscale = (operator.mul, operator.truediv) if is_after_point else (operator.truediv, operator.mul)
    factor = power_of_ten.rounded_to(dtype)
    scaled = rounded(scale(rounded(x.term, dtype), factor), dtype)
    return TypedTerm(unscale(np.rint(scaled), factor), dtype, not x.ndim)


def _stored_in(goal_dtype: DType, goal: TypedTerm, new: TypedTerm, fault: str) -> Term:
    """`new`, as an array of the shape of `goal` would hold it."""
    if not np.can_cast(new.dtype, goal_dtype, "same_kind"):
        refuse(f"putting {new.dtype} into an array of {goal_dtype}", "write y = y + z, or use np.where")
    term = new.rounded_to(goal_dtype) if new.dtype == FLOAT64 else new.to(goal_dtype)
    return goal.term.graph.fit(term, goal.term.axes, fault)


def nan_to_num(x: TypedTerm, *replacements: TypedTerm) -> TypedTerm:
    fault = "nan, posinf and neginf must broadcast to the shape of the array"
    for_nan, for_highest, for_lowest = (_stored_in(x.dtype, x, value, fault) for value in replacements)
    term = rounded(x.term, x.dtype)
    bounded = where(term == math.inf, for_highest, where(term == -math.inf, for_lowest, term))
    return TypedTerm(where(np.isnan(term), for_nan, bounded), x.dtype, not x.ndim)


def full_like(dtype: DType, model: TypedTerm, fill: TypedTerm) -> TypedTerm:
    check_dtype(dtype, "arrays")
    fault = "fill_value must broadcast to the shape of the array"
    return TypedTerm(_stored_in(dtype, model, fill, fault), dtype)


def assign(goal: TypedTerm, new: TypedTerm, mask: TypedTerm | None) -> TypedTerm:
    """What an array holds after `+=`, `out=` and their kin."""
    term = _stored_in(
        goal.dtype, goal, new, "a write, such as +=, cannot broadcast the array that it changes"
    )
    if mask is not None:
        check_mask(mask, "where=")
        is_written = term.graph.fit(mask.term, goal.term.axes, "where must broadcast to the shape of out")
        term = where(is_written, term, goal.term)
    return goal._replace(term=term)


def mask_as_index(goal: TypedTerm, mask: TypedTerm) -> TypedTerm:
    """A mask that indexes the first axes of `goal`, as one that broadcasts to it."""
    if mask.dtype != BOOL:
        refuse("a write at an array of indices", "write through a mask, or use nk.add_at outside")
    if mask.ndim > goal.ndim:
        raise IndexError(f"too many indices for an array of {goal.ndim} axes")
    for axis, indexed in zip(mask.term.axes, goal.term.axes, strict=False):
        goal.term.graph.match(axis, indexed, "a mask must have the lengths of the axes that it indexes")
    return TypedTerm(mask.term.placed(range(mask.ndim), goal.ndim), BOOL)
