"""Running a formula on stand-ins, which note what is done to them on a tape. It happens on every call.

A tape's entries are also the key of its program, so they hold no size and no number: those go in lists beside
them. An entry is (an operation, its operands...). An operand is an earlier entry's place or a number's type.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._core.arguments import StandIn, as_any_axes, as_flag, as_integer, as_number
from .._core.dtypes import Array, DType, Shape, is_float
from .._ops.softmax.kernel import LEAST_SCALE, MOST_SCALE
from . import holding, reading
from .graph import Axis
from .reading import ARRAY, NUMBER, POWER, HugeInt
from .refusals import refuse, refuse_function

#: The most entries on a tape: one for each operation, and for each array.
MOST_ENTRIES = 1000
# An array that the formula holds is copied up to this size, in case the formula goes on to change it.
_COPIED_BYTES = 16 << 10
_WHOLE = slice(None)
_PLAIN_ARRAYS = (np.ndarray, np.memmap)
_NUMBERS = (float, int, np.floating, np.integer)


class _Described(NamedTuple):
    axes: tuple[Axis, ...]
    dtype: DType
    is_scalar: bool
    #: The type of what it stands for.
    kind: type


# What the last of some entries is. One tape may ask about each of its own.
_descriptions: dict[tuple[Any, ...], _Described] = {}


class Tape:
    """With `is_frozen`, arguments have only a rank and a dtype, as in `@njit` code."""

    __slots__ = ("arrays", "entries", "floats", "integers", "is_frozen", "locked", "reader", "room", "sliced")

    def __init__(self, is_frozen: bool = False) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.arrays: list[Any] = []
        self.floats: list[Any] = []
        self.integers: list[Any] = []
        self.room, self.is_frozen = MOST_ENTRIES, is_frozen
        #: (an array that the formula holds and has not copied, its place, its lock)
        self.locked: tuple[tuple[Array, int, int], ...] = ()
        self.reader: reading.Reader | None = None
        #: The stand-ins for slices of arguments.
        self.sliced: tuple[Traced, ...] = ()

    def note(self, entry: tuple[Any, ...]) -> Traced:
        if (place := len(self.entries)) >= self.room:
            self.refuse_more()
        self.entries.append(entry)
        traced = _new(Traced)
        traced.tape, traced.place, traced.origin = self, place, None
        return traced

    def refuse_more(self) -> NoReturn:
        if self.room:
            refuse(
                f"more than {MOST_ENTRIES} operations", "fuse the body of a loop, and call that in the loop"
            )
        refuse(
            "a stand-in that has outlived its call", "return the value, and keep the array that comes back"
        )

    def close(self) -> None:
        self.room = 0
        if self.locked:
            holding.unlock(key for _, _, key in self.locked)

    def array(self, array: Array, is_scalar: bool = False) -> Traced:
        shape = array.shape
        self.arrays.append(array)
        ones = tuple([n == 1 for n in shape]) if 1 in shape and not self.is_frozen else len(shape)
        return self.note((ARRAY, array.dtype, ones, is_scalar))

    def argument(self, value: Any) -> Any:
        if type(value) is np.ndarray or type(value) is np.memmap:
            traced = self.array(value)
            traced.origin = value, traced.place, ()
            return traced
        if hasattr(value, "__array__") and not isinstance(value, np.generic | type):
            refuse(
                f"an argument of type {type(value).__name__}", "pass np.asarray(value), or value.filled(...)"
            )
        return value

    def number(self, value: Any) -> Traced:
        return self.note((NUMBER, self.operand(value)))

    def operand(self, value: Any) -> Any:
        kind = type(value)
        if kind is float:
            self.floats.append(value)
        elif kind is Traced:
            if value.tape is not self:
                value.tape.refuse_more() if not value.tape.room else refuse(
                    "a stand-in of another call", "pass it as an argument"
                )
            return value.place
        elif kind is int and not -(1 << 63) <= value < 1 << 63:
            self.floats.append(float(value))
            return HugeInt
        elif kind is int or kind is bool:
            self.integers.append(+value)
        elif isinstance(value, np.generic) and is_float(value.dtype):
            self.floats.append(float(value))
        else:
            return self._held(value)
        return kind

    def _held(self, value: Any) -> int:
        """The place of an array that is no argument."""
        if not (type(value) in _PLAIN_ARRAYS or isinstance(value, np.generic | list | tuple | int | float)):
            refuse(f"an operand of type {type(value).__name__}", "use arrays of floats, integers or bools")
        array = np.asarray(value) if type(value) is not np.memmap else value
        for own, place, _ in self.locked:
            if own is array:
                return place
        if len(self.entries) >= self.room:
            self.refuse_more()
        if array.nbytes <= _COPIED_BYTES or self.is_frozen or (key := holding.lock(array)) is None:
            return self.array(array.copy("C" if self.is_frozen else "K")).place
        self.locked += ((array, len(self.entries), key),)
        return self.array(array).place

    def described(self, place: int) -> _Described:
        if not self.room:
            self.refuse_more()
        key = tuple(self.entries[: place + 1])
        if (found := _descriptions.get(key)) is None:
            # A reader that has raised is of no more use.
            reader, self.reader = self.reader or reading.Reader(()), None
            reader.read(key[len(reader.values) :])
            self.reader, value = reader, reader.values[place]
            if len(_descriptions) > 2 * MOST_ENTRIES:
                _descriptions.clear()
            kind = value.dtype.type if value.weak is None else type(value.weak)
            found = _descriptions[key] = _Described(
                value.term.axes, value.dtype, value.is_scalar, kind if value.is_scalar else np.ndarray
            )
        return found


def _binary(function: Callable[..., Any]) -> tuple[Any, Any, Any]:
    """The method, its reflection, and its form in place."""

    def forward(self: Traced, other: Any) -> Traced:
        tape = self.tape
        is_own = type(other) is Traced and other.tape is tape
        return tape.note((function, self.place, other.place if is_own else tape.operand(other)))

    def reflected(self: Traced, other: Any) -> Traced:
        tape = self.tape
        return tape.note((function, tape.operand(other), self.place))

    return forward, reflected, lambda self, other: self._assigned(forward(self, other))


def _unary(function: Callable[..., Any]) -> Any:
    return lambda self: self.tape.note((function, self.place))


def _power(function: Callable[..., Any], base: Traced, exponent: Any) -> Traced:
    """Small whole powers become products, and halves become roots."""
    if issubclass(type(exponent), _NUMBERS) and exponent in reading.SIMPLE_EXPONENTS:
        return base.tape.note((POWER, base.place, (function, type(exponent), float(exponent))))
    return base.tape.note((function, base.place, base.tape.operand(exponent)))


def _reduction(name: str) -> Any:
    def reduce(self: Traced, axis: Any = None, *others: Any, keepdims: Any = False, **options: Any) -> Traced:
        ddof = options.pop("ddof", 0) if options and name in ("var", "std") else 0
        if (others or options) and any(value is not None for value in (*others, *options.values())):
            refuse(
                f"{name} with arguments other than axis, keepdims and ddof", "use astype and np.where first"
            )
        axes = (axis,) if type(axis) is int else as_any_axes(axis)
        how = axes, keepdims if type(keepdims) is bool else as_flag(keepdims, "keepdims")
        tape = self.tape
        return tape.note(
            (name, self.place, tape.operand(as_number(ddof, "ddof")) if name in ("var", "std") else None, how)
        )

    return reduce


def _clip(tape: Tape, x: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Traced:
    bounds = options.pop("a_min", min), options.pop("a_max", max)
    if options or out is not None:
        refuse(f"clip with {', '.join(options) or 'out'}=", "pass only the bounds")
    return tape.note(
        ("clip", tape.operand(x), *[None if own is None else tape.operand(own) for own in bounds])
    )


def _refusal(what: str, advice: str) -> Any:
    return lambda *args, **options: refuse(what, advice)


_OUTSIDE = "do that outside the fused function, and pass the result in"
_NO_VALUES = "use np.where(condition, a, b) for an if, and NumPy's functions and not those of math"


class Traced(StandIn):
    """A stand-in for an array or a NumPy scalar."""

    __slots__ = ("origin", "place", "tape")
    tape: Tape
    place: int
    #: For an argument or a view of one: (that array, the argument's place, the steps from it).
    #: For another array that shares its memory with a view: True.
    origin: Any

    __add__, __radd__, __iadd__ = _binary(operator.add)
    __sub__, __rsub__, __isub__ = _binary(operator.sub)
    __mul__, __rmul__, __imul__ = _binary(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _binary(operator.truediv)
    __and__, __rand__, __iand__ = _binary(operator.and_)
    __or__, __ror__, __ior__ = _binary(operator.or_)
    __xor__, __rxor__, __ixor__ = _binary(operator.xor)
    __lt__, __le__, __gt__, __ge__ = (
        _binary(getattr(operator, name))[0] for name in ("lt", "le", "gt", "ge")
    )
    __eq__, __ne__, __rpow__ = _binary(operator.eq)[0], _binary(operator.ne)[0], _binary(operator.pow)[1]
    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(operator.abs), _unary(operator.invert)
    sum, mean, max, min, var, std = map(_reduction, ("sum", "mean", "max", "min", "var", "std"))

    __matmul__ = __rmatmul__ = __imatmul__ = _refusal("the matrix product @", _OUTSIDE)
    __floordiv__ = __rfloordiv__ = __ifloordiv__ = _refusal("//", "use np.floor(a / b)")
    __mod__ = __rmod__ = __imod__ = __divmod__ = __rdivmod__ = _refusal("%", "use a - b * np.floor(a / b)")
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refusal("a shift", _OUTSIDE)
    __bool__ = __float__ = __int__ = __index__ = __complex__ = __round__ = _refusal(
        "an array's value in Python", _NO_VALUES
    )
    __setitem__ = _refusal("a write to an array", "use np.where(mask, new, old), and out= for the result")
    __array__ = _refusal(
        "np.asarray, or a function that needs the values",
        f"use nk.scipy's functions for SciPy's, or {_OUTSIDE}",
    )
    __contains__ = _iterating = _refusal(
        "iterating over an array", "index an argument, or reduce along the axis"
    )
    __reduce_ex__ = _refusal("copying or pickling an array", "return the value")

    def __pow__(self, exponent: Any) -> Traced:
        return _power(operator.pow, self, exponent)

    def __ipow__(self, exponent: Any) -> Traced:
        return self._assigned(self**exponent)

    def _assigned(self, new: Traced) -> Traced:
        """`self += ...`"""
        if self.tape.described(self.place).is_scalar:
            return new
        if self.origin is not None:
            refuse(
                "an operator such as += on an argument or a view",
                "write y = y + z, and use out= for the result",
            )
        self.place = self.tape.note(("assign", self.place, new.place)).place
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes the branch that it would without `fuse`."""
        return self.tape.described(self.place).kind if self.tape.room else Traced

    def __iter__(self) -> Iterator[Any]:
        """Only a step is refused: `np.iterable` would take a refusal here for a no."""
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return iter(self._iterating, None)

    def __format__(self, how: str) -> str:
        if how:
            refuse("formatting an array's value", "return the value, and format that")
        return repr(self)

    def __repr__(self) -> str:
        return "<a stand-in for an array, in a fused function>"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Traced:
        tape = self.tape
        if options or method != "__call__":
            what = (
                f"{ufunc.__name__} with {', '.join(options)}="
                if method == "__call__"
                else f"{ufunc.__name__}.{method}"
            )
            refuse(
                what, "write y = y + z for work in place, np.where for where=, and sum, max or min to reduce"
            )
        if len(operands) == 1:
            return tape.note((ufunc, self.place))
        if ufunc is np.power and operands[0] is self:
            return _power(ufunc, *operands)
        return tape.note((ufunc, *map(tape.operand, operands)))

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        name, tape = function.__name__, self.tape
        if function is np.where and len(args) == 3:
            return tape.note(("where", *map(tape.operand, args)))
        if not args and "a" in options:
            args = [options.pop("a")]
        if function is np.clip:
            return _clip(tape, *args, **options)
        if function is np.size and len(args) + len(options) > 1:
            refuse("np.size along an axis", "use x.shape[axis]")
        if function in _AS_METHODS and args and args[0] is self:
            member = getattr(self, _AS_METHODS[function])
            return member(*args[1:], **options) if callable(member) else member
        if function is np.result_type:  # where SciPy's functions start
            refuse("np.result_type", "use nk.scipy's functions for SciPy's, or the dtype of x + y")
        refuse_function(f"np.{name}")

    def noted(self, name: str, *operands: Any, options: tuple[Any, ...] = ()) -> Any:
        tape, (*operands, out) = self.tape, operands  # type: ignore[assignment]
        if out is not None:
            refuse(f"{name} with out=", "pass out= to the fused function itself")
        if name == "copysign":
            return tape.note((name, *map(tape.operand, operands)))
        x, where, scale = operands
        if type(scale) is Traced or not LEAST_SCALE <= as_number(scale, "scale") <= MOST_SCALE:
            refuse("a scale that is no number from 1e-30 to 1e30", "multiply x by it")
        how = as_any_axes(options[0]), as_flag(options[1], "keepdims")
        given = tape.operand(x), None if where is None else tape.operand(where), tape.operand(float(scale))
        return tape.note((name, *given, how))

    def clip(self, *bounds: Any, **options: Any) -> Traced:
        return _clip(self.tape, self, *bounds, **options)

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True, **options: Any) -> Traced:
        if order != "K" or options:
            refuse("astype or copy with an order or other options", "pass an out= that has the order")
        if not copy and self.dtype == dtype:
            return self
        return self.tape.note(("astype", self.place, np.dtype(dtype)))

    def copy(self, order: str = "K") -> Traced:
        return self.astype(self.dtype, order)

    def _view(self, entry: tuple[Any, ...], step: Callable[[Array], Array]) -> Traced:
        view = self.tape.note(entry)
        if type(self.origin) is tuple:
            array, root, steps = self.origin
            view.origin = array, root, (*steps, step)
        else:
            view.origin = self.origin = True
        return view

    @property
    def T(self) -> Traced:
        return self._view(("transpose", self.place), np.transpose)

    def __getitem__(self, index: Any) -> Traced:
        parts = index if type(index) is tuple else (index,)
        kinds = tuple(
            [
                ":" if type(own) is slice and own == _WHOLE else own if own is None or own is ... else 0
                for own in parts
            ]
        )
        if 0 not in kinds:
            return self._view(("index", self.place, kinds), operator.itemgetter(index))
        if any(
            kind == 0 and (type(own) is bool or not issubclass(type(own), slice | int | np.integer))
            for kind, own in zip(kinds, parts, strict=True)
        ):
            refuse(
                "an index that is an array, a list or a mask",
                "use np.where for a mask, and nk.index_select outside",
            )
        if type(self.origin) is not tuple or self.tape.is_frozen:
            refuse(
                "a slice of anything but an argument in Python",
                "slice the arrays that it is computed from, or pass the slices",
            )
        # With `...`, NumPy gives a view even of one element.
        (array, root, steps), step = (
            self.origin,
            operator.itemgetter(parts if ... in kinds else (*parts, ...)),
        )
        part = replayed(array, steps := (*steps, step))
        view = self.tape.array(part, not part.ndim and ... not in kinds)
        view.origin = array, root, steps
        self.tape.sliced += (view,)
        return view

    @property
    def shape(self) -> Shape:
        tape = self.tape
        if tape.is_frozen:
            return tuple([tape.note(("length", self.place, (axis,))) for axis in range(self.ndim)])  # type: ignore[misc]
        if type(self.origin) is tuple and tape.room:
            return replayed(self.origin[0], self.origin[2]).shape
        return reading.shape_of(tape.described(self.place).axes, tape.arrays)

    @property
    def ndim(self) -> int:
        return len(self.tape.described(self.place).axes)

    @property
    def size(self) -> Any:
        size = 1
        for length in self.shape:
            size = size * length
        return size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tape.described(self.place).dtype

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return as_integer(self.shape[0], "in @njit code, a length")


def replayed(array: Array, steps: Sequence[Callable[[Array], Array]]) -> Array:
    for step in steps:
        array = step(array)
    return array


for _name in set(dir(np.ndarray)) - set(dir(Traced)):
    # A `__getattr__` would slow every other attribute.
    if not _name.startswith("_"):
        setattr(Traced, _name, property(_refusal(f"the array method or attribute {_name}", _OUTSIDE)))

_new = object.__new__
_AS_METHODS: dict[Any, str] = {np.amax: "max", np.amin: "min"} | {
    getattr(np, name): name
    for name in ("sum", "mean", "max", "min", "var", "std", "astype", "shape", "ndim", "size")
}
