"""The vector type and its lane-wise operations.

A vector wraps an LLVM vector, which LLVM splits into whatever registers the processor has. Scalars
mix with vectors and are converted to their element type, except that a float never becomes an integer.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import models, register_model

from .._compiler import internals
from .._compiler.functions import trace_operator, traced
from .._compiler.values import Value, as_scalar, as_value, call_named, scalar

I32 = ir.IntType(32)
_T = TypeVar("_T")


@cache
def _constant(element: Any, texts: tuple[str, ...]) -> Any:
    """llvmlite takes longer to write out a vector than LLVM takes to compile it, but does so only once."""
    parse = int if element == I32 else float.fromhex
    return ir.VectorType(element, len(texts))([element(parse(text)) for text in texts])


def integers(values: Iterable[int]) -> Any:
    return _constant(I32, tuple(map(str, values)))


def shuffle(builder: Any, a: Any, order: Iterable[int], b: Any = None) -> Any:
    return builder.shuffle_vector(a, b or a, integers(order))


def broadcast(builder: Any, value: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(I32, width)(None))


def call_llvm(builder: Any, name: str, overload: ir.VectorType, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic; `{}` in its name stands for the vector type `overload`."""
    name = name.format(f"v{overload.count}{overload.element.intrinsic_name}")
    return call_named(builder, name, result, *args)


def as_vector(builder: Any, value: Any, element: Any, width: int) -> Vector:
    """`value` itself if it is such a vector, and otherwise a scalar in every lane."""
    kind = vector_type(element, width)
    if type(value) in (int, float) and isinstance(element, types.Float):
        with np.errstate(all="ignore"):
            text = float(np.dtype(element.name).type(value)).hex()
        llvm_element = ir.FloatType() if element.bitwidth == 32 else ir.DoubleType()
        return Vector(builder, kind, _constant(llvm_element, (text,) * width))
    value = as_value(builder, value)
    if isinstance(value, Vector) and value.kind == kind:
        return value
    is_lossy = isinstance(value.kind, types.Float) and not isinstance(element, types.Float)
    if is_lossy or not isinstance(value.kind, types.Number | types.Boolean):
        raise TypingError(f"{value.kind} does not mix with {kind}")
    return Vector(builder, kind, broadcast(builder, as_scalar(builder, value, element), width))


def _alike(*operands: Any) -> list[Vector]:
    lead = next(operand for operand in operands if isinstance(operand, Vector))
    return [lead.spread(operand) for operand in operands]


def _operator(for_floats: str, for_signed: str, for_unsigned: str = "", *, swapped: bool = False) -> _Binary:
    def apply(self: Vector, other: Vector | float) -> Vector:
        is_signed = getattr(self.kind.element, "signed", False)
        for_integers = for_signed if is_signed else (for_unsigned or for_signed)
        name = for_floats if self.is_float else for_integers
        if not name:
            raise TypingError(f"{self.kind} has no {for_floats or for_signed}")
        a, b = _alike(other, self) if swapped else _alike(self, other)
        return self.holding(getattr(self.builder, name)(a.code, b.code))

    return apply


def _comparison(symbol: str) -> _Binary:
    def apply(self: Vector, other: Vector | float) -> Vector:
        if self.is_float:
            compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        else:
            compare = self.builder.icmp_signed if self.kind.element.signed else self.builder.icmp_unsigned
        return self.holding(compare(symbol, self.code, self.spread(other).code), types.boolean)

    return apply


def _conversion(source: Any, goal: Any) -> str:
    """The LLVM instruction from one element type to another, but not from a float to an integer."""
    grows = source == types.boolean or goal.bitwidth > source.bitwidth
    is_signed = getattr(source, "signed", False)
    if isinstance(source, types.Float):
        return "fpext" if grows else "fptrunc"
    if isinstance(goal, types.Float):
        return "sitofp" if is_signed else "uitofp"
    if not grows:
        return "trunc"
    return "sext" if is_signed else "zext"


