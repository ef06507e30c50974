"""What a formula gets in place of its arrays, on every call. They put what is done to them on a tape."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._core.arguments import StandIn
from .._core.dtypes import DType
from . import indexing, numpy_functions, reductions, shapes
from .advice import DO_IT_OUTSIDE, for_its_caller
from .graph import ROW_MAX, ROW_MIN
from .notes import Note
from .reading import shape_of

if TYPE_CHECKING:
    from .tape import Tape

# Each item that is unpacked becomes an array of the kernel.
_MOST_UNPACKED = 32


def _unary(function: Callable[..., Any]) -> Any:
    return lambda self: self.tape.record((function, self.note.place))


def _binary(operation: Any) -> Any:
    def forward(self: Traced, other: Any) -> Traced:
        tape = self.tape
        if type(other) is TracedArray and other.tape is tape:
            return tape.record((operation, self.note.place, other.note.place))
        return tape.record((operation, self.note.place, tape.operand(other)))

    return forward


def _reflected(operation: Any) -> Any:
    def reflected(self: Traced, other: Any) -> Traced:
        tape = self.tape
        return tape.record((operation, tape.operand(other), self.note.place))

    return reflected


def _both_ways(operation: Any) -> tuple[Any, Any]:
    return _binary(operation), _reflected(operation)


def _in_place(function: Callable[..., Any]) -> Any:
    return lambda self, other: indexing.write(self.tape, self, function(self, other))


def _refusing(what: str, advice: str) -> Any:
    return lambda self, *args, **options: self.tape.refuse(what, advice)


_needing_a_value = _refusing(
    "an array's value in Python",
    "use np.where(condition, a, b) for an if, and NumPy's functions and not those of math",
)


class Traced(StandIn):
    """What the stand-ins for arrays and for scalars have in common."""

    __slots__ = ("note", "tape")
    tape: Tape
    note: Note

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __matmul__, __rmatmul__ = _both_ways((reductions.product_with_vector, np.matmul))
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __rpow__ = _reflected(operator.pow)
    __lt__ = _binary(operator.lt)
    __le__ = _binary(operator.le)
    __gt__ = _binary(operator.gt)
    __ge__ = _binary(operator.ge)
    __eq__ = _binary(operator.eq)
    __ne__ = _binary(operator.ne)
    __neg__ = _unary(operator.neg)
    __pos__ = _unary(operator.pos)
    __abs__ = _unary(operator.abs)
    __invert__ = _unary(operator.invert)

    __array_ufunc__ = numpy_functions.call_ufunc
    __array_function__ = numpy_functions.call_function
    __getitem__ = indexing.get_item
    sum, mean, max, min, any, all = map(
        numpy_functions.reduction, ("sum", "mean", "max", "min", "any", "all")
    )
    var, std = map(numpy_functions.deviation, ("var", "std"))
    argmax, argmin = map(numpy_functions.best_position, (ROW_MAX, ROW_MIN))
    astype = numpy_functions.astype
    clip = numpy_functions.clip
    copy = numpy_functions.copy
    dot = numpy_functions.dot
    round = numpy_functions.round_
    squeeze = numpy_functions.squeeze
    swapaxes = numpy_functions.permutation(np.ndarray.swapaxes)
    transpose = numpy_functions.permutation(np.ndarray.transpose)
    T = property(transpose)

    __bool__ = __float__ = __int__ = __index__ = __complex__ = _needing_a_value
    __divmod__ = __rdivmod__ = _refusing("divmod", "write a // b and a % b")
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refusing("a shift", DO_IT_OUTSIDE)
    __dlpack__ = __dlpack_device__ = _refusing("handing an array to another library", DO_IT_OUTSIDE)
    __reduce_ex__ = _refusing("copying or pickling an array", "use x.copy(), or return the value")

    def __pow__(self, exponent: Any) -> Traced:
        return numpy_functions.power(operator.pow, self, exponent)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        what = "np.asarray, np.array or a function that needs an array's values"
        self.tape.refuse(*for_its_caller(what, f"leave a conversion out, or {DO_IT_OUTSIDE}"))

    __array_interface__ = property(__array__)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes the branch that it would without `fuse`."""
        return type(self) if self.tape.is_closed else self.note.kind

    def __format__(self, how: str) -> str:
        if how:
            self.tape.refuse("formatting an array's value", "return the value, and format that")
        return repr(self)

    def __repr__(self) -> str:
        if self.tape.is_closed:
            return "<a stand-in that has outlived its call: a fused function must return its new state>"
        return "<a stand-in for an array, in a fused function>"

    def noted(self, name: str, *operands: Any, options: tuple[Any, ...] = ()) -> Any:
        return numpy_functions.call_our_op(self.tape, name, operands, options)

    @property
    def shape(self) -> tuple[Any, ...]:
        """In `@njit` code its lengths are stand-ins."""
        tape = self.tape
        note = self.note
        tape.check_open()
        if tape.is_frozen:
            return tuple([tape.apply((shapes.length, axis), self) for axis in range(self.ndim)])
        if note.array_number is not None:
            return tape.arrays[note.array_number].shape
        return shape_of(note.axes, tape.arrays)

    @property
    def ndim(self) -> int:
        return len(self.note.axes)

    @property
    def size(self) -> Any:
        size = 1
        for length in self.shape:
            size = size * length
        return size

    @property
    def dtype(self) -> DType:
        return self.note.dtype


