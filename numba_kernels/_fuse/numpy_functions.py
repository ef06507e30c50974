"""NumPy's functions and methods on stand-ins. Each takes NumPy's arguments, and puts entries on the tape."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .._core.arguments import as_any_axes, as_axes, as_flag, as_integer, as_number
from .._core.dtypes import BOOL, Array, is_bfloat16, is_float
from .._ops.softmax.kernel import LEAST_SCALE, MOST_SCALE
from . import composites, elementwise, indexing, reductions
from .advice import CONVERT_TO_FLOAT, DO_IT_OUTSIDE, for_its_caller, spelled
from .graph import ROW_MAX, ROW_MIN
from .indexing import as_element, is_stand_in, rearranged, write

if TYPE_CHECKING:
    from .stand_ins import Traced
    from .tape import Tape

_EXPONENT_TYPES = (float, int, np.floating, np.integer)
# Up to these, float32 holds every whole number, and float64 every power of ten.
_EXACT_IN_FLOAT32 = 1 << 24
_MOST_DECIMALS = 22
# For a 0-d array of integers, this depends on NumPy's version.
_ROUND_GIVES_INTEGER_SCALARS = np.isscalar(np.round(np.array(0)))


def _refuse_options(x: Traced, name: str, options: Mapping[str, Any], advice: str) -> None:
    """For those that are not offered. None is as good as leaving one out, but as a mask it is False."""
    given = [f"{option}=" for option, value in options.items() if value is not None or option == "where"]
    if given:
        x.tape.refuse(f"{name} with {', '.join(given)}", advice)


def _delivered(result: Traced, out: Any) -> Traced:
    return result if out is None else write(result.tape, out, result)


# Element-wise functions


def power(function: Callable[..., Any], base: Traced, exponent: Any) -> Traced:
    """Small whole powers become products, and halves become roots."""
    tape = base.tape
    if issubclass(type(exponent), _EXPONENT_TYPES) and exponent in elementwise.SIMPLE_EXPONENTS:
        rule = elementwise.simple_power, function, type(exponent), float(exponent)
        return tape.record((rule, base.note.place))
    return tape.record((function, base.note.place, tape.operand(exponent)))


def call_ufunc(x: Traced, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Traced:
    """`x` is one of the stand-ins among the operands and the options."""
    tape = x.tape
    if method != "__call__":
        advice = "use sum, max, min, any or all" if method == "reduce" else DO_IT_OUTSIDE
        tape.refuse(f"{spelled(ufunc)}.{method}", advice)
    if options:
        return _call_ufunc_with_options(x, ufunc, operands, **options)
    if len(operands) == 1 and operands[0] is x:
        return tape.record((ufunc, x.note.place))
    if ufunc is np.power and operands[0] is x:
        return power(ufunc, *operands)
    if ufunc is np.matmul:
        return tape.apply((reductions.product_with_vector, ufunc), *operands)
    return tape.record((ufunc, *map(tape.operand, operands)))


def _call_ufunc_with_options(
    x: Traced, ufunc: np.ufunc, operands: Sequence[Any], out: Any = None, where: Any = True, **options: Any
) -> Traced:
    _refuse_options(
        x, spelled(ufunc), options, "convert the operands with astype, and pass only out= and where="
    )
    mask = None if where is True else x.tape.stand_in(where)
    if out is None and mask is not None:
        x.tape.refuse(
            f"{spelled(ufunc)} with where= and no out=", "add out=np.zeros_like(x), or use np.where"
        )
    result = call_ufunc(x, ufunc, "__call__", *operands)
    if out is None:
        return result
    if ufunc is np.matmul:
        x.tape.refuse("np.matmul with out=", "write y = a @ b")
    return write(x.tape, out[0], result, mask)


def _where(condition: Traced, *choices: Any) -> Traced:
    if len(choices) != 2:
        condition.tape.refuse("np.where without both choices", "pass np.where(mask, chosen, otherwise)")
    return condition.tape.apply((elementwise.choose,), condition, *choices)


def _select(tape: Tape, condlist: Any, choicelist: Any, default: Any = 0) -> Traced:
    if len(condlist) != len(choicelist):
        raise ValueError("np.select takes a choice for each condition")
    cases = [operand for case in zip(condlist, choicelist, strict=True) for operand in case]
    return tape.apply((elementwise.select,), default, *cases)


def clip(x: Traced, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Traced:
    tape = x.tape
    lowest = options.pop("a_min", min)
    highest = options.pop("a_max", max)
    if options:
        _refuse_options(x, "clip", options, "pass only the bounds")
    entry = (elementwise.clip,), x.note.place, tape.optional(lowest), tape.optional(highest)
    return _delivered(tape.record(entry), out)


def astype(
    x: Traced, dtype: Any, order: str = "K", *others: Any, copy: bool = True, **options: Any
) -> Traced:
    if order != "K" or others or options:
        x.tape.refuse("astype or copy with an order or other options", "pass an out= that has the order")
    if not copy and x.dtype == dtype:
        return x
    return x.tape.record(((elementwise.astype, np.dtype(dtype)), x.note.place))


def copy(x: Traced, order: str = "K") -> Traced:
    return astype(x, x.dtype, order)


def round_(x: Traced, decimals: Any = 0, out: Any = None) -> Traced:
    decimals = as_integer(decimals, "decimals")
    if x.dtype.kind in "iu" and decimals >= 0 and out is None:
        if not x.ndim and _ROUND_GIVES_INTEGER_SCALARS:
            return copy(x)[()]
        return indexing.as_view_of(x, copy(x))  # some versions of NumPy return the array itself
    if not is_float(x.dtype) or is_bfloat16(x.dtype):
        x.tape.refuse(f"this round of {x.dtype}", CONVERT_TO_FLOAT)
    if abs(decimals) > _MOST_DECIMALS:
        x.tape.refuse(f"round to more than {_MOST_DECIMALS} decimals", "scale it yourself, and use np.rint")
    if decimals == 0:
        return _delivered(call_ufunc(x, np.rint, "__call__", x), out)
    if out is not None and not (is_stand_in(out) and (out.dtype, out.ndim) == (x.dtype, x.ndim)):
        x.tape.refuse("round with such an out=", "write y = np.round(x, decimals)")
    return _delivered(x.tape.apply((elementwise.round_to, decimals > 0), x, 10.0 ** abs(decimals)), out)


def _nan_to_num(
    x: Traced, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Traced:
    dtype = x.dtype
    if is_bfloat16(dtype):
        x.tape.refuse("np.nan_to_num of bfloat16, which NumPy leaves as it is", CONVERT_TO_FLOAT)
    if is_float(dtype):
        largest = np.finfo(dtype).max
        numbers = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
        result = x.tape.apply(
            (elementwise.nan_to_num,), x, *(as_element(number, dtype) for number in numbers)
        )
    else:
        result = astype(x, dtype, copy=bool(copy))
    if not copy and is_float(dtype) and not x.note.is_scalar:
        result = write(x.tape, x, result)
    return result if result.ndim else result[()]


# Filling in


def _full_like(
    x: Traced, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, **options: Any
) -> Traced:
    unoffered = {"order": None if order == "K" else order, **options}
    _refuse_options(
        x, "zeros_like, ones_like or full_like", unoffered, "use np.broadcast_to for another shape"
    )
    dtype = x.dtype if dtype is None else np.dtype(dtype).newbyteorder("=")
    return x.tape.apply((elementwise.full_like, dtype), x, as_element(fill_value, dtype))


def _zeros_like(x: Traced, *args: Any, **options: Any) -> Traced:
    return _full_like(x, 0, *args, **options)


def _ones_like(x: Traced, *args: Any, **options: Any) -> Traced:
    return _full_like(x, 1, *args, **options)


# Reductions


def _over(axis: Any, keepdims: Any) -> tuple[Any, bool]:
    """The last options of a reduction's rule."""
    if type(keepdims) is not bool:
        keepdims = as_flag(keepdims, "keepdims")
    if axis is None:
        return None, keepdims
    return (axis,) if type(axis) is int else as_any_axes(axis), keepdims