class Vector(Value):
    """Values of one scalar type, one in each lane. Boolean vectors are masks."""

    __add__, __radd__ = _operator("fadd", "add"), _operator("fadd", "add", swapped=True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swapped=True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", swapped=True)
    __and__ = _operator("", "and_")
    __or__ = _operator("", "or_")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> Vector:
        if self.is_float:
            return self.holding(self.builder.fneg(self.code))
        return 0 - self

    @property
    def is_float(self) -> bool:
        return isinstance(self.kind.element, types.Float)

    def holding(self, code: Any, element: Any = None) -> Vector:
        return Vector(self.builder, vector_type(element or self.kind.element, code.type.count), code)

    def spread(self, value: Vector | float) -> Vector:
        """`value` as a vector like this one."""
        if isinstance(value, Vector) and value.kind is self.kind:
            return value
        return as_vector(self.builder, value, self.kind.element, self.kind.width)

    def by_precision(self, single: _T, double: _T) -> _T:
        return single if self.kind.element.bitwidth == 32 else double

    def converted(self, element: Any, instruction: str = "") -> Vector:
        """The values as `element`s: rounded, extended or cut. `instruction` overrides how."""
        if not instruction and self.kind.element != element:
            if self.is_float and not isinstance(element, types.Float):
                raise TypingError(f"{self.kind} does not convert to {element}")
            instruction = _conversion(self.kind.element, element)
        like = ir.VectorType(internals.llvm_type(element), self.kind.width)
        code = self.code if like == self.code.type else getattr(self.builder, instruction)(self.code, like)
        return self.holding(code, element)

    def first(self) -> Any:
        return scalar(self.builder, self.builder.extract_element(self.code, I32(0)), self.kind.element)


_Binary = Callable[[Vector, "Vector | float"], Vector]


class VectorType(types.Type):
    traced_as = Vector

    def __init__(self, element: Any, width: int) -> None:
        self.element = element
        self.width = width
        super().__init__(f"vector({element}, {width})")


vector_type = cache(VectorType)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = internals.llvm_type(vector.element)
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


for _name in "add sub mul truediv and or xor lshift rshift lt le gt ge eq ne iadd isub imul ior ixor".split():
    trace_operator(getattr(operator, f"__{_name}__"), (VectorType, types.Type), (types.Number, VectorType))
trace_operator(operator.neg, (VectorType,))


@traced
def select(mask: Vector, chosen: Vector | float, otherwise: Vector | float) -> Vector:
    """`chosen` in the lanes where `mask` is set, and `otherwise` in the rest."""
    a, b = _alike(chosen, otherwise)
    return a.holding(a.builder.select(mask.code, a.code, b.code))


@traced
def fma(a: Vector | float, b: Vector | float, c: Vector | float) -> Vector:
    """`a * b + c`, with one rounding where the processor can fuse them."""
    operands = _alike(a, b, c)
    lead = operands[0]
    kind = lead.code.type
    codes = [operand.code for operand in operands]
    return lead.holding(call_llvm(lead.builder, "llvm.fmuladd.{}", kind, kind, *codes))


@traced
def maximum(a: Vector | float, b: Vector | float) -> Vector:
    """`a if a > b else b`: one instruction on x86, and `b` if either is NaN."""
    a, b = _alike(a, b)
    return select(a > b, a, b)


@traced
def minimum(a: Vector | float, b: Vector | float) -> Vector:
    """`a if a < b else b`."""
    a, b = _alike(a, b)
    return select(a < b, a, b)


def across_lanes(values: Vector, combine: Callable[[Vector, Vector], Vector]) -> Any:
    """A reduction that halves the vector repeatedly, so its order is fixed."""
    while half := values.kind.width // 2:
        halves = (shuffle(values.builder, values.code, range(at, at + half)) for at in (0, half))
        values = combine(*map(values.holding, halves))
    return values.first()


@traced
def lane_max(values: Vector) -> Any:
    return across_lanes(values, maximum)


@traced
def lane_sum(values: Vector) -> Any:
    return across_lanes(values, operator.add)


@traced
def count_lanes(mask: Vector) -> int:
    """How many lanes are set."""
    builder = mask.builder
    kind = ir.IntType(max(mask.kind.width, 64))
    bits = builder.zext(builder.bitcast(mask.code, ir.IntType(mask.kind.width)), kind)
    return scalar(builder, builder.trunc(builder.ctpop(bits), ir.IntType(64)))


@traced
def to_bits(values: Vector) -> Vector:
    """The bit patterns of floats, as signed integers."""
    return values.converted(types.Integer(f"int{values.kind.element.bitwidth}"), "bitcast")


@traced
def from_bits(bits: Vector) -> Vector:
    """The floats with these bit patterns."""
    return bits.converted(types.Float(f"float{bits.kind.element.bitwidth}"), "bitcast")


@traced
def to_floats(integers: Vector) -> Vector:
    """The same numbers, as floats of the same size."""
    return integers.converted(types.Float(f"float{integers.kind.element.bitwidth}"))


@traced
def to_64_bits(values: Vector) -> Vector:
    """Floats as float64 and integers as int64."""
    return values.converted(types.float64 if values.is_float else types.int64)
