"""The plan cache. A plan is a function that runs an op on arrays of known layouts.

A planner sees layouts and options, never an array, so a plan can neither keep one alive nor rest on its
values. What it may rest on is all in the key, which compiled code reads afresh on every call: each
array's type, dtype, shape and strides, whether `out` is writable, and how each array lies to `out`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._compiler.functions import inline
from .._runtime import objects
from .._runtime.objects import DATA, DTYPE, FLAGS, HEADER, NDIM, SHAPE, STRIDES, is_instance, type_of
from .._simd.pointer import Pointer, address_of, as_float64, as_int32, pointer_like, stack_like
from .._simd.system import c_function
from .destination import checked_out
from .layout import APART, OVERLAPPING, SAME_START, Layout

Plan: TypeAlias = Callable[..., Any]

_MOST_PLANS = 256
_KEY_WORDS = 1024
_WIDEST_ITEM = 3 + 2 * 64
_WRITABLE = 0x400
# A dtype's words, which NumPy's ABI fixes: its kind, byte order and number; its item size; its metadata.
_IDENTITY, _ITEMSIZE, _METADATA = HEADER + 1, HEADER + 3, HEADER + 5
_LAST_NUMBER_TYPE, _FLOAT16 = 16, 23
_NDARRAY, _INT, _FLOAT, _TUPLE, _STR, _BOOL, _NONE = range(7)
_TYPES = np.array([id(kind) for kind in (np.ndarray, int, float, tuple, str, bool, type(None))], np.int64)
_to_integer = c_function("PyLong_AsLongLongAndOverflow")
_to_float, _to_bytes = c_function("PyFloat_AsDouble", "double"), c_function("PyBytes_FromStringAndSize")


@inline
def _append_array(key: Pointer, array: Pointer) -> tuple[int, int, int]:
    """(the words written, the array's lowest address, the one past its highest)"""
    dtype, ndim = pointer_like(key, array[DTYPE]), as_int32(array + NDIM)[0]
    # An unpickled array has a dtype object of its own, so plain numbers go by value.
    number = as_int32(dtype + _IDENTITY)[1]
    is_plain = (0 <= number <= _LAST_NUMBER_TYPE or number == _FLOAT16) and not dtype[_METADATA]
    key[0], key[1] = dtype[_IDENTITY] if is_plain else address_of(dtype), 2 * ndim + is_plain
    low, high, is_empty = array[DATA], array[DATA] + dtype[_ITEMSIZE], False
    for axis in range(ndim):
        length, stride = pointer_like(key, array[SHAPE])[axis], pointer_like(key, array[STRIDES])[axis]
        key[2 + 2 * axis], key[3 + 2 * axis] = length, stride
        is_empty |= length == 0
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return 2 + 2 * ndim, low, low if is_empty else high


def read_key(owner: Pointer, arguments: Pointer, count: Pointer) -> int:
    """The key for (out, ...), as bytes. They are empty if it cannot tell some value from all others."""
    kinds, key, overflow = objects.contents(owner), stack_like(owner, _KEY_WORDS), stack_like(owner, 1)
    used = out_start = out_low = out_high = overflow[0] = 0
    for place in range(address_of(count)):
        value = pointer_like(owner, arguments[place])
        kind = key[used] = type_of(value)
        if kind == kinds[_NONE] or kind == kinds[_BOOL] or kind == kinds[_STR]:
            key[used + 1] = address_of(value)
        elif kind == kinds[_INT]:
            key[used + 1] = _to_integer(value, overflow)
        elif kind == kinds[_FLOAT]:
            as_float64(key)[used + 1] = _to_float(value)
        elif is_instance(value, kinds[_NDARRAY]):
            words, low, high = _append_array(key + (used + 2), value)
            if place == 0:
                out_start, out_low, out_high = value[DATA], low, high
                key[used + 1] = as_int32(value + FLAGS)[0] & _WRITABLE
            elif low < high and out_low < out_high and low < out_high and out_low < high:
                key[used + 1] = SAME_START if value[DATA] == out_start else OVERLAPPING
            else:
                key[used + 1] = APART
            used += words
        elif kind == kinds[_TUPLE] and objects.tuple_size(value) <= 64:
            length = key[used + 1] = objects.tuple_size(value)
            for at in range(length):
                item = pointer_like(owner, objects.tuple_item(value, at))
                if type_of(item) != kinds[_INT] or overflow[0]:
                    return _to_bytes(key, 0)
                key[used + 2 + at] = _to_integer(item, overflow)
            used += length
        else:
            return _to_bytes(key, 0)
        used += 2
        if overflow[0] or used + 1 + _WIDEST_ITEM > _KEY_WORDS:
            return _to_bytes(key, 0)
    return _to_bytes(key, 8 * used)


def _key(*arguments: Any) -> bytes:
    """Replaces itself with `read_key`, so that an import compiles nothing."""
    global _key
    _key = objects.builtin(read_key, _TYPES)
    return _key(*arguments)


def _layout_of(array: Any, out: Any) -> Layout | None:
    if array is None:
        return None
    place = APART
    if out is not None and np.may_share_memory(array, out):
        place = SAME_START if array.ctypes.data == out.ctypes.data else OVERLAPPING
    return Layout(array.shape, array.strides, array.dtype, place)


def _as_keyed(option: Any) -> Any:
    """The form in which equal options have equal keys. Those name a string by its address."""
    if isinstance(option, np.number | np.bool_):
        return option.item()
    return sys.intern(str(option)) if type(option) in (str, np.str_) else option


def _may_be_kept(layouts: list[Layout | None], options: list[Any]) -> bool:
    """The key lacks the value of an option that is an array, and a `StringDType` owns its array's text."""
    has_text = any(layout and layout.dtype.kind == "T" for layout in layouts)
    return not (has_text or any(isinstance(value, np.ndarray) for value in options))


#: Every planner's plans, by key.
caches: list[dict[bytes, tuple[Plan, object]]] = []


def planner(arrays: int) -> Callable[[Callable[..., Plan]], Callable[..., Plan]]:
    """Cache `make(out, *layouts, *options)`, which is called as `(out, *arrays, *options)`.

    `out` is whatever the user gave. The `arrays` after it are arrays or None.
    """

    def decorate(make: Callable[..., Plan]) -> Callable[..., Plan]:
        plans: dict[bytes, tuple[Plan, object]] = {}
        caches.append(plans)

        def add(out: Any, *rest: Any) -> Plan:
            options = list(map(_as_keyed, rest[arrays:]))
            if (entry := plans.get(key := _key(out, *rest[:arrays], *options))) is None:
                layouts = [checked_out(out), *(_layout_of(array, out) for array in rest[:arrays])]
                # A key names types, dtypes and strings by address, so these must live as long as it does.
                entry = make(*layouts, *options), (list(map(type, (out, *rest))), layouts, options)
                if key and _may_be_kept(layouts, options):
                    if len(plans) >= _MOST_PLANS:
                        plans.clear()
                    plans[key] = entry
            return entry[0]

        def find(*arguments: Any) -> Plan:
            entry = plans.get(_key(*arguments))
            return add(*arguments) if entry is None else entry[0]

        return find

    return decorate


def with_copies(run: Plan, *layouts: Layout | None) -> Plan:
    """`run(out, *arrays, ...)`, after making those of the arrays whose layouts are of copies."""
    if not any(layout and layout.is_copy for layout in layouts):
        return run

    def copy_and_run(out: Any, *rest: Any) -> Any:
        pairs = zip(layouts, rest, strict=False)
        return run(out, *[layout and layout.copy_of(array) for layout, array in pairs], *rest[len(layouts) :])

    return copy_and_run