class TracedArray(Traced):
    __slots__ = ()

    __iadd__ = _in_place(operator.add)
    __isub__ = _in_place(operator.sub)
    __imul__ = _in_place(operator.mul)
    __itruediv__ = _in_place(operator.truediv)
    __ifloordiv__ = _in_place(operator.floordiv)
    __imod__ = _in_place(operator.mod)
    __ipow__ = _in_place(operator.pow)
    __iand__ = _in_place(operator.and_)
    __ior__ = _in_place(operator.or_)
    __ixor__ = _in_place(operator.xor)
    __setitem__ = indexing.set_item

    __imatmul__ = _refusing("@=", "write y = y @ z")
    __contains__ = _refusing("`in` on an array", "write (x == value).any()")

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        if self.tape.is_frozen:
            self.tape.refuse("len or unpacking of an array in @njit code", "use x.shape[0], or pass a tuple")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        """Only a step may be refused, so that `np.iterable` gets its answer."""
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return self._items()

    def _items(self) -> Iterator[Traced]:
        if len(self) > _MOST_UNPACKED:
            self.tape.refuse(
                f"iterating over more than {_MOST_UNPACKED} items",
                "work on the whole array, or reduce along the axis",
            )
        for at in range(len(self)):
            yield self[at]


class TracedScalar(Traced):
    """For a NumPy scalar, or for a Python number that is differentiated or passed in `@njit` code."""

    __slots__ = ()

    __hash__ = __trunc__ = _needing_a_value
    __round__ = _refusing("Python's round", "use np.round")
    # Without this, Python would iterate by `__getitem__`.
    __iter__ = None

    def __getattribute__(self, name: str) -> Any:
        if name == "__iter__":
            raise AttributeError("a scalar has no attribute '__iter__'")
        if name in _ONLY_OF_SCALARS and hasattr(self.note.kind, name):
            self.tape.refuse(f"the scalar method or attribute {name}", DO_IT_OUTSIDE)
        return _attribute_of(self, name)


_attribute_of = object.__getattribute__
_ONLY_OF_SCALARS = frozenset(
    name for name in {*dir(float), *dir(int)} - {*dir(np.ndarray)} if not name.startswith("_")
)
STAND_IN_TYPES = frozenset([TracedArray, TracedScalar])

# A `__getattr__` would slow every other attribute.
for _name in set(dir(np.ndarray)) - set(dir(Traced)):
    if not _name.startswith("_"):
        setattr(Traced, _name, property(_refusing(f"the array method or attribute {_name}", DO_IT_OUTSIDE)))
