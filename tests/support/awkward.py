"""Arrays with the same values as a clean one, in every awkward form."""

import ctypes
import mmap
import os
import tempfile

import numpy as np


def _holding(view, values):
    view[...] = values
    return view


def every_other(a):
    return _holding(np.zeros([2 * n for n in a.shape], a.dtype)[(slice(None, None, 2),) * a.ndim + (...,)], a)


def padded_rows(a):
    return _holding(np.zeros([n + 1 for n in a.shape], a.dtype)[(slice(1, None),) * a.ndim + (...,)], a)


def reversed_strides(a):
    return _holding(np.zeros_like(a)[(slice(None, None, -1),) * a.ndim + (...,)], a)


def fortran(a):
    return a.copy("F")


def rotated_axes(a):
    return np.moveaxis(np.moveaxis(a, 0, -1).copy(), -1, 0) if a.ndim else a.copy()


def unaligned(a):
    return _holding(np.ndarray(a.shape, a.dtype, bytearray(a.nbytes + 1), 1), a)


def record_field(a):
    """Strides that are no multiple of the item size."""
    return _holding(np.zeros(a.shape, [("tag", "u1"), ("value", a.dtype)])["value"], a)


def memory_mapped(a):
    with tempfile.TemporaryFile() as file:
        return _holding(np.memmap(file, a.dtype, "w+", shape=a.shape), a)


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


def byte_swapped(a):
    return a.astype(a.dtype.newbyteorder())


def broadcast(a):
    """The one form that changes values: the first entry along axis 0, repeated."""
    return np.broadcast_to(a[:1], a.shape)


WRITABLE_FORMS = [
    every_other, padded_rows, reversed_strides, fortran, rotated_axes, unaligned, record_field, memory_mapped,
]  # fmt: skip
INPUT_FORMS = [*WRITABLE_FORMS, read_only, byte_swapped, broadcast]


def _protect(address, size):
    if os.name == "nt":
        no_access = 1
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def against_protected_page(a, at_end):
    """A copy of `a` whose last (or first) byte is next to a page that faults on any access."""
    page = mmap.PAGESIZE
    size = -(-max(a.nbytes, 1) // page) * page
    memory = mmap.mmap(-1, size + 2 * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + page + size):
        _protect(ctypes.c_void_p(guard), ctypes.c_size_t(page))
    return _holding(np.ndarray(a.shape, a.dtype, memory, page + (size - a.nbytes if at_end else 0)), a)


def protected_view(a, at_end):
    """The same, for an array that keeps its strides: its highest (or lowest) byte is next to such a page."""
    low, high = np.lib.array_utils.byte_bounds(a) if a.size else (a.ctypes.data,) * 2
    memory = against_protected_page(np.zeros(high - low, np.uint8), at_end)
    if not a.size:
        return np.ndarray(a.shape, a.dtype, memory)
    ctypes.memmove(memory.ctypes.data, low, high - low)
    return np.ndarray(a.shape, a.dtype, memory, a.ctypes.data - low, a.strides)
