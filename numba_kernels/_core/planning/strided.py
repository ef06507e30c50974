"""Shapes, axes and strides, for planners. A set of axes is a word with a bit for each."""

from __future__ import annotations

from ..._compiler.functions import inline
from ..._runtime.calls import Call
from ..._runtime.faults import (
    AXIS,
    BROADCAST,
    NEGATIVE_LENGTH,
    REPEATED_AXIS,
    TOO_LARGE,
    TOO_MANY_AXES,
    require,
)
from ..._runtime.signatures import Bytes, Int64s, Integers, Strided
from ..._simd.pointer import address_of
from ..windows import AXIS_LENGTH, AXIS_STRIDE, AXIS_WORDS, ENDLESS

MOST_AXES = 64
NO_AXES, ALL_AXES = 0, -1
# No machine has this many bytes, and any count of them leaves room to spare in 64 bits.
_TOO_MANY = 2.0**59


@inline
def has(axes: int, axis: int) -> bool:
    return ((axes >> axis) & 1) != 0


@inline
def size_of(shape: Integers) -> int:
    """The elements. Once this has returned, no product of these lengths overflows."""
    size = 1
    size_without_zeros = 1.0
    require(shape.length <= MOST_AXES, TOO_MANY_AXES)
    for axis in range(shape.length):
        require(shape.values[axis] >= 0, NEGATIVE_LENGTH)
        size *= shape.values[axis]
        size_without_zeros *= shape.values[axis] or 1
    require(size_without_zeros < _TOO_MANY, TOO_LARGE)
    return size


@inline
def has_shape(array: Strided, shape: Integers) -> bool:
    if array.ndim != shape.length:
        return False
    for axis in range(array.ndim):
        if array.shape[axis] != shape.values[axis]:
            return False
    return True


@inline
def broadcasts_to(array: Strided, shape: Integers) -> bool:
    if array.ndim > shape.length:
        return False
    for axis in range(array.ndim):
        if array.shape[axis] != 1 and array.shape[axis] != shape.values[axis + shape.length - array.ndim]:
            return False
    return True


@inline
def broadcast(call: Call, a: Strided, b: Strided) -> Integers:
    ndim = a.ndim if a.ndim > b.ndim else b.ndim
    shape = Integers(ndim, call.take(ndim))
    for back in range(1, ndim + 1):
        length = a.shape[a.ndim - back] if back <= a.ndim else 1
        shape.values[ndim - back] = b.shape[b.ndim - back] if length == 1 and back <= b.ndim else length
    require(broadcasts_to(b, shape), BROADCAST)
    return shape


@inline
def wrapped_axis(axis: int, ndim: int) -> int:
    require(-ndim <= axis < ndim, AXIS)
    return axis + ndim if axis < 0 else axis


@inline
def axis_bits(given: Integers, ndim: int) -> int:
    """None is all of them. A 0-d array accepts 0 and -1."""
    axes = ALL_AXES if given.length < 0 else NO_AXES
    for at in range(given.length):
        axis = wrapped_axis(given.values[at], ndim or 1)
        require(not (ndim and has(axes, axis)), REPEATED_AXIS)
        axes |= 1 << axis
    return axes


@inline
def other_axes(call: Call, ndim: int, axes: int) -> Integers:
    others = call.take(ndim)
    count = 0
    for axis in range(ndim):
        others[count] = axis
        count += not has(axes, axis)
    return Integers(count, others)


@inline
def view(array: Strided, data: Bytes, ndim: int, shape: Int64s, strides: Int64s) -> Strided:
    return Strided(data, ndim, shape, strides, array.itemsize, array.flags, array.dtype, array.owner)


@inline
def bounds(array: Strided) -> tuple[int, int]:
    """(the lowest address, the one past the highest). They are equal if there are no elements."""
    low, high = address_of(array.data), address_of(array.data) + array.itemsize
    for axis in range(array.ndim):
        if not array.shape[axis]:
            return low, low
        last_offset = (array.shape[axis] - 1) * array.strides[axis]
        low += min(last_offset, 0)
        high += max(last_offset, 0)
    return low, high


@inline
def may_overlap(a: Strided, b: Strided) -> bool:
    (low, high), (other_low, other_high) = bounds(a), bounds(b)
    return low < high and other_low < other_high and low < other_high and other_low < high


@inline
def sort_axes(order: Int64s, ndim: int, strides: Int64s, arrays: int) -> None:
    """The axes from the slowest to the fastest, for `strides` (arrays, ndim) that are 0 on axes of length 1.

    The first array that moves along both of two axes decides between them. Otherwise C order does.
    """
    for axis in range(ndim):
        place = axis
        for earlier in range(axis - 1, -1, -1):
            stride = other = 0
            for array in range(arrays):
                if not (stride and other):
                    stride, other = strides[array * ndim + axis], strides[array * ndim + order[earlier]]
            if stride and other:
                if abs(stride) <= abs(other):
                    break
                place = earlier
        for later in range(axis, place, -1):
            order[later] = order[later - 1]
        order[place] = axis


@inline
def memory_order(call: Call, array: Strided) -> Int64s:
    order = call.take(2 * array.ndim)
    for axis in range(array.ndim):
        order[array.ndim + axis] = array.strides[axis] if array.shape[axis] != 1 else 0
    sort_axes(order, array.ndim, order + array.ndim, 1)
    return order


@inline
def c_order(call: Call, ndim: int) -> Int64s:
    return other_axes(call, ndim, NO_AXES).values


@inline
def merged(call: Call, shape: Integers, strides: Int64s, order: Int64s, skipped: int) -> Int64s:
    """A table of (length, stride), fastest first, for the axes in `order` that are not `skipped`.

    Axes of length 1 are left out, and those that continue each other are one. It has at least one axis, and
    then an endless one.
    """
    axes = call.take(AXIS_WORDS * (shape.length + 2))
    last = axes
    last[AXIS_LENGTH], last[AXIS_STRIDE] = 1, 0
    for rank in range(shape.length - 1, -1, -1):
        length, stride = shape.values[order[rank]], strides[order[rank]]
        if length == 1 or has(skipped, order[rank]):
            continue
        if last[AXIS_LENGTH] == 1:
            last[AXIS_LENGTH], last[AXIS_STRIDE] = length, stride
        elif stride == last[AXIS_LENGTH] * last[AXIS_STRIDE]:
            last[AXIS_LENGTH] *= length
        else:
            last = last + AXIS_WORDS
            last[AXIS_LENGTH], last[AXIS_STRIDE] = length, stride
    last = last + AXIS_WORDS
    last[AXIS_LENGTH], last[AXIS_STRIDE] = ENDLESS, 0
    return axes


@inline
def is_packed(axes: Int64s, itemsize: int) -> bool:
    """Whether the fastest of some `merged` axes has no gaps."""
    return axes[AXIS_STRIDE] == itemsize or axes[AXIS_LENGTH] == 1


@inline
def is_contiguous(axes: Int64s, itemsize: int) -> bool:
    return is_packed(axes, itemsize) and axes[AXIS_WORDS + AXIS_LENGTH] == ENDLESS


@inline
def spliced(call: Call, values: Integers, at: int, count: int, new: Integers) -> Integers:
    """`values[:at] + new + values[at + count:]`"""
    result = Integers(values.length - count + new.length, call.take(values.length + new.length))
    for place in range(result.length):
        if at <= place < at + new.length:
            result.values[place] = new.values[place - at]
        else:
            result.values[place] = values.values[place if place < at else place - new.length + count]
    return result
