"""Shapes in glue. They are tuples of any length, so that a wrong rank is a `ValueError` as in Python."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..._compiler.functions import INT
from .calls import glue


def shape_type(ndim: int) -> Any:
    return types.UniTuple(types.int64, ndim)


def _as_int64(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    wide = context.cast(builder, value, kind, types.int64)
    if types.unliteral(kind) != types.uint64:
        return wide
    return builder.select(builder.icmp_signed("<", wide, INT(0)), INT(sys.maxsize), wide)


def lengths_in(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """The LLVM integers in a tuple, or in one integer."""
    if not isinstance(kind, types.BaseTuple):
        return [_as_int64(context, builder, kind, value)]
    return [_as_int64(context, builder, own, builder.extract_value(value, at)) for at, own in enumerate(kind)]


def _shaped(ndim: int, lengths: Any, *kinds: Any) -> Any:
    """The definition of an intrinsic that gives the shape `lengths(builder, *each argument's integers)`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = [lengths_in(context, builder, *pair) for pair in zip(kinds, args, strict=True)]
        return cgutils.pack_array(builder, lengths(builder, *given), INT)

    return shape_type(ndim)(*kinds), build


@intrinsic
def integer(typing: Any, value: Any) -> Any:
    """An int64. A uint64 beyond its range stays out of any range, where a cast would wrap it into one."""
    return types.int64(value), lambda context, builder, _, args: _as_int64(context, builder, value, args[0])


@intrinsic
def as_shape(typing: Any, value: Any) -> Any:
    return _shaped(len(value) if isinstance(value, types.BaseTuple) else 1, lambda builder, own: own, value)


@intrinsic
def shape_of(typing: Any, value: Any) -> Any:
    """That of an array, and () for a scalar or None."""
    ndim = getattr(value, "ndim", 0)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not ndim:
            return cgutils.pack_array(builder, [], INT)
        return context.make_array(value)(context, builder, args[0]).shape

    return shape_type(ndim)(value), build


@intrinsic
def broadcast(typing: Any, a: Any, b: Any) -> Any:
    """The shape that two shapes broadcast to, with -1 where they disagree."""
    ndim = max(len(a), len(b))

    def lengths(builder: Any, *shapes: Any) -> list[Any]:
        def common(m: Any, n: Any) -> Any:
            keeps_m = builder.or_(builder.icmp_signed("==", n, INT(1)), builder.icmp_signed("==", m, n))
            other = builder.select(builder.icmp_signed("==", m, INT(1)), n, INT(-1))
            return builder.select(keeps_m, m, other)

        return list(map(common, *([INT(1)] * (ndim - len(shape)) + shape for shape in shapes)))

    return _shaped(ndim, lengths, a, b)


@intrinsic
def spliced(typing: Any, shape: Any, axis: Any, inserted: Any) -> Any:
    """`shape[:axis] + inserted + shape[axis + 1:]`, for an axis in range that is known only at run time."""

    def lengths(builder: Any, own: list[Any], place: list[Any], new: list[Any]) -> list[Any]:
        result = new + own[1:]
        for at in range(1, len(own)):
            pairs = zip(own[:at] + new + own[at + 1 :], result, strict=True)
            result = [builder.select(builder.icmp_signed("==", place[0], INT(at)), *pair) for pair in pairs]
        return result if own else []

    return _shaped(len(shape) and len(shape) - 1 + len(inserted), lengths, shape, axis, inserted)


@intrinsic
def extents(typing: Any, shape: Any, axis: Any) -> Any:
    """(outer, n, inner) around an axis. Around -1, inner is the size."""

    def lengths(builder: Any, own: list[Any], place: list[Any]) -> list[Any]:
        products = dict.fromkeys((">", "==", "<"), INT(1))
        for at, length in enumerate(own):
            for test, product in products.items():
                counts = builder.icmp_signed(test, place[0], INT(at))
                products[test] = builder.mul(product, builder.select(counts, length, INT(1)))
        return list(products.values())

    return _shaped(3, lengths, shape, axis)


@intrinsic
def has_negative(typing: Any, shape: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = INT(0)
        for length in lengths_in(context, builder, shape, args[0]):
            bits = builder.or_(bits, length)
        return builder.icmp_signed("<", bits, INT(0))

    return types.boolean(shape), build


@glue
def as_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError("axis must be in [-ndim, ndim) for an array of ndim axes")
    return axis + ndim if axis < 0 else axis
