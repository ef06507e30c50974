"""The vector type and its lane-wise operations.

A vector wraps an LLVM vector, which LLVM splits into whatever registers the processor has. Scalars
mix freely with vectors and are converted to their element type.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

#: Annotates a vector in jitted code.
Vector: TypeAlias = Any

INDEX = ir.IntType(32)


class VectorType(types.Type):
    """`width` values of a Numba scalar type. Boolean vectors are masks."""

    def __init__(self, element: Any, width: int) -> None:
        self.element = element
        self.width = width
        super().__init__(f"vector({element}, {width})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def filled(like: ir.VectorType, value: float) -> ir.Constant:
    """A constant vector."""
    return ir.Constant(like, [like.element(value)] * like.count)


def lane_numbers(width: int) -> ir.Constant:
    return ir.Constant(ir.VectorType(INDEX, width), [INDEX(lane) for lane in range(width)])


def retyped(value: Any, element: ir.Type) -> ir.VectorType:
    """The type of a vector as wide as `value`, with other elements."""
    return ir.VectorType(element, value.type.count)


def shuffle(builder: Any, value: Any, order: Any) -> Any:
    picks = [INDEX(lane) for lane in order]
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(INDEX, len(picks)), picks))


def broadcast(builder: Any, scalar: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INDEX(0))
    return shuffle(builder, single, [0] * width)


def call_llvm(builder: Any, name: str, overload: ir.VectorType, result: Any, args: Any) -> Any:
    """Call an LLVM intrinsic; `{}` in its name stands for the vector type `overload`."""
    name = name.format(f"v{overload.count}{overload.element.intrinsic_name}")
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: VectorType) -> Any:
    """`value`, of Numba type `kind`, as a `vector`: itself, or a scalar in every lane."""
    if kind == vector:
        return value
    return broadcast(builder, context.cast(builder, value, kind, vector.element), vector.width)


def _common(*operands: Any) -> VectorType | None:
    """The one vector type among `operands`, if the others are scalars."""
    vectors = {kind for kind in operands if isinstance(kind, VectorType)}
    accepted = all(isinstance(kind, VectorType | types.Number | types.Boolean) for kind in operands)
    return vectors.pop() if accepted and len(vectors) == 1 else None


def _spread(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    vector = _common(*kinds)
    assert vector is not None
    pairs = zip(values, kinds, strict=True)
    return [as_vector(context, builder, value, kind, vector) for value, kind in pairs]


def _define_operator(function: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    @type_callable(function)
    def result_type(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            vector = _common(a, b)
            return VectorType(types.boolean, vector.width) if vector and compares else vector

        return typer

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _common(*signature.args)
        assert vector is not None
        return emit(builder, vector.element, *_spread(context, builder, signature.args, args))

    lower_builtin(function, VectorType, types.Any)(build)
    lower_builtin(function, types.Number, VectorType)(build)


def _instruction(for_floats: str, for_integers: str) -> Callable[..., Any]:
    def emit(builder: Any, element: Any, a: Any, b: Any) -> Any:
        return getattr(builder, for_floats if isinstance(element, types.Float) else for_integers)(a, b)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, element: Any, a: Any, b: Any) -> Any:
        if isinstance(element, types.Float):
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if element.signed else builder.icmp_unsigned
        return compare(symbol, a, b)

    return emit


for _name, _for_floats, _for_integers in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("and_", "", "and_"),
    ("or_", "", "or_"),
    ("xor", "", "xor"),
    ("lshift", "", "shl"),
    ("rshift", "", "ashr"),
]:
    for _spelling in (_name, "i" + _name.rstrip("_")):
        _define_operator(getattr(operator, _spelling), _instruction(_for_floats, _for_integers))

for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), compares=True)


@intrinsic
def select(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where `mask` is set, and `otherwise` in the rest."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_spread(context, builder, signature.args[1:], args[1:]))

    vector = _common(chosen, otherwise)
    return vector and (vector(mask, chosen, otherwise), build)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, with one rounding where the processor can fuse them."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _spread(context, builder, signature.args, args)
        return call_llvm(builder, "llvm.fmuladd.{}", values[0].type, values[0].type, values)

    vector = _common(a, b, c)
    return vector and (vector(a, b, c), build)


def _pick(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, element: Any, a: Any, b: Any) -> Any:
        return builder.select(_comparison(symbol)(builder, element, a, b), a, b)

    return emit


def _lane_wise(emit: Callable[..., Any]) -> Any:
    def define(typing: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = _spread(context, builder, signature.args, args)
            return emit(builder, signature.return_type.element, *values)

        vector = _common(a, b)
        return vector and (vector(a, b), build)

    return intrinsic(define)


def _across_lanes(emit: Callable[..., Any]) -> Any:
    """A reduction that halves the vector repeatedly, so its order is fixed."""

    def define(typing: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            while (half := value.type.count // 2) > 0:
                low = shuffle(builder, value, range(half))
                high = shuffle(builder, value, range(half, 2 * half))
                value = emit(builder, vector.element, low, high)
            return builder.extract_element(value, INDEX(0))

        return vector.element(vector), build

    return intrinsic(define)


#: `a if a > b else b`: one instruction on x86, and `b` if either is NaN.
maximum = _lane_wise(_pick(">"))
#: `a if a < b else b`.
minimum = _lane_wise(_pick("<"))
lane_max = _across_lanes(_pick(">"))
lane_min = _across_lanes(_pick("<"))
lane_sum = _across_lanes(_instruction("fadd", "add"))


@intrinsic
def negate(typing: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return (builder.fneg if isinstance(vector.element, types.Float) else builder.neg)(args[0])

    return vector(vector), build


def _bitcast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@intrinsic
def to_bits(typing: Any, vector: Any) -> Any:
    """The bit patterns of floats, as signed integers."""
    return VectorType(types.Integer(f"int{vector.element.bitwidth}"), vector.width)(vector), _bitcast


@intrinsic
def from_bits(typing: Any, vector: Any) -> Any:
    """The floats with these bit patterns."""
    return VectorType(types.Float(f"float{vector.element.bitwidth}"), vector.width)(vector), _bitcast


def convert(builder: Any, value: Any, source: Any, result: Any) -> Any:
    """Convert a vector between two float types, or between two integer types."""
    if source.bitwidth == result.bitwidth:
        return value
    grows = result.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        if grows:
            return builder.fpext(value, retyped(value, ir.DoubleType()))
        return builder.fptrunc(value, retyped(value, ir.FloatType()))
    resize = (builder.sext if source.signed else builder.zext) if grows else builder.trunc
    return resize(value, retyped(value, ir.IntType(result.bitwidth)))


@intrinsic
def to_64_bits(typing: Any, vector: Any) -> Any:
    """Floats as float64 and integers as int64."""
    element = types.float64 if isinstance(vector.element, types.Float) else types.int64

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return convert(builder, args[0], vector.element, element)

    return VectorType(element, vector.width)(vector), build


@intrinsic
def by_precision(typing: Any, vector: Any, single: Any, double: Any) -> Any:
    """The scalar `single` for 32-bit lanes and `double` for 64-bit ones."""
    position = 1 if vector.element.bitwidth == 32 else 2

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[position]

    kinds = (vector, types.unliteral(single), types.unliteral(double))
    return kinds[position](*kinds), build
