"""Proving indices in range, and turning them into offsets."""

from __future__ import annotations

from typing import NamedTuple

from ..._compiler.functions import inline
from ..._core.planning.operand import contiguous
from ..._core.planning.strided import c_order, merged, size_of
from ..._core.scans import OUTSIDE, Scan, between, count_within
from ..._core.windows import ENDLESS, WINDOW, Operand, offset_of
from ..._runtime.calls import Call
from ..._runtime.faults import INDEX, require
from ..._runtime.kernels import kernel
from ..._runtime.signatures import Bytes, Int64s, Other, Slot, Strided
from ..._simd.pointer import as_bytes
from .selection import wrapped


class IndexKernels(NamedTuple):
    #: Its mover makes int32 or int64 of the indices.
    scan: Scan
    locate: Slot


@inline
def flattened(call: Call, index: Strided, kernels: IndexKernels) -> Bytes:
    """In C order."""
    return contiguous(call, index, kernels.scan.mover)


@inline
def require_in_range(call: Call, flat: Bytes, index: Strided, kernels: IndexKernels, n: int) -> None:
    """For the `flattened` index, and the range [-n, n)."""
    size = size_of(index.lengths())
    outcome = count_within(
        call,
        kernels.scan.kernel,
        (size + WINDOW - 1) // WINDOW,
        8 * size,
        values=Operand(flat, 0, ENDLESS, index.shape),
        size=size,
        allowed=between(-n, n - 1),
        ignores=0,
    )
    require(outcome < OUTSIDE, INDEX)


@kernel
def locate(start: int, stop: int, offsets: Int64s, index: Other, axes: Int64s, n: int) -> None:
    for pick in range(start, stop):
        offsets[pick] = offset_of(axes, wrapped(index[pick], n))


@inline
def located(call: Call, flat: Bytes, picks: int, kernels: IndexKernels, array: Strided) -> Bytes:
    """Checked indices into the flattened `array`, as int64 offsets in bytes."""
    offsets = call.take(picks)
    axes = merged(call, array.lengths(), array.strides, c_order(call, array.ndim), 0)
    n = size_of(array.lengths())
    locate(call, kernels.locate, picks, 128 * picks, offsets=offsets, index=flat, axes=axes, n=n)
    return as_bytes(offsets)