def _check_reduction(x: Traced, name: str, others: Sequence[Any], options: Mapping[str, Any]) -> None:
    advice = "use astype and np.where first, and assign the result"
    _refuse_options(x, name, options, advice)
    if any(other is not None for other in others):
        x.tape.refuse(f"{name} with positional arguments after axis", f"name keepdims=, or {advice}")


def reduction(name: str) -> Callable[..., Traced]:
    def reduce(x: Traced, axis: Any = None, *others: Any, keepdims: Any = False, **options: Any) -> Traced:
        if others or options:
            _check_reduction(x, name, others, options)
        axes, keepdims = _over(axis, keepdims)
        return x.tape.record(((reductions.reduce, name, axes, keepdims), x.note.place))

    return reduce


def deviation(name: str) -> Callable[..., Traced]:
    def reduce(
        x: Traced, axis: Any = None, *others: Any, ddof: Any = 0, keepdims: Any = False, **options: Any
    ) -> Traced:
        if others or options:
            _check_reduction(x, name, others, options)
        tape = x.tape
        rule = reductions.deviation, name, *_over(axis, keepdims)
        return tape.record((rule, x.note.place, tape.operand(as_number(ddof, "ddof"))))

    return reduce


def best_position(op: str) -> Callable[..., Traced]:
    def find(x: Traced, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Traced:
        tape = x.tape
        _refuse_options(x, f"arg{op}", {"out": out}, "assign the result")
        if tape.is_frozen:
            tape.refuse(f"arg{op} in @njit code", DO_IT_OUTSIDE)
        axis = None if axis is None else as_integer(axis, "axis")
        shape = x.shape
        lengths = [shape[at] for at in as_axes(axis, len(shape))]
        dtype = np.int32 if math.prod(lengths) <= _EXACT_IN_FLOAT32 else np.int64
        positions = [tape.array(np.arange(length, dtype=dtype)) for length in lengths]
        return tape.apply((reductions.best_position, op, *_over(axis, keepdims)), x, *positions)

    return find


def _average(
    x: Traced, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Traced:
    if returned:
        x.tape.refuse("np.average with returned=", "sum the weights yourself")
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    return x.tape.apply((reductions.average, *_over(axis, keepdims)), x, weights)


def _norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Traced:
    if is_stand_in(ord):
        x.tape.refuse("np.linalg.norm with an ord that is computed", "pass a constant")
    order = ord if ord is None or isinstance(ord, str) else as_number(ord, "ord")
    return x.tape.apply((reductions.norm, order, *_over(axis, keepdims)), x)


def dot(x: Traced, b: Any, out: Any = None) -> Traced:
    _refuse_options(x, "dot", {"out": out}, "assign the result")
    return x.tape.apply((reductions.product_with_vector, np.dot), x, b)


def call_our_op(tape: Tape, name: str, operands: Sequence[Any], options: Sequence[Any]) -> Traced:
    """`copysign` or one of the softmax family, whose last operand is `out`."""
    *inputs, out = operands
    if out is not None:
        tape.refuse(f"nk.{name} with out=", "pass out= to the fused function itself")
    if name == "copysign":
        return tape.apply((elementwise.copysign,), *inputs)
    x, where, scale = inputs
    if is_stand_in(scale) or not LEAST_SCALE <= as_number(scale, "scale") <= MOST_SCALE:
        tape.refuse("a scale that is no number from 1e-30 to 1e30", "multiply x by it")
    rule = reductions.softmax, name, *_over(*options)
    return tape.record((rule, tape.operand(x), tape.optional(where), tape.operand(float(scale))))


# Shapes


@cache
def _numbered_axes(ndim: int) -> Array:
    """An array whose strides are its axes' numbers, and so show where NumPy has moved each."""
    return np.ndarray((1,) * ndim, BOOL, b"\0", 0, tuple(range(ndim)))


def permutation(function: Callable[..., Array]) -> Callable[..., Traced]:
    def permute(x: Traced, *args: Any, **options: Any) -> Traced:
        order = function(_numbered_axes(x.ndim), *args, **options).strides
        return _scalar_or_view(x, order)

    return permute


def _scalar_or_view(x: Traced, order: Sequence[int]) -> Traced:
    """The methods of a NumPy scalar give a scalar."""
    return x if issubclass(x.note.kind, np.generic) else rearranged(x, order)


def _expand_dims(x: Traced, axis: Any) -> Traced:
    count = len(axis) if type(axis) in (tuple, list) else 1
    new_axes = normalize_axis_tuple(axis, x.ndim + count)
    old_axes = iter(range(x.ndim))
    return rearranged(x, [None if at in new_axes else next(old_axes) for at in range(x.ndim + count)])


def squeeze(x: Traced, axis: Any = None) -> Traced:
    if x.tape.is_frozen:
        if axis is None:
            x.tape.refuse("squeeze without an axis in @njit code", "name the axis")
        dropped = as_axes(axis, x.ndim)
    else:
        shape = x.shape
        indexing.hollow(shape).squeeze(axis)  # this raises NumPy's errors
        dropped = tuple(at for at in as_axes(axis, x.ndim) if shape[at] == 1)
    if not dropped and not x.note.is_scalar:
        return x
    return _scalar_or_view(x, [at for at in range(x.ndim) if at not in dropped])


def _broadcast_to(x: Traced, shape: Any, subok: bool = False) -> Traced:
    view = indexing.broadcast(x, tuple(shape) if np.iterable(shape) else (shape,))
    x.tape.shared += (x.note.place, view.note.place)  # even that of a scalar is read-only
    return view


def _atleast_1d(tape: Tape, *arrays: Any) -> Any:
    def with_an_axis(x: Any) -> Any:
        if not is_stand_in(x):
            return np.atleast_1d(x)
        return x if x.ndim else rearranged(x, [None])

    return with_an_axis(arrays[0]) if len(arrays) == 1 else tuple(map(with_an_axis, arrays))


def _diff(x: Traced, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Traced:
    _refuse_options(x, "np.diff", {"prepend": prepend, "append": append}, "join the arrays outside")
    if n == 0:
        return x
    if n < 0:
        raise ValueError(f"n must not be negative, got {n}")
    earlier_axes = (slice(None),) * normalize_axis_index(axis, x.ndim)
    difference = operator.ne if x.dtype == BOOL else operator.sub
    shared = x.tape.shared
    for _ in range(n):
        x = difference(x[(*earlier_axes, slice(1, None))], x[(*earlier_axes, slice(None, -1))])
    x.tape.shared = shared  # none of those views is left
    return x


def _size(x: Traced, axis: Any = None) -> Any:
    if axis is not None:
        x.tape.refuse("np.size along an axis", "use x.shape[axis]")
    return x.size


#: Each takes a stand-in for NumPy's first argument.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: clip,
    np.astype: astype,
    np.round: round_,
    np.around: round_,
    np.nan_to_num: _nan_to_num,
    np.zeros_like: _zeros_like,
    np.ones_like: _ones_like,
    np.full_like: _full_like,
    **{getattr(np, name): reduction(name) for name in composites.PLAIN_REDUCTIONS},
    np.amax: reduction("max"),
    np.amin: reduction("min"),
    np.var: deviation("var"),
    np.std: deviation("std"),
    np.argmax: best_position(ROW_MAX),
    np.argmin: best_position(ROW_MIN),
    np.average: _average,
    np.linalg.norm: _norm,
    np.dot: dot,
    np.transpose: permutation(np.transpose),
    np.swapaxes: permutation(np.swapaxes),
    np.moveaxis: permutation(np.moveaxis),
    np.expand_dims: _expand_dims,
    np.squeeze: squeeze,
    np.broadcast_to: _broadcast_to,
    np.diff: _diff,
    np.shape: operator.attrgetter("shape"),
    np.ndim: operator.attrgetter("ndim"),
    np.size: _size,
}
#: Each takes the tape, and then NumPy's arguments.
FUNCTIONS_OF_SEVERAL: dict[Any, Callable[..., Any]] = {np.select: _select, np.atleast_1d: _atleast_1d}
# What NumPy calls the first parameter of those in `FUNCTIONS`.
_FIRST_PARAMETERS = ("a", "x", "array")
_INSTEAD = {
    np.empty_like: "use np.zeros_like",
    np.copy: "use x.copy()",
    np.copyto: "use np.where",
    np.outer: "write a[:, None] * b",
    np.reshape: f"use None as an index or np.squeeze, or {DO_IT_OUTSIDE}",
    np.result_type: "use the dtype of x + y",
    np.stack: "return the arrays as a tuple",
}


def call_function(x: Traced, function: Any, types: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """`x` is one of the stand-ins among the arguments."""
    tape = x.tape
    try:
        if function in FUNCTIONS:
            if not args:
                args = [options.pop(name) for name in _FIRST_PARAMETERS if name in options]
            first = x if args[0] is x else tape.stand_in(args[0])
            return FUNCTIONS[function](first, *args[1:], **options)
        if function in FUNCTIONS_OF_SEVERAL:
            return FUNCTIONS_OF_SEVERAL[function](tape, *args, **options)
    except Exception as error:
        # NumPy might have taken these arguments, and then no handler in the formula would have run.
        tape.failure = error
        raise
    tape.refuse(*for_its_caller(spelled(function), _INSTEAD.get(function, DO_IT_OUTSIDE)))
