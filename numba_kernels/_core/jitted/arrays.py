"""Arrays in glue. These are intrinsics because each costs Numba far less to compile than NumPy's own way."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, imputils
from numba.extending import intrinsic

from ..._compiler.functions import INT
from ..._runtime.objects import WORDS
from .checks import is_array, is_none
from .shapes import integer, lengths_in


@intrinsic
def data_of(typing: Any, array: Any) -> Any:
    """The pointer to an array's first element, or a null one for None. See `keep_alive`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if is_none(array):
            return cgutils.voidptr_t(None)
        return builder.bitcast(context.make_array(array)(context, builder, args[0]).data, cgutils.voidptr_t)

    return WORDS(array), build


@intrinsic
def keep_alive(typing: Any, arrays: Any) -> Any:
    """Numba frees an array after its last use, and a use of its pointer does not count. This one does."""
    return types.none(arrays), lambda context, *rest: context.get_dummy_value()


def stack_words(builder: Any, words: list[Any]) -> Any:
    return builder.bitcast(
        cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words, INT)), cgutils.voidptr_t
    )


@intrinsic
def on_stack(typing: Any, integers: Any) -> Any:
    """The pointer to a copy of a tuple, valid until the function that asked for it returns."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return stack_words(builder, lengths_in(context, builder, integers, args[0]))

    return WORDS(integers), build


def _copy_scalar(value: Any, dtype: Any) -> Any:
    copy = np.empty((), dtype)
    copy[()] = value
    return copy


def _copy_array(array: Any, dtype: Any) -> Any:
    copy = np.empty(array.shape, dtype)
    for place in np.ndindex(array.shape):
        copy[place] = array[place]
    return copy


def _copy_unless_contiguous(array: Any, dtype: Any) -> Any:
    if array.flags.c_contiguous:
        return _retyped_as_c(array)
    copy = np.empty(array.shape, dtype)
    for place in np.ndindex(array.shape):
        copy[place] = array[place]
    return copy


def _copy_without_wrapping(values: Any, dtype: Any) -> Any:
    array = np.asarray(values)
    copy = np.empty(array.shape, dtype)
    for place in np.ndindex(array.shape):
        copy[place] = integer(array[place])
    return copy


def _borrow(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return imputils.impl_ret_borrowed(context, builder, signature.return_type, args[0])


@intrinsic
def _retyped_as_c(typing: Any, array: Any) -> Any:
    return types.Array(array.dtype, array.ndim, "C")(array), _borrow


def _conversion(value: Any, dtype: Any, *, keeps_strides: bool) -> Any:
    element = value.dtype if is_array(value) else value
    is_same = is_array(value) and element == dtype.dtype
    if is_none(value) or (is_same and (keeps_strides or value.layout == "C")):
        return value(value, dtype), _borrow
    copy: Any = _copy_unless_contiguous if is_same else _copy_array if is_array(value) else _copy_scalar
    if (element, dtype.dtype) == (types.uint64, types.int64):
        copy = _copy_without_wrapping
    result = types.Array(dtype.dtype, getattr(value, "ndim", 0), "C")
    return result(value, dtype), lambda context, builder, *call: context.compile_internal(
        builder, copy, *call
    )


@intrinsic
def converted(typing: Any, value: Any, dtype: Any) -> Any:
    """An array of `dtype`, to be read only: `value` itself if it is one. None stays None."""
    return _conversion(value, dtype, keeps_strides=True)


@intrinsic
def contiguous(typing: Any, value: Any, dtype: Any) -> Any:
    """`converted`, in C order."""
    return _conversion(value, dtype, keeps_strides=False)


@intrinsic
def fill(typing: Any, array: Any, value: Any) -> Any:
    """Set every element of an array that is contiguous, whatever its type says."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        own = context.make_array(array)(context, builder, args[0])
        element = context.cast(builder, args[1], value, array.dtype)
        with cgutils.for_range(builder, own.nitems) as loop:
            context.pack_value(builder, array.dtype, element, builder.gep(own.data, [loop.index]), align=1)
        return context.get_dummy_value()

    return types.none(array, value), build


def _view(array: Any, shape: Any, others: tuple[Any, ...], *, readonly: bool) -> Any:
    result = types.Array(array.dtype, len(shape), "A", readonly=readonly, aligned=array.aligned)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = [
            lengths_in(context, builder, *pair) for pair in zip(signature.args[1:], args[1:], strict=True)
        ]
        lengths, strides, (offset,) = given if others else (given[0], [INT(0)] * len(shape), [INT(0)])
        base = context.make_array(array)(context, builder, args[0])
        view = context.make_array(result)(context, builder)
        data = cgutils.pointer_add(builder, base.data, offset)
        context.populate_array(
            view, data=data, shape=lengths, strides=strides, itemsize=base.itemsize, meminfo=base.meminfo
        )
        return _borrow(context, builder, signature, [view._getvalue()])

    return result(array, shape, *others), build


@intrinsic
def strided(typing: Any, array: Any, shape: Any, strides: Any, offset: Any) -> Any:
    """A view that starts `offset` bytes into `array`. Nothing checks bounds."""
    return _view(array, shape, (strides, offset), readonly=not array.mutable)


@intrinsic
def repeated(typing: Any, array: Any, shape: Any) -> Any:
    """A read-only view, all of whose elements are the first one of `array`."""
    return _view(array, shape, (), readonly=True)
